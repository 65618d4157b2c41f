//! Groups that stay with one consumer.
//!
//! A message whose group cannot take it now is parked with the group, so that it holds up no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Seat, lane::Lane, seats::Seats};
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
    holding: BTreeMap<Seat, GroupId>,
    clock: u64,
    crowded_until: u64,
}

type Place = (Option<Seat>, u64, GroupId);

#[derive(Debug, Default)]
struct Group {
    owner: Option<Seat>,
    unsettled: u64,
    /// How many of the unsettled wait out a backoff. The rest of the group waits with them.
    resting: u64,
    parked: Lane,
    place: Option<Place>,
    used: u64,
    /// How many pieces are settled for good, or were before a takeover.
    done: u64,
    size: Option<u64>,
}

impl Sticky {
    pub fn new(exclusive: bool) -> Self {
        Self { exclusive, ..Self::default() }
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

    /// Gives the consumer for a message that has reached the head of the queue, or parks it.
    pub fn place(&mut self, id: &[u8], position: Position, seats: &Seats) -> Option<Seat> {
        let id = self.enter(id);
        self.review(&id, seats);
        let group = &self.groups[&id];
        let seat = match group.owner {
            _ if !group.parked.is_empty() || group.resting > 0 => None,
            Some(owner) => Some(owner).filter(|&owner| seats.credit(owner) > 0),
            None => self.free_seat(seats),
        };
        if seat.is_none() {
            self.group(&id).parked.insert(position.span());
            self.review(&id, seats);
        }
        seat
    }

    /// A group with parked messages, and the consumer that can take them now.
    pub fn next_parked(
        &self,
        seats: &Seats,
        passed: &BTreeSet<GroupId>,
    ) -> Option<(GroupId, Seat)> {
        self.waiting.first()?;
        let first_of = |owner: Option<Seat>| {
            let places = self.waiting.range((owner, 0, GroupId::default())..);
            let mut ids = places.take_while(|place| place.0 == owner).map(|(_, _, id)| id);
            ids.find(|id| !passed.contains(*id)).cloned()
        };
        let owned = seats.open().find_map(|seat| Some((first_of(Some(seat))?, seat)));
        owned.or_else(|| Some((first_of(None)?, self.free_seat(seats)?)))
    }

    pub fn parked(&mut self, id: &GroupId) -> &mut Lane {
        &mut self.group(id).parked
    }

    pub fn unpark(&mut self, id: &GroupId, span: Span, seats: &Seats) {
        self.group(id).parked.remove(span);
        self.review(id, seats);
    }

    /// `resumed` says that an earlier home may have dealt with the pieces before this one.
    pub fn sent(&mut self, piece: &Piece<'_>, position: Position, seat: Seat, resumed: bool) {
        let id = self.enter(piece.group);
        let group = self.groups.get_mut(&id).expect("entered above");
        let sequence = piece.sequence.and_then(|sequence| u64::try_from(sequence).ok());
        if resumed && group.done + group.unsettled == 0 {
            group.done = sequence.unwrap_or(1).saturating_sub(1);
        }
        group.owner = Some(seat);
        group.unsettled += u64::from(self.unsettled.insert(position, id.clone()).is_none());
        let closes = piece.last || piece.sequence == Some(-1);
        let size = piece.size.filter(|&size| size > 0).map(i64::unsigned_abs);
        group.size = group.size.or(size).or(closes.then(|| sequence.unwrap_or(0)));
        if self.exclusive {
            self.holding.insert(seat, id);
        }
    }

    /// These have left the queue.
    pub fn settled(&mut self, span: Span, seats: &Seats) {
        for (_, id) in self.take_unsettled(span) {
            let group = self.group(&id);
            (group.unsettled, group.done) = (group.unsettled - 1, group.done + 1);
            self.review(&id, seats);
        }
    }

    /// These wait out a backoff, or with `false` no longer do.
    pub fn rest(&mut self, positions: &PositionSet, resting: bool, seats: &Seats) {
        let rows =
            positions.spans().flat_map(|span| self.unsettled.range(span.first()..span.past()));
        for id in rows.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            let group = self.group(&id);
            group.resting =
                if resting { group.resting + 1 } else { group.resting.saturating_sub(1) };
            self.review(&id, seats);
        }
    }

    /// Parks those that belong to a group, and leaves the rest.
    pub fn put_back(&mut self, positions: &mut PositionSet, seats: &Seats) {
        if self.unsettled.is_empty() {
            return;
        }
        for span in positions.spans().collect::<Vec<_>>() {
            for (position, id) in self.take_unsettled(span) {
                positions.remove(position.span());
                let group = self.group(&id);
                group.unsettled -= 1;
                group.parked.insert(position.span());
                self.review(&id, seats);
            }
        }
    }

    /// The seat is no longer in `seats`.
    pub fn detached(&mut self, seat: Seat, seats: &Seats) {
        self.holding.remove(&seat);
        let places = self.waiting.range((Some(seat), 0, GroupId::default())..);
        let places = places.take_while(|place| place.0 == Some(seat));
        for (_, _, id) in places.cloned().collect::<Vec<_>>() {
            self.review(&id, seats);
        }
    }

    /// Forgets every parked message.
    pub fn clear(&mut self, seats: &Seats) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.group(&id).parked.take();
            self.review(&id, seats);
        }
    }

    fn take_unsettled(&mut self, span: Span) -> Vec<(Position, GroupId)> {
        let taken: Vec<_> =
            self.unsettled.extract_if(span.first()..span.past(), |_, _| true).collect();
        self.clock += taken.len() as u64;
        taken
    }

    fn free_seat(&self, seats: &Seats) -> Option<Seat> {
        seats.open().find(|seat| !self.holding.contains_key(seat))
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
    fn review(&mut self, id: &GroupId, seats: &Seats) {
        let Some(group) = self.groups.get_mut(id) else { return };
        let has_ended =
            group.unsettled == 0 && group.size.is_some_and(|size| group.done >= size.max(1));
        let lets_go =
            |owner: &mut Seat| has_ended || group.unsettled == 0 && !seats.contains(*owner);
        if let Some(owner) = group.owner.take_if(lets_go)
            && self.holding.get(&owner) == Some(id)
        {
            self.holding.remove(&owner);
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
