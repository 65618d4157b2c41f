//! Deleting auto-delete exchanges that have lost their last binding. A shard that is out of date
//! does not know of every binding, so each goes after a roll call, if it still has none then.

use std::collections::BTreeMap;

use super::requests::Wait;
use crate::{
    Position,
    shard::{
        Shard,
        cluster::roll_call::{Need, Roll, Ticket},
    },
};

/// By name.
#[derive(Default)]
pub(crate) struct UnusedExchanges(BTreeMap<String, Unused>);

struct Unused {
    /// The record that had declared it. An exchange that is declared again starts afresh.
    declared: Option<Position>,
    /// `None` until a roll call could pass.
    ticket: Option<Ticket>,
}

impl UnusedExchanges {
    pub fn ticket(&self, name: &str) -> Option<Ticket> {
        self.0.get(name)?.ticket
    }
}

impl Shard {
    /// For exchanges that have just lost a binding. Another shard may be ending their last one at
    /// this moment, so it is the roll call that shows whether any is left.
    pub(crate) fn review_exchanges(&mut self, names: Vec<String>) {
        for name in names {
            if self.is_auto_delete(&name) {
                let declared = self.tables.exchanges.position(&name);
                let ticket = self.call_roll(Need::EveryCopy);
                self.unused_exchanges.0.insert(name, Unused { declared, ticket });
            }
        }
    }

    /// As [`spread`](Self::spread), for a request that may have left an exchange unused. Its client
    /// expects that to be gone too.
    pub(crate) fn spread_after_exchanges(&self, durable: bool) -> Wait {
        match self.unused_exchanges.0.values().filter_map(|unused| unused.ticket).max() {
            Some(ticket) => Wait::RollCallAndSpread { ticket, durable },
            None => self.spread(durable),
        }
    }

    pub(crate) fn call_for_exchanges(&mut self) {
        let UnusedExchanges(all) = &mut self.unused_exchanges;
        all.retain(|name, unused| self.tables.exchanges.position(name) == unused.declared);
        if all.values().any(|unused| unused.ticket.is_none()) {
            let ticket = self.call_roll(Need::EveryCopy);
            let all = self.unused_exchanges.0.values_mut();
            all.for_each(|unused| unused.ticket = unused.ticket.or(ticket));
        }
    }

    /// `delete_queues` acts on the same roll call, so the exchanges that it leaves unused need no other.
    pub(crate) fn end_exchanges_after(
        &mut self,
        roll: &Roll,
        delete_queues: impl FnOnce(&mut Self),
    ) {
        let is_later = |_: &String, unused: &mut Unused| {
            !unused.ticket.is_some_and(|ticket| roll.is_for(ticket))
        };
        let mut later: BTreeMap<_, _> = self.unused_exchanges.0.extract_if(.., is_later).collect();
        delete_queues(self);
        while let Some((name, Unused { declared, .. })) = self.unused_exchanges.0.pop_first() {
            if !roll.meets(Need::EveryCopy) {
                later.insert(name, Unused { declared, ticket: None });
            } else if self.tables.exchanges.position(&name) == declared
                && self.is_unused_auto_delete(&name)
            {
                self.delete_exchange(&name);
            }
        }
        self.unused_exchanges.0 = later;
    }

    pub(crate) fn is_unused_auto_delete(&self, name: &str) -> bool {
        self.is_auto_delete(name) && !self.is_source(name)
    }

    fn is_auto_delete(&self, name: &str) -> bool {
        self.tables.exchanges.get(name.as_bytes()).is_some_and(|exchange| exchange.auto_delete)
    }
}
