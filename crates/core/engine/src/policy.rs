//! Policies, which give arguments to the queues and exchanges whose names match, as RabbitMQ's do.
//! Only the one with the highest priority applies to each.

use std::cmp::Reverse;

use topicmesh_proto::v1;

use crate::{
    Pattern, QueueDeclaration, Refusal, RefusalKind, Table, Value,
    rules::{self, Rules, SPLITTING_ARGUMENTS},
    value,
};

pub(crate) const ALTERNATE: &str = "alternate-exchange";
const KINDS: [&str; 6] =
    ["all", "queues", "classic_queues", "quorum_queues", "streams", "exchanges"];

/// Each stands for the queue argument of its name with `x-` before it.
const QUEUE_KEYS: [&str; 10] = [
    "consumer-timeout",
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "dead-letter-strategy",
    "delivery-limit",
    "expires",
    "max-length",
    "max-length-bytes",
    "message-ttl",
    "overflow",
];

/// They tune how RabbitMQ stores and mirrors classic queues. There, a policy that has one of them
/// passes quorum queues by, so its limits must not reach those here either.
const CLASSIC_TUNING_KEYS: [&str; 8] = [
    "ha-mode",
    "ha-params",
    "ha-promote-on-failure",
    "ha-promote-on-shutdown",
    "ha-sync-batch-size",
    "ha-sync-mode",
    "queue-master-locator",
    "queue-mode",
];
const OTHER_TUNING_KEYS: [&str; 6] = [
    "initial-cluster-size",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "queue-leader-locator",
    "queue-version",
    "target-group-size",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub name: String,
    /// A [`Pattern`].
    pub pattern: String,
    /// `all`, `queues`, `classic_queues`, `quorum_queues`, `streams` or `exchanges`.
    pub apply_to: String,
    pub priority: i32,
    pub definition: Table,
}

/// What a policy may apply to.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Queue(&'a QueueDeclaration),
    Exchange(&'a str),
}

/// A policy that has been checked.
#[derive(Debug)]
pub(crate) struct Compiled {
    pub policy: Policy,
    /// The address's spec lists it.
    pub is_applied: bool,
    pattern: Pattern,
}

impl Policy {
    /// Whether a definition may have this key.
    pub fn is_known(key: &str) -> bool {
        key == ALTERNATE || QUEUE_KEYS.contains(&key) || is_tuning(key)
    }

    /// Its keys that only tune RabbitMQ's own storage and replication.
    pub fn keys_without_effect(&self) -> Vec<&str> {
        self.definition.keys().map(String::as_str).filter(|key| is_tuning(key)).collect()
    }

    /// Whether it would be accepted.
    pub fn check(&self) -> Result<(), Refusal> {
        Compiled::new(self.clone(), false).map(drop)
    }

    pub fn from_proto(policy: &v1::Policy) -> Self {
        let v1::Policy { name, pattern, apply_to, priority, definition } = policy.clone();
        Self { name, pattern, apply_to, priority, definition: value::table_from_proto(&definition) }
    }

    pub(crate) fn to_proto(&self) -> v1::Policy {
        let Self { name, pattern, apply_to, priority, definition } = self.clone();
        v1::Policy {
            name,
            pattern,
            apply_to,
            priority,
            definition: value::table_to_proto(&definition),
        }
    }

    /// About what it takes in memory, most of which is its compiled pattern.
    pub(crate) fn cost(&self) -> u64 {
        let definition = value::table_to_proto(&self.definition);
        (16 << 10) + 400 * self.pattern.len() as u64 + value::memory_bytes(&definition)
    }

