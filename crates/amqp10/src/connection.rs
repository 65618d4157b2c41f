//! A client's connection.

use std::sync::Arc;

use bytes::Bytes;
use topicmesh_amqp091::{ConnectionInfo, Login, Rights, Settings, shared::Input};
use topicmesh_engine::{ClientEvent, ClientId, Shard};

use crate::{
    error::Condition,
    transport::{Phase, Transport},
};

/// How long a half-received message may go without growing, while it holds memory that all share.
const PARTIAL_MESSAGE_MS: u64 = 30_000;
/// How long the answer to a close waits for the client's last messages to be stored.
const LINGER_MS: u64 = 2000;

/// One client. Each method means what it does on [`topicmesh_amqp091::Connection`], which also gives
/// the order in which to call them.
pub struct Connection {
    input: Input,
    transport: Transport,
    hung_up: bool,
    linger_until_ms: Option<u64>,
}

impl Connection {
    pub fn new(client: ClientId, settings: Arc<Settings>, entropy: u128, now_ms: u64) -> Self {
        Self {
            input: Input::default(),
            transport: Transport::new(client, settings, entropy, now_ms),
            hung_up: false,
            linger_until_ms: None,
        }
    }

    pub fn handle_input(&mut self, bytes: &[u8], shard: &mut Shard, now_ms: u64) {
        self.set_time(now_ms);
        self.transport.heard_ms = now_ms;
        self.input.feed(bytes, |bytes| self.transport.read(bytes, shard));
        self.transport.release_if_ended(shard);
    }

    pub fn handle_eof(&mut self, now_ms: u64) {
        self.set_time(now_ms);
        self.hung_up = true;
        self.transport.hurry();
    }

    pub fn handle_event(&mut self, event: ClientEvent, shard: &mut Shard) {
        let transport = &mut self.transport;
        if let Some(sessions) = &mut transport.sessions
            && let Err(error) = sessions.handle_event(event, &mut transport.out, shard)
        {
            transport.fail(error);
            transport.release_if_ended(shard);
        }
    }

    pub fn handle_sent(&mut self, bytes: usize) {
        let Transport { out, sessions, .. } = &mut self.transport;
        out.sent(bytes);
        if let Some(sessions) = sessions {
            let deliveries = &mut sessions.peer.deliveries;
            deliveries.set(out.unsent_bytes().min(deliveries.bytes()));
        }
    }

    pub fn handle_login(&mut self, rights: Option<Arc<dyn Rights>>) {
        self.transport.answer_login(rights);
    }

    /// Replaces the user's rights. Receivers that they no longer allow are detached.
    pub fn set_rights(&mut self, rights: Arc<dyn Rights>) {
        if let Some(sessions) = &mut self.transport.sessions {
            sessions.set_rights(rights);
        } else if let Some(old) = &mut self.transport.rights {
            *old = rights;
        }
    }

    /// Closes with `amqp:connection:forced`, which makes clients reconnect.
    pub fn close(&mut self, reason: &str, shard: &mut Shard, now_ms: u64) {
        self.set_time(now_ms);
        self.transport.force_close(reason);
        self.transport.release_if_ended(shard);
    }

    pub fn drive(&mut self, shard: &mut Shard, now_ms: u64) {
        self.set_time(now_ms);
        self.excuse_silence();
        let transport = &mut self.transport;
        if let Some(sessions) = &mut transport.sessions
            && let Err(error) = sessions.resume(&mut transport.out, shard)
        {
            transport.fail(error);
        }
        self.input.resume(|bytes| transport.read(bytes, shard));
        transport.release_if_ended(shard);
        if let Some(sessions) = &mut transport.sessions {
            sessions.confirm(&mut transport.out, shard);
            if transport.phase == Phase::Open && !self.hung_up {
                sessions.deliver(&mut transport.out, shard);
            }
        }
        self.leave_if_done(shard, now_ms);
        if self.partial_deadline().is_some_and(|deadline| deadline <= now_ms) {
            let reason =
                format!("a message was left unfinished for {} s", PARTIAL_MESSAGE_MS / 1000);
            self.transport.fail(Condition::ResourceLimit.because(reason));
        }
        self.transport.tick();
        self.transport.release_if_ended(shard);
    }

