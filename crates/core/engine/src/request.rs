//! What a client can ask of a shard that takes time to answer, and the answers. Names are those of
//! the virtual host that the request is made in.

use crate::{Claim, ConsumerId, GroupInfo, Message, Outcome, Policy, Position, Table};

pub(crate) const REPLY_QUEUE_PREFIX: &str = "amq.rabbitmq.reply-to.";

#[derive(Clone, Debug)]
pub enum Request {
    /// Answered with [`Reply::Queue`]. The caller makes up names and guards the `amq.` prefix.
    DeclareQueue(QueueDeclaration),
    /// A passive declare. Answered with [`Reply::Queue`].
    InspectQueue {
        name: String,
    },
    /// Answered with [`Reply::Count`], also if there is no such queue. Refused for a queue that
    /// somebody applied as a `DurableSubscription`.
    DeleteQueue {
        name: String,
        if_unused: bool,
        if_empty: bool,
    },
    /// The same for the queue's administrator, who may also delete one that was applied.
    DeleteQueueAsAdmin {
        name: String,
        if_unused: bool,
        if_empty: bool,
    },
    /// Answered with [`Reply::Count`].
    PurgeQueue {
        name: String,
    },
    /// Drops a queue's messages that are not due yet. Answered with [`Reply::Count`].
    PurgeDelayed {
        name: String,
    },
    /// Has a queue sent the retained messages again that these bindings of it match, or that name
    /// it.
    Rewind(Rewind),
    /// How many messages that would bring. Answered with [`Reply::Forecast`].
    ForecastRewind(Rewind),
    DeclareExchange(ExchangeDeclaration),
    /// A passive declare.
    InspectExchange {
        name: String,
    },
    DeleteExchange {
        name: String,
        if_unused: bool,
    },
    Bind(Binding),
    Unbind(Binding),
    /// Answered with [`Reply::Consumer`], before any event for that consumer.
    Consume {
        queue: String,
        options: ConsumeOptions,
    },
    /// Stops deliveries. What the consumer holds can still be settled, and the consumer is
    /// forgotten with the last of it.
    Cancel(ConsumerId),
    /// Has a [metered](ConsumeOptions::metered) consumer sent what its grant allows and the queue
    /// has now, and cuts the grant to that. Answered once all of it can be taken.
    Drain(ConsumerId),
    /// Answered once the queues' homes have heard all that this shard's consumers have said, so
    /// that what they gave back comes before whatever the client does next. Never refused.
    Flush,
    /// Answered once this shard has all that was confirmed before, on any shard. What a connection
    /// publishes after that is delivered after those messages.
    CatchUp,
    /// Fetches one message. Answered with [`Reply::Got`] or [`Reply::Empty`].
    ///
    /// A channel's gets from one queue share a consumer, which holds their messages: pass the one
    /// that the last `Got` named, and release it when the channel closes.
    Get {
        queue: String,
        no_ack: bool,
        getter: Option<ConsumerId>,
    },
    /// Publishes and acks as one batch, and answers once that is as durable as a confirm.
    Commit(Transaction),
    /// Sends dead letters of `queue` again, to it or to the queue `to`. The rest of a group goes
    /// with any of its rows. Answered with the [`Reply::Count`] of rows; repeat with the same ids
    /// until it is 0, since one request moves a bounded number of bytes. Refused if the queue has no
    /// room under its length limit.
    Redrive {
        queue: String,
        ids: Vec<Position>,
        to: Option<String>,
    },
    /// Moves those of these messages that are ready in `queue` to the queue `to`. Answered with
    /// their [`Reply::Count`]; repeat as for a redrive.
    Move {
        queue: String,
        ids: Vec<Position>,
        to: String,
    },
    /// Takes whole groups too. Answered with the [`Reply::Count`] of rows that were there.
    PurgeDeadLetters {
        queue: String,
        ids: Vec<Position>,
    },
    /// Removes one key, or with `None` all. Answered with [`Reply::Count`].
    RemoveLastValues {
        key: Option<Vec<u8>>,
    },
    /// Has every shard refuse a login token from now on.
    Revoke(topicmesh_proto::records::Revoked),
    /// A queue's open groups whose ids sort after `after`. Answered with [`Reply::Groups`].
    ListGroups {
        queue: String,
        after: Option<Vec<u8>>,
        limit: u32,
    },
    /// Dead-letters a group of a `complete` queue. Answered with the [`Reply::Count`] of its
    /// pieces.
    FailGroup {
        queue: String,
        id: Vec<u8>,
    },
    /// This and the next three are answered with a [`Reply::Count`] of 1 if they make or delete
    /// something, and otherwise of 0.
    DeclareVhost {
        name: String,
    },
    /// With all that is in it.
    DeleteVhost {
        name: String,
    },
    /// Replaces any of that name.
    SetPolicy(Policy),
    DeletePolicy {
        name: String,
    },
    /// Gives back this shard's disk now. Answered with the [`Reply::Count`] of bytes freed.
    Compact,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Done,
    Queue {
        messages: u64,
        consumers: u32,
    },
    Count(u64),
    Consumer(ConsumerId),
    /// `run` has one message.
    Got {
        getter: ConsumerId,
        run: crate::Run,
        remaining: u64,
    },
    Empty,
    Groups(Vec<GroupInfo>),
    /// Unless it `is_exact`, there was no time to count all.
    Forecast {
        messages: u64,
        is_exact: bool,
    },
}

