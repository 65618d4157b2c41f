//! A link on which we send. The peer's credit goes on to the queue's home, so that a link without
//! any keeps no messages from the queue's other consumers.

use std::mem;

use bytes::Bytes;
use topicmesh_amqp091::shared::{
    Body,
    limits::{RUN_BYTES, RUN_MESSAGES},
};
use topicmesh_engine::{ConsumerId, Outcome, Request, Run};

use crate::{
    error::{Condition, Error},
    message::{History, put_head},
    peer::{Asker, Context, Place},
    unsettled::Sent,
    window::{LinkFlow, Window},
    wire::{Attach, Flow},
};

/// The `snd-settle-mode` of a receiver that wants each message at most once.
const SENDER_SETTLES: u8 = 1;

pub(super) struct Outbound {
    pub(super) queue: String,
    place: Place,
    consumer: Option<ConsumerId>,
    presettled: bool,
    default_outcome: Outcome,
    max_message_bytes: u64,

    delivery_count: u32,
    credit: u32,
    drain: Drain,
    /// How many messages were sent in all.
    sent: u64,
    /// The same, when the engine was last asked to drain.
    sent_before_drain: u64,
    /// A run that the session had no room for, and how much of it was sent.
    rest: Option<(Run, u64)>,
    /// It is among the peer's `deliverable`.
    is_awake: bool,
}

/// "Send what there is, and give up the rest of the credit."
#[derive(Clone, Copy, PartialEq, Eq)]
enum Drain {
    No,
    Wanted,
    /// The engine is fetching what there is.
    Asked,
    Fetched,
}

impl Outbound {
    pub(super) fn new(
        place: Place,
        queue: String,
        attach: &Attach<'_>,
        default_outcome: Option<Outcome>,
    ) -> Self {
        Self {
            queue,
            place,
            consumer: None,
            presettled: attach.sender_mode == SENDER_SETTLES,
            default_outcome: default_outcome.unwrap_or(Outcome::Requeue),
            max_message_bytes: if attach.max_message_bytes == 0 {
                u64::MAX
            } else {
                attach.max_message_bytes
            },
            delivery_count: 0,
            credit: 0,
            drain: Drain::No,
            sent: 0,
            sent_before_drain: 0,
            rest: None,
            is_awake: false,
        }
    }

    pub(super) fn start(&mut self, consumer: ConsumerId, cx: &mut Context<'_>) {
        self.consumer = Some(consumer);
        cx.peer.owners.insert(consumer, self.place);
    }

    /// Cancels the consumer, if there is one, and returns what it holds outside transactions.
    pub(super) fn stop(self, asker: Asker, window: &mut Window, cx: &mut Context<'_>) -> bool {
        window.forget(self.place.handle);
        if self.is_awake {
            cx.peer.deliverable.retain(|place| *place != self.place);
        }
        let Some(consumer) = self.consumer else { return false };
        cx.peer.owners.remove(&consumer);
        cx.request(asker, Request::Cancel(consumer));
        // Not with the source's default outcome: Qpid JMS makes that a failure, and leaves unsettled
        // all that it has prefetched.
        for sent in cx.peer.unsettled.take_all(self.place.channel, consumer) {
            cx.shard.give_back(consumer, sent.claim);
        }
        if let Some((run, done)) = self.rest {
            cx.shard.give_back(consumer, run.claim.slice(done..run.claim.len()));
        }
        true
    }

    pub(super) fn flow(&mut self, flow: &Flow) {
        if let Some(credit) = flow.credit {
            let in_flight = self.delivery_count.wrapping_sub(flow.delivery_count.unwrap_or(0));
            self.credit = credit.saturating_sub(in_flight);
        }
        self.drain = if flow.drain { Drain::Wanted } else { Drain::No };
    }

    /// Tells the engine of the credit, and gives the request that a drain needs.
    pub(super) fn apply_credit(&mut self, cx: &mut Context<'_>) -> Option<Request> {
        let consumer = self.consumer?;
        self.wake(cx);
        if self.drain == Drain::Fetched {
            return None;
        }
        cx.shard.grant(consumer, self.sent + u64::from(self.credit));
        (self.drain == Drain::Wanted).then(|| {
            (self.drain, self.sent_before_drain) = (Drain::Asked, self.sent);
            Request::Drain(consumer)
        })
    }

