//! When to give disk back. A sweep frees segments, and the next snapshot lets their files go.

use super::{
    Store,
    floor::{Floor, InUse},
};
use crate::position::Vector;

const INTERVAL_MS: u64 = 250;
const SWEPT_BYTES_PER_MS: u64 = 32 << 20;
/// How long freed segments may wait for a snapshot that is large beside them.
const SNAPSHOT_MS: u64 = 5000;
/// How long a request to compact waits for the other shards' checkpoints and holdings.
const COMPACT_PATIENCE_MS: u64 = 3000;

#[derive(Default)]
pub(super) struct Collector {
    floor: Floor,
    /// How much had been appended to the log when a sweep last left nothing to do.
    settled_at: u64,
    due_ms: u64,
    /// The bytes that are freed and wait for a snapshot, and since when.
    freed: Option<(u64, u64)>,
    removed_bytes: u64,
    compaction: Option<Compaction>,
}

/// A user's request to give back all that can be, now.
struct Compaction {
    since_ms: u64,
    /// What the floor should pass first.
    target: Vector,
    removed_before: u64,
    /// How far the log must have synced for its snapshot to be on disk, once that is written.
    snapshot: Option<u64>,
}

impl Collector {
    /// What was worked out from other tables does not hold for the new ones.
    pub fn restart(&mut self) {
        (self.floor, self.due_ms) = Default::default();
    }

    fn is_compacting(&self) -> bool {
        self.compaction.as_ref().is_some_and(|compaction| compaction.snapshot.is_none())
    }
}

impl Store {
    pub fn is_collection_due(&self) -> bool {
        self.now.steady_ms >= self.collector.due_ms
            || self.collector.is_compacting()
            || self.log.wants_snapshot()
    }

    pub fn collect(&mut self, in_use: &InUse<'_>) {
        assert!(self.is_handed_on(), "a queue has yet to hear of messages that it must keep");
        if self.log.wants_snapshot() {
            self.remove_freed();
        }
        if self.now.steady_ms >= self.collector.due_ms {
            self.collect_in_time(in_use);
        }
        if self.collector.is_compacting() && self.accepts_packs() {
            self.compact(in_use);
        }
    }

    pub fn begin_compaction(&mut self) {
        self.log.0.seal_segment();
        self.collector.compaction = Some(Compaction {
            since_ms: self.now.steady_ms,
            target: self.tables.significant.clone(),
            removed_before: self.collector.removed_bytes,
            snapshot: None,
        });
    }

    /// How many bytes the last compaction has given back, once it is over.
    pub fn compacted_bytes(&self) -> Option<u64> {
        let Compaction { removed_before, snapshot, .. } = self.collector.compaction.as_ref()?;
        ((*snapshot)? <= self.log.synced()).then(|| self.collector.removed_bytes - removed_before)
    }

    fn collect_in_time(&mut self, in_use: &InUse<'_>) {
        // A sweep looks at the whole index, so a large log gets fewer, unless it is short of room.
        let spaced_ms = if self.is_full() { 0 } else { self.log.used_bytes() / SWEPT_BYTES_PER_MS };
        self.collector.due_ms = self.now.steady_ms + INTERVAL_MS.max(spaced_ms);
        let has_expired = self.tables.last_values.expire(self.now.wall_ms());
        if has_expired || self.collector.settled_at != self.log.appended() {
            self.sweep(in_use, self.is_full());
        }
        let half_bytes = self.config.storage_bytes / 2;
        let is_roomy = self.log.used_bytes() < half_bytes && self.log.free_bytes() > half_bytes;
        let worth_bytes =
            if is_roomy { self.log.snapshot_worth_bytes() } else { 2 * self.log.snapshot_bytes() };
        let is_worth_it = |(freed_bytes, since_ms): (u64, u64)| {
            self.is_full()
                || freed_bytes >= worth_bytes
                || since_ms + SNAPSHOT_MS <= self.now.steady_ms
        };
        if self.collector.freed.is_some_and(is_worth_it) {
            self.remove_freed();
        }
    }

    fn compact(&mut self, in_use: &InUse<'_>) {
        let has_more = self.sweep(in_use, true) && !in_use.is_replaying;
        let Some(mut compaction) = self.collector.compaction.take() else { return };
        let has_lasted = |limit_ms| compaction.since_ms + limit_ms <= self.now.steady_ms;
        let has_passed = self.collector.floor.covers(&compaction.target);
        if (!has_more || has_lasted(10 * COMPACT_PATIENCE_MS))
            && (has_passed || has_lasted(COMPACT_PATIENCE_MS))
        {
            compaction.snapshot = Some(self.remove_freed());
        }
        self.collector.compaction = Some(compaction);
    }

    /// Gives whether another sweep could free more.
    fn sweep(&mut self, in_use: &InUse<'_>, eager: bool) -> bool {
        if in_use.is_replaying {
            return true;
        }
        let collector = &mut self.collector;
        let needed = collector.floor.raise(&mut self.tables, in_use, &self.config, self.now);
        self.routing.forget_all();
        let collected = self.log.0.collect(&needed, eager);
        if collected.freed_bytes > 0 {
            collector.freed.get_or_insert((0, self.now.steady_ms)).0 += collected.freed_bytes;
        }
        let has_more = collected.more || collector.floor.is_rising();
        collector.settled_at = if has_more { 0 } else { self.log.appended() };
        collected.more
    }

    fn remove_freed(&mut self) -> u64 {
        let freed = self.collector.freed.take();
        self.collector.removed_bytes += freed.map_or(0, |(freed_bytes, _)| freed_bytes);
        self.snapshot()
    }
}
