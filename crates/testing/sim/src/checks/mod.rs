//! The checkers. The ledger hears of everything that clients do and see, and judges it at once
//! where it can. The rest is judged after healing, in `ending`.

mod ending;
mod groups;
mod last_values;
mod messages;
mod subscription;
pub(crate) mod temporaries;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use groups::Groups;
use last_values::Watchers;
pub(crate) use messages::{Sent, Topic, body, ids_in};
use subscription::{Repeat, Subscription};
use temporaries::Temporaries;
use topicmesh_engine::{ClientId, Outcome, Request};

use crate::{Fault, Plan, Tally, clients::roles::Role};

/// While no shard fails, nothing that need not wait for the subscription service takes longer.
const PROMPT_MS: u64 = 1500;
/// An ack is in a replicated checkpoint this much later, if nothing has gone wrong meanwhile.
const CHECKPOINTED_MS: u64 = 1500;
/// How long the address may take to get over a fault.
const SHAKEN_MS: u64 = 6000;
/// And to get over its first start, when there is nothing to recover.
const STARTLED_MS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// 1: a confirmed message is fsynced on `copies` shards.
    Durability,
    /// 2 and 6: a bound subscription gets it, and while nothing fails only once.
    Delivery,
    /// 3: in each publisher's order.
    Order,
    /// 4: only what was acked lately comes again, and of two deliveries at least one is flagged.
    Resumption,
    /// 5: clients go on without the subscription service.
    Availability,
    /// 7: a full disk blocks publishers, and disk is given back.
    Bounds,
    /// After healing, everything works again and then goes quiet.
    Progress,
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
}

pub(crate) struct Ledger {
    pub is_gentle: bool,
    pub tally: Tally,
    pub groups: Groups,
    pub temporaries: Temporaries,
    pub has_faulted: bool,
    /// It may bring back a checkpoint of any age.
    pub has_old_volume: bool,
    /// No shard has acted as a queue's home after another was named.
    has_one_home: bool,
    /// A queue was created twice, and the younger may have had all that its shard knew nothing of.
    pub has_namesakes: bool,
    /// The highest so far, by queue.
    epochs: BTreeMap<String, u64>,
    /// A queue or a binding may be made twice, by shards that know nothing of each other.
    may_merge: bool,
    /// Two sides of a partition can each have `copies` shards.
    pub may_split: bool,
    /// Orders events more finely than the clock does.
    moment: u64,
    /// By id.
    sent: Vec<Sent>,
    newly_confirmed: Vec<u64>,
    hidden: BTreeSet<(Role, u64)>,
    subscriptions: BTreeMap<Role, Subscription>,
    watchers: Watchers,
    /// The times at which something was wrong, as ranges.
    disturbances: Vec<(u64, u64)>,
}

impl Ledger {
    pub fn new(plan: &Plan) -> Self {
        let most_shards = plan.shards + u32::from(plan.faults.contains(&Fault::Scale));
        let may_split = !plan.is_gentle() && 2 * plan.config.copies <= most_shards;
        Self {
            is_gentle: plan.is_gentle(),
            may_split,
            has_faulted: false,
            has_old_volume: false,
            has_one_home: true,
            has_namesakes: false,
            epochs: BTreeMap::new(),
            may_merge: plan.faults.contains(&Fault::RegistryWiped) || may_split,
            tally: Tally::default(),
            groups: Groups::default(),
            temporaries: Temporaries::default(),
            moment: 0,
            sent: Vec::new(),
            newly_confirmed: Vec::new(),
            hidden: BTreeSet::new(),
            subscriptions: BTreeMap::new(),
            watchers: Watchers::default(),
            disturbances: Vec::new(),
        }
    }

    pub fn tick(&mut self) -> u64 {
        self.moment += 1;
        self.moment
    }

    pub fn deliveries(&self) -> u64 {
        ["delivered", "redelivered"].iter().filter_map(|event| self.tally.events.get(event)).sum()
    }

    pub fn disturb(&mut self, now_ms: u64) {
        let until_ms = now_ms + if self.has_faulted { SHAKEN_MS } else { STARTLED_MS };
        match self.disturbances.last_mut() {
            Some((_, end_ms)) if now_ms <= *end_ms => *end_ms = until_ms,
            last => {
                let was_calm = last.is_some_and(|(_, end_ms)| *end_ms + CHECKPOINTED_MS < now_ms);
                self.tally.count("faults after a calm", was_calm.into());
                self.disturbances.push((now_ms, until_ms));
            }
        }
    }

    /// The last fault has not been over until now.
    pub fn prolong_disturbance(&mut self, now_ms: u64) {
        self.disturbances.last_mut().into_iter().for_each(|(_, end_ms)| *end_ms = now_ms);
    }

    pub fn publish(&mut self, sent: Sent) -> u64 {
        let published = self.tick();
        self.sent.push(Sent { published, ..sent });
        self.sent.len() as u64 - 1
    }

