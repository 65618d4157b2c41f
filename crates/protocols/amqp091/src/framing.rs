//! Channel 0, which is the same for clients and forwarders: cutting input into frames, the
//! handshake, and the close. Frames on other channels are passed up.

use bytes::BufMut;
use topicmesh_engine::Refusal;
use topicmesh_properties::{Put, lossy};
use topicmesh_session::{Close, Heartbeats, Lifecycle, Output, Phase, Read};

use crate::{
    exception::{Code, Exception},
    handshake::{self, ClientProperties, OLD_PROTOCOL_HEADER, PROTOCOL_HEADER},
    output::PutFrames,
    wire::{Frame, FrameKind, Method, Parsed, Tuning, id},
};

#[derive(Debug)]
pub(crate) struct Framing {
    pub(crate) client: ClientProperties,
    awaiting: Awaiting,
    cluster_name: String,
    /// Our offer, until the client has answered it.
    tuning: Tuning,
    /// A forced close that waits for `connection.open`, where every client understands one.
    refusal: Option<Exception>,
}

pub(crate) type Enter<'a> = dyn FnMut(&str) -> Result<(), Refusal> + 'a;

/// What the handshake needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Awaiting {
    Header,
    StartOk,
    TuneOk,
    Open,
    Nothing,
}

/// What was at the start of the input.
pub(crate) enum Next<'a> {
    Done(Read),
    /// The caller hands it to its channel, and the result to [`Framing::conclude`].
    OnChannel(Frame<'a>),
}

/// What became of a frame that was passed up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    /// It was handled, along with this many of the bytes after it.
    Took(usize),
    /// It must be offered again later.
    Stalled,
}

impl Framing {
    pub(crate) fn new(cluster_name: &str, offer: Tuning) -> Self {
        Self {
            client: ClientProperties::default(),
            awaiting: Awaiting::Header,
            cluster_name: cluster_name.to_owned(),
            tuning: offer,
            refusal: None,
        }
    }

    #[inline]
    pub(crate) fn tuning(&self) -> Tuning {
        self.tuning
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
        if self.awaiting == Awaiting::Header {
            return Next::Done(self.greet(bytes, life, out));
        }
        Next::Done(match Frame::parse(bytes, out.frame_max()) {
            Ok(Parsed::Frame(frame)) if life.phase() == Phase::Open && frame.channel != 0 => {
                return Next::OnChannel(frame);
            }
            Ok(Parsed::Frame(frame)) => {
                let flow = self.control(frame, life, out, enter).map(|()| Flow::Took(0));
                Self::conclude(frame, flow, life, out)
            }
            Ok(Parsed::Needs(size)) => Read::Needs(size),
            Err(bad) => {
                fail(bad.into(), life, out);
                Read::Garbled
            }
        })
    }

    /// Says how far the input has got after `frame`. An exception closes the connection.
    #[inline]
    pub(crate) fn conclude(
        frame: Frame<'_>,
        flow: Result<Flow, Exception>,
        life: &mut Lifecycle,
        out: &mut Output,
    ) -> Read {
        match flow {
            Ok(Flow::Took(more)) => Read::Took(frame.size() + more),
            Ok(Flow::Stalled) => Read::Stalled,
            Err(exception) => {
                fail(exception, life, out);
                Read::Took(frame.size())
            }
        }
    }

    fn greet(&mut self, bytes: &[u8], life: &mut Lifecycle, out: &mut Output) -> Read {
        let Some(header) = bytes.first_chunk() else { return Read::Needs(PROTOCOL_HEADER.len()) };
        if header == PROTOCOL_HEADER || header == OLD_PROTOCOL_HEADER {
            out.method(0, id::CONNECTION_START, |out| {
                handshake::encode_start(&self.cluster_name, out)
            });
            self.awaiting = Awaiting::StartOk;
        } else {
            out.raw(PROTOCOL_HEADER);
            life.abort(format!("expected AMQP 0-9-1, but got \"{}\"", header.escape_ascii()));
        }
        Read::Took(header.len())
    }

    fn control(
        &mut self,
        frame: Frame<'_>,
        life: &mut Lifecycle,
        out: &mut Output,
        enter: &mut Enter<'_>,
    ) -> Result<(), Exception> {
        let method = frame.method_id().unwrap_or(0);
        if life.phase() == Phase::Closing {
            match (frame.channel, method) {
                (0, id::CONNECTION_CLOSE) => confirm_close(life, out),
                (0, id::CONNECTION_CLOSE_OK) => life.finish(),
                _ => {}
            }
            return Ok(());
        }
        let result = match (frame.channel, frame.kind) {
            (0, FrameKind::Heartbeat) => Ok(()),
            (0, FrameKind::Method) => self.connection_method(frame.payload, life, out, enter),
            (0, _) => Err(Code::UnexpectedFrame.because("content on channel 0")),
            _ => Err(Code::ChannelError.because("a channel was used before 'connection.open'")),
        };
        result.map_err(|exception| exception.during(method))
    }

