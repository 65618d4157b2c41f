//! AMQP 0-9-1, as RabbitMQ speaks it.
//!
//! [`Amqp091`] is the [`Protocol`](topicmesh_session::Protocol) for clients, and a
//! [`RelayConnection`] serves a forwarder. There are no sockets or clocks here. Whatever either
//! sends, the worst that can happen is that its own channel or connection is closed.

mod channel;
mod channels;
mod context;
mod delivery_headers;
mod exception;
mod fit;
mod framing;
mod fuzz;
mod handshake;
mod output;
mod prepare;
mod preview;
mod protocol;
mod relay;
#[cfg(test)]
mod tests;
mod wire;

pub use fuzz::check_frames;
pub use prepare::{Scratch, prepare};
pub use protocol::Amqp091;
pub use relay::RelayConnection;
