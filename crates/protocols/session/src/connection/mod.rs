//! Driving a client's connection: what is done in which order, for every protocol.

mod catch_up;
mod deadlines;
mod duties;
mod input;
mod lifecycle;
mod output;
mod pieces;

use std::sync::Arc;

use topicmesh_engine::{ClientEvent, ClientId, ConsumerId, Shard, Vhost};

use self::catch_up::CatchUp;
pub use self::{
    deadlines::Heartbeats,
    input::{Input, Progress},
    lifecycle::{HANDSHAKE_FRAME_BYTES, Lapse, Lifecycle, Phase, Read},
    output::{DEFERRED_MESSAGES, Output},
    pieces::Pieces,
};
use crate::{
    Client, ClientEndpoint, Close, ConnectionInfo, Context, Endpoint, Gate, Login, Names,
    Previewer, Previews, Protocol, Rights, Settings, Traffic, User,
};

/// A client's connection, in the protocol `P`.
pub struct Connection<P: Protocol> {
    id: ClientId,
    settings: Arc<Settings>,
    entropy: u128,
    input: Input,
    out: Output,
    life: Lifecycle,
    protocol: P,
    /// From the login until the connection starts to close.
    logged_in: Option<Box<LoggedIn<P>>>,
    catch_up: CatchUp,
    hung_up: bool,
}

impl<P: Protocol> Connection<P> {
    /// `entropy` must be fresh random bits. Generated names and reply-to tokens are made from it.
    pub fn new(id: ClientId, settings: Arc<Settings>, entropy: u128, now_ms: u64) -> Self {
        Self {
            id,
            entropy,
            input: Input::default(),
            out: Output::new(P::FIRST_FRAME_BYTES),
            life: Lifecycle::new(settings.handshake_ms, now_ms),
            protocol: P::new(&settings, entropy),
            settings,
            logged_in: None,
            catch_up: CatchUp::Due,
            hung_up: false,
        }
    }

    fn set_time(&mut self, now_ms: u64) {
        self.life.set_time(now_ms);
        if let Some(logged_in) = &mut self.logged_in {
            logged_in.client.traffic.set_time(now_ms);
        }
    }

    fn set_previews(&mut self, previews: Option<Previews>) {
        if let Some(logged_in) = &mut self.logged_in {
            logged_in.client.previews = previews;
        }
    }

    fn traffic(&self) -> Option<&Traffic> {
        self.logged_in.as_ref().map(|logged_in| &logged_in.client.traffic)
    }

    fn is_holding(&self) -> bool {
        self.logged_in.as_ref().is_some_and(|logged_in| self.protocol.is_holding(&logged_in.shared))
    }