/// Why a request or publish failed. `text` names the cause, in RabbitMQ's words where clients
/// match on them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub text: String,
}

impl Refusal {
    /// What to tell the client on [`ClientEvent::Interrupted`](crate::ClientEvent::Interrupted).
    pub fn interrupted() -> Self {
        RefusalKind::PreconditionFailed.because(
            "a message group that this consumer had begun went to another while a shard was out of \
             reach; discard its pieces and consume again",
        )
    }

    /// What to tell the client on [`ClientEvent::TimedOut`](crate::ClientEvent::TimedOut).
    pub fn timed_out(timeout_ms: u64) -> Self {
        RefusalKind::PreconditionFailed.because(format!(
            "delivery acknowledgement timed out after {timeout_ms} ms; settle sooner, prefetch less, \
             or raise x-consumer-timeout or limits.consumerTimeout"
        ))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    AccessRefused,
    NotFound,
    /// Another connection's exclusive queue.
    Locked,
    PreconditionFailed,
    /// The shard is not serving, or gave up waiting for a queue's home. Trying again may work.
    Unavailable,
}

impl RefusalKind {
    pub(crate) fn because(self, text: impl Into<String>) -> Refusal {
        Refusal { kind: self, text: text.into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueDeclaration {
    pub name: String,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Table,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExchangeDeclaration {
    pub name: String,
    /// `direct`, `fanout`, `topic`, `headers`, `x-consistent-hash` or `x-delayed-message`; anything
    /// else is refused.
    pub kind: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub source: String,
    pub destination: Destination,
    pub key: String,
    pub arguments: Table,
}

#[derive(Clone, Debug)]
pub struct Rewind {
    pub queue: String,
    pub to: crate::ReplayFrom,
    pub bindings: Vec<Binding>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Queue(String),
    Exchange(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConsumeOptions {
    /// The most messages that may be unsettled; 0 for no limit.
    pub prefetch: u32,
    /// A message is settled as soon as it is taken.
    pub no_ack: bool,
    pub exclusive: bool,
    pub priority: i32,
    /// It is sent only this many messages, until [`Shard::grant`](crate::Shard::grant) says otherwise.
    pub metered: Option<u64>,
    /// How long it may keep a message, in place of what its queue or the address says. Above 0.
    pub timeout_ms: Option<u64>,
    /// It is sent only the messages that pass this JMS selector. The others stay for other
    /// consumers.
    pub selector: Option<String>,
    /// It is only shown the messages that are ready. However it settles them, they stay in the
    /// queue.
    pub browses: bool,
}

/// Publishes and settlements that happen together or not at all.
#[derive(Clone, Debug, Default)]
pub struct Transaction {
    pub(crate) messages: Vec<Vec<u8>>,
    pub(crate) settlements: Vec<(ConsumerId, Claim, Outcome)>,
    size_bytes: usize,
}

impl Transaction {
    /// The caller refuses to grow a transaction past this, since it must fit one batch.
    pub const MAX_BYTES: usize = 192 << 20;

    /// Adds a message that [`Shard::check_publish`](crate::Shard::check_publish) has passed.
    pub fn publish(&mut self, message: &Message<'_>) {
        let mut record = Vec::new();
        message.encode(&mut record);
        self.size_bytes += record.len() + size_of::<Vec<u8>>();
        self.messages.push(record);
    }

    /// Adds a settlement. Also tell [`Shard::stage`](crate::Shard::stage) of an ack.
    pub fn settle(&mut self, consumer: ConsumerId, claim: Claim, outcome: Outcome) {
        self.size_bytes += size_of::<(ConsumerId, Claim, Outcome)>();
        self.settlements.push((consumer, claim, outcome));
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}
