//! The `DurableSubscription` resource.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{ROOT_VHOST, SubscriptionStatus};

/// AMQP arguments, such as `x-message-ttl: 60000`.
pub type Arguments = BTreeMap<String, serde_json::Value>;

/// The queue and its bindings.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "topicmesh.io",
    version = "v1alpha1",
    kind = "DurableSubscription",
    doc = "A queue that every shard of an address can serve. One appears when a client declares a \
           queue; applying one makes the queue collect before any client connects. Deleting the last \
           one that names a queue deletes the queue and its messages.",
    namespaced,
    status = "SubscriptionStatus",
    derive = "PartialEq",
    shortname = "dsub",
    category = "topicmesh",
    selectable = ".spec.address",
    printcolumn(name = "Address", type_ = "string", json_path = ".spec.address"),
    printcolumn(
        name = "Virtual-Host",
        type_ = "string",
        json_path = ".spec.virtualHost",
        priority = "1"
    ),
    printcolumn(name = "Queue", type_ = "string", json_path = ".spec.queue", priority = "1"),
    printcolumn(name = "Home", type_ = "string", json_path = ".status.home"),
    printcolumn(name = "Backlog", type_ = "integer", json_path = ".status.backlog"),
    printcolumn(name = "Consumers", type_ = "integer", json_path = ".status.consumers"),
    printcolumn(name = "Dead-Letters", type_ = "integer", json_path = ".status.deadLetters"),
    printcolumn(
        name = "Status",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionSpec {
    /// The MulticastAddress, in the same namespace. It cannot be changed later.
    #[schemars(length(min = 1, max = 52))]
    pub address: String,
    /// The queue's virtual host. The default is `/`. It cannot be changed later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub virtual_host: Option<String>,
    /// The AMQP queue name. The default is the resource's name. It cannot be changed later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub queue: Option<String>,
    /// AMQP's `durable` flag, which a client that declares the queue must match.
    #[serde(default = "durable_by_default")]
    pub durable: bool,
    /// AMQP's `auto-delete` flag: the queue goes when its last consumer does.
    #[serde(default)]
    pub auto_delete: bool,
    /// The queue's arguments, such as `x-message-ttl: 60000`. They are fixed once the queue exists.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "arguments_schema")]
    pub arguments: Arguments,
    /// What the queue collects. Bindings that clients make over AMQP are not listed here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub bindings: Vec<Binding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    /// The default is the address's own topic exchange.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub exchange: Option<String>,
    /// On a topic exchange, `*` stands for one word and `#` for any number. On a consistent-hash
    /// exchange it is the weight, as in `"1"`.
    #[serde(default = "every_topic")]
    #[schemars(length(max = 255))]
    pub routing_key: String,
    /// The binding's arguments, as a headers exchange needs them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "arguments_schema")]
    pub arguments: Arguments,
}

impl DurableSubscription {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// The AMQP queue name.
    pub fn queue(&self) -> &str {
        self.spec.queue.as_deref().unwrap_or(self.name())
    }

    pub fn virtual_host(&self) -> &str {
        self.spec.virtual_host.as_deref().unwrap_or(ROOT_VHOST)
    }

    /// The subscription with the defaults that depend on other fields filled in.
    pub fn resolved(&self) -> Self {
        let mut subscription = self.clone();
        subscription.spec.queue = Some(self.queue().to_owned());
        for binding in &mut subscription.spec.bindings {
            binding.exchange.get_or_insert_with(|| self.spec.address.clone());
        }
        subscription
    }
}

pub(crate) fn durable_by_default() -> bool {
    true
}

fn every_topic() -> String {
    "#".into()
}

pub(crate) fn arguments_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
