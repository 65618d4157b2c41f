//! A queue's consumers as its home sees them, and whose turn it is.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use topicmesh_proto::peer::Attach;

use crate::{
    position::{PositionSet, Span},
    rules::Rules,
};

/// Names a consumer on any shard: that shard's ordinal, and the id that it gave the consumer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConsumerRef {
    pub ordinal: u32,
    pub id: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Roster {
    all: BTreeMap<ConsumerRef, State>,
    /// Those with credit: the highest priority first, then whoever has waited longest.
    turns: BTreeSet<Turn>,
    clock: u64,
    last_rank: u64,
    /// The one consumer that is served while a get lasts.
    getter: Option<ConsumerRef>,
    exclusive: Option<ConsumerRef>,
    single_active: Option<SingleActive>,
}

type Turn = (Reverse<i32>, u64, ConsumerRef);

#[derive(Debug)]
struct State {
    /// A whole group is sent on any credit, which can leave less than none.
    credit: i64,
    turn: Turn,
    rank: u64,
    /// It has a selector, so it takes no turn at the head of the queue.
    is_picky: bool,
}

#[derive(Debug, Default)]
struct SingleActive {
    /// A consumer of higher priority takes over, as on RabbitMQ's quorum queues.
    heeds_priority: bool,
    /// All the consumers, by priority if that is heeded, and then by rank.
    line: BTreeSet<Turn>,
    active: Option<ConsumerRef>,
    /// What the active one was sent and may still hold, if priority is heeded.
    held: PositionSet,
    /// It is sent no more, and gives way once it holds nothing.
    is_outranked: bool,
}

impl SingleActive {
    fn place(&self, consumer: ConsumerRef, state: &State) -> Turn {
        (if self.heeds_priority { state.turn.0 } else { Reverse(0) }, state.rank, consumer)
    }
}

impl Roster {
    pub fn new(rules: &Rules) -> Self {
        let single_active = SingleActive { heeds_priority: rules.is_quorum, ..Default::default() };
        Self { single_active: rules.single_active.then_some(single_active), ..Self::default() }
    }

    /// Whether one consumer gets everything, and so can count on the order.
    pub fn keeps_order(&self) -> bool {
        self.single_active.is_some() || self.exclusive.is_some()
    }

