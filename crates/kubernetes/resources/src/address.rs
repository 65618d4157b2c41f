//! The `MulticastAddress` resource, and the settings that the broker reads from it.

use k8s_openapi::api::core::v1::ResourceRequirements;
use kube::{CustomResource, core::Duration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AddressStatus, ByteSize, ExchangeSpec, NetworkPolicy, Pods, PolicySpec, Service, ServiceType,
    Tls, UserSpec,
};

/// What the address should be. Every field is optional: `spec: {}` gives one shard.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "topicmesh.io",
    version = "v1alpha1",
    kind = "MulticastAddress",
    doc = "One topic with a small cluster of its own. Its name is also the name of its Service \
           and of a ready-made durable topic exchange.",
    namespaced,
    status = "AddressStatus",
    derive = "PartialEq",
    shortname = "mca",
    category = "topicmesh",
    scale(
        spec_replicas_path = ".spec.shards",
        status_replicas_path = ".status.shards",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Shards", type_ = "integer", json_path = ".spec.shards"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyShards"),
    printcolumn(name = "Copies", type_ = "integer", json_path = ".status.copies"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(
        name = "Epoch",
        type_ = "integer",
        json_path = ".status.membership.active.epoch",
        priority = "1"
    ),
    printcolumn(
        name = "Leader",
        type_ = "integer",
        json_path = ".status.membership.active.leader",
        priority = "1"
    ),
    printcolumn(name = "Endpoint", type_ = "string", json_path = ".status.endpoint"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(default, rename_all = "camelCase")]
pub struct AddressSpec {
    /// How many shards serve the address. Each stores every message. Zero parks the address and
    /// keeps its data.
    #[schemars(range(max = 32))]
    pub shards: u32,
    /// How many shards must have fsynced a persistent message before it is confirmed, if a majority
    /// of the view is fewer. The default is 2 from three shards up, else 1; scaling down to two
    /// shards keeps 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 32))]
    pub copies: Option<u32>,
    /// Each shard's volume.
    pub storage: Storage,
    /// Bounds on what clients may ask of the address.
    pub limits: Limits,
    /// What happens to messages that consumers reject or keep failing on.
    pub dead_letters: DeadLetters,
    /// When present, the address keeps the last message of each key for new subscribers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_value: Option<LastValue>,
    /// When present, the address keeps messages that every queue has acknowledged, so that they can
    /// be replayed. The oldest give way before the disk would block publishers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<crate::Retention>,
    /// When present, the shards export spans for the messages whose W3C trace context is sampled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracing: Option<crate::Tracing>,
    /// Virtual hosts besides `/`, which is always there. Each has the address's exchange. One that
    /// is taken out of this list stays, with its queues, until it is deleted through the management
    /// API.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 1000),
        inner(length(min = 1, max = 255)),
        extend("x-kubernetes-list-type" = "set")
    )]
    pub virtual_hosts: Vec<String>,
    /// Exchanges that are there before any client declares them. One that is taken out of this list
    /// loses the bindings that were listed with it, and stays until a client deletes it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 10_000),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["virtualHost", "name"])
    )]
    pub exchanges: Vec<ExchangeSpec>,
    /// Settings for the queues and exchanges whose names match, also for those that exist. One that
    /// is taken out of this list is deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 1000),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["virtualHost", "name"])
    )]
    pub policies: Vec<PolicySpec>,
    /// Who may log in, besides the generated user `admin`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 1000),
        extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"])
    )]
    pub users: Vec<UserSpec>,
    /// TLS for clients. Traffic between components always uses mutual TLS.
    pub tls: Tls,
    /// When present, a NetworkPolicy closes the shards to everybody but each other and those
    /// listed here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_policy: Option<NetworkPolicy>,
    /// The Service that clients connect to.
    pub service: Service,
    /// The image that the shards run. The default is the operator's own, so that upgrading the
    /// chart upgrades the address.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub image: Option<String>,
    /// The broker container's resources. Its memory budget follows the memory limit. The default
    /// requests 100m of CPU and 256Mi of memory, and limits memory to 1Gi, or to what
    /// `limits.maxMessageSize` needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,
    /// The forwarder container's resources. The default requests 50m of CPU and 64Mi of memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forwarder_resources: Option<ResourceRequirements>,
    /// The shards' placement and metadata.
    #[serde(skip_serializing_if = "Pods::is_empty")]
    pub pods: Pods,
}

