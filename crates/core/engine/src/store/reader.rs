//! The log as the parts that only read it see it.

use std::ops::{Deref, Range};

use topicmesh_log::{Batch, Log, Lookup, Origin};

use crate::{
    Position, Stored,
    message::is_message,
    position::{Span, Vector},
};

/// A read fills the log's cache, so it needs `&mut Log`, which would also allow a write. This
/// lends out the reads alone.
pub(crate) struct Reader(pub(super) Log);

pub(crate) enum Fetched {
    Here(Stored),
    /// It has not reached this shard yet, or is being repaired.
    Later,
    /// It was collected, with the rest of this span, so nothing needs it. Or no shard has it.
    Gone(Span),
}

impl Reader {
    /// The first batch that ends after `offset`.
    #[inline]
    pub fn read(&mut self, origin: Origin, offset: u64) -> Lookup {
        self.0.read(origin, offset)
    }

    /// Visits the records from `cursor` to `end`, and gives whether it got there. It stops at a hole,
    /// and when the `budget` is used up.
    pub fn scan(
        &mut self,
        cursor: &mut Vector,
        end: &Vector,
        budget: &mut usize,
        mut visit: impl FnMut(&Batch, Range<usize>),
    ) -> bool {
        for (&origin, &end) in &end.0 {
            while cursor.end(origin) < end {
                if *budget == 0 {
                    return false;
                }
                match self.read(origin, cursor.end(origin)) {
                    Lookup::Found(batch) => {
                        let records = batch.seek(cursor.end(origin))..batch.seek(end);
                        *budget =
                            budget.saturating_sub(records.len() + batch.bytes().len() / 1024 + 1);
                        visit(&batch, records);
                        cursor.raise(origin, end.min(batch.header().end));
                    }
                    Lookup::Missing(range) if range.start < end => return false,
                    Lookup::Missing(_) | Lookup::End => cursor.raise(origin, end),
                }
            }
        }
        true
    }

    pub fn fetch(&mut self, position: Position) -> Fetched {
        let Position { origin, offset } = position;
        let next = match self.read(origin, offset) {
            Lookup::Found(batch) => match batch.seek(offset) {
                index if index == batch.len() => batch.header().end,
                index if batch.offset(index) != offset => batch.offset(index),
                // Such as the record that stands in for messages which are lost.
                index if !is_message(batch.record(index)) => offset + 1,
                index => return Fetched::Here(Stored { batch, index }),
            },
            Lookup::Missing(range) => range.start,
            Lookup::End => self.end(origin),
        };
        if next > offset {
            Fetched::Gone(Span { origin, start: offset, end: next })
        } else {
            Fetched::Later
        }
    }
}

impl Deref for Reader {
    type Target = Log;

    #[inline]
    fn deref(&self) -> &Log {
        &self.0
    }
}
