//! AMQP 1.0, with the subscriptions that JMS expects, in front of a [`Shard`](topicmesh_engine::Shard).
//!
//! There are no sockets or clocks here. A [`Connection`] is driven just as its
//! [0-9-1 counterpart](topicmesh_amqp091::Connection) is, and has the same settings, logins, rights
//! and memory budget. Whatever a peer sends, the worst that can happen is that its own message, link
//! or connection is refused.

mod address;
mod connection;
mod error;
mod fuzz;
mod handshake;
mod link;
mod message;
mod outcomes;
mod peer;
mod session;
mod sessions;
#[cfg(test)]
mod tests;
mod transactions;
mod transport;
mod unsettled;
mod window;
mod wire;

pub use connection::Connection;
pub use fuzz::check_frames;
pub use message::{BothDialects, to_amqp091};

/// Whether a client that starts with these bytes speaks AMQP 1.0, or a layer under it.
pub fn is_protocol_header(header: &[u8; 8]) -> bool {
    matches!(header, [b'A', b'M', b'Q', b'P', _, 1, 0, 0])
}
