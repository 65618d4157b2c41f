//! Keeping this shard's consumers tied to their queues' homes, wherever those move.

use std::{collections::BTreeSet, mem};

use topicmesh_proto::peer::{Answer, Ask, Flow, ask::Kind, peer_message};

use crate::{ConsumerId, QueueId, consumer::Settles, shard::Shard, tables::QueueEntry};

/// The way to a queue's home. When any of it changes, the home has forgotten our consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Home {
    pub ordinal: u32,
    pub epoch: u64,
    session: u64,
    serving: u64,
}

/// This shard's side of one queue.
#[derive(Default)]
pub(crate) struct Tether {
    pub home: Option<Home>,
    pub consumers: BTreeSet<ConsumerId>,
    /// They may have credit to give.
    pub touched: BTreeSet<ConsumerId>,
    pub settles: Settles,
}

impl Shard {
    pub(crate) fn is_home_of(&self, entry: &QueueEntry) -> bool {
        self.is_serving()
            && entry.home == self.me
            && entry.owner.is_none_or(|owner| owner == self.origin)
    }

    /// `None` while the home is out of reach.
    pub(crate) fn home_of(&self, queue: QueueId) -> Option<Home> {
        let entry = self.tables.queues.get(queue)?;
        let (ordinal, epoch) = (entry.home.ordinal, entry.epoch);
        if self.is_home_of(entry) {
            return Some(Home { ordinal, epoch, session: 0, serving: 0 });
        }
        let peer = self.peers.of(entry.home).filter(|peer| peer.is_serving())?;
        let is_alive = entry.owner.is_none_or(|owner| owner == peer.origin());
        is_alive.then_some(Home {
            ordinal,
            epoch,
            session: peer.session,
            serving: peer.status.serving,
        })
    }

    pub(crate) fn tether(&mut self, queue: QueueId) -> &mut Tether {
        self.consumers.tethers.entry(queue).or_default();
        self.retether(queue);
        self.consumers.tethers.entry(queue).or_default()
    }

    pub(crate) fn retether_all(&mut self) {
        self.consumers
            .tethers
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|queue| self.retether(queue));
        self.requests.nudge();
    }

    pub(crate) fn retether(&mut self, queue: QueueId) {
        let home = self.home_of(queue);
        let Some(tether) = self.consumers.tethers.get_mut(&queue) else { return };
        if home.is_none() {
            self.consumers.orphans.insert(queue);
            for id in &tether.consumers {
                self.consumers.all.get_mut(id).expect("listed in its tether").orphaned();
            }
        }
        if mem::replace(&mut tether.home, home) == home || home.is_none() {
            return;
        }
        self.consumers.orphans.remove(&queue);
        tether.touched.clear();
        let consumers = tether.consumers.clone();
        // Acks go first, so that what they settle is not sent again.
        self.send_flow(queue);
        consumers.iter().for_each(|&id| self.attach(id));
        consumers.iter().for_each(|&id| _ = self.consumers.touch(id));
        self.consumers.flowing.push(queue);
    }

    pub(crate) fn attach(&mut self, id: ConsumerId) {
        let consumer = self.consumers.all.get_mut(&id).expect("listed in its tether");
        let (queue, attach) = (consumer.queue, consumer.attach(id.0));
        if let Some(home) = self.consumers.tethers[&queue].home.filter(|_| consumer.is_seated()) {
            self.ask(queue, home, id.0, Kind::Attach(attach));
        }
    }

    /// Asks a home, after what this shard's consumers have said so far.
    pub(crate) fn ask(&mut self, queue: QueueId, home: Home, id: u64, kind: Kind) {
        self.send_ask(
            home,
            Ask { queue: queue.0, epoch: home.epoch, id, caught_up: false, kind: Some(kind) },
        );
    }

    pub(crate) fn send_ask(&mut self, home: Home, ask: Ask) {
        self.send_flow(QueueId(ask.queue));
        self.send(home.ordinal, peer_message::Kind::Ask(ask));
    }

    pub(crate) fn send_flows(&mut self) {
        for queue in mem::take(&mut self.consumers.flowing) {
            self.send_flow(queue);
            let is_unused =
                |tether: &Tether| tether.consumers.is_empty() && tether.settles.0.is_empty();
            if self.consumers.tethers.get(&queue).is_some_and(is_unused) {
                self.consumers.tethers.remove(&queue);
                self.consumers.orphans.remove(&queue);
            }
        }
    }

    fn send_flow(&mut self, queue: QueueId) {
        let Some(tether) = self.consumers.tethers.get_mut(&queue) else { return };
        let touched = mem::take(&mut tether.touched);
        let Some(home) = tether.home else { return };
        let credit = |id: ConsumerId| Some((id.0, self.consumers.all.get_mut(&id)?.take_credit()));
        let credit =
            touched.into_iter().filter_map(credit).filter(|&(_, credit)| credit > 0).collect();
        let flow = Flow { settles: mem::take(&mut tether.settles.0), credit };
        if !(flow.settles.is_empty() && flow.credit.is_empty()) {
            let ask = Ask {
                queue: queue.0,
                epoch: home.epoch,
                kind: Some(Kind::Flow(flow)),
                ..Ask::default()
            };
            self.send(home.ordinal, peer_message::Kind::Ask(ask));
        }
    }

    /// Consumers, verdicts and requests take their ids from one series, so only one knows it.
    pub(crate) fn hear_answer(&mut self, answer: Answer) {
        self.hear_attached(ConsumerId(answer.id), !answer.refused);
        self.hear_verdict(&answer);
        self.requests.hear(answer);
        self.has_work = true;
    }
}
