//! The checks that look at the shards and their disks.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use topicmesh_engine::{Counters, Phase, Position, Shard};

use super::{
    Promise, Violation, ids_in, last_values::Cache, subscription::Repeat, temporaries::is_temporary,
};
use crate::{Fault, World, clients::roles::Role};

/// What all shards must agree on in the end.
#[derive(Debug, PartialEq)]
struct Tables {
    cache: Cache,
    dead_letters: BTreeMap<Role, Vec<Position>>,
}

impl World {
    /// Looks at the disks themselves, so that no later fault is needed to expose an early confirm.
    pub(crate) fn check_confirms(&mut self) -> Result<(), Violation> {
        for id in mem::take(&mut self.ledger.newly_confirmed) {
            let attached = self.nodes.iter().map(|node| (node.ordinal, &node.disk));
            let disks = attached.chain(self.shelf.iter().map(|(ordinal, disk)| (*ordinal, disk)));
            let holders: BTreeSet<_> =
                disks.filter(|(_, disk)| disk.has_synced(id)).map(|(ordinal, _)| ordinal).collect();
            Promise::Durability.unless(
                holders.len() >= self.plan.config.copies as usize,
                || {
                    format!(
                        "message {id} was confirmed when only shards {holders:?} had fsynced it"
                    )
                },
            )?;
        }
        Ok(())
    }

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

