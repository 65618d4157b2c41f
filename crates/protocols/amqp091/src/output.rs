//! Frames on their way to the socket.

use std::{collections::VecDeque, mem};

use bytes::{BufMut, Bytes};

use crate::{
    fit::{max_properties_bytes, shorten},
    wire::{FRAME_END, FRAME_OVERHEAD, FrameKind, MethodId, id, put_frame},
};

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

    pub(crate) fn heartbeat(&mut self) {
        put_frame(&mut self.tail, FrameKind::Heartbeat, 0, |_| {});
    }

    #[inline]
    pub(crate) fn method(
        &mut self,
        channel: u16,
        id: MethodId,
        arguments: impl FnOnce(&mut Vec<u8>),
    ) {
        put_frame(&mut self.tail, FrameKind::Method, channel, |out| {
            out.put_u32(id);
            arguments(out);
        });
    }

    /// A method with no arguments.
    pub(crate) fn signal(&mut self, channel: u16, id: MethodId) {
        self.method(channel, id, |_| {});
    }

    #[inline]
    pub(crate) fn content(&mut self, channel: u16, properties: &[u8], body: &[u8]) {
        self.content_header(channel, properties, body.len());
        for chunk in body.chunks(self.frame_max - FRAME_OVERHEAD) {
            self.body_head(channel, chunk.len());
            self.tail.extend_from_slice(chunk);
            self.tail.push(FRAME_END);
        }
    }

    /// Content whose body is `parts` end to end. Large ones are not copied.
    pub(crate) fn shared_content(&mut self, channel: u16, properties: &[u8], parts: Vec<Bytes>) {
        let mut left: usize = parts.iter().map(Bytes::len).sum();
        self.content_header(channel, properties, left);
        let mut left_in_frame = 0;
        for mut part in parts {
            while !part.is_empty() {
                if left_in_frame == 0 {
                    left_in_frame = left.min(self.frame_max - FRAME_OVERHEAD);
                    left -= left_in_frame;
                    self.body_head(channel, left_in_frame);
                }
                let piece = part.split_to(part.len().min(left_in_frame));
                left_in_frame -= piece.len();
                self.share(piece);
                if left_in_frame == 0 {
                    self.tail.push(FRAME_END);
                }
            }
        }
    }

    /// Moves everything in `other` to the end.
    pub(crate) fn append(&mut self, other: &mut Self) {
        while let Some(piece) = other.poll() {
            other.sent(piece.len());
            self.share(piece);
        }
    }

    #[inline]
    fn content_header(&mut self, channel: u16, properties: &[u8], body_bytes: usize) {
        let max_bytes = max_properties_bytes(self.frame_max);
        let shortened = (properties.len() > max_bytes).then(|| shorten(properties, max_bytes));
        // What a publisher with larger frames wrote goes out whole, as from RabbitMQ.
        let properties = shortened.as_ref().and_then(Option::as_deref).unwrap_or(properties);
        put_frame(&mut self.tail, FrameKind::Header, channel, |out| {
            out.put_u32(u32::from(id::BASIC_CLASS) << 16);
            out.put_u64(body_bytes as u64);
            out.extend_from_slice(properties);
        });
    }

    #[inline]
    fn body_head(&mut self, channel: u16, size: usize) {
        let ([c0, c1], [s0, s1, s2, s3]) = (channel.to_be_bytes(), (size as u32).to_be_bytes());
        self.tail.extend_from_slice(&[FrameKind::Body as u8, c0, c1, s0, s1, s2, s3]);
    }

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
