{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: topicmesh
  namespace: {{ $.Release.Namespace }}
  {{- with .labels }}
  labels: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {app.kubernetes.io/name: topicmesh}
  podMetricsEndpoints:
    {{- range list "http" "forwarder-http" }}
    - port: {{ . }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: topicmesh}
        - {action: replace, targetLabel: address, sourceLabels: [__meta_kubernetes_pod_label_topicmesh_io_address]}
    {{- end }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: topicmesh
  namespace: {{ $.Release.Namespace }}
  {{- with .labels }}
  labels: {{- toYaml . | nindent 4 }}
  {{- end }}
spec: {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: topicmesh-dashboard
  namespace: {{ $.Release.Namespace }}
  {{- with .labels }}
  labels: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  topicmesh.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
