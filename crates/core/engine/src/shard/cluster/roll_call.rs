//! Making sure that this shard is not out of date, before it deletes something for being unused.
//!
//! A shard that was paused or is cut off sees no use of a queue or an exchange, however much there
//! is. So it calls the roll first: it writes a record, waits for every peer that it can reach to
//! apply that, and applies in turn all that they had by then. Unlike a barrier, a roll call that
//! runs out of time has failed, and it counts only if few enough members are absent.

use std::{collections::BTreeMap, mem};

use topicmesh_proto::v1::Member;

use super::{barrier::Barrier, peers::Peer};
use crate::{Phase, Position, Refusal, RefusalKind, position::Vector, record::flags, shard::Shard};

/// How long the peers' answers can be trusted. It is shorter than the silence after which they take
/// this shard's queues over.
pub(crate) const FRESH_MS: u64 = 2000;
/// How long a conditional delete goes on calling the roll.
pub(crate) const DELETE_PATIENCE_MS: u64 = 20_000;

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
}

impl Shard {
    /// Asks for a roll call, unless it is plain that too few would answer.
    pub(crate) fn call_roll(&mut self, need: Need) -> Option<Ticket> {
        self.attendance().filter(|attendance| attendance.meets(need))?;
        (self.roll_calls.is_wanted, self.has_work) = (true, true);
        Some(Ticket(self.roll_calls.begun + 1))
    }

    /// Whether the ticket's roll call has just met [`Need::EveryCopy`].
    pub(crate) fn has_every_copy(&self, ticket: Ticket) -> bool {
        let is_fresh = |(ended, at_ms)| ticket <= ended && at_ms == self.now.steady_ms;
        self.roll_calls.fullest.is_some_and(is_fresh)
    }

    /// Who would answer a roll call now. `None` if that would not do for any [`Need`].
    pub(crate) fn attendance(&self) -> Option<Attendance> {
        let members = &self.members().members;
        let is_absent = |member: &Member| {
            *member != self.me && !self.peers.of(*member).is_some_and(Peer::is_serving)
        };
        let absent: Vec<_> = members.iter().copied().filter(is_absent).collect();
        // A member that is silent only to this shard has clients that may be using anything. One
        // that is silent to all may still have taken queues over, which the service would show.
        let may_be_at_work = |member: &Member| {
            self.peers.at(member.ordinal).is_none()
                && (self.is_linked(member.ordinal) || !self.registry.is_current)
        };
        let present = members.len() - absent.len();
        let counts = matches!(self.life.phase, Phase::Serving | Phase::Stopping)
            && self.is_member(self.me)
            && present > absent.len()
            && !absent.iter().any(may_be_at_work);
        // An evicted shard is no member, and can still have a copy.
        counts.then(|| Attendance { absent, has_every_copy: self.size() - present < self.copies() })
    }

    pub(crate) fn advance_roll_call(&mut self) {
        if self.roll_calls.open.is_none() && mem::take(&mut self.roll_calls.is_wanted) {
            self.begin_roll_call();
        }
        let Some(open) = &self.roll_calls.open else { return };
        let attendance = self.attendance().filter(|_| self.now.steady_ms < open.until_ms);
        if attendance.is_some() && !self.take_answers() {
            return;
        }
        let calls = &mut self.roll_calls;
        (calls.open, calls.ended) = (None, calls.begun);
        let roll = Roll { ticket: Ticket(calls.ended), attendance };
        if roll.meets(Need::EveryCopy) {
            calls.fullest = Some((roll.ticket, self.now.steady_ms));
        }
        self.answer_deleters(&roll);
        self.end_exchanges_after(&roll, |shard| shard.end_lapses(&roll));
        self.has_work = true;
    }

    fn begin_roll_call(&mut self) {
        self.seal();
        let record = self.next_position();
        if self.peers.greeted().next().is_some() {
            let seen = self.seen();
            self.write(flags::AWAITED, [seen]);
        }
        self.roll_calls.begun += 1;
        self.roll_calls.open = Some(Open {
            barrier: self.peers.barrier(),
            record,
            until_ms: self.now.steady_ms + FRESH_MS,
            answers: BTreeMap::new(),
        });
    }

    /// Gives whether every peer in reach has answered, and this shard has all that they had.
    fn take_answers(&mut self) -> bool {
        let Some(open) = &mut self.roll_calls.open else { return false };
        let mut is_complete = true;
        for peer in self.peers.greeted() {
            if !peer.has_answered(open.barrier) {
                is_complete = false;
            } else if peer.is_serving() {
                is_complete &= peer.applied.contains(open.record) && {
                    let had = open.answers.entry(peer.session);
                    self.tables.applied.covers(&had.or_insert_with(|| peer.applied.clone()).0)
                };
            }
        }
        is_complete
    }
}

/// For a conditional delete of a `queue` or an `exchange` that has run out of patience.
pub(crate) fn too_few_answer(kind: &str, name: &str) -> Refusal {
    RefusalKind::Unavailable.because(format!(
        "too few shards answer to tell whether {kind} '{name}' is empty or unused, so it was kept; \
         try again through another shard, or delete it without a condition"
    ))
}
