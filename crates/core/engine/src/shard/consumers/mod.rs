//! The consumers on this shard: what they are sent, take and settle.

pub(super) mod home_links;
mod quarantine;
mod recent_acks;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use topicmesh_proto::peer::{self, Answer, Deliver, ask::Kind};

use self::{home_links::HomeLink, quarantine::Quarantine};
use crate::{
    Claim, ClientEvent, ClientId, ConsumerId, Outcome, QueueId, Run,
    consumer::{Consumer, Settles, State, Taken},
    delivery::Settlement,
    shard::Shard,
};

#[derive(Default)]
pub(crate) struct Consumers {
    pub all: BTreeMap<ConsumerId, Consumer>,
    pub home_links: BTreeMap<QueueId, HomeLink>,
    /// Queues with something to tell their home.
    pub flowing: Vec<QueueId>,
    /// Queues whose home is out of reach.
    pub orphans: BTreeSet<QueueId>,
    by_client: BTreeSet<(ClientId, ConsumerId)>,
    /// They wait for messages to reach this shard, or to hold a suspect alone.
    stalled: BTreeSet<ConsumerId>,
    quarantines: BTreeMap<ClientId, Quarantine>,
}

impl Consumers {
    pub fn has_work(&self) -> bool {
        !self.flowing.is_empty()
    }

    /// Gives a consumer, with the list for what its home is told at the end of the turn.
    #[inline]
    pub fn touch(&mut self, id: ConsumerId) -> Option<(&mut Consumer, &mut Settles)> {
        let consumer = self.all.get_mut(&id)?;
        let home_link =
            self.home_links.get_mut(&consumer.queue).expect("a consumer has a home_link");
        if home_link.touched.is_empty() {
            self.flowing.push(consumer.queue);
        }
        home_link.touched.insert(id);
        Some((consumer, &mut home_link.settles))
    }

    fn of(&self, client: ClientId) -> impl Iterator<Item = ConsumerId> {
        let owned = self.by_client.range((client, ConsumerId(0))..=(client, ConsumerId(u64::MAX)));
        owned.map(|&(_, id)| id)
    }

    fn remove(&mut self, id: ConsumerId) -> Option<(Consumer, &mut HomeLink)> {
        self.touch(id)?;
        let consumer = self.all.remove(&id)?;
        self.by_client.remove(&(consumer.client, id));
        self.stalled.remove(&id);
        let home_link = self.home_links.get_mut(&consumer.queue)?;
        home_link.consumers.remove(&id);
        Some((consumer, home_link))
    }
}

impl Shard {
    /// The consumer's next messages: at least one, even if it is larger than `max_bytes`.
    pub fn next_run(&mut self, id: ConsumerId, max_messages: u64, max_bytes: usize) -> Option<Run> {
        let has_mail = self.consumers.all.get(&id)?.has_mail();
        if !has_mail || self.consumers.is_held_back(id, self.now) {
            self.consumers.all.get_mut(&id)?.is_signalled = false;
            self.consumers.stalled.extend(has_mail.then_some(id));
            return None;
        }
        let (consumer, settles) = self.consumers.touch(id)?;
        let taken = consumer.take(&mut self.log, max_messages, max_bytes, settles);
        self.has_work = true;
        let Taken::Run(run) = taken else {
            consumer.is_signalled = false;
            let client = consumer.client;
            match taken {
                Taken::Stalled => _ = self.consumers.stalled.insert(id),
                Taken::Interrupted => self.tell(client, ClientEvent::Interrupted(id)),
                _ => {}
            }
            return None;
        };
        let count = |counts: bool| if counts { run.claim.len() } else { 0 };
        self.counters.delivered += run.claim.len();
        self.counters.redelivered += count(run.redelivered);
        self.counters.acked += count(consumer.options.no_ack);
        if run.is_suspect {
            self.consumers.took_suspect(id, run.claim, self.now);
        }
        Some(run)
    }

