//! The queues that the subscription service lists, as its watch has reported them.

use std::collections::BTreeMap;

use topicmesh_proto::v1::Subscription;

use crate::{
    QueueId,
    base::Base,
    cluster::{Attendance, Registry},
};

#[derive(Default)]
pub(crate) struct Listing {
    pub(super) queues: BTreeMap<QueueId, Listed>,
    /// Why this shard could not do what a queue's resource asks for.
    pub(super) problems: BTreeMap<QueueId, String>,
}

pub(super) struct Listed {
    pub subscription: Subscription,
    pub since_ms: u64,
    /// The resource asks for nothing that its home could have to do later.
    pub needs_nothing: bool,
    /// Its bindings are made or refused. A report would say that it is ready, so none goes before.
    pub is_followed: bool,
}

impl Listing {
    /// Whether the service may still have the queue, and so may bring it back.
    pub fn may_have(&self, id: QueueId, registry: &Registry) -> bool {
        !registry.is_current() || self.queues.contains_key(&id)
    }

    /// Whether the service has given the queue to a shard that cannot tell this one so.
    pub fn is_claimed_by_absent(&self, id: QueueId, attendance: &Attendance, base: &Base) -> bool {
        self.get(id).zip(base.queue(id)).is_some_and(|(listed, entry)| {
            listed.epoch > entry.epoch
                && listed.home.is_some_and(|home| attendance.absent.contains(&home))
        })
    }

    /// Why resources are not in force, as far as this shard knows.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        let listed = self.queues.iter().map(|(id, listed)| (id, &listed.subscription));
        listed.filter(|(_, listed)| !listed.applied.is_empty()).flat_map(|(id, listed)| {
            let own = self.problems.get(id).map(|problem| {
                let resources = listed.applied.join(", ");
                format!("DurableSubscription {resources} is not in force: {problem}")
            });
            listed.problems.iter().cloned().chain(own)
        })
    }

    pub(super) fn get(&self, id: QueueId) -> Option<&Subscription> {
        self.queues.get(&id).map(|listed| &listed.subscription)
    }
}
