# A new subscriber gets the last message of each key, and then the updates.
apiVersion: topicmesh.io/v1alpha1
kind: MulticastAddress
metadata:
  name: quotes
spec:
  shards: 3
  lastValue:
    keyHeader: symbol
