//! The consumers that are connected to this shard: what they take and settle, and how they leave.
//!
//! They reach their queues only by asks, and hear from them only by deliveries and answers, also
//! when a queue lives on this shard.

mod from_homes;
mod home_links;
mod quarantine;
mod recent_acks;
mod register;
mod timeouts;

use std::{collections::BTreeSet, mem};

use topicmesh_proto::peer::{Ask, ask::Kind};

pub(crate) use self::home_links::new_ask;
use self::{
    home_links::HomeLinks, quarantine::Quarantines, register::Register, timeouts::Timeouts,
};
use crate::consumer::RunLimits;
use crate::{
    Claim, ClientEvent, ClientId, ConsumerId, ConsumerInfo, Now, QueueId, Run,
    base::ReadOnly,
    cluster::Home,
    consumer::{Consumer, Settles, State, Taken},
    delivery::Settlement,
    outbox::Outbox,
    position::Span,
    trace::Step,
};
use topicmesh_log::ReadId;

#[derive(Default)]
pub(crate) struct Consumers {
    all: Register,
    links: HomeLinks,
    /// They wait for messages to reach this shard, or to hold a suspect alone.
    stalled: BTreeSet<ConsumerId>,
    /// They wait for the disk.
    readers: BTreeSet<(ReadId, ConsumerId)>,
    quarantines: Quarantines,
    timeouts: Timeouts,
    /// Takes what browsers settle, which no home is told.
    unheeded: Settles,
}

impl Consumers {
    pub fn get(&self, id: ConsumerId) -> Option<&Consumer> {
        self.all.get(id)
    }

    pub fn is_empty(&self) -> bool {
        self.all.iter().next().is_none()
    }

    pub fn describe(&self, queue: QueueId) -> impl Iterator<Item = ConsumerInfo> {
        self.links.consumers(queue).filter_map(|id| self.all.get(id)?.info(id))
    }

    pub fn queues_of(&self, client: ClientId) -> impl Iterator<Item = QueueId> {
        self.all.of(client).filter_map(|id| Some(self.all.get(id)?.queue))
    }

    /// Whether some home has yet to be told something.
    pub fn has_work(&self) -> bool {
        self.links.has_work()
    }

    /// `timeout_ms` is its queue's.
    pub fn add(
        &mut self,
        consumer: Consumer,
        timeout_ms: Option<u64>,
        cx: &mut ReadOnly<'_>,
    ) -> ConsumerId {
        let (id, queue) = (ConsumerId(cx.outbox.next_id()), consumer.queue);
        consumer.timeout_ms(timeout_ms).inspect(|&timeout_ms| self.timeouts.add(id, timeout_ms));
        self.all.insert(id, consumer);
        self.links.add(queue, id, &mut self.all, cx);
        id
    }

    /// For a request that changes a consumer's state or options. Its home then hears of its credit.
    pub fn edit(&mut self, id: ConsumerId) -> Option<&mut Consumer> {
        self.touch(id).map(|(consumer, _)| consumer)
    }

    pub fn next_run(
        &mut self,
        id: ConsumerId,
        limits: RunLimits,
        cx: &mut ReadOnly<'_>,
    ) -> Option<Run> {
        let has_mail = self.all.get(id)?.has_mail();
        if !has_mail || self.quarantines.holds_back(id, &self.all, cx.now) {
            let consumer = self.all.get_mut(id)?;
            (consumer.is_signalled, consumer.is_held_up) = (false, false);
            self.stalled.extend(has_mail.then_some(id));
            return None;
        }
        let (consumer, settles) = self.touch(id)?;
        let taken = consumer.take(cx.log, limits, settles);
        consumer.is_held_up = matches!(taken, Taken::Reading | Taken::TooLarge);
        let Taken::Run(run) = taken else {
            consumer.is_signalled = false;
            match taken {
                Taken::Interrupted => cx.outbox.tell(consumer.client, ClientEvent::Interrupted(id)),
                Taken::Stalled | Taken::TooLarge => self.stall(id),
                Taken::Reading => self.readers.extend(cx.log.take_missed().map(|read| (read, id))),
                _ => {}
            }
            return None;
        };
        let count = if consumer.options.browses { 0 } else { run.claim.len() };
        let counters = cx.outbox.count();
        counters.delivered += count;
        counters.redelivered += if run.redelivered { count } else { 0 };
        counters.acked += if consumer.options.no_ack { count } else { 0 };
        if !consumer.options.browses {
            cx.outbox.trace(|| Step::Delivered {
                consumer: id,
                queue: cx.tables.queues.get(consumer.queue).map_or("", |it| it.name()).into(),
                run: run.clone(),
                is_settled: consumer.options.no_ack,
            });
        }
        if !consumer.options.no_ack {
            self.timeouts.took(id, run.claim.span(), cx.now);
        }
        if run.is_suspect {
            self.quarantines.took_suspect(id, run.claim, &self.all, cx.now);
        }
        Some(run)
    }

