//! Groups that stay with one consumer.
//!
//! A message whose group cannot take it now is parked with the group, so that it holds up no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use topicmesh_proto::peer::{OpenGroup, Run};

use super::{ConsumerRef, lane::Lane, roster::Roster};
use crate::{
    Piece, Position,
    position::{PositionSet, Span},
};

/// Past this many, the idle groups that were used least recently lose their consumer.
const MAX_GROUPS: usize = 200_000;

pub(super) type GroupId = Arc<[u8]>;

#[derive(Debug, Default)]
pub(super) struct Sticky {
    /// A consumer has one open group at a time.
    exclusive: bool,
    groups: BTreeMap<GroupId, Group>,
    /// The group of each message that is with a consumer, or waits out a backoff.
    unsettled: BTreeMap<Position, GroupId>,
    /// The groups that have parked messages to send, by consumer and then by age.
    waiting: BTreeSet<Place>,
    /// With `exclusive`, each consumer's group.
    holding: BTreeMap<ConsumerRef, GroupId>,
    /// Those of `holding` that rest only on the consumer's word, and until when. Another may have
    /// finished the group while the consumer was out of reach.
    unproven: BTreeMap<ConsumerRef, u64>,
    clock: u64,
    crowded_until: u64,
}

type Place = (Option<ConsumerRef>, u64, GroupId);

#[derive(Debug, Default)]
struct Group {
    owner: Option<ConsumerRef>,
    unsettled: u64,
    /// How many of the unsettled wait out a backoff. The rest of the group waits with them.
    resting: u64,
    parked: Lane,
    place: Option<Place>,
    used: u64,
    /// How many pieces are settled for good, or were before a takeover.
    done: u64,
    size: Option<u64>,
    /// Its owner has said that it began under an earlier home.
    is_resumed: bool,
}

