//! Looks at the disks and the shards as soon as a client is answered, so that no later fault is
//! needed to expose an answer that came too early.

use std::{collections::BTreeSet, mem};

use topicmesh_engine::VhostId;

use super::{Promise, Violation};
use crate::{World, clients::roles::Role};

impl World {
    pub(crate) fn check_answers(&mut self) -> Result<(), Violation> {
        let confirmed = mem::take(&mut self.ledger.newly_confirmed);
        confirmed.into_iter().try_for_each(|id| self.check_confirm(id))?;
        let bound = mem::take(&mut self.ledger.newly_bound);
        bound.into_iter().try_for_each(|role| self.check_bind(role))
    }

    fn check_confirm(&self, id: u64) -> Result<(), Violation> {
        let (views, sent) = (&self.ledger.views, &self.ledger.sent[id as usize]);
        Promise::OneSide.unless(!sent.is_from_outside, || {
            format!("message {id}, {sent:?}, was confirmed by a shard that was out of the view")
        })?;
        let attached = self.nodes.iter().map(|node| (node.ordinal, &node.volume));
        let volumes = attached.chain(self.shelf.iter().map(|(ordinal, volume)| (*ordinal, volume)));
        let holders: BTreeSet<_> =
            volumes.filter(|(_, it)| it.disk.has_synced(id)).map(|(ordinal, _)| ordinal).collect();
        let is_safe = holders.len() >= self.plan.config.copies as usize
            && views.is_majority(|ordinal| holders.contains(&ordinal));
        Promise::Durability.unless(is_safe, || {
            format!("message {id} was confirmed in view {views} with only {holders:?} fsynced")
        })
    }

    fn check_bind(&self, role: Role) -> Result<(), Violation> {
        let (ledger, queue) = (&self.ledger, role.queue());
        let members =
            self.nodes.iter().filter(|it| it.is_serving() && ledger.views.has(it.ordinal));
        let mut shards = members.filter_map(|node| node.shard.as_ref());
        match shards.find(|shard| shard.bindings(VhostId::ROOT, &queue).is_empty()) {
            Some(shard) if ledger.subscriptions[&role].is_bound() => {
                let ordinal = shard.config().ordinal;
                Err(Promise::Delivery
                    .broken(format!("{queue} is bound, but not on shard {ordinal}")))
            }
            _ => Ok(()),
        }
    }
}
