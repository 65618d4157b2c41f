//! The kinds of subscriber, each with a queue of its own that tests something else.

use topicmesh_engine::{ClientId, Config, QueueDeclaration, Value};

use crate::checks::Topic;

/// How long a message stays in the queue of [`Role::Delay`].
pub(crate) const DELAY_MS: u64 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// A single active consumer and its standby, which must see each publisher's order.
    Ordered,
    /// Two that each want to be the exclusive consumer.
    Solo,
    /// Competing consumers, which requeue, cancel and reconnect.
    Shared,
    /// Consumes nothing until the faults are over, so the disk fills.
    Offline,
    /// Binds and unbinds.
    Fickle,
    /// Rejects some messages, which are then redriven.
    Picky,
    /// Acks each message and publishes its result in one transaction.
    Worker,
    /// Gets the worker's results.
    Results,
    /// Leaves its messages to expire into a dead-letter exchange.
    Delay,
    /// Gets those that have expired.
    Delayed,
    /// Gets whole groups.
    Reducer,
    /// Competing consumers of sticky groups.
    Sticky,
    /// Competing consumers that each have one group at a time.
    Exclusive,
    /// Follows the last values through an exclusive queue.
    Watcher,
    /// Follows them slowly, through a durable queue that conflates.
    Board,
    /// Gets delayed messages.
    Timely,
    /// Gets each id once, of messages that publishers retry.
    Unique,
    /// Binds some time into the run, and replays all that is retained.
    Latecomer,
}

impl Role {
    /// Without those that come with their [`source`](Self::source).
    pub const ALL: [Self; 16] = [
        Self::Ordered,
        Self::Solo,
        Self::Shared,
        Self::Offline,
        Self::Fickle,
        Self::Picky,
        Self::Worker,
        Self::Delay,
        Self::Reducer,
        Self::Sticky,
        Self::Exclusive,
        Self::Watcher,
        Self::Board,
        Self::Timely,
        Self::Unique,
        Self::Latecomer,
    ];

    /// Whether an address with these settings has what it needs.
    pub fn fits(self, config: &Config) -> bool {
        match self {
            Self::Watcher | Self::Board => config.last_value.is_some(),
            Self::Latecomer => config.retention.is_some(),
            _ => true,
        }
    }

    pub fn cast(self) -> Vec<Self> {
        match self {
            Self::Offline | Self::Fickle | Self::Picky | Self::Board => vec![self],
            _ => vec![self, self.sequel().unwrap_or(self)],
        }
    }

    /// The role that gets what this one passes on.
    pub fn sequel(self) -> Option<Self> {
        match self {
            Self::Worker => Some(Self::Results),
            Self::Delay => Some(Self::Delayed),
            _ => None,
        }
    }

    /// The role whose binding brings this one its messages.
    pub fn source(self) -> Self {
        Self::ALL.into_iter().find(|role| role.sequel() == Some(self)).unwrap_or(self)
    }

    pub fn queue(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn topic(self) -> Option<Topic> {
        match self {
            Self::Ordered | Self::Shared | Self::Picky | Self::Delay | Self::Latecomer => {
                Some(Topic::Orders)
            }
            Self::Offline | Self::Fickle | Self::Worker | Self::Solo => Some(Topic::Events),
            Self::Reducer | Self::Sticky => Some(Topic::Pieces),
            Self::Watcher | Self::Board => Some(Topic::Prices),
            Self::Timely => Some(Topic::Timed),
            Self::Unique => Some(Topic::Retried),
            Self::Exclusive => Some(Topic::Jobs),
            Self::Results | Self::Delayed => None,
        }
    }

    pub fn declaration(self, client: ClientId) -> QueueDeclaration {
        let arguments = match self {
            Self::Watcher => {
                return QueueDeclaration {
                    name: format!("amq.gen-{}", client.0),
                    exclusive: true,
                    ..Default::default()
                };
            }
            Self::Board => vec![("x-conflate", Value::Boolean(true))],
            Self::Unique => vec![("x-message-deduplication", Value::Boolean(true))],
            Self::Ordered | Self::Latecomer => {
                vec![("x-single-active-consumer", Value::Boolean(true))]
            }
            Self::Reducer => vec![("x-group-mode", Value::Text("complete".into()))],
            Self::Exclusive => vec![("x-group-mode", Value::Text("exclusive".into()))],
            Self::Shared => vec![("x-max-priority", Value::Integer(2))],
            Self::Delay => vec![
                ("x-message-ttl", Value::Integer(DELAY_MS as i64)),
                ("x-dead-letter-exchange", Value::Text(String::new())),
                ("x-dead-letter-routing-key", Value::Text(Self::Delayed.queue())),
            ],
            _ => Vec::new(),
        };
        let arguments =
            arguments.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        QueueDeclaration { name: self.queue(), durable: true, arguments, ..Default::default() }
    }
}
