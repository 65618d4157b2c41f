//! Message groups: whole ones come in one piece, and sticky and exclusive ones stay with one
//! consumer.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use topicmesh_engine::{ClientId, Outcome};

use super::{Promise, Sent, Taker, Topic, Violation, presence::Presence};
use crate::clients::roles::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    pub group: u64,
    pub sequence: i64,
    pub size: i64,
}

#[derive(Default)]
pub(crate) struct Groups {
    /// Pieces that any publisher may send, in any order.
    unpublished: Vec<Part>,
    last_group: u64,
    reducers: BTreeMap<ClientId, Reducing>,
    /// The groups that one reducer has acked every piece of.
    pub(super) reduced: BTreeSet<u64>,
    /// The groups that were redriven from the reducers' dead letters.
    pub(super) redriven: BTreeSet<u64>,
    /// For each sticky or exclusive group, who has unsettled pieces of it.
    holders: BTreeMap<u64, Vec<Holder>>,
    /// The last piece that each consumer of exclusive groups got, and when.
    open: BTreeMap<ClientId, (Part, u64)>,
    /// The exclusive groups whose last piece is confirmed. A fault can void any other, or double it.
    confirmed: BTreeSet<u64>,
    /// The numbers of each exclusive group that have been acked.
    acked: BTreeMap<u64, BTreeSet<i64>>,
}

/// There is one for each piece.
struct Holder {
    taker: Taker,
    since_ms: u64,
}

#[derive(Default)]
struct Reducing {
    last: Option<Part>,
    /// It has returned a piece, so the rest of that group may not come.
    has_failed: bool,
    last_acked: Option<Part>,
}

impl Part {
    fn follows(self, earlier: Option<Self>) -> bool {
        earlier == Some(Self { sequence: self.sequence - 1, ..self })
    }
}

impl Groups {
    pub fn next_piece(&mut self, random: &mut Rng) -> Part {
        if self.unpublished.len() < 6 {
            let group = self.next_group(random);
            self.unpublished.extend(group);
        }
        self.unpublished.swap_remove(random.usize(..self.unpublished.len()))
    }

    pub fn next_group(&mut self, random: &mut Rng) -> Vec<Part> {
        self.last_group += 1;
        let (group, size) = (self.last_group, random.i64(1..6));
        (1..=size).map(|sequence| Part { group, sequence, size }).collect()
    }

    pub(super) fn confirm(&mut self, sent: &Sent) {
        let last =
            sent.piece.filter(|part| sent.topic == Topic::Jobs && part.sequence == part.size);
        self.confirmed.extend(last.map(|part| part.group));
    }

    pub(super) fn deliver(
        &mut self,
        taker: Taker,
        sent: &Sent,
        is_gentle: bool,
        presence: &Presence,
        now_ms: u64,
    ) -> Result<(), Violation> {
        match (taker.role, sent.piece) {
            (Role::Reducer, Some(part)) => {
                let reducing = self.reducers.entry(taker.client).or_default();
                let last = reducing.last.replace(part);
                let may_begin =
                    reducing.has_failed || last.is_none_or(|last| last.sequence == last.size);
                reducing.has_failed &= part.sequence != 1;
                let is_again = is_gentle && self.reduced.contains(&part.group);
                Promise::Groups.unless(!is_again, || {
                    format!("{part:?} came again after its group was acked")
                })?;
                Promise::Groups
                    .unless(part.follows(last) || part.sequence == 1 && may_begin, || {
                        format!("{part:?} came after {last:?}")
                    })
            }
            (Role::Sticky, Some(part)) => self.hold(taker, part, presence, now_ms),
            (Role::Exclusive, Some(part)) => {
                let earlier = self.open.insert(taker.client, (part, now_ms));
                let earlier = earlier.filter(|it| presence.has_stayed(taker, it.1)).map(|it| it.0);
                let has_ended = |it: Part| {
                    self.acked.get(&it.group).is_some_and(|acked| acked.len() as i64 == it.size)
                        || !is_gentle && !self.confirmed.contains(&it.group)
                };
                let is_free = earlier.is_none_or(|it| it.group == part.group || has_ended(it));
                Promise::Groups.unless(is_free, || {
                    format!("{part:?} went to {taker:?} in the middle of {earlier:?}")
                })?;
                self.hold(taker, part, presence, now_ms)
            }
            _ => Ok(()),
        }
    }

    fn hold(
        &mut self,
        taker: Taker,
        part: Part,
        presence: &Presence,
        now_ms: u64,
    ) -> Result<(), Violation> {
        let holders = self.holders.entry(part.group).or_default();
        holders.push(Holder { taker, since_ms: now_ms });
        let rival = holders.iter().find(|it| presence.are_rivals(it.taker, taker, it.since_ms));
        rival.map_or(Ok(()), |Holder { taker: holder, .. }| {
            let detail = format!("{part:?} went to {taker:?} while {holder:?} had its group");
            Err(Promise::Groups.broken(detail))
        })
    }

    pub(super) fn settle(&mut self, taker: Taker, sent: &Sent, outcome: Outcome) {
        match (taker.role, sent.piece) {
            (Role::Reducer, Some(part)) => {
                let reducing = self.reducers.entry(taker.client).or_default();
                let goes_on = outcome == Outcome::Ack
                    && (part.sequence == 1 || part.follows(reducing.last_acked));
                reducing.last_acked = goes_on.then_some(part);
                reducing.has_failed |= outcome != Outcome::Ack;
                self.reduced.extend((goes_on && part.sequence == part.size).then_some(part.group));
            }
            (Role::Sticky | Role::Exclusive, Some(part)) => {
                let holders = self.holders.entry(part.group).or_default();
                let piece = holders.iter().position(|holder| holder.taker == taker);
                holders.remove(piece.expect("only what was delivered is settled"));
                if (taker.role, outcome) == (Role::Exclusive, Outcome::Ack) {
                    self.acked.entry(part.group).or_default().insert(part.sequence);
                }
            }
            _ => {}
        }
    }

    pub(super) fn leave(&mut self, taker: Taker) {
        self.reducers.remove(&taker.client);
        self.open.remove(&taker.client);
    }
}
