//! A queue's consumers as its home sees them, and whose turn it is.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

/// A consumer on any shard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seat {
    pub ordinal: u32,
    pub consumer: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Seats {
    all: BTreeMap<Seat, State>,
    /// Those with credit: the highest priority first, then whoever has waited longest.
    turns: BTreeSet<Turn>,
    clock: u64,
    /// The one seat that is served: the single active consumer, or a get while it lasts.
    only: Option<Seat>,
    single_active: bool,
    exclusive: Option<Seat>,
}

type Turn = (Reverse<i32>, u64, Seat);

#[derive(Debug)]
struct State {
    /// A whole group is sent on any credit, which can leave less than none.
    credit: i64,
    turn: Turn,
    seated: u64,
}

impl Seats {
    pub fn new(single_active: bool) -> Self {
        Self { single_active, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn contains(&self, seat: Seat) -> bool {
        self.all.contains_key(&seat)
    }

    pub fn on_shard(&self, ordinal: u32) -> Vec<Seat> {
        self.all.keys().copied().filter(|seat| seat.ordinal == ordinal).collect()
    }

    /// False if it clashes with an exclusive consumer.
    pub fn attach(&mut self, seat: Seat, exclusive: bool, priority: i32) -> bool {
        self.detach(seat);
        if self.exclusive.is_some() || exclusive && !self.all.is_empty() {
            return false;
        }
        self.exclusive = exclusive.then_some(seat);
        self.insert(seat, priority);
        self.choose_active();
        true
    }

    pub fn detach(&mut self, seat: Seat) -> bool {
        let Some(state) = self.all.remove(&seat) else { return false };
        self.turns.remove(&state.turn);
        self.exclusive.take_if(|exclusive| *exclusive == seat);
        self.only.take_if(|only| *only == seat);
        self.choose_active();
        true
    }

    /// Serves only this seat, with one message, until it is detached.
    pub fn begin_get(&mut self, seat: Seat) {
        self.insert(seat, 0);
        self.add_credit(seat, 1);
        self.only = Some(seat);
    }

    fn insert(&mut self, seat: Seat, priority: i32) {
        self.clock += 1;
        let turn = (Reverse(priority), self.clock, seat);
        self.all.insert(seat, State { credit: 0, turn, seated: self.clock });
    }

    fn choose_active(&mut self) {
        if self.single_active && self.only.is_none() {
            self.only =
                self.all.iter().min_by_key(|(_, state)| state.seated).map(|(&seat, _)| seat);
        }
    }

    pub fn add_credit(&mut self, seat: Seat, credit: u64) {
        if let Some(state) = self.all.get_mut(&seat) {
            state.credit = state.credit.saturating_add_unsigned(credit);
            if state.credit > 0 {
                self.turns.insert(state.turn);
            }
        }
    }

    pub fn drop_credit(&mut self, seat: Seat) {
        if let Some(state) = self.all.get_mut(&seat) {
            state.credit = 0;
            self.turns.remove(&state.turn);
        }
    }

    pub fn drop_all_credit(&mut self) {
        self.all.values_mut().for_each(|state| state.credit = 0);
        self.turns.clear();
    }

    /// Takes credit, and sends the seat to the back of the line.
    pub fn spend(&mut self, seat: Seat, count: u64) {
        let state = self.all.get_mut(&seat).expect("only a seated consumer is served");
        self.turns.remove(&state.turn);
        self.clock += 1;
        state.turn.1 = self.clock;
        state.credit = state.credit.saturating_sub_unsigned(count);
        if state.credit > 0 {
            self.turns.insert(state.turn);
        }
    }

    /// How many messages the seat may be sent now.
    pub fn credit(&self, seat: Seat) -> u64 {
        let served = self.all.get(&seat).filter(|_| self.only.is_none_or(|only| only == seat));
        served.map_or(0, |state| state.credit.max(0) as u64)
    }

    /// The seats that may be sent a message, in the order of their turns.
    pub fn open(&self) -> impl Iterator<Item = Seat> {
        let only = self.only.filter(|&seat| self.credit(seat) > 0);
        let all = self.only.is_none().then(|| self.turns.iter().map(|&(_, _, seat)| seat));
        only.into_iter().chain(all.into_iter().flatten())
    }
}