    /// The queue's own arguments, with what this adds to them.
    pub(crate) fn merged_with(&self, queue: &QueueDeclaration) -> Table {
        let (mut merged, is_whole) = (queue.arguments.clone(), rules::keeps_groups_whole(queue));
        for (name, wanted) in self.queue_arguments() {
            let gives_way = match (merged.get(&name), wanted) {
                _ if is_whole && SPLITTING_ARGUMENTS.contains(&name.as_str()) => true,
                (None, _) => false,
                // The tighter limit holds. As unsigned, the -1 for none is the loosest.
                (Some(&Value::Integer(own)), &Value::Integer(wanted)) => {
                    own as u64 <= wanted as u64
                }
                (Some(_), _) => !(name == "x-overflow" && rules::is_quorum(queue)),
            };
            if !gives_way {
                merged.insert(name, wanted.clone());
            }
        }
        if !merged.contains_key("x-dead-letter-exchange") {
            merged.remove("x-dead-letter-routing-key");
        }
        merged
    }

    fn queue_arguments(&self) -> impl Iterator<Item = (String, &Value)> {
        let keys = self.definition.iter().filter(|(key, _)| QUEUE_KEYS.contains(&key.as_str()));
        keys.map(|(key, value)| (format!("x-{key}"), value))
    }

    /// The error names the field, and says what is wrong with it.
    fn check_fields(&self) -> Result<Pattern, String> {
        if !(1..=255).contains(&self.name.len()) {
            return Err("its name must have 1 to 255 bytes".into());
        } else if !KINDS.contains(&self.apply_to.as_str()) {
            return Err(format!("apply-to is '{}'; use {}", self.apply_to, KINDS.join(", ")));
        } else if let Some(key) = self.definition.keys().find(|key| !Self::is_known(key)) {
            let known = QUEUE_KEYS.join(", ");
            return Err(format!(
                "the key '{key}' is not supported; the keys are {ALTERNATE}, {known}"
            ));
        }
        match self.definition.get(ALTERNATE) {
            Some(Value::Text(name)) if name.len() <= 255 => {}
            Some(other) => return Err(format!("{ALTERNATE}: {other} is not a name")),
            None => {}
        }
        let arguments = self.queue_arguments().map(|(name, value)| (name, value.clone()));
        Rules::read(&arguments.collect())
            .map_err(|bad| format!("{}: {}", bad.argument.trim_start_matches("x-"), bad.why))?;
        Pattern::new(&self.pattern)
            .map_err(|why| format!("the pattern is '{}', but {why}", self.pattern))
    }
}

impl Compiled {
    pub fn new(policy: Policy, is_applied: bool) -> Result<Self, Refusal> {
        let pattern = policy.check_fields().map_err(|why| {
            RefusalKind::PreconditionFailed
                .because(format!("invalid policy '{}': {why}", policy.name))
        })?;
        Ok(Self { policy, is_applied, pattern })
    }

    /// The one of these that applies. Of equal priorities, the name that sorts first wins.
    pub fn choose<T: AsRef<Self>>(
        policies: impl Iterator<Item = T>,
        subject: Subject<'_>,
    ) -> Option<T> {
        let matching = policies.filter(|it| it.as_ref().matches(subject));
        matching.min_by(|a, b| a.as_ref().rank().cmp(&b.as_ref().rank()))
    }

    fn rank(&self) -> (Reverse<i32>, &str) {
        (Reverse(self.policy.priority), &self.policy.name)
    }

    fn matches(&self, subject: Subject<'_>) -> bool {
        let is_for_classic =
            || CLASSIC_TUNING_KEYS.iter().any(|&key| self.policy.definition.contains_key(key));
        let (name, kinds) = match subject {
            Subject::Exchange(name) => (name, ["all", "exchanges", ""]),
            Subject::Queue(queue) if !rules::is_quorum(queue) => {
                (&*queue.name, ["all", "queues", "classic_queues"])
            }
            Subject::Queue(_) if is_for_classic() => return false,
            Subject::Queue(queue) => (&*queue.name, ["all", "queues", "quorum_queues"]),
        };
        kinds.contains(&self.policy.apply_to.as_str()) && self.pattern.matches(name)
    }
}

fn is_tuning(key: &str) -> bool {
    CLASSIC_TUNING_KEYS.contains(&key) || OTHER_TUNING_KEYS.contains(&key)
}
