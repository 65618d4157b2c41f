//! Which exchanges there are. Routing does not look here; only requests and publishes do.

use std::collections::BTreeMap;

use topicmesh_proto::records::{Exchange, Matcher, SavedExchange};

use crate::{VhostId, router::map_key, value};

#[derive(Debug)]
pub(crate) struct Exchanges {
    /// Every virtual host has these. Each publish looks here, and their names' lengths tell most of
    /// them apart.
    predeclared: [Exchange; 7],
    /// With the change of topology that declared each.
    declared: BTreeMap<VhostId, BTreeMap<Vec<u8>, (Exchange, u64)>>,
    len: usize,
    /// How many of them delay.
    delaying: usize,
    memory_bytes: u64,
}

/// About what it takes in memory, with its index of bindings.
pub(crate) fn cost(exchange: &Exchange) -> u64 {
    1500 + 6 * exchange.name.len() as u64 + value::memory_bytes(&exchange.arguments)
}

impl Exchanges {
    pub fn new(address: &str) -> Self {
        let predeclared = [
            (address, Matcher::Topic),
            ("", Matcher::Direct),
            ("amq.direct", Matcher::Direct),
            ("amq.fanout", Matcher::Fanout),
            ("amq.topic", Matcher::Topic),
            ("amq.headers", Matcher::Headers),
            ("amq.match", Matcher::Headers),
        ];
        let entry = |(name, kind): (&str, Matcher)| Exchange {
            name: String::from_utf8(map_key(name)).expect("it was text"),
            kind: kind.into(),
            durable: true,
            ..Exchange::default()
        };
        Self {
            predeclared: predeclared.map(entry),
            declared: BTreeMap::new(),
            len: 0,
            delaying: 0,
            memory_bytes: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn any_delays(&self) -> bool {
        self.delaying > 0
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    #[inline]
    pub fn get(&self, vhost: VhostId, name: &[u8]) -> Option<&Exchange> {
        let declared = || self.declared.get(&vhost)?.get(name).map(|(exchange, _)| exchange);
        self.predeclared.iter().find(|it| it.name.as_bytes() == name).or_else(declared)
    }

    /// With the predeclared ones.
    pub fn of(&self, vhost: VhostId) -> impl Iterator<Item = &Exchange> {
        self.predeclared.iter().chain(self.declared_in(vhost))
    }

    pub fn declared_in(&self, vhost: VhostId) -> impl Iterator<Item = &Exchange> {
        self.declared
            .get(&vhost)
            .into_iter()
            .flat_map(BTreeMap::values)
            .map(|(exchange, _)| exchange)
    }

    pub fn is_predeclared(&self, name: &str) -> bool {
        self.predeclared.iter().any(|it| it.name == name)
    }

    /// The change of topology that declared it; 0 for a predeclared one.
    pub fn since(&self, vhost: VhostId, name: &str) -> u64 {
        self.declared
            .get(&vhost)
            .and_then(|all| all.get(name.as_bytes()))
            .map_or(0, |&(_, since)| since)
    }

    pub fn declare(&mut self, exchange: Exchange, since: u64) {
        let vhost = VhostId(exchange.vhost);
        self.delete(vhost, &exchange.name);
        self.delaying += usize::from(exchange.delays);
        (self.len, self.memory_bytes) = (self.len + 1, self.memory_bytes + cost(&exchange));
        self.declared
            .entry(vhost)
            .or_default()
            .insert(exchange.name.clone().into_bytes(), (exchange, since));
    }

    pub fn delete(&mut self, vhost: VhostId, name: &str) {
        let Some(all) = self.declared.get_mut(&vhost) else { return };
        if let Some((old, _)) = all.remove(name.as_bytes()) {
            self.delaying -= usize::from(old.delays);
            (self.len, self.memory_bytes) = (self.len - 1, self.memory_bytes - cost(&old));
        }
        if all.is_empty() {
            self.declared.remove(&vhost);
        }
    }

    pub fn save(&self) -> Vec<SavedExchange> {
        let save = |(exchange, since): &(Exchange, u64)| SavedExchange {
            exchange: Some(exchange.clone()),
            since: *since,
        };
        self.declared.values().flat_map(BTreeMap::values).map(save).collect()
    }
}
