//! The queues that are at home on this shard.
//!
//! A queue that has lived elsewhere goes through `gatherings` and `loads`, and is then one of the
//! `residents` until its last checkpoint. Its consumers, on whichever shard, reach it only by `asks`.

mod agenda;
mod asks;
mod checkpoints;
mod deaths;
mod deleters;
mod gatherings;
mod lapses;
mod loading;
mod loads;
mod namesakes;
mod outgoing;
mod reroute;
mod rescans;
mod residents;

use topicmesh_log::Header;
use topicmesh_proto::peer::Ask;

pub(crate) use self::agenda::Awaited;
use self::{
    asks::{Asks, Server},
    deleters::{Deleter, Deleters},
    gatherings::Gatherings,
    lapses::Lapses,
    loads::Loads,
    reroute::Rerouter,
    rescans::Rescans,
    residents::Residents,
};
use crate::{
    Now, Position, QueueId,
    base::Base,
    cluster::Roll,
    position::{PositionSet, Span},
    queue::Queue,
    router::{Edge, EdgeId},
    subscriptions::Listing,
    tables::{Change, Tables},
    topology::{Topology, queues::saved_counts},
};

/// How many records are routed again in one turn.
const REPLAY_BUDGET: usize = 32_768;

#[derive(Default)]
pub(crate) struct Homes {
    gatherings: Gatherings,
    loads: Loads,
    residents: Residents,
    rescans: Rescans,
    asks: Asks,
    lapses: Lapses,
    deleters: Deleters,
    /// The last turn's budget for loads and rescans was not enough.
    has_more_to_replay: bool,
}

/// What the other parts may know.
impl Homes {
    /// Whether no queue is live here.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.residents.is_empty()
    }

    /// The live queues, with their unsettled messages.
    pub fn iter(&self) -> impl Iterator<Item = (QueueId, &PositionSet)> {
        self.residents.iter().map(|(id, queue)| (id, queue.pending()))
    }

    /// A queue's unsettled messages: now on its home, else as last checkpointed.
    pub fn pending<'a>(&'a self, id: QueueId, tables: &'a Tables) -> Option<&'a PositionSet> {
        let live = self.residents.get(id).map(Queue::pending);
        live.or_else(|| Some(&tables.checkpoints.get(id)?.pending))
    }

    /// How many those are, and how many consumers it has.
    pub fn counts(&self, id: QueueId, base: &Base) -> (u64, u32) {
        let live = self.residents.get(id).map(|queue| (queue.backlog(), queue.consumers()));
        live.unwrap_or_else(|| saved_counts(id, base))
    }

    pub fn is_rescanning(&self) -> bool {
        self.residents.is_rescanning()
    }

    pub fn is_replaying(&self) -> bool {
        self.is_rescanning() || !self.loads.is_empty()
    }

    /// Whether another turn is due at once.
    pub fn has_work(&self) -> bool {
        self.has_more_to_replay || self.residents.has_work() || self.gatherings.has_work()
    }

    /// Whether an ask that waits could now be served.
    pub fn has_woken_asks(&self) -> bool {
        self.asks.is_woken()
    }

    pub fn deadline(&self) -> Option<u64> {
        self.residents.deadline()
    }
}

/// What happens to the queues.
impl Homes {
    /// Messages of one batch have been routed to a queue, which may live elsewhere.
    #[inline]
    pub fn arrive(&mut self, id: QueueId, span: Span, header: &Header, tables: &Tables) {
        if let Some(queue) = self.residents.touch(id) {
            queue.arrive(span, header, &tables.writers);
        }
    }

    /// Counts as a use of the queue, if it lives here.
    pub fn note_use(&mut self, id: QueueId, revives: bool, now: Now) {
        let Some(queue) = self.residents.touch(id) else { return };
        queue.renew(now);
        if revives {
            queue.revive();
        }
    }