        let may_destroy = self.plan.faults.iter().any(|fault| fault.is_destructive());
        Promise::Durability.unless(may_destroy || !self.has_given_up_records(), || {
            "records were given up, though no disk was damaged".into()
        })?;
        let tables = self.agreed_tables()?;
        if !self.has_given_up_records() {
            self.ledger.watchers.check(&tables.cache, &self.ledger.sent)?;
        }
        let dead = tables.dead_letters.iter().map(|(&role, rows)| Ok((role, self.readable(rows)?)));
        let dead: BTreeMap<_, _> = dead.collect::<Result<_, _>>()?;
        dead.keys().try_for_each(|&role| self.check_received(role, &dead))
    }

    /// The rows that any shard could redrive. With two homes, one may reject a message that the other
    /// has seen acked and has collected, so the rest do not count as kept.
    fn readable(&mut self, rows: &[Position]) -> Result<BTreeSet<u64>, Violation> {
        let mut ids = BTreeSet::new();
        for &row in rows {
            let shards = self.nodes.iter_mut().filter_map(|node| node.shard.as_mut());
            match shards
                .map(|shard| id_at(shard, row, Promise::DeadLetters))
                .collect::<Result<Vec<_>, _>>()
            {
                Ok(found) => ids.extend(found),
                Err(violation) if self.ledger.is_gentle => return Err(violation),
                Err(_) => {}
            }
        }
        Ok(ids)
    }

    fn counters(&self) -> impl Iterator<Item = Counters> {
        let running =
            self.nodes.iter().filter_map(|node| Some(node.shard.as_ref()?.status().counters));
        let ended = self.nodes.iter().flat_map(|node| node.counters.iter().copied());
        running.chain(ended)
    }

    /// Damage to the only copy of an unconfirmed last value leaves its key without a message.
    fn has_given_up_records(&self) -> bool {
        self.counters().any(|counters| counters.lost_records > 0)
    }

    /// Two homes of one queue know nothing of what the other has sent.
    pub(crate) fn check_homes(&mut self) {
        let ledger = &mut self.ledger;
        if ledger.is_gentle
            || !(ledger.has_one_home || self.plan.faults.contains(&Fault::RegistryWiped))
        {
            return;
        }
        let mut homes = BTreeSet::new();
        let shards = self.nodes.iter().filter_map(|node| node.shard.as_ref());
        for shard in shards {
            let (mut queues, is_serving) =
                (shard.queues(None, usize::MAX), shard.phase() == Phase::Serving);
            // What befalls those must excuse nothing that the subscribers see.
            queues.retain(|queue| !is_temporary(&queue.declaration.name));
            ledger.has_namesakes |=
                !queues.is_sorted_by(|a, b| a.declaration.name < b.declaration.name);
            for queue in queues
                .into_iter()
                .filter(|queue| is_serving && queue.home == shard.config().ordinal)
            {
                let name = queue.declaration.name;
                ledger.has_one_home &= homes.insert(name.clone());
                let highest = ledger.epochs.entry(name).or_default();
                *highest = queue.epoch.max(*highest);
                ledger.has_one_home &= queue.epoch == *highest;
            }
        }
    }

    fn agreed_tables(&mut self) -> Result<Tables, Violation> {
        let has_lost_records = self.has_given_up_records();
        let roles: Vec<_> = self
            .ledger
            .subscriptions
            .keys()
            .copied()
            .filter(|&role| role != Role::Watcher)
            .collect();
        let mut shards = self.nodes.iter_mut().filter_map(|node| node.shard.as_mut());
        let first =
            tables(shards.next().expect("every shard is serving"), &roles, has_lost_records)?;
        for shard in shards {
            let other = tables(shard, &roles, has_lost_records)?;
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
        let (subscription, source) =
            (&ledger.subscriptions[&role], if role == Role::Results { Role::Worker } else { role });
        let is_owed =
            |sent| ledger.subscriptions.get(&source).is_some_and(|source| source.is_owed(sent));
        let owed = ledger
            .sent
            .iter()
            .zip(0..)
            .filter(|(sent, _)| Some(sent.topic) == source.topic() && is_owed(sent));
        // A binding that only one side knew of held nothing back from collection on the other, once
        // that one had evicted it, or had lost the list of members.
        let was_apart = self.plan.faults.contains(&Fault::RegistryWiped)
            || self.counters().any(|counters| counters.evictions > 0);
        let owed = owed.filter(|&(_, id)| !(was_apart && ledger.hidden.contains(&(source, id))));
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
                promise.unless(subscription.has_acked(id), || {
                    format!("{role:?} has lost message {id}, {sent:?}, last seen as {fate:?}")
                })?;
            }
        }
        Ok(())
    }

    /// Once all is quiet: no backlog, no lag, nothing forgotten by the service, and the disk back.
    pub(crate) fn check_settled(&mut self) -> Result<(), Violation> {
        let storage_bytes = self.plan.config.storage_bytes;
        for node in &mut self.nodes {
            let (Some(shard), ordinal) = (&mut node.shard, node.ordinal) else { continue };
            let (status, queues) = (shard.status(), shard.queues(None, usize::MAX));
            let is_level = status.missing_records == 0
                && status.peers.iter().all(|peer| peer.in_sync && peer.lag_bytes == 0);
            Promise::Progress.unless(is_level, || {
                format!("shard {ordinal} is not level with the others: {status:?}")
            })?;
            for queue in &queues {
                let (name, is_shared) = (&queue.declaration.name, !queue.declaration.exclusive);
                Promise::Progress.unless(!is_shared || self.registry.knows(name), || {
                    format!("{name} is not registered")
                })?;
                // Groups whose other pieces were never confirmed wait for ever.
                Promise::Progress
                    .unless(queue.backlog == 0 || *name == Role::Reducer.queue(), || {
                        format!("shard {ordinal} sees {queue:?}")
                    })?;
            }
            let kept = status.dead_letters
                + status.last_values
                + queues.iter().map(|queue| queue.backlog).sum::<u64>();
            let allowed_bytes =
                storage_bytes / 8 + 3 * kept * (self.plan.max_body_bytes as u64 + 200);
            let used_bytes = node.disk.used_bytes();
            Promise::Bounds.unless(used_bytes <= allowed_bytes, || {
                format!("shard {ordinal} keeps {used_bytes} bytes for {kept} messages")
            })?;
        }
        Ok(())
    }
}

fn tables(shard: &mut Shard, roles: &[Role], skips_cache: bool) -> Result<Tables, Violation> {
    let values: Vec<_> = shard
        .last_values(None)
        .filter(|_| !skips_cache)
        .map(|(key, position)| (key[0], position))
        .collect();
    let cache = values
        .into_iter()
        .map(|(key, position)| Ok((key, id_at(shard, position, Promise::LastValues)?)))
        .collect::<Result<_, _>>()?;
    let rows = |role: &Role| shard.dead_letters(&role.queue(), None).map(|row| row.id).collect();
    let dead_letters = roles.iter().map(|role| (*role, rows(role))).collect();
    Ok(Tables { cache, dead_letters })
}

fn id_at(shard: &mut Shard, position: Position, promise: Promise) -> Result<u64, Violation> {
    let id = shard.read(position).and_then(|stored| ids_in(stored.message().body).next());
    id.ok_or_else(|| {
        promise.broken(format!("shard {} cannot read {position}", shard.config().ordinal))
    })
}