    pub fn poll_login(&mut self) -> Option<Login> {
        self.transport.login.take()
    }

    pub fn poll_output(&mut self) -> Option<Bytes> {
        self.transport.out.poll()
    }

    pub fn wants_input(&self) -> bool {
        !self.input.is_stalled() && !self.hung_up && !self.is_finished()
    }

    pub fn awaits_shard(&self) -> bool {
        self.transport.sessions.as_ref().is_some_and(|sessions| {
            let waits = self.input.is_stalled() || sessions.is_holding();
            waits || !sessions.peer.confirming.is_empty() || self.linger_until_ms.is_some()
        })
    }

    pub fn deadline(&self) -> Option<u64> {
        let own = [self.partial_deadline(), self.linger_until_ms.filter(|_| !self.is_finished())];
        self.transport.deadlines().into_iter().chain(own).flatten().min()
    }

    pub fn is_finished(&self) -> bool {
        self.transport.phase == Phase::Finished
    }

    pub fn disconnect(&mut self, shard: &mut Shard) {
        self.transport.phase = Phase::Finished;
        self.transport.release_if_ended(shard);
    }

    pub fn user(&self) -> Option<&str> {
        self.transport.user.as_deref().filter(|_| self.transport.rights.is_some())
    }

    pub fn failure(&self) -> Option<&str> {
        self.transport.failure.as_deref()
    }

    /// The name is the container id, and sessions count as channels.
    pub fn info(&self) -> ConnectionInfo {
        let Transport { sessions, phase, container, product, settings, .. } = &self.transport;
        let mut info = ConnectionInfo {
            user: self.user().map(str::to_owned),
            name: container.clone(),
            product: product.clone(),
            state: match phase {
                Phase::Open if sessions.as_ref().is_some_and(|s| s.is_holding()) => "blocked",
                Phase::Open => "running",
                Phase::Leaving | Phase::Closing | Phase::Finished => "closing",
                _ => "opening",
            },
            heartbeat_s: settings.heartbeat_s,
            ..ConnectionInfo::default()
        };
        if let Some(sessions) = sessions {
            sessions.describe(&mut info);
        }
        info
    }

    fn set_time(&mut self, now_ms: u64) {
        self.transport.now_ms = now_ms;
        if let Some(sessions) = &mut self.transport.sessions {
            sessions.peer.now_ms = now_ms;
        }
    }

    /// A client that we have stopped reading cannot be timed out, unless it is the one at fault.
    fn excuse_silence(&mut self) {
        let Transport { sessions: Some(sessions), out, heard_ms, now_ms, .. } = &mut self.transport
        else {
            return;
        };
        let is_paused = self.input.is_stalled() && !sessions.peer.is_backed_up(out);
        if is_paused {
            *heard_ms = *now_ms;
        }
        if is_paused || sessions.is_holding() {
            sessions.peer.partial_grew_ms = *now_ms;
        }
    }

    fn partial_deadline(&self) -> Option<u64> {
        let peer = &self.transport.sessions.as_ref()?.peer;
        (peer.partial.bytes() > 0).then(|| peer.partial_grew_ms + PARTIAL_MESSAGE_MS)
    }

    /// Lets a client go once all that it sent is handled. Scripts send and close without waiting for
    /// outcomes, and expect the messages to be there, so a close also waits a little for those.
    fn leave_if_done(&mut self, shard: &Shard, now_ms: u64) {
        let sessions = self.transport.sessions.as_deref();
        let is_busy = sessions.is_some_and(|s| s.peer.requests > 0 || s.is_holding());
        if is_busy || self.input.is_stalled() && !self.transport.has_ended() {
            return;
        }
        if self.hung_up {
            self.transport.phase = Phase::Finished;
        } else if self.transport.phase == Phase::Leaving {
            let is_stored = sessions.and_then(|s| s.peer.last_receipt) < Some(shard.confirmed());
            if is_stored || *self.linger_until_ms.get_or_insert(now_ms + LINGER_MS) <= now_ms {
                self.transport.confirm_close();
            }
        }
    }
}
