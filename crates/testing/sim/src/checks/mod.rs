//! The checkers. The ledger hears of everything that clients do and see, and judges it at once
//! where it can. The rest is judged after healing, in `ending`.

mod answers;
mod boards;
mod calm;
mod deliveries;
mod ending;
mod failover;
mod features;
mod groups;
mod last_values;
mod messages;
mod order;
mod presence;
mod subscription;
pub(crate) mod temporaries;
mod views;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use calm::Calm;
use failover::Standstill;
use groups::Groups;
pub(crate) use groups::Part;
use last_values::Watchers;
pub(crate) use messages::{Sent, Topic, body, ids_in};
use order::Order;
use presence::Presence;
use subscription::Subscription;
use temporaries::Temporaries;
use topicmesh_engine::{ClientId, Outcome, Request};
use views::History;

use crate::{Fault, Tally, clients::roles::Role};

/// While no shard fails, nothing takes longer, with the subscription service or without.
const PROMPT_MS: u64 = 1500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// 1: a confirmed message is fsynced on a majority of the view, and on `copies` shards.
    Durability,
    /// 2: a bound subscription gets it, and while nothing fails only once.
    Delivery,
    /// 3: in each publisher's order, also when it moves to another shard.
    Order,
    /// 4: only what was acked lately comes again, and of two deliveries at least one is flagged.
    Resumption,
    /// 5: clients go on without the subscription service.
    Availability,
    /// 6: only one side confirms, and the other closes its clients.
    OneSide,
    /// A single active or exclusive consumer is the only one.
    OneConsumer,
    /// A shard that is gone leaves the view, and its queues go or move.
    Failover,
    /// 7: a full disk blocks publishers, and disk is given back.
    Bounds,
    /// After healing, everything works again and then goes quiet.
    Progress,
    Delay,
    Deduplication,
    Replay,
    Conflation,
    LastValues,
    Groups,
    DeadLetters,
    /// 7: `x-expires`, auto-delete and conditional deletes take nothing that is in use.
    InUse,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub promise: Promise,
    pub detail: String,
}

impl Promise {
    pub(crate) fn broken(self, detail: impl Into<String>) -> Violation {
        Violation { promise: self, detail: detail.into() }
    }

    pub(crate) fn unless(
        self,
        holds: bool,
        detail: impl FnOnce() -> String,
    ) -> Result<(), Violation> {
        if holds { Ok(()) } else { Err(self.broken(detail())) }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.promise, self.detail)
    }
}

/// A subscriber on one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Taker {
    pub role: Role,
    pub client: ClientId,
    pub ordinal: u32,
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// No fault has struck a shard so far, so answers must be prompt and delivery exactly once.
    pub is_gentle: bool,
    /// By how much wall clocks have been set, in all.
    pub clock_error_ms: u64,
    pub tally: Tally,
    pub groups: Groups,
    pub temporaries: Temporaries,
    pub views: History,
    pub calm: Calm,
    presence: Presence,
    standstill: Standstill,
    /// Orders events more finely than the clock does.
    moment: u64,
    /// By id.
    sent: Vec<Sent>,
    newly_confirmed: Vec<u64>,
    newly_bound: Vec<Role>,
    subscriptions: BTreeMap<Role, Subscription>,
    /// Of the picky subscriber's dead letters.
    redriven: BTreeSet<u64>,
    /// Where there must be only one: who got the last message, and when.
    sole_takers: BTreeMap<Role, (Taker, u64)>,
    orders: BTreeMap<Role, Order>,
    watchers: Watchers,
    boards: boards::Boards,
    /// Where each message with an id was first delivered from.
    first_copies: BTreeMap<u64, topicmesh_engine::Position>,
}

impl Ledger {
    pub fn new() -> Self {
        Self { is_gentle: true, ..Self::default() }
    }

    pub fn strike(&mut self, fault: Fault, now_ms: u64) {
        self.is_gentle &= fault == Fault::RegistryDown;
        self.calm.strike(now_ms);
    }