impl Sticky {
    pub fn new(exclusive: bool) -> Self {
        Self { exclusive, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Whether a message of this group can be placed. Makes room if it can.
    pub fn admits(&mut self, id: &[u8]) -> bool {
        if self.groups.len() >= MAX_GROUPS && self.clock >= self.crowded_until {
            let recent = self.clock.saturating_sub(MAX_GROUPS as u64 / 2);
            let holding = &self.holding;
            self.groups.retain(|id, group| {
                let is_held = group.owner.is_some_and(|owner| holding.get(&owner) == Some(id));
                is_held || group.used > recent || group.unsettled > 0 || !group.parked.is_empty()
            });
            self.crowded_until = self.clock + 1000;
        }
        self.groups.len() < MAX_GROUPS || self.groups.contains_key(id)
    }

    /// Gives the consumer for a message that has reached the head of the queue, or that the
    /// `finder`'s selector has found; or parks it. `wants` says whether a consumer's selector lets
    /// it have this one.
    pub fn place(
        &mut self,
        id: &[u8],
        position: Position,
        finder: Option<ConsumerRef>,
        wants: impl Fn(ConsumerRef) -> bool,
        roster: &Roster,
    ) -> Option<ConsumerRef> {
        let id = self.enter(id);
        self.review(&id, roster);
        let group = &self.groups[&id];
        let consumer = match group.owner {
            _ if !group.parked.is_empty() || group.resting > 0 => None,
            Some(owner) if wants(owner) => Some(owner).filter(|&owner| roster.credit(owner) > 0),
            Some(_) if group.unsettled > 0 => None,
            _ => finder.or_else(|| self.free_consumer(roster)),
        };
        if consumer.is_none() {
            self.group(&id).parked.insert(position.span());
            self.review(&id, roster);
        }
        consumer
    }

    /// A group with parked messages, and the consumer that can take them now.
    pub fn next_parked(
        &self,
        roster: &Roster,
        passed: &BTreeSet<GroupId>,
    ) -> Option<(GroupId, ConsumerRef)> {
        self.waiting.first()?;
        let first_of = |owner| self.waiting_for(owner).find(|id| !passed.contains(*id)).cloned();
        let owned = roster.open().find_map(|consumer| Some((first_of(Some(consumer))?, consumer)));
        owned.or_else(|| Some((first_of(None)?, self.free_consumer(roster)?)))
    }

    /// The groups with parked messages that are this consumer's, or with `None` nobody's, oldest
    /// first.
    pub fn waiting_for(&self, owner: Option<ConsumerRef>) -> impl Iterator<Item = &GroupId> {
        let places = self.waiting.range((owner, 0, GroupId::default())..);
        places.take_while(move |place| place.0 == owner).map(|(_, _, id)| id)
    }

    /// Its owner's selector refuses the group's next message, so another may have it once all are
    /// settled.
    pub fn release(&mut self, id: &GroupId, roster: &Roster) {
        let group = self.group(id);
        if group.unsettled == 0 {
            group.owner = None;
            self.review(id, roster);
        }
    }

    pub fn parked(&mut self, id: &GroupId) -> &mut Lane {
        &mut self.group(id).parked
    }

    pub fn unpark(&mut self, id: &GroupId, span: Span, roster: &Roster) {
        self.group(id).parked.remove(span);
        self.review(id, roster);
    }

    /// `resumed` says that an earlier home may have dealt with the pieces before this one. Gives
    /// what the consumer is to know of the group's progress.
    pub fn sent(
        &mut self,
        piece: &Piece<'_>,
        position: Position,
        consumer: ConsumerRef,
        resumed: bool,
    ) -> Run {
        let id = self.enter(piece.group);
        let group = self.groups.get_mut(&id).expect("entered above");
        let sequence = piece.sequence.and_then(|sequence| u64::try_from(sequence).ok());
        if (resumed || group.is_resumed) && group.done + group.unsettled == 0 {
            group.done = sequence.unwrap_or(1).saturating_sub(1);
        }
        (group.owner, group.is_resumed) = (Some(consumer), false);
        group.unsettled += u64::from(self.unsettled.insert(position, id.clone()).is_none());
        group.size = group.size.or(piece.group_size());
        if self.exclusive {
            self.holding.insert(consumer, id);
            self.unproven.remove(&consumer);
        }
        let sent = group.done + group.unsettled;
        let group_goes_on = group.size.is_none_or(|size| sent < size);
        Run { group_goes_on, group_sent: if self.exclusive { sent } else { 0 }, ..Run::default() }
    }

    /// Leaves with a consumer the groups that it says it is in the middle of.
    pub fn resume(
        &mut self,
        consumer: ConsumerRef,
        open: &[OpenGroup],
        pending: &PositionSet,
        until_ms: u64,
        roster: &Roster,
    ) {
        for &OpenGroup { ref id, size, sent, ref unacked } in open {
            if !(roster.contains(consumer) && self.admits(id)) {
                return;
            }
            let id = self.enter(id);
            let group = self.group(&id);
            // Consumer 0 stands for those that have returned pieces while there was no home.
            if group.owner.is_some_and(|owner| owner != consumer && owner.id != 0) {
                continue;
            }
            group.is_resumed |= group.owner.replace(consumer).is_none() && sent == 0;
            group.size = group.size.or(size);
            if sent > 0 {
                let undone: u64 = unacked.iter().map(|&span| pending.count(span.into())).sum();
                group.done = sent.saturating_sub(group.unsettled.max(undone));
            }
            if self.exclusive && !self.holding.contains_key(&consumer) {
                self.holding.insert(consumer, id.clone());
                self.unproven.insert(consumer, until_ms);
            }
            self.review(&id, roster);
        }
    }

    /// Lets consumers have another group if nothing has come of the one that they resumed.
    pub fn end_unproven(&mut self, now_ms: u64) {
        for (consumer, _) in self.unproven.extract_if(.., |_, until_ms| *until_ms <= now_ms) {
            self.holding.remove(&consumer);
        }
    }

    pub fn deadline(&self) -> Option<u64> {
        self.unproven.values().copied().min()
    }

    /// A piece has left the queue without being with a consumer. A group that has an owner must
    /// still end, or that might get no other.
    pub fn skipped(&mut self, piece: &Piece<'_>, position: Position, roster: &Roster) {
        if self.groups.contains_key(piece.group) || self.exclusive && self.admits(piece.group) {
            let id = self.enter(piece.group);
            let group = self.group(&id);
            group.parked.remove(position.span());
            (group.done, group.size) = (group.done + 1, group.size.or(piece.group_size()));
            self.review(&id, roster);
        }
    }

    /// These have left the queue.
    pub fn settled(&mut self, span: Span, roster: &Roster) {
        for (_, id) in self.take_unsettled(span) {
            let group = self.group(&id);
            (group.unsettled, group.done) = (group.unsettled - 1, group.done + 1);
            self.review(&id, roster);
        }
    }

    /// These wait out a backoff, or with `false` no longer do.
    pub fn rest(&mut self, positions: &PositionSet, resting: bool, roster: &Roster) {
        let rows =
            positions.spans().flat_map(|span| self.unsettled.range(span.first()..span.past()));
        for id in rows.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            let group = self.group(&id);
            group.resting =
                if resting { group.resting + 1 } else { group.resting.saturating_sub(1) };
            self.review(&id, roster);
        }
    }

    /// Parks and gives those that belong to a group, and leaves the rest.
    pub fn put_back(&mut self, positions: &mut PositionSet, roster: &Roster) -> PositionSet {
        let mut parked = PositionSet::default();
        if self.unsettled.is_empty() {
            return parked;
        }
        for span in positions.spans().collect::<Vec<_>>() {
            for (position, id) in self.take_unsettled(span) {
                positions.remove(position.span());
                let group = self.group(&id);
                group.unsettled -= 1;
                group.parked.insert(position.span());
                parked.insert(position.span());
                self.review(&id, roster);
            }
        }
        parked
    }

    /// The consumer is no longer in the roster.
    pub fn detached(&mut self, consumer: ConsumerRef, roster: &Roster) {
        self.holding.remove(&consumer);
        self.unproven.remove(&consumer);
        for id in self.waiting_for(Some(consumer)).cloned().collect::<Vec<_>>() {
            self.review(&id, roster);
        }
    }

    pub fn parked_lanes(&self) -> impl Iterator<Item = &Lane> {
        self.groups.values().map(|group| &group.parked).filter(|lane| !lane.is_empty())
    }

    /// Forgets every parked message.
    pub fn clear(&mut self, roster: &Roster) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.group(&id).parked.take();
            self.review(&id, roster);
        }
    }

    fn take_unsettled(&mut self, span: Span) -> Vec<(Position, GroupId)> {
        let taken: Vec<_> =
            self.unsettled.extract_if(span.first()..span.past(), |_, _| true).collect();
        self.clock += taken.len() as u64;
        taken
    }

    fn free_consumer(&self, roster: &Roster) -> Option<ConsumerRef> {
        roster.open().find(|consumer| !self.holding.contains_key(consumer))
    }

    fn enter(&mut self, id: &[u8]) -> GroupId {
        let id = self.groups.get_key_value(id).map_or_else(|| id.into(), |(id, _)| id.clone());
        self.clock += 1;
        self.groups.entry(id.clone()).or_default().used = self.clock;
        id
    }

    fn group(&mut self, id: &GroupId) -> &mut Group {
        self.groups.entry(id.clone()).or_default()
    }

    /// Brings a group's owner, and its place in `waiting`, in line with the rest of it.
    fn review(&mut self, id: &GroupId, roster: &Roster) {
        let Some(group) = self.groups.get_mut(id) else { return };
        let has_ended =
            group.unsettled == 0 && group.size.is_some_and(|size| group.done >= size.max(1));
        let lets_go =
            |owner: &mut ConsumerRef| has_ended || group.unsettled == 0 && !roster.contains(*owner);
        if let Some(owner) = group.owner.take_if(lets_go)
            && self.holding.get(&owner) == Some(id)
        {
            self.holding.remove(&owner);
            self.unproven.remove(&owner);
        }
        if has_ended {
            (group.done, group.size) = (0, None);
        }
        let since = group.place.take().map_or(self.clock, |place| {
            self.waiting.remove(&place);
            place.1
        });
        if !group.parked.is_empty() && group.resting == 0 {
            self.waiting.insert(group.place.insert((group.owner, since, id.clone())).clone());
        } else if has_ended {
            self.groups.remove(id);
        }
    }
}
