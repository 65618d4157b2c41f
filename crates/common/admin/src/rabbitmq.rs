//! RabbitMQ's definitions, as releases 3.8 to 4.2 export them. Its API takes the same entries one
//! at a time, with the name and the virtual host in the path.

use std::collections::BTreeMap;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, IgnoredAny},
};
use serde_json::Value;

pub type Arguments = BTreeMap<String, Value>;

const SECTIONS: [&str; 7] =
    ["vhosts", "users", "permissions", "policies", "exchanges", "queues", "bindings"];
/// These describe the export or the cluster, and define nothing.
const REMARKS: [&str; 14] = [
    "default_queue_type",
    "description",
    "explanation",
    "limits",
    "metadata",
    "name",
    "original_cluster_name",
    "original_vhost_name",
    "product_name",
    "product_version",
    "rabbit_version",
    "rabbitmq_definition_format",
    "rabbitmq_version",
    "tags",
];

/// The entries of an export of one virtual host do not name it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Definitions {
    pub vhosts: Vec<Vhost>,
    pub users: Vec<User>,
    pub permissions: Vec<Permission>,
    pub topic_permissions: Vec<TopicPermission>,
    pub parameters: Vec<Parameter>,
    pub global_parameters: Vec<Parameter>,
    pub policies: Vec<Policy>,
    pub exchanges: Vec<Exchange>,
    pub queues: Vec<Queue>,
    pub bindings: Vec<Binding>,
    pub original_vhost_name: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Vhost {
    pub name: String,
    pub default_queue_type: Option<String>,
    #[serde(default)]
    pub metadata: Value,
    #[serde(default)]
    pub limits: Value,
}

#[derive(Clone, Deserialize)]
pub struct User {
    pub name: String,
    pub password_hash: Option<String>,
    pub hashing_algorithm: Option<String>,
    /// RabbitMQ takes it in a file that somebody wrote.
    pub password: Option<String>,
    #[serde(default)]
    pub limits: Value,
    /// A list, or before 3.9 one text with commas.
    #[serde(default)]
    pub tags: Value,
}

