//! What the engine puts in batches: a preface, messages, and control records.

use prost::Message as _;
use topicmesh_log::Batch;
use topicmesh_proto::records::{Control, Preface, control::Kind};

use crate::{
    Message, Position, Stored,
    position::{Malformed, Span},
};

/// The latest format of records that this release can read. A view's format is one that all of its
/// members can, and nothing later may be written in it.
pub const FORMAT: u32 = 2;

/// What a batch contains, so that most batches need no look at each record. All eight bits are
/// taken, so whatever else a batch must say goes in its preface.
pub(crate) mod flags {
    /// More than a shard's report of its progress. Only such batches are reported on in turn, or
    /// idle shards would report on each other's reports for ever.
    pub const SIGNIFICANT: u8 = 1;
    /// A change whose writer waits to hear that this shard has applied it.
    pub const AWAITED: u8 = 1 << 1;
    pub const TTL: u8 = 1 << 2;
    pub const GROUPS: u8 = 1 << 3;
    pub const DELAYS: u8 = 1 << 4;
    /// Only messages that clients published outside transactions.
    pub const PUBLISHED: u8 = 1 << 5;
    /// Its messages were in a batch that became void or was lost. Consumers may have had them from that.
    pub const REPEATED: u8 = 1 << 6;
    /// A publisher may be waiting for its confirm, so no fsync of it waits for more.
    pub const PROMPT: u8 = 1 << 7;

    pub fn of(message: &crate::Message<'_>) -> u8 {
        let ttl = if message.ttl_ms.is_some() { TTL } else { 0 };
        let groups = if message.piece.is_some() { GROUPS } else { 0 };
        let delays = if message.delay.is_some() { DELAYS } else { 0 };
        SIGNIFICANT | ttl | groups | delays
    }
}

/// The first byte of a log record that is a [`Control`]. In format 1 it was 2.
const CONTROL_RECORD: u8 = 3;

pub(crate) fn encode_control(kind: Kind, out: &mut Vec<u8>) {
    out.push(CONTROL_RECORD);
    Control { kind: Some(kind) }.encode(out).expect("a vector has room");
}

pub(crate) fn decode_control(record: &[u8]) -> Result<Kind, Malformed> {
    let [CONTROL_RECORD, control @ ..] = record else { return Err(Malformed) };
    decode_whole::<Control>(control)?.kind.ok_or(Malformed)
}

/// The first of the records that no shard has, if this batch is in their place.
pub(crate) fn stands_in_for(batch: &Batch) -> Option<Position> {
    let is_stand_in =
        batch.len() == 1 && matches!(decode_control(batch.record(0)), Ok(Kind::Lost(_)));
    is_stand_in.then(|| Position { origin: batch.header().origin, offset: batch.header().first })
}

/// Refuses a batch with a field that this release does not know.
pub(crate) fn check_preface(batch: &Batch) -> Result<Preface, Malformed> {
    decode_whole(batch.preface())
}

/// For a batch that has been applied, or is checked when it is. One from before views has none.
pub(crate) fn preface(batch: &Batch) -> Preface {
    Preface::decode(batch.preface()).unwrap_or_default()
}

/// Protobuf skips the fields that it does not know, which shows in the length.
fn decode_whole<T: prost::Message + Default>(bytes: &[u8]) -> Result<T, Malformed> {
    T::decode(bytes).ok().filter(|it| it.encoded_len() == bytes.len()).ok_or(Malformed)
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

#[cfg(test)]
mod tests {
    use topicmesh_proto::records::Lost;

    use super::*;

    #[test]
    fn a_record_with_a_field_of_a_later_release_is_refused() {
        let mut record = Vec::new();
        encode_control(Kind::Lost(Lost {}), &mut record);
        assert_eq!(decode_control(&record), Ok(Kind::Lost(Lost {})));
        prost::encoding::uint64::encode(99, &1, &mut record);
        assert_eq!(decode_control(&record), Err(Malformed));
    }
}
