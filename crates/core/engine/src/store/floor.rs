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
use topicmesh_proto::v1::Members;

use crate::{
    Config, Now, Position, QueueId,
    position::{PositionSet, Span, Vector},
    router::{Edge, EdgeId},
    tables::Tables,
};

/// Longer than a peer's status can be out of date.
const ROUND_PATIENCE_MS: u64 = 4000;

/// What the rest of the shard, and the other shards, still need of the log.
pub(crate) struct InUse<'a> {
    pub members: &'a Members,
    /// No shard is evicted, so none can come back with older writes.
    pub has_every_place: bool,
    /// The most that any peer has applied, if every member is in touch.
    pub applied_anywhere: Option<Vector>,
    /// Whether the subscription service may still list a queue, and so bring it back.
    pub may_return: &'a dyn Fn(QueueId) -> bool,
    /// Queues are being routed again, from below the floor and with the bindings as they were.
    pub is_replaying: bool,
    /// The unsettled messages of each queue that lives here.
    pub pending: Vec<&'a PositionSet>,
}

#[derive(Default)]
pub(super) struct Floor {
    round: Option<Round>,
    floor: Vector,
    horizon: Vector,
    /// The next horizon, and what the floor must pass first.
    next_horizon: Option<(Vector, Vector)>,
    /// What was stable at a time when no shard was evicted.
    unanimous: Vector,
    /// Tombstones older than this logical clock, less the skew allowance, may go.
    horizon_clock: u64,
    /// Replaces `horizon_clock` once every shard is past its vector.
    next_clock: Option<(u64, Vector)>,
}

/// The least and the most that the members of one version had fsynced. The least becomes stable
/// once this shard has applied the most.
struct Round {
    version: u64,
    has_every_place: bool,
    since_ms: u64,
    least: Vector,
    most: Vector,
}

/// The records that the log must keep.
pub(super) struct Needed<'a> {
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

impl Floor {
    pub fn covers(&self, records: &Vector) -> bool {
        self.floor.covers(&records.0)
    }

    /// Whether more will become stable without any new record.
    pub fn is_rising(&self) -> bool {
        self.round.is_some()
    }

    /// Moves the three vectors on, drops the tombstones that may go, and gives what is still needed.
    pub fn raise(
        &mut self,
        tables: &mut Tables,
        in_use: &InUse<'_>,
        config: &Config,
        now: Now,
    ) -> Needed<'_> {
        self.raise_stable(tables, in_use, now);
        let Tables { checkpoints, writers, applied, stable, .. } = tables;
        checkpoints.drop_priors(writers, applied, stable);
        tables.drop_strays(in_use.may_return);
        self.floor = find_floor(tables);
        self.prune(tables, in_use, config);

        let mut named = tables.last_values.current().clone();
        let saved = tables.checkpoints.iter().flat_map(|(_, saved)| saved.kept());
        saved
            .chain(in_use.pending.iter().copied())
            .chain(tables.dead_letters.positions())
            .for_each(|positions| named.add_all(positions));
        Needed { floor: &self.floor, named }
    }

    fn raise_stable(&mut self, tables: &mut Tables, in_use: &InUse<'_>, now: Now) {
        let members = in_use.members.members.iter();
        let mut held =
            members.map(|member| tables.held.get(&member.volume).cloned().unwrap_or_default());
        let first = held.next().unwrap_or_default();
        let mut next = Round {
            version: in_use.members.version,
            has_every_place: in_use.has_every_place,
            since_ms: now.steady_ms,
            least: first.clone(),
            most: first,
        };
        for held in held {
            next.least.lower_to(&held);
            next.most.raise_to(&held);
        }

        let current = self.round.take().filter(|round| round.version == next.version);
        for round in current.into_iter().chain([next]) {
            if round.is_over(&tables.applied, in_use, now) {
                tables.stable.raise_to(&round.least);
                if round.has_every_place {
                    self.unanimous.raise_to(&round.least);
                }
            } else {
                self.round.get_or_insert(round);
            }
        }
    }

    fn prune(&mut self, tables: &mut Tables, in_use: &InUse<'_>, config: &Config) {
        let latest = (tables.stable.clone(), tables.significant.clone());
        for (horizon, must_pass) in self.next_horizon.take().into_iter().chain([latest]) {
            if self.covers(&must_pass) {
                self.horizon.raise_to(&horizon);
            } else {
                self.next_horizon.get_or_insert((horizon, must_pass));
            }
        }
        let mut far_horizon = self.horizon.clone();
        far_horizon.lower_to(&self.unanimous);
        if let Some((clock, _)) =
            self.next_clock.take_if(|(_, records)| far_horizon.covers(&records.0))
        {
            self.horizon_clock = clock;
        }
        self.next_clock.get_or_insert_with(|| (tables.clock, tables.significant.clone()));
        // A restored shard has forgotten a removal, and its slow clock can put a write before it.
        let clock = self.horizon_clock.saturating_sub(1000 * config.skew_allowance_ms);
        tables.prune_removals(&far_horizon, clock, config.key_bytes);
        tables.prune(&self.floor, &self.horizon, in_use.may_return);
    }
}

impl Round {
    fn is_over(&self, applied: &Vector, in_use: &InUse<'_>, now: Now) -> bool {
        // A volume that was restored from a backup once held records that may now be nowhere.
        let is_old = self.since_ms + ROUND_PATIENCE_MS <= now.steady_ms;
        let anywhere = in_use.applied_anywhere.as_ref().filter(|_| is_old);
        self.most.0.iter().all(|(&origin, &end)| {
            let wanted = anywhere.map_or(end, |anywhere| end.min(anywhere.end(origin)));
            wanted <= applied.end(origin)
        })
    }
}

/// Also has the router forget the starts of bindings that the floor has passed.
fn find_floor(tables: &mut Tables) -> Vector {
    let frontier_of =
        |queue| tables.checkpoints.get(queue).map(|saved| saved.kept_from(&tables.writers));
    let frontiers = tables.checkpoints.iter().map(|(_, saved)| saved.kept_from(&tables.writers));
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
        if is_absorbed(edge, bind.to_queue) { absorbed.push(edge) } else { floor.lower_to(start) }
    }
    let is_past = |id, edge: &Edge| {
        let has_passed = edge.start.as_ref().is_some_and(|start| floor.covers(&start.0));
        has_passed && floor.contains(id) && absorbed.binary_search(&id).is_ok()
    };
    tables.router.drop_starts(is_past);
    floor
}
