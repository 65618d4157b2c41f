//! The life of a connection: SASL, opening, heartbeats and closing. Other frames go to the sessions.

use std::sync::Arc;

use topicmesh_amqp091::{
    Login, Rights, Settings,
    shared::{
        Output, Progress, User,
        limits::{CLOSE_MS, HANDSHAKE_FRAME_BYTES, LEAVE_MS},
    },
};
use topicmesh_engine::{ClientId, Shard};

use crate::{
    error::{Condition, Error},
    handshake::{self, AMQP_HEADER, MECHANISMS, MIN_FRAME_BYTES, SASL_HEADER},
    peer::{Peer, Step},
    sessions::Sessions,
    wire::{Binary, Frame, Open, Parsed, Performative, PutFrame, code},
};

/// A peer may ask for any idle timeout, but cannot keep a shard busy with heartbeats.
const MIN_HEARTBEAT_MS: u64 = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    AwaitingHeader,
    AwaitingSasl,
    AwaitingLogin {
        sasl: bool,
    },
    AwaitingSecondHeader,
    AwaitingOpen,
    Open,
    /// The peer has sent `close`, and its earlier frames are being finished.
    Leaving,
    /// We have sent `close`.
    Closing,
    Finished,
}

pub(crate) struct Transport {
    pub(crate) out: Output,
    pub(crate) phase: Phase,
    /// From the peer's `open` until the connection starts to close.
    pub(crate) sessions: Option<Box<Sessions>>,
    pub(crate) login: Option<Login>,
    pub(crate) user: Option<String>,
    /// Known once the login is accepted.
    pub(crate) rights: Option<Arc<dyn Rights>>,
    pub(crate) container: Option<String>,
    pub(crate) product: Option<String>,
    pub(crate) failure: Option<String>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) now_ms: u64,
    pub(crate) heard_ms: u64,
    pub(crate) client: ClientId,
    entropy: u128,
    /// Waits for the peer's `open`, since a reason cannot be given before.
    refusal: Option<Error>,
    /// Frame boundaries are lost, so input is discarded.
    deaf: bool,
    phase_deadline_ms: Option<u64>,
    heartbeat_ms: Option<u64>,
    spoke_ms: u64,
}

impl Transport {
    pub(crate) fn new(
        client: ClientId,
        settings: Arc<Settings>,
        entropy: u128,
        now_ms: u64,
    ) -> Self {
        Self {
            out: Output::new(MIN_FRAME_BYTES as usize),
            phase: Phase::AwaitingHeader,
            sessions: None,
            login: None,
            user: None,
            rights: None,
            container: None,
            product: None,
            failure: None,
            now_ms,
            heard_ms: now_ms,
            client,
            entropy,
            refusal: None,
            deaf: false,
            phase_deadline_ms: Some(now_ms + settings.handshake_ms),
            heartbeat_ms: None,
            spoke_ms: now_ms,
            settings,
        }
    }

    /// Handles as much of `bytes` as it can.
    pub(crate) fn read(&mut self, bytes: &[u8], shard: &mut Shard) -> Progress {
        let limit = match self.rights {
            Some(_) => self.settings.max_frame_bytes as usize,
            None => HANDSHAKE_FRAME_BYTES,
        };
        let mut used = 0;
        while !self.deaf {
            let rest = &bytes[used..];
            match self.phase {
                Phase::Leaving | Phase::Finished => break,
                Phase::AwaitingLogin { .. } => return Progress { used, needs: None },
                Phase::AwaitingHeader | Phase::AwaitingSecondHeader => {
                    let Some(header) = rest.first_chunk() else {
                        return Progress { used, needs: Some(AMQP_HEADER.len()) };
                    };
                    self.greet(header);
                    used += header.len();
                    continue;
                }
                _ => {}
            }
            match Frame::parse(rest, limit) {
                Ok(Parsed::Needs(size)) => return Progress { used, needs: Some(size) },
                Ok(Parsed::Frame(frame)) => {
                    match self.receive(frame, shard) {
                        Ok(Step::Done) => {}
                        Ok(Step::Stalled) => return Progress { used, needs: None },
                        Err(error) => self.fail(error),
                    }
                    used += frame.size;
                }
                Err(malformed) => {
                    self.deaf = true;
                    self.fail(Condition::Framing.because(malformed.to_string()));
                }
            }
        }
        Progress { used: bytes.len(), needs: Some(1) }
    }

