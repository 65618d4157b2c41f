//! Keeping this shard's consumers attached to their queues' homes, wherever those move.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use topicmesh_proto::peer::{Ask, Attach, Flow, ask::Kind, peer_message};

use super::{recent_acks::RecentAcks, register::Register};
use crate::{
    ConsumerId, QueueId,
    ask::{AskId, NO_ANSWER},
    base::ReadOnly,
    cluster::Home,
    consumer::Settles,
    delivery::Settlement,
    outbox::Outbox,
};

/// So that a message between shards stays far below their limit.
const SETTLES_PER_FLOW: usize = 16_384;

#[derive(Default)]
pub(super) struct HomeLinks {
    all: BTreeMap<QueueId, HomeLink>,
    /// Queues with something to tell their home.
    flowing: Vec<QueueId>,
}

/// This shard's side of one queue.
#[derive(Default)]
struct HomeLink {
    home: Option<Home>,
    consumers: BTreeSet<ConsumerId>,
    /// They may have credit to give.
    touched: BTreeSet<ConsumerId>,
    settles: Settles,
    recent_acks: RecentAcks,
}

impl HomeLinks {
    pub fn has_work(&self) -> bool {
        !self.flowing.is_empty()
    }

    /// The home that this shard's consumers of the queue are attached to.
    pub fn home(&self, queue: QueueId) -> Option<Home> {
        self.all.get(&queue)?.home
    }

    pub fn consumers(&self, queue: QueueId) -> impl Iterator<Item = ConsumerId> {
        self.all.get(&queue).into_iter().flat_map(|link| link.consumers.iter().copied())
    }

    pub fn lists(&self, queue: QueueId, id: ConsumerId) -> bool {
        self.all.get(&queue).is_some_and(|link| link.consumers.contains(&id))
    }

    /// Attaches a consumer that is in `all`.
    pub fn add(
        &mut self,
        queue: QueueId,
        id: ConsumerId,
        all: &mut Register,
        cx: &mut ReadOnly<'_>,
    ) {
        self.all.entry(queue).or_default();
        self.follow_home(queue, all, cx);
        self.all.entry(queue).or_default().consumers.insert(id);
        self.attach(id, all, cx);
    }

    /// Gives the list for what the consumer has yet to tell its home.
    pub fn remove(&mut self, queue: QueueId, id: ConsumerId) -> &mut Settles {
        let link = self.touch_link(queue, id);
        link.consumers.remove(&id);
        &mut link.settles
    }

    pub fn forget_acks(&mut self, queue: QueueId) {
        self.all.entry(queue).and_modify(|link| link.recent_acks = RecentAcks::default());
    }

    pub fn remove_queue(&mut self, queue: QueueId) {
        self.all.remove(&queue);
    }

    /// Gives the list for what a consumer's home is told at the end of the turn.
    #[inline]
    pub fn touch(&mut self, queue: QueueId, id: ConsumerId) -> &mut Settles {
        &mut self.touch_link(queue, id).settles
    }

    pub fn follow_homes(&mut self, all: &mut Register, cx: &mut ReadOnly<'_>) {
        for queue in self.all.keys().copied().collect::<Vec<_>>() {
            self.follow_home(queue, all, cx);
        }
    }

    /// Tells a queue's home of this shard's consumers, if it is another than before.
    pub fn follow_home(&mut self, queue: QueueId, all: &mut Register, cx: &mut ReadOnly<'_>) {
        let Some(link) = self.all.get_mut(&queue) else { return };
        let home = cx.tables.queues.get(queue).and_then(|entry| cx.cluster.home_of(entry));
        if home.is_none() {
            for &id in &link.consumers {
                all.get_mut(id).expect("listed in its link").orphaned();
            }
        }
        let is_new = mem::replace(&mut link.home, home) != home;
        let Some(home) = home.filter(|_| is_new) else { return };
        link.touched.clear();
        let consumers = link.consumers.clone();
        // A home takes a message back only from the shard that it knows to have it.
        let returned = returned(&mut link.settles);
        let acks = link.recent_acks.unwritten(queue, cx.tables);
        let acks = acks.chunks(SETTLES_PER_FLOW);
        let acks = acks.map(|acks| Kind::Flow(Flow { settles: acks.to_vec(), ..Flow::default() }));
        for kind in returned.map(Kind::Hold).into_iter().chain(acks) {
            send(home, new_ask(queue, home, None, kind), cx.outbox);
        }
        // Acks go first, so that what they settle is not sent again.
        self.send_flow(queue, all, cx);
        consumers.iter().for_each(|&id| self.attach(id, all, cx));
        consumers.iter().for_each(|&id| _ = self.touch(queue, id));
        self.flowing.push(queue);
    }

