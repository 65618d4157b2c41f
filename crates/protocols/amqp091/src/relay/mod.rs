//! The relay port, where forwarders fetch packs of log batches and hand them to a peer.
//!
//! It speaks just enough AMQP for that, and nothing that it names exists on the client port, so no
//! client can read or forge what shards tell each other.

mod channel;

use std::collections::BTreeMap;

use subtle::ConstantTimeEq;
use topicmesh_engine::Shard;
use topicmesh_properties::Put;
use topicmesh_session::{
    ClientEndpoint, Close, Endpoint, HANDSHAKE_FRAME_BYTES, Input, Lapse, Lifecycle, Output, Phase,
    Pieces,
};

use self::channel::RelayChannel;
use crate::{
    exception::{Code, Exception},
    framing::{Flow, Framing, Next},
    output::PutFrames,
    wire::{Frame, Tuning, id},
};

const USER: &str = "forwarder";
const OFFER: Tuning = Tuning { channel_max: 16, frame_max: 1 << 20, heartbeat_s: 10 };
const HANDSHAKE_MS: u64 = 10_000;

/// One forwarder. It checks the login itself, and has no user: the token allows all that the port does.
pub struct RelayConnection {
    token: String,
    input: Input,
    out: Output,
    life: Lifecycle,
    framing: Framing,
    channels: BTreeMap<u16, RelayChannel>,
}

impl RelayConnection {
    /// `token` is the password that the forwarder must give.
    pub fn new(token: &str, now_ms: u64) -> Self {
        Self {
            token: token.to_owned(),
            input: Input::default(),
            out: Output::new(HANDSHAKE_FRAME_BYTES),
            life: Lifecycle::new(HANDSHAKE_MS, now_ms),
            framing: Framing::new("relay", OFFER),
            channels: BTreeMap::new(),
        }
    }

    fn check_login(&mut self) {
        let Some(login) = self.life.poll_login() else { return };
        let knows_token = bool::from(login.password.as_bytes().ct_eq(self.token.as_bytes()));
        let is_accepted = login.user == USER && knows_token && !self.token.is_empty();
        match self.life.answer_login(is_accepted) {
            true if is_accepted => self.framing.offer_tuning(&mut self.out),
            true => self.framing.refuse_login(&mut self.life, &mut self.out),
            false => {}
        }
    }

    /// Handles bytes that have just arrived, or with `None` the input that had stalled.
    fn read(&mut self, arrived: Option<&[u8]>, shard: &mut Shard) {
        let Self { input, out, life, framing, channels, .. } = self;
        let pass = |bytes: &[u8]| {
            life.read(bytes, |bytes, life| match framing.read(bytes, life, out, &mut |_| Ok(())) {
                Next::Done(read) => read,
                Next::OnChannel(frame) => {
                    let flow = receive(frame, framing.tuning().channel_max, channels, out, shard);
                    Framing::conclude(frame, flow, life, out)
                }
            })
        };
        match arrived {
            Some(bytes) => input.feed(bytes, pass),
            None => input.resume(pass),
        }
    }

    fn end(&mut self, why: Close<'_, Exception>) {
        self.framing.close(why, &mut self.life, &mut self.out);
    }

    fn close_links(&mut self, shard: &mut Shard) {
        while let Some((_, mut channel)) = self.channels.pop_first() {
            channel.close_link(shard);
        }
    }
}

impl Endpoint for RelayConnection {
    fn handle_input(&mut self, bytes: &[u8], shard: &mut Shard, now_ms: u64) {
        self.life.set_time(now_ms);
        self.life.heard();
        self.read(Some(bytes), shard);
    }

    /// Whatever was not confirmed to a forwarder is sent again, so nothing is worth waiting for.
    fn handle_eof(&mut self, shard: &mut Shard, _: u64) {
        self.disconnect(shard);
    }

    fn close(&mut self, reason: &str, shard: &mut Shard, now_ms: u64) {
        self.life.set_time(now_ms);
        self.end(Close::Forced(reason));
        self.close_links(shard);
    }

    /// Confirms what is stored, delivers what is new, and keeps the heartbeat.
    fn drive(&mut self, shard: &mut Shard, now_ms: u64) {
        self.life.set_time(now_ms);
        self.check_login();
        if self.input.is_stalled() {
            self.life.heard();
        }
        self.read(None, shard);
        match self.life.phase() {
            Phase::Open => {
                self.channels.values_mut().for_each(|channel| channel.drive(&mut self.out, shard));
            }
            Phase::Leaving => self.end(Close::Agreed),
            _ => {}
        }
        match self.life.tick(&self.out) {
            Some(Lapse::OurHeartbeat) => self.out.heartbeat(),
            Some(Lapse::TheirHeartbeat) => self.end(Close::Silent),
            None => {}
        }
        if self.life.has_ended() {
            self.close_links(shard);
        }
    }

    fn take_output(&mut self) -> Pieces {
        let pieces = self.out.take();
        self.out.set_unsent(0);
        pieces
    }

    fn wants_input(&self) -> bool {
        !self.input.is_stalled() && !self.is_finished()
    }

    fn deadline(&self) -> Option<u64> {
        self.life.deadline()
    }

    fn is_finished(&self) -> bool {
        self.life.phase() == Phase::Finished
    }

    fn disconnect(&mut self, shard: &mut Shard) {
        self.life.finish();
        self.close_links(shard);
    }

    fn failure(&self) -> Option<&str> {
        self.life.failure()
    }

    fn client(&mut self) -> Option<&mut dyn ClientEndpoint> {
        None
    }
}

/// A forwarder starts again after any fault, so every error closes the whole connection.
fn receive(
    frame: Frame<'_>,
    channel_max: u16,
    channels: &mut BTreeMap<u16, RelayChannel>,
    out: &mut Output,
    shard: &mut Shard,
) -> Result<Flow, Exception> {
    let (number, method) = (frame.channel, frame.method_id());
    match (channels.get_mut(&number), method) {
        (None, Some(id::CHANNEL_OPEN)) if number <= channel_max => {
            channels.insert(number, RelayChannel::new(number));
            out.method(number, id::CHANNEL_OPEN_OK, |out| out.put_long(b""));
        }
        (None, _) => return Err(Code::ChannelError.because("expected 'channel.open'")),
        (Some(channel), Some(id::CHANNEL_CLOSE)) => {
            channel.close_link(shard);
            channels.remove(&number);
            out.signal(number, id::CHANNEL_CLOSE_OK);
        }
        (Some(_), Some(id::BASIC_PUBLISH)) if !shard.accepts_packs() => {
            return Ok(Flow::Stalled);
        }
        (Some(channel), _) => channel
            .receive(frame, out, shard)
            .map_err(|exception| exception.during(method.unwrap_or(id::BASIC_PUBLISH)))?,
    }
    Ok(Flow::Took(0))
}
