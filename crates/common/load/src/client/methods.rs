//! The AMQP methods that a [`Connection`] can send. Names must fit in 255 bytes.

use super::{
    Argument, Connection, Endpoint, Error,
    wire::{self, FrameWriter},
};

const CONSUMER_TAG: &str = "bench";
const ID_BYTES: usize = 16;
const PASSIVE: u8 = 1;
const DURABLE: u8 = 2;
const EXCLUSIVE: u8 = 4;

/// The frames that come before each persistent message of one size and destination.
pub struct Envelope {
    frames: Vec<u8>,
    body_bytes: usize,
    /// The frames end with room for a message id.
    has_id: bool,
}

impl Envelope {
    pub fn new(exchange: &str, routing_key: &str, body_bytes: usize) -> Self {
        Self::with(exchange, routing_key, body_bytes, &[], false)
    }

    /// With these headers. If it `has_id`, each message gets a random one.
    pub fn with(
        exchange: &str,
        routing_key: &str,
        body_bytes: usize,
        headers: &[(&str, Argument<'_>)],
        has_id: bool,
    ) -> Self {
        const HAS_HEADERS: u16 = 1 << 13;
        const HAS_ID: u16 = 1 << 7;
        const HAS_DELIVERY_MODE: u16 = 1 << 12;
        const PERSISTENT: u8 = 2;
        let mut frames = Vec::new();
        FrameWriter::method(&mut frames, wire::BASIC_PUBLISH)
            .u16(0)
            .short_string(exchange)
            .short_string(routing_key)
            .u8(0);
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let mut header = FrameWriter::new(&mut frames, wire::HEADER, 1)
            .u16(wire::BASIC_PUBLISH.0)
            .u16(0)
            .u64(body_bytes as u64)
            .u16(flag(!headers.is_empty(), HAS_HEADERS) | HAS_DELIVERY_MODE | flag(has_id, HAS_ID));
        if !headers.is_empty() {
            header = header.arguments(headers);
        }
        header = header.u8(PERSISTENT);
        if has_id {
            header = header.short_string(&"0".repeat(ID_BYTES));
        }
        drop(header);
        Self { frames, body_bytes, has_id }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum QueueKind {
    Durable,
    Exclusive,
    /// Declares nothing, and fails unless the queue exists.
    Existing,
}

impl Connection {
    pub(super) async fn log_in(&mut self, to: &Endpoint, heartbeat: u16) -> Result<(), Error> {
        self.expect(wire::CONNECTION_START).await?;
        self.send(wire::CONNECTION_START_OK)
            .table(|properties| {
                properties.short_string("capabilities").u8(b'F').table(|table| {
                    ["authentication_failure_close", "consumer_cancel_notify", "basic.nack"]
                        .iter()
                        .fold(table, |table, name| table.short_string(name).u8(b't').u8(1))
                })
            })
            .short_string("PLAIN")
            .long_string(&format!("\0{}\0{}", to.user, to.password))
            .short_string("en_US");

        let mut tune = self.expect(wire::CONNECTION_TUNE).await?;
        let (_channel_max, offered_bytes) = (tune.u16()?, tune.u32()? as usize);
        match offered_bytes {
            0 => {}
            1..4096 => return Err(Error::Protocol("a frame-max below the minimum")),
            _ => self.frame_max_bytes = self.frame_max_bytes.min(offered_bytes),
        }
        let frame_max = self.frame_max_bytes as u32;
        self.send(wire::CONNECTION_TUNE_OK).u16(1).u32(frame_max).u16(heartbeat);

        self.send(wire::CONNECTION_OPEN).short_string(&to.virtual_host).short_string("").u8(0);
        self.reply_to(wire::CONNECTION_OPEN).await?;
        self.send(wire::CHANNEL_OPEN).short_string("");
        self.reply_to(wire::CHANNEL_OPEN).await.map(drop)
    }

    /// Returns how many messages are waiting in the queue.
    pub async fn declare(
        &mut self,
        queue: &str,
        kind: QueueKind,
        arguments: &[(&str, Argument<'_>)],
    ) -> Result<u32, Error> {
        let flags = match kind {
            QueueKind::Durable => DURABLE,
            QueueKind::Exclusive => EXCLUSIVE,
            QueueKind::Existing => PASSIVE,
        };
        self.send(wire::QUEUE_DECLARE).u16(0).short_string(queue).u8(flags).arguments(arguments);
        let mut reply = self.reply_to(wire::QUEUE_DECLARE).await?;
        reply.short_string()?;
        reply.u32()
    }

    pub async fn declare_exchange(
        &mut self,
        name: &str,
        kind: &str,
        arguments: &[(&str, Argument<'_>)],
    ) -> Result<(), Error> {
        self.send(wire::EXCHANGE_DECLARE)
            .u16(0)
            .short_string(name)
            .short_string(kind)
            .u8(DURABLE)
            .arguments(arguments);
        self.reply_to(wire::EXCHANGE_DECLARE).await.map(drop)
    }

    pub async fn bind(&mut self, queue: &str, exchange: &str, pattern: &str) -> Result<(), Error> {
        self.bind_with(queue, exchange, pattern, &[]).await
    }

    pub async fn bind_with(
        &mut self,
        queue: &str,
        exchange: &str,
        pattern: &str,
        arguments: &[(&str, Argument<'_>)],
    ) -> Result<(), Error> {
        self.send(wire::QUEUE_BIND)
            .u16(0)
            .short_string(queue)
            .short_string(exchange)
            .short_string(pattern)
            .u8(0)
            .arguments(arguments);
        self.reply_to(wire::QUEUE_BIND).await.map(drop)
    }

    pub async fn delete(&mut self, queue: &str) -> Result<(), Error> {
        self.send(wire::QUEUE_DELETE).u16(0).short_string(queue).u8(0);
        self.reply_to(wire::QUEUE_DELETE).await.map(drop)
    }

    /// Starts the connection's one consumer, with manual acks.
    pub async fn consume(
        &mut self,
        queue: &str,
        prefetch: u16,
        arguments: &[(&str, Argument<'_>)],
    ) -> Result<(), Error> {
        self.send(wire::BASIC_QOS).u32(0).u16(prefetch).u8(0);
        self.reply_to(wire::BASIC_QOS).await?;
        self.send(wire::BASIC_CONSUME)
            .u16(0)
            .short_string(queue)
            .short_string(CONSUMER_TAG)
            .u8(0)
            .arguments(arguments);
        self.reply_to(wire::BASIC_CONSUME).await.map(drop)
    }

    /// Asks for deliveries to stop. [`Event::ConsumerStopped`](super::Event) follows the last.
    pub fn cancel(&mut self) {
        self.send(wire::BASIC_CANCEL).short_string(CONSUMER_TAG).u8(0);
    }

    pub fn ack(&mut self, tag: u64, multiple: bool) {
        self.send(wire::BASIC_ACK).u64(tag).u8(multiple.into());
    }

    pub async fn enable_confirms(&mut self) -> Result<(), Error> {
        self.send(wire::CONFIRM_SELECT).u8(0);
        self.reply_to(wire::CONFIRM_SELECT).await.map(drop)
    }

    pub fn publish(&mut self, envelope: &Envelope, body: &[u8]) {
        assert_eq!(body.len(), envelope.body_bytes, "the envelope states the body's size");
        self.pump.output.extend_from_slice(&envelope.frames);
        if envelope.has_id {
            let end = self.pump.output.len() - 1;
            self.pump.output[end - ID_BYTES..end].fill_with(|| fastrand::alphanumeric() as u8);
        }
        for piece in body.chunks(self.frame_max_bytes - wire::FRAME_OVERHEAD_BYTES) {
            FrameWriter::new(&mut self.pump.output, wire::BODY, 1).raw(piece);
        }
    }

    /// Closes in good order, so that the broker has seen every ack.
    pub async fn close(mut self) -> Result<(), Error> {
        // RabbitMQ may drop a channel's last frames if only the connection is closed.
        for close in [wire::CHANNEL_CLOSE, wire::CONNECTION_CLOSE] {
            self.send(close).u16(200).short_string("").u16(0).u16(0);
            self.reply_to(close).await?;
        }
        Ok(())
    }
}
