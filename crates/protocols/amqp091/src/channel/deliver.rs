//! Writing messages out, for `basic.deliver` and `basic.get-ok`.

use bytes::{BufMut, Bytes};
use topicmesh_engine::{Claim, ConsumerId, Format, Message, Run, Shard, Value};
use topicmesh_properties::Put;
use topicmesh_session::{Body, LARGE_BODY_BYTES};

use super::{
    Channel,
    request::saturate,
    unacked::{Delivery, Via},
};
use crate::{context::Context, delivery_count::with_delivery_count, output::PutFrames, wire::id};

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
        let show_count = shows_count(&run, &consumer.queue, &cx.shard);

        cx.out.expect_burst();
        for (index, message) in run.messages().enumerate() {
            cx.out.method(self.number, id::BASIC_DELIVER, |out| {
                out.put_short(&consumer.tag);
                put_envelope(self.next_tag + index as u64, &run, &message, out);
            });
            write_content(self.number, &run, index, &message, show_count, cx);
        }
        let no_ack = consumer.no_ack;
        consumer.taken += run.claim.len();
        self.delivered(id, run.claim, Via::Deliver, no_ack, cx);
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
        let show_count = shows_count(run, &queue, &cx.shard);
        if let Some(replaced) = self.getters.insert(queue, getter) {
            cx.client.consumers.remove(replaced);
        }
        cx.client.consumers.insert(getter, self.number);

        let message = run.messages().next().expect("a run is never empty");
        cx.out.method(self.number, id::BASIC_GET_OK, |out| {
            put_envelope(self.next_tag, run, &message, out);
            out.put_u32(saturate(remaining));
        });
        write_content(self.number, run, 0, &message, show_count, cx);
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

#[inline]
fn put_envelope(tag: u64, run: &Run, message: &Message<'_>, out: &mut Vec<u8>) {
    out.put_u64(tag);
    out.push(run.redelivered.into());
    out.put_short(message.exchange);
    out.put_short(message.routing_key);
}

#[inline]
fn write_content(
    channel: u16,
    run: &Run,
    index: usize,
    message: &Message<'_>,
    show_count: bool,
    cx: &mut Context<'_>,
) {
    let translated =
        (message.format != Format::Amqp091).then(|| (cx.client.settings.translate)(message));
    let (properties, body) = match &translated {
        Some((properties, body)) => (&properties[..], &body[..]),
        None => (message.properties, message.body),
    };
    let counted = show_count.then(|| with_delivery_count(properties, run.returns));
    let (properties, out) = (counted.as_deref().unwrap_or(properties), &mut *cx.out);
    if body.len() < LARGE_BODY_BYTES || translated.is_some() {
        out.content(channel, properties, body);
    } else {
        let body = Bytes::from_owner(Body { run: run.clone(), index });
        out.shared_content(channel, properties, vec![body]);
    }
}

/// Only consumers of quorum queues are told how often a message has come back.
fn shows_count(run: &Run, queue: &str, shard: &Shard) -> bool {
    let kind = || shard.declaration(queue)?.arguments.get("x-queue-type");
    run.returns > 0 && matches!(kind(), Some(Value::Text(kind)) if kind == "quorum")
}
