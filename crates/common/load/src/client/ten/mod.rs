//! An AMQP 1.0 connection with one session and one link.

mod incoming;
mod wire;

use std::{ops::Range, time::Duration};

use wire::Field::{self, Binary, Bool, Null, Record, Symbol, Text, Uint};

use super::{
    Endpoint, Error,
    pump::{FRAME_MAX_BYTES, Input, Pump},
};

const SASL_GREETING: &[u8] = b"AMQP\x03\x01\x00\x00";
const GREETING: &[u8] = b"AMQP\x00\x01\x00\x00";
const EMPTY_FRAME: &[u8] = &[0, 0, 0, 8, 2, 0, 0, 0];
/// Unlike 0-9-1, a client cannot turn down the broker's idle timeout, so it always keeps alive.
const USUAL_HEARTBEAT_SECONDS: u16 = 20;
const UNLIMITED: u32 = 1 << 30;
/// More than a transfer's own fields, or the sections before a body, take.
const OVERHEAD_BYTES: usize = 64;

/// Is driven like a [`Connection`](super::Connection), and gives the same events.
pub struct Link {
    pump: Pump,
    input: Input,
    frame_max_bytes: usize,
    /// The message being sent, or the pieces of the one being received.
    message: Vec<u8>,
    in_delivery: bool,
    /// Whether we have asked to detach or close, so that the broker's doing so is no error.
    leaving: bool,

    // Each of these counts wraps around.
    frames_sent: u32,
    frames_allowed: u32,
    frames_received: u32,
    delivery_count: u32,
    deliveries_allowed: u32,
    /// The id of the last delivery that has begun, and of the first that is not accepted.
    delivery_id: u32,
    first_unaccepted: Option<u32>,

    sent: u64,
    /// Tags that a disposition has settled and that are yet to be reported, and whether as accepted.
    outcomes: (Range<u64>, bool),
    prefetch: u32,
}

impl Link {
    pub async fn open(endpoint: &Endpoint, heartbeat_seconds: u16) -> Result<Self, Error> {
        let mut link = Self {
            pump: Pump::dial(endpoint, SASL_GREETING).await?,
            input: Input::new(),
            frame_max_bytes: FRAME_MAX_BYTES,
            message: Vec::new(),
            in_delivery: false,
            leaving: false,
            frames_sent: 0,
            frames_allowed: 0,
            frames_received: 0,
            delivery_count: 0,
            deliveries_allowed: 0,
            delivery_id: 0,
            first_unaccepted: None,
            sent: 0,
            outcomes: (0..0, false),
            prefetch: 0,
        };
        let login = format!("\0{}\0{}", endpoint.user, endpoint.password);
        link.frame(wire::SASL_INIT, &[Symbol("PLAIN"), Binary(login.as_bytes())]);
        link.expect(wire::SASL_OUTCOME).await?;

        let seconds =
            if heartbeat_seconds > 0 { heartbeat_seconds } else { USUAL_HEARTBEAT_SECONDS };
        let container = format!("bench-{:016x}", fastrand::u64(..));
        let host = format!("vhost:{}", endpoint.virtual_host);
        let host = if endpoint.virtual_host == "/" { Null } else { Text(&host) };
        let (frame_max, idle_ms) = (Uint(FRAME_MAX_BYTES as u32), Uint(u32::from(seconds) * 1000));
        link.pump.output.extend_from_slice(GREETING);
        link.frame(wire::OPEN, &[Text(&container), host, frame_max, Null, idle_ms]);
        link.expect(wire::OPEN).await?;
        link.frame(wire::BEGIN, &[Null, Uint(0), Uint(UNLIMITED), Uint(UNLIMITED)]);
        link.expect(wire::BEGIN).await?;
        link.pump.keep_alive(EMPTY_FRAME, Duration::from_secs(seconds.into()));
        Ok(link)
    }

    pub async fn attach_sender(&mut self, address: &str) -> Result<(), Error> {
        self.attach(false, &[], &[Text(address)]).await
    }

