//! Message groups: whole ones come in one piece, and sticky ones stay with one consumer.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use topicmesh_engine::{ClientId, Outcome};

use super::{Promise, Sent, Taker, Violation};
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
    /// For each sticky group, who has unsettled pieces of it, and how many.
    holders: BTreeMap<u64, (ClientId, u32)>,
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
            self.last_group += 1;
            let (group, size) = (self.last_group, random.i64(1..6));
            self.unpublished.extend((1..=size).map(|sequence| Part { group, sequence, size }));
        }
        self.unpublished.swap_remove(random.usize(..self.unpublished.len()))
    }

    pub(super) fn deliver(
        &mut self,
        taker: Taker,
        sent: &Sent,
        is_gentle: bool,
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
            (Role::Sticky, Some(part)) if is_gentle => {
                let (holder, count) = self.holders.entry(part.group).or_insert((taker.client, 0));
                *count += 1;
                Promise::Groups.unless(*holder == taker.client, || {
                    format!("{part:?} went to {taker:?} while {holder:?} had its group")
                })
            }
            _ => Ok(()),
        }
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
            (Role::Sticky, Some(part)) => {
                self.holders.entry(part.group).and_modify(|(_, count)| *count -= 1);
                self.holders.retain(|_, (_, count)| *count > 0);
            }
            _ => {}
        }
    }

    pub(super) fn leave(&mut self, taker: Taker) {
        self.reducers.remove(&taker.client);
    }
}
