//! Finding new homes for the queues of a shard that is gone.

use std::collections::BTreeMap;

use topicmesh_proto::v1::Subscription;

use super::Cluster;
use crate::{
    Now, QueueId,
    outbox::Outbox,
    tables::{QueueEntry, Tables},
};

/// How long a home may be away: if consumers are waiting here, and if none are.
const WANTED_MS: u64 = 300;
const IDLE_MS: u64 = 10_000;
/// After its own start or pause, a shard gives the others this long to be heard.
const CALM_MS: u64 = 2000;
/// Shards that cannot reach each other would otherwise pass a queue back and forth without rest.
const COOLDOWN_MS: u64 = 5000;

#[derive(Default)]
pub(super) struct Absences {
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

    pub fn keep_calm(&mut self, now: Now) {
        self.calm_since_ms = now.steady_ms;
    }

    fn of(&self, ordinal: u32) -> Absence {
        let unheard = Absence { since_ms: self.calm_since_ms, has_handed_over: false };
        self.shards.get(&ordinal).copied().unwrap_or(unheard)
    }
}

impl Cluster {
    /// Whether a shard that is out of reach was last seen stopping in good order.
    pub fn has_handed_over(&self, ordinal: u32) -> bool {
        self.absences.of(ordinal).has_handed_over
    }

    /// A queue is new, or has a new home.
    pub fn note_placement(&mut self, id: QueueId, tables: &Tables) {
        let home = tables.queues.get(id).and_then(|entry| self.home_of(entry));
        if self.is_serving() && home.is_none() {
            self.absences.cooldowns.insert(id, self.now.steady_ms);
        }
    }

    /// Claims those of the queues that have no home. Clients of this shard are waiting for them.
    pub fn take_over(
        &mut self,
        wanted: impl IntoIterator<Item = QueueId>,
        tables: &Tables,
        outbox: &mut Outbox,
    ) {
        self.absences.cooldowns.retain(|_, since_ms| self.now.steady_ms < *since_ms + COOLDOWN_MS);
        for entry in wanted.into_iter().filter_map(|id| tables.queues.get(id)) {
            if self.may_claim(entry, WANTED_MS) {
                self.claim(entry, outbox);
            }
        }
    }

    /// Claims this shard's share of the other homeless queues, which would hold up collection.
    pub fn adopt_idle_queues(&mut self, tables: &Tables, outbox: &mut Outbox) {
        for entry in tables.queues.iter() {
            if self.may_claim(entry, IDLE_MS) && self.membership().is_chosen_for(entry.id) {
                self.claim(entry, outbox);
            }
        }
    }

    fn may_claim(&self, entry: &QueueEntry, patience_ms: u64) -> bool {
        if entry.owner.is_some() || self.home_of(entry).is_some() {
            return false;
        }
        let absence = self.absences.of(entry.home.ordinal);
        let due_ms = (absence.since_ms + patience_ms).max(self.absences.calm_since_ms + CALM_MS);
        let is_gone = absence.has_handed_over || !self.membership().contains(entry.home);
        (is_gone || due_ms <= self.now.steady_ms)
            && !self.absences.cooldowns.contains_key(&entry.id)
    }

    fn claim(&mut self, entry: &QueueEntry, outbox: &mut Outbox) {
        let (home, epoch) = (Some(self.me), entry.epoch + 1);
        self.registry.claim(Subscription { home, epoch, ..entry.subscription() }, self.now, outbox);
    }
}