/// Each is a regular expression. An empty one matches nothing.
#[derive(Clone, Debug, Deserialize)]
pub struct Permission {
    pub user: String,
    pub vhost: String,
    pub configure: String,
    pub write: String,
    pub read: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct TopicPermission {
    pub user: String,
    pub vhost: String,
    pub exchange: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Parameter {
    pub name: String,
    pub vhost: Option<String>,
    pub component: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Policy {
    #[serde(default)]
    pub name: String,
    pub vhost: Option<String>,
    pub pattern: String,
    #[serde(rename = "apply-to", alias = "apply_to", default = "all")]
    pub apply_to: String,
    #[serde(default, deserialize_with = "spelt")]
    pub priority: i32,
    #[serde(deserialize_with = "arguments")]
    pub definition: Arguments,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Exchange {
    #[serde(default)]
    pub name: String,
    pub vhost: Option<String>,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default = "yes", deserialize_with = "spelt")]
    pub durable: bool,
    #[serde(default, deserialize_with = "spelt")]
    pub auto_delete: bool,
    #[serde(default, deserialize_with = "spelt")]
    pub internal: bool,
    #[serde(default, deserialize_with = "arguments")]
    pub arguments: Arguments,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Queue {
    #[serde(default)]
    pub name: String,
    /// [`Definitions::parse`] puts it in the arguments.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub vhost: Option<String>,
    #[serde(default = "yes", deserialize_with = "spelt")]
    pub durable: bool,
    #[serde(default, deserialize_with = "spelt")]
    pub auto_delete: bool,
    #[serde(default, deserialize_with = "arguments")]
    pub arguments: Arguments,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Binding {
    pub vhost: Option<String>,
    pub source: String,
    pub destination: String,
    pub destination_type: DestinationType,
    #[serde(default)]
    pub routing_key: String,
    #[serde(default, deserialize_with = "arguments")]
    pub arguments: Arguments,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DestinationType {
    Queue,
    Exchange,
}

impl Definitions {
    /// The error names the place. A section that is misspelt is one, since all of it would be left
    /// out.
    pub fn parse(text: &str) -> Result<Self, String> {
        let sections: BTreeMap<String, IgnoredAny> = parse(text)?;
        let is_known = |name: &str| {
            SECTIONS.contains(&name)
                || REMARKS.contains(&name)
                || matches!(name, "topic_permissions" | "parameters" | "global_parameters")
        };
        if let Some(name) = sections.keys().find(|name| !is_known(name)) {
            return Err(format!(
                "{name} is not a section of RabbitMQ's definitions; the sections are {}",
                SECTIONS.join(", ")
            ));
        } else if !SECTIONS.iter().any(|&name| sections.contains_key(name)) {
            return Err(
                "it has no definitions; export them with `rabbitmqctl export_definitions FILE`"
                    .into(),
            );
        }
        let mut definitions: Self = parse(text)?;
        for queue in &mut definitions.queues {
            if let Some(kind) =
                queue.kind.take().filter(|kind| matches!(kind.as_str(), "quorum" | "stream"))
            {
                queue.arguments.entry("x-queue-type".into()).or_insert(kind.into());
            }
        }
        definitions.check_names().map(|()| definitions)
    }

    fn check_names(&self) -> Result<(), String> {
        fn check<'a>(
            section: &str,
            field: &str,
            least: usize,
            names: impl Iterator<Item = &'a String>,
        ) -> Result<(), String> {
            match names.enumerate().find(|(_, name)| !(least..=255).contains(&name.len())) {
                Some((index, _)) => {
                    Err(format!("{section}[{index}].{field}: it must have {least} to 255 bytes"))
                }
                None => Ok(()),
            }
        }
        check("vhosts", "name", 1, self.vhosts.iter().map(|it| &it.name))?;
        check("users", "name", 1, self.users.iter().map(|it| &it.name))?;
        check("policies", "name", 1, self.policies.iter().map(|it| &it.name))?;
        check("exchanges", "name", 1, self.exchanges.iter().map(|it| &it.name))?;
        check("queues", "name", 1, self.queues.iter().map(|it| &it.name))?;
        check("bindings", "routing_key", 0, self.bindings.iter().map(|it| &it.routing_key))
    }
}

impl User {
    pub fn has_tag(&self, tag: &str) -> bool {
        match &self.tags {
            Value::Array(tags) => tags.iter().any(|it| it == tag),
            tags => tags.as_str().is_some_and(|tags| tags.split(',').any(|it| it.trim() == tag)),
        }
    }
}

impl Parameter {
    /// Whether it is only a global one that RabbitMQ keeps about itself.
    pub fn is_internal(&self) -> bool {
        self.component.is_none()
            && matches!(
                self.name.as_str(),
                "cluster_name"
                    | "cluster_tags"
                    | "internal_cluster_id"
                    | "imported_definition_hash_value"
            )
    }
}

impl std::fmt::Debug for User {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("User").field("name", &self.name).finish_non_exhaustive()
    }
}

/// One JSON value. The error names the place, as in `queues[3].durable`.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        match error.inner().is_data() {
            true => error.to_string(),
            false => format!("it is not valid JSON: {}", error.inner()),
        }
    })?;
    json.end().map(|()| value).map_err(|error| format!("it is not valid JSON: {error}"))
}

/// A flag or a number, which `rabbitmqadmin` sends as text.
pub fn spelt<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<T, D::Error> {
    let value = Value::deserialize(deserializer)?;
    let unquoted = value.as_str().and_then(|text| serde_json::from_str(text).ok());
    unquoted.map_or_else(|| T::deserialize(value).map_err(D::Error::custom), Ok)
}

/// Erlang and PHP write an empty map as a list.
pub fn arguments<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arguments, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(Arguments::new()),
        Value::Array(items) if items.is_empty() => Ok(Arguments::new()),
        other => Arguments::deserialize(other).map_err(D::Error::custom),
    }
}

fn yes() -> bool {
    true
}

fn all() -> String {
    "all".into()
}
