# A price feed: a new subscriber gets the latest price of everything, and then the updates.
apiVersion: topicmesh.io/v1alpha1
kind: MulticastAddress
metadata:
  name: prices
spec:
  shards: 3
  lastValue: {}
