//! Bytes on their way to the socket. Each protocol adds its own ways to write frames.

use std::mem;

use bytes::Bytes;

use super::Pieces;

/// Below this, copying is cheaper than another piece in a vectored write.
const SHARE_BYTES: usize = 16 << 10;

/// A run of this many messages is worth [deferring](Output::defer).
pub const DEFERRED_MESSAGES: u64 = 8;

pub struct Output {
    pieces: Pieces,
    /// Comes after `pieces`.
    tail: Vec<u8>,
    last_tail_bytes: usize,
    /// Taken, and not yet reported as sent.
    taken_bytes: usize,
    frame_max: usize,
}

impl Output {
    pub fn new(frame_max: usize) -> Self {
        Self {
            pieces: Pieces::default(),
            tail: Vec::new(),
            last_tail_bytes: 0,
            taken_bytes: 0,
            frame_max,
        }
    }

    #[inline]
    pub fn frame_max(&self) -> usize {
        self.frame_max
    }

    pub fn set_frame_max(&mut self, frame_max: usize) {
        self.frame_max = frame_max;
    }

    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.taken_bytes + self.pieces.size_bytes() + self.tail.len()
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.tail.is_empty()
    }

    pub fn take(&mut self) -> Pieces {
        self.seal();
        self.taken_bytes += self.pieces.size_bytes();
        mem::take(&mut self.pieces)
    }

    /// Of all that was taken, this much is still unsent. Gives by how much that is more than before,
    /// which it is when deferred frames have outgrown their estimate.
    pub fn set_unsent(&mut self, unsent_bytes: usize) -> usize {
        unsent_bytes.saturating_sub(mem::replace(&mut self.taken_bytes, unsent_bytes))
    }

    /// Makes room for as much as the last time, so that a burst of deliveries is not copied as it grows.
    pub fn expect_burst(&mut self) {
        self.tail.reserve(self.last_tail_bytes.saturating_sub(self.tail.len()));
    }

    /// Where the next frame is written.
    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.tail
    }

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
    }

    /// Moves everything in `other` to the end.
    pub fn append(&mut self, other: &mut Self) {
        if other.is_empty() {
            return;
        }
        self.seal();
        other.seal();
        self.pieces.append(mem::take(&mut other.pieces));
    }

    /// Leaves the encoding of about this many bytes to the thread that writes them to the socket.
    pub fn defer(&mut self, size_bytes: usize, write: impl FnOnce(&mut Self) + Send + 'static) {
        self.seal();
        let frame_max = self.frame_max;
        self.pieces.defer(size_bytes, move || {
            let mut out = Self { tail: Vec::with_capacity(size_bytes), ..Self::new(frame_max) };
            write(&mut out);
            out
        });
    }

    /// Adds `piece`, without a copy if it is large.
    pub fn share(&mut self, piece: Bytes) {
        if piece.len() < SHARE_BYTES {
            return self.raw(&piece);
        }
        self.seal();
        self.pieces.push(piece);
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.last_tail_bytes = self.tail.len();
            self.pieces.push(mem::take(&mut self.tail).into());
        }
    }
}
