//! Frames: a type, a channel, a sized payload and an end byte.

use topicmesh_properties::{Malformed, Put, Reader};

use super::{MethodId, id};

pub(crate) const FRAME_END: u8 = 0xCE;
pub(crate) const FRAME_OVERHEAD: usize = HEAD_BYTES + 1;
const HEAD_BYTES: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame<'a> {
    pub(crate) kind: FrameKind,
    pub(crate) channel: u16,
    pub(crate) payload: &'a [u8],
}

pub(crate) enum Parsed<'a> {
    Frame(Frame<'a>),
    /// Nothing more can be said until there are this many bytes in all.
    Needs(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BadFrame {
    #[error("unknown frame type {0}")]
    UnknownType(u8),
    #[error("a frame does not end with the frame-end byte")]
    NoEnd,
    #[error("frame size {size} is larger than the negotiated frame_max {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("content header for class {0}, which has no content")]
    UnknownContentClass(u16),
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl<'a> Frame<'a> {
    /// Judges a frame's size from its first bytes, so that nobody buffers one that is too large.
    ///
    /// Some clients forget that `frame_max` includes the overhead, and RabbitMQ lets them.
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8], frame_max: usize) -> Result<Parsed<'a>, BadFrame> {
        let Some((&[kind, c0, c1, s0, s1, s2, s3], rest)) = bytes.split_first_chunk() else {
            return Ok(Parsed::Needs(HEAD_BYTES));
        };
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(BadFrame::UnknownType(other)),
        };
        let size = u32::from_be_bytes([s0, s1, s2, s3]) as usize;
        if size > frame_max {
            return Err(BadFrame::TooLarge { size, limit: frame_max });
        }
        match rest.get(size) {
            None => Ok(Parsed::Needs(size + FRAME_OVERHEAD)),
            Some(&FRAME_END) => {
                let channel = u16::from_be_bytes([c0, c1]);
                Ok(Parsed::Frame(Self { kind, channel, payload: &rest[..size] }))
            }
            Some(_) => Err(BadFrame::NoEnd),
        }
    }

    /// Its size on the wire.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD
    }

    #[inline]
    pub(crate) fn method_id(&self) -> Option<MethodId> {
        (self.kind == FrameKind::Method).then(|| Reader(self.payload).u32().unwrap_or(0))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ContentHeader<'a> {
    pub(crate) body_bytes: u64,
    pub(crate) properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub(crate) fn decode(payload: &'a [u8]) -> Result<Self, BadFrame> {
        let mut reader = Reader(payload);
        let (class, _weight, body_bytes) = (reader.u16()?, reader.u16()?, reader.u64()?);
        if class != id::BASIC_CLASS {
            return Err(BadFrame::UnknownContentClass(class));
        }
        Ok(Self { body_bytes, properties: reader.0 })
    }
}

/// Writes a frame whose payload is whatever `write` adds.
#[inline]
pub(crate) fn put_frame(
    out: &mut Vec<u8>,
    kind: FrameKind,
    channel: u16,
    write: impl FnOnce(&mut Vec<u8>),
) {
    let [high, low] = channel.to_be_bytes();
    out.extend_from_slice(&[kind as u8, high, low]);
    out.put_sized(write);
    out.push(FRAME_END);
}
