# Whoever may see, or change, the workloads of a namespace may do so with its addresses.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: topicmesh-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [topicmesh.io]
    resources: [multicastaddresses, multicastaddresses/scale, durablesubscriptions]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: topicmesh-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  # Not the status, which holds the view.
  - apiGroups: [topicmesh.io]
    resources: [multicastaddresses, multicastaddresses/scale, durablesubscriptions]
    verbs: [create, update, patch, delete, deletecollection]
