//! Messages on their way to a consumer. They travel in runs, so that the cost is per run.

use std::{ops::Range, sync::Arc};

use topicmesh_log::{Batch, Origin};
use topicmesh_proto::peer::{self, Cause};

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
    pub kept: Option<Kept>,
    pub(crate) is_suspect: bool,
}

/// Marks the messages that come from the last-value cache, so that a board knows when it has
/// loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    More,
    Last,
}

impl Kept {
    pub const HEADER: &str = "x-last-value";

    /// The header's value.
    pub fn name(self) -> &'static str {
        match self {
            Self::More => "kept",
            Self::Last => "last",
        }
    }

    pub(crate) fn of(run: &peer::Run) -> Option<Self> {
        match run.kept() {
            peer::Kept::No => None,
            peer::Kept::Yes => Some(Self::More),
            peer::Kept::Last => Some(Self::Last),
        }
    }
}

impl Run {
    /// As many messages as the claim is long.
    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        self.records.clone().map(|index| {
            Message::decode(self.batch.record(index)).expect("only messages enter a queue")
        })
    }

    /// The size of each message, as it is stored.
    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        self.records.clone().map(|index| self.batch.record(index).len())
    }

    /// Some of the messages, counted from 0.
    pub fn slice(&self, part: Range<u64>) -> Self {
        let records =
            self.records.start + part.start as usize..self.records.start + part.end as usize;
        Self { claim: self.claim.slice(part), records, batch: self.batch.clone(), ..*self }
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
    /// Deliver it again. Waits as a requeued message does, but does not count toward the limit.
    Release,
    /// Dead-letter it.
    Reject,
}

/// What a queue's home is told has become of messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Settlement {
    /// The consumer's own word on them.
    Outcome(Outcome),
    /// The client had them, and they come back through no fault of theirs.
    GivenBack,
    /// Their consumer has crashed with several, and any of them may be to blame.
    Suspected,
    /// The client never saw them.
    Unsent,
}

impl Settlement {
    pub const ACK: Self = Self::Outcome(Outcome::Ack);

    pub fn of(settle: &peer::Settle) -> Self {
        match (settle.outcome(), settle.cause()) {
            (peer::Outcome::Ack, _) => Self::ACK,
            (peer::Outcome::Requeue, _) => Self::Outcome(Outcome::Requeue),
            (peer::Outcome::Reject, _) => Self::Outcome(Outcome::Reject),
            (peer::Outcome::Release, Cause::Declined) => Self::Outcome(Outcome::Release),
            (peer::Outcome::Release, Cause::Crash) => Self::Suspected,
            (peer::Outcome::Release, Cause::None) => Self::GivenBack,
            (peer::Outcome::Unsent, _) => Self::Unsent,
        }
    }

    pub fn to_proto(self, span: Span) -> peer::Settle {
        let (outcome, cause) = match self {
            Self::Outcome(Outcome::Ack) => (peer::Outcome::Ack, Cause::None),
            Self::Outcome(Outcome::Requeue) => (peer::Outcome::Requeue, Cause::None),
            Self::Outcome(Outcome::Reject) => (peer::Outcome::Reject, Cause::None),
            Self::Outcome(Outcome::Release) => (peer::Outcome::Release, Cause::Declined),
            Self::Suspected => (peer::Outcome::Release, Cause::Crash),
            Self::GivenBack => (peer::Outcome::Release, Cause::None),
            Self::Unsent => (peer::Outcome::Unsent, Cause::None),
        };
        peer::Settle { span: Some(span.into()), outcome: outcome.into(), cause: cause.into() }
    }
}
