//! The kinds of subscriber, each with a queue of its own that tests something else.

use topicmesh_engine::{ClientId, QueueDeclaration, Value};

use crate::checks::Topic;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// One consumer at a time, which must see each publisher's order.
    Ordered,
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
    /// Gets whole groups.
    Reducer,
    /// Competing consumers of sticky groups.
    Sticky,
    /// Follows the last values through an exclusive queue.
    Watcher,
}

impl Role {
    /// Without [`Results`](Self::Results), which comes with a worker.
    pub const ALL: [Self; 9] = [
        Self::Ordered,
        Self::Shared,
        Self::Offline,
        Self::Fickle,
        Self::Picky,
        Self::Worker,
        Self::Reducer,
        Self::Sticky,
        Self::Watcher,
    ];

    pub fn cast(self) -> Vec<Self> {
        match self {
            Self::Shared | Self::Reducer | Self::Sticky | Self::Watcher => vec![self, self],
            Self::Worker => vec![self, Self::Results],
            _ => vec![self],
        }
    }

    pub fn queue(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn topic(self) -> Option<Topic> {
        match self {
            Self::Ordered | Self::Shared | Self::Picky => Some(Topic::Orders),
            Self::Offline | Self::Fickle | Self::Worker => Some(Topic::Events),
            Self::Reducer | Self::Sticky => Some(Topic::Pieces),
            Self::Watcher => Some(Topic::Prices),
            Self::Results => None,
        }
    }

    pub fn declaration(self, client: ClientId) -> QueueDeclaration {
        let argument = match self {
            Self::Watcher => {
                return QueueDeclaration {
                    name: format!("amq.gen-{}", client.0),
                    exclusive: true,
                    ..Default::default()
                };
            }
            Self::Ordered => Some(("x-single-active-consumer", Value::Boolean(true))),
            Self::Reducer => Some(("x-group-mode", Value::Text("complete".into()))),
            Self::Shared => Some(("x-max-priority", Value::Integer(2))),
            _ => None,
        };
        let arguments =
            argument.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        QueueDeclaration { name: self.queue(), durable: true, arguments, ..Default::default() }
    }
}