    fn greet(&mut self, header: &[u8; 8]) {
        let is_first = self.phase == Phase::AwaitingHeader;
        if header == AMQP_HEADER {
            self.out.raw(AMQP_HEADER);
            self.phase = Phase::AwaitingOpen;
            if is_first {
                self.log_in(handshake::anonymous(), false);
            }
        } else if header == SASL_HEADER && is_first {
            self.out.raw(SASL_HEADER);
            self.out.send(0, code::SASL_MECHANISMS, &[&MECHANISMS]);
            self.phase = Phase::AwaitingSasl;
        } else {
            self.out.raw(if is_first { SASL_HEADER } else { AMQP_HEADER });
            self.abort(format!("expected AMQP 1.0, but got \"{}\"", header.escape_ascii()));
        }
    }

    #[inline]
    fn receive(&mut self, frame: Frame<'_>, shard: &mut Shard) -> Result<Step, Error> {
        if frame.body.is_empty() {
            return Ok(Step::Done);
        }
        match (self.phase, Performative::decode(frame.body)?) {
            (Phase::Open, Performative::Close) => {
                if let Some(sessions) = &mut self.sessions {
                    sessions.stop_delivering(&mut self.out, shard);
                }
                self.phase = Phase::Leaving;
                self.hurry();
            }
            (Phase::Open, performative) => {
                let sessions = self.sessions.as_mut().expect("an open connection has sessions");
                return sessions.receive(frame, performative, &mut self.out, shard);
            }
            (Phase::Closing, Performative::Close) => self.phase = Phase::Finished,
            (Phase::Closing, _) => {}
            (Phase::AwaitingOpen, Performative::Open(open)) => self.open(&open)?,
            (Phase::AwaitingSasl, Performative::SaslInit { mechanism, response }) => {
                match (mechanism, response) {
                    ("ANONYMOUS", _) => self.log_in(handshake::anonymous(), true),
                    ("PLAIN", Some(response)) => self.log_in_plainly(response),
                    ("PLAIN", None) => self.out.send(0, code::SASL_CHALLENGE, &[&Binary(&[])]),
                    _ => self.refuse_sasl("the SASL mechanism must be PLAIN or ANONYMOUS".into()),
                }
            }
            (Phase::AwaitingSasl, Performative::SaslResponse(response)) => {
                self.log_in_plainly(response)
            }
            _ => {
                return Err(
                    Condition::IllegalState.because("a frame came out of turn, before 'open'")
                );
            }
        }
        Ok(Step::Done)
    }

    fn log_in_plainly(&mut self, response: &[u8]) {
        match handshake::plain(response) {
            Some(login) => self.log_in(login, true),
            None => self.refuse_sasl("the login does not hold a user name and a password".into()),
        }
    }

    fn log_in(&mut self, login: Login, sasl: bool) {
        if self.refusal.is_some() {
            return self.pass_login(sasl);
        }
        self.user = Some(login.user.clone());
        (self.login, self.phase) = (Some(login), Phase::AwaitingLogin { sasl });
    }

    pub(crate) fn answer_login(&mut self, rights: Option<Arc<dyn Rights>>) {
        let Phase::AwaitingLogin { sasl } = self.phase else { return };
        if rights.is_none() && sasl {
            let user = self.user.as_deref().unwrap_or_default();
            return self.refuse_sasl(format!(
                "Login was refused for user '{user}': wrong name or password"
            ));
        } else if rights.is_none() {
            let remedy =
                "this address needs a login; give a user name and a password, for SASL PLAIN";
            self.refusal = Some(Condition::Unauthorized.because(remedy));
        }
        self.rights = rights;
        self.pass_login(sasl);
    }

    fn pass_login(&mut self, sasl: bool) {
        if sasl {
            self.out.send(0, code::SASL_OUTCOME, &[&0u8]);
        }
        self.phase = if sasl { Phase::AwaitingSecondHeader } else { Phase::AwaitingOpen };
    }

    fn refuse_sasl(&mut self, reason: String) {
        self.out.send(0, code::SASL_OUTCOME, &[&1u8]);
        self.abort(reason);
    }

    fn open(&mut self, open: &Open<'_>) -> Result<(), Error> {
        (self.container, self.product) =
            (Some(handshake::label(open.container)), handshake::product(open));
        let vhost = open.hostname.and_then(|name| name.strip_prefix("vhost:"));
        if let Some(refusal) = self.refusal.take() {
            return Err(refusal);
        } else if let Some(vhost) = vhost.filter(|vhost| *vhost != "/") {
            return Err(
                Condition::NotFound.because(format!("the only vhost is '/', not '{vhost}'"))
            );
        } else if open.max_frame_bytes < MIN_FRAME_BYTES {
            return Err(Condition::InvalidField.because("max-frame-size must be at least 512"));
        }
        let (name, rights) =
            self.user.clone().zip(self.rights.clone()).expect("it was not refused");
        let user = User::new(name, rights);
        let peer = Peer::new(
            self.client,
            self.settings.clone(),
            user,
            open.container,
            self.entropy,
            self.now_ms,
        );
        self.sessions = Some(Box::new(Sessions::new(peer)));
        self.out.set_frame_max(open.max_frame_bytes.min(self.settings.max_frame_bytes) as usize);
        self.heartbeat_ms =
            (open.idle_ms > 0).then(|| MIN_HEARTBEAT_MS.max(u64::from(open.idle_ms) / 2));
        handshake::send_open(&self.settings, false, &mut self.out);
        (self.phase, self.phase_deadline_ms) = (Phase::Open, None);
        Ok(())
    }

