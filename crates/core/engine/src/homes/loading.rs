//! One queue on its way from its checkpoint to a new home, and what earlier homes may have sent.

use std::{collections::BTreeMap, sync::Arc};

use super::reroute::Gain;
use crate::{
    Position,
    position::{PositionSet, Vector},
    queue::Inherited,
    tables::{QueueEntry, Saved, Tables},
    writers::Writers,
};

/// Whom a new home has heard from.
#[derive(Clone, Copy)]
pub(super) struct Heard {
    pub in_reach: InReach,
    /// So many shards have answered that it has every checkpoint which an earlier home saw stored.
    pub is_quorate: bool,
    /// The record with which it announced itself. Earlier homes sent nothing written after that.
    pub announcement: Position,
}

/// Which of the other members are in reach.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum InReach {
    All,
    /// Those that are not were last seen stopping in good order.
    SomeLeft,
    SomeMissing,
}

#[derive(Default)]
pub(super) struct Loading {
    pub settlements: BTreeMap<Position, PositionSet>,
    pub was_filling: bool,
    /// What the checkpoint names as pending.
    pending: PositionSet,
    /// What has been routed to the queue past the checkpoint's frontier.
    gained: PositionSet,
    /// What earlier homes may have sent, apart from the window.
    sent: PositionSet,
    /// How many of the gained of each origin the last home may have sent. `None` if anything at all.
    window: Option<u64>,
    pub announcement: Position,
    /// An earlier home crashed. It may have delivered any message written before this record was seen.
    maybe_sent_before: Option<Position>,
}

impl Loading {
    /// A queue as it was last checkpointed, and how far it had been routed then.
    pub fn of(entry: &QueueEntry, tables: &Tables, heard: Heard) -> (Arc<Vector>, Self) {
        let blank = Self { announcement: heard.announcement, ..Self::default() };
        let Some(saved) = tables.checkpoints.get(entry.id) else {
            return (Arc::default(), Self { window: heard.is_quorate.then_some(0), ..blank });
        };
        let maybe_sent_before = saved.state.maybe_sent_before.map(Into::into);
        let loading = Self { was_filling: saved.state.filling, maybe_sent_before, ..blank };
        if let Some(prior) = saved.prior(&tables.writers, &tables.applied) {
            return (prior.frontier.clone(), Self { pending: prior.pending.clone(), ..loading });
        }
        let (pending, sent) = (saved.pending.clone(), saved.sent.clone());
        let window = window(entry, saved, tables, heard);
        (saved.frontier(&tables.writers), Self { pending, sent, window, ..loading })
    }

    /// `is_late` says that the message is below the frontier, and comes by a binding that is not.
    pub fn gain(&mut self, position: Position, gain: &Gain, is_late: bool, writers: &Writers) {
        let may_have_been_sent = self
            .maybe_sent_before
            .is_some_and(|maybe_sent_before| !writers.had_seen(position, maybe_sent_before));
        if gain.may_repeat || may_have_been_sent || is_late && self.window != Some(0) {
            self.sent.insert(position.span());
        }
        if is_late { &mut self.pending } else { &mut self.gained }.insert(position.span());
    }

    pub fn finish(mut self, applied: &Vector) -> Inherited {
        self.pending.add_all(&self.gained);
        // What has not reached this shard is routed when it does.
        let pending = self.pending.within(applied);
        let maybe_sent_before =
            if self.window == Some(0) { self.maybe_sent_before } else { Some(self.announcement) };
        let Some(window) = self.window else {
            return Inherited { sent: pending.clone(), pending, maybe_sent_before };
        };
        self.sent.add_all(&self.gained.lowest(window));
        Inherited { pending, sent: self.sent, maybe_sent_before }
    }
}

/// The checkpoint's window, unless some home may have gone by a later one.
fn window(entry: &QueueEntry, saved: &Saved, tables: &Tables, heard: Heard) -> Option<u64> {
    // Another home may have sent more: one in between, one that we have not heard of, or the same
    // one after a restart.
    let was_handed_over = saved.handover.is_some()
        && match heard.in_reach {
            InReach::All => entry.epoch == saved.epoch || entry.epoch == saved.epoch + 1,
            InReach::SomeLeft => entry.epoch == saved.epoch + 1,
            InReach::SomeMissing => false,
        };
    let is_damaged = tables.writers.get(saved.origin).is_some_and(|writer| writer.has_lost_records);
    let window = match was_handed_over {
        true => Some(0),
        false => saved.window.filter(|_| heard.is_quorate && !is_damaged),
    };
    window.filter(|_| tables.applied.covers(&saved.frontier(&tables.writers).0))
}
