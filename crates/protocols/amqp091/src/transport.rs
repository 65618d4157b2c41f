//! The life of a connection, which is the same for clients and forwarders: the handshake,
//! framing, heartbeats and closing. Frames on channels are passed up.

use bytes::BufMut;
use topicmesh_properties::{Put, lossy};

use crate::{
    Login,
    exception::{Code, Exception},
    handshake::{self, ClientProperties, OLD_PROTOCOL_HEADER, PROTOCOL_HEADER},
    output::Output,
    shared::{
        Progress,
        limits::{CLOSE_MS, HANDSHAKE_FRAME_BYTES, LEAVE_MS},
    },
    wire::{Frame, FrameKind, Method, Parsed, Tuning, id},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    AwaitingHeader,
    AwaitingStartOk,
    AwaitingLogin,
    AwaitingTuneOk,
    AwaitingOpen,
    Open,
    /// The peer has sent `connection.close`, and its earlier frames are being finished.
    Leaving,
    /// We have sent `connection.close` or its answer, and the peer has yet to hang up.
    Closing,
    Finished,
}

/// What became of a frame that was passed up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    /// It was handled, along with this many of the bytes after it.
    Took(usize),
    /// It must be offered again later.
    Stalled,
}

#[derive(Debug)]
pub(crate) struct Transport {
    pub(crate) out: Output,
    pub(crate) client: ClientProperties,
    phase: Phase,
    cluster_name: String,
    /// Our offer, until the peer has answered it.
    tuning: Tuning,
    user: Option<String>,
    login: Option<Login>,
    /// Waits for `connection.open`, where every client understands a close.
    refusal: Option<Exception>,
    /// Frame boundaries are lost, so input is discarded.
    deaf: bool,
    failure: Option<String>,
    now_ms: u64,
    phase_deadline_ms: Option<u64>,
    heard_ms: u64,
    spoke_ms: u64,
}

impl Transport {
    pub(crate) fn new(cluster_name: &str, offer: Tuning, handshake_ms: u64, now_ms: u64) -> Self {
        Self {
            out: Output::new(HANDSHAKE_FRAME_BYTES),
            client: ClientProperties::default(),
            phase: Phase::AwaitingHeader,
            cluster_name: cluster_name.to_owned(),
            tuning: offer,
            user: None,
            login: None,
            refusal: None,
            deaf: false,
            failure: None,
            now_ms,
            phase_deadline_ms: Some(now_ms + handshake_ms),
            heard_ms: now_ms,
            spoke_ms: now_ms,
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    /// Nothing more will be done on its channels.
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Closing | Phase::Finished)
    }

    pub(crate) fn tuning(&self) -> Tuning {
        self.tuning
    }

    pub(crate) fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    pub(crate) fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    pub(crate) fn set_time(&mut self, now_ms: u64) {
        self.now_ms = now_ms;
    }

    /// The peer has sent something, or cannot be blamed for its silence.
    pub(crate) fn heard(&mut self) {
        self.heard_ms = self.now_ms;
    }

