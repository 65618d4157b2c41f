//! Clients that are built to cost less than the broker that they measure: [`Connection`] for AMQP
//! 0-9-1, with one channel, and [`Link`] for AMQP 1.0.

mod endpoint;
mod inbox;
mod methods;
mod pump;
mod ten;
mod wire;

use std::{io, time::Duration};

pub use endpoint::Endpoint;
use inbox::{Inbox, Parsed};
pub use methods::{Envelope, QueueKind};
use pump::{FRAME_MAX_BYTES, Pump};
pub use ten::Link;
pub use wire::Argument;
use wire::{Fields, FrameWriter, MethodId};

const HEARTBEAT: [u8; 8] = [wire::HEARTBEAT, 0, 0, 0, 0, 0, 0, wire::FRAME_END];

/// A logged-in connection with an open channel.
///
/// [`publish`](Self::publish) and [`ack`](Self::ack) only queue bytes. The caller alternates
/// between [`transfer`](Self::transfer), which moves bytes both ways, and draining
/// [`next_event`](Self::next_event). Methods that wait for a reply discard other events meanwhile.
pub struct Connection {
    pump: Pump,
    inbox: Inbox,
    frame_max_bytes: usize,
}

#[derive(Debug)]
pub enum Event<'a> {
    Delivery(Delivery<'a>),
    /// The broker's ack (`stored`) or nack of one publish, or of all up to it.
    Confirm {
        tag: u64,
        multiple: bool,
        stored: bool,
    },
    /// The answer to [`Connection::cancel`].
    ConsumerStopped,
    Other,
}

#[derive(Debug)]
pub struct Delivery<'a> {
    pub tag: u64,
    pub redelivered: bool,
    pub body: &'a [u8],
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the broker closed the connection")]
    Closed,
    #[error("the broker stopped answering")]
    Silent,
    #[error("the broker answered {code} {text}")]
    Refused { code: u16, text: String },
    #[error("the broker answered {0}")]
    Condition(String),
    #[error("the broker cancelled the consumer")]
    Cancelled,
    #[error("the server sent {0}")]
    Protocol(&'static str),
}

impl Connection {
    /// Connects and logs in. With a heartbeat other than 0, a broker that goes silent is an
    /// error, and the connection must be driven all the time.
    pub async fn open(endpoint: &Endpoint, heartbeat_seconds: u16) -> Result<Self, Error> {
        let mut connection = Self {
            pump: Pump::dial(endpoint, b"AMQP\x00\x00\x09\x01").await?,
            inbox: Inbox::new(),
            frame_max_bytes: FRAME_MAX_BYTES,
        };
        connection.log_in(endpoint, heartbeat_seconds).await?;
        if heartbeat_seconds > 0 {
            connection.pump.keep_alive(&HEARTBEAT, Duration::from_secs(heartbeat_seconds.into()));
        }
        Ok(connection)
    }

    /// Waits until something was read or everything queued was written. Safe to cancel.
    pub async fn transfer(&mut self) -> Result<(), Error> {
        self.pump.transfer(&mut self.inbox.input).await
    }

    /// The next event among the bytes already read.
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>, Error> {
        self.inbox.parse()?.map(|parsed| self.inbox.event(parsed)).transpose()
    }

    /// Waits for the next event.
    pub async fn event(&mut self) -> Result<Event<'_>, Error> {
        let parsed = self.parsed().await?;
        self.inbox.event(parsed)
    }

    /// How much is in the output buffer, which is emptied once all of it is written.
    pub fn queued_bytes(&self) -> usize {
        self.pump.output.len()
    }

    fn send(&mut self, method: MethodId) -> FrameWriter<'_> {
        FrameWriter::method(&mut self.pump.output, method)
    }

    async fn parsed(&mut self) -> Result<Parsed, Error> {
        loop {
            match self.inbox.parse()? {
                Some(parsed) => return Ok(parsed),
                None => self.transfer().await?,
            }
        }
    }

    async fn expect(&mut self, method: MethodId) -> Result<Fields<'_>, Error> {
        loop {
            if let Parsed::Method(id, fields) = self.parsed().await?
                && id == method
            {
                return Ok(self.inbox.fields(fields));
            }
        }
    }

    /// Every reply that we wait for is numbered one above its request.
    async fn reply_to(&mut self, (class, method): MethodId) -> Result<Fields<'_>, Error> {
        self.expect((class, method + 1)).await
    }
}
