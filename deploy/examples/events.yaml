# An address that keeps a day of messages for replay, with an exchange that delays.
apiVersion: topicmesh.io/v1alpha1
kind: MulticastAddress
metadata:
  name: events
spec:
  shards: 3
  retention:
    maxAge: 24h
  exchanges:
    - name: later
      type: x-delayed-message
      arguments: {x-delayed-type: topic}
