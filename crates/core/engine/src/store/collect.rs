//! When to give disk back. A sweep frees segments, and the next snapshot lets their files go.
//!
//! The tables may show an ack or a deletion that a change of view will void. So what they leave
//! unneeded is first only planned, and swept once all that they were built from is committed.

use super::{
    Store,
    floor::{Floor, InUse, Needed},
};
use crate::position::Vector;
use std::sync::Arc;
use topicmesh_log::Needs;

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
    swept: Option<Arc<Needed>>,
    /// Another sweep could free more, even with what the last one kept.
    is_unfinished: bool,
    /// How much had been appended to the log, and what was stable, at the last plan.
    planned_at: (u64, Vector),
    due_ms: u64,
    /// Since when freed segments have waited for a snapshot.
    freed_ms: Option<u64>,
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
    fn is_compacting(&self) -> bool {
        self.compaction.as_ref().is_some_and(|compaction| compaction.snapshot.is_none())
    }
}

impl Store {
    /// What was worked out from other tables does not hold for the new ones.
    pub(super) fn restart_collection(&mut self) {
        self.collector =
            Collector { compaction: self.collector.compaction.take(), ..Collector::default() };
        self.log.inner.forget_needs();
    }

    /// A sweep looks at each segment, so a large log gets fewer, unless it is short of room.
    pub(super) fn sweep_interval_ms(&self) -> u64 {
        INTERVAL_MS.max(if self.is_full() { 0 } else { self.log.used_bytes() / SWEPT_BYTES_PER_MS })
    }

    pub fn is_plan_due(&self) -> bool {
        (self.now.steady_ms >= self.collector.due_ms || self.collector.is_compacting())
            && self.collector.planned.is_none()
            && self.old_tables.is_none()
            && self.fallback.is_none()
    }

    /// Works out what is needed now, if that may have changed.
    pub fn plan_sweep(&mut self, in_use: &InUse<'_>) {
        assert!(self.is_handed_on(), "a queue has yet to hear of messages that it must keep");

        let is_urgent = self.is_full() || self.collector.is_compacting();
        self.collector.due_ms = self.now.steady_ms + self.sweep_interval_ms();
        let collector = &mut self.collector;

        let has_expired = self.tables.last_values.expire(self.now.wall_ms());
        let now_at = (self.log.appended(), in_use.stable.clone());
        let has_news = collector.planned_at != now_at
            || collector.is_unfinished
            || collector.swept.as_ref().is_some_and(|it| it.is_too_large);
        if has_expired || has_news || collector.is_compacting() {
            let needed =
                collector.floor.raise(&mut self.tables, in_use, &self.config, self.now, is_urgent);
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
        let planned = self.collector.planned.take_if(|_| is_committed).map(|it| Arc::new(it.0));
        let unfinished =
            || self.collector.swept.clone().filter(|_| is_eager && self.collector.is_unfinished);
        if let Some(needed) = planned.or_else(unfinished) {
            self.sweep(needed, is_eager);
        }
        let freed_ms = self.collector.freed_ms.unwrap_or(self.now.steady_ms);
        self.collector.freed_ms = (self.log.freed_bytes() > 0).then_some(freed_ms);
        if is_compacting {
            self.end_compaction();
        }
        if self.log.wants_snapshot() || self.is_worth_a_snapshot() {
            self.snapshot();
        }
    }

    pub fn begin_compaction(&mut self) {
        self.log.inner.seal_segment();
        self.collector.compaction = Some(Compaction {
            since_ms: self.now.steady_ms,
            target: Some(self.tables.significant.clone()),
            removed_before: self.log.removed_bytes(),
            snapshot: None,
        });
    }

    /// How many bytes the last compaction has given back, once it is over.
    pub fn compacted_bytes(&self) -> Option<u64> {
        let Compaction { removed_before, snapshot, .. } = self.collector.compaction.as_ref()?;
        ((*snapshot)? <= self.log.synced()).then(|| self.log.removed_bytes() - removed_before)
    }

    fn sweep(&mut self, needed: Arc<Needed>, is_eager: bool) {
        let (log, collector) = (&mut self.log.inner, &mut self.collector);
        if let Some(earlier) = collector.swept.replace(needed.clone()) {
            needed
                .released_since(&earlier)
                .into_iter()
                .for_each(|span| log.release(span.origin, span.start..span.end));
        }
        if let Some(compaction) = &mut collector.compaction {
            compaction.target.take_if(|target| is_eager && needed.floor.covers(&target.0));
        }
        tracing::trace!(floor = ?needed.floor.0, ends = ?log.ends(), used_bytes = log.used_bytes(), "sweeping");
        collector.is_unfinished = log.collect(&(needed as Arc<dyn Needs>), is_eager);
    }

    fn is_worth_a_snapshot(&self) -> bool {
        let freed_bytes = self.log.freed_bytes();
        let Some(since_ms) = self.collector.freed_ms.filter(|_| freed_bytes > 0) else {
            return false;
        };
        let half_bytes = self.config.storage_bytes / 2;
        let is_roomy = self.log.used_bytes() < half_bytes && self.log.free_bytes() > half_bytes;
        let worth_bytes =
            if is_roomy { self.log.snapshot_worth_bytes() } else { 2 * self.log.snapshot_bytes() };
        self.is_full() || freed_bytes >= worth_bytes || since_ms + SNAPSHOT_MS <= self.now.steady_ms
    }

    fn end_compaction(&mut self) {
        let Some(mut compaction) = self.collector.compaction.take() else { return };
        let has_lasted = |limit_ms| compaction.since_ms + limit_ms <= self.now.steady_ms;
        if (!self.collector.is_unfinished || has_lasted(10 * COMPACT_PATIENCE_MS))
            && (compaction.target.is_none() || has_lasted(COMPACT_PATIENCE_MS))
        {
            compaction.snapshot = Some(self.snapshot());
        }
        self.collector.compaction = Some(compaction);
    }
}
