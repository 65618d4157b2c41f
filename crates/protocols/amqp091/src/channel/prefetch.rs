//! `basic.qos`. The engine keeps each consumer's own limit, and the channel's is kept here.

use super::Channel;
use crate::{
    context::Context,
    exception::{Code, Exception},
    output::PutFrames,
    wire::id,
};

impl Channel {
    pub(super) fn qos(
        &mut self,
        size: u32,
        count: u16,
        global: bool,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        if size != 0 {
            return Err(Code::NotImplemented.because(format!("prefetch_size!=0 ({size})")));
        }
        let was_limited = self.channel_prefetch > 0;
        if global {
            self.channel_prefetch = count;
        } else {
            // As in RabbitMQ, this also lifts the channel's limit.
            (self.consumer_prefetch, self.channel_prefetch) = (count, 0);
        }
        if was_limited && self.channel_prefetch == 0 {
            self.share_room(cx);
        }
        self.offer_room(cx);
        cx.out.signal(self.number, id::BASIC_QOS_OK);
        Ok(())
    }

    /// Whether a consumer comes under the channel's limit.
    pub(super) fn meters(&self, no_ack: bool) -> bool {
        self.channel_prefetch > 0 && !no_ack
    }

    /// How many more messages the channel's limit allows.
    #[inline]
    pub(super) fn room(&self) -> u64 {
        match self.channel_prefetch {
            0 => u64::MAX,
            limit => u64::from(limit).saturating_sub(self.unacked.prefetched()),
        }
    }

    /// There may be room under the channel's limit again.
    #[inline]
    pub(super) fn offer_room(&mut self, cx: &mut Context<'_>) {
        while let Some(id) = self.starved.pop_front() {
            cx.client.consumers.wake(id);
        }
        if self.channel_prefetch > 0 {
            self.share_room(cx);
        }
    }

    /// Has the queues send each consumer no more than the channel has room for, and take back what
    /// is beyond that, so that no message waits here while another channel is idle.
    pub(super) fn share_room(&self, cx: &mut Context<'_>) {
        for (&id, consumer) in self.consumers.iter().filter(|(_, consumer)| !consumer.no_ack) {
            cx.shard.grant(id, consumer.taken.saturating_add(self.room()));
        }
    }
}