    /// The shard that took the message knew of no binding of this role's queue.
    pub fn hide(&mut self, role: Role, id: u64) {
        self.hidden.insert((role, id));
    }

    pub fn confirm(&mut self, id: u64, now_ms: u64) -> Result<(), Violation> {
        tracing::trace!(id, "confirmed");
        self.sent[id as usize].confirmed = Some(self.tick());
        self.newly_confirmed.push(id);
        self.tally.count("confirmed", 1);
        let published_ms = self.sent[id as usize].published_ms;
        self.check_prompt(now_ms - published_ms, || format!("the confirm of message {id}"))
    }

    fn check_prompt(&self, took_ms: u64, what: impl FnOnce() -> String) -> Result<(), Violation> {
        // Shards that are yet to start for the first time hold confirms up.
        let is_warm =
            self.subscriptions.get(&Role::Ordered).is_some_and(Subscription::is_established);
        Promise::Availability.unless(!(self.is_gentle && is_warm) || took_ms <= PROMPT_MS, || {
            format!("{} took {took_ms} ms", what())
        })
    }

    pub fn asked(&mut self, taker: Taker, request: &Request) {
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
        let subscription = self.subscriptions.entry(taker.role).or_default();
        let may_create =
            matches!(request, Request::DeclareQueue(_)) && !subscription.is_established();
        subscription.answered(request, moment);
        if let (Role::Watcher, Request::Consume { .. }) = (taker.role, request) {
            self.watchers.begin(taker.client);
        }
        if may_create { Ok(()) } else { self.check_prompt(took_ms, || format!("{request:?}")) }
    }

    pub fn deliver(&mut self, taker: Taker, id: u64, redelivered: bool) -> Result<(), Violation> {
        self.tally.count(if redelivered { "redelivered" } else { "delivered" }, 1);
        let sent = self
            .sent
            .get(id as usize)
            .ok_or_else(|| Promise::Delivery.broken(format!("nobody published message {id}")))?;
        if taker.role == Role::Watcher {
            return self.watchers.deliver(taker.client, id, sent);
        }
        let what = || format!("{:?} got message {id}, {sent:?},", taker.role);
        let subscription = self.subscriptions.entry(taker.role).or_default();
        let is_wanted = taker.role.topic().is_none_or(|topic| {
            topic == sent.topic && (!self.is_gentle || subscription.may_get(sent))
        });
        Promise::Delivery.unless(is_wanted, || format!("{} which it was not bound for", what()))?;

        // A redriven message is a new one, and a worker that does a job twice makes two results.
        let may_be_a_copy = matches!(taker.role, Role::Picky | Role::Reducer | Role::Results);
        let is_flagged_enough = subscription.note_flag(id, redelivered);
        match subscription.deliver(id) {
            // A whole group comes back as one, with the pieces that were not taken yet.
            None if self.is_gentle && redelivered && taker.role != Role::Reducer => {
                let detail =
                    format!("{} for the first time and flagged, though nothing failed", what());
                return Err(Promise::Resumption.broken(detail));
            }
            None if taker.role == Role::Ordered && !self.may_merge => {
                subscription.check_order(id, sent)?
            }
            None | Some(Repeat::Rejected) => {}
            Some(Repeat::Acked { .. } | Repeat::Held)
                if self.is_gentle && taker.role != Role::Reducer =>
            {
                return Err(
                    Promise::Delivery.broken(format!("{} twice, though nothing failed", what()))
                );
            }
            Some(_) if may_be_a_copy || self.has_namesakes => {}
            Some(Repeat::Acked { at_ms })
                if !self.has_old_volume
                    && self.disturbances.iter().all(|&(from_ms, until_ms)| {
                        until_ms < at_ms || at_ms + CHECKPOINTED_MS < from_ms
                    }) =>
            {
                return Err(Promise::Resumption.broken(format!(
                    "{} which was acked at {at_ms}, long before any fault",
                    what()
                )));
            }
            Some(_) if !self.has_one_home => {}
            Some(_) => {
                self.tally.count("repeats that had to be flagged", 1);
                Promise::Resumption
                    .unless(is_flagged_enough, || format!("{} twice, not flagged", what()))?;
            }
        }
        self.groups.deliver(taker, sent, self.is_gentle)
    }

    pub fn settle(&mut self, taker: Taker, id: u64, outcome: Outcome, now_ms: u64) {
        tracing::trace!(id, ?taker, ?outcome, "settled");
        self.subscriptions.entry(taker.role).or_default().settle(id, outcome, now_ms);
        self.groups.settle(taker, &self.sent[id as usize], outcome);
    }

    pub fn leave(&mut self, taker: Taker, held: impl Iterator<Item = u64>) {
        held.for_each(|id| self.settle(taker, id, Outcome::Requeue, 0));
        self.groups.leave(taker);
        self.watchers.end(taker.client);
    }
}
