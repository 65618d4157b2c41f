//! What a wire protocol adds to a [`Connection`](crate::Connection).

use std::sync::Arc;

use topicmesh_engine::{ConsumerId, Refusal, Reply, Request};

use crate::{
    Authorized, Client, Confirm, Confirms, ConnectionInfo, Gate, Lifecycle, Output, Previewer,
    Previews, Read, Settings,
};

/// One connection's side of a wire protocol: its frames, its handshake and its channels.
///
/// A *channel* is whatever the protocol confirms publishes on, in order. The protocol is never
/// given the shard, only a [`Gate`] to it.
pub trait Protocol: Send + Sized + 'static {
    /// What the channels of a logged-in client share, besides the [`Client`].
    type Shared: Send;
    /// Says where in the connection a consumer's messages go, such as a channel's number.
    type Owner: Copy + Send;
    /// A fault that ends the connection.
    type Error;

    /// As RabbitMQ's API names it.
    const NAME: &str;

    /// The largest frame that may be sent until the handshake agrees on a size.
    const FIRST_FRAME_BYTES: usize;

    /// `entropy` is the connection's secret random bits.
    fn new(settings: &Arc<Settings>, entropy: u128) -> Self;

    // Opening and closing.

    /// Handles the header or frame at the start of `bytes`, while nobody is logged in: before the
    /// login, and once the connection is closing.
    fn read_control(&mut self, bytes: &[u8], life: &mut Lifecycle, out: &mut Output) -> Read;

    /// The login that the protocol [asked for](Lifecycle::ask_login) is right.
    fn accept_login(&mut self, life: &mut Lifecycle, out: &mut Output) -> Self::Shared;

    fn refuse_login(&mut self, life: &mut Lifecycle, out: &mut Output);

    fn write_heartbeat(out: &mut Output);

    /// Tells the client that the connection ends, and moves `life` on to match.
    fn close(&mut self, why: Close<'_, Self::Error>, life: &mut Lifecycle, out: &mut Output);

    /// Gives back what the channels hold, once all that came before the client's close is handled.
    /// It is called until it gives true, and then the close is answered.
    fn leave(&mut self, cx: &mut Context<'_, Self>) -> bool;

    /// The connection has ended, so nothing more will happen on its channels.
    fn drop_channels(&mut self);

    // Input.

    /// Handles the header or frame at the start of `bytes`, for a client that has logged in.
    fn read(&mut self, bytes: &[u8], life: &mut Lifecycle, cx: &mut Context<'_, Self>) -> Read;

    /// Previews the messages in these frames, on another thread than the rest.
    fn preview(previewer: &Previewer, frames: &[u8], previews: &mut Previews);

    /// Whether it has set frames aside to let others pass them.
    fn is_holding(&self, shared: &Self::Shared) -> bool;

    /// Handles the frames that were set aside, as far as they now can be.
    fn resume(&mut self, cx: &mut Context<'_, Self>) -> Result<(), Self::Error>;

    /// Takes the engine's answer to a [request](Context::request).
    fn handle_reply(
        &mut self,
        tag: u64,
        result: Result<Reply, Refusal>,
        cx: &mut Context<'_, Self>,
    ) -> Result<(), Self::Error>;

    // Publishers.

    /// The channel's unconfirmed publishes, if it is still there.
    fn confirms(&mut self, channel: u16) -> Option<&mut Confirms>;

    fn write_confirm(channel: u16, confirm: Confirm, out: &mut Output);

    /// Tells the client if [`Shard::blocked`](topicmesh_engine::Shard::blocked) has changed, where
    /// the protocol has a way to.
    fn announce_block(&mut self, _cx: &mut Context<'_, Self>) {}

    /// Whether to show the connection as `blocked`.
    fn is_blocked(&self) -> bool;

    // Consumers.

    /// Sends one [run](Client::next_run), as far as the protocol's flow control allows. Gives
    /// whether it did, in which case the consumer gets another turn.
    fn deliver(&mut self, id: ConsumerId, owner: Self::Owner, cx: &mut Context<'_, Self>) -> bool;

    /// The consumer's queue was deleted.
    fn handle_cancelled(&mut self, id: ConsumerId, owner: Self::Owner, cx: &mut Context<'_, Self>);

    /// A group that the consumer had begun has gone to another. See [`Refusal::interrupted`].
    fn handle_interrupted(&mut self, owner: Self::Owner, cx: &mut Context<'_, Self>);

    /// A consumer has kept a message for too long. It has no owner if it was cancelled since.
    fn handle_timed_out(&mut self, id: ConsumerId, why: Refusal, cx: &mut Context<'_, Self>);

    /// Ends the consumers that the user's new rights do not allow.
    fn cancel_forbidden(&mut self, cx: &mut Context<'_, Self>);

    /// A consumer's channel, and what the client calls the consumer.
    fn label(&self, id: ConsumerId, owner: Self::Owner) -> Option<(u16, String)>;

    /// Fills in what the client said about itself, and what its channels hold.
    fn describe(&self, shared: Option<&Self::Shared>, info: &mut ConnectionInfo);
}

/// Everything that a protocol's channels act on.
pub struct Context<'a, P: Protocol> {
    pub client: &'a mut Client<P::Owner>,
    pub shared: &'a mut P::Shared,
    pub out: &'a mut Output,
    pub shard: Gate<'a>,
}

impl<P: Protocol> Context<'_, P> {
    /// The answer comes to [`Protocol::handle_reply`], and the client's close waits for it. The tag
    /// may be any but `u64::MAX`.
    pub fn request(&mut self, tag: u64, request: Authorized<Request>) {
        debug_assert_ne!(tag, UNHEEDED, "that tag is for answers that nobody waits for");
        self.client.traffic.requests += 1;
        self.shard.request(tag, request);
    }

    /// Nothing waits for the answer, and the protocol is not shown it.
    pub fn request_unheeded(&mut self, request: Authorized<Request>) {
        self.shard.request(UNHEEDED, request);
    }
}

/// The tag of a request whose answer is dropped.
pub(crate) const UNHEEDED: u64 = u64::MAX;

/// Why a connection ends. Each protocol has its own codes for these.
pub enum Close<'a, E> {
    /// The client has asked to close, and this is the answer.
    Agreed,
    /// The broker wants the client to connect again, for this reason.
    Forced(&'a str),
    /// The client has sent nothing for longer than its [heartbeats](crate::Heartbeats) allow.
    Silent,
    /// The client has stopped in the middle of a message. The text says for how long.
    Unfinished(String),
    Failed(E),
}
