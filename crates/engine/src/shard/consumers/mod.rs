//! The consumers on this shard: what they are sent, take and settle.

pub(super) mod tethers;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use topicmesh_proto::peer::{self, Deliver, ask::Kind};

use self::tethers::Tether;
use crate::{
    Claim, ClientEvent, ClientId, ConsumerId, Outcome, QueueId, Run,
    consumer::{Consumer, Settles, State, Taken},
    shard::Shard,
};

#[derive(Default)]
pub(crate) struct Consumers {
    pub all: BTreeMap<ConsumerId, Consumer>,
    pub tethers: BTreeMap<QueueId, Tether>,
    /// Queues with something to tell their home.
    pub flowing: Vec<QueueId>,
    /// Queues whose home is out of reach.
    pub orphans: BTreeSet<QueueId>,
    by_client: BTreeSet<(ClientId, ConsumerId)>,
    /// They wait for messages to reach this shard.
    stalled: BTreeSet<ConsumerId>,
}

impl Consumers {
    pub fn has_work(&self) -> bool {
        !self.flowing.is_empty()
    }

    /// Gives a consumer, with the list for what its home is told at the end of the turn.
    #[inline]
    pub fn touch(&mut self, id: ConsumerId) -> Option<(&mut Consumer, &mut Settles)> {
        let consumer = self.all.get_mut(&id)?;
        let tether = self.tethers.get_mut(&consumer.queue).expect("a consumer has a tether");
        if tether.touched.is_empty() {
            self.flowing.push(consumer.queue);
        }
        tether.touched.insert(id);
        Some((consumer, &mut tether.settles))
    }

    fn remove(&mut self, id: ConsumerId) -> Option<(Consumer, &mut Tether)> {
        self.touch(id)?;
        let consumer = self.all.remove(&id)?;
        self.by_client.remove(&(consumer.client, id));
        self.stalled.remove(&id);
        let tether = self.tethers.get_mut(&consumer.queue)?;
        tether.consumers.remove(&id);
        Some((consumer, tether))
    }
}

impl Shard {
    /// The consumer's next messages: at least one, even if it is larger than `max_bytes`.
    pub fn next_run(&mut self, id: ConsumerId, max_messages: u64, max_bytes: usize) -> Option<Run> {
        let consumer = self.consumers.all.get_mut(&id)?;
        if !consumer.has_mail() {
            consumer.is_signalled = false;
            return None;
        }
        let (consumer, settles) = self.consumers.touch(id)?;
        let taken = consumer.take(&mut self.log, max_messages, max_bytes, settles);
        self.has_work = true;
        let Taken::Run(run) = taken else {
            consumer.is_signalled = false;
            self.consumers.stalled.extend(matches!(taken, Taken::Stalled).then_some(id));
            return None;
        };
        let count = |counts: bool| if counts { run.claim.len() } else { 0 };
        self.counters.delivered += run.claim.len();
        self.counters.redelivered += count(run.redelivered);
        self.counters.acked += count(consumer.options.no_ack);
        Some(run)
    }

    #[inline]
    pub fn settle(&mut self, id: ConsumerId, claim: Claim, outcome: Outcome) {
        if let Some((consumer, settles)) = self.consumers.touch(id) {
            consumer.settle(claim, outcome.into(), settles);
            self.settled(id, claim, outcome);
        }
    }

    #[inline]
    pub(crate) fn settled(&mut self, id: ConsumerId, claim: Claim, outcome: Outcome) {
        self.counters.acked += if outcome == Outcome::Ack { claim.len() } else { 0 };
        self.has_work = true;
        self.review_consumer(id);
    }

    /// Notes an ack in an open transaction, which frees prefetch for the rest of a whole group.
    pub fn stage(&mut self, id: ConsumerId, claim: Claim) {
        if let Some(consumer) = self.consumers.all.get_mut(&id) {
            consumer.stage(claim);
            self.review_consumer(id);
        }
    }

    /// Sets how many messages a [metered](crate::ConsumeOptions::metered) consumer may be sent in
    /// all. What it is sent beyond that goes back to the queue.
    pub fn grant(&mut self, id: ConsumerId, total: u64) {
        if let Some((consumer, settles)) = self.consumers.touch(id) {
            consumer.granted = total;
            consumer.shed(settles);
            self.has_work = true;
        }
    }

    /// Cancels a consumer whose channel is gone, and requeues what it holds.
    pub fn release(&mut self, id: ConsumerId) {
        let Some((consumer, tether)) = self.consumers.remove(id) else { return };
        let (queue, was_seated) = (consumer.queue, consumer.is_seated());
        consumer.release(&mut tether.settles);
        if let Some(home) = tether.home.filter(|_| was_seated) {
            self.ask(queue, home, 0, Kind::Detach(id.0));
        }
        self.has_work = true;
    }

    /// Forgets a client, with its consumers, requests and exclusive queues.
    pub fn disconnect(&mut self, client: ClientId) {
        let owned = self
            .consumers
            .by_client
            .range((client, ConsumerId(0))..=(client, ConsumerId(u64::MAX)));
        owned.map(|&(_, id)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.release(id));
        self.requests.forget(client);
        self.requests.owners.of(client).into_iter().for_each(|queue| self.delete_queue(queue));
    }

    pub(crate) fn add_consumer(&mut self, consumer: Consumer) -> ConsumerId {
        let (id, queue) = (ConsumerId(self.next_id()), consumer.queue);
        self.tether(queue).consumers.insert(id);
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
        let home = self.consumers.tethers.get(&queue).and_then(|tether| tether.home);
        let is_from_home =
            home.is_some_and(|home| (home.ordinal, home.epoch) == (from, deliver.epoch));
        match self.consumers.all.get_mut(&id) {
            Some(consumer)
                if is_from_home && consumer.state != State::Cancelled && !deliver.last =>
            {
                consumer.receive(&deliver.runs);
                if consumer.is_over_its_grant() {
                    let total = consumer.granted;
                    self.grant(id, total);
                }
                self.review_consumer(id);
            }
            _ => {
                let unsent = |run: &peer::Run| peer::Settle {
                    span: run.span,
                    outcome: peer::Outcome::Unsent.into(),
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

    pub(crate) fn hear_attached(&mut self, id: ConsumerId, accepted: bool) {
        match self.consumers.all.get_mut(&id) {
            Some(Consumer { state: State::Attaching(answer), .. }) => *answer = Some(accepted),
            // An exclusive consumer got to the new home first.
            Some(consumer) if consumer.is_seated() && !accepted => self.revoke(id),
            _ => {}
        }
    }

    pub(crate) fn cancel_consumers_of(&mut self, queue: QueueId) {
        let ids = self.consumers.tethers.get(&queue).map(|tether| tether.consumers.clone());
        for id in ids.unwrap_or_default() {
            self.revoke(id);
            self.consumers.remove(id);
        }
        self.consumers.tethers.remove(&queue);
        self.consumers.orphans.remove(&queue);
    }

    pub(crate) fn revoke_consumers_of(&mut self, queue: QueueId) {
        let ids = self.consumers.tethers.get(&queue).map(|tether| tether.consumers.clone());
        ids.into_iter().flatten().for_each(|id| self.revoke(id));
    }

    fn revoke(&mut self, id: ConsumerId) {
        let Some((consumer, settles)) = self.consumers.touch(id) else { return };
        let (client, was_known) =
            (consumer.client, !matches!(consumer.state, State::Attaching(_) | State::Cancelled));
        consumer.cancel(peer::Outcome::Release, settles);
        if was_known {
            self.tell(client, ClientEvent::Cancelled(id));
        }
        self.review_consumer(id);
    }
}
