//! What concerns the connection as a whole: cutting input into frames, SASL, `open` and `close`.
//! The frames of an open connection are passed up.

use std::sync::Arc;

use topicmesh_engine::{Refusal, Vhost};
use topicmesh_session::{
    Close, ConnectionInfo, HANDSHAKE_FRAME_BYTES, Heartbeats, Lifecycle, Login, Output, Phase,
    Read, Settings,
};

use crate::{
    error::{Condition, Error},
    handshake::{self, AMQP_HEADER, MECHANISMS, MIN_FRAME_BYTES, SASL_HEADER},
    wire::{Binary, Frame, Open, Parsed, Performative, PutFrame, code},
};

/// A client may ask for any idle timeout, but cannot keep a shard busy with heartbeats.
const MIN_HEARTBEAT_MS: u64 = 25;

pub(crate) struct Framing {
    settings: Arc<Settings>,
    awaiting: Awaiting,
    container: Option<String>,
    product: Option<String>,
    /// A refusal that waits for the client's `open`, since a reason cannot be given before.
    refusal: Option<Error>,
}

type Enter<'a> = dyn FnMut(&str) -> Result<(), Refusal> + 'a;

/// What the handshake needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Awaiting {
    Header,
    /// The client's SASL frames, and then the check of its login.
    Sasl,
    /// The header that follows SASL.
    SecondHeader,
    Open,
    Nothing,
}

/// What was at the start of the input.
pub(crate) enum Next<'a> {
    Done(Read),
    /// The client's `open`, which has been accepted and answered.
    Opened {
        container: &'a str,
        frame_bytes: usize,
    },
    WhileOpen(Frame<'a>, Performative<'a>),
}

