# A queue on the address `prices` that collects from now on, before any consumer has connected.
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
