# Written by `make generate` from crates/kubernetes/resources.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: multicastaddresses.topicmesh.io
spec:
  group: topicmesh.io
  names:
    categories:
    - topicmesh
    kind: MulticastAddress
    plural: multicastaddresses
    shortNames:
    - mca
    singular: multicastaddress
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.shards
      name: Shards
      type: integer
    - jsonPath: .status.readyShards
      name: Ready
      type: integer
    - jsonPath: .status.copies
      name: Copies
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.membership.active.epoch
      name: Epoch
      priority: 1
      type: integer
    - jsonPath: .status.membership.active.leader
      name: Leader
      priority: 1
      type: integer
    - jsonPath: .status.endpoint
      name: Endpoint
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One topic with a small cluster of its own. Its name is also the name of its Service and of a ready-made durable topic exchange.
        properties:
          spec:
            description: 'What the address should be. Every field is optional: `spec: {}` gives one shard.'
            properties:
              copies:
                description: How many shards must have fsynced a persistent message before it is confirmed, if a majority of the view is fewer. The default is 2 from three shards up, else 1; scaling down to two shards keeps 2.
                format: int32
                maximum: 32
                minimum: 1
                type: integer
              deadLetters:
                default: {}
                description: What happens to messages that consumers reject or keep failing on.
                properties:
                  backoff:
                    description: How long a message that comes back waits before it is delivered again, twice as long each time. When absent, it comes again at once three times, and then waits from 100 ms up to 30 s.
                    properties:
                      initialMs:
                        default: 1000
                        description: The first wait, in milliseconds.
                        format: int32
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                      maxMs:
                        default: 60000
                        description: The longest wait, in milliseconds.
                        format: int32
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: initialMs is more than maxMs; lower initialMs or raise maxMs
                      rule: self.initialMs <= self.maxMs
                  deliveryLimit:
                    default: 20
                    description: How often a message may fail before it becomes a dead letter; 0 means no limit. A queue's `x-delivery-limit` overrides it.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  maxRows:
                    default: 1000000
                    description: How many dead letters the address keeps.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  whenFull:
                    description: 'What happens at `maxRows`: publishers wait until dead letters are redriven or purged, or the oldest dead letter is dropped. When absent, the oldest of those that consumers rejected give way, and publishers wait only for the others.'
                    enum:
                    - BlockPublishers
                    - DropOldest
                    type: string
                type: object
              exchanges:
                description: Exchanges that are there before any client declares them. One that is taken out of this list loses the bindings that were listed with it, and stays until a client deletes it.
                items:
                  properties:
                    arguments:
                      description: Such as `alternate-exchange`, `hash-header` or `x-delayed-type`.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    autoDelete:
                      description: AMQP's `auto-delete` flag. The exchange stays all the same, while it is listed here.
                      type: boolean
                    bindings:
                      description: What it gets from other exchanges.
                      items:
                        properties:
                          arguments:
                            description: The binding's arguments, as a headers exchange needs them.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          exchange:
                            description: The default is the address's own topic exchange.
                            maxLength: 255
                            minLength: 1
                            type: string
                          routingKey:
                            default: '#'
                            description: On a topic exchange, `*` stands for one word and `#` for any number. On a consistent-hash exchange it is the weight, as in `"1"`.
                            maxLength: 255
                            type: string
                        type: object
                      maxItems: 1000
                      type: array
                    durable:
                      default: true
                      description: AMQP's `durable` flag, which a client that declares the exchange must match.
                      type: boolean
                    internal:
                      description: Whether only other exchanges may send to it.
                      type: boolean
                    name:
                      description: The exchange's name.
                      maxLength: 255
                      minLength: 1
                      type: string
                    type:
                      description: Like the flags and the arguments, it is fixed once the exchange exists.
                      enum:
                      - direct
                      - fanout
                      - topic
                      - headers
                      - x-consistent-hash
                      - x-delayed-message
                      type: string
                    virtualHost:
                      default: /
                      description: Its virtual host.
                      maxLength: 255
                      minLength: 1
                      type: string
                  required:
                  - name
                  - type
                  type: object
                maxItems: 10000
                type: array
                x-kubernetes-list-map-keys:
                - virtualHost
                - name
                x-kubernetes-list-type: map
              forwarderResources:
                description: The forwarder container's resources. The default requests 50m of CPU and 64Mi of memory.
                properties:
                  claims:
                    items:
                      properties:
                        name:
                          type: string
                        request:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  limits:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    type: object
                  requests:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    type: object
                type: object
              image:
                description: The image that the shards run. The default is the operator's own, so that upgrading the chart upgrades the address.
                maxLength: 512
                minLength: 1
                type: string
              lastValue:
                description: When present, the address keeps the last message of each key for new subscribers.
                properties:
                  allowDurable:
                    default: false
                    description: Allows durable subscriptions to the address's own exchange.
                    type: boolean
                  flushOnStart:
                    default: false
                    description: Empties the cache when the whole address starts from stopped. A rolling restart keeps it.
                    type: boolean
                  keyFrom:
                    description: Where a message's key is. The default is `Header`.
                    enum:
                    - Header
                    - RoutingKey
                    type: string
                  keyHeader:
                    default: LVCacheKey
                    description: The header that holds a message's key.
                    maxLength: 255
                    minLength: 1
                    type: string
                  missingKey:
                    default: Reject
                    description: 'What happens to a message without a key on the address''s own exchange: its publish fails, or it is delivered and not kept.'
                    enum:
                    - Reject
                    - Deliver
                    type: string
                  retainHeader:
                    default: IsLVCache
                    description: The boolean header that stores the message (true or absent) or removes its key (false).
                    maxLength: 255
                    minLength: 1
                    type: string
                type: object
                x-kubernetes-validations:
                - message: keyHeader and retainHeader must name different headers
                  rule: self.keyHeader != self.retainHeader
              limits:
                default: {}
                description: Bounds on what clients may ask of the address.
                properties:
                  consumerTimeout:
                    description: How long a consumer may keep a message unsettled, as in `30m` or `2h`; at least `1s`. Past that its channel or link is closed. `x-consumer-timeout` overrides it. When absent, there is no limit.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1s, with a unit, as in 30m or 2h; leave it out for no limit
                      rule: self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$') && duration(self) >= duration('1s')
                  maxBindings:
                    default: 1000000
                    description: Bindings in the address.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  maxConnections:
                    default: 20000
                    description: Client connections on each shard.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                  maxLag:
                    description: How much log the others keep for a shard that is behind or away, so that it cannot fill their disks. Past that it copies a peer. From 1Mi to `storage.size`; the default is a quarter of `storage.size`.
                    maxLength: 24
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                    x-kubernetes-int-or-string: true
                  maxMessageSize:
                    default: 16Mi
                    description: The largest message body. From 1Ki to 128Mi, and at most a quarter of `storage.size`. The memory limit must be 32Mi more than 14 times this.
                    maxLength: 24
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be from 1Ki to 128Mi
                      rule: quantity(string(self)).compareTo(quantity('1Ki')) >= 0 && quantity(string(self)).compareTo(quantity('128Mi')) <= 0
                  maxQueues:
                    default: 100000
                    description: Queues in the address.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                type: object
              networkPolicy:
                description: When present, a NetworkPolicy closes the shards to everybody but each other and those listed here.
                properties:
                  clients:
                    description: Who may reach the AMQP ports, as in a NetworkPolicy's `from`. The default is every pod in the address's namespace.
                    items:
                      properties:
                        ipBlock:
                          properties:
                            cidr:
                              type: string
                            except:
                              items:
                                type: string
                              type: array
                          required:
                          - cidr
                          type: object
                        namespaceSelector:
                          properties:
                            matchExpressions:
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              type: object
                          type: object
                        podSelector:
                          properties:
                            matchExpressions:
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              type: object
                          type: object
                      type: object
                    type: array
                  monitoring:
                    description: Who may reach the metrics, the console and the admin routes. The default is every pod in the address's namespace.
                    items:
                      properties:
                        ipBlock:
                          properties:
                            cidr:
                              type: string
                            except:
                              items:
                                type: string
                              type: array
                          required:
                          - cidr
                          type: object
                        namespaceSelector:
                          properties:
                            matchExpressions:
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              type: object
                          type: object
                        podSelector:
                          properties:
                            matchExpressions:
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              type: object
                          type: object
                      type: object
                    type: array
                type: object
              pods:
                description: The shards' placement and metadata.
                properties:
                  affinity:
                    description: As in a Pod.
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  format: int32
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Added to each pod.
                    type: object
                  imagePullSecrets:
                    description: As in a Pod.
                    items:
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    description: Added to each pod. They cannot replace the operator's own.
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a Pod.
                    type: object
                  priorityClassName:
                    description: As in a Pod.
                    type: string
                  tolerations:
                    description: As in a Pod.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                  topologySpreadConstraints:
                    description: As in a Pod. The default spreads the shards over nodes and zones where it can.
                    items:
                      properties:
                        labelSelector:
                          properties:
                            matchExpressions:
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              type: object
                          type: object
                        matchLabelKeys:
                          items:
                            type: string
                          type: array
                        maxSkew:
                          format: int32
                          type: integer
                        minDomains:
                          format: int32
                          type: integer
                        nodeAffinityPolicy:
                          type: string
                        nodeTaintsPolicy:
                          type: string
                        topologyKey:
                          type: string
                        whenUnsatisfiable:
                          type: string
                      required:
                      - maxSkew
                      - topologyKey
                      - whenUnsatisfiable
                      type: object
                    type: array
                type: object
              policies:
                description: Settings for the queues and exchanges whose names match, also for those that exist. One that is taken out of this list is deleted.
                items:
                  properties:
                    applyTo:
                      default: all
                      description: What it is for.
                      enum:
                      - all
                      - queues
                      - classic_queues
                      - quorum_queues
                      - exchanges
                      type: string
                    definition:
                      default: {}
                      description: 'Its keys and values, such as `max-length: 10000`.'
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      description: The policy's name.
                      maxLength: 255
                      minLength: 1
                      type: string
                    pattern:
                      description: A regular expression, which may match anywhere in a name.
                      maxLength: 1024
                      type: string
                    priority:
                      default: 0
                      description: Of the policies that match a name, only the highest applies.
                      format: int32
                      type: integer
                    virtualHost:
                      default: /
                      description: Its virtual host.
                      maxLength: 255
                      minLength: 1
                      type: string
                  required:
                  - name
                  - pattern
                  type: object
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - virtualHost
                - name
                x-kubernetes-list-type: map
              resources:
                description: The broker container's resources. Its memory budget follows the memory limit. The default requests 100m of CPU and 256Mi of memory, and limits memory to 1Gi, or to what `limits.maxMessageSize` needs.
                properties:
                  claims:
                    items:
                      properties:
                        name:
                          type: string
                        request:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  limits:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    type: object
                  requests:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    type: object
                type: object
              retention:
                description: When present, the address keeps messages that every queue has acknowledged, so that they can be replayed. The oldest give way before the disk would block publishers.
                properties:
                  maxAge:
                    description: How far back a replay can go, in days, hours, minutes and seconds, as in `24h` or `7d12h`.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be whole days, hours, minutes and seconds, in that order and above 0, as in 24h or 7d12h
                      rule: self.matches('^([0-9]{1,9}d)?([0-9]{1,9}h)?([0-9]{1,9}m)?([0-9]{1,9}s)?$') && self.matches('[1-9]')
                  maxSize:
                    description: The most that retained messages take of each shard's disk; at least 1Mi.
                    maxLength: 24
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be from 1Mi to 1Pi
                      rule: quantity(string(self)).compareTo(quantity('1Mi')) >= 0 && quantity(string(self)).compareTo(quantity('1Pi')) <= 0
                type: object
              service:
                default: {}
                description: The Service that clients connect to.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Added to the Service.
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Added to the Service. They cannot replace the operator's own.
                    type: object
                  settleSeconds:
                    description: How long the Service's load balancer takes to notice that a shard has gone, or has come. A stopping shard serves on for this long, and a roll waits this long after each. The default is 2 for a `ClusterIP`, and otherwise 30.
                    format: int32
                    maximum: 120
                    minimum: 0
                    type: integer
                  type:
                    default: ClusterIP
                    description: As in a Service.
                    enum:
                    - ClusterIP
                    - NodePort
                    - LoadBalancer
                    type: string
                type: object
              shards:
                default: 1
                description: How many shards serve the address. Each stores every message. Zero parks the address and keeps its data.
                format: int32
                maximum: 32
                minimum: 0
                type: integer
              storage:
                default: {}
                description: Each shard's volume.
                properties:
                  size:
                    default: 10Gi
                    description: 'The size of each volume, and the broker''s disk budget: publishers are blocked before it is used up. At least 64Mi. It can grow if the storage class allows, and go back only as far as `status.volumeSize`.'
                    maxLength: 24
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be from 64Mi to 1Pi
                      rule: quantity(string(self)).compareTo(quantity('64Mi')) >= 0 && quantity(string(self)).compareTo(quantity('1Pi')) <= 0
                  storageClassName:
                    description: The default is the cluster's default class. It cannot be changed later.
                    maxLength: 253
                    type: string
                  whenDeleted:
                    default: Retain
                    description: What happens to the volumes when the address is deleted. With `Retain`, applying the address again brings back its messages and subscriptions.
                    enum:
                    - Retain
                    - Delete
                    type: string
                type: object
                x-kubernetes-validations:
                - message: Kubernetes cannot change a volume's storageClassName; keep it, or move to a new address
                  rule: has(self.storageClassName) == has(oldSelf.storageClassName) && (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)
              tls:
                default: {}
                description: TLS for clients. Traffic between components always uses mutual TLS.
                properties:
                  allowPlaintext:
                    description: 'Whether logins may also cross the network without TLS: AMQP on port 5672, and the admin routes and the console on 8080. Probes and metrics are on 8080 either way. When absent, they may inside the cluster, but a Service of type `LoadBalancer` or `NodePort` offers TLS only.'
                    type: boolean
                  secretName:
                    description: A Secret with `tls.crt`, `tls.key` and perhaps `ca.crt`, as cert-manager writes it, to serve on ports 5671 and 8443. The default is a certificate that the operator issues and renews.
                    maxLength: 253
                    minLength: 1
                    type: string
                type: object
              tracing:
                description: When present, the shards export spans for the messages whose W3C trace context is sampled.
                properties:
                  endpoint:
                    description: An OTLP collector, without TLS, as in `http://collector.monitoring:4318`.
                    maxLength: 2048
                    pattern: ^http://[^\s$/][^\s$]*$
                    type: string
                  protocol:
                    default: HttpProtobuf
                    description: Collectors take `HttpProtobuf` on port 4318, and `Grpc` on 4317.
                    enum:
                    - HttpProtobuf
                    - Grpc
                    type: string
                required:
                - endpoint
                type: object
              users:
                description: Who may log in, besides the generated user `admin`.
                items:
                  properties:
                    admin:
                      description: The queues and exchanges of `/` that the user may administer, as patterns.
                      items:
                        maxLength: 255
                        type: string
                      maxItems: 64
                      type: array
                    name:
                      description: The login name. `admin` and `forwarder` are taken.
                      maxLength: 128
                      minLength: 1
                      type: string
                    passwordFormat:
                      description: When present, the Secret holds not the password but its `password_hash` from RabbitMQ.
                      enum:
                      - RabbitMQSha256
                      - RabbitMQSha512
                      type: string
                    passwordSecretRef:
                      description: Where the password is, in the address's namespace.
                      properties:
                        key:
                          default: password
                          description: The key within the Secret.
                          maxLength: 253
                          minLength: 1
                          type: string
                        name:
                          description: The Secret's name.
                          maxLength: 253
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                    publish:
                      description: The exchanges of `/` that the user may publish to. In a pattern, `*` stands for any run of characters. The default exchange is `amq.default`.
                      items:
                        maxLength: 255
                        type: string
                      maxItems: 64
                      type: array
                    subscribe:
                      description: The queues of `/` that the user may declare, bind and consume from, as patterns.
                      items:
                        maxLength: 255
                        type: string
                      maxItems: 64
                      type: array
                    virtualHosts:
                      description: The virtual hosts that the user may connect to, with its rights in each. A user that has these, and no right in `/`, cannot connect to `/`.
                      items:
                        properties:
                          admin:
                            description: As the user's own `admin`. With `*`, the user may also set policies.
                            items:
                              maxLength: 255
                              type: string
                            maxItems: 64
                            type: array
                          name:
                            description: A pattern for the virtual host's name.
                            maxLength: 255
                            minLength: 1
                            type: string
                          publish:
                            description: As the user's own `publish`.
                            items:
                              maxLength: 255
                              type: string
                            maxItems: 64
                            type: array
                          subscribe:
                            description: As the user's own `subscribe`.
                            items:
                              maxLength: 255
                              type: string
                            maxItems: 64
                            type: array
                        required:
                        - name
                        type: object
                      maxItems: 256
                      type: array
                  required:
                  - name
                  - passwordSecretRef
                  type: object
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: the names admin and forwarder are taken; choose another
                  rule: self.all(user, !(user.name in ['admin', 'forwarder']))
              virtualHosts:
                description: Virtual hosts besides `/`, which is always there. Each has the address's exchange. One that is taken out of this list stays, with its queues, until it is deleted through the management API.
                items:
                  maxLength: 255
                  minLength: 1
                  type: string
                maxItems: 1000
                type: array
                x-kubernetes-list-type: set
            type: object
            x-kubernetes-validations:
            - message: copies is more than shards, so no publish could be confirmed; lower copies or raise shards
              rule: '!has(self.copies) || self.shards == 0 || self.copies <= self.shards'
            - message: limits.maxLag must be from 1Mi to storage.size
              rule: '!has(self.limits.maxLag) || (quantity(string(self.limits.maxLag)).compareTo(quantity(''1Mi'')) >= 0 && quantity(string(self.limits.maxLag)).compareTo(quantity(string(self.storage.size))) <= 0)'
            - message: limits.maxMessageSize is more than a quarter of storage.size; lower it, or raise storage.size
              rule: quantity(string(self.limits.maxMessageSize)).asApproximateFloat() * 4.0 <= quantity(string(self.storage.size)).asApproximateFloat()
          status:
            default:
              observedGeneration: -1
            description: What the address is now.
            properties:
              allowPlaintextIgnored:
                description: 'Whether `tls.allowPlaintext: true` counts as absent, because it may be only the default that an earlier CRD stored. It counts as true once `kubectl apply` has set it.'
                type: boolean
              conditions:
                description: '`Ready`: the address is as its spec says, with every shard in the view. `Available`: enough of the view''s members are ready to confirm messages. `Mirrored`: no queue lacks its DurableSubscription. `DefinitionsApplied`, if the spec lists any virtual hosts, exchanges or policies: they are in force. `Stalled`, only while the address needs somebody''s attention.'
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              copies:
                description: The `copies` in force, which is the active view's.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              definitions:
                description: What the shards have made of the spec's virtual hosts, exchanges and policies.
                properties:
                  generation:
                    description: The generation of the spec that they have followed.
                    format: int64
                    type: integer
                  problem:
                    description: What of it is not in force, and why.
                    type: string
                required:
                - generation
                type: object
              draining:
                description: What a leaving shard last said that it waits for.
                properties:
                  ordinal:
                    description: The shard's number.
                    format: int32
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  waitingFor:
                    description: What has yet to happen before it can leave.
                    type: string
                required:
                - ordinal
                - waitingFor
                type: object
              endpoint:
                description: Where clients in the cluster connect.
                type: string
              founding:
                description: Present while an address that began without volumes waits for its first view.
                type: boolean
              halted:
                additionalProperties:
                  type: string
                description: By pod, why a shard cannot go on by itself, and the remedy.
                type: object
              membership:
                description: The shards that make up the address, as they agreed.
                properties:
                  active:
                    description: The view in force.
                    properties:
                      copies:
                        description: How many members must have fsynced a message before it is confirmed, if a majority is fewer.
                        format: int32
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      epoch:
                        description: Rises with each view of a lineage.
                        format: int64
                        minimum: 0
                        type: integer
                      follows:
                        description: The `id` of the view before; 0 for the first of a lineage.
                        pattern: ^[0-9a-f]{1,16}$
                        type: string
                      format:
                        description: The latest storage format that every member can read.
                        format: int32
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      heirs:
                        description: Volumes from before this lineage that may still join it.
                        items:
                          pattern: ^[0-9a-f]{1,16}$
                          type: string
                        type: array
                      id:
                        description: Tells this view from every other.
                        pattern: ^[0-9a-f]{1,16}$
                        type: string
                      leader:
                        description: The number of the shard that writes queues, exchanges and bindings.
                        format: int32
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      lineage:
                        description: Shared by views that follow one another. Founding and recovering each start a new one.
                        pattern: ^[0-9a-f]{1,16}$
                        type: string
                      members:
                        description: The shards that take part. One that is down is not among them.
                        items:
                          properties:
                            ordinal:
                              description: The shard's number.
                              format: int32
                              maximum: 2147483647
                              minimum: 0
                              type: integer
                            volume:
                              description: The volume's identity.
                              pattern: ^[0-9a-f]{1,16}$
                              type: string
                          required:
                          - ordinal
                          - volume
                          type: object
                        type: array
                      places:
                        description: How many shards there should have been when the view was proposed.
                        format: int32
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                    required:
                    - copies
                    - epoch
                    - follows
                    - format
                    - id
                    - leader
                    - lineage
                    - members
                    - places
                    type: object
                  members:
                    description: The members of the active view. Until an upgraded address has one, those that it had before.
                    items:
                      properties:
                        ordinal:
                          description: The shard's number.
                          format: int32
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                        volume:
                          description: The volume's identity.
                          pattern: ^[0-9a-f]{1,16}$
                          type: string
                      required:
                      - ordinal
                      - volume
                      type: object
                    type: array
                  proposed:
                    description: The view that the shards are changing to, with the same fields as `active`.
                    properties:
                      copies:
                        description: How many members must have fsynced a message before it is confirmed, if a majority is fewer.
                        format: int32
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      epoch:
                        description: Rises with each view of a lineage.
                        format: int64
                        minimum: 0
                        type: integer
                      follows:
                        description: The `id` of the view before; 0 for the first of a lineage.
                        pattern: ^[0-9a-f]{1,16}$
                        type: string
                      format:
                        description: The latest storage format that every member can read.
                        format: int32
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      heirs:
                        description: Volumes from before this lineage that may still join it.
                        items:
                          pattern: ^[0-9a-f]{1,16}$
                          type: string
                        type: array
                      id:
                        description: Tells this view from every other.
                        pattern: ^[0-9a-f]{1,16}$
                        type: string
                      leader:
                        description: The number of the shard that writes queues, exchanges and bindings.
                        format: int32
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                      lineage:
                        description: Shared by views that follow one another. Founding and recovering each start a new one.
                        pattern: ^[0-9a-f]{1,16}$
                        type: string
                      members:
                        description: The shards that take part. One that is down is not among them.
                        items:
                          properties:
                            ordinal:
                              description: The shard's number.
                              format: int32
                              maximum: 2147483647
                              minimum: 0
                              type: integer
                            volume:
                              description: The volume's identity.
                              pattern: ^[0-9a-f]{1,16}$
                              type: string
                          required:
                          - ordinal
                          - volume
                          type: object
                        type: array
                      places:
                        description: How many shards there should have been when the view was proposed.
                        format: int32
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                    required:
                    - copies
                    - epoch
                    - follows
                    - format
                    - id
                    - leader
                    - lineage
                    - members
                    - places
                    type: object
                  version:
                    description: Rises by one with every write. A change of view takes two.
                    pattern: ^[0-9a-f]{1,16}$
                    type: string
                required:
                - members
                - version
                type: object
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              oldRelease:
                description: Present while the subscription service refuses shards of a release from before views.
                type: boolean
              readyShards:
                description: How many shards are in sync and serve clients.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              seats:
                description: How many shards should be members now. Scaling down lowers it by one at a time.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              selector:
                description: The label selector of the shards' pods.
                type: string
              shards:
                description: How many shards have a pod.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              unmirrored:
                description: Which queues have no DurableSubscription, and why. They work all the same.
                type: string
              volumeSize:
                description: The size of the smallest volume.
                maxLength: 24
                pattern: ^[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?$
                x-kubernetes-int-or-string: true
              wantedCopies:
                description: '`spec.copies`, or its default. It comes into force once the view has that many members.'
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        title: MulticastAddress
        type: object
        x-kubernetes-validations:
        - message: the name is also a Service's, so use up to 52 lower-case letters, digits and dashes, start with a letter, and do not end in -peers
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,50}[a-z0-9])?$') && !self.metadata.name.endsWith('-peers')
        - message: Kubernetes cannot shrink a volume; keep storage.size at status.volumeSize or more, or move to a new address
          rule: '!has(oldSelf.status) || !has(oldSelf.status.volumeSize) || quantity(string(self.spec.storage.size)).compareTo(quantity(string(oldSelf.spec.storage.size))) >= 0 || quantity(string(self.spec.storage.size)).compareTo(quantity(string(oldSelf.status.volumeSize))) >= 0'
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.shards
        statusReplicasPath: .status.shards
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: durablesubscriptions.topicmesh.io
spec:
  group: topicmesh.io
  names:
    categories:
    - topicmesh
    kind: DurableSubscription
    plural: durablesubscriptions
    shortNames:
    - dsub
    singular: durablesubscription
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.address
      name: Address
      type: string
    - jsonPath: .spec.virtualHost
      name: Virtual-Host
      priority: 1
      type: string
    - jsonPath: .spec.queue
      name: Queue
      priority: 1
      type: string
    - jsonPath: .status.home
      name: Home
      type: string
    - jsonPath: .status.backlog
      name: Backlog
      type: integer
    - jsonPath: .status.consumers
      name: Consumers
      type: integer
    - jsonPath: .status.deadLetters
      name: Dead-Letters
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A queue that every shard of an address can serve. One appears when a client declares a queue; applying one makes the queue collect before any client connects. Deleting the last one that names a queue deletes the queue and its messages.
        properties:
          spec:
            description: The queue and its bindings.
            properties:
              address:
                description: The MulticastAddress, in the same namespace. It cannot be changed later.
                maxLength: 52
                minLength: 1
                type: string
              arguments:
                description: 'The queue''s arguments, such as `x-message-ttl: 60000`. They are fixed once the queue exists.'
                type: object
                x-kubernetes-preserve-unknown-fields: true
              autoDelete:
                default: false
                description: 'AMQP''s `auto-delete` flag: the queue goes when its last consumer does.'
                type: boolean
              bindings:
                description: What the queue collects. Bindings that clients make over AMQP are not listed here.
                items:
                  properties:
                    arguments:
                      description: The binding's arguments, as a headers exchange needs them.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    exchange:
                      description: The default is the address's own topic exchange.
                      maxLength: 255
                      minLength: 1
                      type: string
                    routingKey:
                      default: '#'
                      description: On a topic exchange, `*` stands for one word and `#` for any number. On a consistent-hash exchange it is the weight, as in `"1"`.
                      maxLength: 255
                      type: string
                  type: object
                maxItems: 1000
                type: array
              durable:
                default: true
                description: AMQP's `durable` flag, which a client that declares the queue must match.
                type: boolean
              queue:
                description: The AMQP queue name. The default is the resource's name. It cannot be changed later.
                maxLength: 255
                minLength: 1
                type: string
              virtualHost:
                description: The queue's virtual host. The default is `/`. It cannot be changed later.
                maxLength: 255
                minLength: 1
                type: string
            required:
            - address
            type: object
            x-kubernetes-validations:
            - message: address, virtualHost and queue cannot be changed; apply another DurableSubscription
              rule: 'self.address == oldSelf.address && has(self.queue) == has(oldSelf.queue) && (!has(self.queue) || self.queue == oldSelf.queue) && (has(self.virtualHost) ? self.virtualHost : ''/'') == (has(oldSelf.virtualHost) ? oldSelf.virtualHost : ''/'')'
          status:
            default:
              observedGeneration: -1
            description: What the subscription is now. The figures are some seconds old.
            properties:
              backlog:
                description: Messages that have not been acknowledged.
                format: int64
                minimum: 0
                type: integer
              conditions:
                description: '`Ready`: the queue has a home, and the spec''s arguments and bindings are in force.'
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              consumers:
                description: Consumers on all shards.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              deadLetters:
                description: The queue's dead letters.
                format: int64
                minimum: 0
                type: integer
              home:
                description: The pod that dispatches for the queue. Consumers may connect to any pod.
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: DurableSubscription
        type: object
    selectableFields:
    - jsonPath: .spec.address
    served: true
    storage: true
    subresources:
      status: {}
