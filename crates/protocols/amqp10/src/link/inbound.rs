//! A link on which the client sends: gathering a message's frames, and handing it to the engine.

use topicmesh_engine::{Refusal, Reply, Request};
use topicmesh_session::{Authorized, Confirms};

use super::provide;
use crate::{
    address::Node,
    context::{Context, Place},
    error::{Condition, Error},
    management::{self, Pending},
    message::Publish,
    outcomes::{self, ACCEPTED, RELEASED},
    transactions,
    window::{LinkFlow, Window},
    wire::{Binary, Composite, Encode, Malformed, Transfer, code},
};

/// Enough credit that a sender never waits for more. Under congestion we stop reading its socket instead.
const CREDIT: u32 = 4096;

pub(super) struct Inbound {
    place: Place,
    target: Target,
    delivery_count: u32,
    credit: u32,
    /// A message of several frames.
    partial: Option<(Delivery, Vec<u8>)>,
    /// The result of making the queue or topic that the next message is for, if it had to wait for
    /// that.
    declared: Option<Result<(), Error>>,
    /// The management request that the engine is working on.
    pending: Option<Pending>,
}

/// What became of a frame.
pub(super) enum Taken {
    Now,
    /// The frame ends a message for a queue or topic that this request must make first. Offer it
    /// again then.
    NotBefore(Box<Authorized<Request>>),
    /// The frame ends a management request, which is this one to the engine.
    Asking(Box<Authorized<Request>>),
}

pub(super) enum Target {
    Node(Node),
    /// Each message has its own address.
    Relay,
    Coordinator,
    Management,
}

#[derive(Clone, Copy)]
struct Delivery {
    id: u32,
    format: u32,
    settled: bool,
    transaction: Option<u32>,
}

impl Inbound {
    pub(super) fn new(place: Place, target: Target, delivery_count: u32) -> Self {
        Self {
            place,
            target,
            delivery_count,
            credit: 0,
            partial: None,
            declared: None,
            pending: None,
        }
    }

    pub(super) fn is_coordinator(&self) -> bool {
        matches!(self.target, Target::Coordinator)
    }

    pub(super) fn is_management(&self) -> bool {
        matches!(self.target, Target::Management)
    }

    pub(super) fn stop(self, cx: &mut Context<'_>) {
        if let Some((delivery, bytes)) = &self.partial {
            cx.client.traffic.partial.remove(bytes.capacity());
            lose(delivery.transaction, &link_ended(), cx);
        }
        if self.is_coordinator() {
            transactions::abandon(self.place, cx);
        }
    }

    #[inline]
    pub(super) fn is_low(&self) -> bool {
        self.credit <= CREDIT / 2
    }

    pub(super) fn top_up(&mut self, window: &Window, cx: &mut Context<'_>) {
        self.credit = CREDIT;
        let (handle, delivery_count) = (self.place.handle, self.delivery_count);
        window.send_flow(
            Some(LinkFlow { handle, delivery_count, credit: CREDIT, drain: false }),
            cx.out,
        );
    }

    /// The size of the message that the frame ends, if that took several and is in no transaction.
    pub(super) fn ends_message(&self, transfer: &Transfer<'_>) -> Option<usize> {
        let (delivery, bytes) = self.partial.as_ref()?;
        (!transfer.more && !transfer.aborted && delivery.transaction.is_none())
            .then_some(bytes.len() + transfer.payload.len())
    }

    /// Whether the frame needs memory that the shard cannot spare now.
    #[inline]
    pub(super) fn must_wait(&self, transfer: &Transfer<'_>, cx: &mut Context<'_>) -> bool {
        // A transfer does not say how large its message is.
        let held_bytes = self.partial.as_ref().map_or(0, |(_, bytes)| bytes.capacity());
        let rest_bytes = || Publish::max_bytes(&cx.client.settings).saturating_sub(held_bytes);
        transfer.more.then(rest_bytes).is_some_and(|rest| !cx.client.traffic.may_grow_partial(rest))
    }

    /// Takes the answer to the request of a [`Taken`]. An error ends the connection.
    pub(super) fn handle_reply(
        &mut self,
        result: Result<Reply, Refusal>,
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        if let Some(pending) = self.pending.take() {
            management::finish(self.place.channel, pending, result, cx);
            return Ok(());
        }
        self.declared = Some(match result {
            Ok(_) => Ok(()),
            Err(refusal) => Err(Error::from(refusal).unless_fatal()?),
        });
        Ok(())
    }

