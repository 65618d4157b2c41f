//! Giving disk back: dead segments are deleted, and mostly dead ones are emptied first.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use crate::{Batch, Log, Origin, census::Census, index::Extent};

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
    /// only once it has stopped shrinking, and is half dead. If `eager`, an eighth will do, at once.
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
            let (census, size_bytes) = (Census::take(&extents, needs), segment.size_bytes);
            // A move of messages may leave only a little of each segment dead, and has to get it back.
            let eager_bytes = census.size_bytes.saturating_sub(size_bytes / 8);
            let limit_bytes = (size_bytes / 2).max(if eager { eager_bytes } else { 0 });
            if !segment.findings.may_be_within(census, limit_bytes) {
                continue;
            }
            let settled = segment.findings.note(census);
            if census.needed_records > 0 && !((settled || eager) && budget_bytes > 0) {
                collected.more = true;
                continue;
            }
            if !census.is_surely_within(limit_bytes) {
                let live_bytes = self.measure(&extents, needs);
                budget_bytes = budget_bytes.saturating_sub(size_bytes);
                collected.more |= live_bytes.is_none();
                let Some(live_bytes) = live_bytes else { continue };
                let segment = self.segments.get_mut(&id).expect("listed above");
                segment.findings.note_measure(live_bytes, census);
                if live_bytes > limit_bytes {
                    continue;
                }
            }
            if extents.iter().all(|extent| self.evacuate(extent, needs, &mut budget_bytes)) {
                self.segments.remove(&id);
                self.unreferenced.push(id);
                collected.freed_bytes += size_bytes;
            } else {
                collected.more = true;
            }
        }
        collected
    }

    /// How much of these extents is needed. `None` if one could not be read.
    fn measure(&mut self, extents: &[Extent], needs: &impl Needs) -> Option<u64> {
        let mut live_bytes = 0;
        for extent in extents {
            let origin = Origin(extent.origin);
            live_bytes += match needs.count(origin, extent.first..extent.end) {
                0 => 0,
                needed if needed >= extent.end - extent.first => extent.size_bytes,
                _ => {
                    let batches = self.load_to_collect(extent)?;
                    let records = batches.iter().flat_map(|batch| batch.shares());
                    let needed = records.filter(|&(offset, _)| needs.contains(origin, offset));
                    needed.map(|(_, size_bytes)| size_bytes).sum()
                }
            };
        }
        Some(live_bytes)
    }

    fn load_to_collect(&mut self, extent: &Extent) -> Option<Vec<Arc<Batch>>> {
        self.load(extent).inspect_err(|error| self.retry_later(extent, error)).ok()?
    }

    /// Moves what is needed of an extent to the head of the log. False if it could not be read.
    fn evacuate(&mut self, extent: &Extent, needs: &impl Needs, budget_bytes: &mut u64) -> bool {
        let origin = Origin(extent.origin);
        let mut batches = Vec::new();
        if needs.count(origin, extent.first..extent.end) > 0 {
            let Some(loaded) = self.load_to_collect(extent) else { return false };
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
