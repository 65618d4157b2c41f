//! The locks on exclusive queues, and deleting those whose client is gone.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_proto::peer::{DeleteQueue, edit::Kind};

use crate::{
    ClientId, QueueId, Refusal, RefusalKind,
    base::Base,
    cluster::{Edited, Ticket},
    tables::QueueEntry,
};

/// Which client has each of this shard's exclusive queues.
#[derive(Default)]
pub(super) struct Owners {
    clients: BTreeMap<QueueId, ClientId>,
    queues: BTreeSet<(ClientId, QueueId)>,
    /// Those whose client is gone, with the edit that deletes each.
    orphans: BTreeMap<QueueId, Option<Ticket>>,
}

impl Owners {
    pub fn forget_client(&mut self, client: ClientId, base: &mut Base) {
        let owned = (client, QueueId(0))..=(client, QueueId(u64::MAX));
        for (_, queue) in self.queues.extract_if(owned, |_| true) {
            self.clients.remove(&queue);
            self.orphans.insert(queue, delete(queue, base));
        }
    }

    pub fn forget_all(&mut self) {
        self.queues.clear();
        self.orphans.extend(std::mem::take(&mut self.clients).into_keys().map(|id| (id, None)));
    }

    pub fn is_orphan(&self, queue: QueueId) -> bool {
        self.orphans.contains_key(&queue)
    }

    /// Asks the leader to delete the orphans, until it has.
    pub fn delete_orphans(&mut self, base: &mut Base) {
        self.orphans.retain(|id, ticket| match ticket.as_ref().map(Ticket::outcome) {
            Some(None) => true,
            Some(Some(Edited::Done(_))) => false,
            None | Some(Some(Edited::Refused | Edited::Unknown)) => {
                *ticket = delete(*id, base);
                true
            }
        });
    }

    pub fn insert(&mut self, queue: QueueId, client: ClientId) {
        self.clients.insert(queue, client);
        self.queues.insert((client, queue));
    }

    pub fn remove(&mut self, queue: QueueId) {
        self.clients.remove(&queue).inspect(|&client| _ = self.queues.remove(&(client, queue)));
    }

    /// Refuses a queue that another client has exclusively.
    pub fn check(&self, entry: &QueueEntry, client: ClientId) -> Result<(), Refusal> {
        let is_open = entry.owner.is_none() || self.clients.get(&entry.id) == Some(&client);
        if is_open { Ok(()) } else { Err(locked(entry)) }
    }
}

fn delete(queue: QueueId, base: &mut Base) -> Option<Ticket> {
    let delete = DeleteQueue { queue: queue.0, epoch: 0, discards: true };
    base.cluster.edit(Kind::DeleteQueue(delete), &mut base.outbox)
}

pub(super) fn locked(entry: &QueueEntry) -> Refusal {
    let (name, vhost) = (entry.name(), &entry.vhost);
    RefusalKind::Locked.because(format!(
        "cannot obtain exclusive access to locked queue '{name}' in {vhost}. It belongs to another \
         connection, or was first declared with another value of 'exclusive'"
    ))
}
