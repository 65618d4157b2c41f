//! Writing this shard's origin. What is written is applied at once, before it is on disk.

use std::{mem, sync::Arc};

use topicmesh_log::{BatchBuilder, Header};
use topicmesh_proto::records::{Seen, Unbind, control::Kind};

use crate::{
    Message, Position,
    position::Vector,
    record::{encode_control, flags},
    router::EdgeId,
    shard::Shard,
};

/// The open batch of this shard's origin, and what the origin has said so far.
#[derive(Default)]
pub(crate) struct Journal {
    builder: BatchBuilder,
    flags: u8,
    /// Where the open batch starts.
    first: u64,
    /// What this origin's records have said that it applied and holds.
    pub seen: Vector,
    pub held: Vector,
    /// Another origin's unbind, or witnessed batch, has been applied since the last `Seen`.
    pub owes_witness: bool,
    /// Bindings that others have ended, and that this origin has yet to end too.
    echoes: Vec<EdgeId>,
}

impl Journal {
    pub fn next_offset(&self) -> u64 {
        self.first + self.builder.len() as u64
    }

    pub fn open_bytes(&self) -> usize {
        self.builder.size_bytes()
    }

    #[inline]
    pub fn push_message(&mut self, message: &Message<'_>) {
        self.flags |= flags::of(message);
        self.builder.push(|out| message.encode(out));
    }

    pub fn push_control(&mut self, flags: u8, kind: Kind) {
        self.flags |= flags;
        self.builder.push(|out| encode_control(kind, out));
    }
}

impl Shard {
    pub(crate) fn next_position(&self) -> Position {
        Position { origin: self.origin, offset: self.journal.next_offset() }
    }

    /// Writes records as a batch of their own.
    pub(crate) fn write(&mut self, flags: u8, records: impl IntoIterator<Item = Kind>) {
        self.seal();
        records.into_iter().for_each(|record| self.journal.push_control(flags, record));
        self.seal();
    }

    /// Writes a change of topology, after the `Seen` where its bindings start.
    pub(crate) fn write_topology(&mut self, records: impl IntoIterator<Item = Kind>) {
        let seen = self.seen();
        self.write(flags::SIGNIFICANT | flags::AWAITED, [seen].into_iter().chain(records));
    }

    /// The caller must write this before anything else.
    pub(crate) fn seen(&mut self) -> Kind {
        self.seal();
        let applied = self.journal.seen.catch_up(&self.tables.applied.0);
        let unbinds = mem::take(&mut self.journal.owes_witness);
        Kind::Seen(Seen { applied, unbinds, declared: None })
    }

    /// Says all that is applied, where earlier records of this origin may not have.
    pub(crate) fn whole_seen(&mut self) -> Kind {
        (self.journal.seen, self.journal.held, self.journal.owes_witness) =
            (Vector::default(), Vector::default(), true);
        self.seen()
    }

    /// A home that hears late of a binding's end would keep a message from the alternate exchange,
    /// and nobody would get it. So each origin repeats the end, ahead of its own messages.
    pub(crate) fn note_ended(&mut self, record: Position, bindings: Vec<EdgeId>) {
        if record.origin != self.origin && self.tables.router.has_alternates() {
            self.journal.echoes.extend(bindings);
        }
    }

    /// Says that others' unbinds and witnessed batches hold for what is published here from now on.
    pub(crate) fn witness(&mut self) {
        if !self.is_serving() {
            return;
        }
        if !self.journal.echoes.is_empty() {
            let bindings = self.journal.echoes.drain(..).map(Into::into).collect();
            self.write(flags::SIGNIFICANT, [Kind::Unbind(Unbind { bindings })]);
        }
        if self.journal.owes_witness {
            let seen = self.seen();
            self.write(0, [seen]);
        }
    }

    pub(crate) fn seal(&mut self) {
        if self.journal.builder.is_empty() {
            return;
        }
        let header = Header {
            origin: self.origin,
            first: self.journal.first,
            end: self.journal.next_offset(),
            clock: self.now.wall_us.max(self.tables.clock + 1),
            time_ms: self.now.wall_ms(),
            flags: mem::take(&mut self.journal.flags),
        };
        self.journal.first = header.end;
        let batch = Arc::new(self.journal.builder.finish(header));
        self.confirms.sealed(&batch, self.now.steady_ms);
        self.append(batch);
    }
}
