//! Recent batches, shared by every subscription and link.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
};

use crate::{Batch, Origin};

/// First in, first out. A batch that is not on disk yet cannot be read again, so it stays.
#[derive(Debug, Default)]
pub(crate) struct Cache {
    batches: BTreeMap<(Origin, u64), Arc<Batch>>,
    unsynced: VecDeque<Arc<Batch>>,
    unsynced_bytes: u64,
    evictable: VecDeque<Arc<Batch>>,
    evictable_bytes: u64,
    limit_bytes: u64,
}

impl Cache {
    pub fn new(limit_bytes: u64) -> Self {
        Self { limit_bytes, ..Self::default() }
    }

    #[inline]
    pub fn get(&self, origin: Origin, offset: u64) -> Option<&Arc<Batch>> {
        let (key, batch) = self.batches.range(..=(origin, offset)).next_back()?;
        (key.0 == origin && offset < batch.header().end).then_some(batch)
    }

    pub fn within(&self, origin: Origin, range: Range<u64>) -> impl Iterator<Item = &Arc<Batch>> {
        self.batches.range((origin, range.start)..(origin, range.end)).map(|(_, batch)| batch)
    }

    pub fn unsynced_bytes(&self) -> u64 {
        self.unsynced_bytes
    }

    pub fn insert_unsynced(&mut self, batch: Arc<Batch>) {
        self.unsynced_bytes += batch.memory_bytes();
        self.batches.insert(key(&batch), batch.clone());
        self.unsynced.push_back(batch);
    }

    /// The oldest unsynced batch has reached the disk.
    pub fn pop_synced(&mut self) -> Arc<Batch> {
        let batch = self.unsynced.pop_front().expect("every appended batch is here until synced");
        self.unsynced_bytes -= batch.memory_bytes();
        self.admit(batch.clone());
        batch
    }

    pub fn insert(&mut self, batch: Arc<Batch>) {
        if let std::collections::btree_map::Entry::Vacant(entry) = self.batches.entry(key(&batch)) {
            entry.insert(batch.clone());
            self.admit(batch);
        }
    }

    /// Makes room first, so that even a batch larger than the cache is read once, not per message.
    fn admit(&mut self, batch: Arc<Batch>) {
        self.evictable_bytes += batch.memory_bytes();
        while self.evictable_bytes > self.limit_bytes
            && let Some(oldest) = self.evictable.pop_front()
        {
            self.evictable_bytes -= oldest.memory_bytes();
            // Compaction may have put a newer batch under the same key.
            if self.batches.get(&key(&oldest)).is_some_and(|kept| Arc::ptr_eq(kept, &oldest)) {
                self.batches.remove(&key(&oldest));
            }
        }
        self.evictable.push_back(batch);
    }
}

fn key(batch: &Batch) -> (Origin, u64) {
    (batch.header().origin, batch.header().first)
}
