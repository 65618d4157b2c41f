//! The queues that are at home on this shard, and when each gets to work.

pub(super) mod asks;
pub(super) mod deaths;
pub(super) mod lapse;
mod loading;
mod mail;
pub(super) mod namesakes;
pub(super) mod progress;
pub(super) mod replay;
mod reroute;
pub(super) mod takeover;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
};

use topicmesh_log::Header;
use topicmesh_proto::peer::{Deliver, peer_message::Kind};

use self::{
    asks::Parked,
    mail::{Letters, Mail},
};
use crate::{
    Position, QueueId,
    position::{PositionSet, Span},
    queue::{Context, Queue},
    router::Node,
    shard::Shard,
    tables::{QueueEntry, Writers},
};

/// The steps that one queue may take in a turn.
const BUDGET: u64 = 8192;

#[derive(Default)]
pub(crate) struct Homes {
    pub live: BTreeMap<QueueId, Resident>,
    /// Their last checkpoint is to be written.
    pub departing: BTreeSet<QueueId>,
    /// They may differ from their checkpoint.
    pub changed: Vec<QueueId>,
    pub asks: VecDeque<Parked>,
    pub progress_ms: u64,
    mail: Mail,
    due: Vec<QueueId>,
    /// They used up their budget.
    unfinished: Vec<QueueId>,
    /// They wait for something that gives no signal, and try again in each turn.
    stalled: BTreeSet<QueueId>,
    timers: BTreeSet<(u64, QueueId)>,
}

pub(crate) struct Resident {
    pub queue: Queue,
    pub is_changed: bool,
    letters: Letters,
    is_due: bool,
    timer_ms: Option<u64>,
}

impl Homes {
    pub fn insert(&mut self, id: QueueId, queue: Queue) {
        let letters = Letters::default();
        self.live.insert(
            id,
            Resident { queue, letters, is_changed: false, is_due: false, timer_ms: None },
        );
        self.touch(id);
    }

    pub fn remove(&mut self, id: QueueId) {
        self.departing.remove(&id);
        if let Some(timer_ms) = self.live.remove(&id).and_then(|resident| resident.timer_ms) {
            self.timers.remove(&(timer_ms, id));
        }
    }

    /// Gives a queue, and has it work in this turn.
    #[inline]
    pub fn touch(&mut self, id: QueueId) -> Option<&mut Queue> {
        let resident = self.live.get_mut(&id)?;
        if !mem::replace(&mut resident.is_due, true) {
            self.due.push(id);
        }
        if !mem::replace(&mut resident.is_changed, true) {
            self.changed.push(id);
        }
        Some(&mut resident.queue)
    }

    /// Has the queue checkpointed next time.
    fn note_change(&mut self, id: QueueId) {
        if self.live.get_mut(&id).is_some_and(|home| !mem::replace(&mut home.is_changed, true)) {
            self.changed.push(id);
        }
    }

    pub fn touch_all(&mut self) {
        self.live.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| _ = self.touch(id));
    }

    #[inline]
    pub fn arrive(&mut self, id: QueueId, span: Span, header: &Header, writers: &Writers) {
        if let Some(queue) = self.touch(id) {
            queue.arrive(span, header, writers);
        }
    }

    pub fn settled_by(&mut self, id: QueueId, record: Position, positions: &PositionSet) {
        if let Some(queue) = self.touch(id) {
            queue.settled_by(record, positions);
        }
    }

    pub fn note_rival(&mut self, id: QueueId, epoch: u64) {
        if let Some(queue) = self.touch(id) {
            queue.note_rival(epoch);
        }
    }

    pub fn has_work(&self) -> bool {
        !(self.due.is_empty() && self.unfinished.is_empty())
    }

    pub fn deadline(&self) -> Option<u64> {
        self.timers.first().map(|&(timer_ms, _)| timer_ms)
    }

    fn set_timer(&mut self, id: QueueId, timer_ms: Option<u64>) {
        let Some(resident) = self.live.get_mut(&id) else { return };
        if resident.timer_ms != timer_ms {
            mem::replace(&mut resident.timer_ms, timer_ms)
                .inspect(|&old| _ = self.timers.remove(&(old, id)));
            self.timers.extend(timer_ms.map(|timer_ms| (timer_ms, id)));
        }
    }
}

impl Shard {
    /// Takes a queue in or lets it go, as the tables say.
    pub(crate) fn place(&mut self, id: QueueId) {
        self.replays.remove(id);
        let entry = self.tables.queues.get(id).filter(|entry| self.is_home_of(entry));
        match (self.homes.live.get(&id), entry) {
            (Some(resident), entry)
                if entry.is_none_or(|entry| entry.epoch != resident.queue.epoch) =>
            {
                self.homes.departing.insert(id);
            }
            (None, Some(entry)) if self.is_new(entry) => {
                self.homes.insert(id, Queue::new(entry, self.now))
            }
            (None, Some(_)) => self.gather_for(id),
            _ => {}
        }
    }

