//! A connection's consumers, and the order in which they get the socket.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use topicmesh_engine::ConsumerId;

pub struct Consumers<Owner> {
    all: BTreeMap<ConsumerId, Entry<Owner>>,
    /// Those that may have messages, each once, in the order of their turns.
    awake: VecDeque<ConsumerId>,
}

struct Entry<Owner> {
    owner: Owner,
    is_awake: bool,
}

impl<Owner: Copy> Consumers<Owner> {
    pub(super) fn new() -> Self {
        Self { all: BTreeMap::new(), awake: VecDeque::new() }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// `None` once the consumer has been removed.
    pub fn owner(&self, id: ConsumerId) -> Option<Owner> {
        self.all.get(&id).map(|entry| entry.owner)
    }

    pub fn insert(&mut self, id: ConsumerId, owner: Owner) {
        self.all.entry(id).or_insert(Entry { owner, is_awake: false });
    }

    pub fn remove(&mut self, id: ConsumerId) {
        self.all.remove(&id);
        // Its turn is skipped when it comes. Sweeping now and then bounds how many such turns wait.
        if self.awake.len() > 2 * self.all.len() {
            self.awake.retain(|id| self.all.contains_key(id));
        }
    }

    /// Gives the consumer a turn after all that are waiting, unless it is waiting too.
    pub fn wake(&mut self, id: ConsumerId) {
        if let Some(entry) = self.all.get_mut(&id)
            && !mem::replace(&mut entry.is_awake, true)
        {
            self.awake.push_back(id);
        }
    }

    pub(crate) fn next_turn(&mut self) -> Option<(ConsumerId, Owner)> {
        loop {
            let id = self.awake.pop_front()?;
            if let Some(entry) = self.all.get_mut(&id) {
                entry.is_awake = false;
                return Some((id, entry.owner));
            }
        }
    }
}
