//! Giving disk back: dead segments are deleted, and mostly dead ones are emptied first.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use crate::{Log, Origin, index::Extent};

/// Which records must stay.
pub trait Needs {
    fn count(&self, origin: Origin, range: Range<u64>) -> u64;
    fn contains(&self, origin: Origin, offset: u64) -> bool;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Collected {
    /// The size of the segments that the next snapshot will remove.
    pub freed_bytes: u64,
    /// Another collection may free more, even if nothing changes.
    pub more: bool,
}

impl Log {
    /// Lets go of what `needs` does not name. The caller must take a
    /// [`snapshot`](Self::snapshot) of the tables that `needs` came from, if anything was freed.
    ///
    /// A segment that consumers are still working through would die by itself, so it is compacted
    /// only once it has stopped shrinking, or if `eager`.
    pub fn collect(&mut self, needs: &impl Needs, eager: bool) -> Collected {
        let mut sealed: BTreeMap<u64, Vec<Extent>> =
            self.segments.range(..self.head.segment).map(|(&id, _)| (id, Vec::new())).collect();
        for extent in self.index.extents.values() {
            sealed.entry(extent.segment).and_modify(|extents| extents.push(*extent));
        }

        let mut collected = Collected::default();
        // Bounds both the pause and the reserve that compaction draws on.
        let has_room = self.free_bytes() >= 2 * self.limits.segment_bytes + self.snapshot_bytes();
        let mut budget_bytes = if has_room { self.limits.segment_bytes } else { 0 };
        for (id, extents) in sealed {
            let segment = self.segments.get_mut(&id).expect("listed above");
            let Some(live_bytes) = live_bytes(&extents, needs, segment.size_bytes / 2) else {
                continue;
            };
            let settled = live_bytes >= segment.live_bytes / 10 * 9;
            segment.live_bytes = live_bytes;
            let size_bytes = segment.size_bytes;
            if live_bytes > 0 && !((settled || eager) && budget_bytes > 0) {
                collected.more = true;
            } else if extents.iter().all(|extent| self.evacuate(extent, needs, &mut budget_bytes)) {
                self.segments.remove(&id);
                self.unreferenced.push(id);
                collected.freed_bytes += size_bytes;
            } else {
                collected.more = true;
            }
        }
        collected
    }

    /// Moves what is needed of an extent to the head of the log. False if it could not be read.
    fn evacuate(&mut self, extent: &Extent, needs: &impl Needs, budget_bytes: &mut u64) -> bool {
        let origin = Origin(extent.origin);
        let mut batches = Vec::new();
        if needs.count(origin, extent.first..extent.end) > 0 {
            let loaded = self.load(extent).inspect_err(|error| self.retry_later(extent, error));
            let Ok(Some(loaded)) = loaded else { return false };
            *budget_bytes = budget_bytes.saturating_sub(extent.end_at - extent.start_at);
            batches = loaded;
        }
        self.index.extents.remove(&extent.key());

        // Only what was really dropped counts as collected: a peer may still lack the rest.
        let mut dropped_end = if batches.is_empty() { extent.end } else { 0 };
        for batch in batches {
            let kept = batch.filter(|offset| needs.contains(origin, offset));
            if kept.len() < batch.len() {
                dropped_end = batch.header().end;
            }
            if !kept.is_empty() {
                self.store(Arc::new(kept));
            }
        }
        self.mark_collected(origin, dropped_end);
        true
    }
}

/// An estimate that takes an extent's records to be of one size. `None` if it is over the limit.
fn live_bytes(extents: &[Extent], needs: &impl Needs, limit_bytes: u64) -> Option<u64> {
    extents.iter().try_fold(0, |sum, extent| {
        let needed = needs.count(Origin(extent.origin), extent.first..extent.end);
        let records = extent.records.max(1);
        let sum = sum + (extent.size_bytes * needed.min(records)).div_ceil(records);
        (sum <= limit_bytes).then_some(sum)
    })
}
