//! A shard's log: checksummed batches from many origins, in one series of segment files.
//!
//! [`Log`] decides what goes where. It never writes: it hands out one [`Job`] at a time, which a
//! [`Writer`] runs on another thread. Whatever is appended while a job runs becomes the next job,
//! and shares its one `fdatasync`. What it does not have in memory, a [`ReadJob`] fetches.
//!
//! The log survives a crash at any step, the loss or tearing of anything that was not synced, and
//! a failed sync. Damage to what was synced is found when it is read, and becomes a *missing*
//! range, for the caller to fetch from a peer.

pub mod backup;
mod batch;
mod cache;
mod census;
mod cold;
mod collect;
mod compact;
mod damage;
mod disk;
mod index;
mod log;
mod read;
mod reader;
mod recover;
mod release;
mod scan;
mod schedule;
mod snapshot;
mod times;
mod truncate;
mod writer;

pub use batch::{Batch, BatchBuilder, BatchError, Header, Origin};
pub use collect::Needs;
pub use disk::{Directory, Disk};
pub use log::{Limits, Log};
pub use read::Lookup;
pub use reader::{ReadDone, ReadId, ReadJob};
pub use recover::OpenError;
pub use times::Stretch;
pub use writer::{Job, Writer, Written};
