//! The queues that the subscription service lists, as its watch has reported them.

use std::collections::BTreeMap;

use topicmesh_proto::v1::{Definitions, Subscription};

use super::applied::asks_for_something;
use crate::{QueueId, cluster::Registry};
use std::collections::BTreeSet;

#[derive(Default)]
pub(crate) struct Listing {
    pub(super) queues: BTreeMap<QueueId, Box<Listed>>,
    /// Those whose resources ask for something, and are not only mirrors.
    pub(super) asking: BTreeSet<QueueId>,
    /// Why the leader could not do what a queue's resource asks for.
    pub(super) problems: BTreeMap<QueueId, String>,
    /// What the address's spec lists.
    pub(super) definitions: Option<Definitions>,
    /// What has come of those, if this shard leads.
    pub(super) followed: Option<Followed>,
}

pub(super) struct Followed {
    pub generation: u64,
    /// The change of topology by which all was done that could be.
    pub topology: u64,
    pub problems: Vec<String>,
    /// When to try again what could not be done.
    pub retry_ms: u64,
}

pub(super) struct Listed {
    pub subscription: Subscription,
    /// The change of topology by which the leader had done, or refused, what it asks for.
    pub followed_at: Option<u64>,
}

impl Listing {
    pub fn may_have(&self, id: QueueId, registry: &Registry) -> bool {
        !registry.is_current() || self.queues.contains_key(&id)
    }

    /// Why resources are not in force, as far as this shard knows.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        let listed = self.asking.iter().map(|id| (id, &self.queues[id].subscription));
        let of_spec = self.followed.iter().flat_map(|it| it.problems.iter().cloned());
        of_spec.chain(listed.filter(|(_, listed)| !listed.applied.is_empty()).flat_map(
            |(id, listed)| {
                let own = self.problems.get(id).map(|problem| {
                    let resources = listed.applied.join(", ");
                    format!("DurableSubscription {resources} is not in force: {problem}")
                });
                listed.problems.iter().cloned().chain(own)
            },
        ))
    }

    pub(super) fn get(&self, id: QueueId) -> Option<&Subscription> {
        self.queues.get(&id).map(|listed| &listed.subscription)
    }

    pub(super) fn insert(&mut self, subscription: Subscription) {
        let id = QueueId(subscription.id);
        self.asking.remove(&id);
        self.asking.extend(asks_for_something(&subscription).then_some(id));
        self.queues.insert(id, Box::new(Listed { subscription, followed_at: None }));
    }

    pub(super) fn remove(&mut self, id: QueueId) {
        self.queues.remove(&id);
        self.asking.remove(&id);
        self.problems.remove(&id);
    }
}
