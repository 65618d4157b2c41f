//! One shard of an address: routing, subscriptions and replication, without I/O.
//!
//! A [`Shard`] has no sockets, threads or clock, and knows no wire protocol. It is given inputs and
//! the time, and gives back [`Effect`]s, so the broker and the simulator run the same code.
//!
//! A shard is made of parts. Each uses only those that are listed below it, and `shard` hands
//! events from one to the next:
//!
//! | Part | Is |
//! |---|---|
//! | `life` | what a shard waits for before it serves, leaves or stops |
//! | `requests` | clients' requests that take time |
//! | `publishers` | publishes, and when publishers must wait |
//! | `consumers` | the consumers that are connected here; `consumer` is one of them |
//! | `homes` | the queues that live here; `queue` is one of them |
//! | `subscriptions` | following applied resources, and mirroring queues as such |
//! | `topology` | the leader's changes to queues, exchanges and bindings |
//! | `views` | having the subscription service change the view |
//! | `recovery` | repairing and rebuilding from peers |
//! | `admission` | whether every member has room for a write |
//! | `intake` | taking in other shards' batches |
//! | `cluster` | this shard's view, peers and forwarders' links |
//! | `migration` | converting volumes of format 1 |
//! | `store` | the log, and the `tables` and `router` that are built from it |
//! | `outbox` | effects, mail to this shard itself, ids and counters |

mod admission;
mod ask;
mod base;
mod cluster;
mod config;
mod consumer;
mod consumers;
mod death;
mod delay;
mod delivery;
mod effect;
mod homes;
mod ids;
mod info;
mod intake;
#[cfg(test)]
mod layers;
mod life;
mod marks;
mod message;
mod meter;
mod migration;
mod outbox;
mod pace;
mod pattern;
mod policy;
mod position;
mod priorities;
mod publishers;
mod queue;
mod record;
mod recovery;
mod replay;
mod request;
mod requests;
mod resource;
mod room;
mod router;
mod rules;
mod shard;
mod store;
mod subscriptions;
mod tables;
mod topology;
pub mod trace;
mod value;
mod vhost;
mod views;
mod writers;

pub use cluster::{LinkId, PackError};
pub use config::{
    Backoff, Config, DeadLetterConfig, Flaw, LastValueConfig, Now, RetentionConfig, WhenFull,
};
pub use delay::{Delay, Due};
pub use delivery::{Claim, ConsumerId, Kept, Outcome, Run};
pub use effect::{
    CallId, ClientEvent, ClientId, Effect, Published, Receipt, RegistryReply, RegistryRequest,
};
pub use info::{
    Admission, Blocked, ConsumerInfo, Counters, DeadLetterInfo, ExchangeInfo, Figures, GroupInfo,
    PeerInfo, Phase, PolicyInfo, QueueInfo, Status, Stored, ViewInfo,
};
pub use intake::PackTicket;
pub use message::{DeadLettered, Death, Dialect, Format, LastDeath, LastValueKey, Message, Piece};
pub use meter::{Rates, Tally};
pub use pace::Pace;
pub use pattern::Pattern;
pub use policy::Policy;
pub use position::{BadPosition, Position};
pub use record::FORMAT;
pub use replay::ReplayFrom;
pub use request::{
    Binding, ConsumeOptions, Destination, ExchangeDeclaration, QueueDeclaration, Refusal,
    RefusalKind, Reply, Request, Rewind, Transaction,
};
pub use resource::{check_desired_binding, desired_exchange, desired_queue};
pub use rules::{KNOWN_ARGUMENTS, check_queue};
pub use shard::Shard;
pub use store::OpenError;
pub use topology::bindings::check_binding;
pub use topology::exchanges::{check_exchange, check_same_exchange, routing_kind};
pub use topology::queues::check_same_queue;
pub use value::{Table, Value};
pub use vhost::{Vhost, VhostId};
pub use views::RecoveryPlan;

/// Never used twice: a queue that is deleted and declared again has a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub u64);
