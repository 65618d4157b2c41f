//! Records that are to be one batch, and so are stored, forwarded and applied all or none.

use std::mem;

use topicmesh_log::{Batch, BatchBuilder, Header};
use topicmesh_proto::records::control::Kind;

use crate::{
    Message, Position,
    record::{encode_control, flags},
};

pub(crate) struct Draft {
    first: Position,
    builder: BatchBuilder,
    flags: u8,
}

impl Draft {
    pub(super) fn new(first: Position) -> Self {
        Self { first, builder: BatchBuilder::default(), flags: 0 }
    }

    pub fn first(&self) -> Position {
        self.first
    }

    #[inline]
    pub fn next_position(&self) -> Position {
        Position { offset: self.first.offset + self.builder.len() as u64, ..self.first }
    }

    pub fn is_empty(&self) -> bool {
        self.builder.is_empty()
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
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

    pub fn add_flags(&mut self, flags: u8) {
        self.flags |= flags;
    }

    /// Makes the batch, and leaves an empty draft that starts where it ends.
    pub(super) fn finish(&mut self, clock: u64, time_ms: u64, preface: &[u8]) -> Batch {
        let (Position { origin, offset: first }, next) = (self.first, self.next_position());
        let flags = mem::take(&mut self.flags);
        self.first = next;
        let header = Header { origin, first, end: next.offset, clock, time_ms, flags };
        self.builder.finish_with(header, preface)
    }

    /// Moves an empty draft past a batch that was written before it.
    pub(super) fn restart_at(&mut self, first: Position) {
        assert!(self.is_empty(), "a batch has overtaken messages that were published before it");
        self.first = first;
    }
}
