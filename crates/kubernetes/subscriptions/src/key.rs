//! What tells an address's queues apart.

use topicmesh_proto::v1::Subscription;
use topicmesh_resources::{DurableSubscription, ROOT_VHOST};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueKey {
    /// Empty for `/`, as in the protocol.
    pub virtual_host: String,
    pub name: String,
}

impl QueueKey {
    pub fn new(virtual_host: &str, name: &str) -> Self {
        Self { virtual_host: listed_vhost(virtual_host), name: name.into() }
    }

    pub fn of(queue: &Subscription) -> Self {
        Self::new(&queue.virtual_host, &queue.name)
    }

    pub fn of_resource(resource: &DurableSubscription) -> Self {
        Self::new(resource.virtual_host(), resource.queue())
    }
}

/// A virtual host's name as the protocol has it.
pub fn listed_vhost(name: &str) -> String {
    if name == ROOT_VHOST { String::new() } else { name.into() }
}