impl Framing {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self { settings, awaiting: Awaiting::Header, container: None, product: None, refusal: None }
    }

    /// `enter` is given the virtual host that the connection opens, and may refuse it.
    #[inline]
    pub(crate) fn read<'a>(
        &mut self,
        bytes: &'a [u8],
        life: &mut Lifecycle,
        out: &mut Output,
        enter: &mut Enter<'_>,
    ) -> Next<'a> {
        if matches!(self.awaiting, Awaiting::Header | Awaiting::SecondHeader) {
            return Next::Done(self.greet(bytes, life, out));
        }
        let limit = match life.is_logged_in() {
            true => self.settings.max_frame_bytes as usize,
            false => HANDSHAKE_FRAME_BYTES,
        };
        let frame = match Frame::parse(bytes, limit) {
            Ok(Parsed::Frame(frame)) if !frame.body.is_empty() => frame,
            Ok(Parsed::Frame(heartbeat)) => return Next::Done(Read::Took(heartbeat.size)),
            Ok(Parsed::Needs(size)) => return Next::Done(Read::Needs(size)),
            Err(malformed) => {
                self.fail(Condition::Framing.because(malformed.to_string()), life, out);
                return Next::Done(Read::Garbled);
            }
        };
        let result = match Performative::decode(frame.body) {
            Ok(performative) if life.phase() == Phase::Open => {
                return Next::WhileOpen(frame, performative);
            }
            Ok(performative) => self.control(performative, frame.size, life, out, enter),
            Err(malformed) => Err(malformed.into()),
        };
        result.unwrap_or_else(|error| {
            self.fail(error, life, out);
            Next::Done(Read::Took(frame.size))
        })
    }

    fn greet(&mut self, bytes: &[u8], life: &mut Lifecycle, out: &mut Output) -> Read {
        let Some(header) = bytes.first_chunk() else { return Read::Needs(AMQP_HEADER.len()) };
        let is_first = self.awaiting == Awaiting::Header;
        if header == AMQP_HEADER {
            out.raw(AMQP_HEADER);
            self.awaiting = Awaiting::Open;
            if is_first {
                self.log_in(handshake::anonymous(), life, out);
            }
        } else if header == SASL_HEADER && is_first {
            out.raw(SASL_HEADER);
            out.send(0, code::SASL_MECHANISMS, &[&MECHANISMS]);
            self.awaiting = Awaiting::Sasl;
        } else {
            out.raw(if is_first { SASL_HEADER } else { AMQP_HEADER });
            life.abort(format!("expected AMQP 1.0, but got \"{}\"", header.escape_ascii()));
        }
        Read::Took(header.len())
    }

    /// Handles a frame that comes before the connection is open, or after we have closed it.
    fn control<'a>(
        &mut self,
        performative: Performative<'a>,
        frame_bytes: usize,
        life: &mut Lifecycle,
        out: &mut Output,
        enter: &mut Enter<'_>,
    ) -> Result<Next<'a>, Error> {
        let is_closing = life.phase() == Phase::Closing;
        match (self.awaiting, performative) {
            (_, Performative::Close) if is_closing => life.finish(),
            _ if is_closing => {}
            (Awaiting::Open, Performative::Open(open)) => {
                self.open(&open, life, out, enter)?;
                return Ok(Next::Opened { container: open.container, frame_bytes });
            }
            (Awaiting::Sasl, Performative::SaslInit { mechanism, response }) => {
                match (mechanism, response) {
                    ("ANONYMOUS", _) => self.log_in(handshake::anonymous(), life, out),
                    ("PLAIN", Some(response)) => self.log_in_plainly(response, life, out),
                    ("PLAIN", None) => out.send(0, code::SASL_CHALLENGE, &[&Binary(&[])]),
                    _ => refuse_sasl(
                        "the SASL mechanism must be PLAIN or ANONYMOUS".into(),
                        life,
                        out,
                    ),
                }
            }
            (Awaiting::Sasl, Performative::SaslResponse(response)) => {
                self.log_in_plainly(response, life, out)
            }
            _ => {
                return Err(
                    Condition::IllegalState.because("a frame came out of turn, before 'open'")
                );
            }
        }
        Ok(Next::Done(Read::Took(frame_bytes)))
    }

    fn log_in_plainly(&mut self, response: &[u8], life: &mut Lifecycle, out: &mut Output) {
        match handshake::plain(response) {
            Some(login) => self.log_in(login, life, out),
            None => {
                refuse_sasl("the login does not hold a user name and a password".into(), life, out)
            }
        }
    }

    /// The password of a client that will be refused anyway is not checked.
    fn log_in(&mut self, login: Login, life: &mut Lifecycle, out: &mut Output) {
        if self.refusal.is_some() { self.pass_login(out) } else { life.ask_login(login) }
    }

    /// Lets the handshake go on to `open`.
    pub(crate) fn pass_login(&mut self, out: &mut Output) {
        if self.awaiting == Awaiting::Sasl {
            out.send(0, code::SASL_OUTCOME, &[&0u8]);
            self.awaiting = Awaiting::SecondHeader;
        }
    }

    pub(crate) fn refuse_login(&mut self, life: &mut Lifecycle, out: &mut Output) {
        if self.awaiting == Awaiting::Sasl {
            return refuse_sasl(life.login_refusal(), life, out);
        }
        let remedy = "this address needs a login; give a user name and a password, for SASL PLAIN";
        self.refusal = Some(Condition::Unauthorized.because(remedy));
    }

    fn open(
        &mut self,
        open: &Open<'_>,
        life: &mut Lifecycle,
        out: &mut Output,
        enter: &mut Enter<'_>,
    ) -> Result<(), Error> {
        (self.container, self.product) =
            (Some(handshake::label(open.container)), handshake::product(open));
        let vhost = open.hostname.and_then(|name| name.strip_prefix("vhost:"));
        if let Some(refusal) = self.refusal.take() {
            return Err(refusal);
        } else if open.max_frame_bytes < MIN_FRAME_BYTES {
            return Err(Condition::InvalidField.because("max-frame-size must be at least 512"));
        }
        enter(vhost.unwrap_or(Vhost::ROOT_NAME))?;
        out.set_frame_max(open.max_frame_bytes.min(self.settings.max_frame_bytes) as usize);
        handshake::send_open(&self.settings, false, out);
        self.awaiting = Awaiting::Nothing;
        life.open(self.heartbeats(open.idle_ms));
        Ok(())
    }

    /// We speak twice in the client's idle timeout, and give the client twice our own.
    fn heartbeats(&self, idle_ms: u32) -> Heartbeats {
        Heartbeats {
            speak_ms: (idle_ms > 0).then(|| MIN_HEARTBEAT_MS.max(u64::from(idle_ms) / 2)),
            hear_ms: Some(u64::from(self.settings.heartbeat_s) * 2000).filter(|&ms| ms > 0),
        }
    }

    pub(crate) fn close(&mut self, why: Close<'_, Error>, life: &mut Lifecycle, out: &mut Output) {
        let error = match why {
            Close::Agreed => {
                out.send(0, code::CLOSE, &[]);
                return life.finish();
            }
            Close::Forced(reason) if self.awaiting != Awaiting::Nothing => {
                self.refusal = Some(Condition::Forced.because(reason));
                return;
            }
            Close::Forced(reason) => Condition::Forced.because(reason),
            Close::Silent => {
                let silence_s = 2 * u32::from(self.settings.heartbeat_s);
                let reason =
                    format!("the client sent nothing for {silence_s} s, twice the idle timeout");
                Condition::ResourceLimit.because(reason)
            }
            Close::Unfinished(why) => Condition::ResourceLimit.because(why),
            Close::Failed(error) => error,
        };
        self.fail(error, life, out);
    }

    #[cold]
    fn fail(&self, error: Error, life: &mut Lifecycle, out: &mut Output) {
        let phase = life.phase();
        match phase {
            Phase::Closing | Phase::Finished => return,
            Phase::Open | Phase::Leaving => {}
            // A `close` may only follow an `open`.
            Phase::Opening if self.awaiting == Awaiting::Open => {
                handshake::send_open(&self.settings, true, out);
            }
            Phase::Opening | Phase::AwaitingLogin => return life.abort(error.to_string()),
        }
        out.send(0, code::CLOSE, &[&error]);
        life.fail(error.to_string());
        if phase == Phase::Leaving {
            // The client has sent its own `close`, so there is no answer to wait for.
            life.finish();
        }
    }

    pub(crate) fn describe(&self, info: &mut ConnectionInfo) {
        (info.name, info.product) = (self.container.clone(), self.product.clone());
        info.heartbeat_s = self.settings.heartbeat_s;
    }
}

fn refuse_sasl(reason: String, life: &mut Lifecycle, out: &mut Output) {
    out.send(0, code::SASL_OUTCOME, &[&1u8]);
    life.abort(reason);
}

#[cfg(test)]
mod tests {
    use topicmesh_session::Lapse;

    use super::*;

    #[test]
    fn a_client_is_closed_once_it_has_been_silent_for_twice_the_idle_timeout() {
        let mut framing = Framing::new(Settings::new("prices").into());
        let (mut life, mut out) = (Lifecycle::new(10_000, 5000), Output::new(512));
        life.open(framing.heartbeats(0));
        for (now_ms, phase) in [(124_999, Phase::Open), (125_000, Phase::Closing)] {
            life.set_time(now_ms);
            if life.tick(&out) == Some(Lapse::TheirHeartbeat) {
                framing.close(Close::Silent, &mut life, &mut out);
            }
            assert_eq!(life.phase(), phase);
        }
        assert!(life.failure().is_some_and(|reason| reason.contains("nothing for 120 s")));
    }
}
