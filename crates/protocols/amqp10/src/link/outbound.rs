//! A link on which we send. The client's credit goes on to the queue's home, so that a link without
//! any keeps no messages from the queue's other consumers.

use std::mem;

use bytes::Bytes;
use topicmesh_engine::{ConsumerId, Outcome, Request, Run};
use topicmesh_session::{Authorized, Body, DEFERRED_MESSAGES, Output};

use crate::{
    context::{Asker, Context, Place},
    error::{Condition, Error},
    message::{History, max_encoded_bytes, put_head},
    unsettled::{Sent, Terms},
    window::{Delivery, LinkFlow, TRANSFER_BYTES, Window},
    wire::{Attach, Flow},
};

/// The `snd-settle-mode` of a receiver that wants each message at most once.
const SENDER_SETTLES: u8 = 1;

/// About what a frame and our own sections add to a stored message.
const ENVELOPE_BYTES: usize = 96;

pub(super) struct Outbound {
    pub(super) queue: String,
    place: Place,
    pub(super) consumer: Option<ConsumerId>,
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
        }
    }

    pub(super) fn start(&mut self, consumer: ConsumerId, cx: &mut Context<'_>) {
        self.consumer = Some(consumer);
        cx.client.consumers.insert(consumer, self.place);
    }

    /// Cancels the consumer, if there is one, and returns what it holds outside transactions.
    pub(super) fn stop(self, asker: Asker, window: &mut Window, cx: &mut Context<'_>) -> bool {
        window.forget(self.place.handle);
        let Some(consumer) = self.consumer else { return false };
        cx.client.consumers.remove(consumer);
        cx.request(asker.tag(), Authorized::cancel(consumer));
        // These are given back, and not settled with the source's default outcome. Qpid JMS sets that
        // to a failure, which would count against all that it had merely prefetched.
        for sent in cx.shared.unsettled.take_all(self.place.channel, consumer) {
            cx.shard.give_back(consumer, sent.claim);
        }
        if let Some((run, done)) = self.rest {
            cx.shard.give_back(consumer, run.claim.slice(done..run.claim.len()));
        }
        true
    }

    pub(super) fn flow(&mut self, flow: &Flow) {
        self.credit = flow.credit_after(self.delivery_count).unwrap_or(self.credit);
        self.drain = if flow.drain { Drain::Wanted } else { Drain::No };
    }

    /// Tells the engine of the credit, and gives the request that a drain needs.
    pub(super) fn apply_credit(&mut self, cx: &mut Context<'_>) -> Option<Authorized<Request>> {
        let consumer = self.consumer?;
        cx.client.consumers.wake(consumer);
        if self.drain == Drain::Fetched {
            return None;
        }
        cx.shard.grant(consumer, self.sent + u64::from(self.credit));
        (self.drain == Drain::Wanted).then(|| {
            (self.drain, self.sent_before_drain) = (Drain::Asked, self.sent);
            Authorized::drain(consumer)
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

    /// Sends one run, and gives whether there was one and room for it. An error ends the link.
    pub(super) fn deliver(
        &mut self,
        window: &mut Window,
        cx: &mut Context<'_>,
    ) -> Result<bool, Error> {
        let Some(consumer) = self.consumer else { return Ok(false) };
        if self.rest.is_none() && self.credit > 0 {
            let run = cx.client.next_run(consumer, self.credit.into(), &mut cx.shard);
            self.rest = run.map(|run| (run, 0));
        }
        let has_more = self.rest.is_some() && self.credit > 0;
        if has_more && window.has_room() {
            return self.send_rest(consumer, window, cx).map(|()| true);
        } else if has_more || window.is_sending(self.place.handle) {
            window.wait(self.place.handle);
        } else if self.credit > 0 && cx.shard.is_held_up(consumer) {
            // A drain must not end before a message that is only being read from the disk.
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
        Ok(false)
    }

    fn send_rest(
        &mut self,
        consumer: ConsumerId,
        window: &mut Window,
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        let Some((run, start)) = self.rest.take() else { return Ok(()) };
        let first_id = window.next_delivery_id;
        let room = u64::from(self.credit.min(window.room()));
        let part = run.slice(start..run.claim.len().min(start + room));
        let mut result = Ok(());
        if self.may_defer(&part, cx.out) {
            let first = window.reserve(self.place.handle, self.presettled, part.claim.len() as u32);
            let size_bytes = part.sizes().map(|size| size + ENVELOPE_BYTES).sum();
            cx.out.defer(size_bytes, move |out| write_whole(&part, first, out));
        } else {
            result = self.send_each(&part, window, cx);
        }

        let count = window.next_delivery_id - first_id;
        let claim = run.claim.slice(start..start + count);
        if !self.presettled {
            let terms =
                Terms { channel: self.place.channel, default_outcome: self.default_outcome };
            cx.shared.unsettled.insert(Sent { first_id, consumer, claim, terms });
        } else if count > 0 {
            cx.shard.settle(consumer, claim, Outcome::Ack);
        }
        self.delivery_count = self.delivery_count.wrapping_add(count as u32);
        self.credit -= count as u32;
        self.sent += count;
        cx.client.traffic.delivered += count;
        self.rest = (start + count < run.claim.len()).then_some((run, start + count));
        result
    }

    /// The window counts frames, so it must be sure without encoding them that each message takes one.
    fn may_defer(&self, run: &Run, out: &Output) -> bool {
        let limit = (self.max_message_bytes as usize).min(out.frame_max() - TRANSFER_BYTES);
        run.claim.len() >= DEFERRED_MESSAGES
            && run.sizes().all(|size| max_encoded_bytes(size) <= limit)
    }

    /// Stops where the session's room ends.
    fn send_each(&self, run: &Run, window: &mut Window, cx: &mut Context<'_>) -> Result<(), Error> {
        cx.out.expect_burst();
        for (index, message) in run.messages().enumerate() {
            if !window.has_room() {
                break;
            }
            let head = &mut cx.shared.head;
            head.clear();
            put_head(&message, history(run), head);
            let (size, limit) = ((head.len() + message.body.len()) as u64, self.max_message_bytes);
            if size > limit {
                return Err(Condition::MessageTooLarge.because(format!(
                    "the next message has {size} bytes; raise the link's max-message-size from {limit}"
                )));
            }
            let share = || Bytes::from_owner(Body { run: run.clone(), index });
            window.send(self.place.handle, self.presettled, [head, message.body], share, cx.out);
        }
        Ok(())
    }
}

/// Writes each message as one frame.
fn write_whole(run: &Run, mut delivery: Delivery, out: &mut Output) {
    let mut head = Vec::new();
    for message in run.messages() {
        head.clear();
        put_head(&message, history(run), &mut head);
        let size_bytes = head.len() + message.body.len();
        debug_assert!(size_bytes + TRANSFER_BYTES <= out.frame_max());
        delivery.begin_frame(size_bytes, false, out);
        out.raw(&head);
        out.raw(message.body);
        delivery = delivery.next();
    }
}

fn history(run: &Run) -> History {
    History { redelivered: run.redelivered, failures: run.returns, kept: run.kept }
}