    /// The control record at `record` has changed the tables.
    pub fn follow(&mut self, record: Position, change: &Change, base: &Base) {
        match *change {
            Change::Bound(edge) => self.follow_binding(edge, base),
            Change::Unbound(_) => self.rescans.note_unbind(record, base.tables()),
            Change::Placed { queue, was_blank } => self.place(queue, was_blank, base),
            Change::Deleted(queue, _) => {
                self.stop_loading(queue);
                self.residents.remove(queue);
                self.lapses.forget(queue);
            }
            Change::Settled(queue, ref positions) => {
                if let Some(queue) = self.residents.touch(queue) {
                    queue.settled_by(record, positions);
                }
            }
            Change::Checkpointed(ref queues) if record.origin != base.store.origin() => {
                for &(id, epoch) in queues {
                    let Some(queue) = self.residents.touch(id) else { continue };
                    queue.note_rival(epoch);
                    // A shard that took itself for the home may have been told of a use.
                    queue.renew(base.now);
                }
            }
            Change::Declared { queue, passive } => self.note_use(queue, !passive, base.now),
            Change::DeadLettersRemoved(queue) => _ = self.residents.touch(queue),
            Change::Checkpointed(_) | Change::Members => {}
        }
    }

    /// Runs the queues that wait for this.
    pub fn signal(&mut self, awaited: Awaited) {
        self.residents.signal(awaited);
    }

    /// Records that could not be read have been mended.
    pub fn wake_all(&mut self) {
        self.residents.touch_all();
    }

    pub fn hear_ask(&mut self, from: u32, ask: Ask, topology: &mut Topology, base: &mut Base) {
        let Self { residents, lapses, .. } = self;
        match Deleter::of(from, &ask, base) {
            Some(deleter) => self.deleters.hear(deleter, residents, base),
            None => self.asks.hear(from, ask, &mut Server { residents, lapses, topology, base }),
        }
    }

    /// The consumers of a shard are out of reach.
    pub fn cut_off(&mut self, ordinal: u32, now: Now) {
        self.asks.forget_shard(ordinal);
        self.residents.cut_off(ordinal, now);
    }

    /// The shard has begun to serve. Its queues wait for absent peers until `await_peers_ms`, if given.
    pub fn start(&mut self, await_peers_ms: Option<u64>, base: &Base) {
        let own = base.tables().queues.iter().filter(|entry| base.cluster.is_home_of(entry));
        own.for_each(|entry| self.gatherings.add(entry.id));
        await_peers_ms.inspect(|&until_ms| self.gatherings.await_peers_until(until_ms));
    }

    /// The shard serves no longer. Each queue leaves with its next checkpoint.
    pub fn stop(&mut self) {
        (self.gatherings, self.loads) = Default::default();
        self.asks.clear();
        self.residents.depart_all();
    }

    /// Takes the next step of merging a queue into the older one of its name.
    pub fn merge(&mut self, id: QueueId, heir: QueueId, topology: &mut Topology, base: &mut Base) {
        if self.residents.may_dispatch(id) {
            namesakes::merge(id, heir, &mut self.residents, topology, base);
        }
    }

    /// Takes a queue in or lets it go, as the tables say.
    fn place(&mut self, id: QueueId, is_blank: bool, base: &Base) {
        self.stop_loading(id);
        let entry = base.queue(id).filter(|entry| base.cluster.is_home_of(entry));
        match (self.residents.get(id), entry) {
            (Some(queue), Some(entry)) if queue.epoch == entry.epoch => {}
            (Some(_), _) => self.residents.depart(id),
            // A volume from a backup can be the home of a queue that it knows nothing of.
            (None, Some(entry))
                if is_blank
                    && (entry.owner.is_some() || base.cluster.registry().is_founding(id)) =>
            {
                self.residents.insert(id, Queue::new(entry, base.now));
            }
            (None, Some(_)) => self.gatherings.add(id),
            (None, None) => {}
        }
    }

    fn stop_loading(&mut self, id: QueueId) {
        self.gatherings.remove(id);
        self.loads.remove(id);
    }