    #[inline]
    pub fn settle(&mut self, id: ConsumerId, claim: Claim, outcome: Outcome) {
        if let Some((consumer, settles)) = self.consumers.touch(id) {
            consumer.settle(claim, Settlement::Outcome(outcome), settles);
            self.settled(id, claim, outcome);
        }
    }

    /// Has messages delivered again at once, and counts nothing against them.
    pub fn give_back(&mut self, id: ConsumerId, claim: Claim) {
        if let Some((consumer, settles)) = self.consumers.touch(id) {
            consumer.settle(claim, Settlement::GivenBack, settles);
            self.settled(id, claim, Outcome::Release);
        }
    }

    #[inline]
    pub(crate) fn settled(&mut self, id: ConsumerId, claim: Claim, outcome: Outcome) {
        self.counters.acked += if outcome == Outcome::Ack { claim.len() } else { 0 };
        self.has_work = true;
        self.review_consumer(id);
        if !self.consumers.quarantines.is_empty() {
            self.wake_stalled_consumers();
        }
    }

    /// Notes an ack in an open transaction, which frees prefetch for the rest of a whole group.
    pub fn stage(&mut self, id: ConsumerId, claim: Claim) {
        if let Some(consumer) = self.consumers.all.get_mut(&id) {
            consumer.stage(claim);
            self.review_consumer(id);
        }
    }

    /// Makes a consumer [metered](crate::ConsumeOptions::metered), and sets how many messages it may
    /// be sent in all. What it is sent beyond that goes back to the queue.
    pub fn grant(&mut self, id: ConsumerId, total: u64) {
        if let Some((consumer, settles)) = self.consumers.touch(id) {
            consumer.options.metered = Some(total);
            consumer.shed(settles);
            self.has_work = true;
        }
    }

    /// Ends a consumer that leaves in good order. What it holds comes again, at no cost to it.
    pub fn release(&mut self, id: ConsumerId) {
        self.end_consumer(id, Consumer::release);
    }

    /// Ends consumers of one client that have failed together, perhaps of a message that they hold.
    pub fn abandon(&mut self, client: ClientId, ids: &[ConsumerId]) {
        let held = ids.iter().filter_map(|id| self.consumers.all.get(id)).map(Consumer::holdings);
        let (is_alone, suspect) = (held.sum::<u64>() == 1, self.consumers.suspect_of(client));
        for &id in ids {
            let suspect = suspect.filter(|(holder, _)| *holder == id).map(|(_, claim)| claim);
            self.end_consumer(id, |consumer, settles| consumer.abandon(suspect, is_alone, settles));
        }
    }

    fn end_consumer(&mut self, id: ConsumerId, end: impl FnOnce(Consumer, &mut Settles)) {
        let Some((consumer, home_link)) = self.consumers.remove(id) else { return };
        let (queue, was_attached) = (consumer.queue, consumer.is_attached());
        end(consumer, &mut home_link.settles);
        if let Some(home) = home_link.home.filter(|_| was_attached) {
            self.ask(queue, home, 0, Kind::Detach(id.0));
        }
        self.has_work = true;
    }

    /// [Releases](Self::release) all of a client's consumers.
    pub fn release_all(&mut self, client: ClientId) {
        self.consumers.of(client).collect::<Vec<_>>().into_iter().for_each(|id| self.release(id));
    }

    /// Forgets a client, with its requests and exclusive queues. The consumers that it still has are
    /// [abandoned](Self::abandon).
    pub fn disconnect(&mut self, client: ClientId) {
        self.abandon(client, &self.consumers.of(client).collect::<Vec<_>>());
        self.consumers.quarantines.remove(&client);
        self.requests.forget(client);
        self.requests.owners.of(client).into_iter().for_each(|queue| self.delete_queue(queue));
    }

    pub(crate) fn add_consumer(&mut self, consumer: Consumer) -> ConsumerId {
        let (id, queue) = (ConsumerId(self.next_id()), consumer.queue);
        self.home_link(queue).consumers.insert(id);
        self.consumers.by_client.insert((consumer.client, id));
        self.consumers.all.insert(id, consumer);
        self.attach(id);
        id
    }

