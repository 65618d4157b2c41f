//! Extents that have been read back from the disk. They have a cache of their own, so that a
//! subscriber that catches up does not push out what live traffic is about to need.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use crate::{
    Batch,
    index::{Extent, Key},
};

/// First in, first out. The latest read stays whatever its size, or nobody could use it.
#[derive(Debug, Default)]
pub(crate) struct ColdCache {
    entries: BTreeMap<Key, Entry>,
    /// With their sizes, and the reads that brought them.
    order: VecDeque<(Key, u64, u64)>,
    size_bytes: u64,
    reads: u64,
}

#[derive(Debug)]
struct Entry {
    /// As it was when it was read.
    extent: Extent,
    batches: Vec<Arc<Batch>>,
    read: u64,
}

impl ColdCache {
    /// The batches of an extent, unless it has moved or grown since.
    #[inline]
    pub fn get(&self, extent: &Extent, offset: u64) -> Option<&[Arc<Batch>]> {
        let entry = self.entries.get(&extent.key())?;
        (entry.extent.start() == extent.start() && offset < entry.extent.end)
            .then_some(&entry.batches)
    }

    /// Takes what one read has brought.
    pub fn insert(&mut self, extents: Vec<(Extent, Vec<Arc<Batch>>)>, limit_bytes: u64) {
        self.reads += 1;
        for (extent, batches) in extents {
            let size_bytes = batches.iter().map(|batch| batch.memory_bytes()).sum();
            self.size_bytes += size_bytes;
            self.order.push_back((extent.key(), size_bytes, self.reads));
            self.entries.insert(extent.key(), Entry { extent, batches, read: self.reads });
        }
        self.shrink(limit_bytes, self.reads);
    }

    pub fn clear(&mut self) {
        self.shrink(0, u64::MAX);
    }

    fn shrink(&mut self, limit_bytes: u64, kept_read: u64) {
        while self.size_bytes > limit_bytes
            && let Some((key, size_bytes, read)) = self.order.pop_front_if(|it| it.2 < kept_read)
        {
            self.size_bytes -= size_bytes;
            if self.entries.get(&key).is_some_and(|entry| entry.read == read) {
                self.entries.remove(&key);
            }
        }
    }
}
