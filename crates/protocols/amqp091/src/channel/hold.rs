//! Frames that must wait their turn on a channel.

use std::mem;

use bytes::{Buf, BufMut, BytesMut};

use super::{Channel, Mode, Step};
use crate::{
    context::Context,
    exception::Exception,
    framing::Flow,
    wire::{FRAME_END, Frame, Parsed, id},
};

#[derive(Default)]
pub(super) struct Held {
    frames: BytesMut,
    /// Some held frame is not part of a publish. An ack that passed it might change its meaning.
    has_commands: bool,
}

impl Held {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }
}

impl Channel {
    /// Takes a frame from the socket. `rest` is what has arrived after it.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        frame: Frame<'_>,
        rest: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<Flow, Exception> {
        if self.waiting.is_some() {
            return Ok(self.hold(frame, cx));
        } else if !self.held.is_empty() {
            if cx.client.blocked(&cx.shard).is_none() {
                return Ok(Flow::Stalled);
            } else if !self.may_overtake(frame) {
                return Ok(self.hold(frame, cx));
            }
        }
        Ok(match self.step(frame, rest, cx)? {
            Step::Took(more) => Flow::Took(more),
            Step::Stalled => Flow::Stalled,
            Step::Blocked => self.hold(frame, cx),
        })
    }

    /// Acks pass blocked publishes, since acks are what frees the disk and ends the block.
    fn may_overtake(&self, frame: Frame<'_>) -> bool {
        matches!(frame.method_id(), Some(id::BASIC_ACK | id::BASIC_NACK | id::BASIC_REJECT))
            && !self.held.has_commands
            && self.is_between_messages()
            && !matches!(self.mode, Mode::Transaction(_))
    }

    fn hold(&mut self, frame: Frame<'_>, cx: &mut Context<'_>) -> Flow {
        if !cx.client.traffic.may_hold() {
            return Flow::Stalled;
        }
        cx.client.traffic.held.add(frame.size());
        cx.shared.holding.insert(self.number);
        self.held.has_commands |=
            frame.method_id().is_some_and(|method| method != id::BASIC_PUBLISH);
        let frames = &mut self.held.frames;
        frames.put_u8(frame.kind as u8);
        frames.put_u16(frame.channel);
        frames.put_u32(frame.payload.len() as u32);
        frames.put_slice(frame.payload);
        frames.put_u8(FRAME_END);
        Flow::Took(0)
    }

    /// Handles held frames until one has to wait again.
    pub(crate) fn resume(&mut self, cx: &mut Context<'_>) -> Result<(), Exception> {
        let mut frames = mem::take(&mut self.held.frames);
        while self.waiting.is_none()
            && !cx.client.traffic.is_backed_up(cx.out)
            && let Parsed::Frame(frame) = Frame::parse(&frames, usize::MAX)?
            && let Step::Took(more) = self.step(frame, &frames[frame.size()..], cx)?
        {
            let used = frame.size() + more;
            cx.client.traffic.held.remove(used);
            frames.advance(used);
        }
        if frames.is_empty() {
            self.held = Held::default();
            cx.shared.holding.remove(&self.number);
        } else {
            self.held.frames = frames;
        }
        Ok(())
    }
}