    /// Tells the client that there is something to take, or forgets a consumer that is done.
    #[inline]
    pub(crate) fn review_consumer(&mut self, id: ConsumerId) {
        let Some(consumer) = self.consumers.all.get_mut(&id) else { return };
        if consumer.is_finished() {
            self.consumers.remove(id);
        } else if consumer.has_mail()
            && matches!(consumer.state, State::Active | State::Draining)
            && !mem::replace(&mut consumer.is_signalled, true)
        {
            let client = consumer.client;
            self.tell(client, ClientEvent::Deliverable(id));
        }
    }

    pub(crate) fn wake_stalled_consumers(&mut self) {
        mem::take(&mut self.consumers.stalled).into_iter().for_each(|id| self.review_consumer(id));
    }

    pub(crate) fn hear_delivery(&mut self, from: u32, deliver: &Deliver) {
        let (id, queue) = (ConsumerId(deliver.consumer), QueueId(deliver.queue));
        let home = self.consumers.home_links.get(&queue).and_then(|home_link| home_link.home);
        let is_from_home =
            home.is_some_and(|home| (home.ordinal, home.epoch) == (from, deliver.epoch));
        match self.consumers.all.get_mut(&id) {
            Some(consumer)
                if is_from_home && consumer.state != State::Cancelled && !deliver.last =>
            {
                consumer.receive(&deliver.runs);
                if let Some(total) = consumer.options.metered.filter(|_| consumer.excess() > 0) {
                    self.grant(id, total);
                }
                self.review_consumer(id);
            }
            _ => {
                let unsent = |run: &peer::Run| {
                    Settlement::Unsent.to_proto(run.span.unwrap_or_default().into())
                };
                let flow = peer::Flow {
                    settles: deliver.runs.iter().map(unsent).collect(),
                    ..Default::default()
                };
                let ask = peer::Ask {
                    queue: queue.0,
                    epoch: deliver.epoch,
                    kind: Some(if deliver.last { Kind::Farewell(id.0) } else { Kind::Flow(flow) }),
                    ..Default::default()
                };
                self.send(from, peer::peer_message::Kind::Ask(ask));
            }
        }
    }

    pub(crate) fn hear_attached(&mut self, from: u32, answer: &Answer) {
        let id = ConsumerId(answer.id);
        let Some(consumer) = self.consumers.all.get_mut(&id) else { return };
        if self.consumers.home_links[&consumer.queue].home.is_none_or(|home| home.ordinal != from) {
            return;
        }
        let (client, is_interrupted) = (consumer.client, consumer.attached(answer));
        let is_refused = consumer.is_attached() && answer.refused;
        match &mut consumer.state {
            State::Attaching(accepted) => *accepted = Some(!answer.refused),
            _ if is_interrupted => self.tell(client, ClientEvent::Interrupted(id)),
            // An exclusive consumer came while this shard was out of the home's reach.
            _ if is_refused => self.revoke(id),
            _ => self.review_consumer(id),
        }
    }

    pub(crate) fn cancel_consumers_of(&mut self, queue: QueueId) {
        let ids =
            self.consumers.home_links.get(&queue).map(|home_link| home_link.consumers.clone());
        for id in ids.unwrap_or_default() {
            self.revoke(id);
            self.consumers.remove(id);
        }
        self.consumers.home_links.remove(&queue);
        self.consumers.orphans.remove(&queue);
    }

    pub(crate) fn revoke_consumers_of(&mut self, queue: QueueId) {
        let ids =
            self.consumers.home_links.get(&queue).map(|home_link| home_link.consumers.clone());
        ids.into_iter().flatten().for_each(|id| self.revoke(id));
    }

    fn revoke(&mut self, id: ConsumerId) {
        let Some((consumer, settles)) = self.consumers.touch(id) else { return };
        let (client, was_known) =
            (consumer.client, !matches!(consumer.state, State::Attaching(_) | State::Cancelled));
        consumer.cancel(settles);
        if was_known {
            self.tell(client, ClientEvent::Cancelled(id));
        }
        self.review_consumer(id);
    }
}
