//! A socket that never waits: what it cannot do now, it wakes the host for later.

use std::{
    collections::VecDeque,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::{Buf, Bytes};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    sync::OwnedSemaphorePermit,
};
use topicmesh_net::Stream;

const SLICES_PER_WRITE: usize = 64;
const LINGER: Duration = Duration::from_secs(5);

pub struct Socket {
    stream: Stream,
    waker: Waker,
    unsent: VecDeque<Bytes>,
    unsent_bytes: usize,
    /// TLS may hold bytes that it has taken from us.
    needs_flush: bool,
    /// No read has had to wait since the last wake, so no wake is owed for what is there.
    pub may_have_input: bool,
    /// The other end has sent all that it will.
    pub has_ended: bool,
    /// Nothing can be written any more. What has arrived can still be read.
    pub is_broken: bool,
    permit: OwnedSemaphorePermit,
}

impl Socket {
    pub fn new(stream: Stream, waker: Waker, permit: OwnedSemaphorePermit) -> Self {
        Self {
            stream,
            waker,
            unsent: VecDeque::new(),
            unsent_bytes: 0,
            needs_flush: false,
            may_have_input: true,
            has_ended: false,
            is_broken: false,
            permit,
        }
    }

    pub fn is_tls(&self) -> bool {
        matches!(self.stream, Stream::Tls(_))
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent_bytes
    }

    /// Gives what has arrived, as far as it fits.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> &'a [u8] {
        let (cx, mut into) = (&mut Context::from_waker(&self.waker), ReadBuf::new(buffer));
        while self.may_have_input && !self.has_ended && into.remaining() > 0 {
            let before = into.remaining();
            // After a short read tokio knows that the socket is empty, and makes no system call.
            match Pin::new(&mut self.stream).poll_read(cx, &mut into) {
                Poll::Pending => self.may_have_input = false,
                Poll::Ready(result) => {
                    self.has_ended = result.is_err() || into.remaining() == before
                }
            }
        }
        let length = into.filled().len();
        &buffer[..length]
    }

    pub fn queue(&mut self, piece: Bytes) {
        if !self.is_broken && !piece.is_empty() {
            self.unsent_bytes += piece.len();
            self.unsent.push_back(piece);
        }
    }

    /// Writes as much as the socket takes, and gives how much that was.
    pub fn flush(&mut self) -> usize {
        let before = self.unsent_bytes;
        let result = self.write();
        let sent = before - self.unsent_bytes;
        if let Poll::Ready(Err(_)) = result {
            (self.is_broken, self.needs_flush) = (true, false);
            (self.unsent, self.unsent_bytes) = (VecDeque::new(), 0);
        }
        sent
    }

    fn write(&mut self) -> Poll<io::Result<()>> {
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
            let mut written = std::task::ready!(attempt)?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.needs_flush = true;
            self.unsent_bytes -= written;
            while let Some(piece) = self.unsent.pop_front_if(|piece| piece.len() <= written) {
                written -= piece.len();
            }
            if let Some(piece) = self.unsent.front_mut() {
                piece.advance(written);
            }
        }
        if self.needs_flush {
            std::task::ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    /// Sends the rest and hangs up, in the background. Closing a socket with unread input would
    /// reset it, and the client might never learn why it was closed.
    pub fn close_gently(self) {
        if self.is_broken || self.has_ended && self.unsent.is_empty() {
            return;
        }
        let Self { mut stream, unsent, permit, .. } = self;
        tokio::spawn(tokio::time::timeout(LINGER, async move {
            let _permit = permit;
            for piece in unsent {
                stream.write_all(&piece).await?;
            }
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        }));
    }
}
