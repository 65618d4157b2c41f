//! Auto-delete exchanges that have lost a binding. A shard that is out of date does not know of
//! every binding, so each goes after a roll call, if it has none then.

use std::collections::BTreeMap;

use super::exchanges::{is_auto_delete, is_unused_auto_delete};
use crate::{
    Position,
    base::Base,
    cluster::{Need, Roll, Ticket},
};

/// By name.
#[derive(Default)]
pub(super) struct UnusedExchanges(BTreeMap<String, Unused>);

struct Unused {
    /// The record that had declared it. An exchange that is declared again starts afresh.
    declared: Option<Position>,
    /// `None` until a roll call could pass.
    ticket: Option<Ticket>,
}

impl UnusedExchanges {
    pub fn ticket_for(&self, name: &str) -> Option<Ticket> {
        self.0.get(name)?.ticket
    }

    pub fn last_ticket(&self) -> Option<Ticket> {
        self.0.values().filter_map(|unused| unused.ticket).max()
    }

    /// For exchanges that have just lost a binding. Another shard may be ending their last one at
    /// this moment, so it is the roll call that shows whether any is left.
    pub fn review(&mut self, names: Vec<String>, base: &mut Base) {
        for name in names {
            if is_auto_delete(&name, base.tables()) {
                let declared = base.tables().exchanges.position(&name);
                let ticket = base.cluster.call_roll(Need::EveryCopy);
                self.0.insert(name, Unused { declared, ticket });
            }
        }
    }

    pub fn call_roll(&mut self, base: &mut Base) {
        self.0.retain(|name, unused| base.tables().exchanges.position(name) == unused.declared);
        if self.0.values().any(|unused| unused.ticket.is_none()) {
            let ticket = base.cluster.call_roll(Need::EveryCopy);
            self.0.values_mut().for_each(|unused| unused.ticket = unused.ticket.or(ticket));
        }
    }

    /// Takes out those that wait for a later roll call than this one.
    pub fn take_later(&mut self, roll: &Roll) -> Self {
        let is_later = |_: &String, unused: &mut Unused| {
            !unused.ticket.is_some_and(|ticket| roll.is_for(ticket))
        };
        Self(self.0.extract_if(.., is_later).collect())
    }

    /// Takes out the next that the roll call shows to be unused. If it has failed, all move to `later`.
    pub fn next_to_go(&mut self, roll: &Roll, later: &mut Self, base: &Base) -> Option<String> {
        while let Some((name, Unused { declared, .. })) = self.0.pop_first() {
            if !roll.meets(Need::EveryCopy) {
                later.0.insert(name, Unused { declared, ticket: None });
            } else if base.tables().exchanges.position(&name) == declared
                && is_unused_auto_delete(&name, base.tables())
            {
                return Some(name);
            }
        }
        None
    }
}
