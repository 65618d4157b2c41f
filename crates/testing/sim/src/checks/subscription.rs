//! What one durable queue is owed, and what it has had.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_engine::{ClientId, Outcome, Request};

use super::{Promise, Sent, Violation};

#[derive(Default)]
pub(super) struct Subscription {
    /// From the answer to a bind until an unbind is asked for.
    surely_bound: Vec<(u64, u64)>,

    /// From when a bind is asked for until the answer to an unbind.
    maybe_bound: Vec<(u64, u64)>,
    has_consumed: bool,
    deliveries: BTreeMap<u64, Repeat>,
    acked: BTreeSet<u64>,
    /// The messages that have come without the `redelivered` flag.
    unflagged: BTreeSet<u64>,
    /// The last first delivery from each publisher's channel.
    latest: BTreeMap<ClientId, u64>,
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
            Request::Unbind(_) => close(&mut self.surely_bound, moment),
            _ => {}
        }
    }

    pub fn answered(&mut self, request: &Request, moment: u64) {
        match request {
            Request::Bind(_) => open(&mut self.surely_bound, moment),
            Request::Unbind(_) => close(&mut self.maybe_bound, moment),
            Request::Consume { .. } => self.has_consumed = true,
            _ => {}
        }
    }

    pub fn is_established(&self) -> bool {
        self.has_consumed
    }

    pub fn is_owed(&self, sent: &Sent) -> bool {
        let covers =
            |confirmed, &(from, until): &(u64, u64)| from < sent.published && confirmed < until;
        sent.confirmed.is_some_and(|confirmed| {
            self.surely_bound.iter().any(|period| covers(confirmed, period))
        })
    }

    pub fn may_get(&self, sent: &Sent) -> bool {
        self.maybe_bound.iter().any(|&(from, until)| {
            from < sent.confirmed.unwrap_or(u64::MAX) && sent.published < until
        })
    }

    pub fn deliver(&mut self, id: u64) -> Option<Repeat> {
        self.deliveries.insert(id, Repeat::Held)
    }

    /// False if this is the message's second delivery without the flag.
    pub fn note_flag(&mut self, id: u64, redelivered: bool) -> bool {
        redelivered || self.unflagged.insert(id)
    }

    pub fn check_order(&mut self, id: u64, sent: &Sent) -> Result<(), Violation> {
        let earlier = self
            .latest
            .insert(sent.channel, id)
            .filter(|&latest| latest > id && self.is_owed(sent));
        earlier.map_or(Ok(()), |latest| {
            Err(Promise::Order.broken(format!("message {id}, {sent:?}, came after {latest}")))
        })
    }

    pub fn settle(&mut self, id: u64, outcome: Outcome, at_ms: u64) {
        let fate = match outcome {
            Outcome::Ack => Repeat::Acked { at_ms },
            Outcome::Reject => Repeat::Rejected,
            Outcome::Requeue | Outcome::Release => Repeat::Requeued,
        };
        self.deliveries.insert(id, fate);
        self.acked.extend((outcome == Outcome::Ack).then_some(id));
    }

    pub fn has_acked(&self, id: u64) -> bool {
        self.acked.contains(&id)
    }

    pub fn fate(&self, id: u64) -> Option<Repeat> {
        self.deliveries.get(&id).copied()
    }
}
