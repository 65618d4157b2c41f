//! Keeping this shard's consumers tied to their queues' homes, wherever those move.

use std::{collections::BTreeSet, mem};

use topicmesh_proto::peer::{Answer, Ask, Attach, Flow, ask::Kind, peer_message};

use super::recent_acks::RecentAcks;
use crate::{
    ConsumerId, QueueId, consumer::Settles, delivery::Settlement, shard::Shard, tables::QueueEntry,
};

/// So that a message between shards stays far below their limit.
const SETTLES_PER_FLOW: usize = 16_384;

/// The way to a queue's home. When any of it changes, the home has forgotten our consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Home {
    pub ordinal: u32,
    pub epoch: u64,
    session: u64,
    serving: u64,
}

impl Home {
    fn ask(self, queue: QueueId, id: u64, kind: Kind) -> peer_message::Kind {
        let (queue, epoch, kind) = (queue.0, self.epoch, Some(kind));
        peer_message::Kind::Ask(Ask { queue, epoch, id, caught_up: false, kind })
    }
}

/// This shard's side of one queue.
#[derive(Default)]
pub(crate) struct HomeLink {
    pub home: Option<Home>,
    pub consumers: BTreeSet<ConsumerId>,
    /// They may have credit to give.
    pub touched: BTreeSet<ConsumerId>,
    pub settles: Settles,
    recent_acks: RecentAcks,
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

    pub(crate) fn home_link(&mut self, queue: QueueId) -> &mut HomeLink {
        self.consumers.home_links.entry(queue).or_default();
        self.relink(queue);
        self.consumers.home_links.entry(queue).or_default()
    }

    pub(crate) fn relink_all(&mut self) {
        self.consumers
            .home_links
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|queue| self.relink(queue));
        self.requests.nudge();
    }

    pub(crate) fn relink(&mut self, queue: QueueId) {
        let home = self.home_of(queue);
        let Some(home_link) = self.consumers.home_links.get_mut(&queue) else { return };
        if home.is_none() {
            self.consumers.orphans.insert(queue);
            for id in &home_link.consumers {
                self.consumers.all.get_mut(id).expect("listed in its home_link").orphaned();
            }
        }
        let is_new = mem::replace(&mut home_link.home, home) != home;
        let Some(home) = home.filter(|_| is_new) else { return };
        self.consumers.orphans.remove(&queue);
        home_link.touched.clear();
        let consumers = home_link.consumers.clone();
        // A home takes a message back only from the shard that it knows to have it.
        let returned = returned(&mut home_link.settles);
        let acks = home_link.recent_acks.unwritten(queue, &self.tables);
        let acks = acks.chunks(SETTLES_PER_FLOW);
        let acks = acks.map(|acks| Kind::Flow(Flow { settles: acks.to_vec(), ..Flow::default() }));
        for kind in returned.map(Kind::Hold).into_iter().chain(acks) {
            self.send(home.ordinal, home.ask(queue, 0, kind));
        }
        // Acks go first, so that what they settle is not sent again.
        self.send_flow(queue);
        consumers.iter().for_each(|&id| self.attach(id));
        consumers.iter().for_each(|&id| _ = self.consumers.touch(id));
        self.consumers.flowing.push(queue);
    }

    pub(crate) fn attach(&mut self, id: ConsumerId) {
        let consumer = self.consumers.all.get_mut(&id).expect("listed in its home_link");
        let (queue, attach) = (consumer.queue, consumer.attach(id.0));
        let kind = match consumer.is_attached() {
            true => Kind::Attach(attach),
            false if attach.holding.is_empty() && attach.groups.is_empty() => return,
            false => Kind::Hold(attach),
        };
        if let Some(home) = self.consumers.home_links[&queue].home {
            self.ask(queue, home, id.0, kind);
        }
    }

    /// Asks a home, after what this shard's consumers have said so far.
    pub(crate) fn ask(&mut self, queue: QueueId, home: Home, id: u64, kind: Kind) {
        self.send_flow(queue);
        self.send(home.ordinal, home.ask(queue, id, kind));
    }

    pub(crate) fn send_ask(&mut self, home: Home, ask: Ask) {
        self.send_flow(QueueId(ask.queue));
        self.send(home.ordinal, peer_message::Kind::Ask(ask));
    }

    pub(crate) fn send_flows(&mut self) {
        for queue in mem::take(&mut self.consumers.flowing) {
            self.send_flow(queue);
            let is_unused = |home_link: &HomeLink| {
                home_link.consumers.is_empty() && home_link.settles.is_empty()
            };
            if self.consumers.home_links.get(&queue).is_some_and(is_unused) {
                self.consumers.home_links.remove(&queue);
                self.consumers.orphans.remove(&queue);
            }
        }
    }

    fn send_flow(&mut self, queue: QueueId) {
        let Some(home_link) = self.consumers.home_links.get_mut(&queue) else { return };
        let touched = mem::take(&mut home_link.touched);
        let Some(home) = home_link.home else { return };
        let credit = |id: ConsumerId| Some((id.0, self.consumers.all.get_mut(&id)?.take_credit()));
        let credit =
            touched.into_iter().filter_map(credit).filter(|&(_, credit)| credit > 0).collect();
        let Settles { list: settles, forgiven, .. } = mem::take(&mut home_link.settles);
        // Consumers here do not outlive a home that is here too.
        if home.ordinal != self.me.ordinal {
            home_link.recent_acks.note(&settles, queue, &self.tables, self.now);
        }
        let flow = Flow { settles, credit, forgiven };
        if flow != Flow::default() {
            self.send(home.ordinal, home.ask(queue, 0, Kind::Flow(flow)));
        }
    }

    /// Consumers, verdicts and requests take their ids from one series, so only one knows it.
    pub(crate) fn hear_answer(&mut self, from: u32, answer: Answer) {
        self.hear_attached(from, &answer);
        self.hear_verdict(&answer);
        self.requests.hear(answer);
        self.has_work = true;
    }
}

/// What consumers have returned or rejected while they had no home to tell, if anything.
fn returned(settles: &mut Settles) -> Option<Attach> {
    let is_return = |how| !matches!(how, Settlement::ACK | Settlement::Unsent);
    let returns = settles.list.iter().filter(|settle| is_return(Settlement::of(settle)));
    let holding: Vec<_> = returns.filter_map(|settle| settle.span).collect();
    let groups = mem::take(&mut settles.groups);
    (!holding.is_empty()).then_some(Attach { holding, groups, ..Attach::default() })
}
