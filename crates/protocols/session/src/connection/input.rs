//! Bytes that have arrived and cannot be handled yet.

use bytes::{Buf, BytesMut};

/// How far a pass over some input got, and why it stopped.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub used: usize,
    /// How many bytes must follow the used ones for the next pass to get further. `None` if it
    /// waits for something other than bytes.
    pub needs: Option<usize>,
}

/// Whole frames are handled where the socket put them. Only the rest is copied here.
#[derive(Debug, Default)]
pub struct Input {
    buffer: BytesMut,
    needs: usize,
    stalled: bool,
}

impl Input {
    pub fn is_stalled(&self) -> bool {
        self.stalled
    }

    /// How much is missing of the frame that has begun, as far as its start tells.
    pub fn missing_bytes(&self) -> usize {
        if self.buffer.is_empty() { 0 } else { self.needs.saturating_sub(self.buffer.len()) }
    }

    pub fn feed(&mut self, mut bytes: &[u8], mut handle: impl FnMut(&[u8]) -> Progress) {
        while !self.stalled && !self.buffer.is_empty() {
            let missing = self.needs - self.buffer.len();
            let Some(completion) = bytes.split_off(..missing) else { break };
            self.buffer.extend_from_slice(completion);
            self.pass(&mut handle);
        }
        if !self.stalled && self.buffer.is_empty() {
            let progress = handle(bytes);
            self.note(progress);
            bytes = &bytes[progress.used..];
        }
        self.buffer.extend_from_slice(bytes);
    }

    /// Tries again after a stall.
    pub fn resume(&mut self, mut handle: impl FnMut(&[u8]) -> Progress) {
        if self.stalled {
            self.pass(&mut handle);
        }
    }

    fn pass(&mut self, handle: &mut impl FnMut(&[u8]) -> Progress) {
        let progress = handle(&self.buffer);
        self.note(progress);
        self.buffer.advance(progress.used);
        if self.buffer.is_empty() {
            // Most connections are idle most of the time, and should cost next to nothing.
            self.buffer = BytesMut::new();
        }
    }

    fn note(&mut self, progress: Progress) {
        self.stalled = progress.needs.is_none();
        self.needs = progress.needs.unwrap_or(0);
    }
}
