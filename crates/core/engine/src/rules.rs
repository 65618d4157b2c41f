//! What a queue's arguments ask for, with those that a policy adds.

use topicmesh_proto::records::PastTtl;

use crate::{
    Dialect, Message, QueueDeclaration, Refusal, RefusalKind, Table, Value, ids::Id, record::flags,
};

/// A change in one of these makes a redeclare fail. Others are ignored, as in RabbitMQ.
pub const KNOWN_ARGUMENTS: [&str; 19] = [
    "x-cache-ttl",
    "x-conflate",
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
    "x-message-deduplication",
    "x-message-ttl",
    "x-overflow",
    "x-queue-mode",
    "x-queue-type",
    "x-single-active-consumer",
];

/// These would change delivery, so ignoring them would mislead.
const UNSUPPORTED_ARGUMENTS: [&str; 2] = ["x-max-age", "x-stream-"];

/// They would take single pieces out of complete groups.
pub(crate) const SPLITTING_ARGUMENTS: [&str; 4] =
    ["x-max-length", "x-max-length-bytes", "x-max-priority", "x-message-ttl"];

/// Past this many changes, the oldest messages keep the longer of two TTLs.
const MAX_PAST_TTLS: usize = 8;

/// Ten years, as in RabbitMQ.
pub(crate) const MAX_MS: i64 = 315_360_000_000;
const DEFAULT_WINDOW_MS: u64 = 600_000;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Rules {
    pub auto_delete: bool,
    /// For new messages. One that waits keeps the TTL that it came under, as in RabbitMQ.
    pub ttl_ms: Option<u64>,
    /// Oldest first.
    pub past_ttls: Vec<PastTtl>,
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
    /// For how long it takes each id only once.
    pub deduplication_ms: Option<u64>,
    /// It holds only the latest unsent value of each key.
    pub conflates: bool,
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

/// An argument that cannot be taken.
pub(crate) struct Invalid {
    pub argument: String,
    pub why: String,
}

/// Whether a declare with these flags and arguments would be accepted in the virtual host of this
/// name.
pub fn check_queue(queue: &QueueDeclaration, vhost: &str) -> Result<(), Refusal> {
    Rules::check(queue, vhost).map(drop)
}

pub(crate) fn is_quorum(queue: &QueueDeclaration) -> bool {
    matches!(queue.arguments.get("x-queue-type"), Some(Value::Text(kind)) if kind == "quorum")
}

pub(crate) fn keeps_groups_whole(queue: &QueueDeclaration) -> bool {
    matches!(queue.arguments.get("x-group-mode"), Some(Value::Text(mode)) if mode == "complete")
}

impl Rules {
    pub fn check(queue: &QueueDeclaration, vhost: &str) -> Result<Self, Refusal> {
        let refuse = |what: String, why: String| {
            let text = format!("invalid {what} for queue '{}' in vhost '{vhost}'{why}", queue.name);
            RefusalKind::PreconditionFailed.because(text)
        };
        if let Some(flag) = flag_against_quorum(queue) {
            return Err(refuse(format!("property '{flag}'"), String::new()));
        }
        let rules = Self::read(&queue.arguments)
            .and_then(|rules| rules.check_combination(&queue.arguments).map(|()| rules));
        let rules = rules
            .map_err(|bad| refuse(format!("arg '{}'", bad.argument), format!(": {}", bad.why)))?;
        Ok(Self { auto_delete: queue.auto_delete, ..rules })
    }

    /// An argument for which a declare would be refused.
    pub fn fault(arguments: &Table) -> Option<String> {
        let checked = Self::read(arguments).and_then(|rules| rules.check_combination(arguments));
        checked.err().map(|invalid| invalid.argument)
    }

    /// Checks each argument alone.
    pub fn read(table: &Table) -> Result<Self, Invalid> {
        let arguments = Arguments(table);
        let unsupported =
            |name: &&String| UNSUPPORTED_ARGUMENTS.iter().any(|known| name.starts_with(known));
        if let Some(name) = table.keys().find(unsupported) {
            return Err(invalid(name, "topicmesh does not support it; leave it out"));
        }
        let quorum = arguments.choice("x-queue-type", &[("classic", false), ("quorum", true)])?;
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
        Ok(Self {
            auto_delete: false,
            past_ttls: Vec::new(),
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
            deduplication_ms: match arguments.flag("x-message-deduplication")? {
                true => count("x-cache-ttl", 1, MAX_MS)?.or(Some(DEFAULT_WINDOW_MS)),
                false => None,
            },
            conflates: arguments.flag("x-conflate")?,
        })
    }

    fn check_combination(&self, arguments: &Table) -> Result<(), Invalid> {
        if self.dead_letter_key.is_some() && self.dead_letter_exchange.is_none() {
            let why = "routing_key_but_no_dlx_defined; add x-dead-letter-exchange";
            return Err(invalid("x-dead-letter-routing-key", why));
        }
        if self.deduplication_ms.is_none() && arguments.contains_key("x-cache-ttl") {
            return Err(invalid(
                "x-cache-ttl",
                "only ids are cached; set x-message-deduplication to true",
            ));
        }
        if self.conflates && self.group_mode == GroupMode::Complete {
            return Err(invalid("x-conflate", "it would split complete groups; leave it out"));
        }
        if self.group_mode != GroupMode::Complete {
            let why = "only groups that wait can time out; set x-group-mode to 'complete'";
            return self.group_timeout_ms.map_or(Ok(()), |_| Err(invalid("x-group-timeout", why)));
        }
        match SPLITTING_ARGUMENTS.into_iter().find(|&name| arguments.contains_key(name)) {
            Some(name) => {
                Err(invalid(name, "it would split complete groups; use x-group-timeout instead"))
            }
            None => Ok(()),
        }
    }

    /// These take the place of `earlier` at the logical clock `clock`.
    pub fn succeed(&mut self, earlier: &Self, clock: u64) {
        self.past_ttls.clone_from(&earlier.past_ttls);
        if self.ttl_ms != earlier.ttl_ms {
            self.past_ttls.push(PastTtl { until_clock: clock, ttl_ms: earlier.ttl_ms });
        }
        if self.past_ttls.len() > MAX_PAST_TTLS {
            let oldest = self.past_ttls.remove(0);
            let next = &mut self.past_ttls[0].ttl_ms;
            *next = next.zip(oldest.ttl_ms).map(|(a, b)| a.max(b));
        }
    }

    /// For a message whose batch has this logical clock.
    #[inline]
    pub fn ttl_ms_at(&self, clock: u64) -> Option<u64> {
        let past = self.past_ttls.iter().find(|past| clock < past.until_clock);
        past.map_or(self.ttl_ms, |past| past.ttl_ms)
    }

    /// Whether any message may have a TTL from the queue.
    #[inline]
    pub fn has_ttl(&self) -> bool {
        self.ttl_ms.is_some() || self.past_ttls.iter().any(|past| past.ttl_ms.is_some())
    }

    /// What the queue knows a repeat of this message by. One that conflates must end up with the
    /// value that the cache has, and a repeat replaces that, so it takes every value.
    pub fn id_of(&self, message: &Message<'_>, dialect: &dyn Dialect) -> Option<Id> {
        let is_checked =
            self.deduplication_ms.is_some() && !(self.conflates && message.last_value.is_some());
        is_checked.then(|| Id::of(message, dialect))?
    }

    /// Whether a publish must wait to hear that the queue had room.
    pub fn refuses(&self) -> bool {
        self.overflow != Overflow::DropHead && self.max_length.or(self.max_bytes).is_some()
    }

    /// Whether a new message of a batch with these flags may be a repeat, or not due.
    #[inline]
    pub fn checks(&self, batch_flags: u8) -> bool {
        self.deduplication_ms.is_some() || batch_flags & flags::DELAYS != 0
    }

    /// Whether a message must be read before it can take its place in the queue.
    pub fn sorts(&self) -> bool {
        self.max_priority > 0
            || self.max_bytes.is_some()
            || self.group_mode == GroupMode::Complete
            || self.refuses()
    }
}

fn flag_against_quorum(queue: &QueueDeclaration) -> Option<&'static str> {
    let flags = [
        (queue.auto_delete, "auto-delete"),
        (queue.exclusive, "exclusive-owner"),
        (!queue.durable, "non-durable"),
    ];
    flags.into_iter().find(|(set, _)| *set && is_quorum(queue)).map(|(_, flag)| flag)
}

