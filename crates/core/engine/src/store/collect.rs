//! When to give disk back. A sweep frees segments, and the next snapshot lets their files go.
//!
//! The tables may show an ack or a deletion that a change of view will void. So what they leave
//! unneeded is first only planned, and swept once all that they were built from is committed.

use super::{
    Store,
    floor::{Floor, InUse, Needed},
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
    /// The next sweep, and what must be committed first.
    planned: Option<(Needed, Vector)>,
    /// The last, while another with it could free more.
    unfinished: Option<Needed>,
    /// How much had been appended to the log, and what was stable, at the last plan.
    planned_at: (u64, Vector),
    due_ms: u64,
    /// The bytes that are freed and wait for a snapshot, and since when.
    freed: Option<(u64, u64)>,
    removed_bytes: u64,
    compaction: Option<Compaction>,
}

/// A user's request to give back all that can be, now.
struct Compaction {
    since_ms: u64,
    /// What the floor should pass first, until it has.
    target: Option<Vector>,
    removed_before: u64,
    /// How far the log must have synced for its snapshot to be on disk, once that is written.
    snapshot: Option<u64>,
}

impl Collector {
    /// What was worked out from other tables does not hold for the new ones.
    pub fn restart(&mut self) {
        (self.floor, self.planned, self.unfinished, self.due_ms) = Default::default();
    }

    fn is_compacting(&self) -> bool {
        self.compaction.as_ref().is_some_and(|compaction| compaction.snapshot.is_none())
    }
}

impl Store {
    pub fn is_plan_due(&self) -> bool {
        (self.now.steady_ms >= self.collector.due_ms || self.collector.is_compacting())
            && self.collector.planned.is_none()
            && self.old_tables.is_none()
            && self.fallback.is_none()
    }

    /// Works out what is needed now, if that may have changed.
    pub fn plan_sweep(&mut self, in_use: &InUse<'_>) {
        assert!(self.is_handed_on(), "a queue has yet to hear of messages that it must keep");
        // A sweep looks at the whole index, so a large log gets fewer, unless it is short of room.
        let spaced_ms = if self.is_full() { 0 } else { self.log.used_bytes() / SWEPT_BYTES_PER_MS };
        let collector = &mut self.collector;
        collector.due_ms = self.now.steady_ms + INTERVAL_MS.max(spaced_ms);
        let has_expired = self.tables.last_values.expire(self.now.wall_ms());
        let now_at = (self.log.appended(), in_use.stable.clone());
        let has_news = collector.planned_at != now_at || collector.unfinished.is_some();
        if has_expired || has_news || collector.is_compacting() {
            let needed = collector.floor.raise(&mut self.tables, in_use, &self.config);
            collector.planned = Some((needed, self.tables.applied.clone()));
            collector.planned_at = now_at;
            self.routing.forget_all();
        }
    }

    /// What must be committed before the planned sweep.
    pub fn sweep_awaits(&self) -> Option<&Vector> {
        self.collector.planned.as_ref().map(|(_, basis)| basis)
    }

    /// Sweeps as planned if that `is_committed`, and takes the snapshot that is due.
    pub fn collect(&mut self, is_committed: bool) {
        let is_compacting = self.collector.is_compacting() && self.accepts_packs();
        let is_eager = is_compacting || self.is_full();
        let planned = self.collector.planned.take_if(|_| is_committed).map(|(needed, _)| needed);
        if let Some(needed) = planned.or_else(|| self.collector.unfinished.take_if(|_| is_eager)) {
            self.sweep(needed, is_eager);
        }
        if is_compacting {
            self.end_compaction();
        }
        if self.log.wants_snapshot() || self.is_worth_a_snapshot() {
            self.remove_freed();
        }
    }

    pub fn begin_compaction(&mut self) {
        self.log.0.seal_segment();
        self.collector.compaction = Some(Compaction {
            since_ms: self.now.steady_ms,
            target: Some(self.tables.significant.clone()),
            removed_before: self.collector.removed_bytes,
            snapshot: None,
        });
    }

    /// How many bytes the last compaction has given back, once it is over.
    pub fn compacted_bytes(&self) -> Option<u64> {
        let Compaction { removed_before, snapshot, .. } = self.collector.compaction.as_ref()?;
        ((*snapshot)? <= self.log.synced()).then(|| self.collector.removed_bytes - removed_before)
    }

    fn sweep(&mut self, needed: Needed, is_eager: bool) {
        let (collected, collector) = (self.log.0.collect(&needed, is_eager), &mut self.collector);
        if collected.freed_bytes > 0 {
            collector.freed.get_or_insert((0, self.now.steady_ms)).0 += collected.freed_bytes;
        }
        if let Some(compaction) = &mut collector.compaction {
            compaction.target.take_if(|target| is_eager && needed.floor.covers(&target.0));
        }
        collector.unfinished = collected.more.then_some(needed);
    }

    fn is_worth_a_snapshot(&self) -> bool {
        let Some((freed_bytes, since_ms)) = self.collector.freed else { return false };
        let half_bytes = self.config.storage_bytes / 2;
        let is_roomy = self.log.used_bytes() < half_bytes && self.log.free_bytes() > half_bytes;
        let worth_bytes =
            if is_roomy { self.log.snapshot_worth_bytes() } else { 2 * self.log.snapshot_bytes() };
        self.is_full() || freed_bytes >= worth_bytes || since_ms + SNAPSHOT_MS <= self.now.steady_ms
    }

    fn end_compaction(&mut self) {
        let Some(mut compaction) = self.collector.compaction.take() else { return };
        let has_lasted = |limit_ms| compaction.since_ms + limit_ms <= self.now.steady_ms;
        if (self.collector.unfinished.is_none() || has_lasted(10 * COMPACT_PATIENCE_MS))
            && (compaction.target.is_none() || has_lasted(COMPACT_PATIENCE_MS))
        {
            compaction.snapshot = Some(self.remove_freed());
        }
        self.collector.compaction = Some(compaction);
    }

    fn remove_freed(&mut self) -> u64 {
        let freed = self.collector.freed.take();
        self.collector.removed_bytes += freed.map_or(0, |(freed_bytes, _)| freed_bytes);
        self.snapshot()
    }
}
