//! A channel's unacked deliveries. They are kept as runs, so that the cost is not per message.

use std::{
    collections::BTreeMap,
    ops::{Bound, Range},
};

use topicmesh_engine::{Claim, ConsumerId};

/// Messages that went to one consumer under consecutive delivery ids.
#[derive(Clone, Copy, Debug)]
pub struct Delivery<Terms> {
    pub first_id: u64,
    pub consumer: ConsumerId,
    pub claim: Claim,
    /// What else the protocol must know when they are settled.
    pub terms: Terms,
}

impl<Terms: Copy> Delivery<Terms> {
    pub fn ids(&self) -> Range<u64> {
        self.first_id..self.first_id + self.claim.len()
    }

    fn slice(self, ids: Range<u64>) -> Self {
        let claim = self.claim.slice(ids.start - self.first_id..ids.end - self.first_id);
        Self { first_id: ids.start, claim, ..self }
    }
}

/// Keyed by the id after each run, which stays the same while the run is settled from the front.
#[derive(Debug)]
pub struct Unacked<Terms>(BTreeMap<u64, Delivery<Terms>>);

impl<Terms> Default for Unacked<Terms> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<Terms: Copy> Unacked<Terms> {
    /// How many messages there are.
    pub fn count(&self) -> u64 {
        self.iter().map(|run| run.claim.len()).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Delivery<Terms>> {
        self.0.values()
    }

    pub fn contains(&self, id: u64) -> bool {
        self.0.range(ending_after(id)).next().is_some_and(|(_, run)| run.first_id <= id)
    }

    pub fn insert(&mut self, run: Delivery<Terms>) {
        if !run.claim.is_empty() {
            self.0.insert(run.ids().end, run);
        }
    }

    /// Removes the oldest run among `ids`. The parts of it that are outside them stay.
    #[inline]
    pub fn take(&mut self, ids: &Range<u64>) -> Option<Delivery<Terms>> {
        let (&key, run) = self.0.range_mut(ending_after(ids.start)).next()?;
        let (whole, all) = (*run, run.ids());
        let taken = all.start.max(ids.start)..all.end.min(ids.end);
        if taken.is_empty() {
            return None;
        } else if taken.end < all.end {
            *run = whole.slice(taken.end..all.end);
        } else {
            self.0.remove(&key);
        }
        self.insert(whole.slice(all.start..taken.start));
        Some(whole.slice(taken))
    }

    /// Removes what one consumer holds.
    pub fn take_all(&mut self, consumer: ConsumerId) -> impl Iterator<Item = Delivery<Terms>> {
        self.0.extract_if(.., move |_, run| run.consumer == consumer).map(|(_, run)| run)
    }
}

/// The keys of the run that holds `id`, if there is one, and of all later runs.
#[inline]
fn ending_after(id: u64) -> (Bound<u64>, Bound<u64>) {
    (Bound::Excluded(id), Bound::Unbounded)
}