    /// An error ends the link.
    #[inline]
    pub(super) fn transfer(
        &mut self,
        transfer: &Transfer<'_>,
        confirms: &mut Confirms,
        cx: &mut Context<'_>,
    ) -> Result<Taken, Error> {
        let (mut delivery, mut bytes) = match self.partial.take() {
            Some(partial) => partial,
            None => {
                let id = transfer.delivery_id.ok_or(Malformed::Expected("a delivery id"))?;
                (self.delivery_count, self.credit) =
                    (self.delivery_count.wrapping_add(1), self.credit - 1);
                (
                    Delivery { id, format: transfer.format, settled: false, transaction: None },
                    Vec::new(),
                )
            }
        };
        delivery.settled |= transfer.settled;
        delivery.transaction = transfer.transaction.map(transactions::id).or(delivery.transaction);
        if bytes.capacity() == 0 && !transfer.more && !transfer.aborted {
            let taken = self.complete(delivery, transfer.payload, confirms, cx)?;
            if matches!(taken, Taken::NotBefore(_)) {
                self.partial = Some((delivery, bytes));
            }
            return Ok(taken);
        }

        let client = &mut *cx.client;
        client.traffic.partial.remove(bytes.capacity());
        let (earlier, limit) = (bytes.len(), Publish::max_bytes(&client.settings));
        let needed = earlier + transfer.payload.len();
        if transfer.aborted {
            return Ok(Taken::Now);
        } else if needed > limit {
            let error = Publish::too_large(&client.settings);
            lose(delivery.transaction, &error, cx);
            return Err(error);
        } else if needed > bytes.capacity() {
            bytes.reserve_exact((needed * 2).min(limit) - bytes.len());
        }
        bytes.extend_from_slice(transfer.payload);
        if !transfer.payload.is_empty() {
            client.traffic.renew_partial();
        }
        let mut taken = Taken::Now;
        if !transfer.more {
            taken = self.complete(delivery, &bytes, confirms, cx)?;
            if !matches!(taken, Taken::NotBefore(_)) {
                return Ok(taken);
            }
            bytes.truncate(earlier);
        }
        let traffic = &mut cx.client.traffic;
        traffic.partial.add(bytes.capacity());
        self.partial = Some((delivery, bytes));
        traffic.check_partial_size(limit).map_err(|why| Condition::ResourceLimit.because(why))?;
        Ok(taken)
    }

    #[inline]
    fn complete(
        &mut self,
        delivery: Delivery,
        payload: &[u8],
        confirms: &mut Confirms,
        cx: &mut Context<'_>,
    ) -> Result<Taken, Error> {
        let result = match &self.target {
            _ if delivery.format != 0 => {
                Err(Condition::NotImplemented.because("the message format must be 0"))
            }
            Target::Coordinator => {
                transactions::control(self.place, delivery.id, payload, cx).map(|()| Taken::Now)
            }
            Target::Management => self.manage(delivery, payload, cx),
            Target::Relay => self.publish(None, delivery, payload, confirms, cx),
            Target::Node(node) => self.publish(Some(node), delivery, payload, confirms, cx),
        };
        self.declared = None;
        let Err(error) = result else { return result };
        let error = error.unless_fatal()?;
        match delivery.transaction {
            Some(id) if cx.shared.transactions.is_open(id) => {
                cx.shared.transactions.spoil(id, &error)
            }
            // A settled message gets no disposition, so ending the link is the only way to report this.
            _ if delivery.settled => return Err(error),
            _ => {}
        }
        self.answer(delivery, &Composite(code::REJECTED, &[&error]), cx);
        Ok(Taken::Now)
    }

