//! A client's stay on a shard, from its first byte to its close, whatever protocol it speaks.
//!
//! A protocol crate implements [`Protocol`], which turns frames into calls and back. [`Connection`]
//! makes that into an [`Endpoint`], which is all that the broker sees. There are no sockets or
//! clocks here.
//!
//! - `connection` drives one connection: its phases, its deadlines, and its bytes in and out.
//! - `client` is what a logged-in client has under way: confirms, consumers and unacked deliveries.
//! - `access` is the only way from a client, or an admin route, to the shard.
//!
//! The word *session* in the code of `amqp10` always means that protocol's own sessions.

mod access;
mod budget;
mod client;
mod connection;
mod endpoint;
mod notable;
mod preview;
mod protocol;
mod settings;

pub use access::{
    Action, AllRights, Authorized, Gate, Login, Names, REPLY_QUEUE_PREFIX, Rights, User,
};
pub use budget::{Account, Budget};
pub use client::{
    Body, Client, Confirm, Confirms, Consumers, Delivery, LARGE_BODY_BYTES, TooLarge, Traffic,
    Unacked, Uncommitted, Verdict,
};
pub use connection::{
    Connection, DEFERRED_MESSAGES, HANDSHAKE_FRAME_BYTES, Heartbeats, Input, Lapse, Lifecycle,
    Output, Phase, Pieces, Progress, Read,
};
pub use endpoint::{ClientEndpoint, ConnectionInfo, Endpoint};
pub use notable::Notable;
pub use preview::{Preview, Previewer, Previews};
pub use protocol::{Close, Context, Protocol};
pub use settings::{LastValueHeaders, Settings, Translate};
