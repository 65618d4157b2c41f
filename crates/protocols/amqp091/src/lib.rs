//! AMQP 0-9-1, as RabbitMQ speaks it, in front of a [`Shard`](topicmesh_engine::Shard).
//!
//! There are no sockets or clocks here. A [`Connection`] (a client) or a [`RelayConnection`] (a
//! forwarder) is given bytes, engine events and the time, and gives bytes back. Whatever a peer
//! sends, the worst that can happen is that its own channel or connection is closed.

mod channel;
mod channels;
mod confirms;
mod connection;
mod delivery_count;
mod exception;
mod fit;
mod fuzz;
mod handshake;
mod output;
mod prepare;
mod relay;
mod rights;
mod session;
mod settings;
pub mod shared;
#[cfg(test)]
mod tests;
mod transport;
mod wire;

pub use connection::{Connection, ConnectionInfo};
pub use fuzz::check_frames;
pub use handshake::Login;
pub use prepare::{Scratch, prepare};
pub use relay::RelayConnection;
pub use rights::{Action, AllRights, Rights};
pub use settings::{LastValueHeaders, Settings, Translate};
pub use shared::budget::Budget;
