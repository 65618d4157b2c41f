//! The file as releases from before views wrote it. The store rewrites it as it opens.

use prost::Message;
use topicmesh_proto::{v1::Subscription, version1};

use super::journal;

pub const HEADER: &[u8] = b"topicmesh registry 1\n";

#[derive(Clone, PartialEq, Message)]
pub struct Change {
    #[prost(message, optional, tag = "1")]
    members: Option<version1::Members>,
    #[prost(message, optional, tag = "2")]
    put: Option<version1::Subscription>,
    #[prost(string, optional, tag = "3")]
    delete: Option<String>,
}

impl From<Change> for journal::Change {
    /// Members and homes are dropped. The volumes have both, and the shards found the first view.
    fn from(Change { members: _, put, delete }: Change) -> Self {
        let put = put.map(|old| Subscription {
            name: old.name,
            id: old.id,
            durable: old.durable,
            auto_delete: old.auto_delete,
            arguments: old.arguments,
            bindings: old.bindings,
            applied: old.applied,
            claimed: old.epoch > 0,
            ..Subscription::default()
        });
        Self { put, delete, ..Self::default() }
    }
}
