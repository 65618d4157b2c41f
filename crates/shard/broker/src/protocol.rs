//! The one shape that the host sees all wire protocols in.
//!
//! These are called per read and per turn, never per message, so dynamic dispatch is free.

use std::sync::Arc;

use bytes::Bytes;
use topicmesh_amqp091::{ConnectionInfo, Login, RelayConnection, Rights, Settings};
use topicmesh_engine::{ClientEvent, ClientId, Shard};

use crate::random;

/// The first bytes that a client sends, which name its protocol.
pub type Header = [u8; 8];

/// Picks a client's protocol. The header must still be given to it as input.
pub fn for_client(
    header: Header,
    client: ClientId,
    settings: Arc<Settings>,
    now_ms: u64,
) -> Box<dyn Protocol> {
    let entropy = u128::from_le_bytes(random());
    if topicmesh_amqp10::is_protocol_header(&header) {
        Box::new(topicmesh_amqp10::Connection::new(client, settings, entropy, now_ms))
    } else {
        Box::new(topicmesh_amqp091::Connection::new(client, settings, entropy, now_ms))
    }
}

/// A connection without I/O. [`topicmesh_amqp091::Connection`] documents the calls and their order.
pub trait Protocol: Send {
    fn handle_input(&mut self, bytes: &[u8], shard: &mut Shard, now_ms: u64);
    fn handle_eof(&mut self, shard: &mut Shard, now_ms: u64);
    fn close(&mut self, reason: &str, shard: &mut Shard, now_ms: u64);
    fn drive(&mut self, shard: &mut Shard, now_ms: u64);
    fn poll_output(&mut self) -> Option<Bytes>;
    fn wants_input(&self) -> bool;
    fn deadline(&self) -> Option<u64>;
    fn is_finished(&self) -> bool;
    fn disconnect(&mut self, shard: &mut Shard);
    fn failure(&self) -> Option<&str>;
    /// `None` for a forwarder.
    fn client(&mut self) -> Option<&mut dyn Client>;
}

/// What clients have, and forwarders do not.
pub trait Client {
    fn handle_event(&mut self, event: ClientEvent, shard: &mut Shard);
    fn handle_sent(&mut self, bytes: usize);
    fn handle_login(&mut self, rights: Option<Arc<dyn Rights>>);
    fn set_rights(&mut self, rights: Arc<dyn Rights>);
    fn poll_login(&mut self) -> Option<Login>;
    fn awaits_shard(&self) -> bool;
    fn user(&self) -> Option<&str>;
    fn info(&self) -> ConnectionInfo;
}

/// Implements trait methods by the type's own methods of the same names.
macro_rules! delegate {
    ($(fn $name:ident($this:ty $(, $argument:ident: $kind:ty)*) $(-> $result:ty)?;)*) => {$(
        fn $name(self: $this $(, $argument: $kind)*) $(-> $result)? {
            Self::$name(self $(, $argument)*)
        }
    )*};
}

macro_rules! common_methods {
    () => {
        delegate! {
            fn handle_input(&mut Self, bytes: &[u8], shard: &mut Shard, now_ms: u64);
            fn close(&mut Self, reason: &str, shard: &mut Shard, now_ms: u64);
            fn drive(&mut Self, shard: &mut Shard, now_ms: u64);
            fn poll_output(&mut Self) -> Option<Bytes>;
            fn wants_input(&Self) -> bool;
            fn deadline(&Self) -> Option<u64>;
            fn is_finished(&Self) -> bool;
            fn disconnect(&mut Self, shard: &mut Shard);
            fn failure(&Self) -> Option<&str>;
        }
    };
}

macro_rules! client_protocol {
    ($connection:ty) => {
        impl Protocol for $connection {
            common_methods!();

            fn handle_eof(&mut self, _: &mut Shard, now_ms: u64) {
                Self::handle_eof(self, now_ms);
            }

            fn client(&mut self) -> Option<&mut dyn Client> {
                Some(self)
            }
        }

        impl Client for $connection {
            delegate! {
                fn handle_event(&mut Self, event: ClientEvent, shard: &mut Shard);
                fn handle_sent(&mut Self, bytes: usize);
                fn handle_login(&mut Self, rights: Option<Arc<dyn Rights>>);
                fn set_rights(&mut Self, rights: Arc<dyn Rights>);
                fn poll_login(&mut Self) -> Option<Login>;
                fn awaits_shard(&Self) -> bool;
                fn user(&Self) -> Option<&str>;
                fn info(&Self) -> ConnectionInfo;
            }
        }
    };
}

client_protocol!(topicmesh_amqp091::Connection);
client_protocol!(topicmesh_amqp10::Connection);

impl Protocol for RelayConnection {
    common_methods!();

    /// Whatever was not confirmed to a forwarder is sent again, so nothing is worth waiting for.
    fn handle_eof(&mut self, shard: &mut Shard, _: u64) {
        Self::disconnect(self, shard);
    }

    fn client(&mut self) -> Option<&mut dyn Client> {
        None
    }
}
