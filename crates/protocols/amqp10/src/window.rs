//! A session's flow control, which counts transfer frames, and the cutting of messages into frames.

use std::{collections::BTreeSet, mem, ops::Range};

use bytes::Bytes;
use topicmesh_session::{LARGE_BODY_BYTES, Output};

use crate::{
    context::Context,
    wire::{Encode, Flow, PutFrame, code},
};

/// The window that we announce. It is as good as endless, since link credit and the socket hold senders back.
pub(crate) const WINDOW: u32 = i32::MAX as u32;
/// The most that a frame's header and our `transfer` take.
pub(crate) const TRANSFER_BYTES: usize = 40;

pub(crate) struct Window {
    channel: u16,
    next_incoming_id: u32,
    next_outgoing_id: u32,
    /// How many more frames the client takes.
    room: u32,
    /// Its low bits go on the wire.
    pub(crate) next_delivery_id: u64,
    /// The rest of the message that was being sent when the room ran out.
    unfinished: Option<(Delivery, [Bytes; 2])>,
    /// The links that wait for room.
    waiting: BTreeSet<u32>,
}

#[derive(Clone, Copy)]
pub(crate) struct Delivery {
    channel: u16,
    handle: u32,
    id: u32,
    settled: bool,
}

impl Delivery {
    pub(crate) fn next(self) -> Self {
        Self { id: self.id.wrapping_add(1), ..self }
    }

    /// Writes a transfer frame up to its payload. This is `Composite`'s work, done in one copy.
    #[inline]
    pub(crate) fn begin_frame(self, payload_bytes: usize, more: bool, out: &mut Output) {
        let ([h0, h1, h2, h3], [i0, i1, i2, i3]) =
            (self.handle.to_be_bytes(), self.id.to_be_bytes());
        let boolean = |value| if value { 0x41 } else { 0x42 };
        #[rustfmt::skip]
        let transfer = [
            0x00, 0x53, code::TRANSFER as u8,
            0xC0, 20, 6, // a list: its size, and the number of these fields
            0x70, h0, h1, h2, h3, // handle
            0x70, i0, i1, i2, i3, // delivery-id
            0xA0, 4, i0, i1, i2, i3, // delivery-tag
            0x43, // message-format
            boolean(self.settled), boolean(more),
        ];
        out.frame(self.channel, payload_bytes, |out| out.extend_from_slice(&transfer));
    }
}

/// A link's part of a `flow`.
pub(crate) struct LinkFlow {
    pub(crate) handle: u32,
    pub(crate) delivery_count: u32,
    pub(crate) credit: u32,
    pub(crate) drain: bool,
}

impl Window {
    pub(crate) fn new(channel: u16, next_incoming_id: u32, room: u32) -> Self {
        Self {
            channel,
            next_incoming_id,
            next_outgoing_id: 0,
            room,
            next_delivery_id: 0,
            unfinished: None,
            waiting: BTreeSet::new(),
        }
    }

