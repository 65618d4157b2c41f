//! What must be so once all is healed.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_engine::{Phase, Position, Shard, VhostId};

use super::{
    Promise, Sent, Violation, ids_in,
    last_values::{Cache, LOST},
    subscription::Repeat,
};
use crate::{Fault, World, clients::roles::Role};

/// What all shards must agree on in the end.
#[derive(Debug, PartialEq)]
struct Tables {
    cache: Cache,
    dead_letters: BTreeMap<Role, BTreeMap<Position, u64>>,
}

impl World {
    pub(crate) fn check_recovered(&mut self) -> Result<(), Violation> {
        for node in self.nodes.iter().filter(|node| node.start_ms != u64::MAX) {
            let status = node
                .shard
                .as_ref()
                .map(Shard::status)
                .map(|status| (status.phase, status.waiting_for));
            Promise::Progress.unless(matches!(status, Some((Phase::Serving, _))), || {
                format!("shard {} is {status:?}", node.ordinal)
            })?;
        }
        Promise::Bounds.unless(!self.is_out_of_disk(), || "publishers are still blocked".into())?;
        self.clients.unfinished().map_or(Ok(()), |what| Err(Promise::Progress.broken(what)))?;
        self.check_temporaries_gone()?;
        let shards = self.nodes.iter_mut().filter_map(|node| node.shard.as_mut());
        let mut delays =
            shards.filter_map(|shard| shard.queue(VhostId::ROOT, &Role::Delay.queue()));
        Promise::Progress
            .unless(delays.all(|queue| queue.backlog == 0), || "a TTL has not ended".into())?;

        // These can take the only copy of what is not confirmed. What is, is still owed below.
        let has_lost_a_copy =
            self.tally.faults.contains_key(&Fault::BitFlip) || self.ledger.views.may_recover();
        Promise::Durability.unless(has_lost_a_copy || !self.has_given_up_records(), || {
            "records were given up, though no copy of them was lost".into()
        })?;
        let Tables { cache, dead_letters } = self.agreed_tables()?;
        self.ledger.watchers.check(&cache, &self.ledger.sent)?;
        let is_unlimited = self.plan.config.retention.is_some_and(|it| it.max_bytes == u64::MAX);
        self.ledger.check_replayed(
            is_unlimited && self.counters().all(|it| it.retention_yielded_bytes == 0),
        )?;
        let ids = |(role, rows): (Role, BTreeMap<_, _>)| (role, rows.into_values().collect());
        let dead: BTreeMap<_, _> = dead_letters.into_iter().map(ids).collect();
        dead.keys().try_for_each(|&role| self.check_received(role, &dead))
    }

    fn has_given_up_records(&self) -> bool {
        self.counters().any(|counters| counters.lost_records > 0)
    }

    /// Of every process that there has been.
    fn counters(&self) -> impl Iterator<Item = topicmesh_engine::Counters> {
        let running =
            self.nodes.iter().filter_map(|node| Some(node.shard.as_ref()?.status().counters));
        let ended = self.nodes.iter().flat_map(|node| node.counters.iter().copied());
        running.chain(ended)
    }

    fn agreed_tables(&mut self) -> Result<Tables, Violation> {
        let roles = self.ledger.subscriptions.keys().copied();
        let roles: Vec<_> =
            roles.filter(|role| !matches!(role, Role::Watcher | Role::Board)).collect();
        let has_lost = self.has_given_up_records();
        let mut shards = self.nodes.iter_mut().filter_map(|node| node.shard.as_mut());
        let first = tables(shards.next().expect("every shard is serving"), &roles, has_lost)?;
        for shard in shards {
            let other = tables(shard, &roles, has_lost)?;
            let promise =
                if other.cache == first.cache { Promise::DeadLetters } else { Promise::LastValues };
            promise.unless(other == first, || {
                format!("the shards disagree: {first:?} and {other:?}")
            })?;
        }
        Ok(first)
    }

    /// Every message that a queue is owed has been acked, or is among its dead letters.
    fn check_received(
        &self,
        role: Role,
        dead: &BTreeMap<Role, BTreeSet<u64>>,
    ) -> Result<(), Violation> {
        let ledger = &self.ledger;
        let (source, only_delays) = (role.source(), self.plan.only_delays());
        let (subscription, bound) = (&ledger.subscriptions[&role], &ledger.subscriptions[&source]);
        let is_owed = |sent: &Sent| {
            Some(sent.topic) == source.topic()
                && (sent.confirmed.is_some() || only_delays)
                && bound.was_bound_for(sent)
        };
        // What the delay queue is owed is judged where it goes next.
        let all = ledger.sent.iter().zip(0..);
        let owed = all.filter(|&(sent, _)| is_owed(sent) && role != Role::Delay);
        let mut pieces = BTreeMap::<u64, i64>::new();
        for (sent, id) in owed {
            if [role, source].iter().any(|role| dead[role].contains(&id)) {
                continue;
            } else if let Some(part) = sent.piece.filter(|_| role == Role::Reducer) {
                let count = pieces.entry(part.group).or_default();
                *count += 1;
                Promise::Groups.unless(
                    *count < part.size || ledger.groups.reduced.contains(&part.group),
                    || format!("the group of {part:?} never came whole"),
                )?;
            } else {
                let fate = subscription.fate(id);
                let promise = if matches!(fate, Some(Repeat::Rejected)) {
                    Promise::DeadLetters
                } else {
                    Promise::Delivery
                };
                promise.unless(subscription.acks(id) > 0, || {
                    format!("{role:?} has lost message {id}, {sent:?}, last seen as {fate:?}")
                })?;
            }
        }
        Ok(())
    }

