//! The relay port, where forwarders fetch packs of log batches and hand them to a peer.
//!
//! It speaks just enough AMQP for that, and nothing that it names exists on the client port, so no
//! client can read or forge what shards tell each other.

mod channel;

use std::collections::BTreeMap;

use bytes::Bytes;
use subtle::ConstantTimeEq;
use topicmesh_engine::Shard;
use topicmesh_properties::Put;

use self::channel::RelayChannel;
use crate::{
    exception::Code,
    shared::{Input, Progress},
    transport::{Flow, Phase, Transport},
    wire::{Tuning, id},
};

const USER: &str = "forwarder";
const OFFER: Tuning = Tuning { channel_max: 16, frame_max: 1 << 20, heartbeat_s: 10 };
const HANDSHAKE_MS: u64 = 10_000;

/// One forwarder. It is called in the same order as a [`Connection`](crate::Connection), but is
/// driven after every turn of the shard, and checks the login itself.
pub struct RelayConnection {
    token: String,
    input: Input,
    transport: Transport,
    channels: BTreeMap<u16, RelayChannel>,
}

impl RelayConnection {
    /// `token` is the password that the forwarder must give.
    pub fn new(token: &str, now_ms: u64) -> Self {
        Self {
            token: token.to_owned(),
            input: Input::default(),
            transport: Transport::new("relay", OFFER, HANDSHAKE_MS, now_ms),
            channels: BTreeMap::new(),
        }
    }

    pub fn handle_input(&mut self, bytes: &[u8], shard: &mut Shard, now_ms: u64) {
        self.transport.set_time(now_ms);
        self.transport.heard();
        self.input.feed(bytes, |bytes| read(bytes, &mut self.transport, &mut self.channels, shard));
    }

    /// Confirms what is stored, delivers what is new, and keeps the heartbeat.
    pub fn drive(&mut self, shard: &mut Shard, now_ms: u64) {
        self.transport.set_time(now_ms);
        if let Some(login) = self.transport.poll_login() {
            let knows_token = bool::from(login.password.as_bytes().ct_eq(self.token.as_bytes()));
            self.transport
                .answer_login(login.user == USER && knows_token && !self.token.is_empty());
        }
        if self.input.is_stalled() {
            self.transport.heard();
        }
        self.input.resume(|bytes| read(bytes, &mut self.transport, &mut self.channels, shard));
        match self.transport.phase() {
            Phase::Open => {
                self.channels
                    .values_mut()
                    .for_each(|channel| channel.drive(&mut self.transport.out, shard));
            }
            Phase::Leaving => self.transport.confirm_close(),
            _ => {}
        }
        self.transport.tick();
        if self.transport.has_ended() {
            self.close_links(shard);
        }
    }

    /// Batches are not copied, so there are many pieces: take them all, and write them vectored.
    pub fn poll_output(&mut self) -> Option<Bytes> {
        self.transport.out.poll().inspect(|piece| self.transport.out.sent(piece.len()))
    }

    pub fn wants_input(&self) -> bool {
        !self.input.is_stalled() && !self.is_finished()
    }

    pub fn deadline(&self) -> Option<u64> {
        self.transport.deadline()
    }

    pub fn is_finished(&self) -> bool {
        self.transport.phase() == Phase::Finished
    }

    pub fn close(&mut self, reason: &str, shard: &mut Shard, now_ms: u64) {
        self.transport.set_time(now_ms);
        self.transport.force_close(reason);
        self.close_links(shard);
    }

    pub fn disconnect(&mut self, shard: &mut Shard) {
        self.transport.finish();
        self.close_links(shard);
    }

    /// Why the server ended the connection, if it did.
    pub fn failure(&self) -> Option<&str> {
        self.transport.failure()
    }

    fn close_links(&mut self, shard: &mut Shard) {
        while let Some((_, mut channel)) = self.channels.pop_first() {
            channel.close_link(shard);
        }
    }
}

/// A forwarder starts again after any fault, so every error closes the whole connection.
fn read(
    bytes: &[u8],
    transport: &mut Transport,
    channels: &mut BTreeMap<u16, RelayChannel>,
    shard: &mut Shard,
) -> Progress {
    transport.read(bytes, |frame, _, channel_max, out| {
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
    })
}
