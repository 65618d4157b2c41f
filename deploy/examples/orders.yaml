# Work that must not be lost: each message is on two of the three shards before it is confirmed.
apiVersion: topicmesh.io/v1alpha1
kind: MulticastAddress
metadata:
  name: orders
spec:
  shards: 3
