//! Finding times in the index, without reading the log.

use crate::{Log, Origin};

/// Batches of one origin that lie together.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    first: u64,
    pub end: u64,
    size_bytes: u64,
    /// The latest time of its batches.
    pub latest_ms: u64,
}

impl Stretch {
    /// About how much of it lies from `offset` on.
    pub fn bytes_from(&self, offset: u64) -> u64 {
        self.size_bytes * (self.end - offset.max(self.first)) / (self.end - self.first)
    }
}

impl Log {
    /// Those that end after `offset`, in order.
    pub fn stretches(&self, origin: Origin, offset: u64) -> impl Iterator<Item = Stretch> {
        self.index.extents_from(origin, offset).map(|extent| Stretch {
            first: extent.first,
            end: extent.end,
            size_bytes: extent.size_bytes,
            latest_ms: extent.latest_ms,
        })
    }

    /// How far from `offset` the origin surely has only batches from before this time. A clock may
    /// have been set back, so the times are not taken to be in order.
    pub fn skip_older(&self, origin: Origin, offset: u64, time_ms: u64) -> u64 {
        let older = self.stretches(origin, offset).take_while(|it| it.latest_ms < time_ms);
        let end = older.last().map_or(offset, |stretch| stretch.end);
        let hole = self.index.missing_from(origin, offset);
        hole.map_or(end, |hole| end.min(hole.start).max(offset))
    }
}
