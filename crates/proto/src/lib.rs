//! Code generated from `proto/`. The definitions there carry the documentation.

/// The subscription service.
pub mod v1 {
    tonic::include_proto!("topicmesh.v1");
}
