//! AMQP 1.0, with the subscriptions that JMS expects.
//!
//! [`Amqp10`] is the [`Protocol`](topicmesh_session::Protocol). There are no sockets or clocks here.
//! Whatever a client sends, the worst that can happen is that its own message, link or connection
//! is refused.
//!
//! A *session* here is always AMQP 1.0's own: the links on one channel of a connection.

mod address;
mod context;
mod error;
mod framing;
mod fuzz;
mod handshake;
mod link;
mod management;
mod message;
mod outcomes;
mod protocol;
mod session;
mod sessions;
#[cfg(test)]
mod tests;
mod transactions;
mod unsettled;
mod window;
mod wire;

pub use fuzz::check_frames;
pub use message::{BothDialects, to_amqp091};
pub use protocol::Amqp10;

/// Whether a client that starts with these bytes speaks AMQP 1.0, or a layer under it.
pub fn is_protocol_header(header: &[u8; 8]) -> bool {
    matches!(header, [b'A', b'M', b'Q', b'P', _, 1, 0, 0])
}
