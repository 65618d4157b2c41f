//! A connection as the broker sees it.
//!
//! The broker makes these calls for each read and each turn, never for each message, so their
//! dynamic dispatch costs nothing.

use std::sync::Arc;

use topicmesh_engine::{ClientEvent, ConsumerId, Shard, Vhost};

use crate::{Login, Pieces, Previewer, Previews, Rights};

/// Our end of a client's or a forwarder's connection, without its socket. The broker calls, in
/// this order:
///
/// 1. any `handle_*` method, [`close`](Self::close) or [`set_rights`](ClientEndpoint::set_rights),
///    as things happen;
/// 2. [`drive`](Self::drive): after any of those, at the [`deadline`](Self::deadline), when
///    [`Shard::blocked`] changes, and after every turn of the shard for a forwarder or for a client
///    that [`awaits_shard`](ClientEndpoint::awaits_shard);
/// 3. [`poll_login`](ClientEndpoint::poll_login) and [`take_output`](Self::take_output),
///    and then [`wants_input`](Self::wants_input) and [`is_finished`](Self::is_finished);
/// 4. [`disconnect`](Self::disconnect), once it is finished.
///
/// Times are the shard's `steady_ms`.
pub trait Endpoint: Send {
    /// Takes all of `bytes`, even if it no longer [`wants_input`](Self::wants_input).
    fn handle_input(&mut self, bytes: &[u8], shard: &mut Shard, now_ms: u64);

    /// The socket has ended. What came before that may still be handled, for a while, so go on
    /// driving the connection until it is finished.
    fn handle_eof(&mut self, shard: &mut Shard, now_ms: u64);

    /// Closes in the way that makes clients reconnect. During the handshake the close waits until
    /// the client can understand it, so this also refuses a new connection.
    fn close(&mut self, reason: &str, shard: &mut Shard, now_ms: u64);

    /// Does whatever has become possible: frames that waited, confirms, deliveries and heartbeats.
    fn drive(&mut self, shard: &mut Shard, now_ms: u64);

    fn take_output(&mut self) -> Pieces;

    fn wants_input(&self) -> bool;

    /// When to [`drive`](Self::drive) it if nothing else happens. Doing so early is harmless.
    fn deadline(&self) -> Option<u64>;

    /// Once it is, write the remaining output and close the socket.
    fn is_finished(&self) -> bool;

    /// Gives back all that the connection holds in the shard.
    fn disconnect(&mut self, shard: &mut Shard);

    /// Why the server ended the connection, if it did.
    fn failure(&self) -> Option<&str>;

    /// `None` for a forwarder.
    fn client(&mut self) -> Option<&mut dyn ClientEndpoint>;
}

/// What a client's endpoint has, and a forwarder's does not.
pub trait ClientEndpoint {
    fn handle_event(&mut self, event: ClientEvent, shard: &mut Shard);

    /// For the thread that reads the next input, once the client has logged in.
    fn previewer(&self) -> Option<Previewer>;

    /// As [`handle_input`](Endpoint::handle_input), with less left to parse.
    fn handle_previewed(&mut self, input: Previews, shard: &mut Shard, now_ms: u64);

    /// How much of the output that was taken the socket has yet to send.
    fn handle_unsent(&mut self, unsent_bytes: usize);

    /// A login to check. Nothing more is read until [`handle_login`](Self::handle_login).
    fn poll_login(&mut self) -> Option<Login>;

    /// The answer to [`poll_login`](Self::poll_login). `None` refuses the login.
    fn handle_login(&mut self, rights: Option<Arc<dyn Rights>>);

    /// Replaces the user's rights. Consumers that they no longer allow are cancelled.
    fn set_rights(&mut self, rights: Arc<dyn Rights>);

    /// Whether a turn of the shard could let it get further.
    fn awaits_shard(&self) -> bool;

    /// The user who has logged in.
    fn user(&self) -> Option<&str>;

    /// Known while the connection is open.
    fn vhost(&self) -> Option<&Vhost>;

    /// A consumer's channel, and what the client calls the consumer.
    fn label(&self, id: ConsumerId) -> Option<(u16, String)>;

    fn info(&self) -> ConnectionInfo;
}

#[derive(Clone, Debug, Default)]
pub struct ConnectionInfo {
    pub user: Option<String>,
    pub vhost: Option<String>,
    pub protocol: &'static str,
    /// What the client calls the connection.
    pub name: Option<String>,
    /// The client's library and its version.
    pub product: Option<String>,
    /// `opening`, `running`, `blocked` or `closing`.
    pub state: &'static str,
    pub heartbeat_s: u16,
    pub channels: usize,
    pub consumers: usize,
    pub unacked: u64,
    pub unconfirmed: u64,
    pub published: u64,
    pub delivered: u64,
}