    pub fn tick(&mut self) -> u64 {
        self.moment += 1;
        self.moment
    }

    /// Gives its id.
    pub fn publish(&mut self, sent: Sent) -> u64 {
        self.tally.count("published from outside the view", sent.is_from_outside.into());
        self.sent.push(sent);
        self.sent.len() as u64 - 1
    }

    pub fn sent(&self, id: u64) -> Sent {
        self.sent[id as usize]
    }

    /// The message is published again, through this shard.
    pub fn retry(&mut self, id: u64, ordinal: u32, now_ms: u64) {
        self.tally.count("retries", 1);
        let sent = &mut self.sent[id as usize];
        (sent.is_from_outside, sent.published_ms) = (!self.views.has(ordinal), now_ms);
        sent.unconfirmed_copies += 1;
    }

    pub fn confirm(&mut self, id: u64, now_ms: u64) -> Result<(), Violation> {
        tracing::trace!(id, "confirmed");
        self.sent[id as usize].confirmed = Some(self.tick());
        self.sent[id as usize].unconfirmed_copies -= 1;
        self.newly_confirmed.push(id);
        self.tally.count("confirmed", 1);
        self.groups.confirm(&self.sent[id as usize]);
        self.orders.values().try_for_each(|order| order.confirm(id))?;
        self.boards.confirm(id, &self.sent[id as usize], now_ms);
        let published_ms = self.sent[id as usize].published_ms;
        self.check_prompt(now_ms - published_ms, || format!("the confirm of message {id}"))
    }

    fn check_prompt(&self, took_ms: u64, what: impl FnOnce() -> String) -> Result<(), Violation> {
        Promise::Availability.unless(!self.is_gentle || took_ms <= PROMPT_MS, || {
            format!("{} took {took_ms} ms", what())
        })
    }

    pub fn asked(&mut self, taker: Taker, request: &Request, now_ms: u64) {
        if let (Role::Board, Request::Consume { .. }) = (taker.role, request) {
            self.boards.begin(taker.client, now_ms);
        }
        let moment = self.tick();
        self.subscriptions.entry(taker.role).or_default().asked(request, moment);
    }

    pub fn answered(
        &mut self,
        taker: Taker,
        request: &Request,
        took_ms: u64,
    ) -> Result<(), Violation> {
        let moment = self.tick();
        let has_leader = self.presence.is_in_touch_with_leader(taker.ordinal);
        self.subscriptions.entry(taker.role).or_default().answered(request, moment, has_leader);
        match (taker.role, request) {
            (Role::Watcher | Role::Board, Request::Consume { .. }) => {
                self.watchers.begin(taker.client)
            }
            (Role::Watcher, _) => {}
            (role, Request::Bind(_)) => self.newly_bound.push(role),
            _ => {}
        }
        self.check_prompt(took_ms, || format!("{request:?}"))
    }

    pub fn redrive(&mut self, role: Role, id: u64) {
        self.tally.count("redriven", 1);
        match self.sent[id as usize].piece.filter(|_| role == Role::Reducer) {
            Some(part) => self.groups.redriven.insert(part.group),
            None => self.redriven.insert(id),
        };
    }

    pub fn settle(&mut self, taker: Taker, id: u64, outcome: Outcome, now_ms: u64) {
        tracing::trace!(id, ?taker, ?outcome, "settled");
        self.subscriptions.entry(taker.role).or_default().settle(id, outcome, now_ms);
        self.groups.settle(taker, &self.sent[id as usize], outcome);
    }

    pub fn leave(&mut self, taker: Taker, held: impl Iterator<Item = u64>) {
        held.for_each(|id| self.settle(taker, id, Outcome::Requeue, 0));
        self.sole_takers.retain(|_, (sole, _)| *sole != taker);
        self.groups.leave(taker);
        self.watchers.end(taker.client);
    }
}
