//! Output that a connection has finished with, which any thread can turn into bytes.

use std::collections::VecDeque;

use bytes::Bytes;

use super::Output;

#[derive(Default)]
pub struct Pieces {
    all: Vec<Piece>,
    size_bytes: usize,
}

enum Piece {
    Ready(Bytes),
    Deferred(Box<dyn FnOnce() -> Output + Send>),
}

impl Pieces {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// An estimate, if some are yet to be encoded.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn append(&mut self, mut later: Self) {
        if self.is_empty() {
            *self = later;
        } else {
            self.all.append(&mut later.all);
            self.size_bytes += later.size_bytes;
        }
    }

    /// Large bodies are not copied, so there can be many parts: write them vectored.
    pub fn encode(self, parts: &mut VecDeque<Bytes>) {
        for piece in self.all {
            match piece {
                Piece::Ready(bytes) => parts.push_back(bytes),
                Piece::Deferred(write) => write().take().encode(parts),
            }
        }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let mut parts = VecDeque::new();
        self.encode(&mut parts);
        parts.make_contiguous().concat()
    }

    pub(super) fn push(&mut self, bytes: Bytes) {
        self.size_bytes += bytes.len();
        self.all.push(Piece::Ready(bytes));
    }

    pub(super) fn defer(
        &mut self,
        size_bytes: usize,
        write: impl FnOnce() -> Output + Send + 'static,
    ) {
        self.size_bytes += size_bytes;
        self.all.push(Piece::Deferred(Box::new(write)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deferred_frames_keep_their_place_and_count_as_unsent_by_their_estimate() {
        let mut out = Output::new(512);
        out.raw(b"one ");
        out.defer(100, |out| out.raw(format!("{} ", out.frame_max()).as_bytes()));
        out.raw(b"three");
        let pieces = out.take();
        assert_eq!((pieces.size_bytes(), out.unsent_bytes(), out.is_empty()), (109, 109, true));
        assert_eq!(pieces.into_bytes(), b"one 512 three");
    }

    #[test]
    fn appending_nothing_does_not_split_the_output() {
        let mut out = Output::new(512);
        out.raw(b"one");
        out.append(&mut Output::new(512));
        out.raw(b"two");
        assert_eq!(out.take().all.len(), 1);
    }
}