/// An argument as it counts in a comparison of two declares.
pub(crate) fn comparable(arguments: &Table, name: &str) -> Option<Value> {
    let default = || (name == "x-queue-type").then(|| Value::Text("classic".into()));
    arguments.get(name).cloned().or_else(default)
}

fn invalid(argument: &str, why: &str) -> Invalid {
    Invalid { argument: argument.into(), why: why.into() }
}

struct Arguments<'a>(&'a Table);

impl Arguments<'_> {
    fn parse<T>(
        &self,
        name: &str,
        expected: impl FnOnce() -> String,
        parse: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, Invalid> {
        let refuse = |value| invalid(name, &format!("it is {value}, but must be {}", expected()));
        self.0.get(name).map(|value| parse(value).ok_or_else(|| refuse(value))).transpose()
    }

    fn integer(&self, name: &str, lowest: i64, highest: i64) -> Result<Option<i64>, Invalid> {
        let expected = || match highest {
            i64::MAX => format!("an integer of at least {lowest}"),
            _ => format!("an integer from {lowest} to {highest}"),
        };
        self.parse(name, expected, |value| match *value {
            Value::Integer(number) => (lowest..=highest).contains(&number).then_some(number),
            _ => None,
        })
    }

    fn name(&self, name: &str) -> Result<Option<String>, Invalid> {
        self.parse(
            name,
            || "text of at most 255 bytes".into(),
            |value| match value {
                Value::Text(text) if text.len() <= 255 => Some(text.clone()),
                _ => None,
            },
        )
    }

    fn flag(&self, name: &str) -> Result<bool, Invalid> {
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

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, Invalid> {
        let expected =
            || choices.iter().map(|(word, _)| format!("'{word}'")).collect::<Vec<_>>().join(" or ");
        self.parse(name, expected, |value| {
            let Value::Text(text) = value else { return None };
            choices.iter().find(|(word, _)| word == text).map(|&(_, choice)| choice)
        })
    }
}