impl Default for AddressSpec {
    fn default() -> Self {
        Self {
            shards: 1,
            copies: None,
            storage: Storage::default(),
            limits: Limits::default(),
            dead_letters: DeadLetters::default(),
            last_value: None,
            retention: None,
            tracing: None,
            virtual_hosts: Vec::new(),
            exchanges: Vec::new(),
            policies: Vec::new(),
            users: Vec::new(),
            tls: Tls::default(),
            network_policy: None,
            service: Service::default(),
            image: None,
            resources: None,
            forwarder_resources: None,
            pods: Pods::default(),
        }
    }
}

impl AddressSpec {
    /// `copies`, or its default for this many shards.
    pub fn copies(&self) -> u32 {
        self.copies.unwrap_or(if self.shards >= 3 { 2 } else { 1 })
    }

    pub fn has_virtual_host(&self, name: &str) -> bool {
        name == crate::ROOT_VHOST || self.virtual_hosts.iter().any(|listed| listed == name)
    }

    pub fn has_definitions(&self) -> bool {
        !(self.virtual_hosts.is_empty() && self.exchanges.is_empty() && self.policies.is_empty())
    }

    /// Whether the shards take logins without TLS from the pod network.
    pub fn shards_take_plaintext(&self) -> bool {
        self.tls.allow_plaintext.unwrap_or(true)
    }

    /// Whether the Service leads to those logins. All but a ClusterIP reach outside the cluster.
    pub fn service_offers_plaintext(&self) -> bool {
        self.tls.allow_plaintext.unwrap_or(self.service.kind == ServiceType::ClusterIP)
    }

    /// The broker's disk budget.
    pub fn storage_bytes(&self) -> u64 {
        self.storage.size.bytes()
    }

    pub fn max_message_bytes(&self) -> u64 {
        self.limits.max_message_size.bytes()
    }

    /// The memory limit that `resources` gives the broker.
    pub fn memory_limit_bytes(&self) -> Option<u64> {
        crate::resources::memory_limit(self.resources.as_ref()?)
    }

    /// `limits.maxLag`, or its default for this storage size.
    pub fn max_lag_bytes(&self) -> u64 {
        self.limits.max_lag.map_or(self.storage_bytes() / 4, ByteSize::bytes)
    }
}

impl MulticastAddress {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// The namespace, which is `default` for a manifest that names none.
    pub fn namespace_or_default(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or("default")
    }

    /// The `copies` to run with. Unlike [`AddressSpec::copies`] this remembers the status, so that
    /// scaling down does not weaken confirms while there are shards enough.
    pub fn wanted_copies(&self) -> u32 {
        // Releases from before views kept it in `copies`.
        let before = self.status.as_ref().and_then(|status| status.wanted_copies.or(status.copies));
        match (self.spec.copies, self.spec.shards) {
            (None, 0 | 2) => before.unwrap_or(1).clamp(1, 2),
            _ => self.spec.copies(),
        }
    }

    /// The address with the defaults that depend on other fields filled in.
    pub fn resolved(&self) -> Self {
        let mut address = self.clone();
        address.spec.copies = Some(self.wanted_copies());
        address.spec.limits.max_lag = Some(ByteSize::new(self.spec.max_lag_bytes()));
        address
    }

