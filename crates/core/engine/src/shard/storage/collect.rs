//! Deciding which records nothing needs any more.
//!
//! Three vectors trail the log, each behind the one before:
//!
//! - **stable**: every member has fsynced it, and all that they wrote before then is applied here.
//!   So no binding can still arrive that starts below it.
//! - **floor**: no queue will route it again. Below it only what is named is kept: pending
//!   messages, dead letters and last values.
//! - **horizon**: all that was written without knowing it is below the floor. Tombstones can go.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use topicmesh_log::{Needs, Origin};

use crate::{
    Position, QueueId, Reply,
    position::{PositionSet, Span, Vector},
    router::{Edge, EdgeId},
    shard::{
        Shard,
        clients::requests::{Notes, Step, Wait},
    },
    tables::Tables,
};

const INTERVAL_MS: u64 = 250;
const SWEPT_BYTES_PER_MS: u64 = 32 << 20;
/// How long freed segments may wait for a snapshot that is large beside them.
const SNAPSHOT_MS: u64 = 5000;
/// Longer than a peer's status can be out of date.
const ROUND_PATIENCE_MS: u64 = 4000;
/// How long a request to compact waits for the other shards' checkpoints and holdings.
const COMPACT_PATIENCE_MS: u64 = 3000;

#[derive(Default)]
pub(crate) struct Collector {
    round: Option<Round>,
    floor: Vector,
    /// The next horizon, and what the floor must pass first.
    next_horizon: Option<(Vector, Vector)>,
    horizon: Vector,
    /// Stable, counting every shard: none was evicted, and could come back with older writes.
    unanimous: Vector,
    /// The clock of a record that is past both of those, and the next to be, with its records.
    horizon_clock: u64,
    next_clock: Option<(u64, Vector)>,
    /// The log's count when there was last nothing more to do.
    settled_at: u64,
    due_ms: u64,
    /// Freed and not yet removed, since when.
    freed: Option<(u64, u64)>,
    removed_bytes: u64,

    compaction: Option<Compaction>,
}

/// The least and the most that the members of one version held.
struct Round {
    version: u64,
    has_every_place: bool,
    since_ms: u64,
    least: Vector,
    most: Vector,
}

struct Compaction {
    target: Vector,
    removed_before: u64,
    /// By the log's count, once it is written.
    snapshot: Option<u64>,
}

struct Needed<'a> {
    floor: &'a Vector,
    named: PositionSet,
}

impl Needs for Needed<'_> {
    fn count(&self, origin: Origin, Range { start, end }: Range<u64>) -> u64 {
        let floor = self.floor.end(origin).clamp(start, end);
        end - floor + self.named.count(Span { origin, start, end: floor })
    }

    fn contains(&self, origin: Origin, offset: u64) -> bool {
        offset >= self.floor.end(origin) || self.named.contains(Position { origin, offset })
    }
}

impl Collector {
    /// What was worked out from other tables does not hold for the new ones.
    pub fn restart(&mut self) {
        (self.round, self.next_horizon, self.horizon, self.unanimous, self.due_ms) =
            Default::default();
        (self.horizon_clock, self.next_clock) = Default::default();
    }
}

impl Shard {
    pub(crate) fn collect(&mut self) {
        if self.now.steady_ms < self.collector.due_ms {
            return;
        }
        // A sweep looks at the whole index, so a large log gets fewer, unless it is short of room.
        let spaced_ms =
            if self.space.is_full { 0 } else { self.log.used_bytes() / SWEPT_BYTES_PER_MS };
        self.collector.due_ms = self.now.steady_ms + INTERVAL_MS.max(spaced_ms);
        let has_expired = self.tables.last_values.expire(self.now.wall_ms());
        if has_expired || self.collector.settled_at != self.log.appended() {
            self.sweep(self.space.is_full);
        }
        let half_bytes = self.config.storage_bytes / 2;
        let is_roomy = self.log.used_bytes() < half_bytes && self.log.free_bytes() > half_bytes;
        let worth_bytes =
            if is_roomy { self.log.snapshot_worth_bytes() } else { 2 * self.log.snapshot_bytes() };
        let is_worth_it = |(freed_bytes, since_ms): (u64, u64)| {
            self.space.is_full
                || freed_bytes >= worth_bytes
                || since_ms + SNAPSHOT_MS <= self.now.steady_ms
        };
        if self.collector.freed.is_some_and(is_worth_it) {
            self.remove_freed();
        }
    }

    pub(crate) fn remove_freed(&mut self) {
        self.collector.removed_bytes +=
            self.collector.freed.take().map_or(0, |(freed_bytes, _)| freed_bytes);
        self.snapshot();
    }

    /// Gives whether another sweep could free more.
    fn sweep(&mut self, eager: bool) -> bool {
        // A replay reads from below the floor, with the bindings as they were.
        if !self.replays.is_idle() {
            return true;
        }
        self.raise_stable();
        let Tables { checkpoints, writers, applied, stable, .. } = &mut self.tables;
        checkpoints.drop_priors(writers, applied, stable);
        self.tables.drop_strays(|queue| self.registry.may_list(queue));
        self.find_floor();
        self.prune();
        let mut named = self.tables.last_values.current().clone();
        let saved = self.tables.checkpoints.iter().flat_map(|(_, saved)| saved.kept());
        let live = self.homes.live.values().map(|resident| resident.queue.pending());
        saved
            .chain(live)
            .chain(self.tables.dead_letters.positions())
            .for_each(|positions| named.add_all(positions));
        let collected = self.log.collect(&Needed { floor: &self.collector.floor, named }, eager);
        if collected.freed_bytes > 0 {
            self.collector.freed.get_or_insert((0, self.now.steady_ms)).0 += collected.freed_bytes;
        }
        self.collector.settled_at =
            if collected.more || self.collector.round.is_some() { 0 } else { self.log.appended() };
        collected.more
    }

