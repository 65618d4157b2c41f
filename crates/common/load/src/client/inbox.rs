//! Turns received bytes into events, copying only bodies that span several frames.

use std::ops::Range;

use super::{
    Delivery, Error, Event,
    pump::{FRAME_MAX_BYTES, Input},
    wire::{self, Fields, MethodId},
};

pub(super) struct Inbox {
    pub(super) input: Input,
    /// The delivery whose content is on its way.
    tag: u64,
    redelivered: bool,
    body_bytes: usize,
    pieces: Vec<u8>,
}

/// An [`Event`] that does not borrow yet, so that callers can loop until there is one.
pub(super) enum Parsed {
    Method(MethodId, Range<usize>),
    Body(Range<usize>),
    JoinedBody,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self { input: Input::new(), tag: 0, redelivered: false, body_bytes: 0, pieces: Vec::new() }
    }

    pub(super) fn parse(&mut self) -> Result<Option<Parsed>, Error> {
        while let Some((kind, payload)) = self.frame()? {
            let mut fields = Fields(&self.input.buffer[payload.clone()]);
            match kind {
                wire::METHOD => match (fields.u16()?, fields.u16()?) {
                    wire::BASIC_DELIVER => {
                        fields.short_string()?;
                        (self.tag, self.redelivered) = (fields.u64()?, fields.u8()? & 1 == 1);
                    }
                    wire::CONNECTION_CLOSE | wire::CHANNEL_CLOSE => {
                        let code = fields.u16()?;
                        let text = String::from_utf8_lossy(fields.short_string()?).into_owned();
                        return Err(Error::Refused { code, text });
                    }
                    wire::BASIC_CANCEL => return Err(Error::Cancelled),
                    id => return Ok(Some(Parsed::Method(id, payload.start + 4..payload.end))),
                },
                wire::HEADER => {
                    let _class_and_weight = fields.u32()?;
                    self.body_bytes = fields.u64()? as usize;
                    self.pieces.clear();
                    if self.body_bytes == 0 {
                        return Ok(Some(Parsed::JoinedBody));
                    }
                }
                wire::BODY if payload.len() == self.body_bytes => {
                    return Ok(Some(Parsed::Body(payload)));
                }
                wire::BODY => {
                    self.pieces.extend_from_slice(fields.0);
                    if self.pieces.len() >= self.body_bytes {
                        return Ok(Some(Parsed::JoinedBody));
                    }
                }
                wire::HEARTBEAT => {}
                _ => return Err(Error::Protocol("a frame of unknown type")),
            }
        }
        Ok(None)
    }

    pub(super) fn fields(&self, range: Range<usize>) -> Fields<'_> {
        Fields(&self.input.buffer[range])
    }

    pub(super) fn event(&self, parsed: Parsed) -> Result<Event<'_>, Error> {
        let body = match parsed {
            Parsed::Body(range) => &self.input.buffer[range],
            Parsed::JoinedBody => &self.pieces,
            Parsed::Method(id @ (wire::BASIC_ACK | wire::BASIC_NACK), range) => {
                let mut fields = self.fields(range);
                let (tag, multiple) = (fields.u64()?, fields.u8()? & 1 == 1);
                return Ok(Event::Confirm { tag, multiple, stored: id == wire::BASIC_ACK });
            }
            Parsed::Method(wire::BASIC_CANCEL_OK, _) => return Ok(Event::ConsumerStopped),
            Parsed::Method(..) => return Ok(Event::Other),
        };
        Ok(Event::Delivery(Delivery { tag: self.tag, redelivered: self.redelivered, body }))
    }

    fn frame(&mut self) -> Result<Option<(u8, Range<usize>)>, Error> {
        let unread = &self.input.buffer[self.input.unread.clone()];
        let Some(&[kind, _, _, a, b, c, d]) = unread.first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        if length > FRAME_MAX_BYTES {
            return Err(Error::Protocol("something other than an AMQP 0-9-1 frame"));
        }
        match unread.get(wire::FRAME_PREFIX_BYTES + length) {
            None => return Ok(None),
            Some(&wire::FRAME_END) => {}
            Some(_) => return Err(Error::Protocol("a frame without its end marker")),
        }
        let start = self.input.unread.start + wire::FRAME_PREFIX_BYTES;
        self.input.unread.start = start + length + 1;
        Ok(Some((kind, start..start + length)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use wire::FrameWriter;

    #[test]
    fn bodies_survive_any_split_into_frames_and_reads() {
        let mut random = fastrand::Rng::with_seed(1);
        let bodies: Vec<Vec<u8>> = [0, 1, 300, 5000, 400_000]
            .map(|size| (0..size).map(|_| random.u8(..)).collect())
            .into();
        let mut bytes = Vec::new();
        for body in &bodies {
            FrameWriter::method(&mut bytes, wire::BASIC_DELIVER).short_string("c").u64(1).u8(0);
            FrameWriter::new(&mut bytes, wire::HEADER, 1).u32(0).u64(body.len() as u64);
            for piece in body.chunks(FRAME_MAX_BYTES - wire::FRAME_OVERHEAD_BYTES) {
                FrameWriter::new(&mut bytes, wire::HEARTBEAT, 0);
                FrameWriter::new(&mut bytes, wire::BODY, 1).raw(piece);
            }
        }

        let (mut inbox, mut rest, mut received) = (Inbox::new(), &bytes[..], Vec::new());
        while !rest.is_empty() {
            let space = inbox.input.space();
            let length = random.usize(1..3000).min(space.len()).min(rest.len());
            space[..length].copy_from_slice(rest.split_off(..length).unwrap());
            inbox.input.unread.end += length;
            while let Some(parsed) = inbox.parse().unwrap() {
                let Event::Delivery(delivery) = inbox.event(parsed).unwrap() else { panic!() };
                received.push(delivery.body.to_vec());
            }
        }
        assert_eq!(received, bodies);
    }
}
