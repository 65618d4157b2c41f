//! The parts of an address's spec that say what is in it: exchanges and policies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Arguments,
    subscription::{arguments_schema, durable_by_default},
};

/// The virtual host that every address has.
pub const ROOT_VHOST: &str = "/";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExchangeSpec {
    /// The exchange's name.
    #[schemars(length(min = 1, max = 255))]
    pub name: String,
    /// Its virtual host.
    #[serde(default = "root")]
    #[schemars(length(min = 1, max = 255))]
    pub virtual_host: String,
    /// Like the flags and the arguments, it is fixed once the exchange exists.
    #[serde(rename = "type")]
    #[schemars(extend("enum" = ["direct", "fanout", "topic", "headers", "x-consistent-hash", "x-delayed-message"]))]
    pub kind: String,
    /// AMQP's `durable` flag, which a client that declares the exchange must match.
    #[serde(default = "durable_by_default")]
    pub durable: bool,
    /// AMQP's `auto-delete` flag. The exchange stays all the same, while it is listed here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub auto_delete: bool,
    /// Whether only other exchanges may send to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub internal: bool,
    /// Such as `alternate-exchange`, `hash-header` or `x-delayed-type`.
    #[serde(default, skip_serializing_if = "Arguments::is_empty")]
    #[schemars(schema_with = "arguments_schema")]
    pub arguments: Arguments,
    /// What it gets from other exchanges.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub bindings: Vec<crate::Binding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    /// The policy's name.
    #[schemars(length(min = 1, max = 255))]
    pub name: String,
    /// Its virtual host.
    #[serde(default = "root")]
    #[schemars(length(min = 1, max = 255))]
    pub virtual_host: String,
    /// A regular expression, which may match anywhere in a name.
    #[schemars(length(max = 1024))]
    pub pattern: String,
    /// What it is for.
    #[serde(default = "all")]
    #[schemars(extend("enum" = ["all", "queues", "classic_queues", "quorum_queues", "exchanges"]))]
    pub apply_to: String,
    /// Of the policies that match a name, only the highest applies.
    #[serde(default)]
    pub priority: i32,
    /// Its keys and values, such as `max-length: 10000`.
    #[serde(default)]
    #[schemars(schema_with = "arguments_schema")]
    pub definition: Arguments,
}

impl ExchangeSpec {
    /// The type by which it routes.
    pub fn routing_kind(&self) -> &str {
        let inner = self.arguments.get("x-delayed-type").and_then(|kind| kind.as_str());
        inner.filter(|_| self.kind == "x-delayed-message").unwrap_or(&self.kind)
    }
}

fn root() -> String {
    ROOT_VHOST.into()
}

fn all() -> String {
    "all".into()
}
