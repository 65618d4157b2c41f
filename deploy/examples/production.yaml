# TLS only, a user for each side, and a NetworkPolicy. Make the passwords with:
#   kubectl create secret generic orders-users \
#     --from-file=shop=<(openssl rand -hex 20 | tr -d '\n') \
#     --from-file=billing=<(openssl rand -hex 20 | tr -d '\n')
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
