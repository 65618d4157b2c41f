//! The channels of a connection: finds the one that a frame or an event is for, and shares the
//! socket among their consumers. No step visits a channel that has nothing to do.

use std::{collections::BTreeMap, mem};

use topicmesh_engine::{ClientEvent, Shard};

use crate::{
    ConnectionInfo,
    channel::Channel,
    exception::{Code, Exception},
    output::Output,
    session::{Context, Session},
    transport::Flow,
    wire::{Frame, id},
};

pub(crate) struct Channels {
    pub(crate) session: Session,
    pub(crate) rights_changed: bool,
    open: BTreeMap<u16, Box<Channel>>,
}

impl Channels {
    pub(crate) fn new(session: Session) -> Self {
        Self { session, rights_changed: false, open: BTreeMap::new() }
    }

    #[inline]
    pub(crate) fn receive(
        &mut self,
        frame: Frame<'_>,
        rest: &[u8],
        channel_max: u16,
        out: &mut Output,
        shard: &mut Shard,
    ) -> Result<Flow, Exception> {
        if self.session.traffic.is_backed_up(out) {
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
        let flow =
            channel.receive(frame, rest, &mut Context { session: &mut self.session, out, shard });
        if channel.is_vacant() {
            self.open.remove(&number);
        }
        flow
    }

    pub(crate) fn handle_event(
        &mut self,
        event: ClientEvent,
        out: &mut Output,
        shard: &mut Shard,
    ) -> Result<(), Exception> {
        let cx = &mut Context { session: &mut self.session, out, shard };
        match event {
            ClientEvent::Reply { tag, result } => {
                if let Ok(number) = u16::try_from(tag)
                    && let Some(channel) = self.open.get_mut(&number)
                {
                    channel.handle_reply(result, cx)?;
                    if channel.is_vacant() {
                        self.open.remove(&number);
                    }
                }
            }
            ClientEvent::Deliverable(consumer) => cx.session.deliverable.push_back(consumer),
            ClientEvent::Cancelled(consumer) | ClientEvent::Interrupted(consumer) => {
                let owner = cx.session.owners.get(&consumer);
                if let Some(channel) = owner.and_then(|number| self.open.get_mut(number)) {
                    match event {
                        ClientEvent::Cancelled(_) => channel.handle_cancelled(consumer, cx),
                        _ => channel.handle_interrupted(cx),
                    }
                }
            }
            ClientEvent::Verdict { receipt, accepted } => {
                for number in &cx.session.confirming {
                    if let Some(confirms) = self.open.get_mut(number).and_then(|c| c.confirms()) {
                        confirms.judge(receipt, accepted);
                    }
                }
            }
        }
        Ok(())
    }

    /// Handles the frames that channels have held, as far as they now can be.
    pub(crate) fn resume(&mut self, out: &mut Output, shard: &mut Shard) -> Result<(), Exception> {
        let cx = &mut Context { session: &mut self.session, out, shard };
        if mem::take(&mut self.rights_changed) {
            self.open.values_mut().for_each(|channel| channel.cancel_forbidden(cx));
        }
        let mut next = 0;
        while let Some(&number) = cx.session.holding.range(next..).next() {
            let channel =
                self.open.get_mut(&number).expect("a channel stays while it holds frames");
            channel.resume(cx)?;
            if channel.is_vacant() {
                self.open.remove(&number);
            }
            let Some(after) = number.checked_add(1) else { break };
            next = after;
        }
        Ok(())
    }

    pub(crate) fn confirm(&mut self, out: &mut Output, shard: &Shard) {
        self.session.confirming.retain(|&number| {
            self.open.get_mut(&number).and_then(|channel| channel.confirms()).is_some_and(
                |confirms| {
                    confirms.flush(shard.confirmed(), number, out);
                    !confirms.is_empty()
                },
            )
        });
    }

    /// Gives back what the channels hold, for the client's close. True once the queues have it.
    pub(crate) fn leave(&mut self, out: &mut Output, shard: &mut Shard) -> bool {
        let cx = &mut Context { session: &mut self.session, out, shard };
        self.open.values_mut().for_each(|channel| channel.leave(cx));
        self.session.traffic.requests == 0
    }

    /// Gives consumers a run each, in turn, until none has more or the socket's buffer is full.
    pub(crate) fn deliver(&mut self, out: &mut Output, shard: &mut Shard) {
        let cx = &mut Context { session: &mut self.session, out, shard };
        while cx.out.unsent_bytes() < cx.session.traffic.deliveries.buffer_bytes()
            && let Some(consumer) = cx.session.deliverable.pop_front()
        {
            let owner = cx.session.owners.get(&consumer);
            if let Some(channel) = owner.and_then(|number| self.open.get_mut(number))
                && channel.deliver(consumer, cx)
            {
                cx.session.deliverable.push_back(consumer);
                cx.session.traffic.deliveries.set(cx.out.unsent_bytes());
            }
        }
    }

    pub(crate) fn describe(&self, info: &mut ConnectionInfo) {
        let traffic = &self.session.traffic;
        (info.published, info.delivered) = (traffic.published, traffic.delivered);
        self.open.values().for_each(|channel| channel.describe(info));
    }
}
