//! Reading batches back, and what happens when they turn out to be damaged.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io, mem,
    ops::Range,
    sync::Arc,
};

use crate::{
    Batch, Log, Origin,
    index::{Extent, Place},
    scan::{self, Found},
    writer::segment_name,
};

/// What comes next in an origin, passing over what has been collected.
#[derive(Debug)]
pub enum Lookup {
    Found(Arc<Batch>),
    /// This range cannot be read now. It may start after the offset that was asked for.
    Missing(Range<u64>),
    End,
}

impl Log {
    /// The first batch that ends after `offset`.
    #[inline]
    pub fn read(&mut self, origin: Origin, offset: u64) -> Lookup {
        match self.cache.get(origin, offset) {
            Some(batch) => Lookup::Found(batch.clone()),
            None => self.read_cold(origin, offset),
        }
    }

    /// The first offset and the size of the records that are stored, and read, along with this one.
    pub fn stretch(&self, origin: Origin, offset: u64) -> Option<(u64, u64)> {
        let extent = self.index.extents_from(origin, offset).next()?;
        (extent.first <= offset).then_some((extent.first, extent.size_bytes))
    }

    fn read_cold(&mut self, origin: Origin, mut offset: u64) -> Lookup {
        loop {
            let extent = self.index.extents_from(origin, offset).next().copied();
            if let Some(hole) = self.index.missing_from(origin, offset)
                && extent.is_none_or(|extent| hole.start < extent.first)
            {
                return Lookup::Missing(hole);
            }
            let Some(extent) = extent else { return Lookup::End };
            match self.load(&extent) {
                Ok(Some(batches)) => {
                    batches.iter().for_each(|batch| self.cache.insert(batch.clone()));
                    match batches.into_iter().find(|batch| batch.header().end > offset) {
                        Some(batch) => return Lookup::Found(batch),
                        None => offset = extent.end,
                    }
                }
                Ok(None) => {}
                Err(error) => {
                    self.retry_later(&extent, &error);
                    return Lookup::Missing(extent.first..extent.end);
                }
            }
        }
    }

    pub(crate) fn retry_later(&mut self, extent: &Extent, error: &io::Error) {
        if let Entry::Vacant(entry) = self.unreadable.entry(extent.key()) {
            tracing::error!(%error, segment = segment_name(extent.segment), "cannot read the log; retrying");
            entry.insert(0);
        }
    }

    /// Tries again the reads that have failed, and gives whether any need not be waited for any more.
    /// `EIO` may be a bad sector or a passing fault, so it counts as damage after `patience` tries.
    pub fn retry_reads(&mut self, patience: u32) -> bool {
        let failed = mem::take(&mut self.unreadable);
        let count = failed.len();
        for (key, tries) in failed {
            let Some(extent) = self.index.extents.get(&key).copied() else { continue };
            match self.load(&extent) {
                Ok(_) => {}
                Err(error) if tries >= patience && is_medium_error(&error) => {
                    self.salvage(&extent, self.cached(&extent).into_iter());
                }
                Err(_) => _ = self.unreadable.insert(key, tries.saturating_add(1)),
            }
        }
        self.unreadable.len() < count
    }

    fn cached(&self, extent: &Extent) -> Vec<Arc<Batch>> {
        self.cache.within(Origin(extent.origin), extent.first..extent.end).cloned().collect()
    }

    /// An extent's batches, in order. If some are damaged, the sound ones are appended again, the
    /// rest become missing, and the result is `None`.
    pub(crate) fn load(&mut self, extent: &Extent) -> io::Result<Option<Vec<Arc<Batch>>>> {
        let mut batches = self.find(extent)?;
        if !extent.is_all_in(batches.values()) {
            // The end of the extent may still be on its way to the disk.
            let on_disk = Place { segment: extent.segment, at: extent.end_at } <= self.synced_head;
            for batch in self.cached(extent) {
                batches.entry(batch.header().first).or_insert(batch);
            }
            if on_disk || !extent.is_all_in(batches.values()) {
                self.salvage(extent, batches.into_values());
                return Ok(None);
            }
        }
        Ok(Some(batches.into_values().collect()))
    }

    /// The sound batches of an extent that are on disk, by their first offset.
    pub(crate) fn find(&self, extent: &Extent) -> io::Result<BTreeMap<u64, Arc<Batch>>> {
        let start = Place { segment: extent.segment, at: extent.start_at };
        let mut batches = BTreeMap::new();
        for (_, found) in scan::scan(&self.read_synced(start, extent.end_at)?, start) {
            if let Found::Batch(header, bytes) = found
                && header.origin.0 == extent.origin
                && (extent.first..extent.end).contains(&header.first)
                && let Some(batch) = scan::verify(bytes)
            {
                batches.insert(header.first, Arc::new(batch));
            }
        }
        Ok(batches)
    }

    fn read_synced(&self, start: Place, end_at: u64) -> io::Result<Vec<u8>> {
        let end = Place { at: end_at, ..start }.min(self.synced_head);
        if end <= start {
            return Ok(Vec::new());
        }
        match self.disk.read(&segment_name(start.segment), start.at, (end.at - start.at) as usize) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            result => result,
        }
    }

    fn salvage(&mut self, extent: &Extent, sound: impl Iterator<Item = Arc<Batch>>) {
        tracing::error!(
            segment = segment_name(extent.segment),
            at = extent.start_at,
            "the log is damaged; fetching what was there from a peer"
        );
        self.damaged += 1;
        self.index.extents.remove(&extent.key());
        self.index.missing.insert(extent.key(), extent.end);
        sound.for_each(|batch| self.store(batch));
    }
}

fn is_medium_error(error: &io::Error) -> bool {
    error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error())
}