    /// The broker's `--address`: only what a broker reads, so that no other change restarts it.
    pub fn broker_json(&self) -> String {
        let spec = &self.spec;
        let mut json = serde_json::json!({
            "apiVersion": crate::crd::API_VERSION,
            "kind": "MulticastAddress",
            "metadata": {"name": self.name(), "namespace": self.namespace_or_default()},
            "spec": {
                "copies": self.wanted_copies(),
                "storage": {"size": spec.storage.size},
                "limits": spec.limits,
                "deadLetters": spec.dead_letters,
                "lastValue": spec.last_value,
            },
        });
        // An image from before retention refuses the field.
        if spec.retention.is_some() {
            json["spec"]["retention"] = serde_json::json!(spec.retention);
        }
        json.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Storage {
    /// The size of each volume, and the broker's disk budget: publishers are blocked before it
    /// is used up. At least 64Mi. It can grow if the storage class allows, and go back only as far
    /// as `status.volumeSize`.
    pub size: ByteSize,
    /// The default is the cluster's default class. It cannot be changed later.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub storage_class_name: Option<String>,
    /// What happens to the volumes when the address is deleted. With `Retain`, applying the
    /// address again brings back its messages and subscriptions.
    pub when_deleted: WhenDeleted,
}

impl Default for Storage {
    fn default() -> Self {
        Self {
            size: ByteSize::mebibytes(10 << 10),
            storage_class_name: None,
            when_deleted: WhenDeleted::Retain,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenDeleted {
    Retain,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Limits {
    /// The largest message body. From 1Ki to 128Mi, and at most a quarter of `storage.size`. The memory
    /// limit must be 32Mi more than 14 times this.
    pub max_message_size: ByteSize,
    /// Client connections on each shard.
    #[schemars(range(min = 1))]
    pub max_connections: u32,
    /// Queues in the address.
    #[schemars(range(min = 1))]
    pub max_queues: u32,
    /// Bindings in the address.
    #[schemars(range(min = 1))]
    pub max_bindings: u32,
    /// How much log the others keep for a shard that is behind or away, so that it cannot fill their
    /// disks. Past that it copies a peer. From 1Mi to `storage.size`; the default is a quarter of
    /// `storage.size`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lag: Option<ByteSize>,
    /// How long a consumer may keep a message unsettled, as in `30m` or `2h`; at least `1s`. Past that
    /// its channel or link is closed. `x-consumer-timeout` overrides it. When absent, there is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub consumer_timeout: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message_size: ByteSize::mebibytes(16),
            max_connections: 20_000,
            max_queues: 100_000,
            max_bindings: 1_000_000,
            max_lag: None,
            consumer_timeout: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DeadLetters {
    /// How often a message may fail before it becomes a dead letter; 0 means no limit. A queue's
    /// `x-delivery-limit` overrides it.
    pub delivery_limit: u32,
    /// How many dead letters the address keeps.
    #[schemars(range(min = 1))]
    pub max_rows: u32,
    /// What happens at `maxRows`: publishers wait until dead letters are redriven or purged, or
    /// the oldest dead letter is dropped. When absent, the oldest of those that consumers rejected
    /// give way, and publishers wait only for the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when_full: Option<WhenFull>,
    /// How long a message that comes back waits before it is delivered again, twice as long each
    /// time. When absent, it comes again at once three times, and then waits from 100 ms up to 30 s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Backoff>,
}

impl Default for DeadLetters {
    fn default() -> Self {
        Self { delivery_limit: 20, max_rows: 1_000_000, when_full: None, backoff: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenFull {
    BlockPublishers,
    DropOldest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Backoff {
    /// The first wait, in milliseconds.
    #[schemars(range(min = 1))]
    pub initial_ms: u32,
    /// The longest wait, in milliseconds.
    #[schemars(range(min = 1))]
    pub max_ms: u32,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { initial_ms: 1_000, max_ms: 60_000 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LastValue {
    /// Where a message's key is. The default is `Header`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_from: Option<KeyFrom>,
    /// The header that holds a message's key.
    #[schemars(length(min = 1, max = 255))]
    pub key_header: String,
    /// The boolean header that stores the message (true or absent) or removes its key (false).
    #[schemars(length(min = 1, max = 255))]
    pub retain_header: String,
    /// What happens to a message without a key on the address's own exchange: its publish fails,
    /// or it is delivered and not kept.
    pub missing_key: MissingKey,
    /// Empties the cache when the whole address starts from stopped. A rolling restart keeps it.
    pub flush_on_start: bool,
    /// Allows durable subscriptions to the address's own exchange.
    pub allow_durable: bool,
}

impl Default for LastValue {
    fn default() -> Self {
        Self {
            key_from: None,
            key_header: "LVCacheKey".into(),
            retain_header: "IsLVCache".into(),
            missing_key: MissingKey::Reject,
            flush_on_start: false,
            allow_durable: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MissingKey {
    Reject,
    Deliver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum KeyFrom {
    Header,
    RoutingKey,
}