    /// The consumer that shares the queue with no other.
    pub fn sole(&self) -> Option<ConsumerRef> {
        match &self.single_active {
            Some(single) => single.active.or(single.line.first().map(|&(_, _, first)| first)),
            None => self.all.keys().next().copied().filter(|_| self.all.len() == 1),
        }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn contains(&self, consumer: ConsumerRef) -> bool {
        self.all.contains_key(&consumer)
    }

    pub fn on_shard(&self, ordinal: u32) -> Vec<ConsumerRef> {
        self.all.keys().copied().filter(|consumer| consumer.ordinal == ordinal).collect()
    }

    /// Gives the consumer's rank, or `None` if it clashes with an exclusive consumer.
    pub fn attach(&mut self, consumer: ConsumerRef, attach: &Attach) -> Option<u64> {
        self.detach(consumer);
        if self.exclusive.is_some() || attach.exclusive && !self.all.is_empty() {
            return None;
        }
        self.exclusive = attach.exclusive.then_some(consumer);
        let rank = if attach.rank == 0 { self.last_rank + 1 } else { attach.rank };
        self.last_rank = self.last_rank.max(rank);
        self.insert(consumer, attach.priority, rank, attach.selector.is_some());
        if let Some(single) = &mut self.single_active {
            single.line.insert(single.place(consumer, &self.all[&consumer]));
        }
        Some(rank)
    }

    pub fn detach(&mut self, consumer: ConsumerRef) -> bool {
        let Some(state) = self.all.remove(&consumer) else { return false };
        self.turns.remove(&state.turn);
        self.exclusive.take_if(|exclusive| *exclusive == consumer);
        self.getter.take_if(|getter| *getter == consumer);
        if let Some(single) = &mut self.single_active {
            single.line.remove(&single.place(consumer, &state));
            single.active.take_if(|active| *active == consumer);
        }
        true
    }

    /// The consumer holds these from an earlier home, so it was the active one there.
    pub fn resume(&mut self, consumer: ConsumerRef, held: &PositionSet) {
        if let Some(single) = self.single_active.as_mut().filter(|single| single.active.is_none())
            && self.all.contains_key(&consumer)
        {
            (single.active, single.held) = (Some(consumer), held.clone());
        }
    }

    /// Serves only this consumer, until it is detached.
    pub fn begin_get(&mut self, consumer: ConsumerRef, credit: u64) {
        self.insert(consumer, 0, 0, false);
        self.add_credit(consumer, credit);
        self.getter = Some(consumer);
    }

    fn insert(&mut self, consumer: ConsumerRef, priority: i32, rank: u64, is_picky: bool) {
        self.clock += 1;
        let turn = (Reverse(priority), self.clock, consumer);
        self.all.insert(consumer, State { credit: 0, turn, rank, is_picky });
    }

    /// Not done on each attach, since a new home must first hear from all the consumers. `out` is
    /// what each shard's consumers hold.
    pub fn choose_active(&mut self, out: &BTreeMap<u32, PositionSet>) {
        let Some(single) = &mut self.single_active else { return };
        let Some(&(priority, _, first)) = single.line.first() else { return };
        let out = single.active.and_then(|active| out.get(&active.ordinal));
        single.held = out.map(|out| single.held.common(out)).unwrap_or_default();
        let is_outranked = |active| priority < single.place(active, &self.all[&active]).0;
        single.is_outranked = single.active.is_none_or(is_outranked);
        if single.is_outranked && single.held.is_empty() {
            (single.active, single.is_outranked) = (Some(first), false);
        }
    }

    pub fn add_credit(&mut self, consumer: ConsumerRef, credit: u64) {
        if let Some(state) = self.all.get_mut(&consumer) {
            state.credit = state.credit.saturating_add_unsigned(credit);
            if state.credit > 0 && !state.is_picky {
                self.turns.insert(state.turn);
            }
        }
    }

    pub fn drop_credit(&mut self, consumer: ConsumerRef) {
        if let Some(state) = self.all.get_mut(&consumer) {
            state.credit = 0;
            self.turns.remove(&state.turn);
        }
    }

    /// Takes credit, and sends the consumer to the back of the line.
    pub fn spend(&mut self, consumer: ConsumerRef, span: Span) {
        if let Some(single) = &mut self.single_active
            && single.heeds_priority
            && single.active == Some(consumer)
        {
            single.held.insert(span);
        }
        let state = self.all.get_mut(&consumer).expect("only an attached consumer is served");
        self.turns.remove(&state.turn);
        self.clock += 1;
        state.turn.1 = self.clock;
        state.credit = state.credit.saturating_sub_unsigned(span.len());
        if state.credit > 0 && !state.is_picky {
            self.turns.insert(state.turn);
        }
    }

    /// `Some` unless all the consumers are served: the one that is, if any.
    fn only(&self) -> Option<Option<ConsumerRef>> {
        let active = |single: &SingleActive| single.active.filter(|_| !single.is_outranked);
        self.getter.map(Some).or(self.single_active.as_ref().map(active))
    }

    /// How many messages the consumer may be sent now.
    pub fn credit(&self, consumer: ConsumerRef) -> u64 {
        let is_served = self.only().is_none_or(|only| only == Some(consumer));
        self.all.get(&consumer).filter(|_| is_served).map_or(0, |state| state.credit.max(0) as u64)
    }

    /// Sorts before that of a consumer who has waited less, or has a lower priority.
    pub fn turn(&self, consumer: ConsumerRef) -> Option<impl Ord + use<>> {
        self.all.get(&consumer).map(|state| state.turn)
    }

    /// The consumers that may be sent the head of the queue, in the order of their turns.
    pub fn open(&self) -> impl Iterator<Item = ConsumerRef> {
        let only = self
            .only()
            .flatten()
            .filter(|consumer| self.credit(*consumer) > 0 && !self.all[consumer].is_picky);
        let all =
            self.only().is_none().then(|| self.turns.iter().map(|&(_, _, consumer)| consumer));
        only.into_iter().chain(all.into_iter().flatten())
    }
}
