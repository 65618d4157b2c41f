//! Code generated from `proto/`. The definitions there carry the documentation.

/// The subscription service.
pub mod v1 {
    tonic::include_proto!("topicmesh.v1");
}

/// What a shard stores besides messages.
pub mod records {
    tonic::include_proto!("topicmesh.records");
}

/// What brokers say to each other.
pub mod peer {
    tonic::include_proto!("topicmesh.peer");
}

/// What format 1 stored.
pub mod version1 {
    tonic::include_proto!("topicmesh.version1");
}
