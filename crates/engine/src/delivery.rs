//! Messages on their way to a consumer. They travel in runs, so that the cost is per run.

use std::{ops::Range, sync::Arc};

use topicmesh_log::{Batch, Origin};

use topicmesh_proto::peer;

use crate::{Message, Position, position::Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(pub(crate) u64);

/// One or more messages that follow each other in a batch.
#[derive(Clone, Debug)]
pub struct Run {
    pub(crate) batch: Arc<Batch>,
    pub(crate) records: Range<usize>,
    pub claim: Claim,
    pub redelivered: bool,
    /// How often consumers have returned these messages.
    pub returns: u32,
}

impl Run {
    /// As many messages as the claim is long.
    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        self.records.clone().map(|index| {
            Message::decode(self.batch.record(index)).expect("only messages enter a queue")
        })
    }

    /// When the messages were published, in milliseconds since the Unix epoch.
    pub fn time_ms(&self) -> u64 {
        self.batch.header().time_ms
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.claim == other.claim
    }
}

/// The right to settle consecutive messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub(crate) origin: Origin,
    pub(crate) start: u64,
    pub(crate) end: u64,
    /// Tells one delivery of a whole group from the next; 0 outside groups.
    pub(crate) lease: u64,
}

impl Claim {
    pub fn len(&self) -> u64 {
        self.end - self.start
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// The claim on some of the messages, counted from 0.
    pub fn slice(&self, part: Range<u64>) -> Self {
        assert!(part.start <= part.end && part.end <= self.len(), "{part:?} is outside {self:?}");
        Self { start: self.start + part.start, end: self.start + part.end, ..*self }
    }

    pub(crate) fn span(&self) -> Span {
        Span { origin: self.origin, start: self.start, end: self.end }
    }

    pub fn first(&self) -> Position {
        Position { origin: self.origin, offset: self.start }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Ack,
    /// Deliver it again. Counts toward the delivery limit.
    Requeue,
    /// Deliver it again, through no fault of the message.
    Release,
    /// Dead-letter it.
    Reject,
}

impl From<Outcome> for peer::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Ack => Self::Ack,
            Outcome::Requeue => Self::Requeue,
            Outcome::Release => Self::Release,
            Outcome::Reject => Self::Reject,
        }
    }
}
