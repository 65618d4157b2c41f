//! Making sure that this shard is not out of date, before it deletes something for being unused.
//!
//! A shard that was paused or is cut off sees no use of a queue or an exchange, however much there
//! is. So it calls the roll first: it writes a record, waits for every peer that it can reach to
//! apply that, and applies in turn all that they had by then. Unlike a barrier, a roll call that
//! runs out of time has failed, and it counts only if few enough members are absent.

use std::{collections::BTreeMap, mem};

use topicmesh_proto::v1::Member;

use super::{Barrier, Cluster, Peers};
use crate::{Now, Phase, Position, position::Vector, record::flags, store::Store};

/// How long the peers' answers can be trusted. It is shorter than the silence after which they take
/// this shard's queues over.
pub(crate) const FRESH_MS: u64 = 2000;

/// Who must answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// Most of the members. The rest are taken for dead, and their clients for gone.
    Majority,
    /// Also so many that one of them has any given confirmed message or binding.
    EveryCopy,
}

/// Stands for the first roll call that begins after it was given out, and for any later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

/// One roll call is open at a time, and is shared by all who hold a ticket for it.
#[derive(Default)]
pub(crate) struct RollCalls {
    begun: u64,
    ended: u64,
    is_wanted: bool,
    open: Option<Open>,
    /// The last one that met [`Need::EveryCopy`], and when it ended.
    fullest: Option<(Ticket, u64)>,
}

struct Open {
    barrier: Barrier,
    /// The record that the peers must apply. It also shows that a deletion would reach them.
    record: Position,
    until_ms: u64,
    /// What each peer had applied when it answered, by session.
    answers: BTreeMap<u64, Vector>,
}

/// The members that are in touch, when they are a majority.
pub(crate) struct Attendance {
    pub absent: Vec<Member>,
    has_every_copy: bool,
}

/// A roll call that has ended. It holds only in the turn in which it did.
pub(crate) struct Roll {
    ticket: Ticket,
    /// `None` if it failed.
    pub attendance: Option<Attendance>,
}

impl Attendance {
    pub fn meets(&self, need: Need) -> bool {
        need == Need::Majority || self.has_every_copy
    }
}

impl Roll {
    pub fn is_for(&self, ticket: Ticket) -> bool {
        ticket <= self.ticket
    }

    pub fn meets(&self, need: Need) -> bool {
        self.attendance.as_ref().is_some_and(|attendance| attendance.meets(need))
    }
}

impl RollCalls {
    pub fn has_ended(&self, ticket: Ticket) -> bool {
        ticket.0 <= self.ended
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_none() && !self.is_wanted
    }

    pub fn has_work(&self) -> bool {
        self.open.is_none() && self.is_wanted
    }

    /// Whether the ticket's roll call has met [`Need::EveryCopy`] at this very moment.
    pub fn has_every_copy(&self, ticket: Ticket, now: Now) -> bool {
        self.fullest.is_some_and(|(ended, at_ms)| ticket <= ended && at_ms == now.steady_ms)
    }

    fn begin(&mut self, store: &mut Store, peers: &mut Peers, now: Now) {
        let record = match peers.greeted().next() {
            Some(_) => store.write_seen(flags::AWAITED, []),
            None => store.next_position(),
        };
        let (barrier, until_ms) = (peers.barrier(), now.steady_ms + FRESH_MS);
        self.begun += 1;
        self.open = Some(Open { barrier, record, until_ms, answers: BTreeMap::new() });
    }

    fn end(&mut self, attendance: Option<Attendance>, now: Now) -> Roll {
        (self.open, self.ended) = (None, self.begun);
        let roll = Roll { ticket: Ticket(self.ended), attendance };
        if roll.meets(Need::EveryCopy) {
            self.fullest = Some((roll.ticket, now.steady_ms));
        }
        roll
    }
}

impl Open {
    /// Gives whether every peer in reach has answered, and this shard has all that they had.
    fn take_answers(&mut self, peers: &Peers, applied: &Vector) -> bool {
        let mut is_complete = true;
        for peer in peers.greeted() {
            if !peer.has_answered(self.barrier) {
                is_complete = false;
            } else if peer.is_serving() {
                is_complete &= peer.applied.contains(self.record) && {
                    let had = self.answers.entry(peer.session);
                    applied.covers(&had.or_insert_with(|| peer.applied.clone()).0)
                };
            }
        }
        is_complete
    }
}

impl Cluster {
    /// Asks for a roll call, unless it is plain that too few would answer.
    pub fn call_roll(&mut self, need: Need) -> Option<Ticket> {
        self.attendance().filter(|attendance| attendance.meets(need))?;
        self.roll_calls.is_wanted = true;
        Some(Ticket(self.roll_calls.begun + 1))
    }

    /// Who would answer a roll call now. `None` if that would not do for any [`Need`].
    pub fn attendance(&self) -> Option<Attendance> {
        let membership = self.membership();
        let is_absent = |&member: &Member| member != self.me && !membership.serves(member);
        let absent: Vec<_> = membership.all().filter(is_absent).collect();
        // A member that is silent only to this shard has clients that may be using anything. One
        // that is silent to all may still have taken queues over, which the service would show.
        let may_be_at_work = |member: &Member| {
            self.peers.at(member.ordinal).is_none()
                && (self.is_linked(member.ordinal) || !self.registry.is_current())
        };
        let present = membership.all().count() - absent.len();
        let counts = matches!(self.phase, Phase::Serving | Phase::Stopping)
            && self.is_member()
            && present > absent.len()
            && !absent.iter().any(may_be_at_work);
        // An evicted shard is no member, and can still have a copy.
        let has_every_copy = membership.size() - present < membership.copies();
        counts.then_some(Attendance { absent, has_every_copy })
    }

    /// Begins the roll call that is wanted, and gives the one that has ended.
    pub fn advance_roll_call(&mut self, store: &mut Store) -> Option<Roll> {
        if self.roll_calls.open.is_none() && mem::take(&mut self.roll_calls.is_wanted) {
            self.roll_calls.begin(store, &mut self.peers, self.now);
        }
        let is_in_time = self.now.steady_ms < self.roll_calls.open.as_ref()?.until_ms;
        let attendance = self.attendance().filter(|_| is_in_time);
        let open = self.roll_calls.open.as_mut()?;
        let is_over =
            attendance.is_none() || open.take_answers(&self.peers, &store.tables().applied);
        is_over.then(|| self.roll_calls.end(attendance, self.now))
    }
}
