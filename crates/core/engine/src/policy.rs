//! What a queue's arguments ask for.

use crate::{QueueDeclaration, Refusal, RefusalKind, Table, Value};

/// A change in one of these makes a redeclare fail. Others are ignored, as in RabbitMQ.
pub const KNOWN_ARGUMENTS: [&str; 16] = [
    "x-consumer-timeout",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-delivery-limit",
    "x-expires",
    "x-group-mode",
    "x-group-timeout",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-overflow",
    "x-queue-mode",
    "x-queue-type",
    "x-single-active-consumer",
];

/// These would change delivery, so ignoring them would mislead.
const UNSUPPORTED_ARGUMENTS: [&str; 3] = ["x-max-age", "x-message-deduplication", "x-stream-"];

/// Ten years, as in RabbitMQ.
const MAX_MS: i64 = 315_360_000_000;

#[derive(Debug, Default)]
pub(crate) struct Policy {
    pub auto_delete: bool,
    pub ttl_ms: Option<u64>,
    pub expires_ms: Option<u64>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_letter_exchange: Option<String>,
    pub dead_letter_key: Option<String>,
    /// A message that the dead-letter exchange cannot take must be kept.
    pub at_least_once: bool,
    pub is_quorum: bool,
    pub max_priority: u8,
    pub single_active: bool,
    pub consumer_timeout_ms: Option<u64>,
    /// In place of the address's; `Some(None)` for no limit.
    pub delivery_limit: Option<Option<u32>>,
    pub group_mode: GroupMode,
    pub group_timeout_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Overflow {
    #[default]
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum GroupMode {
    #[default]
    Sticky,
    Exclusive,
    Complete,
}

/// Whether a declare with these flags and arguments would be accepted.
pub fn check_queue(queue: &QueueDeclaration) -> Result<(), Refusal> {
    Policy::check(queue).map(drop)
}

impl Policy {
    pub fn check(queue: &QueueDeclaration) -> Result<Self, Refusal> {
        let arguments = Arguments(queue);
        let unsupported =
            |name: &&String| UNSUPPORTED_ARGUMENTS.iter().any(|known| name.starts_with(known));
        if let Some(name) = queue.arguments.keys().find(unsupported) {
            return Err(arguments.invalid(name, "topicmesh does not support it; leave it out"));
        }
        let quorum = arguments.choice("x-queue-type", &[("classic", false), ("quorum", true)])?;
        if quorum == Some(true) {
            check_quorum_flags(queue)?;
        }
        arguments.choice("x-queue-mode", &[("default", ()), ("lazy", ())])?;
        let strategies = [("at-most-once", false), ("at-least-once", true)];
        let overflows = [
            ("drop-head", Overflow::DropHead),
            ("reject-publish", Overflow::Reject),
            ("reject-publish-dlx", Overflow::RejectAndDeadLetter),
        ];
        let modes = [
            ("sticky", GroupMode::Sticky),
            ("exclusive", GroupMode::Exclusive),
            ("complete", GroupMode::Complete),
        ];
        let count = |name, lowest, highest| {
            Ok(arguments.integer(name, lowest, highest)?.map(|number| number as u64))
        };
        let limit = arguments.integer("x-delivery-limit", -1, i64::MAX)?;
        let policy = Self {
            auto_delete: queue.auto_delete,
            ttl_ms: count("x-message-ttl", 0, MAX_MS)?,
            expires_ms: count("x-expires", 1, MAX_MS)?,
            max_length: count("x-max-length", 0, i64::MAX)?,
            max_bytes: count("x-max-length-bytes", 0, i64::MAX)?,
            overflow: arguments.choice("x-overflow", &overflows)?.unwrap_or_default(),
            dead_letter_exchange: arguments.name("x-dead-letter-exchange")?,
            dead_letter_key: arguments.name("x-dead-letter-routing-key")?,
            at_least_once: arguments.choice("x-dead-letter-strategy", &strategies)? == Some(true),
            is_quorum: quorum == Some(true),
            max_priority: arguments.integer("x-max-priority", 0, 255)?.unwrap_or(0) as u8,
            single_active: arguments.flag("x-single-active-consumer")?,
            consumer_timeout_ms: count("x-consumer-timeout", 1, MAX_MS)?,
            delivery_limit: limit.map(|limit| limit.try_into().ok()),
            group_mode: arguments.choice("x-group-mode", &modes)?.unwrap_or_default(),
            group_timeout_ms: count("x-group-timeout", 1, MAX_MS)?,
        };
        policy.check_combination(&arguments).map(|()| policy)
    }

    fn check_combination(&self, arguments: &Arguments<'_>) -> Result<(), Refusal> {
        if self.dead_letter_key.is_some() && self.dead_letter_exchange.is_none() {
            let why = "routing_key_but_no_dlx_defined; add x-dead-letter-exchange";
            return Err(arguments.invalid("x-dead-letter-routing-key", why));
        }
        if self.group_mode != GroupMode::Complete {
            let why = "only groups that wait can time out; set x-group-mode to 'complete'";
            return self
                .group_timeout_ms
                .map_or(Ok(()), |_| Err(arguments.invalid("x-group-timeout", why)));
        }
        let splitting = ["x-max-length", "x-max-length-bytes", "x-max-priority", "x-message-ttl"];
        match splitting.into_iter().find(|name| arguments.get(name).is_some()) {
            Some(name) => Err(arguments
                .invalid(name, "it would split complete groups; use x-group-timeout instead")),
            None => Ok(()),
        }
    }

    /// Whether a publish must wait to hear that the queue had room.
    pub fn refuses(&self) -> bool {
        self.overflow != Overflow::DropHead && self.max_length.or(self.max_bytes).is_some()
    }

    /// Whether a message must be read before it can take its place in the queue.
    pub fn sorts(&self) -> bool {
        self.max_priority > 0
            || self.max_bytes.is_some()
            || self.group_mode == GroupMode::Complete
            || self.refuses()
    }
}

fn check_quorum_flags(queue: &QueueDeclaration) -> Result<(), Refusal> {
    let flags = [
        (queue.auto_delete, "auto-delete"),
        (queue.exclusive, "exclusive-owner"),
        (!queue.durable, "non-durable"),
    ];
    flags.into_iter().find(|(set, _)| *set).map_or(Ok(()), |(_, flag)| {
        let text = format!("invalid property '{flag}' for queue '{}' in vhost '/'", queue.name);
        Err(RefusalKind::PreconditionFailed.because(text))
    })
}

/// An argument as it counts in a comparison of two declares.
pub(crate) fn comparable(arguments: &Table, name: &str) -> Option<Value> {
    let default = || (name == "x-queue-type").then(|| Value::Text("classic".into()));
    arguments.get(name).cloned().or_else(default)
}

struct Arguments<'a>(&'a QueueDeclaration);

impl Arguments<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        self.0.arguments.get(name)
    }

    fn invalid(&self, name: &str, why: &str) -> Refusal {
        let queue = &self.0.name;
        RefusalKind::PreconditionFailed
            .because(format!("invalid arg '{name}' for queue '{queue}' in vhost '/': {why}"))
    }

    fn parse<T>(
        &self,
        name: &str,
        expected: impl FnOnce() -> String,
        parse: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        let refuse =
            |value| self.invalid(name, &format!("it is {value}, but must be {}", expected()));
        self.get(name).map(|value| parse(value).ok_or_else(|| refuse(value))).transpose()
    }

    fn integer(&self, name: &str, lowest: i64, highest: i64) -> Result<Option<i64>, Refusal> {
        let expected = || match highest {
            i64::MAX => format!("an integer of at least {lowest}"),
            _ => format!("an integer from {lowest} to {highest}"),
        };
        self.parse(name, expected, |value| match *value {
            Value::Integer(number) => (lowest..=highest).contains(&number).then_some(number),
            _ => None,
        })
    }

    fn name(&self, name: &str) -> Result<Option<String>, Refusal> {
        self.parse(
            name,
            || "text of at most 255 bytes".into(),
            |value| match value {
                Value::Text(text) if text.len() <= 255 => Some(text.clone()),
                _ => None,
            },
        )
    }

    fn flag(&self, name: &str) -> Result<bool, Refusal> {
        let flag = self.parse(
            name,
            || "true or false".into(),
            |value| match *value {
                Value::Boolean(flag) => Some(flag),
                _ => None,
            },
        );
        Ok(flag?.unwrap_or(false))
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, Refusal> {
        let expected =
            || choices.iter().map(|(word, _)| format!("'{word}'")).collect::<Vec<_>>().join(" or ");
        self.parse(name, expected, |value| {
            let Value::Text(text) = value else { return None };
            choices.iter().find(|(word, _)| word == text).map(|&(_, choice)| choice)
        })
    }
}
