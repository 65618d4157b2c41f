//! What the engine puts in batches: messages, and control records.

use prost::Message as _;
use topicmesh_proto::records::{Control, control::Kind};

use crate::{
    Message, Position, Stored,
    position::{Malformed, Span},
};

/// What a batch contains, so that most batches need no look at each record.
pub(crate) mod flags {
    /// More than a shard's report of its progress. Only such batches are reported on in turn, or
    /// idle shards would report on each other's reports for ever.
    pub const SIGNIFICANT: u8 = 1;
    /// A change whose writer waits to hear that this shard has applied it.
    pub const AWAITED: u8 = 1 << 1;
    pub const TTL: u8 = 1 << 2;
    pub const GROUPS: u8 = 1 << 3;
    /// Every other shard notes in its own origin when it has applied this, as for an unbind.
    pub const WITNESSED: u8 = 1 << 4;

    pub fn of(message: &crate::Message<'_>) -> u8 {
        let ttl = if message.ttl_ms.is_some() { TTL } else { 0 };
        let groups = if message.piece.is_some() { GROUPS } else { 0 };
        SIGNIFICANT | ttl | groups
    }
}

/// The first byte of a log record that is a [`Control`].
const CONTROL_RECORD: u8 = 2;

pub(crate) fn encode_control(kind: Kind, out: &mut Vec<u8>) {
    out.push(CONTROL_RECORD);
    Control { kind: Some(kind) }.encode(out).expect("a vector has room");
}

pub(crate) fn decode_control(record: &[u8]) -> Result<Kind, Malformed> {
    let [CONTROL_RECORD, control @ ..] = record else { return Err(Malformed) };
    Control::decode(control).ok().and_then(|control| control.kind).ok_or(Malformed)
}

impl Stored {
    pub(crate) fn position(&self) -> Position {
        Position { origin: self.batch.header().origin, offset: self.batch.offset(self.index) }
    }

    /// This record, and those that follow it in its batch without a hole.
    pub(crate) fn reach(&self) -> Span {
        let first = self.position();
        let count = if self.batch.is_whole() {
            self.batch.len() - self.index
        } else {
            let offsets = (self.index..self.batch.len()).map(|index| self.batch.offset(index));
            offsets.zip(first.offset..).take_while(|(found, next)| found == next).count()
        };
        Span { origin: first.origin, start: first.offset, end: first.offset + count as u64 }
    }

    /// The messages from this one on, for a span that is within [`reach`](Self::reach).
    pub(crate) fn messages(&self, span: Span) -> impl Iterator<Item = (Position, Message<'_>)> {
        span.positions().zip(self.index..).filter_map(|(position, index)| {
            Some((position, Message::decode(self.batch.record(index))?))
        })
    }
}
