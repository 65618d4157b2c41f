//! Bytes on their way to the socket. Each protocol adds its own ways to write frames.

use std::{collections::VecDeque, mem};

use bytes::Bytes;

/// Below this, copying is cheaper than another piece in a vectored write.
const SHARE_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub struct Output {
    pieces: VecDeque<Bytes>,
    /// Comes after `pieces`.
    tail: Vec<u8>,
    last_tail_bytes: usize,
    /// In `pieces`, or handed out and not yet reported as sent.
    sealed_bytes: usize,
    frame_max: usize,
}

impl Output {
    pub fn new(frame_max: usize) -> Self {
        Self {
            pieces: VecDeque::new(),
            tail: Vec::new(),
            last_tail_bytes: 0,
            sealed_bytes: 0,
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
        self.sealed_bytes + self.tail.len()
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.tail.is_empty()
    }

    pub fn poll(&mut self) -> Option<Bytes> {
        self.seal();
        self.pieces.pop_front()
    }

    pub fn sent(&mut self, bytes: usize) {
        self.sealed_bytes = self.sealed_bytes.saturating_sub(bytes);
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
        while let Some(piece) = other.poll() {
            other.sent(piece.len());
            self.share(piece);
        }
    }

    /// Adds `piece`, without a copy if it is large.
    pub fn share(&mut self, piece: Bytes) {
        if piece.len() < SHARE_BYTES {
            return self.raw(&piece);
        }
        self.seal();
        self.sealed_bytes += piece.len();
        self.pieces.push_back(piece);
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.last_tail_bytes = self.tail.len();
            self.sealed_bytes += self.tail.len();
            self.pieces.push_back(mem::take(&mut self.tail).into());
        }
    }
}
