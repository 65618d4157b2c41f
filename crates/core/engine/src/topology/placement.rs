//! What becomes of the queues of a shard that is out of the view.

use std::collections::BTreeMap;

use topicmesh_proto::{
    records::{Moved, control::Kind},
    v1::Member,
};

use super::removals;
use crate::{QueueId, base::Base, tables::QueueEntry};

/// So that one record stays small.
const QUEUES_PER_RECORD: usize = 8192;

/// Moves the shared queues, and deletes the exclusive ones whose connection has ended with its origin.
pub(super) fn see_to_homes(base: &mut Base) {
    let (cluster, membership) = (&base.cluster, base.cluster.membership());
    let has_ended = |home, owner| {
        !membership.contains(home) || cluster.origin_of(home).is_some_and(|origin| origin != owner)
    };
    let is_stranded =
        |entry: &&QueueEntry| entry.owner.is_some_and(|owner| has_ended(entry.home, owner));
    // After a migration, only the shard that converted is a member at first.
    let is_on_its_way = |home: Member| {
        membership.view().heirs.contains(&home.volume)
            && membership.has_place(home.ordinal)
            && cluster.peers().of(home).is_some()
    };
    let is_homeless = |home| !membership.contains(home) && !is_on_its_way(home);
    let is_lost = |(home, owner): (_, Option<_>)| {
        owner.map_or_else(|| is_homeless(home), |owner| has_ended(home, owner))
    };
    if !base.tables().queues.places().any(is_lost) {
        return;
    }
    let mut moves = BTreeMap::<Member, Vec<u64>>::new();
    for entry in base.tables().queues.iter().filter(|entry| entry.owner.is_none()) {
        if is_homeless(entry.home) {
            moves.entry(choose_home(entry.id, base)).or_default().push(entry.id.0);
        }
    }
    let stranded: Vec<_> =
        base.tables().queues.iter().filter(is_stranded).map(|it| it.id).collect();
    for (home, queues) in moves {
        for queues in queues.chunks(QUEUES_PER_RECORD) {
            base.store
                .write_topology([Kind::Moved(Moved { home: Some(home), queues: queues.into() })]);
        }
    }
    removals::delete_queues(&stranded, true, base);
}

/// Spreads queues over the members by rendezvous hashing.
pub(crate) fn choose_home(queue: QueueId, base: &Base) -> Member {
    let membership = base.cluster.membership();
    let weight = |member: &Member| {
        let lot = fastrand::Rng::with_seed(queue.0 ^ u64::from(member.ordinal) << 32).u64(..);
        (membership.has_place(member.ordinal), lot)
    };
    membership.all().max_by_key(weight).unwrap_or(base.cluster.me())
}
