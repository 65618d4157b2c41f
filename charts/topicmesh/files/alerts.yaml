# docs/operations.md says what to do on each. The PodMonitor adds the labels job and address.
groups:
  - name: topicmesh
    rules:
      - alert: TopicmeshAddressNotReady
        expr: max by (address_namespace, address) (topicmesh_operator_address_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.address_namespace }}/{{ $labels.address }} is not as its spec says."
      - alert: TopicmeshNoShardReady
        # Shards that are down are not scraped, so then only the operator can tell.
        expr: >-
          max by (namespace, address) (topicmesh_broker_ready or
          label_replace(topicmesh_operator_ready_shards, "namespace", "$1", "address_namespace", "(.*)"))
          == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No shard of {{ $labels.namespace }}/{{ $labels.address }} serves clients."
      - alert: TopicmeshMetricsMissing
        # Every other alert on an address is silent without them.
        expr: >-
          max by (namespace, address)
          (label_replace(topicmesh_operator_ready_shards, "namespace", "$1", "address_namespace", "(.*)")) > 0
          unless on (namespace, address) topicmesh_broker_ready
          or max by (namespace, address) (up{job="topicmesh"} == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Some pods of {{ $labels.namespace }}/{{ $labels.address }} are not scraped."
      - alert: TopicmeshPublishersBlocked
        expr: max by (namespace, address) (topicmesh_broker_publishers_blocked) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.address }} blocks its publishers."
      - alert: TopicmeshDiskFilling
        expr: >-
          (topicmesh_broker_disk_used_bytes - topicmesh_broker_retained_bytes or topicmesh_broker_disk_used_bytes)
          / topicmesh_broker_disk_limit_bytes > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} uses {{ $value | humanizePercentage }} of its disk."
      - alert: TopicmeshDeduplicationCutShort
        expr: max by (namespace, address) (topicmesh_broker_shortened_windows) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.address }} forgets ids early, for want of memory."
      - alert: TopicmeshShardOutOfSync
        expr: min by (namespace, address, peer) (topicmesh_broker_peer_in_sync) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.address }}-{{ $labels.peer }} is out of sync."
      - alert: TopicmeshForwardingDown
        expr: topicmesh_forwarder_link_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} cannot forward to shard {{ $labels.peer }}."
      - alert: TopicmeshSubscriptionBehind
        expr: max by (namespace, address, queue) (topicmesh_broker_subscription_oldest_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} on {{ $labels.namespace }}/{{ $labels.address }} is {{ $value | humanizeDuration }} behind."
      - alert: TopicmeshDeadLettersGrowing
        expr: max by (namespace, address) (delta(topicmesh_broker_dead_letters[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.address }} has new dead letters."
      - alert: TopicmeshSlowDisk
        expr: histogram_quantile(0.99, rate(topicmesh_broker_fsync_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "An fsync on {{ $labels.namespace }}/{{ $labels.pod }} can take {{ $value | humanizeDuration }}."
      - alert: TopicmeshDamagedData
        # Damage is often found at a start, before the counter was ever seen at zero.
        expr: topicmesh_broker_damaged_batches_total > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has found damaged data since it started."
      - alert: TopicmeshClockSkew
        expr: max by (namespace, address) (abs(topicmesh_broker_peer_clock_skew_seconds)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The clocks of {{ $labels.namespace }}/{{ $labels.address }} differ by {{ $value | humanizeDuration }}."
      - alert: TopicmeshCertificateExpiring
        expr: >-
          min by (namespace, address)
          (topicmesh_broker_certificate_seconds_left or topicmesh_registry_certificate_seconds_left)
          < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A certificate in {{ $labels.namespace }} expires in {{ $value | humanizeDuration }}."
      - alert: TopicmeshSubscriptionServiceUnreachable
        expr: min by (namespace, address) (topicmesh_broker_registry_connected) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.address }} cannot fail over."
      - alert: TopicmeshOperatorDown
        expr: absent(topicmesh_operator_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No replica of the topicmesh operator leads.
