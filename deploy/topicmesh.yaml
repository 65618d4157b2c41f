# Written by `make generate` from charts/topicmesh. Put your image in place of the default.
apiVersion: v1
kind: Namespace
metadata:
  name: topicmesh-system
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: topicmesh-operator
  namespace: topicmesh-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: topicmesh
      app.kubernetes.io/component: operator
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: topicmesh-operator
  namespace: topicmesh-system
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
kind: ClusterRoleBinding
metadata:
  name: topicmesh-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: topicmesh-operator}
subjects:
  - kind: ServiceAccount
    name: topicmesh-operator
    namespace: topicmesh-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: topicmesh-leader-election
  namespace: topicmesh-system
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
  namespace: topicmesh-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: topicmesh-leader-election}
subjects:
  - kind: ServiceAccount
    name: topicmesh-operator
    namespace: topicmesh-system
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: topicmesh-operator
  namespace: topicmesh-system
  labels:
    app.kubernetes.io/name: topicmesh
    app.kubernetes.io/component: operator
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: topicmesh
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: operator
        app.kubernetes.io/name: topicmesh
    spec:
      serviceAccountName: topicmesh-operator
      # The Service topicmesh-registry would otherwise set variables that look like settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        # The user is the image's, or the one that OpenShift gives the namespace.
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: topicmesh
              app.kubernetes.io/component: operator
      containers:
        - name: operator
          image: "topicmesh:0.2.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          # The image's own is closed to other users.
          workingDir: /
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          args:
            - run
            - operator
            - "--http=[::]:8080"
            - --log-format=json
            - --log-level=info
            - --image=topicmesh:0.2.0
            - --image-pull-policy=IfNotPresent
            - --namespace=topicmesh-system
            - --certificate-lifetime=2160h
            - --authority-overlap=168h
          env:
            - name: TOPICMESH_IDENTITY
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: http, containerPort: 8080}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: topicmesh-registry
  namespace: topicmesh-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: topicmesh
      app.kubernetes.io/component: registry
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: topicmesh-registry
  namespace: topicmesh-system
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: topicmesh-registry
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: topicmesh-registry}
subjects:
  - kind: ServiceAccount
    name: topicmesh-registry
    namespace: topicmesh-system
---
apiVersion: v1
kind: Service
metadata:
  name: topicmesh-registry
  namespace: topicmesh-system
  labels:
    app.kubernetes.io/name: topicmesh
    app.kubernetes.io/component: registry
spec:
  selector:
    app.kubernetes.io/name: topicmesh
    app.kubernetes.io/component: registry
  ports:
    - {name: grpc, port: 5674, targetPort: grpc, appProtocol: tls}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: topicmesh-registry
  namespace: topicmesh-system
  labels:
    app.kubernetes.io/name: topicmesh
    app.kubernetes.io/component: registry
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: topicmesh
      app.kubernetes.io/component: registry
  template:
    metadata:
      labels:
        app.kubernetes.io/component: registry
        app.kubernetes.io/name: topicmesh
    spec:
      serviceAccountName: topicmesh-registry
      # The Service topicmesh-registry would otherwise set variables that look like settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        # The user is the image's, or the one that OpenShift gives the namespace.
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: topicmesh
              app.kubernetes.io/component: registry
      containers:
        - name: registry
          image: "topicmesh:0.2.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          # The image's own is closed to other users.
          workingDir: /
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          args:
            - run
            - registry
            - "--http=[::]:8080"
            - --log-format=json
            - --log-level=info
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
