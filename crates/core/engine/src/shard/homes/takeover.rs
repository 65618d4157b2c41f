//! Finding new homes for the queues of a shard that is gone.

use std::{collections::BTreeMap, mem};

use topicmesh_proto::v1::Subscription;

use crate::{Now, QueueId, shard::Shard, tables::QueueEntry};

/// How long a home may be away: if consumers are waiting here, and if none are.
const WANTED_MS: u64 = 300;
const IDLE_MS: u64 = 10_000;
/// After its own start or pause, a shard gives the others this long to be heard.
const CALM_MS: u64 = 2000;
/// Shards that cannot reach each other would otherwise pass a queue back and forth without rest.
const COOLDOWN_MS: u64 = 5000;

#[derive(Default)]
pub(crate) struct Absences {
    /// The latest of each ordinal.
    shards: BTreeMap<u32, Absence>,
    calm_since_ms: u64,
    /// Queues that a shard out of our reach has taken, and when.
    cooldowns: BTreeMap<QueueId, u64>,
}

#[derive(Clone, Copy, Default)]
struct Absence {
    since_ms: u64,
    has_handed_over: bool,
}

impl Absences {
    pub fn begin(&mut self, ordinal: u32, since_ms: u64, has_handed_over: bool) {
        self.shards.insert(ordinal, Absence { since_ms, has_handed_over });
    }

    pub fn has_handed_over(&self, ordinal: u32) -> bool {
        self.shards.get(&ordinal).is_some_and(|absence| absence.has_handed_over)
    }

    pub fn keep_calm(&mut self, now: Now) {
        self.calm_since_ms = now.steady_ms;
    }
}

impl Shard {
    pub(crate) fn note_placement(&mut self, id: QueueId) {
        if self.is_serving() && self.home_of(id).is_none() {
            self.absences.cooldowns.insert(id, self.now.steady_ms);
        }
    }

    /// Claims the homeless queues that clients of this shard are waiting for.
    pub(crate) fn take_over(&mut self) {
        self.absences.cooldowns.retain(|_, since_ms| self.now.steady_ms < *since_ms + COOLDOWN_MS);
        let wanted = mem::take(&mut self.requests.wanted);
        let entries =
            wanted.union(&self.consumers.orphans).filter_map(|&id| self.tables.queues.get(id));
        let claims: Vec<_> = entries.filter_map(|entry| self.claim_on(entry, WANTED_MS)).collect();
        claims.into_iter().for_each(|claim| self.claim(claim));
    }

    /// Claims this shard's share of the other homeless queues, which would hold up collection.
    pub(crate) fn adopt_idle_queues(&mut self) {
        let claims = self.tables.queues.iter().filter_map(|entry| self.claim_on(entry, IDLE_MS));
        let claims: Vec<_> = claims.filter(|claim| self.is_chosen_for(QueueId(claim.id))).collect();
        claims.into_iter().for_each(|claim| self.claim(claim));
    }

    fn claim_on(&self, entry: &QueueEntry, patience_ms: u64) -> Option<Subscription> {
        if entry.owner.is_some() || self.home_of(entry.id).is_some() {
            return None;
        }
        let Absences { shards, calm_since_ms, cooldowns } = &self.absences;
        let absence = shards
            .get(&entry.home.ordinal)
            .copied()
            .unwrap_or(Absence { since_ms: *calm_since_ms, has_handed_over: false });
        let is_overdue =
            (absence.since_ms + patience_ms).max(calm_since_ms + CALM_MS) <= self.now.steady_ms;
        let is_gone = absence.has_handed_over || !self.is_member(entry.home);
        let claim =
            || Subscription { home: Some(self.me), epoch: entry.epoch + 1, ..entry.subscription() };
        ((is_gone || is_overdue) && !cooldowns.contains_key(&entry.id)).then(claim)
    }

    /// Deletes the exclusive queues of this shard's earlier runs, and of shards that have left.
    pub(crate) fn delete_stranded_queues(&mut self) {
        let is_stranded = |entry: &&QueueEntry| match entry.owner {
            None => false,
            Some(owner) if entry.home.ordinal == self.me.ordinal => owner != self.origin,
            Some(_) => !self.is_member(entry.home) && self.is_coordinator(),
        };
        let stranded: Vec<_> =
            self.tables.queues.iter().filter(is_stranded).map(|entry| entry.id).collect();
        stranded.into_iter().for_each(|id| self.delete_queue(id));
    }
}
