//! The queues that are at home on this shard.
//!
//! A queue that has lived elsewhere goes through `gatherings` and `loads`, and is then one of the
//! `residents` until its last checkpoint. Its consumers, on whichever shard, reach it only by `asks`.

mod absences;
mod agenda;
mod asks;
mod checkpoints;
mod deaths;
mod gatherings;
mod lapses;
mod loads;
mod outgoing;
mod residents;

use topicmesh_log::Header;
use topicmesh_proto::peer::Ask;

pub(crate) use self::agenda::Awaited;
use self::{
    absences::Absences,
    asks::{Asks, Server},
    gatherings::Gatherings,
    lapses::Lapses,
    loads::Loads,
    residents::Residents,
};
use crate::{
    Figures, Now, Position, QueueId,
    base::Base,
    position::{PositionSet, Span},
    queue::Queue,
    router::EdgeId,
    tables::{Change, Tables, last_values::Replacement},
    topology::queues::saved_counts,
};
use topicmesh_log::ReadId;

/// How many records are routed again in one turn.
const REPLAY_BUDGET: usize = 32_768;

#[derive(Default)]
pub(crate) struct Homes {
    gatherings: Gatherings,
    loads: Loads,
    residents: Residents,
    asks: Asks,
    absences: Absences,
    lapses: Lapses,
    /// The last turn's budget for loads was not enough.
    has_more_to_replay: bool,
}

pub(crate) struct Counts {
    pub backlog: u64,
    pub delayed: u64,
    pub consumers: u32,
}

