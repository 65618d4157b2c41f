use std::{
    io::{self, IoSlice},
    mem,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    net::TcpStream,
};

const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 64 << 10;

/// Sits under rustls, which would make a system call for every 4 KiB. Unlike a `BufReader` it has
/// no buffer while the socket is idle.
pub struct ReadAhead {
    socket: TcpStream,
    buffer: Vec<u8>,
    taken: usize,
    /// Follows the traffic, so that a quiet connection that stalls holds little.
    read_bytes: usize,
}

impl ReadAhead {
    pub(crate) fn new(socket: TcpStream) -> Self {
        Self { socket, buffer: Vec::new(), taken: 0, read_bytes: MIN_READ_BYTES }
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.taken == this.buffer.len() {
            this.taken = 0;
            let mut buffer = mem::take(&mut this.buffer);
            ready!(this.socket.poll_read_ready(cx))?;
            buffer.clear();
            buffer.reserve_exact(this.read_bytes);
            ready!(pin!(this.socket.read_buf(&mut buffer)).poll(cx))?;
            this.read_bytes = (2 * buffer.len()).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
            this.buffer = buffer;
        }
        let count = into.remaining().min(this.buffer.len() - this.taken);
        into.put_slice(&this.buffer[this.taken..][..count]);
        this.taken += count;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadAhead {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
