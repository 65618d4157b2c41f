//! Deciding which records nothing needs any more.
//!
//! Three vectors trail the log, each behind the one before:
//!
//! - **stable**: every member has fsynced it, so none will ask for it.
//! - **floor**: no queue will route it again. Below it only what is named is kept: pending
//!   messages, dead letters and last values.
//!   Retention and replays keep the log from further back, and hold up nothing else.
//! - **horizon**: all that was written without knowing it is below the floor. So bindings that ended
//!   before it, and last values that were removed before it, can be forgotten.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use topicmesh_log::{Needs, Origin};

use crate::{
    Config, Position, QueueId,
    position::{PositionSet, Span, Vector},
    tables::Tables,
};
use crate::{Now, position::ends, tables::Union};

/// Looking at every queue is spaced by a millisecond for this many, to take under 1% of the time.
const RECOUNTED_PER_MS: u64 = 5;

/// What the rest of the shard, and the other shards, still need of the log.
pub(crate) struct InUse<'a> {
    /// What every member has fsynced, and every other shard for which the log is kept.
    pub stable: Vector,
    /// All that the members had written when they said so, if each has told all of that.
    pub written: Option<Vector>,
    /// Some shard is out of the view, and may come back with messages to publish again.
    pub is_one_away: bool,
    /// Whether the subscription service may still list a queue.
    pub may_be_listed: &'a dyn Fn(QueueId) -> bool,
    /// The unsettled messages of each queue that lives here, and may differ from its checkpoint.
    pub pending: Vec<&'a PositionSet>,
}

#[derive(Default)]
pub(super) struct Floor {
    horizon: Vector,
    /// The next horizon, and what the floor must pass first.
    next_horizon: Option<(Vector, Vector)>,
    /// When every queue may next be looked at.
    recount_ms: u64,
}

/// The records that the log must keep.
pub(super) struct Needed {
    pub floor: Vector,
    /// Below the floor: what resting queues keep, and all the rest.
    named: [Arc<PositionSet>; 2],
    /// A later look may find less, though nothing changes.
    pub is_too_large: bool,
}

impl Needed {
    /// Spans that include all that `earlier` needed and this does not.
    pub fn released_since(&self, earlier: &Self) -> Vec<Span> {
        let risen = ends(&self.floor.0).map(|Position { origin, offset: end }| Span {
            origin,
            start: earlier.floor.end(origin),
            end,
        });
        let mut released: Vec<_> = risen.filter(|span| span.len() > 0).collect();
        for (now, before) in self.named.iter().zip(&earlier.named) {
            if !Arc::ptr_eq(now, before) {
                released.extend(before.without(now).blocks());
            }
        }
        released
    }
}

impl Needs for Needed {
    fn count(&self, origin: Origin, Range { start, end }: Range<u64>) -> u64 {
        let floor = self.floor.end(origin).clamp(start, end);
        let below = Span { origin, start, end: floor };
        end - floor + self.named.iter().map(|named| named.count(below)).sum::<u64>()
    }

    fn contains(&self, origin: Origin, offset: u64) -> bool {
        offset >= self.floor.end(origin)
            || self.named.iter().any(|named| named.contains(Position { origin, offset }))
    }
}

impl Floor {
    /// Moves the three vectors on, forgets what is past the horizon, and gives what is still needed.
    /// Unless that `is_urgent`, it may for a while include what long-idle queues have let go of.
    pub fn raise(
        &mut self,
        tables: &mut Tables,
        in_use: &InUse<'_>,
        config: &Config,
        now: Now,
        is_urgent: bool,
    ) -> Needed {
        tables.stable.raise_to(&in_use.stable);
        let mut floor = find_floor(tables);
        self.raise_horizon(&floor, tables, in_use);
        tables
            .retained
            .iter()
            .chain(tables.replays.cursors())
            .for_each(|from| floor.lower_to(from));
        tables.router.prune(&self.horizon);
        let is_roomy = tables.last_values.memory_bytes() <= config.key_bytes / 2;
        for values in tables.last_values.iter_mut() {
            values.prune(&self.horizon, in_use.is_one_away && is_roomy);
        }
        tables.queues.released.retain(|&queue| (in_use.may_be_listed)(queue));
        tables.prune_writers();

        let next_ms = now.steady_ms + tables.queues.len() as u64 / RECOUNTED_PER_MS;
        let Union { resting, awake: mut rest, is_too_large } = tables.kept(|| {
            let is_due = is_urgent || self.recount_ms <= now.steady_ms;
            self.recount_ms = if is_due { next_ms } else { self.recount_ms };
            is_due
        });
        in_use
            .pending
            .iter()
            .copied()
            .chain(tables.last_values.iter().map(|values| values.current()))
            .for_each(|positions| rest.add_all(positions));
        rest.remove_all(&resting);
        Needed { floor, named: [resting, Arc::new(rest)], is_too_large }
    }

    fn raise_horizon(&mut self, floor: &Vector, tables: &Tables, in_use: &InUse<'_>) {
        let latest = in_use.written.clone().map(|written| (in_use.stable.clone(), written));
        for (horizon, written) in self.next_horizon.take().into_iter().chain(latest) {
            // No frontier moves for the batches that are not significant.
            let is_passed = |(&origin, &end): (&Origin, &u64)| {
                end.min(tables.significant.end(origin)) <= floor.end(origin)
            };
            if tables.applied.covers(&written.0) && written.0.iter().all(is_passed) {
                self.horizon.raise_to(&horizon);
            } else {
                self.next_horizon.get_or_insert((horizon, written));
            }
        }
    }
}

fn find_floor(tables: &Tables) -> Vector {
    let Tables { checkpoints, writers, .. } = tables;
    let followed = checkpoints.followed().map(|origin| {
        writers.get(origin).map(|writer| writer.frontier.clone()).unwrap_or_default()
    });
    let frontiers = followed.chain(checkpoints.handovers().cloned());
    let frontiers: BTreeMap<_, _> =
        frontiers.map(|frontier| (Arc::as_ptr(&frontier), frontier)).collect();
    let mut floor = tables.stable.clone();
    floor.lower_to(&tables.applied);
    frontiers.values().for_each(|frontier| floor.lower_to(frontier));
    floor
}
