---
apiVersion: topicmesh.io/v1alpha1
kind: MulticastAddress
metadata:
  name: orders
spec:
  shards: 3
  storage:
    size: 100Gi
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 2Gi}
  tls:
    allowPlaintext: false
  users:
    - name: shop
      passwordSecretRef: {name: orders-users, key: shop}
      publish: [orders]
    - name: billing
      passwordSecretRef: {name: orders-users, key: billing}
      subscribe: ["billing.*"]
  networkPolicy:
    clients:
      - podSelector:
          matchLabels: {uses-orders: "true"}
    monitoring:
      - namespaceSelector:
          matchLabels: {kubernetes.io/metadata.name: monitoring}
---
apiVersion: topicmesh.io/v1alpha1
kind: MulticastAddress
metadata:
  name: quotes
spec:
  shards: 3
  lastValue:
    keyHeader: symbol
---
apiVersion: topicmesh.io/v1alpha1
kind: MulticastAddress
metadata:
  name: prices
spec:
  shards: 3
---
apiVersion: topicmesh.io/v1alpha1
kind: DurableSubscription
metadata:
  name: audit
spec:
  address: prices
  bindings:
    - routingKey: "eu.#"
  arguments:
    x-delivery-limit: 5