    #[inline]
    pub fn settle(&mut self, id: ConsumerId, claim: Claim, how: Settlement, outbox: &mut Outbox) {
        if let Some((consumer, settles)) = self.touch(id) {
            consumer.settle(claim, how, settles);
            self.settled(id, claim, how, outbox);
        }
    }

    /// For an ack in a commit, which the home learns of from the log. Gives the queue, and the
    /// messages that leave it.
    pub fn commit_ack(
        &mut self,
        id: ConsumerId,
        claim: Claim,
        outbox: &mut Outbox,
    ) -> Option<(QueueId, impl Iterator<Item = Span> + use<>)> {
        let (consumer, mut acks) = (self.edit(id)?, Settles::default());
        consumer.settle(claim, Settlement::ACK, &mut acks);
        if consumer.options.browses {
            acks.list.clear();
        }
        let queue = consumer.queue;
        self.settled(id, claim, Settlement::ACK, outbox);
        Some((queue, acks.list.into_iter().filter_map(|ack| ack.span).map(Span::from)))
    }

    pub fn stage(&mut self, id: ConsumerId, claim: Claim, outbox: &mut Outbox) {
        if let Some(consumer) = self.all.get_mut(id) {
            consumer.stage(claim);
            self.review(id, outbox);
        }
    }

    pub fn grant(&mut self, id: ConsumerId, total: u64) {
        if let Some((consumer, settles)) = self.touch(id) {
            consumer.options.metered = Some(total);
            consumer.shed(settles);
        }
    }

    /// Stops a consumer, which keeps what it holds. Gives its queue, if the home must be told.
    pub fn cancel(&mut self, id: ConsumerId, outbox: &mut Outbox) -> Option<QueueId> {
        let (consumer, settles) = self.touch(id)?;
        let attached_to = consumer.is_attached().then_some(consumer.queue);
        consumer.cancel(settles);
        self.review(id, outbox);
        attached_to
    }

    /// Ends a consumer that leaves in good order.
    pub fn release(&mut self, id: ConsumerId, cx: &mut ReadOnly<'_>) {
        self.end(id, Consumer::release, cx);
    }

    pub fn release_all(&mut self, client: ClientId, cx: &mut ReadOnly<'_>) {
        self.all.of(client).collect::<Vec<_>>().into_iter().for_each(|id| self.release(id, cx));
    }

    /// Ends consumers of one client that have failed together.
    pub fn abandon(&mut self, client: ClientId, ids: &[ConsumerId], cx: &mut ReadOnly<'_>) {
        let held: u64 = ids.iter().filter_map(|&id| self.all.get(id)).map(Consumer::holdings).sum();
        let suspect = self.quarantines.suspect_of(client, &self.all);
        for &id in ids {
            let suspect = suspect.filter(|(holder, _)| *holder == id).map(|(_, claim)| claim);
            self.end(id, |consumer, settles| consumer.abandon(suspect, held == 1, settles), cx);
        }
    }

    pub fn disconnect(&mut self, client: ClientId, cx: &mut ReadOnly<'_>) {
        self.abandon(client, &self.all.of(client).collect::<Vec<_>>(), cx);
        self.quarantines.forget(client);
    }

    /// Tells the client that there is something to take, or forgets a consumer that is done.
    #[inline]
    pub fn review(&mut self, id: ConsumerId, outbox: &mut Outbox) {
        let Some(consumer) = self.all.get_mut(id) else { return };
        if consumer.is_finished() {
            self.remove(id);
        } else if consumer.has_mail()
            && matches!(consumer.state, State::Active | State::Draining)
            && !mem::replace(&mut consumer.is_signalled, true)
        {
            outbox.tell(consumer.client, ClientEvent::Deliverable(id));
        }
    }

    /// Counts a consumer as unable to take its next message, until it is woken.
    pub fn stall(&mut self, id: ConsumerId) {
        self.stalled.insert(id);
    }

    pub fn is_stalled(&self, id: ConsumerId) -> bool {
        self.stalled.contains(&id)
    }

    /// For when records have reached this shard, or a quarantine may be over.
    pub fn wake_stalled(&mut self, outbox: &mut Outbox) {
        mem::take(&mut self.stalled).into_iter().for_each(|id| self.review(id, outbox));
    }

