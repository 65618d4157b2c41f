//! Moves messages from one AMQP 0-9-1 broker to others, and lets the source forget a message only
//! once the target has confirmed it. It keeps no state, so it can be killed at any time.
//!
//! One relay serves two kinds of link: [`sidecar`] joins the shards of an address, and [`bridge`]
//! joins an exchange on any broker to others.

pub mod bridge;
pub mod discovery;
pub mod sidecar;

mod envelope;
mod link;
mod metrics;
mod relay;
mod session;

pub use link::Deadlines;
pub use sidecar::{Args, run};
