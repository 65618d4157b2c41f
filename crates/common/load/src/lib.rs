//! Evidence about a broker: what it lost, and how fast it was.
//!
//! - [`history`] is the checker. It performs no I/O, so every kind of test can share it.
//! - [`client`] has small AMQP clients that share no code with any broker.
//! - [`Load`] drives a [`Workload`] through both, against any broker.

pub mod client;
pub mod history;
mod load;

pub use client::Endpoint;
pub use history::{History, MessageId, Verdict};
pub use load::{Client, Latency, Load, Progress, Protocol, QueueType, Report, Workload};
