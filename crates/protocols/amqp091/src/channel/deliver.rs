//! Giving messages to a channel's consumers, and to `basic.get`.

use topicmesh_engine::{Claim, ConsumerId, Run};
use topicmesh_session::DEFERRED_MESSAGES;

use super::{
    Channel,
    encoder::Encoder,
    request::saturate,
    unacked::{Delivery, Via},
};
use crate::{context::Context, wire::id};

/// What the three frames of a delivery add to the message and the consumer's tag.
const FRAMES_BYTES: usize = 52;

impl Channel {
    /// Delivers one run, and gives whether there was one.
    pub(crate) fn deliver(&mut self, id: ConsumerId, cx: &mut Context<'_>) -> bool {
        let room = self.room();
        let Some(consumer) = self.consumers.get_mut(&id) else { return false };
        let room = if consumer.no_ack { u64::MAX } else { room };
        // Clients drop what they get before `recover-ok`, since they expect it to come again.
        let is_recovering =
            self.waiting.as_ref().is_some_and(|waiting| waiting.method == id::BASIC_RECOVER);
        if room == 0 || is_recovering {
            self.starved.push_back(id);
            return false;
        }
        let Some(run) = cx.client.next_run(id, room, &mut cx.shard) else { return false };
        let (claim, encoder) =
            (run.claim, Encoder::new(self.number, self.next_tag, &run, &consumer.queue, cx));
        if claim.len() < DEFERRED_MESSAGES {
            cx.out.expect_burst();
            encoder.deliver(&run, &consumer.tag, cx.out);
        } else {
            let tag = consumer.tag.clone();
            let size_bytes = run.sizes().map(|size| size + tag.len() + FRAMES_BYTES).sum();
            cx.out.defer(size_bytes, move |out| encoder.deliver(&run, &tag, out));
        }
        let no_ack = consumer.no_ack;
        consumer.taken += claim.len();
        self.delivered(id, claim, Via::Deliver, no_ack, cx);
        if self.meters(no_ack) && self.consumers.len() > 1 {
            self.share_room(cx);
        }
        true
    }

    pub(super) fn got(
        &mut self,
        queue: String,
        getter: ConsumerId,
        run: &Run,
        remaining: u64,
        no_ack: bool,
        cx: &mut Context<'_>,
    ) {
        let encoder = Encoder::new(self.number, self.next_tag, run, &queue, cx);
        if let Some(replaced) = self.getters.insert(queue, getter) {
            cx.client.consumers.remove(replaced);
        }
        cx.client.consumers.insert(getter, self.number);

        encoder.get_ok(run, saturate(remaining), cx.out);
        self.delivered(getter, run.claim, Via::Get, no_ack, cx);
    }

    fn delivered(
        &mut self,
        consumer: ConsumerId,
        claim: Claim,
        via: Via,
        no_ack: bool,
        cx: &mut Context<'_>,
    ) {
        if !no_ack {
            self.unacked.insert(Delivery { first_id: self.next_tag, consumer, claim, terms: via });
        }
        self.next_tag += claim.len();
        cx.client.traffic.delivered += claim.len();
    }
}
