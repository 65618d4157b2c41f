//! gRPC between the brokers of an address: one session for each pair, and admin calls.

mod dial;
mod service;
mod sessions;

pub use dial::{Neighbours, dial_lower};
pub use service::serve;
pub use sessions::Sessions;

/// A shard that rebuilds is sent all of a peer's tables in one message.
const MAX_MESSAGE_BYTES: usize = 1 << 30;
/// Metadata with the caller's ordinal.
const FROM: &str = "topicmesh-from";
/// Metadata with the ordinal that the caller means to reach. A pod's IP can pass to another shard.
const TO: &str = "topicmesh-to";
