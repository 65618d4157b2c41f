//! Writing frames.

use bytes::{BufMut, Bytes};
use topicmesh_session::{Confirm, Output, Verdict};

use crate::{
    fit::{max_properties_bytes, shorten},
    wire::{FRAME_END, FRAME_OVERHEAD, FrameKind, MethodId, id, put_frame},
};

pub(crate) trait PutFrames {
    fn heartbeat(&mut self);
    fn method(&mut self, channel: u16, id: MethodId, arguments: impl FnOnce(&mut Vec<u8>));
    /// A method with no arguments.
    fn signal(&mut self, channel: u16, id: MethodId);
    fn content(&mut self, channel: u16, properties: &[u8], body: &[u8]);
    /// Content whose body is `parts` end to end. Large ones are not copied.
    fn shared_content(&mut self, channel: u16, properties: &[u8], parts: Vec<Bytes>);
    fn confirm(&mut self, channel: u16, confirm: Confirm);
}

impl PutFrames for Output {
    fn heartbeat(&mut self) {
        put_frame(self.tail(), FrameKind::Heartbeat, 0, |_| {});
    }

    #[inline]
    fn method(&mut self, channel: u16, id: MethodId, arguments: impl FnOnce(&mut Vec<u8>)) {
        put_frame(self.tail(), FrameKind::Method, channel, |out| {
            out.put_u32(id);
            arguments(out);
        });
    }

    fn signal(&mut self, channel: u16, id: MethodId) {
        self.method(channel, id, |_| {});
    }

    #[inline]
    fn content(&mut self, channel: u16, properties: &[u8], body: &[u8]) {
        put_content_header(self, channel, properties, body.len());
        for chunk in body.chunks(self.frame_max() - FRAME_OVERHEAD) {
            put_body_head(self, channel, chunk.len());
            self.raw(chunk);
            self.tail().push(FRAME_END);
        }
    }

    fn shared_content(&mut self, channel: u16, properties: &[u8], parts: Vec<Bytes>) {
        let mut left: usize = parts.iter().map(Bytes::len).sum();
        put_content_header(self, channel, properties, left);
        let mut left_in_frame = 0;
        for mut part in parts {
            while !part.is_empty() {
                if left_in_frame == 0 {
                    left_in_frame = left.min(self.frame_max() - FRAME_OVERHEAD);
                    left -= left_in_frame;
                    put_body_head(self, channel, left_in_frame);
                }
                let piece = part.split_to(part.len().min(left_in_frame));
                left_in_frame -= piece.len();
                self.share(piece);
                if left_in_frame == 0 {
                    self.tail().push(FRAME_END);
                }
            }
        }
    }

    fn confirm(&mut self, channel: u16, Confirm { first, last, verdict }: Confirm) {
        let method = if verdict == Verdict::Refused { id::BASIC_NACK } else { id::BASIC_ACK };
        self.method(channel, method, |out| {
            out.put_u64(last);
            out.put_u8((first < last).into());
        });
    }
}

#[inline]
fn put_content_header(out: &mut Output, channel: u16, properties: &[u8], body_bytes: usize) {
    let max_bytes = max_properties_bytes(out.frame_max());
    let shortened = (properties.len() > max_bytes).then(|| shorten(properties, max_bytes));
    // What a publisher with larger frames wrote goes out whole, as from RabbitMQ.
    let properties = shortened.as_ref().and_then(Option::as_deref).unwrap_or(properties);
    put_frame(out.tail(), FrameKind::Header, channel, |out| {
        out.put_u32(u32::from(id::BASIC_CLASS) << 16);
        out.put_u64(body_bytes as u64);
        out.extend_from_slice(properties);
    });
}

#[inline]
fn put_body_head(out: &mut Output, channel: u16, size: usize) {
    let ([c0, c1], [s0, s1, s2, s3]) = (channel.to_be_bytes(), (size as u32).to_be_bytes());
    out.raw(&[FrameKind::Body as u8, c0, c1, s0, s1, s2, s3]);
}