    /// Runs `work` if a client is logged in.
    fn with_client<T>(
        &mut self,
        shard: &mut Shard,
        work: impl FnOnce(&mut P, &mut Context<'_, P>) -> T,
    ) -> Option<T> {
        let cx = &mut self.logged_in.as_mut()?.context(&mut self.out, shard, self.id);
        Some(work(&mut self.protocol, cx))
    }

    fn catch_up_if_due(&mut self, shard: &mut Shard) {
        if let Some(logged_in) = &mut self.logged_in {
            let cx = &mut logged_in.context(&mut self.out, shard, self.id);
            self.catch_up.ask_if_due(cx);
        }
    }

    /// Handles bytes that have just arrived, or with `None` the input that had stalled.
    fn read(&mut self, arrived: Option<&[u8]>, shard: &mut Shard) {
        let Self { id, input, out, life, protocol, logged_in, catch_up, .. } = self;
        let pass = |bytes: &[u8]| match logged_in {
            Some(_) if *catch_up != CatchUp::Over => Progress { used: 0, needs: None },
            Some(logged_in) => {
                let cx = &mut logged_in.context(out, shard, *id);
                life.read(bytes, |bytes, life| protocol.read(bytes, life, cx))
            }
            None => life.read(bytes, |bytes, life| protocol.read_control(bytes, life, out)),
        };
        match arrived {
            Some(bytes) => input.feed(bytes, pass),
            None => input.resume(pass),
        }
        self.release_if_ended(shard);
    }

    /// A client that we have stopped reading cannot be timed out, unless it is the one at fault.
    fn excuse_silence(&mut self) {
        let is_holding = self.is_holding();
        let Some(logged_in) = &mut self.logged_in else { return };
        let traffic = &mut logged_in.client.traffic;
        let is_paused = self.input.is_stalled() && !traffic.is_backed_up(&self.out);
        if is_paused {
            self.life.heard();
        }
        if is_paused || is_holding {
            traffic.renew_partial();
        }
    }

    /// Lets a client go once all that it sent is handled. One that has shut its half of the socket
    /// may still be waiting for the answer to its close, as Qpid Proton does.
    fn leave_if_done(&mut self, shard: &mut Shard) {
        let is_busy = self.traffic().is_some_and(Traffic::awaits_reply) || self.is_holding();
        if is_busy || self.input.is_stalled() && !self.life.has_ended() {
            return;
        }
        if self.life.phase() == Phase::Leaving {
            let has_left = self.with_client(shard, |protocol, cx| {
                !cx.client.traffic.linger(cx.shard.confirmed()) && protocol.leave(cx)
            });
            if has_left == Some(false) {
                return;
            }
            self.end(Close::Agreed);
        }
        if self.hung_up {
            self.life.finish();
        }
    }

    /// Sends heartbeats and enforces timeouts. It comes last, once all other output is written.
    fn keep_deadlines(&mut self) {
        if let Some(Err(why)) = self.traffic().map(Traffic::check_partial_age) {
            self.end(Close::Unfinished(why));
        }
        match self.life.tick(&self.out) {
            Some(Lapse::OurHeartbeat) => P::write_heartbeat(&mut self.out),
            Some(Lapse::TheirHeartbeat) => self.end(Close::Silent),
            None => {}
        }
    }

    fn end(&mut self, why: Close<'_, P::Error>) {
        // A refusal is given in answer to the client's open, which must be read for that.
        self.catch_up = CatchUp::Over;
        self.protocol.close(why, &mut self.life, &mut self.out);
    }

    fn release_if_ended(&mut self, shard: &mut Shard) {
        if self.life.has_ended() && self.logged_in.take().is_some() {
            self.protocol.drop_channels();
            shard.disconnect(self.id);
        }
    }
}

impl<P: Protocol> Endpoint for Connection<P> {
    fn handle_input(&mut self, bytes: &[u8], shard: &mut Shard, now_ms: u64) {
        self.set_time(now_ms);
        self.life.heard();
        self.read(Some(bytes), shard);
    }

    fn handle_eof(&mut self, _: &mut Shard, now_ms: u64) {
        self.set_time(now_ms);
        self.hung_up = true;
        self.life.hurry();
    }

    fn close(&mut self, reason: &str, shard: &mut Shard, now_ms: u64) {
        self.set_time(now_ms);
        self.end(Close::Forced(reason));
        shard.release_all(self.id);
        self.release_if_ended(shard);
    }

    fn drive(&mut self, shard: &mut Shard, now_ms: u64) {
        self.set_time(now_ms);
        self.release_if_ended(shard);
        self.catch_up_if_due(shard);
        self.excuse_silence();
        if let Some(Err(error)) = self.with_client(shard, duties::resume) {
            self.end(Close::Failed(error));
        }
        self.read(None, shard);

        let (is_open, hung_up) = (self.life.phase() == Phase::Open, self.hung_up);
        self.with_client(shard, |protocol, cx| {
            if is_open {
                protocol.announce_block(cx);
            }
            duties::confirm(protocol, cx);
            if is_open && !hung_up {
                duties::deliver(protocol, cx);
            }
        });
        self.leave_if_done(shard);
        self.keep_deadlines();
        self.release_if_ended(shard);
    }

    fn take_output(&mut self) -> Pieces {
        self.out.take()
    }

    fn wants_input(&self) -> bool {
        !self.input.is_stalled() && !self.hung_up && !self.is_finished()
    }

    fn deadline(&self) -> Option<u64> {
        self.life.deadline().into_iter().chain(self.traffic().and_then(Traffic::deadline)).min()
    }

    fn is_finished(&self) -> bool {
        self.life.phase() == Phase::Finished
    }

    fn disconnect(&mut self, shard: &mut Shard) {
        self.life.finish();
        self.release_if_ended(shard);
    }

    fn failure(&self) -> Option<&str> {
        self.life.failure()
    }