    /// The engine has answered a drain. If a `flow` came meanwhile, that answer is out of date.
    pub(super) fn drained(&mut self) {
        if self.drain == Drain::Asked {
            self.drain = Drain::Fetched;
        }
    }

    pub(super) fn wants_drain(&self) -> bool {
        self.drain == Drain::Wanted
    }

    pub(super) fn send_flow(&self, window: &Window, cx: &mut Context<'_>) {
        let Self { delivery_count, credit, .. } = *self;
        let (handle, drain) = (self.place.handle, self.drain != Drain::No);
        window.send_flow(Some(LinkFlow { handle, delivery_count, credit, drain }), cx.out);
    }

    pub(super) fn wake(&mut self, cx: &mut Context<'_>) {
        if !mem::replace(&mut self.is_awake, true) {
            cx.peer.deliverable.push_back(self.place);
        }
    }

    /// Sends one run. An error ends the link.
    pub(super) fn deliver(
        &mut self,
        window: &mut Window,
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        self.is_awake = false;
        let Some(consumer) = self.consumer else { return Ok(()) };
        if self.rest.is_none() && self.credit > 0 {
            let most = RUN_MESSAGES.min(self.credit.into());
            let max_bytes = RUN_BYTES.min(cx.peer.traffic.deliveries.buffer_bytes());
            self.rest = cx.shard.next_run(consumer, most, max_bytes).map(|run| (run, 0));
        }
        let has_more = self.rest.is_some() && self.credit > 0;
        if has_more && window.has_room() {
            self.wake(cx);
            return self.send_rest(consumer, window, cx);
        } else if has_more || window.is_sending(self.place.handle) {
            window.wait(self.place.handle);
        } else if self.drain == Drain::Fetched
            && self.credit > 0
            && self.sent > self.sent_before_drain
        {
            // The engine fetches only so much at a time.
            self.drain = Drain::Wanted;
        } else if self.drain == Drain::Fetched {
            self.delivery_count = self.delivery_count.wrapping_add(mem::take(&mut self.credit));
            self.send_flow(window, cx);
            self.drain = Drain::No;
        }
        Ok(())
    }

    fn send_rest(
        &mut self,
        consumer: ConsumerId,
        window: &mut Window,
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        let Some((run, start)) = self.rest.take() else { return Ok(()) };
        let history = History { redelivered: run.redelivered, failures: run.returns };
        let (first_id, mut result) = (window.next_delivery_id, Ok(()));
        cx.out.expect_burst();
        for (index, message) in
            run.messages().enumerate().skip(start as usize).take(self.credit as usize)
        {
            if !window.has_room() {
                break;
            }
            let head = &mut cx.peer.head;
            head.clear();
            put_head(&message, history, head);
            let (size, limit) = ((head.len() + message.body.len()) as u64, self.max_message_bytes);
            if size > limit {
                let reason = format!(
                    "the next message has {size} bytes; raise the link's max-message-size from {limit}"
                );
                result = Err(Condition::MessageTooLarge.because(reason));
                break;
            }
            let share = || Bytes::from_owner(Body { run: run.clone(), index });
            window.send(self.place.handle, self.presettled, [head, message.body], share, cx.out);
        }

        let count = window.next_delivery_id - first_id;
        let claim = run.claim.slice(start..start + count);
        if !self.presettled {
            let (channel, default_outcome) = (self.place.channel, self.default_outcome);
            cx.peer.unsettled.insert(Sent { channel, first_id, consumer, claim, default_outcome });
        } else if count > 0 {
            cx.shard.settle(consumer, claim, Outcome::Ack);
        }
        self.delivery_count = self.delivery_count.wrapping_add(count as u32);
        self.credit -= count as u32;
        self.sent += count;
        cx.peer.traffic.delivered += count;
        cx.peer.traffic.deliveries.set(cx.out.unsent_bytes());
        self.rest = (start + count < run.claim.len()).then_some((run, start + count));
        result
    }
}
