{{/* Objects have fixed names, since a cluster has one release and the operator must find them. */}}

{{- define "topicmesh.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{- /* A values file gives a number as a float, which would print with an exponent. */ -}}
{{ .Values.image.repository }}:{{ kindIs "string" $tag | ternary $tag (int64 $tag) }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* Takes a component's name. */}}
{{- define "topicmesh.labels" -}}
app.kubernetes.io/name: topicmesh
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/*
What the operator and the subscription service both have, ending in their Deployment's container,
so that the caller can go on with its fields. Takes root and component.
*/}}
{{- define "topicmesh.component" -}}
{{- $name := printf "topicmesh-%s" .component }}
{{- $values := index .root.Values .component }}
{{- $labels := include "topicmesh.labels" .component -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .root.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .root.Release.Namespace }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .root.Release.Namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .root.Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (fromYaml $labels) $values.podLabels | toYaml | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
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
            matchLabels: {{- $labels | nindent 14 }}
      {{- with .root.Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with index $values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: {{ .component }}
          image: {{ include "topicmesh.image" .root | quote }}
          imagePullPolicy: {{ .root.Values.image.pullPolicy }}
          resources: {{- toYaml $values.resources | nindent 12 }}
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
            - {{ .component }}
            - "--http=[::]:8080"
            - --log-format=json
            - --log-level={{ .root.Values.logLevel }}
{{- end }}