    fn client(&mut self) -> Option<&mut dyn ClientEndpoint> {
        Some(self)
    }
}

impl<P: Protocol> ClientEndpoint for Connection<P> {
    fn handle_event(&mut self, event: ClientEvent, shard: &mut Shard) {
        if let Err(refusal) = self.catch_up.notice(&event) {
            return self.end(Close::Forced(&refusal.text));
        }
        let result = self.with_client(shard, |protocol, cx| duties::dispatch(event, protocol, cx));
        if let Some(Err(error)) = result {
            self.end(Close::Failed(error));
            self.release_if_ended(shard);
        }
    }

    fn previewer(&self) -> Option<Previewer> {
        let user = self.logged_in.as_ref()?.client.user.name().to_owned();
        let (settings, skip_bytes) = (self.settings.clone(), self.input.missing_bytes());
        Some(Previewer { settings, user, skip_bytes, scan: P::preview })
    }

    fn handle_previewed(&mut self, previews: Previews, shard: &mut Shard, now_ms: u64) {
        let input = previews.input();
        self.set_previews(Some(previews));
        self.handle_input(&input, shard, now_ms);
        self.set_previews(None);
    }

    fn handle_unsent(&mut self, unsent_bytes: usize) {
        let grown_bytes = self.out.set_unsent(unsent_bytes);
        if let Some(logged_in) = &mut self.logged_in {
            logged_in.client.traffic.follow_output(&self.out, grown_bytes);
        }
    }

    fn poll_login(&mut self) -> Option<Login> {
        self.life.poll_login()
    }

    fn handle_login(&mut self, rights: Option<Arc<dyn Rights>>) {
        if !self.life.answer_login(rights.is_some()) {
            return;
        }
        let Some(rights) = rights else {
            return self.protocol.refuse_login(&mut self.life, &mut self.out);
        };
        let user = User::new(self.life.login_name().to_owned(), rights, Names::new(self.entropy));
        self.logged_in = Some(Box::new(LoggedIn {
            client: Client::new(self.settings.clone(), user),
            shared: self.protocol.accept_login(&mut self.life, &mut self.out),
        }));
    }

    fn set_rights(&mut self, rights: Arc<dyn Rights>) {
        if let Some(logged_in) = &mut self.logged_in {
            logged_in.client.set_rights(rights);
        }
    }

    fn awaits_shard(&self) -> bool {
        self.logged_in.as_ref().is_some_and(|logged_in| {
            self.input.is_stalled() || self.is_holding() || logged_in.client.awaits_confirms()
        })
    }

    fn user(&self) -> Option<&str> {
        self.life.is_logged_in().then(|| self.life.login_name())
    }

    fn vhost(&self) -> Option<&Vhost> {
        let logged_in = self.logged_in.as_ref().filter(|_| self.life.phase() == Phase::Open)?;
        Some(logged_in.client.user.vhost())
    }

    fn label(&self, id: ConsumerId) -> Option<(u16, String)> {
        self.protocol.label(id, self.logged_in.as_ref()?.client.consumers.owner(id)?)
    }

    fn info(&self) -> ConnectionInfo {
        let mut info = ConnectionInfo {
            user: self.user().map(str::to_owned),
            vhost: self.vhost().map(|vhost| vhost.name.to_string()),
            protocol: P::NAME,
            state: match self.life.phase() {
                Phase::Opening | Phase::AwaitingLogin => "opening",
                Phase::Open if self.protocol.is_blocked() => "blocked",
                Phase::Open => "running",
                Phase::Leaving | Phase::Closing | Phase::Finished => "closing",
            },
            published: self.traffic().map_or(0, |traffic| traffic.published),
            delivered: self.traffic().map_or(0, |traffic| traffic.delivered),
            ..ConnectionInfo::default()
        };
        self.protocol
            .describe(self.logged_in.as_ref().map(|logged_in| &logged_in.shared), &mut info);
        info
    }
}

struct LoggedIn<P: Protocol> {
    client: Client<P::Owner>,
    shared: P::Shared,
}

impl<P: Protocol> LoggedIn<P> {
    fn context<'a>(
        &'a mut self,
        out: &'a mut Output,
        shard: &'a mut Shard,
        id: ClientId,
    ) -> Context<'a, P> {
        let shard = Gate::new(shard, id, self.client.user.vhost().clone());
        Context { client: &mut self.client, shared: &mut self.shared, out, shard }
    }
}
