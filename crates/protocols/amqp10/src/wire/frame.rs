//! Frames: a size, a type and a channel, then a performative and its payload.

use topicmesh_session::Output;

use super::{Composite, Encode, Malformed, code};

const HEAD_BYTES: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame<'a> {
    pub(crate) channel: u16,
    /// Empty in a heartbeat.
    pub(crate) body: &'a [u8],
    pub(crate) size: usize,
}

pub(crate) enum Parsed<'a> {
    Frame(Frame<'a>),
    /// The input must be this long to get further.
    Needs(usize),
}

impl<'a> Frame<'a> {
    /// The frame's type is not kept, since its performative tells SASL from the rest.
    #[inline]
    pub(crate) fn parse(input: &'a [u8], limit: usize) -> Result<Parsed<'a>, Malformed> {
        let Some(&[a, b, c, d, offset_words, kind, high, low]) = input.first_chunk() else {
            return Ok(Parsed::Needs(HEAD_BYTES));
        };
        let size = u32::from_be_bytes([a, b, c, d]) as usize;
        let offset = usize::from(offset_words) * 4;
        if size > limit {
            Err(Malformed::FrameTooLarge { size, limit })
        } else if kind > 1 || !(HEAD_BYTES..=size).contains(&offset) {
            Err(Malformed::Expected("a frame header"))
        } else if let Some(body) = input.get(offset..size) {
            Ok(Parsed::Frame(Self { channel: u16::from_be_bytes([high, low]), body, size }))
        } else {
            Ok(Parsed::Needs(size))
        }
    }
}

/// Writing frames.
pub(crate) trait PutFrame {
    /// A frame of whatever `write` adds, and of `later_bytes` that the caller adds next.
    fn frame(&mut self, channel: u16, later_bytes: usize, write: impl FnOnce(&mut Vec<u8>));

    fn send(&mut self, channel: u16, performative: u64, fields: &[&dyn Encode]) {
        self.frame(channel, 0, |out| {
            let kind = out.len() - 3;
            out[kind] = (performative >= code::SASL_MECHANISMS).into();
            Composite(performative, fields).encode(out);
        });
    }
}

impl PutFrame for Output {
    #[inline]
    fn frame(&mut self, channel: u16, later_bytes: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let (out, [high, low]) = (self.tail(), channel.to_be_bytes());
        let start = out.len();
        out.extend_from_slice(&[0, 0, 0, 0, 2, 0, high, low]);
        write(out);
        let size = (out.len() - start + later_bytes) as u32;
        out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }
}
