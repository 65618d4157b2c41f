//! Which exchanges there are. Routing does not look here; only requests and publishes do.

use std::collections::BTreeMap;

use topicmesh_proto::records::{Exchange, Matcher, SavedExchange};

use super::MAX_WAITING;
use crate::{Position, position::Vector, router::map_key};

#[derive(Debug)]
pub(crate) struct Exchanges {
    predeclared: BTreeMap<Vec<u8>, Exchange>,
    /// With the clock and position of the record, deletions included.
    declared: BTreeMap<Vec<u8>, (Exchange, (u64, Position))>,
    deleted: usize,
}

impl Exchanges {
    pub fn new(address: &str) -> Self {
        let predeclared = [
            ("", Matcher::Direct),
            ("amq.direct", Matcher::Direct),
            ("amq.fanout", Matcher::Fanout),
            ("amq.topic", Matcher::Topic),
            ("amq.headers", Matcher::Headers),
            ("amq.match", Matcher::Headers),
            (address, Matcher::Topic),
        ];
        let entry = |(name, kind): (&str, Matcher)| {
            let exchange = Exchange {
                name: name.into(),
                kind: kind.into(),
                durable: true,
                ..Exchange::default()
            };
            (map_key(name), exchange)
        };
        Self { predeclared: predeclared.map(entry).into(), declared: BTreeMap::new(), deleted: 0 }
    }

    pub fn len(&self) -> usize {
        self.declared.len() - self.deleted
    }

    pub fn get(&self, name: &[u8]) -> Option<&Exchange> {
        let declared = || self.declared.get(name).map(|(exchange, _)| exchange);
        self.predeclared.get(name).or_else(declared).filter(|exchange| !exchange.deleted)
    }

    /// Of the record that declared it; `None` for a predeclared one.
    pub fn position(&self, name: &str) -> Option<Position> {
        self.declared.get(name.as_bytes()).map(|(_, (_, position))| *position)
    }

    pub fn apply(&mut self, position: Position, clock: u64, exchange: Exchange) {
        let name = exchange.name.clone().into_bytes();
        if self.declared.get(&name).is_none_or(|(_, stamp)| *stamp < (clock, position)) {
            self.deleted += usize::from(exchange.deleted);
            let old = self.declared.insert(name, (exchange, (clock, position)));
            self.deleted -= usize::from(old.is_some_and(|(old, _)| old.deleted));
        }
    }

    /// Keeps the tombstones from `clock` on, unless there are too many.
    pub fn prune(&mut self, horizon: &Vector, clock: u64) {
        let before = if self.deleted > MAX_WAITING { u64::MAX } else { clock };
        let past = self.declared.extract_if(.., |_, (exchange, (clock, position))| {
            exchange.deleted && horizon.contains(*position) && *clock < before
        });
        self.deleted -= past.count();
    }

    pub fn save(&self) -> Vec<SavedExchange> {
        let save = |(exchange, (clock, position)): &(Exchange, (u64, Position))| SavedExchange {
            exchange: Some(exchange.clone()),
            clock: *clock,
            position: Some((*position).into()),
        };
        self.declared.values().map(save).collect()
    }
}
