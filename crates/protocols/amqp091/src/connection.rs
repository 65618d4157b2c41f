//! A client's connection.

use std::sync::Arc;

use bytes::Bytes;
use topicmesh_engine::{ClientEvent, ClientId, Shard};
use topicmesh_properties::Put;

use crate::{
    Login, Rights, Settings,
    channels::Channels,
    exception::Code,
    session::Session,
    shared::{Input, Progress, Traffic, User},
    transport::{Phase, Transport},
    wire::{Tuning, id},
};

/// One client. The shell calls, in this order:
///
/// 1. any `handle_*` method, [`close`](Self::close) or [`set_rights`](Self::set_rights), as things happen;
/// 2. [`drive`](Self::drive): after any of those, at the [`deadline`](Self::deadline), after every
///    turn of the shard while it [`awaits_shard`](Self::awaits_shard), and when [`Shard::blocked`] changes;
/// 3. [`poll_login`](Self::poll_login) and [`poll_output`](Self::poll_output) until they give
///    `None`, and then [`wants_input`](Self::wants_input) and [`is_finished`](Self::is_finished);
/// 4. [`disconnect`](Self::disconnect), once it is finished.
///
/// Times are the shard's `steady_ms`.
pub struct Connection {
    client: ClientId,
    settings: Arc<Settings>,
    entropy: u128,
    input: Input,
    transport: Transport,
    /// From the login until the connection starts to close.
    channels: Option<Box<Channels>>,
    logged_in: bool,
    hung_up: bool,
    is_blocked: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ConnectionInfo {
    pub user: Option<String>,
    /// The client property `connection_name`.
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

impl Connection {
    /// `entropy` must be fresh random bits. Generated names and reply-to tokens are made from it.
    pub fn new(client: ClientId, settings: Arc<Settings>, entropy: u128, now_ms: u64) -> Self {
        let offer = Tuning {
            channel_max: settings.max_channels,
            frame_max: settings.max_frame_bytes,
            heartbeat_s: settings.heartbeat_s,
        };
        Self {
            client,
            entropy,
            input: Input::default(),
            transport: Transport::new(&settings.address, offer, settings.handshake_ms, now_ms),
            settings,
            channels: None,
            logged_in: false,
            hung_up: false,
            is_blocked: false,
        }
    }

    /// Takes all of `bytes`, even if it no longer [`wants_input`](Self::wants_input).
    pub fn handle_input(&mut self, bytes: &[u8], shard: &mut Shard, now_ms: u64) {
        self.set_time(now_ms);
        self.transport.heard();
        let Self { input, transport, channels, .. } = self;
        input.feed(bytes, |bytes| read(bytes, transport, channels.as_deref_mut(), shard));
        self.release_if_ended(shard);
    }

    /// The socket has ended. What the client sent before that is still handled, for a while, so go
    /// on driving the connection until it is finished.
    pub fn handle_eof(&mut self, now_ms: u64) {
        self.set_time(now_ms);
        self.hung_up = true;
        self.transport.hurry();
    }

    pub fn handle_event(&mut self, event: ClientEvent, shard: &mut Shard) {
        let Some(channels) = &mut self.channels else { return };
        if let Err(exception) = channels.handle_event(event, &mut self.transport.out, shard) {
            self.transport.fail(exception);
            self.release_if_ended(shard);
        }
    }

    /// The socket has taken this many bytes of the output.
    pub fn handle_sent(&mut self, bytes: usize) {
        self.transport.out.sent(bytes);
        if let Some(channels) = &mut self.channels {
            channels.session.traffic.sent(&self.transport.out);
        }
    }

    /// The answer to [`poll_login`](Self::poll_login). `None` refuses it.
    pub fn handle_login(&mut self, rights: Option<Arc<dyn Rights>>) {
        let is_awaited = self.transport.phase() == Phase::AwaitingLogin;
        self.transport.answer_login(rights.is_some());
        if let Some(rights) = rights.filter(|_| is_awaited) {
            let user = User::new(self.transport.user().unwrap_or_default().to_owned(), rights);
            let mut session = Session::new(self.client, self.settings.clone(), user, self.entropy);
            session.hears_cancel = self.transport.client.hears_cancel;
            self.channels = Some(Box::new(Channels::new(session)));
            self.logged_in = true;
        }
    }

    /// Replaces the user's rights. Consumers that they no longer allow are cancelled.
    pub fn set_rights(&mut self, rights: Arc<dyn Rights>) {
        if let Some(channels) = &mut self.channels {
            channels.session.user.set_rights(rights);
            channels.rights_changed = true;
        }
    }

    /// Closes with 320 `CONNECTION_FORCED`, which makes clients reconnect. During the handshake the
    /// close waits until the client can understand it, so this also refuses a new connection.
    pub fn close(&mut self, reason: &str, shard: &mut Shard, now_ms: u64) {
        self.set_time(now_ms);
        self.transport.force_close(reason);
        shard.release_all(self.client);
        self.release_if_ended(shard);
    }

    /// Does whatever has become possible: frames that waited, confirms, deliveries and heartbeats.
    pub fn drive(&mut self, shard: &mut Shard, now_ms: u64) {
        self.set_time(now_ms);
        self.release_if_ended(shard);
        self.excuse_silence();
        if let Some(channels) = &mut self.channels
            && let Err(exception) = channels.resume(&mut self.transport.out, shard)
        {
            self.transport.fail(exception);
        }
        let Self { input, transport, channels, .. } = self;
        input.resume(|bytes| read(bytes, transport, channels.as_deref_mut(), shard));
        self.release_if_ended(shard);

        self.announce_block(shard);
        if let Some(channels) = &mut self.channels {
            channels.confirm(&mut self.transport.out, shard);
            if self.transport.phase() == Phase::Open && !self.hung_up {
                channels.deliver(&mut self.transport.out, shard);
            }
        }
        self.leave_if_done(shard);
        if let Some(Err(why)) = self.traffic().map(Traffic::check_partial_age) {
            self.transport.fail(Code::ResourceError.because(why).during(id::BASIC_PUBLISH));
        }
        self.transport.tick();
        self.release_if_ended(shard);
    }

    /// A login to check. Nothing more is read until [`handle_login`](Self::handle_login).
    pub fn poll_login(&mut self) -> Option<Login> {
        self.transport.poll_login()
    }

    pub fn poll_output(&mut self) -> Option<Bytes> {
        self.transport.out.poll()
    }

    pub fn wants_input(&self) -> bool {
        !self.input.is_stalled() && !self.hung_up && !self.is_finished()
    }

    /// Whether a turn of the shard could let it get further.
    pub fn awaits_shard(&self) -> bool {
        self.channels.as_ref().is_some_and(|channels| {
            let session = &channels.session;
            let waits = self.input.is_stalled() || !session.holding.is_empty();
            waits || !session.confirming.is_empty() || session.traffic.is_lingering()
        })
    }

    /// When to [`drive`](Self::drive) it if nothing else happens. Doing so early is harmless.
    pub fn deadline(&self) -> Option<u64> {
        let own = self.traffic().and_then(Traffic::deadline);
        self.transport.deadline().into_iter().chain(own).min()
    }

    /// Once it is, write the remaining output and close the socket.
    pub fn is_finished(&self) -> bool {
        self.transport.phase() == Phase::Finished
    }

    /// Gives back all that the client holds in the shard.
    pub fn disconnect(&mut self, shard: &mut Shard) {
        self.transport.finish();
        self.release_if_ended(shard);
    }

    /// The user who has logged in.
    pub fn user(&self) -> Option<&str> {
        self.transport.user().filter(|_| self.logged_in)
    }

    /// Why the server ended the connection, if it did.
    pub fn failure(&self) -> Option<&str> {
        self.transport.failure()
    }

    pub fn info(&self) -> ConnectionInfo {
        let mut info = ConnectionInfo {
            user: self.user().map(str::to_owned),
            name: self.transport.client.name.clone(),
            product: self.transport.client.product.clone(),
            state: match self.transport.phase() {
                Phase::Open if self.is_blocked => "blocked",
                Phase::Open => "running",
                Phase::Leaving | Phase::Closing | Phase::Finished => "closing",
                _ => "opening",
            },
            heartbeat_s: self.transport.tuning().heartbeat_s,
            ..ConnectionInfo::default()
        };
        if let Some(channels) = &self.channels {
            channels.describe(&mut info);
        }
        info
    }

    fn set_time(&mut self, now_ms: u64) {
        self.transport.set_time(now_ms);
        if let Some(channels) = &mut self.channels {
            channels.session.traffic.now_ms = now_ms;
        }
    }

    /// A client that we have stopped reading cannot be timed out, unless it is the one at fault.
    fn excuse_silence(&mut self) {
        let Some(Channels { session, .. }) = self.channels.as_deref_mut() else { return };
        let is_paused =
            self.input.is_stalled() && !session.traffic.is_backed_up(&self.transport.out);
        if is_paused {
            self.transport.heard();
        }
        if is_paused || !session.holding.is_empty() {
            session.traffic.renew_partial();
        }
    }

    fn traffic(&self) -> Option<&Traffic> {
        self.channels.as_ref().map(|channels| &channels.session.traffic)
    }

    fn announce_block(&mut self, shard: &Shard) {
        let is_publisher = self.channels.as_ref().is_some_and(|c| c.session.is_publisher);
        let blocked = shard.blocked().filter(|_| is_publisher);
        if blocked.is_some() == self.is_blocked || self.transport.phase() != Phase::Open {
            return;
        }
        self.is_blocked = blocked.is_some();
        let out = &mut self.transport.out;
        match blocked {
            _ if !self.transport.client.hears_blocked => {}
            Some(why) => {
                out.method(0, id::CONNECTION_BLOCKED, |out| out.put_text(&why.to_string()))
            }
            None => out.signal(0, id::CONNECTION_UNBLOCKED),
        }
    }

    /// Lets a client go once all that it sent is handled. One that has shut its half of the socket
    /// may still be waiting for the answer to its close.
    fn leave_if_done(&mut self, shard: &mut Shard) {
        let session = self.channels.as_ref().map(|channels| &channels.session);
        let is_busy = session.is_some_and(|s| s.traffic.requests > 0 || !s.holding.is_empty());
        if is_busy || self.input.is_stalled() && !self.transport.has_ended() {
            return;
        }
        if self.transport.phase() == Phase::Leaving {
            if let Some(channels) = &mut self.channels
                && (channels.session.traffic.linger(shard.confirmed())
                    || !channels.leave(&mut self.transport.out, shard))
            {
                return;
            }
            self.transport.confirm_close();
        }
        if self.hung_up {
            self.transport.finish();
        }
    }

    fn release_if_ended(&mut self, shard: &mut Shard) {
        if self.transport.has_ended() && self.channels.take().is_some() {
            shard.disconnect(self.client);
        }
    }
}

fn read(
    bytes: &[u8],
    transport: &mut Transport,
    mut channels: Option<&mut Channels>,
    shard: &mut Shard,
) -> Progress {
    transport.read(bytes, |frame, rest, channel_max, out| {
        let channels = channels.as_mut().expect("a connection opens only after its login");
        channels.receive(frame, rest, channel_max, out, shard)
    })
}