    /// Closes in the way that makes clients reconnect.
    pub(crate) fn force_close(&mut self, reason: &str) {
        let error = Condition::Forced.because(reason);
        match self.phase {
            Phase::Open | Phase::Leaving => self.fail(error),
            _ => self.refusal = Some(error),
        }
    }

    pub(crate) fn fail(&mut self, error: Error) {
        let next = match self.phase {
            Phase::Closing | Phase::Finished => return,
            Phase::Leaving => Phase::Finished,
            Phase::Open => Phase::Closing,
            Phase::AwaitingOpen => {
                handshake::send_open(&self.settings, true, &mut self.out);
                Phase::Closing
            }
            _ => return self.abort(error.to_string()),
        };
        self.out.send(0, code::CLOSE, &[&error]);
        self.failure = Some(error.to_string());
        (self.phase, self.phase_deadline_ms) = (next, Some(self.now_ms + CLOSE_MS));
    }

    /// Ends without another word to the peer.
    fn abort(&mut self, reason: String) {
        self.failure.get_or_insert(reason);
        self.phase = Phase::Finished;
    }

    pub(crate) fn confirm_close(&mut self) {
        self.out.send(0, code::CLOSE, &[]);
        self.phase = Phase::Finished;
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Closing | Phase::Finished)
    }

    pub(crate) fn release_if_ended(&mut self, shard: &mut Shard) {
        if self.has_ended() && self.sessions.take().is_some() {
            shard.disconnect(self.client);
        }
    }

    /// The peer is going, so what it has sent gets only so long.
    pub(crate) fn hurry(&mut self) {
        self.phase_deadline_ms.get_or_insert(self.now_ms + LEAVE_MS);
    }

    /// Sends heartbeats and enforces timeouts. Call it last, once all other output is written.
    pub(crate) fn tick(&mut self) {
        let is_due = |deadline: Option<u64>| deadline.is_some_and(|at| at <= self.now_ms);
        let [phase, hear, speak] = self.deadlines().map(is_due);
        if phase {
            match self.phase {
                Phase::Open | Phase::Leaving => {
                    self.abort(
                        "the client left before all that it had sent could be handled".into(),
                    );
                }
                _ => self.abort("the handshake took too long".into()),
            }
        } else if hear {
            let silence_s = 2 * u32::from(self.settings.heartbeat_s);
            let reason =
                format!("the client sent nothing for {silence_s} s, twice the idle timeout");
            self.fail(Condition::ResourceLimit.because(reason));
        } else if !self.out.is_empty() {
            self.spoke_ms = self.now_ms;
        } else if speak {
            self.out.frame(0, 0, |_| {});
            self.spoke_ms = self.now_ms;
        }
    }

    /// When the phase must have ended, when the peer must next have spoken, and when we must.
    pub(crate) fn deadlines(&self) -> [Option<u64>; 3] {
        let is_open = self.phase == Phase::Open;
        let patience_ms = u64::from(self.settings.heartbeat_s) * 2000;
        [
            self.phase_deadline_ms.filter(|_| self.phase != Phase::Finished),
            (is_open && patience_ms > 0).then_some(self.heard_ms + patience_ms),
            self.heartbeat_ms.filter(|_| is_open).map(|period_ms| self.spoke_ms + period_ms),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_closed_once_it_has_been_silent_for_twice_the_idle_timeout() {
        let mut transport = Transport::new(ClientId(1), Settings::new("prices").into(), 0, 0);
        (transport.phase, transport.phase_deadline_ms) = (Phase::Open, None);
        transport.heard_ms = 5000;
        for (now_ms, phase) in [(124_999, Phase::Open), (125_000, Phase::Closing)] {
            transport.now_ms = now_ms;
            transport.tick();
            assert_eq!(transport.phase, phase);
        }
        assert!(transport.failure.is_some_and(|reason| reason.contains("nothing for 120 s")));
    }
}
