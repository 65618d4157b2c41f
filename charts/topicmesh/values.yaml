# Install one release in a cluster. It serves the addresses of all namespaces.

# The one image, which also runs the shards of every address that does not name its own.
image:
  repository: topicmesh
  # The default is the chart's appVersion.
  tag: ""
  # As in sha256:…. With it, the tag only says what the image is.
  digest: ""
  pullPolicy: IfNotPresent
# As in [{name: registry}]. They are copied to the namespace of each address that has no
# spec.pods.imagePullSecrets, so whoever may read Secrets there can read these.
imagePullSecrets: []

# How long the certificates that the operator issues last, from 30s to 8760h.
certificateLifetime: 2160h
# How long a new certificate authority is trusted before it signs, and the old one after that.
authorityOverlap: 168h
# Of the operator and the subscription service: error, warn, info, debug or trace.
logLevel: info

operator:
  # One leads, and the others stand by.
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

# The subscription service. All its replicas serve.
registry:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

monitoring:
  # These two need the Prometheus Operator's CRDs. The labels are those that your Prometheus selects.
  podMonitor:
    enabled: false
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap, with the label that Grafana's sidecar looks for.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