    fn raise_stable(&mut self) {
        let members = self.members();
        let mut held = members
            .members
            .iter()
            .map(|member| self.tables.held.get(&member.volume).cloned().unwrap_or_default());
        let first = held.next().unwrap_or_default();
        let mut next = Round {
            version: members.version,
            has_every_place: self.has_every_place(),
            since_ms: self.now.steady_ms,
            least: first.clone(),
            most: first,
        };
        for held in held {
            next.least.lower_to(&held);
            next.most.raise_to(&held);
        }

        let current = self.collector.round.take().filter(|round| round.version == next.version);
        for round in current.into_iter().chain([next]) {
            if self.is_round_over(&round) {
                self.tables.stable.raise_to(&round.least);
                if round.has_every_place {
                    self.collector.unanimous.raise_to(&round.least);
                }
            } else {
                self.collector.round.get_or_insert(round);
            }
        }
    }

    fn is_round_over(&self, round: &Round) -> bool {
        // A volume that was restored from a backup once held records that may now be nowhere.
        let is_old =
            round.since_ms + ROUND_PATIENCE_MS <= self.now.steady_ms && self.sees_everyone();
        round.most.0.iter().all(|(&origin, &end)| {
            let applied = self.tables.applied.end(origin);
            end <= applied
                || is_old && self.peers.greeted().all(|peer| peer.applied.end(origin) <= applied)
        })
    }

    fn find_floor(&mut self) {
        let tables = &self.tables;
        let frontier_of =
            |queue| tables.checkpoints.get(queue).map(|saved| saved.kept_from(&tables.writers));
        let frontiers =
            tables.checkpoints.iter().map(|(_, saved)| saved.kept_from(&tables.writers));
        let frontiers: BTreeMap<_, _> =
            frontiers.map(|frontier| (Arc::as_ptr(&frontier), frontier)).collect();
        // A binding that a checkpoint's writer did not know is routed from its own start.
        let is_absorbed = |edge: EdgeId, to_queue: u64| match to_queue {
            0 => frontiers.values().all(|frontier| frontier.contains(edge)),
            _ => frontier_of(QueueId(to_queue)).is_some_and(|frontier| frontier.contains(edge)),
        };
        let mut floor = tables.stable.clone();
        floor.lower_to(&tables.applied);
        frontiers.values().for_each(|frontier| floor.lower_to(frontier));
        let mut absorbed = Vec::new();
        for (edge, bind, start) in tables.router.young() {
            if is_absorbed(edge, bind.to_queue) {
                absorbed.push(edge)
            } else {
                floor.lower_to(start)
            }
        }
        let is_past = |id, edge: &Edge| {
            let has_passed = edge.start.as_ref().is_some_and(|start| floor.covers(&start.0));
            has_passed && floor.contains(id) && absorbed.binary_search(&id).is_ok()
        };
        self.tables.router.drop_starts(is_past);
        self.collector.floor = floor;
    }

    fn prune(&mut self) {
        let Collector {
            floor, next_horizon, horizon, unanimous, horizon_clock, next_clock, ..
        } = &mut self.collector;
        for next in next_horizon
            .take()
            .into_iter()
            .chain([(self.tables.stable.clone(), self.tables.significant.clone())])
        {
            if floor.covers(&next.1.0) {
                horizon.raise_to(&next.0);
            } else {
                next_horizon.get_or_insert(next);
            }
        }
        let mut far_horizon = horizon.clone();
        far_horizon.lower_to(unanimous);
        if let Some((clock, _)) = next_clock.take_if(|(_, records)| far_horizon.covers(&records.0))
        {
            *horizon_clock = clock;
        }
        next_clock.get_or_insert_with(|| (self.tables.clock, self.tables.significant.clone()));
        // A restored shard has forgotten a removal, and its slow clock can put a write before it.
        let clock = horizon_clock.saturating_sub(1000 * self.config.skew_allowance_ms);
        self.tables.prune_removals(&far_horizon, clock, self.config.key_bytes);
        self.tables.prune(floor, horizon, |queue| self.registry.may_list(queue));
    }

    pub(crate) fn compact(&mut self, notes: &Notes) -> Step {
        if notes.attempts == 1 {
            self.log.seal_segment();
            let (target, removed_before) =
                (self.tables.significant.clone(), self.collector.removed_bytes);
            self.collector.compaction = Some(Compaction { target, removed_before, snapshot: None });
        }
        let Some(Compaction { removed_before, snapshot, .. }) = self.collector.compaction else {
            return Step::Reply(Reply::Count(0));
        };
        if snapshot.is_some_and(|snapshot| snapshot <= self.log.synced()) {
            return Step::Reply(Reply::Count(self.collector.removed_bytes - removed_before));
        } else if snapshot.is_some() || !self.accepts_packs() {
            return Step::RetryAfter(Wait::NextTurn);
        }
        let (has_more, is_late) = (self.sweep(true), self.has_waited(notes, COMPACT_PATIENCE_MS));
        let has_passed = self
            .collector
            .compaction
            .as_ref()
            .is_some_and(|compaction| self.collector.floor.covers(&compaction.target.0));
        if has_more && self.replays.is_idle() && !self.has_waited(notes, 10 * COMPACT_PATIENCE_MS)
            || !(has_passed || is_late)
        {
            return self.await_news();
        }
        self.remove_freed();
        self.collector
            .compaction
            .iter_mut()
            .for_each(|compaction| compaction.snapshot = Some(self.log.appended()));
        Step::RetryAfter(Wait::NextTurn)
    }
}
