# A virtual host with an exchange, a policy and a queue. See docs/virtual-hosts.md.
apiVersion: topicmesh.io/v1alpha1
kind: MulticastAddress
metadata:
  name: estate
spec:
  shards: 3
  virtualHosts: [shop]
  exchanges:
    - {name: orders, virtualHost: shop, type: topic}
  policies:
    - name: cap
      virtualHost: shop
      pattern: '^orders\.'
      applyTo: queues
      definition: {max-length: 10000, overflow: reject-publish}
---
apiVersion: topicmesh.io/v1alpha1
kind: DurableSubscription
metadata:
  name: orders-eu
spec:
  address: estate
  virtualHost: shop
  queue: orders.eu
  bindings:
    - {exchange: orders, routingKey: "eu.#"}
