//! The channels of a connection. Each is made by its first frame, and forgotten once it is closed.

use std::collections::BTreeMap;

use topicmesh_engine::{ConsumerId, Refusal, Reply};
use topicmesh_session::ConnectionInfo;

use crate::{
    channel::Channel,
    context::Context,
    exception::{Code, Exception},
    framing::Flow,
    wire::{Frame, id},
};

#[derive(Default)]
pub(crate) struct Channels {
    open: BTreeMap<u16, Box<Channel>>,
}

impl Channels {
    pub(crate) fn get(&mut self, number: u16) -> Option<&mut Channel> {
        self.open.get_mut(&number).map(Box::as_mut)
    }

    pub(crate) fn tag_of(&self, number: u16, id: ConsumerId) -> Option<String> {
        self.open.get(&number)?.tag_of(id)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Channel> {
        self.open.values_mut().map(Box::as_mut)
    }

    /// Takes a frame from the socket. `rest` is what has arrived after it.
    pub(crate) fn receive(
        &mut self,
        frame: Frame<'_>,
        rest: &[u8],
        channel_max: u16,
        cx: &mut Context<'_>,
    ) -> Result<Flow, Exception> {
        if cx.client.traffic.is_backed_up(cx.out) {
            return Ok(Flow::Stalled);
        }
        let number = frame.channel;
        // As in RabbitMQ, the limit is on how many there are, and not on their numbers.
        if self.open.len() >= channel_max.into() && !self.open.contains_key(&number) {
            let detail =
                format!("the connection has all of its negotiated channel_max ({channel_max})");
            return Err(Code::NotAllowed.because(detail).during(id::CHANNEL_OPEN));
        }
        let channel = self.open.entry(number).or_insert_with(|| Box::new(Channel::new(number)));
        let flow = channel.receive(frame, rest, cx);
        if channel.is_vacant() {
            self.open.remove(&number);
        }
        flow
    }

    pub(crate) fn handle_reply(
        &mut self,
        number: u16,
        result: Result<Reply, Refusal>,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let Some(channel) = self.get(number) else { return Ok(()) };
        channel.handle_reply(result, cx)?;
        if channel.is_vacant() {
            self.open.remove(&number);
        }
        Ok(())
    }

    /// Handles the frames that channels have held, as far as they now can be.
    pub(crate) fn resume(&mut self, cx: &mut Context<'_>) -> Result<(), Exception> {
        let mut next = 0;
        while let Some(&number) = cx.shared.holding.range(next..).next() {
            let channel = self.get(number).expect("a channel stays while it holds frames");
            channel.resume(cx)?;
            if channel.is_vacant() {
                self.open.remove(&number);
            }
            let Some(after) = number.checked_add(1) else { break };
            next = after;
        }
        Ok(())
    }

    pub(crate) fn describe(&self, info: &mut ConnectionInfo) {
        self.open.values().for_each(|channel| channel.describe(info));
    }
}