    /// Handles as much of `bytes` as it can. `on_frame` gets each frame on a channel, the bytes
    /// after it, and how many channels there may be.
    #[inline]
    pub(crate) fn read(
        &mut self,
        bytes: &[u8],
        mut on_frame: impl FnMut(Frame<'_>, &[u8], u16, &mut Output) -> Result<Flow, Exception>,
    ) -> Progress {
        let mut used = 0;
        loop {
            let rest = &bytes[used..];
            if self.deaf || matches!(self.phase, Phase::Leaving | Phase::Finished) {
                return Progress { used: bytes.len(), needs: Some(1) };
            } else if self.phase == Phase::AwaitingLogin {
                return Progress { used, needs: None };
            } else if self.phase == Phase::AwaitingHeader {
                let Some(header) = rest.first_chunk() else {
                    return Progress { used, needs: Some(PROTOCOL_HEADER.len()) };
                };
                self.greet(header);
                used += header.len();
                continue;
            }
            let frame = match Frame::parse(rest, self.out.frame_max()) {
                Ok(Parsed::Frame(frame)) => frame,
                Ok(Parsed::Needs(size)) => return Progress { used, needs: Some(size) },
                Err(malformed) => {
                    self.deaf = true;
                    self.fail(malformed.into());
                    continue;
                }
            };
            let flow = if self.phase == Phase::Open && frame.channel != 0 {
                on_frame(frame, &rest[frame.size()..], self.tuning.channel_max, &mut self.out)
            } else {
                self.control(frame).map(|()| Flow::Took(0))
            };
            match flow {
                Ok(Flow::Took(more)) => used += frame.size() + more,
                Ok(Flow::Stalled) => return Progress { used, needs: None },
                Err(exception) => {
                    used += frame.size();
                    self.fail(exception);
                }
            }
        }
    }

    fn greet(&mut self, header: &[u8; 8]) {
        if header == PROTOCOL_HEADER || header == OLD_PROTOCOL_HEADER {
            self.out.method(0, id::CONNECTION_START, |out| {
                handshake::encode_start(&self.cluster_name, out)
            });
            self.phase = Phase::AwaitingStartOk;
        } else {
            self.out.raw(PROTOCOL_HEADER);
            self.abort(format!("expected AMQP 0-9-1, but got \"{}\"", header.escape_ascii()));
        }
    }

    fn control(&mut self, frame: Frame<'_>) -> Result<(), Exception> {
        let method = frame.method_id().unwrap_or(0);
        if self.phase == Phase::Closing {
            match (frame.channel, method) {
                (0, id::CONNECTION_CLOSE) => self.confirm_close(),
                (0, id::CONNECTION_CLOSE_OK) => self.phase = Phase::Finished,
                _ => {}
            }
            return Ok(());
        }
        let result = match (frame.channel, frame.kind) {
            (0, FrameKind::Heartbeat) => Ok(()),
            (0, FrameKind::Method) => self.connection_method(frame.payload),
            (0, _) => Err(Code::UnexpectedFrame.because("content on channel 0")),
            _ => Err(Code::ChannelError.because("a channel was used before 'connection.open'")),
        };
        result.map_err(|exception| exception.during(method))
    }

    fn connection_method(&mut self, payload: &[u8]) -> Result<(), Exception> {
        match (self.phase, Method::decode(payload)?) {
            (Phase::AwaitingStartOk, Method::StartOk { properties, mechanism, response }) => {
                self.client = ClientProperties::decode(properties);
                let login = Login::decode(mechanism, response)?;
                if self.refusal.is_some() {
                    self.offer_tuning();
                } else {
                    self.user = Some(login.user.clone());
                    self.login = Some(login);
                    self.phase = Phase::AwaitingLogin;
                }
            }
            (Phase::AwaitingTuneOk, Method::TuneOk(answer)) => {
                self.tuning = handshake::negotiate(self.tuning, answer)?;
                self.out.set_frame_max(self.tuning.frame_max as usize);
                self.phase = Phase::AwaitingOpen;
            }
            (Phase::AwaitingOpen, Method::ConnectionOpen { vhost }) => {
                if let Some(refusal) = self.refusal.take() {
                    return Err(refusal);
                } else if vhost != b"/" {
                    let detail = format!("vhost {} not found; the only one is '/'", lossy(vhost));
                    return Err(Code::NotAllowed.because(detail));
                }
                self.out.method(0, id::CONNECTION_OPEN_OK, |out| out.put_short(b""));
                (self.phase, self.phase_deadline_ms) = (Phase::Open, None);
            }
            // It is for tokens that expire. A password is only checked at the login, as in RabbitMQ.
            (Phase::Open, Method::UpdateSecret) => {
                self.out.signal(0, id::CONNECTION_UPDATE_SECRET_OK)
            }
            (Phase::Open, Method::ConnectionClose) => {
                self.phase = Phase::Leaving;
                self.hurry();
            }
            (_, Method::ConnectionClose) => self.confirm_close(),
            _ => return Err(Code::CommandInvalid.because("unexpected method on channel 0")),
        }
        Ok(())
    }

    fn offer_tuning(&mut self) {
        self.out.method(0, id::CONNECTION_TUNE, |out| {
            out.put_u16(self.tuning.channel_max);
            out.put_u32(self.tuning.frame_max);
            out.put_u16(self.tuning.heartbeat_s);
        });
        self.phase = Phase::AwaitingTuneOk;
    }

    pub(crate) fn poll_login(&mut self) -> Option<Login> {
        self.login.take()
    }

    pub(crate) fn answer_login(&mut self, accepted: bool) {
        let user = self.user().unwrap_or_default();
        let refusal = format!("Login was refused for user '{user}': wrong name or password");
        match (self.phase, accepted) {
            (Phase::AwaitingLogin, true) => self.offer_tuning(),
            (Phase::AwaitingLogin, false) if self.client.hears_login_failure => {
                self.fail(Code::AccessRefused.because(refusal));
            }
            (Phase::AwaitingLogin, false) => self.abort(refusal),
            _ => {}
        }
    }

    /// Closes in the way that makes clients reconnect.
    pub(crate) fn force_close(&mut self, reason: &str) {
        let exception = Code::ConnectionForced.because(reason);
        match self.phase {
            Phase::Open => self.fail(exception),
            Phase::Leaving => self.confirm_close(),
            _ => self.refusal = Some(exception),
        }
    }

    pub(crate) fn fail(&mut self, exception: Exception) {
        if !self.has_ended() {
            self.out.method(0, id::CONNECTION_CLOSE, |out| exception.encode(out));
            self.failure = Some(exception.to_string());
            self.await_hang_up();
        }
    }

    /// Ends without a word to the peer.
    fn abort(&mut self, reason: String) {
        self.failure.get_or_insert(reason);
        self.finish();
    }

    pub(crate) fn finish(&mut self) {
        self.phase = Phase::Finished;
    }

    /// The peer hangs up first. Some clients take our doing so for a failure, if they notice it
    /// before they have dealt with the answer.
    pub(crate) fn confirm_close(&mut self) {
        self.out.signal(0, id::CONNECTION_CLOSE_OK);
        if !self.has_ended() {
            self.await_hang_up();
        }
    }

    fn await_hang_up(&mut self) {
        (self.phase, self.phase_deadline_ms) = (Phase::Closing, Some(self.now_ms + CLOSE_MS));
    }

    /// The peer is going, so what it has sent gets only so long.
    pub(crate) fn hurry(&mut self) {
        self.phase_deadline_ms.get_or_insert(self.now_ms + LEAVE_MS);
    }

    /// Sends heartbeats and enforces timeouts. Call it last, once all other output is written.
    pub(crate) fn tick(&mut self) {
        let now_ms = self.now_ms;
        if self.phase == Phase::Finished {
            return;
        } else if self.phase_deadline_ms.is_some_and(|deadline| deadline <= now_ms) {
            return match self.phase {
                Phase::Open | Phase::Leaving => {
                    self.abort(
                        "the client left before all that it had sent could be handled".into(),
                    );
                }
                Phase::Closing => self.finish(),
                _ => self.abort("the handshake took too long".into()),
            };
        }
        let Some((speak_ms, hear_ms)) = self.heartbeat_deadlines() else { return };
        if hear_ms <= now_ms {
            let timeout_s = self.tuning.heartbeat_s;
            self.abort(format!("missed heartbeats from the client (timeout {timeout_s} s)"));
        } else if !self.out.is_empty() {
            self.spoke_ms = now_ms;
        } else if speak_ms <= now_ms {
            self.out.heartbeat();
            self.spoke_ms = now_ms;
        }
    }

    pub(crate) fn deadline(&self) -> Option<u64> {
        let heartbeat = self.heartbeat_deadlines().map(|(speak, hear)| speak.min(hear));
        let deadlines = [self.phase_deadline_ms, heartbeat].into_iter().flatten();
        deadlines.min().filter(|_| self.phase != Phase::Finished)
    }

    /// When we must next have spoken, and when the peer must. RabbitMQ is as patient.
    fn heartbeat_deadlines(&self) -> Option<(u64, u64)> {
        let period_ms = u64::from(self.tuning.heartbeat_s) * 1000;
        (self.phase == Phase::Open && period_ms > 0)
            .then(|| (self.spoke_ms + period_ms / 2, self.heard_ms + 3 * period_ms))
    }
}
