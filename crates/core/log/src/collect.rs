//! Giving disk back: dead segments are deleted, and mostly dead ones are emptied first.

use std::{ops::Range, sync::Arc};

use crate::{Log, Origin, census::Census};

/// Which records must stay.
pub trait Needs: Send + Sync {
    fn count(&self, origin: Origin, range: Range<u64>) -> u64;
    fn contains(&self, origin: Origin, offset: u64) -> bool;
}

impl Log {
    /// Lets go of what `needs` does not name, and gives whether another collection may free more
    /// even if nothing changes. What was needed before must have been [released](Self::release).
    /// Once anything is [freed](Self::freed_bytes), the caller must take a
    /// [`snapshot`](Self::snapshot) of the tables that `needs` came from, or of later ones.
    ///
    /// A segment that consumers are still working through would die by itself, so it is compacted
    /// only once it has stopped shrinking, and is half dead. If `eager`, an eighth will do, at once.
    /// That goes on in the background, by [reads](Self::poll_read).
    pub fn collect(&mut self, needs: &Arc<dyn Needs>, eager: bool) -> bool {
        // Bounds the reserve that compaction draws on before a snapshot gives any back.
        let has_room = self.free_bytes() >= 2 * self.limits.segment_bytes + self.snapshot_bytes();
        let may_compact = has_room && self.compactions.is_idle();
        let mut budget_bytes = if may_compact { self.limits.segment_bytes } else { 0 };
        let mut has_more = false;
        let sealed: Vec<u64> = self.segments.range(..self.head.segment).map(|it| *it.0).collect();
        for id in sealed {
            let segment = self.segments.get_mut(&id).expect("listed above");
            if self.index.changed_segments.remove(&id) {
                segment.census = None;
            }
            let count = || Census::take(self.index.extents_in(id), &**needs);
            let (census, size_bytes) =
                (*segment.census.get_or_insert_with(count), segment.size_bytes);
            // A move of messages may leave only a little of each segment dead, and has to get it back.
            let eager_bytes = census.size_bytes.saturating_sub(size_bytes / 8);
            let limit_bytes = (size_bytes / 2).max(if eager { eager_bytes } else { 0 });
            if census.needed_records == 0 {
                self.free_segment(id);
            } else if segment.findings.may_be_within(census, limit_bytes) {
                has_more = true;
                if (segment.findings.note(census) || eager) && budget_bytes > 0 {
                    let read_bytes = self.begin_compaction(id, needs, census, limit_bytes);
                    budget_bytes = budget_bytes.saturating_sub(read_bytes);
                }
            }
        }
        has_more || !self.compactions.is_idle()
    }

    /// Some of these records may no longer be needed. A collection looks only at such segments.
    pub fn release(&mut self, origin: Origin, range: Range<u64>) {
        let extents = self.index.extents_from(origin, range.start);
        let segments = extents.take_while(|it| it.first < range.end).map(|it| it.segment);
        self.index.changed_segments.extend(segments.collect::<Vec<_>>());
    }

    /// What the earlier collections were told no longer holds: any record may be needed, or not.
    pub fn forget_needs(&mut self) {
        self.compactions.clear();
        self.segments.values_mut().for_each(|segment| segment.census = None);
    }

    /// The size of the segments that the next snapshot will remove.
    pub fn freed_bytes(&self) -> u64 {
        self.freed_bytes
    }

    /// The size of those that snapshots have removed since the log was opened.
    pub fn removed_bytes(&self) -> u64 {
        self.removed_bytes
    }

    /// Drops all that is left in a sealed segment.
    pub(crate) fn free_segment(&mut self, id: u64) {
        for extent in self.index.extents_in(id).copied().collect::<Vec<_>>() {
            self.index.remove(&extent);
            self.mark_collected(Origin(extent.origin), extent.end);
        }
        self.index.changed_segments.remove(&id);
        self.compactions.forget(id);
        self.freed_bytes += self.segments.remove(&id).map_or(0, |segment| segment.size_bytes);
        self.unreferenced.push(id);
    }
}
