//! How much of this shard's origin is confirmed, and how much still waits for its copies.

use std::collections::VecDeque;

use topicmesh_log::Batch;

use crate::Now;

/// Past this many waiting batches, the newest are counted as one.
const MAX_ENTRIES: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Confirms {
    end: u64,
    /// The end and size of each batch past `end`.
    waiting: VecDeque<(u64, u64)>,
    waiting_bytes: u64,
    /// When `end` last moved, or there was last nothing to confirm.
    advanced_ms: u64,
}

impl Confirms {
    /// Below this offset, this shard's origin is on a majority of the view, and on `copies` disks.
    #[inline]
    pub fn end(&self) -> u64 {
        self.end
    }

    #[inline]
    pub fn waiting_bytes(&self) -> u64 {
        self.waiting_bytes
    }

    /// Since when batches have waited without any being confirmed.
    pub fn stuck_since_ms(&self) -> Option<u64> {
        (!self.waiting.is_empty()).then_some(self.advanced_ms)
    }

    pub(super) fn add(&mut self, batch: &Batch, now: Now) {
        if self.waiting.is_empty() {
            self.advanced_ms = now.steady_ms;
        }
        let (end, size_bytes) = (batch.header().end, batch.bytes().len() as u64);
        self.waiting_bytes += size_bytes;
        let merged = if self.waiting.len() < MAX_ENTRIES { None } else { self.waiting.pop_back() };
        self.waiting.push_back((end, size_bytes + merged.map_or(0, |(_, size_bytes)| size_bytes)));
    }

    pub(super) fn raise(&mut self, end: u64, now: Now) {
        if end > self.end {
            (self.end, self.advanced_ms) = (end, now.steady_ms);
            while let Some((_, size_bytes)) = self.waiting.pop_front_if(|batch| batch.0 <= end) {
                self.waiting_bytes -= size_bytes;
            }
        }
    }
}