    /// Asks a home, after what this shard's consumers of the queue have said so far.
    pub fn ask(&mut self, home: Home, ask: Ask, all: &mut Register, cx: &mut ReadOnly<'_>) {
        self.send_flow(QueueId(ask.queue), all, cx);
        send(home, ask, cx.outbox);
    }

    pub fn send_flows(&mut self, all: &mut Register, cx: &mut ReadOnly<'_>) {
        for queue in mem::take(&mut self.flowing) {
            self.send_flow(queue, all, cx);
            let is_unused = |link: &HomeLink| link.consumers.is_empty() && link.settles.is_empty();
            if self.all.get(&queue).is_some_and(is_unused) {
                self.remove_queue(queue);
            }
        }
    }

    #[inline]
    fn touch_link(&mut self, queue: QueueId, id: ConsumerId) -> &mut HomeLink {
        let link = self.all.get_mut(&queue).expect("a consumer's queue has a link");
        if link.touched.is_empty() {
            self.flowing.push(queue);
        }
        link.touched.insert(id);
        link
    }

    fn attach(&mut self, id: ConsumerId, all: &mut Register, cx: &mut ReadOnly<'_>) {
        let consumer = all.get_mut(id).expect("listed in its link");
        let (queue, attach) = (consumer.queue, consumer.attach(id.0));
        let kind = match consumer.is_attached() {
            true => Kind::Attach(attach.into()),
            false if attach.holding.is_empty() && attach.groups.is_empty() => return,
            false => Kind::Hold(attach),
        };
        if let Some(home) = self.home(queue) {
            self.ask(home, new_ask(queue, home, Some(AskId::Attach(id)), kind), all, cx);
        }
    }

    /// Tells the home what the queue's consumers have settled, and how much more they can take.
    fn send_flow(&mut self, queue: QueueId, all: &mut Register, cx: &mut ReadOnly<'_>) {
        let Some(link) = self.all.get_mut(&queue) else { return };
        let touched = mem::take(&mut link.touched);
        let Some(home) = link.home else { return };
        let credit = |id: ConsumerId| Some((id.0, all.get_mut(id)?.take_credit()));
        let credit =
            touched.into_iter().filter_map(credit).filter(|&(_, credit)| credit > 0).collect();
        let Settles { list: settles, forgiven, .. } = mem::take(&mut link.settles);
        // Consumers here do not outlive a home that is here too.
        if home.ordinal != cx.cluster.me().ordinal {
            link.recent_acks.note(&settles, queue, cx.tables, cx.now);
        }
        let flow = Flow { settles, credit, forgiven };
        if flow != Flow::default() {
            send(home, new_ask(queue, home, None, Kind::Flow(flow)), cx.outbox);
        }
    }
}

/// Without an `id` it gets no answer.
pub(crate) fn new_ask(queue: QueueId, home: Home, id: Option<AskId>, kind: Kind) -> Ask {
    let id = id.map_or(NO_ANSWER, AskId::to_proto);
    let Home { epoch, since: topology, way, .. } = home;
    Ask {
        queue: queue.0,
        epoch,
        serving: way.serving,
        topology,
        id,
        caught_up: false,
        kind: Some(kind),
    }
}

fn send(home: Home, ask: Ask, outbox: &mut Outbox) {
    outbox.send(home.ordinal, peer_message::Kind::Ask(ask));
}

/// What consumers have returned or rejected while they had no home to tell, if anything.
fn returned(settles: &mut Settles) -> Option<Attach> {
    let is_return = |how| !matches!(how, Settlement::ACK | Settlement::Unsent);
    let returns = settles.list.iter().filter(|settle| is_return(Settlement::of(settle)));
    let holding: Vec<_> = returns.filter_map(|settle| settle.span).collect();
    let groups = mem::take(&mut settles.groups);
    (!holding.is_empty()).then_some(Attach { holding, groups, ..Attach::default() })
}
