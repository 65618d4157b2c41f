{{ include "topicmesh.component" (dict "root" . "component" "registry") }}
            - --tls-dir=/etc/topicmesh/tls
          ports:
            - {name: grpc, containerPort: 5674}
            - {name: http, containerPort: 8080}
          volumeMounts:
            - {name: tls, mountPath: /etc/topicmesh/tls, readOnly: true}
      volumes:
        # The operator issues and renews it. The pod has one user, whose number is not known here.
        - name: tls
          secret: {secretName: topicmesh-registry-tls, defaultMode: 292}
---
apiVersion: v1
kind: Service
metadata:
  name: topicmesh-registry
  namespace: {{ .Release.Namespace }}
  labels: {{- include "topicmesh.labels" "registry" | nindent 4 }}
spec:
  selector: {{- include "topicmesh.labels" "registry" | nindent 4 }}
  ports:
    - {name: grpc, port: 5674, targetPort: grpc, appProtocol: tls}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: topicmesh-registry
rules:
  - apiGroups: [topicmesh.io]
    resources: [durablesubscriptions]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [topicmesh.io]
    resources: [multicastaddresses]
    verbs: [get, list, watch]
  - apiGroups: [topicmesh.io]
    resources: [durablesubscriptions/status, multicastaddresses/status]
    verbs: [patch]
  # These two tell a subscription that was deleted on purpose from one that went with them.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [multicastaddresses.topicmesh.io, durablesubscriptions.topicmesh.io]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
