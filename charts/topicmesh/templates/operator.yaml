{{ include "topicmesh.component" (dict "root" . "component" "operator") }}
            - --image={{ include "topicmesh.image" . }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - --namespace={{ .Release.Namespace }}
            - --certificate-lifetime={{ .Values.certificateLifetime }}
            - --authority-overlap={{ .Values.authorityOverlap | default "168h" }}
            {{- range .Values.imagePullSecrets }}
            - --image-pull-secrets={{ .name }}
            {{- end }}
          env:
            - name: TOPICMESH_IDENTITY
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: http, containerPort: 8080}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: topicmesh-operator
rules:
  - apiGroups: [topicmesh.io]
    resources: [multicastaddresses]
    verbs: [get, list, watch]
  - apiGroups: [topicmesh.io]
    resources: [multicastaddresses/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [secrets, services, serviceaccounts]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, patch, delete]
  # Why a shard is away, and which group OpenShift has given its namespace.
  - apiGroups: [""]
    resources: [nodes, namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: topicmesh-leader-election
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [topicmesh-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: topicmesh-leader-election
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: topicmesh-leader-election}
subjects:
  - kind: ServiceAccount
    name: topicmesh-operator
    namespace: {{ .Release.Namespace }}
