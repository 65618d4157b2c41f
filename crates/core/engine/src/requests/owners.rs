//! The locks on exclusive queues.

use std::collections::{BTreeMap, BTreeSet};

use crate::{ClientId, QueueId, Refusal, RefusalKind, tables::QueueEntry};

/// Which client has each of this shard's exclusive queues.
#[derive(Default)]
pub(super) struct Owners {
    clients: BTreeMap<QueueId, ClientId>,
    queues: BTreeSet<(ClientId, QueueId)>,
}

impl Owners {
    pub fn of(&self, client: ClientId) -> Vec<QueueId> {
        let owned = self.queues.range((client, QueueId(0))..=(client, QueueId(u64::MAX)));
        owned.map(|&(_, queue)| queue).collect()
    }

    pub fn all(&self) -> Vec<QueueId> {
        self.clients.keys().copied().collect()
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
        if is_open { Ok(()) } else { Err(locked(entry.name())) }
    }
}

pub(super) fn locked(name: &str) -> Refusal {
    RefusalKind::Locked.because(format!(
        "cannot obtain exclusive access to locked queue '{name}' in vhost '/'. It belongs to another \
         connection, or was first declared with another value of 'exclusive'"
    ))
}