    /// Once all is quiet: one view of all, no backlog, no lag, every mirror, and the disk back.
    pub(crate) fn check_settled(&mut self) -> Result<(), Violation> {
        let storage_bytes = self.plan.config.storage_bytes;
        let (views, shards) = (self.registry.views(), self.registry.target_members());
        let active = views.active.as_ref().filter(|_| views.proposed.is_none());
        for node in &self.nodes {
            let (Some(shard), ordinal) = (&node.shard, node.ordinal) else { continue };
            let (status, queues) = (shard.status(), shard.queues(VhostId::ROOT, None, usize::MAX));
            let is_agreed = status.view.as_ref().zip(active).is_some_and(|(shown, active)| {
                (shown.epoch, shown.copies) == (active.epoch, self.plan.config.copies)
                    && shown.members.iter().copied().eq(0..shards)
            });
            Promise::Progress.unless(is_agreed && status.halted.is_none(), || {
                format!("the service has {views:?}, and shard {ordinal} says {status:?}")
            })?;
            let is_level = status.missing_records == 0
                && status.peers.iter().all(|peer| peer.in_sync && peer.lag_bytes == 0);
            Promise::Progress.unless(is_level, || {
                format!("shard {ordinal} is not level with the others: {status:?}")
            })?;
            for queue in &queues {
                let (name, is_shared) = (&queue.declaration.name, !queue.declaration.exclusive);
                let is_mirrored = self.registry.subscription(name).is_some();
                Promise::Progress.unless(is_shared == is_mirrored, || {
                    format!("{name} is shared: {is_shared}, and mirrored: {is_mirrored}")
                })?;
                // Groups whose other pieces were never confirmed wait for ever.
                Promise::Progress.unless(
                    queue.backlog + queue.delayed == 0 && !queue.is_replaying
                        || *name == Role::Reducer.queue(),
                    || format!("shard {ordinal} sees {queue:?}"),
                )?;
            }
            let kept = status.dead_letters
                + status.last_values
                + queues.iter().map(|queue| queue.backlog).sum::<u64>();
            let retained_bytes =
                self.plan.config.retention.map_or(0, |it| it.max_bytes.min(storage_bytes * 5 / 8));
            let allowed_bytes = storage_bytes / 8
                + retained_bytes
                + 3 * kept * (self.plan.max_body_bytes as u64 + 200);
            let used_bytes = node.volume.disk.used_bytes();
            Promise::Bounds.unless(used_bytes <= allowed_bytes, || {
                format!("shard {ordinal} keeps {used_bytes} bytes for {kept} messages")
            })?;
        }
        Ok(())
    }
}

fn tables(shard: &mut Shard, roles: &[Role], has_lost: bool) -> Result<Tables, Violation> {
    let values: Vec<_> =
        shard.last_values(VhostId::ROOT, None).map(|(key, at)| (key[0], at)).collect();
    let cache = values
        .into_iter()
        .map(|(key, position)| Ok((key, id_at(shard, position, has_lost, Promise::LastValues)?)))
        .collect::<Result<_, _>>()?;
    let mut dead_letters = BTreeMap::new();
    for &role in roles {
        let rows: Vec<_> =
            shard.dead_letters(VhostId::ROOT, &role.queue(), None).map(|row| row.id).collect();
        let read = |row| Ok((row, id_at(shard, row, has_lost, Promise::DeadLetters)?));
        dead_letters.insert(role, rows.into_iter().map(read).collect::<Result<_, _>>()?);
    }
    Ok(Tables { cache, dead_letters })
}

fn id_at(
    shard: &mut Shard,
    position: Position,
    has_lost: bool,
    promise: Promise,
) -> Result<u64, Violation> {
    let id = shard.read(position).and_then(|stored| ids_in(stored.message().body).next());
    id.or(has_lost.then_some(LOST)).ok_or_else(|| {
        promise.broken(format!("shard {} cannot read {position}", shard.config().ordinal))
    })
}
