//! The batches that were written last, shared by every subscription and link.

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

    /// Forgets an origin's batches that go past `end`.
    pub fn truncate(&mut self, origin: Origin, end: u64) {
        self.batches.retain(|key, batch| key.0 != origin || batch.header().end <= end);
    }

    fn admit(&mut self, batch: Arc<Batch>) {
        self.evictable_bytes += self.weight(&batch);
        while self.evictable_bytes > self.limit_bytes
            && let Some(oldest) = self.evictable.pop_front()
        {
            self.evictable_bytes -= self.weight(&oldest);
            // Compaction may have put a newer batch under the same key.
            if self.batches.get(&key(&oldest)).is_some_and(|kept| Arc::ptr_eq(kept, &oldest)) {
                self.batches.remove(&key(&oldest));
            }
        }
        self.evictable.push_back(batch);
    }

    /// A huge batch outlasts the small ones that follow it, or each of them would have it read again.
    /// So the cache can be over its limit by one such batch.
    fn weight(&self, batch: &Batch) -> u64 {
        batch.memory_bytes().min(self.limit_bytes / 2 + 1)
    }
}

fn key(batch: &Batch) -> (Origin, u64) {
    (batch.header().origin, batch.header().first)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BatchBuilder, Header};

    #[test]
    fn a_batch_larger_than_the_cache_stays_for_a_while_and_then_goes() {
        let mut cache = Cache::new(10_000);
        let mut add = |first, size_bytes| {
            let mut builder = BatchBuilder::default();
            builder.push(|out| out.extend(vec![0; size_bytes]));
            cache.insert_unsynced(Arc::new(builder.finish(Header {
                first,
                end: first + 1,
                ..Header::default()
            })));
            cache.pop_synced();
            cache.get(Origin(0), 0).is_some()
        };
        assert!(add(0, 50_000) && add(1, 100));
        assert!(!add(2, 5000));
    }
}
