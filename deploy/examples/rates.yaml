# Exchange rates: a new subscriber gets the latest rate of each currency, and then the updates.
apiVersion: topicmesh.io/v1alpha1
kind: MulticastAddress
metadata:
  name: rates
spec:
  shards: 3
  lastValue: {}