/// What the other parts may know.
impl Homes {
    /// Whether no queue is live here.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.residents.is_empty()
    }

    /// The unsettled messages of the live queues that may differ from their checkpoint.
    pub fn unsaved(&self) -> impl Iterator<Item = &PositionSet> {
        self.residents.changed().map(Queue::pending)
    }

    /// A queue's unsettled messages that are due: now on its home, else as last checkpointed.
    pub fn backlog(&self, id: QueueId, tables: &Tables) -> PositionSet {
        let saved = || tables.checkpoints.get(id).map(|it| it.pending.without(&it.marks.delayed));
        self.residents.get(id).map(Queue::due).or_else(saved).unwrap_or_default()
    }

    /// As up to date as [`backlog`](Self::backlog).
    pub fn counts(&self, id: QueueId, base: &Base) -> Counts {
        if let Some(queue) = self.residents.get(id) {
            return Counts {
                backlog: queue.backlog(),
                delayed: queue.delayed(),
                consumers: queue.consumers(),
            };
        }
        let (backlog, consumers) = saved_counts(id, base);
        let delayed =
            base.tables().checkpoints.get(id).map_or(0, |saved| saved.marks.delayed.len());
        Counts { backlog, delayed, consumers }
    }

    /// The messages that are due next, each with that time. Empty unless the queue is live here.
    pub fn delayed(&self, id: QueueId, limit: usize) -> Vec<(Position, u64)> {
        self.residents.get(id).map_or(Vec::new(), |queue| queue.next_delayed(limit))
    }

    /// `None` unless the queue is live here.
    pub fn figures(&self, id: QueueId, now: Now) -> Option<Figures> {
        self.residents.get(id).map(|queue| queue.figures(now))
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
    pub fn arrive(&mut self, id: QueueId, span: Span, header: &Header) {
        if let Some(queue) = self.residents.touch(id) {
            queue.arrive(span, header);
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
    pub fn follow(&mut self, record: Position, change: &Change, base: &mut Base) {
        match *change {
            Change::Bound(edge) => self.follow_binding(edge, base),
            Change::Replay(id) => {
                if let Some(queue) = self.residents.touch(id) {
                    let reads = base.store.reads();
                    queue.follow_replays(reads.tables, reads.log);
                }
            }
            Change::Created(id) => {
                if let Some(entry) = base.queue(id).filter(|entry| base.cluster.is_home_of(entry)) {
                    self.residents.insert(id, Queue::new(entry, base.now));
                }
            }
            // Only a shard that is out of the view loses queues, and none is live there.
            Change::Moved(ref queues) => self.take_in(queues.iter().copied(), base),
            Change::Deleted(queue) => {
                self.gatherings.remove(queue);
                self.loads.remove(queue);
                self.residents.remove(queue);
                self.lapses.forget(queue);
            }
            Change::Settled(queue, ref positions) => {
                if let Some(queue) = self.residents.touch(queue) {
                    queue.settled_by(record, positions);
                }
            }
            Change::Ruled(ref queues) => {
                for entry in queues.iter().filter_map(|&id| base.queue(id)) {
                    if let Some(queue) = self.residents.touch(entry.id) {
                        queue.set_rules(entry.rules.clone(), base.now);
                    }
                }
            }
            Change::Checkpointed(_) => {}
            Change::Declared { queue, passive } => self.note_use(queue, !passive, base.now),
            Change::DeadLettersRemoved(queue) => _ = self.residents.touch(queue),
        }
    }

    /// Last values have been replaced. That matters only where the new ones have just arrived.
    pub fn follow_values(&mut self, replacements: &[Replacement], base: &mut Base) {
        for id in self.residents.due_where(Queue::follows_values) {
            self.residents.act(id, base, |queue, cx| queue.replace_values(replacements, cx));
        }
    }

    /// The wall clock has been set, so the timers that go by it are wrong.
    pub fn follow_clock(&mut self) {
        self.residents.touch_all();
    }

    /// Has idle queues too make room for the ids of others.
    pub fn bound_ids(&mut self, base: &Base) {
        let (windows, room_bytes) =
            (&base.tables().windows, base.tables().id_room_bytes(base.config.table_bytes));
        let totals = windows.totals();
        if totals.memory_bytes > room_bytes {
            windows
                .larger_than(room_bytes / totals.in_use as u64)
                .for_each(|id| _ = self.residents.touch(id));
        }
    }

    /// Runs the queues that wait for this.
    pub fn signal(&mut self, awaited: Awaited) {
        self.residents.signal(awaited);
    }

    pub fn follow_read(&mut self, read: ReadId) {
        self.residents.signal(Awaited::Read(read));
    }

    /// Records that could not be read have been mended.
    pub fn wake_all(&mut self) {
        self.residents.touch_all();
    }

    pub fn hear_ask(&mut self, from: u32, ask: Ask, base: &mut Base) {
        let Self { residents, lapses, absences, .. } = self;
        self.asks.hear(from, ask, &mut Server { residents, lapses, absences, base });
    }

    /// The session with a shard has ended, and another may follow.
    pub fn miss(&mut self, ordinal: u32, base: &Base) {
        self.absences.begin(ordinal, &self.residents, base);
        self.cut_off(ordinal, base.now);
    }

    /// The consumers of a shard are out of reach.
    pub fn cut_off(&mut self, ordinal: u32, now: Now) {
        self.asks.forget_shard(ordinal);
        self.residents.cut_off(ordinal, now);
    }

    /// The shard has begun to serve.
    pub fn start(&mut self, base: &Base) {
        self.take_in(base.tables().queues.iter().map(|entry| entry.id), base);
    }

    /// The shard serves no longer. Each queue leaves with its next checkpoint.
    pub fn stop(&mut self) {
        (self.gatherings, self.loads, self.lapses, self.absences) = Default::default();
        self.asks.clear();
        self.residents.depart_all();
    }

    /// Begins to load those of these queues whose home this is.
    fn take_in(&mut self, queues: impl Iterator<Item = QueueId>, base: &Base) {
        let entries = queues.filter_map(|id| base.queue(id));
        entries.filter(|it| base.cluster.is_home_of(it)).for_each(|it| self.gatherings.add(it.id));
    }

    fn follow_binding(&mut self, edge: EdgeId, base: &Base) {
        let bind = base.tables().router.edge(edge).map(|edge| &edge.bind);
        if let Some(bind) = bind.filter(|bind| bind.last_values)
            && let Some(queue) = self.residents.touch(QueueId(bind.to_queue))
        {
            queue.begin_fill(edge, base.tables());
        }
    }
}

/// Their part in a turn, in its order.
impl Homes {
    /// Sends what has waited for a checkpoint, and finds the queues whose time has come.
    pub fn begin_turn(&mut self, base: &mut Base) {
        checkpoints::release(&mut self.residents, base);
        self.residents.begin_turn(base.now);
        let freed = self.absences.advance(base);
        if !freed.is_empty() {
            freed.into_iter().for_each(|id| _ = self.residents.touch(id));
            self.asks.order_for_new_home();
        }
        let gathered = self.gatherings.advance(base);
        self.loads.add(gathered, base.tables());
    }

    /// Goes on with the loads.
    pub fn replay(&mut self, base: &mut Base) {
        assert!(base.store.is_handed_on(), "a loaded queue would get some messages twice");
        let mut budget = REPLAY_BUDGET;
        let loaded = self.loads.advance(base.store.reads(), &mut budget, &base.config, base.now);
        if !loaded.is_empty() {
            loaded.into_iter().for_each(|(id, queue)| self.residents.insert(id, queue));
            self.asks.order_for_new_home();
            self.residents.checkpoint_ms = 0;
        }
        self.has_more_to_replay = budget == 0;
    }

    pub fn serve_waiting_asks(&mut self, base: &mut Base) {
        let Self { residents, lapses, absences, .. } = self;
        self.asks.serve_waiting(&mut Server { residents, lapses, absences, base });
    }

    pub fn begin_lapses(&mut self, base: &mut Base) {
        self.lapses.begin_due(&self.residents, base);
    }

    pub fn advance_lapses(&mut self, base: &mut Base) {
        if self.lapses.advance(|id| self.asks.has_one_for(id), &mut self.residents, base) {
            self.asks.wake();
        }
    }

    /// The queues to [`run`](Self::run).
    pub fn take_due(&mut self) -> Vec<QueueId> {
        self.residents.take_due()
    }

    /// Has a queue dispatch, write its dead letters, and say what it waits for.
    pub fn run(&mut self, id: QueueId, base: &mut Base) {
        let residents = &mut self.residents;
        if !residents.begin_run(id) || self.absences.holds(id) {
            return;
        }
        let (_, has_more) = residents.act(id, base, |queue, cx| {
            queue.undo_settlements(&cx.tables.lost);
            queue.work(cx)
        });
        let missed = deaths::write(id, residents.get_mut(id).expect("it has just acted"), base);
        missed.inspect(|&read| residents.wait(id, Awaited::Read(read)));
        self.lapses.review(id, residents, base);
        let queue = residents.get_mut(id).expect("it has just acted");
        let awaits = [
            (has_more, Awaited::Turn),
            (
                !queue.confirm_settlements(|record| base.is_confirmed(record), &base.tables().lost),
                Awaited::Copies,
            ),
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
        }
    }
}
