//! A client's connection.

use std::sync::Arc;

use bytes::Bytes;
use topicmesh_amqp091::{
    ConnectionInfo, Login, Rights, Settings,
    shared::{Input, Traffic},
};
use topicmesh_engine::{ClientEvent, ClientId, Shard};

use crate::{
    error::Condition,
    sessions::Sessions,
    transport::{Phase, Transport},
};

/// One client. Each method means what it does on [`topicmesh_amqp091::Connection`], which also gives
/// the order in which to call them.
pub struct Connection {
    input: Input,
    transport: Transport,
    hung_up: bool,
}

impl Connection {
    pub fn new(client: ClientId, settings: Arc<Settings>, entropy: u128, now_ms: u64) -> Self {
        Self {
            input: Input::default(),
            transport: Transport::new(client, settings, entropy, now_ms),
            hung_up: false,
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
            sessions.peer.traffic.sent(out);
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
        shard.release_all(self.transport.client);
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
        self.leave_if_done(shard);
        if let Some(Err(why)) = self.traffic().map(Traffic::check_partial_age) {
            self.transport.fail(Condition::ResourceLimit.because(why));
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
            waits || !sessions.peer.confirming.is_empty() || sessions.peer.traffic.is_lingering()
        })
    }

    pub fn deadline(&self) -> Option<u64> {
        let own = self.traffic().and_then(Traffic::deadline);
        self.transport.deadlines().into_iter().flatten().chain(own).min()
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
            sessions.peer.traffic.now_ms = now_ms;
        }
    }

    /// A client that we have stopped reading cannot be timed out, unless it is the one at fault.
    fn excuse_silence(&mut self) {
        let Transport { sessions: Some(sessions), out, heard_ms, now_ms, .. } = &mut self.transport
        else {
            return;
        };
        let is_paused = self.input.is_stalled() && !sessions.peer.traffic.is_backed_up(out);
        if is_paused {
            *heard_ms = *now_ms;
        }
        if is_paused || sessions.is_holding() {
            sessions.peer.traffic.renew_partial();
        }
    }

    fn traffic(&self) -> Option<&Traffic> {
        self.transport.sessions.as_ref().map(|sessions| &sessions.peer.traffic)
    }

    /// Lets a client go once all that it sent is handled. Qpid Proton shuts its half of the socket
    /// after its close, and still waits for the answer.
    fn leave_if_done(&mut self, shard: &mut Shard) {
        let transport = &mut self.transport;
        let is_busy =
            |sessions: &Sessions| sessions.peer.traffic.requests > 0 || sessions.is_holding();
        if transport.sessions.as_deref().is_some_and(is_busy)
            || self.input.is_stalled() && !transport.has_ended()
        {
            return;
        }
        if transport.phase == Phase::Leaving {
            let sessions = transport.sessions.as_mut();
            if !sessions.is_some_and(|sessions| sessions.peer.traffic.linger(shard.confirmed())) {
                // They may still hold what an open transaction has settled.
                shard.release_all(transport.client);
                transport.confirm_close();
            }
        } else if self.hung_up {
            transport.phase = Phase::Finished;
        }
    }
}
