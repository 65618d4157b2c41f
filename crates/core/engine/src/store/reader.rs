//! The log as the parts that only read it see it.

use std::ops::{Deref, Range};

use topicmesh_log::{Batch, Log, Lookup, Origin, ReadId};

use crate::{
    Position, Stored,
    message::is_message,
    position::{Span, Vector},
};

/// How many stretches of the log one [`Reader::warm`] looks at. The log remembers many times as many.
const MAX_WARMED: usize = 1024;

/// A read fills the log's cache, so it needs `&mut Log`, which would also allow a write. This
/// lends out the reads alone.
pub(crate) struct Reader {
    pub(super) inner: Log,
    is_blocking: bool,
    /// The last read that somebody has had to do without.
    missed: Option<ReadId>,
}

pub(crate) enum Fetched {
    Here(Stored),
    /// It is being read from the disk. See [`Reader::take_missed`].
    Reading,
    /// It has not reached this shard yet, or is being repaired.
    Later,
    /// It was collected, with the rest of this span, so nothing needs it. Or no shard has it.
    Gone(Span),
}

impl Reader {
    pub(super) fn new(inner: Log) -> Self {
        Self { inner, is_blocking: false, missed: None }
    }

    /// The first batch that ends after `offset`.
    #[inline]
    pub fn read(&mut self, origin: Origin, offset: u64) -> Lookup {
        if self.is_blocking {
            return self.inner.read_blocking(origin, offset);
        }
        let lookup = self.inner.read(origin, offset);
        if let Lookup::Reading(read) = lookup {
            self.missed = Some(read);
        }
        lookup
    }

    /// The read to wait for, if anything was not in memory since this was last called.
    #[inline]
    pub fn take_missed(&mut self) -> Option<ReadId> {
        self.missed.take()
    }

    #[inline]
    pub fn has_missed(&self) -> bool {
        self.missed.is_some()
    }

    /// Runs work that needs many records at once, which the cache could not promise. Its reads wait
    /// for the disk, so while clients are served the records must be [warm](Self::warm).
    pub fn blocking<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.set_blocking(true);
        let result = work(self);
        self.set_blocking(before);
        result
    }

    /// For [such work](Self::blocking) that cannot be handed the reader. Gives what it was.
    pub fn set_blocking(&mut self, is_blocking: bool) -> bool {
        std::mem::replace(&mut self.is_blocking, is_blocking)
    }

    /// Whether the system has these records in memory. Otherwise they are being read.
    pub fn warm(&mut self, spans: impl IntoIterator<Item = Span>) -> bool {
        let (mut is_warm, mut known, mut count) = (true, Position::default().span().take(0), 0);
        for mut span in spans {
            while span.len() > 0 && count < MAX_WARMED {
                if !known.contains(span.first()) {
                    let (end, read) = self.inner.warm(span.origin, span.start);
                    count += 1;
                    (known, self.missed) = (Span { end, ..span }, read.or(self.missed));
                    is_warm &= read.is_none();
                }
                span.start = known.end.min(span.end);
            }
        }
        is_warm
    }

    /// Visits the records from `cursor` to `end`, and gives whether it got there. It stops at a hole,
    /// at what must be read first, and when the `budget` is used up.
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
                    Lookup::Reading(_) => return false,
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
            Lookup::Reading(_) => return Fetched::Reading,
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
        &self.inner
    }
}