    fn connection_method(
        &mut self,
        payload: &[u8],
        life: &mut Lifecycle,
        out: &mut Output,
        enter: &mut Enter<'_>,
    ) -> Result<(), Exception> {
        match (self.awaiting, Method::decode(payload)?) {
            (Awaiting::StartOk, Method::StartOk { properties, mechanism, response }) => {
                self.client = ClientProperties::decode(properties);
                let login = handshake::decode_login(mechanism, response)?;
                if self.refusal.is_some() {
                    self.offer_tuning(out);
                } else {
                    life.ask_login(login);
                }
            }
            (Awaiting::TuneOk, Method::TuneOk(answer)) => {
                self.tuning = handshake::negotiate(self.tuning, answer)?;
                out.set_frame_max(self.tuning.frame_max as usize);
                self.awaiting = Awaiting::Open;
            }
            (Awaiting::Open, Method::ConnectionOpen { vhost }) => {
                if let Some(refusal) = self.refusal.take() {
                    return Err(refusal);
                }
                enter(&lossy(vhost)).map_err(|refusal| Code::NotAllowed.because(refusal.text))?;
                out.method(0, id::CONNECTION_OPEN_OK, |out| out.put_short(b""));
                self.awaiting = Awaiting::Nothing;
                life.open(self.heartbeats());
            }
            // It is for tokens that expire. A password is only checked at the login, as in RabbitMQ.
            (Awaiting::Nothing, Method::UpdateSecret) => {
                out.signal(0, id::CONNECTION_UPDATE_SECRET_OK)
            }
            (Awaiting::Nothing, Method::ConnectionClose) => life.leave(),
            (_, Method::ConnectionClose) => confirm_close(life, out),
            _ => return Err(Code::CommandInvalid.because("unexpected method on channel 0")),
        }
        Ok(())
    }

    /// The step after a login that was accepted.
    pub(crate) fn offer_tuning(&mut self, out: &mut Output) {
        out.method(0, id::CONNECTION_TUNE, |out| {
            out.put_u16(self.tuning.channel_max);
            out.put_u32(self.tuning.frame_max);
            out.put_u16(self.tuning.heartbeat_s);
        });
        self.awaiting = Awaiting::TuneOk;
    }

    pub(crate) fn refuse_login(&self, life: &mut Lifecycle, out: &mut Output) {
        let refusal = life.login_refusal();
        match self.client.hears_login_failure {
            true => fail(Code::AccessRefused.because(refusal), life, out),
            false => life.abort(refusal),
        }
    }

    /// We speak twice in each agreed period, and give the client three periods, as RabbitMQ does.
    fn heartbeats(&self) -> Heartbeats {
        let period_ms = Some(u64::from(self.tuning.heartbeat_s) * 1000).filter(|&ms| ms > 0);
        Heartbeats { speak_ms: period_ms.map(|ms| ms / 2), hear_ms: period_ms.map(|ms| 3 * ms) }
    }

    pub(crate) fn close(
        &mut self,
        why: Close<'_, Exception>,
        life: &mut Lifecycle,
        out: &mut Output,
    ) {
        match why {
            Close::Agreed => confirm_close(life, out),
            Close::Forced(reason) => match life.phase() {
                Phase::Open => fail(Code::ConnectionForced.because(reason), life, out),
                Phase::Leaving => confirm_close(life, out),
                _ => self.refusal = Some(Code::ConnectionForced.because(reason)),
            },
            Close::Silent => {
                let timeout_s = self.tuning.heartbeat_s;
                life.abort(format!("missed heartbeats from the client (timeout {timeout_s} s)"));
            }
            Close::Unfinished(why) => {
                fail(Code::ResourceError.because(why).during(id::BASIC_PUBLISH), life, out);
            }
            Close::Failed(exception) => fail(exception, life, out),
        }
    }
}

#[cold]
fn fail(exception: Exception, life: &mut Lifecycle, out: &mut Output) {
    if !life.has_ended() {
        out.method(0, id::CONNECTION_CLOSE, |out| exception.encode(out));
        life.fail(exception.to_string());
    }
}

/// Answers the client's close, and lets the client hang up first. Some clients take our hanging up
/// for a failure, if they notice it before they have dealt with the answer.
fn confirm_close(life: &mut Lifecycle, out: &mut Output) {
    out.signal(0, id::CONNECTION_CLOSE_OK);
    if !life.has_ended() {
        life.await_hang_up();
    }
}