    /// Wakes those that have waited for this read.
    pub fn follow_read(&mut self, read: ReadId, outbox: &mut Outbox) {
        let waiting = (read, ConsumerId(0))..=(read, ConsumerId(u64::MAX));
        for (_, id) in self.readers.extract_if(waiting, |_| true).collect::<Vec<_>>() {
            self.stalled.remove(&id);
            self.review(id, outbox);
        }
    }

    /// A policy may have changed a queue's timeout. The new one counts from now.
    pub fn follow_timeout(&mut self, queue: QueueId, timeout_ms: Option<u64>, now: Now) {
        for id in self.links.consumers(queue) {
            let consumer = self.all.get(id).expect("listed in its link");
            let timeout_ms = consumer.timeout_ms(timeout_ms);
            if timeout_ms != self.timeouts.of(id) {
                self.timeouts.remove(id);
                timeout_ms.inspect(|&timeout_ms| self.timeouts.add(id, timeout_ms));
                consumer.held().spans().for_each(|span| self.timeouts.took(id, span, now));
            }
        }
    }

    /// Tells the clients whose consumers have kept a message for too long.
    pub fn time_out(&mut self, now: Now, outbox: &mut Outbox) {
        while let Some((consumer, timeout_ms)) = self.timeouts.pop_overdue(now) {
            let client = self.all.get(consumer).expect("a timeout goes with its consumer").client;
            outbox.tell(client, ClientEvent::TimedOut { consumer, timeout_ms });
        }
    }

    /// Asks a home, after what this shard's consumers of the queue have said so far.
    pub fn ask(&mut self, home: Home, ask: Ask, cx: &mut ReadOnly<'_>) {
        self.links.ask(home, ask, &mut self.all, cx);
    }

    /// Tells the homes what their consumers have settled, and how much more they can take.
    pub fn send_flows(&mut self, cx: &mut ReadOnly<'_>) {
        self.links.send_flows(&mut self.all, cx);
    }

    /// Looks at every consumer.
    pub fn check_invariants(&self) {
        for (id, consumer) in self.all.iter() {
            assert!(self.links.lists(consumer.queue, id), "a new home would not hear of {id:?}");
            consumer.check_inbox();
        }
    }

    /// Gives a consumer, with the list for what its home is told at the end of the turn.
    #[inline]
    fn touch(&mut self, id: ConsumerId) -> Option<(&mut Consumer, &mut Settles)> {
        let consumer = self.all.get_mut(id)?;
        let settles = self.links.touch(consumer.queue, id);
        let settles = heeded(consumer, settles, &mut self.unheeded);
        Some((consumer, settles))
    }

    #[inline]
    fn settled(&mut self, id: ConsumerId, claim: Claim, how: Settlement, outbox: &mut Outbox) {
        outbox.count().acked += if how == Settlement::ACK { claim.len() } else { 0 };
        self.timeouts.settled(id, claim.span());
        let outcome = if let Settlement::Outcome(outcome) = how { Some(outcome) } else { None };
        outbox.trace(|| Step::Settled { consumer: id, claim, outcome });
        self.review(id, outbox);
        if !self.quarantines.is_empty() {
            self.wake_stalled(outbox);
        }
    }

    fn end(
        &mut self,
        id: ConsumerId,
        end: impl FnOnce(Consumer, &mut Settles),
        cx: &mut ReadOnly<'_>,
    ) {
        let Some((consumer, settles)) = self.remove(id) else { return };
        let (queue, was_attached) = (consumer.queue, consumer.is_attached());
        end(consumer, settles);
        if let Some(home) = self.links.home(queue).filter(|_| was_attached) {
            self.ask(home, new_ask(queue, home, None, Kind::Detach(id.0)), cx);
        }
    }

    fn remove(&mut self, id: ConsumerId) -> Option<(Consumer, &mut Settles)> {
        let consumer = self.all.remove(id)?;
        self.stalled.remove(&id);
        self.timeouts.remove(id);
        let settles = heeded(&consumer, self.links.remove(consumer.queue, id), &mut self.unheeded);
        Some((consumer, settles))
    }
}

/// Where what the consumer settles is to go. Another consumer may hold the messages that a browser
/// is shown.
#[inline]
fn heeded<'a>(
    consumer: &Consumer,
    settles: &'a mut Settles,
    unheeded: &'a mut Settles,
) -> &'a mut Settles {
    if !consumer.options.browses {
        return settles;
    }
    *unheeded = Settles::default();
    unheeded
}
