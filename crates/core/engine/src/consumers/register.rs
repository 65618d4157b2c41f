//! This shard's consumers, by id and by client.

use std::collections::{BTreeMap, BTreeSet};

use crate::{ClientId, ConsumerId, consumer::Consumer};

#[derive(Default)]
pub(super) struct Register {
    all: BTreeMap<ConsumerId, Consumer>,
    by_client: BTreeSet<(ClientId, ConsumerId)>,
}

impl Register {
    #[inline]
    pub fn get(&self, id: ConsumerId) -> Option<&Consumer> {
        self.all.get(&id)
    }

    #[inline]
    pub fn get_mut(&mut self, id: ConsumerId) -> Option<&mut Consumer> {
        self.all.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ConsumerId, &Consumer)> {
        self.all.iter().map(|(&id, consumer)| (id, consumer))
    }

    pub fn of(&self, client: ClientId) -> impl Iterator<Item = ConsumerId> {
        let owned = self.by_client.range((client, ConsumerId(0))..=(client, ConsumerId(u64::MAX)));
        owned.map(|&(_, id)| id)
    }

    pub fn insert(&mut self, id: ConsumerId, consumer: Consumer) {
        self.by_client.insert((consumer.client, id));
        self.all.insert(id, consumer);
    }

    pub fn remove(&mut self, id: ConsumerId) -> Option<Consumer> {
        let consumer = self.all.remove(&id)?;
        self.by_client.remove(&(consumer.client, id));
        Some(consumer)
    }
}
