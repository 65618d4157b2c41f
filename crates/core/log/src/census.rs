//! Whether few enough of a segment's bytes are alive for it to be compacted.
//!
//! The index knows how many of an extent's records are needed, and the size of the largest. That
//! settles it where records are of about one size. Otherwise the segment has to be read.

use crate::{Needs, Origin, index::Extent};

/// What the index says of one segment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Census {
    pub needed_records: u64,
    /// Of its batches.
    pub size_bytes: u64,
    most_live_bytes: u64,
    most_dead_bytes: u64,
}

/// What earlier collections have found out about a segment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Findings {
    needed_records: Option<u64>,
    /// The live bytes when it was last read, and the most that the index then allowed to be dead.
    measured: Option<(u64, u64)>,
}

impl Census {
    pub fn take<'a>(extents: impl Iterator<Item = &'a Extent>, needs: &dyn Needs) -> Self {
        let mut census = Self::default();
        for extent in extents {
            let needed = needs.count(Origin(extent.origin), extent.first..extent.end);
            let (needed, largest_bytes) =
                (needed.min(extent.records), extent.largest_record_bytes());
            census.needed_records += needed;
            census.size_bytes += extent.size_bytes;
            census.most_live_bytes += extent.size_bytes.min(needed.saturating_mul(largest_bytes));
            let dead_bytes = (extent.records - needed).saturating_mul(largest_bytes);
            census.most_dead_bytes = census.most_dead_bytes.saturating_add(dead_bytes);
        }
        census
    }

    pub fn is_surely_within(self, limit_bytes: u64) -> bool {
        self.most_live_bytes <= limit_bytes
    }
}

impl Findings {
    /// Whether enough may have died, since the segment was written or last read.
    pub fn may_be_within(self, census: Census, limit_bytes: u64) -> bool {
        let (live_bytes, dead_bytes) = self.measured.unwrap_or((census.size_bytes, 0));
        let died_bytes = census.most_dead_bytes.saturating_sub(dead_bytes);
        census.is_surely_within(limit_bytes) || live_bytes.saturating_sub(died_bytes) <= limit_bytes
    }

    /// Gives whether the segment has stopped shrinking since the last time.
    pub fn note(&mut self, census: Census) -> bool {
        let before = self.needed_records.replace(census.needed_records);
        before.is_some_and(|before| census.needed_records >= before - before / 10)
    }

    pub fn note_measure(&mut self, live_bytes: u64, census: Census) {
        self.measured = Some((live_bytes, census.most_dead_bytes));
    }
}
