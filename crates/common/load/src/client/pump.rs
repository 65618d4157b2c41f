//! Moves bytes both ways on one socket, for either protocol.

use std::{
    future::poll_fn,
    io,
    ops::Range,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Interval, MissedTickBehavior},
};

use super::{Endpoint, Error, endpoint::Socket};

/// The largest frame that we agree to.
pub(super) const FRAME_MAX_BYTES: usize = 128 * 1024;
/// Small, so that ten thousand idle connections are cheap. Busy ones grow.
const INITIAL_BYTES: usize = 2048;
const BUSY_BYTES: usize = 2 * FRAME_MAX_BYTES;
/// Heartbeat periods without a byte after which the broker counts as gone.
const SILENT_PERIODS: u32 = 3;

pub(super) struct Pump {
    /// Emptied once all of it is written.
    pub(super) output: Vec<u8>,
    socket: Box<dyn Socket>,
    written_bytes: usize,
    heartbeat: Option<Heartbeat>,
}

struct Heartbeat {
    frame: &'static [u8],
    ticks: Interval,
    silent_ticks: u32,
}

pub(super) struct Input {
    pub(super) buffer: Vec<u8>,
    pub(super) unread: Range<usize>,
    parsed_bytes: usize,
}

impl Input {
    pub(super) fn new() -> Self {
        Self { buffer: vec![0; INITIAL_BYTES], unread: 0..0, parsed_bytes: 0 }
    }

    /// Room for the next read. Empty only if whole frames are waiting to be parsed.
    pub(super) fn space(&mut self) -> &mut [u8] {
        self.parsed_bytes += self.unread.start;
        // Fresh memory costs more than reads do, until a connection has had many times as much.
        let is_too_small = self.unread.start == 0 || self.parsed_bytes >= 16 * self.buffer.len();
        if self.unread.end == self.buffer.len() && is_too_small && self.buffer.len() < BUSY_BYTES {
            self.buffer.resize(self.buffer.len() * 2, 0);
        }
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        &mut self.buffer[self.unread.end..]
    }
}

impl Pump {
    pub(super) async fn dial(endpoint: &Endpoint, greeting: &[u8]) -> io::Result<Self> {
        let socket = endpoint.dial().await?;
        Ok(Self { socket, output: greeting.to_vec(), written_bytes: 0, heartbeat: None })
    }

    /// Sends `frame` twice in each period, and expects to hear from the broker as well.
    pub(super) fn keep_alive(&mut self, frame: &'static [u8], period: Duration) {
        let mut ticks = tokio::time::interval(period / 2);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.heartbeat = Some(Heartbeat { frame, ticks, silent_ticks: 0 });
    }

    /// Waits until something was read or everything queued was written. Safe to cancel.
    pub(super) async fn transfer(&mut self, input: &mut Input) -> Result<(), Error> {
        poll_fn(|cx| self.poll_transfer(cx, input)).await
    }

    fn poll_transfer(&mut self, cx: &mut Context, input: &mut Input) -> Poll<Result<(), Error>> {
        while let Some(heartbeat) = &mut self.heartbeat
            && heartbeat.ticks.poll_tick(cx).is_ready()
        {
            self.output.extend_from_slice(heartbeat.frame);
            heartbeat.silent_ticks += 1;
        }
        // A failed write is reported last: the broker's reason for closing may be there to read.
        let written = self.poll_write(cx);
        let mut space = ReadBuf::new(input.space());
        if Pin::new(&mut self.socket).poll_read(cx, &mut space)?.is_ready() {
            let bytes = space.filled().len();
            input.unread.end += bytes;
            self.heartbeat.iter_mut().for_each(|heartbeat| heartbeat.silent_ticks = 0);
            return Poll::Ready(if bytes == 0 { Err(Error::Closed) } else { Ok(()) });
        }
        if self.heartbeat.as_ref().is_some_and(|beat| beat.silent_ticks > 2 * SILENT_PERIODS) {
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