    /// A prefetch of 0 is no limit.
    pub async fn attach_receiver(&mut self, address: &str, prefetch: u16) -> Result<(), Error> {
        self.attach(true, &[Text(address)], &[]).await?;
        self.prefetch = if prefetch == 0 { UNLIMITED } else { prefetch.into() };
        self.give_credit();
        Ok(())
    }

    /// Whether the link and the session allow another message.
    pub fn has_credit(&self, body_bytes: usize) -> bool {
        let frames = (body_bytes + OVERHEAD_BYTES).div_ceil(self.frame_max_bytes - OVERHEAD_BYTES);
        self.deliveries_allowed.wrapping_sub(self.delivery_count) as i32 > 0
            && self.frames_allowed.wrapping_sub(self.frames_sent) as usize >= frames
    }

    /// Queues a durable message. Its confirm's tag counts from 1.
    pub fn send(&mut self, body: &[u8]) {
        self.message.clear();
        // Marked as never acquired, so that a broker which keeps the header shows no redelivery.
        Record(wire::HEADER, &[Bool(true), Null, Null, Bool(true)]).write(&mut self.message);
        self.message.extend_from_slice(&[0, 0x53, wire::DATA]);
        Binary(body).write(&mut self.message);

        let (id, tag) = (self.delivery_count, self.delivery_count.to_be_bytes());
        let mut pieces = self.message.chunks(self.frame_max_bytes - OVERHEAD_BYTES).peekable();
        while let Some(piece) = pieces.next() {
            let more = Bool(pieces.peek().is_some());
            let fields = [Uint(0), Uint(id), Binary(&tag), Uint(0), Bool(false), more];
            wire::frame(&mut self.pump.output, wire::TRANSFER, &fields, piece);
            self.frames_sent = self.frames_sent.wrapping_add(1);
        }
        self.delivery_count = id.wrapping_add(1);
        self.sent += 1;
    }

    /// Accepts every delivery up to the latest, whose tag this must be, and renews the credit.
    pub fn accept_up_to(&mut self, tag: u64) {
        let Some(first) = self.first_unaccepted.take() else { return };
        let accepted = Record(wire::ACCEPTED, &[]);
        let fields = [Bool(true), Uint(first), Uint(tag as u32), Bool(true), accepted];
        self.frame(wire::DISPOSITION, &fields);
        if !self.leaving {
            self.give_credit();
        }
    }

    pub fn cancel(&mut self) {
        self.leaving = true;
        self.frame(wire::DETACH, &[Uint(0), Bool(true)]);
    }

    pub async fn close(mut self) -> Result<(), Error> {
        self.leaving = true;
        for performative in [wire::END, wire::CLOSE] {
            self.frame(performative, &[]);
            self.expect(performative).await?;
        }
        Ok(())
    }

    pub async fn transfer(&mut self) -> Result<(), Error> {
        self.pump.transfer(&mut self.input).await
    }

    pub fn queued_bytes(&self) -> usize {
        self.pump.output.len()
    }

    async fn attach(
        &mut self,
        receives: bool,
        source: &[Field<'_>],
        target: &[Field<'_>],
    ) -> Result<(), Error> {
        let (source, target) = (Record(wire::SOURCE, source), Record(wire::TARGET, target));
        let count = if receives { Null } else { Uint(0) };
        let (name, handle, role) = (Text("bench"), Uint(0), Bool(receives));
        let fields = [name, handle, role, Null, Null, source, target, Null, Null, count];
        self.frame(wire::ATTACH, &fields);
        self.expect(wire::ATTACH).await
    }

    fn give_credit(&mut self) {
        let (window, count, credit) = (Uint(UNLIMITED), self.delivery_count, self.prefetch);
        let (incoming, outgoing) = (Uint(self.frames_received), Uint(self.frames_sent));
        let fields = [incoming, window, outgoing, window, Uint(0), Uint(count), Uint(credit)];
        self.frame(wire::FLOW, &fields);
    }

    fn frame(&mut self, performative: u8, fields: &[Field]) {
        wire::frame(&mut self.pump.output, performative, fields, &[]);
    }
}
