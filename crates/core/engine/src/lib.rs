//! One shard of an address: routing, subscriptions and replication, without I/O.
//!
//! A [`Shard`] has no sockets, threads or clock, and knows no wire protocol. It is given inputs and
//! the time, and gives back [`Effect`]s, so the broker and the simulator run the same code.
//!
//! - `tables` is what every shard builds from the log, and `router` is its index of bindings.
//! - `queue` is one queue on its home shard.
//! - `consumer` is one consumer on its own shard, which need not be the home.
//! - `shard` joins them to the log, the peers and the subscription service.

mod clocks;
mod config;
mod consumer;
mod delivery;
mod effect;
mod info;
mod message;
mod policy;
mod position;
mod queue;
mod record;
mod request;
mod resource;
mod room;
mod router;
mod shard;
mod tables;
mod value;

pub use config::{Backoff, Config, DeadLetterConfig, LastValueConfig, Now, WhenFull};
pub use delivery::{Claim, ConsumerId, Outcome, Run};
pub use effect::{
    CallId, ClientEvent, ClientId, Effect, Published, Receipt, RegistryReply, RegistryRequest,
};
pub use info::{
    Blocked, ConsumerInfo, Counters, DeadLetterInfo, GroupInfo, PeerInfo, Phase, QueueInfo, Status,
    Stored,
};
pub use message::{DeadLettered, Death, Dialect, Format, LastValueKey, Message, Piece};
pub use policy::{KNOWN_ARGUMENTS, check_queue};
pub use position::{BadPosition, Position};
pub use request::{
    Binding, ConsumeOptions, Destination, ExchangeDeclaration, QueueDeclaration, Refusal,
    RefusalKind, Reply, Request, Transaction,
};
pub use resource::{check_desired_binding, desired_queue};
pub use shard::{LinkId, OpenError, PackError, Shard};
pub use value::{Table, Value};

/// Never used twice: a queue that is deleted and declared again has a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub u64);
