//! Dropping the end of an origin, as if it had never been appended.

use crate::{Log, Origin, index::Extent};

impl Log {
    /// Makes the origin end at `end`, if it goes further. All that was appended must be synced, and
    /// the caller must take a [`snapshot`](Self::snapshot) before it appends again.
    pub fn truncate(&mut self, origin: Origin, end: u64) {
        if self.end(origin) <= end {
            return;
        }
        assert_eq!(self.cache.unsynced_bytes(), 0, "a dropped batch would count as synced later");
        let dropped: Vec<_> = self.index.extents_from(origin, end).copied().collect();
        for extent in dropped {
            self.index.remove(&extent);
            if extent.first < end {
                self.keep_start(extent, end);
            }
        }
        self.index.fill_hole(origin, end..u64::MAX);
        self.cache.truncate(origin, end);
        self.cold.clear();
        self.schedule.outdate_all();
        self.forget_needs();
        for offsets in [&mut self.index.ends, &mut self.index.collected, &mut self.synced_ends] {
            offsets.entry(origin).and_modify(|offset| *offset = end.min(*offset));
            offsets.retain(|_, offset| *offset > 0);
        }
    }

    /// Indexes the part of an extent that is below `end`. If any of that is in doubt, it is missing.
    fn keep_start(&mut self, extent: Extent, end: u64) {
        let found = self.find(&extent).ok().filter(|found| extent.is_all_in(found.iter()));
        let kept = found.map(|found| found.into_iter().filter(|it| it.header().first < end));
        match kept.map(Vec::from_iter) {
            Some(kept) if kept.is_empty() => {}
            Some(kept) if kept.iter().all(|batch| batch.header().end <= end) => {
                let size_bytes = kept.iter().map(|batch| batch.bytes().len() as u64).sum();
                let records = kept.iter().map(|batch| batch.len() as u64).sum();
                self.index.put(Extent { end, size_bytes, records, ..extent });
            }
            _ => _ = self.index.missing.insert(extent.key(), end),
        }
    }
}