    #[inline]
    fn publish(
        &self,
        target: Option<&Node>,
        delivery: Delivery,
        payload: &[u8],
        confirms: &mut Confirms,
        cx: &mut Context<'_>,
    ) -> Result<Taken, Error> {
        let (client, shared) = (&mut *cx.client, &mut *cx.shared);
        let preview = client.preview(payload);
        let has_queue = &|name: &str| cx.shard.declaration(name).is_some();
        let publish = Publish {
            settings: &client.settings,
            user: client.user.name(),
            stamp: shared.stamp,
            has_queue,
        };
        let (mut message, mandatory) =
            publish.prepare_with(preview, target, payload, &mut shared.scratch)?;
        let mandatory = mandatory && !delivery.settled;
        let authorized = client.user.authorize_publish(&mut message)?;
        let message = *authorized;

        // A link with a target had its queue or topic made when it attached.
        let is_missing = target.is_none()
            && match (str::from_utf8(message.exchange), str::from_utf8(message.routing_key)) {
                (Ok(""), Ok(queue)) => cx.shard.declaration(queue).is_none(),
                (exchange, _) => exchange.is_ok_and(|exchange| !cx.shard.has_exchange(exchange)),
            };
        if is_missing {
            return self.relay_to_missing(delivery, payload, confirms, cx);
        }
        client.traffic.published += 1;

        if let Some(id) = delivery.transaction {
            let unroutable = cx.shard.check_publish(message, mandatory)?;
            shared.transactions.publish(
                id,
                authorized,
                unroutable,
                &mut client.traffic.transactions,
            )?;
            self.answer(delivery, if unroutable { &RELEASED } else { &ACCEPTED }, cx);
            return Ok(Taken::Now);
        }
        let published = client.publish(authorized, mandatory, &mut cx.shard)?;
        if !delivery.settled {
            let (id, verdict) = (delivery.id.into(), outcomes::verdict(published));
            client.confirm_later(
                self.place.channel,
                confirms,
                id,
                published.receipt,
                verdict,
                &mut cx.shard,
            );
        }
        Ok(Taken::Now)
    }

    /// Has a relayed message's queue or topic made, if an attach to its address would.
    #[cold]
    fn relay_to_missing(
        &self,
        delivery: Delivery,
        payload: &[u8],
        confirms: &mut Confirms,
        cx: &mut Context<'_>,
    ) -> Result<Taken, Error> {
        let node = cx.shared.scratch.relayed_to().expect("the message was just relayed").clone();
        let may_create = match &node {
            Node::Queue { name, create, .. } => *create && !name.starts_with("amq."),
            Node::Topic { create, .. } => *create,
        };
        // One request must do, so a queue's binding is left to its first receiver.
        let alone = match &node {
            Node::Queue { name, .. } => &Node::queue(name, true),
            topic => topic,
        };
        match &self.declared {
            Some(Err(refused)) => Err(refused.clone()),
            None if may_create && let Some(declare) = provide::steps(alone, cx)?.pop() => {
                Ok(Taken::NotBefore(Box::new(cx.client.user.authorize(declare)?)))
            }
            // It is unroutable, as on a link whose queue has been deleted.
            _ => self.publish(Some(&node), delivery, payload, confirms, cx),
        }
    }

    #[cold]
    fn manage(
        &mut self,
        delivery: Delivery,
        payload: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<Taken, Error> {
        let asked = management::begin(self.place.channel, payload, cx)?;
        self.answer(delivery, &ACCEPTED, cx);
        let Some((request, pending)) = asked else { return Ok(Taken::Now) };
        self.pending = Some(pending);
        Ok(Taken::Asking(Box::new(request)))
    }

    /// Gives an outcome that waits for no disk.
    fn answer(&self, delivery: Delivery, outcome: &dyn Encode, cx: &mut Context<'_>) {
        let mut send =
            |state: &dyn Encode| outcomes::answer(self.place.channel, delivery.id, state, cx.out);
        match delivery.transaction.filter(|&id| cx.shared.transactions.is_open(id)) {
            _ if delivery.settled => {}
            Some(id) => {
                send(&Composite(code::TRANSACTIONAL_STATE, &[&Binary(&id.to_be_bytes()), &outcome]))
            }
            None => send(outcome),
        }
    }
}

/// For a frame that was on its way when its link failed.
pub(super) fn discard(transfer: &Transfer<'_>, cx: &mut Context<'_>) -> Taken {
    lose(transfer.transaction.map(transactions::id), &link_ended(), cx);
    Taken::Now
}

/// A transaction must not commit without a message that was sent in it.
fn lose(transaction: Option<u32>, why: &Error, cx: &mut Context<'_>) {
    if let Some(id) = transaction {
        cx.shared.transactions.spoil(id, why);
    }
}

fn link_ended() -> Error {
    Condition::IllegalState.because("a message was sent on a link that has ended")
}
