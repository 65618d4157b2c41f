//! An AMQP 0-9-1 client with one channel, built to cost less than the broker that it measures.

mod endpoint;
mod inbox;
mod methods;
mod wire;

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

pub use endpoint::Endpoint;
use inbox::{Inbox, Parsed};
pub use methods::{Envelope, QueueKind};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Interval, MissedTickBehavior},
};
use wire::{Fields, FrameWriter, MethodId};

/// Heartbeat periods without a byte after which the broker counts as gone.
const SILENT_PERIODS: u32 = 3;

/// A logged-in connection with an open channel.
///
/// [`publish`](Self::publish) and [`ack`](Self::ack) only queue bytes. The caller alternates
/// between [`transfer`](Self::transfer), which moves bytes both ways, and draining
/// [`next_event`](Self::next_event). Methods that wait for a reply discard other events meanwhile.
pub struct Connection {
    socket: Box<dyn endpoint::Socket>,
    inbox: Inbox,
    output: Vec<u8>,
    written_bytes: usize,
    frame_max_bytes: usize,
    heartbeat: Option<Interval>,
    silent_ticks: u32,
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
            socket: endpoint.dial().await?,
            inbox: Inbox::new(),
            output: b"AMQP\x00\x00\x09\x01".to_vec(),
            written_bytes: 0,
            frame_max_bytes: inbox::FRAME_MAX_BYTES,
            heartbeat: None,
            silent_ticks: 0,
        };
        connection.log_in(endpoint, heartbeat_seconds).await?;
        if heartbeat_seconds > 0 {
            let period = Duration::from_secs(heartbeat_seconds.into());
            let mut ticks = tokio::time::interval(period / 2);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            connection.heartbeat = Some(ticks);
        }
        Ok(connection)
    }

    /// Waits until something was read or everything queued was written. Safe to cancel.
    pub async fn transfer(&mut self) -> Result<(), Error> {
        poll_fn(|cx| self.poll_transfer(cx)).await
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
        self.output.len()
    }

    fn send(&mut self, method: MethodId) -> FrameWriter<'_> {
        FrameWriter::method(&mut self.output, method)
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

    fn poll_transfer(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        while self.heartbeat.as_mut().is_some_and(|ticks| ticks.poll_tick(cx).is_ready()) {
            FrameWriter::new(&mut self.output, wire::HEARTBEAT, 0);
            self.silent_ticks += 1;
        }
        // A failed write is reported last: the broker's reason for closing may be there to read.
        let written = self.poll_write(cx);
        let mut space = ReadBuf::new(self.inbox.space());
        if Pin::new(&mut self.socket).poll_read(cx, &mut space)?.is_ready() {
            let bytes = space.filled().len();
            self.inbox.filled(bytes);
            self.silent_ticks = 0;
            return Poll::Ready(if bytes == 0 { Err(Error::Closed) } else { Ok(()) });
        }
        if self.silent_ticks > 2 * SILENT_PERIODS {
            return Poll::Ready(Err(Error::Silent));
        }
        written.map_err(Error::Io)
    }

    /// Ready when the output has just become empty.
    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.output.is_empty() {
            return Poll::Pending;
        }
        while self.written_bytes < self.output.len() {
            let rest = &self.output[self.written_bytes..];
            match std::task::ready!(Pin::new(&mut self.socket).poll_write(cx, rest))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                bytes => self.written_bytes += bytes,
            }
        }
        std::task::ready!(Pin::new(&mut self.socket).poll_flush(cx))?;
        self.output.clear();
        self.written_bytes = 0;
        Poll::Ready(Ok(()))
    }
}