    #[inline]
    pub(crate) fn count_incoming(&mut self, out: &mut Output) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        if self.next_incoming_id.is_multiple_of(1 << 30) {
            self.send_flow(None, out);
        }
    }

    pub(crate) fn send_flow(&self, link: Option<LinkFlow>, out: &mut Output) {
        let (incoming, outgoing) = (&self.next_incoming_id, &self.next_outgoing_id);
        let fields: &[&dyn Encode] = match &link {
            Some(LinkFlow { handle, delivery_count, credit, drain }) => {
                &[incoming, &WINDOW, outgoing, &WINDOW, handle, delivery_count, credit, &(), drain]
            }
            None => &[incoming, &WINDOW, outgoing, &WINDOW],
        };
        out.send(self.channel, code::FLOW, fields);
    }

    /// Takes the client's word on its room, and gives the links that waited for it.
    pub(crate) fn widen(&mut self, flow: &Flow, cx: &mut Context<'_>) -> BTreeSet<u32> {
        let in_flight = self.next_outgoing_id.wrapping_sub(flow.next_incoming_id);
        self.room = flow.incoming_window.saturating_sub(in_flight);
        if self.unfinished.is_some() {
            self.go_on(cx.out);
            cx.client.traffic.deliveries.set(cx.out.unsent_bytes());
        }
        mem::take(&mut self.waiting)
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.room > 0
    }

    pub(crate) fn room(&self) -> u32 {
        self.room
    }

    /// Counts messages of one frame each as sent, and gives the first. There must be room for them.
    pub(crate) fn reserve(&mut self, handle: u32, settled: bool, count: u32) -> Delivery {
        self.count_outgoing(count);
        self.begin(handle, settled, count)
    }

    pub(crate) fn is_sending(&self, handle: u32) -> bool {
        self.unfinished.as_ref().is_some_and(|(delivery, _)| delivery.handle == handle)
    }

    pub(crate) fn wait(&mut self, handle: u32) {
        self.waiting.insert(handle);
    }

    /// The link is going. Its half-sent message ends with it.
    pub(crate) fn forget(&mut self, handle: u32) {
        self.waiting.remove(&handle);
        self.unfinished.take_if(|(delivery, _)| delivery.handle == handle);
    }

    /// The deliveries that the client means by a range of 32-bit serial numbers.
    pub(crate) fn sent_ids(&self, first: u32, last: u32) -> Range<u64> {
        let next = self.next_delivery_id;
        let start = next.checked_sub((next as u32).wrapping_sub(first).into()).unwrap_or(next);
        start..next.min(start + u64::from(last.wrapping_sub(first)) + 1)
    }

    /// Starts to send a message, for which there must be [room](Self::has_room). `share` gives the
    /// body again, without a copy.
    #[inline]
    pub(crate) fn send(
        &mut self,
        handle: u32,
        settled: bool,
        [head, body]: [&[u8]; 2],
        share: impl FnOnce() -> Bytes,
        out: &mut Output,
    ) {
        let delivery = self.begin(handle, settled, 1);
        let size = head.len() + body.len();
        if size + TRANSFER_BYTES <= out.frame_max() && body.len() < LARGE_BODY_BYTES {
            self.count_outgoing(1);
            delivery.begin_frame(size, false, out);
            out.raw(head);
            out.raw(body);
        } else {
            self.unfinished = Some((delivery, [Bytes::copy_from_slice(head), share()]));
            self.go_on(out);
        }
    }

    fn go_on(&mut self, out: &mut Output) {
        while self.room > 0
            && let Some((delivery, mut parts)) = self.unfinished.take()
        {
            let left = parts[0].len() + parts[1].len();
            let mut size = left.min(out.frame_max() - TRANSFER_BYTES);
            let more = size < left;
            self.count_outgoing(1);
            delivery.begin_frame(size, more, out);
            for part in &mut parts {
                let piece = part.split_to(size.min(part.len()));
                size -= piece.len();
                out.share(piece);
            }
            self.unfinished = more.then_some((delivery, parts));
        }
    }

    #[inline]
    fn begin(&mut self, handle: u32, settled: bool, count: u32) -> Delivery {
        let id = self.next_delivery_id as u32;
        self.next_delivery_id += u64::from(count);
        Delivery { channel: self.channel, handle, id, settled }
    }

    #[inline]
    fn count_outgoing(&mut self, frames: u32) {
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(frames);
        self.room -= frames;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delivery_ids_are_followed_past_32_bits_and_never_into_the_future() {
        let mut window = Window::new(0, 0, 0);
        window.next_delivery_id = 5;
        assert_eq!(window.sent_ids(3, 9), 3..5);
        assert!(window.sent_ids(7, 9).is_empty());
        window.next_delivery_id = (1 << 32) + 5;
        assert_eq!(window.sent_ids(u32::MAX - 1, 2), (1 << 32) - 2..(1 << 32) + 3);
    }
}
