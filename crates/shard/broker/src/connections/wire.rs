//! A connection's stream, which any thread can read and write. It never waits: what it cannot do now,
//! it wakes the host for later.

use std::{
    collections::VecDeque,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::io::poll_read_buf;
use topicmesh_net::Stream;
use topicmesh_session::Pieces;

const SLICES_PER_WRITE: usize = 64;

pub struct Wire {
    stream: Stream,
    waker: Waker,
    unsent: VecDeque<Bytes>,
    /// TLS may hold bytes that it has taken from us.
    needs_flush: bool,
}

/// Why reading or writing has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// The buffer is full, or all is written.
    Done,
    /// The host will be woken when it can go on.
    Waiting,
    Ended,
}

#[derive(Clone, Copy)]
pub struct Flushed {
    pub stop: Stop,
    pub sent_bytes: usize,
    pub unsent_bytes: usize,
}

impl Wire {
    pub fn new(stream: Stream, waker: Waker) -> Self {
        Self { stream, waker, unsent: VecDeque::new(), needs_flush: false }
    }

    /// Appends what has arrived, as far as there is room.
    pub fn read(&mut self, input: &mut Vec<u8>, room_bytes: usize) -> Stop {
        input.reserve_exact(room_bytes);
        let (cx, mut input) = (&mut Context::from_waker(&self.waker), input.limit(room_bytes));
        while input.has_remaining_mut() {
            // After a short read tokio knows that the socket is empty, and makes no system call.
            match poll_read_buf(Pin::new(&mut self.stream), cx, &mut input) {
                Poll::Pending => return Stop::Waiting,
                Poll::Ready(Ok(0) | Err(_)) => return Stop::Ended,
                Poll::Ready(Ok(_)) => {}
            }
        }
        Stop::Done
    }

    /// Writes as much as the stream takes, and keeps the rest.
    pub fn flush(&mut self, output: Pieces) -> Flushed {
        output.encode(&mut self.unsent);
        let mut sent_bytes = 0;
        let stop = match self.write(&mut sent_bytes) {
            Poll::Ready(Ok(())) => Stop::Done,
            Poll::Pending => Stop::Waiting,
            Poll::Ready(Err(_)) => {
                self.unsent = VecDeque::new();
                Stop::Ended
            }
        };
        Flushed { stop, sent_bytes, unsent_bytes: self.unsent.iter().map(Bytes::len).sum() }
    }

    fn write(&mut self, sent_bytes: &mut usize) -> Poll<io::Result<()>> {
        let cx = &mut Context::from_waker(&self.waker);
        while !self.unsent.is_empty() {
            let stream = Pin::new(&mut self.stream);
            let attempt = if self.unsent.len() == 1 {
                stream.poll_write(cx, &self.unsent[0])
            } else {
                let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
                let pairs = slices.iter_mut().zip(&self.unsent);
                pairs.for_each(|(slice, piece)| *slice = IoSlice::new(piece));
                stream.poll_write_vectored(cx, &slices[..self.unsent.len().min(SLICES_PER_WRITE)])
            };
            let mut written = ready!(attempt)?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.needs_flush = true;
            *sent_bytes += written;
            while let Some(piece) = self.unsent.pop_front_if(|piece| piece.len() <= written) {
                written -= piece.len();
            }
            if let Some(piece) = self.unsent.front_mut() {
                piece.advance(written);
            }
        }
        if self.needs_flush {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    /// Sends the rest and hangs up. Closing a socket with unread input would reset it, and the client
    /// might never learn why it was closed.
    pub fn close(mut self, output: Pieces) -> impl Future<Output = io::Result<u64>> {
        output.encode(&mut self.unsent);
        async move {
            for piece in self.unsent {
                self.stream.write_all(&piece).await?;
            }
            self.stream.shutdown().await?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        }
    }
}