    /// A volume from a backup can be the home of a queue that it knows nothing of.
    fn is_new(&self, entry: &QueueEntry) -> bool {
        (entry.owner.is_some() || self.registry.is_founding(entry.id))
            && self.tables.checkpoints.get(entry.id).is_none()
            && self.tables.router.edges_into(Node::Queue(entry.id), None).next().is_none()
    }

    /// The consumers of a shard are out of reach.
    pub(crate) fn cut_off(&mut self, ordinal: u32) {
        self.homes.asks.retain(|parked| parked.from != ordinal);
        let affected = self.homes.live.iter_mut().filter_map(|(&id, resident)| {
            resident.letters.forget(ordinal);
            resident.queue.cut_off(ordinal, self.now).then_some(id)
        });
        affected.collect::<Vec<_>>().into_iter().for_each(|id| _ = self.homes.touch(id));
    }

    /// Runs `act` on a queue, and sends what it delivers. Also gives whether it has more to do.
    pub(crate) fn with_queue<T>(
        &mut self,
        id: QueueId,
        act: impl FnOnce(&mut Queue, &mut Context<'_>) -> T,
    ) -> (T, bool) {
        let queue = &mut self.homes.live.get_mut(&id).expect("the queue is live").queue;
        let mut cx = Context {
            log: &mut self.log,
            tables: &self.tables,
            clocks: &self.clocks,
            dialect: &*self.dialect,
            config: &self.config,
            now: self.now,
            counters: &mut self.counters,
            deliveries: BTreeMap::new(),
            awaits_checkpoint: false,
            budget: BUDGET,
            is_cut_short: false,
        };
        let result = (act(queue, &mut cx), cx.has_more());
        let (epoch, awaits_checkpoint) = (queue.epoch, cx.awaits_checkpoint);
        for (consumer, runs) in cx.deliveries {
            let deliver = Deliver { queue: id.0, epoch, consumer: consumer.id, runs, last: false };
            self.post(id, consumer.ordinal, Kind::Deliver(deliver), awaits_checkpoint);
        }
        result
    }

    pub(crate) fn wake_queues(&mut self) {
        self.send_mail();
        self.clocks.slowest_peer_ms =
            self.peers.greeted().fold(0, |ms, peer| ms.max(-peer.skew_ms));
        let homes = &mut self.homes;
        while let Some(&(_, id)) =
            homes.timers.first().filter(|(timer_ms, _)| *timer_ms <= self.now.steady_ms)
        {
            homes.set_timer(id, None);
            homes.touch(id);
        }
        for id in mem::take(&mut homes.unfinished).into_iter().chain(mem::take(&mut homes.stalled))
        {
            homes.touch(id);
        }
    }

    pub(crate) fn run_queues(&mut self) {
        for id in mem::take(&mut self.homes.due) {
            let Some(resident) = self.homes.live.get_mut(&id) else { continue };
            resident.is_due = false;
            if self.may_dispatch(id) {
                self.run_queue(id);
            } else {
                self.homes.stalled.insert(id);
            }
        }
    }

    fn run_queue(&mut self, id: QueueId) {
        if self.with_queue(id, |queue, cx| queue.work(cx)).1 {
            self.homes.unfinished.push(id);
        }
        self.dead_letter(id);
        if self.lapse_if_due(id) {
            return;
        }
        let queue = &self.homes.live[&id].queue;
        // Our own records come before our checkpoints wherever those go.
        let is_final = |record: &Position| record.origin == self.origin || self.is_durable(*record);
        let settled: Vec<_> = queue.provisional_records().filter(is_final).collect();
        let queue = &mut self.homes.live.get_mut(&id).expect("looked up above").queue;
        settled.into_iter().for_each(|record| queue.confirm_settlement(record));
        if !queue.dying.is_empty() || queue.provisional_records().next().is_some() {
            self.homes.stalled.insert(id);
        }
        let timer_ms = queue.deadline(self.now);
        self.homes.set_timer(id, timer_ms);
    }

    /// False while messages could still join the queue out of order.
    pub(crate) fn may_dispatch(&self, id: QueueId) -> bool {
        self.homes.live.get(&id).is_some_and(|resident| resident.queue.leavers.is_empty())
            && !self.homes.departing.contains(&id)
            && !self.replays.may_add_to(id)
    }
}
