//! How topicmesh's components find, reach and trust each other, and how they are watched.

pub mod grpc;
pub mod monitor;
pub mod run_dir;

mod listen;
mod read_ahead;
mod reload;
mod shutdown;
mod stream;
mod tls;
mod token;

use std::collections::BTreeMap;

pub use listen::{bind, listen};
pub use reload::Reloading;
pub use shutdown::shutdown_signal;
pub use stream::{Stream, accept, connect};
pub use tls::{Tls, Trust, shard_server_name};
pub use token::Token;

/// An address's shards by ordinal, ready or not.
pub type Peers = BTreeMap<u32, Peer>;

/// Where a shard listens for the others, each as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub relay: String,
    pub grpc: String,
}
