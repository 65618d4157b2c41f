//! What one durable queue is owed, and what it has had.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_engine::{Outcome, Request};

use super::Sent;

#[derive(Default)]
pub(super) struct Subscription {
    /// From the answer to a bind until an unbind is asked for.
    surely_bound: Vec<(u64, u64)>,
    /// From when a bind is asked for until the answer to an unbind.
    maybe_bound: Vec<(u64, u64)>,
    /// An unbind has had no answer, so the leader may have it, and nobody else.
    may_be_unbound: bool,
    deliveries: BTreeMap<u64, Repeat>,
    /// How often each message has been acked.
    acks: BTreeMap<u64, u32>,
    /// The messages that have come without the `redelivered` flag.
    unflagged: BTreeSet<u64>,
}

/// What last became of a message that was delivered.
#[derive(Clone, Copy, Debug)]
pub(super) enum Repeat {
    Held,
    Acked { at_ms: u64 },
    Requeued,
    Rejected,
}

fn open(periods: &mut Vec<(u64, u64)>, moment: u64) {
    if periods.last().is_none_or(|&(_, until)| until != u64::MAX) {
        periods.push((moment, u64::MAX));
    }
}

fn close(periods: &mut [(u64, u64)], moment: u64) {
    if let Some((_, until)) = periods.last_mut() {
        *until = moment.min(*until);
    }
}

impl Subscription {
    pub fn asked(&mut self, request: &Request, moment: u64) {
        match request {
            Request::Bind(_) => open(&mut self.maybe_bound, moment),
            Request::Unbind(_) => {
                close(&mut self.surely_bound, moment);
                self.may_be_unbound = true;
            }
            _ => {}
        }
    }

    /// Without the leader, nobody can tell whether an unanswered unbind is yet to take effect.
    pub fn answered(&mut self, request: &Request, moment: u64, has_leader: bool) {
        match request {
            Request::Bind(_) if has_leader || !self.may_be_unbound => {
                open(&mut self.surely_bound, moment)
            }
            Request::Unbind(_) => close(&mut self.maybe_bound, moment),
            _ => return,
        }
        self.may_be_unbound = false;
    }

    pub fn is_bound(&self) -> bool {
        self.surely_bound.last().is_some_and(|&(_, until)| until == u64::MAX)
    }

    /// A message that is never confirmed may take its place at any later time.
    pub fn was_bound_for(&self, sent: &Sent) -> bool {
        let placed = sent.confirmed.unwrap_or(u64::MAX);
        self.surely_bound.iter().any(|&(from, until)| from < sent.published && placed <= until)
    }

    pub fn may_get(&self, sent: &Sent) -> bool {
        let placed = sent.confirmed.filter(|_| sent.unconfirmed_copies == 0).unwrap_or(u64::MAX);
        self.maybe_bound.iter().any(|&(from, until)| from < placed && sent.published < until)
    }

    pub fn deliver(&mut self, id: u64) -> Option<Repeat> {
        self.deliveries.insert(id, Repeat::Held)
    }

    /// False if this is the message's second delivery without the flag.
    pub fn note_flag(&mut self, id: u64, redelivered: bool) -> bool {
        redelivered || self.unflagged.insert(id)
    }

    pub fn settle(&mut self, id: u64, outcome: Outcome, at_ms: u64) {
        let fate = match outcome {
            Outcome::Ack => Repeat::Acked { at_ms },
            Outcome::Reject => Repeat::Rejected,
            Outcome::Requeue | Outcome::Release => Repeat::Requeued,
        };
        self.deliveries.insert(id, fate);
        *self.acks.entry(id).or_default() += u32::from(outcome == Outcome::Ack);
    }

    pub fn acks(&self, id: u64) -> u32 {
        self.acks.get(&id).copied().unwrap_or(0)
    }

    pub fn fate(&self, id: u64) -> Option<Repeat> {
        self.deliveries.get(&id).copied()
    }
}