    fn follow_binding(&mut self, edge: EdgeId, base: &Base) {
        let tables = base.tables();
        let Some(Edge { bind, start: Some(start) }) = tables.router.edge(edge) else { return };
        let queue = (bind.to_queue != 0).then_some(QueueId(bind.to_queue));
        self.loads.note_binding(queue, start);
        if edge.origin != base.store.origin() {
            self.rescans.begin(edge, queue, start, tables, &mut self.residents);
        }
        if bind.last_values
            && bind.renews.is_none()
            && let Some(queue) = queue.and_then(|queue| self.residents.touch(queue))
        {
            queue.begin_fill(edge, tables);
        }
    }
}

/// Their part in a turn, in its order.
impl Homes {
    /// Sends what has waited for a checkpoint, and finds the queues whose time has come.
    pub fn begin_turn(&mut self, base: &mut Base) {
        checkpoints::release(&mut self.residents, base);
        self.residents.begin_turn(base.now);
        for (queues, heard) in self.gatherings.advance(base) {
            self.loads.add(queues, heard, base.tables());
        }
    }

    /// Goes on with the rescans and the loads.
    pub fn replay(&mut self, base: &mut Base) {
        assert!(base.store.is_handed_on(), "a loaded queue would get some messages twice");
        let (reads, mut budget) = (base.store.reads(), REPLAY_BUDGET);
        let mut router = Rerouter::new(reads.tables, reads.dialect);
        self.rescans.advance(&mut self.residents, reads.log, &mut router, &mut budget);
        let loaded = self.loads.advance(reads.log, &mut router, &mut budget, base.now);
        if !loaded.is_empty() {
            loaded.into_iter().for_each(|(id, queue)| self.residents.insert(id, queue));
            self.asks.order_for_new_home();
            self.residents.checkpoint_ms = 0;
        }
        self.has_more_to_replay = budget == 0;
    }

    pub fn serve_waiting_asks(&mut self, topology: &mut Topology, base: &mut Base) {
        let Self { residents, lapses, .. } = self;
        self.asks.serve_waiting(&mut Server { residents, lapses, topology, base });
    }

    pub fn call_for_lapses(&mut self, listing: &Listing, base: &mut Base) {
        self.lapses.call_roll(&self.residents, listing, base);
    }

    pub fn end_roll_call(
        &mut self,
        roll: &Roll,
        listing: &Listing,
        topology: &mut Topology,
        base: &mut Base,
    ) {
        self.deleters.end_roll_call(roll, &mut self.residents, listing, base);
        let asked_for = || self.asks.queues();
        self.lapses.end_roll_call(roll, asked_for, &mut self.residents, listing, topology, base);
        self.asks.wake();
    }

    /// The queues to [`run`](Self::run).
    pub fn take_due(&mut self) -> Vec<QueueId> {
        self.residents.take_due()
    }

    /// Has a queue dispatch, write its dead letters, and say what it waits for.
    pub fn run(&mut self, id: QueueId, topology: &mut Topology, base: &mut Base) {
        let residents = &mut self.residents;
        if !residents.begin_run(id) {
            return;
        }
        let (_, has_more) = residents.act(id, base, |queue, cx| queue.work(cx));
        deaths::write(id, residents.get_mut(id).expect("it has just acted"), base);
        if self.lapses.review(id, residents, topology, base) {
            return;
        }
        let queue = residents.get_mut(id).expect("it has not lapsed");
        // Our own records come before our checkpoints wherever those go.
        let is_final =
            |record: Position| record.origin == base.store.origin() || base.is_durable(record);
        let awaits = [
            (has_more, Awaited::Turn),
            (!queue.confirm_settlements(is_final), Awaited::Copies),
            (queue.has_dying(), Awaited::Room),
        ];
        let timer_ms = queue.deadline(base.now);
        residents.set_timer(id, timer_ms);
        for (_, awaited) in awaits.into_iter().filter(|&(is_awaited, _)| is_awaited) {
            residents.wait(id, awaited);
        }
    }

    /// Writes the checkpoints that are due, and lets go of the queues for which that was the last.
    pub fn write_checkpoints(&mut self, base: &mut Base) {
        for id in checkpoints::write(&mut self.residents, base) {
            self.residents.remove(id);
            self.place(id, base.tables().is_blank(id), base);
        }
    }
}
