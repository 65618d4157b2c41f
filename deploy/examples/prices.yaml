# Three shards. A confirmed message is on the disks of at least two of them.
apiVersion: topicmesh.io/v1alpha1
kind: MulticastAddress
metadata:
  name: prices
spec:
  shards: 3
