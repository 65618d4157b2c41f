//! Which connections need the host's attention, and when. A connection that is on no list costs nothing.

use std::{collections::BTreeSet, mem};

use topicmesh_engine::{ClientId, Receipt, Shard};

use super::{Connection, table::Table};

/// Parked connections are driven when a confirm comes or congestion ends. They can also wait for memory
/// that another connection frees, which has no signal, so they are looked at this often regardless.
const RECHECK_MS: u64 = 10;
/// And less often the more there are, so that thousands of blocked publishers cost little.
const RECHECKS_PER_MS: usize = 20;

#[derive(Default)]
pub struct Agenda {
    /// To read from in the next turn.
    pub readable: Vec<ClientId>,
    due: Vec<ClientId>,
    /// Parked with input that the shard has not taken, longest first.
    stalled: Vec<ClientId>,
    /// Parked for anything else, which is mostly confirms.
    waiting: Vec<ClientId>,
    timers: BTreeSet<(u64, ClientId)>,
    confirmed: Receipt,
    saw_congestion: bool,
    recheck_ms: u64,
    was_blocked: bool,
}

impl Agenda {
    pub fn make_due(&mut self, connection: &mut Connection) {
        if !mem::replace(&mut connection.is_due, true) {
            self.due.push(connection.id);
        }
    }

    /// Appends the connections to drive now.
    pub fn take_due(
        &mut self,
        due: &mut Vec<ClientId>,
        table: &mut Table,
        shard: &Shard,
        now_ms: u64,
    ) {
        while let Some(&(at_ms, id)) = self.timers.first()
            && at_ms <= now_ms
        {
            self.timers.pop_first();
            let connection = table.get(id).expect("a connection's timer goes with it");
            connection.timer_ms = None;
            self.make_due(connection);
        }
        let is_blocked = shard.blocked().is_some();
        if mem::replace(&mut self.was_blocked, is_blocked) != is_blocked {
            table.iter().for_each(|connection| self.make_due(connection));
        }

        let has_room = self.saw_congestion && !shard.congested();
        if has_room || shard.confirmed() != self.confirmed || self.recheck_ms <= now_ms {
            (self.confirmed, self.saw_congestion) = (shard.confirmed(), false);
            let parked = self.stalled.len() + self.waiting.len();
            self.recheck_ms = now_ms + RECHECK_MS + (parked / RECHECKS_PER_MS) as u64;
            // The stalled go first, or the quickest publishers would take all the room each time.
            for id in self.stalled.drain(..).chain(self.waiting.drain(..)) {
                let Some(connection) = table.get(id) else { continue };
                connection.is_parked = false;
                if !mem::replace(&mut connection.is_due, true) {
                    due.push(id);
                }
            }
        }
        due.append(&mut self.due);
    }

    /// Notes what a connection waits for, after it was driven.
    pub fn file(&mut self, connection: &mut Connection, shard: &Shard) {
        if connection.has_unread_input() {
            self.readable.push(connection.id);
        }
        if connection.endpoint.client().is_some_and(|client| client.awaits_shard()) {
            self.saw_congestion |= shard.congested();
            if !mem::replace(&mut connection.is_parked, true) {
                let is_stalled = !connection.endpoint.wants_input();
                if is_stalled { &mut self.stalled } else { &mut self.waiting }.push(connection.id);
            }
        }
        // A heartbeat's deadline moves with every frame. An early timer saves moving it too.
        if let Some(at_ms) = connection.endpoint.deadline()
            && connection.timer_ms.is_none_or(|timer_ms| at_ms < timer_ms)
        {
            self.cancel_timer(connection);
            self.timers.insert((at_ms, connection.id));
            connection.timer_ms = Some(at_ms);
        }
    }

    pub fn cancel_timer(&mut self, connection: &mut Connection) {
        if let Some(at_ms) = connection.timer_ms.take() {
            self.timers.remove(&(at_ms, connection.id));
        }
    }

    /// When a turn is next needed, if no socket has news before.
    pub fn deadline(&self, shard: &Shard) -> u64 {
        let is_parked = !self.stalled.is_empty() || !self.waiting.is_empty();
        let has_moved =
            shard.confirmed() != self.confirmed || self.saw_congestion && !shard.congested();
        if !self.due.is_empty() || !self.readable.is_empty() || is_parked && has_moved {
            return 0;
        }
        let timer_ms = self.timers.first().map_or(u64::MAX, |&(at_ms, _)| at_ms);
        if is_parked { timer_ms.min(self.recheck_ms) } else { timer_ms }
    }
}
