//! The queues that live on this shard: running them, and sending what they deliver.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use topicmesh_proto::peer::{Deliver, peer_message::Kind};

use super::{
    agenda::{Agenda, Awaited},
    outgoing::Outgoing,
};
use crate::{
    Now, QueueId,
    base::Base,
    queue::{BUDGET, Context, Queue},
    store::Reads,
};

#[derive(Default)]
pub(super) struct Residents {
    live: BTreeMap<QueueId, Box<Resident>>,
    /// They are to run in this turn.
    due: Vec<QueueId>,
    /// They may differ from their checkpoint.
    changed: Vec<QueueId>,
    /// Their last checkpoint is to be written.
    departing: BTreeSet<QueueId>,
    agenda: Agenda,
    pub outgoing: Outgoing,
    /// When the next round of checkpoints is due.
    pub checkpoint_ms: u64,
}

struct Resident {
    queue: Queue,
    is_due: bool,
    is_changed: bool,
    timer_ms: Option<u64>,
}

impl Residents {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    pub fn get(&self, id: QueueId) -> Option<&Queue> {
        self.live.get(&id).map(|resident| &resident.queue)
    }

    /// For a change that gives the queue nothing to do.
    pub fn get_mut(&mut self, id: QueueId) -> Option<&mut Queue> {
        self.live.get_mut(&id).map(|resident| &mut resident.queue)
    }

    pub fn iter(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.live.iter().map(|(&id, resident)| (id, &resident.queue))
    }

    /// Those that may differ from their checkpoint.
    pub fn changed(&self) -> impl Iterator<Item = &Queue> {
        self.changed.iter().filter_map(|&id| self.get(id))
    }

    pub fn insert(&mut self, id: QueueId, queue: Queue) {
        let resident = Resident { queue, is_due: false, is_changed: false, timer_ms: None };
        assert!(self.live.insert(id, Box::new(resident)).is_none(), "a queue lives here twice");
        self.touch(id);
    }

    pub fn remove(&mut self, id: QueueId) {
        self.set_timer(id, None);
        self.live.remove(&id);
        self.departing.remove(&id);
        self.outgoing.forget_queue(id);
    }

    /// Gives a queue, and has it run in this turn.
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

    pub fn touch_all(&mut self) {
        self.live.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| _ = self.touch(id));
    }

    pub fn wait(&mut self, id: QueueId, awaited: Awaited) {
        self.agenda.wait(id, awaited);
    }

    pub fn signal(&mut self, awaited: Awaited) {
        self.agenda.take(awaited).into_iter().for_each(|id| _ = self.touch(id));
    }

    pub fn set_timer(&mut self, id: QueueId, at_ms: Option<u64>) {
        if let Some(resident) = self.live.get_mut(&id) {
            self.agenda.set_timer(id, &mut resident.timer_ms, at_ms);
        }
    }

    pub fn deadline(&self) -> Option<u64> {
        self.agenda.deadline()
    }

    pub fn has_work(&self) -> bool {
        !self.due.is_empty() || self.agenda.is_awaited(Awaited::Turn)
    }

    pub fn begin_turn(&mut self, now: Now) {
        while let Some(id) = self.agenda.overdue(now) {
            self.set_timer(id, None);
            self.touch(id);
        }
        self.signal(Awaited::Turn);
    }

    /// Those that are to run in this turn, and of which something is true.
    pub fn due_where(&self, holds: impl Fn(&Queue) -> bool) -> Vec<QueueId> {
        self.due.iter().copied().filter(|&id| self.get(id).is_some_and(&holds)).collect()
    }

    /// Each must be [begun](Self::begin_run).
    pub fn take_due(&mut self) -> Vec<QueueId> {
        mem::take(&mut self.due)
    }

    /// Gives whether the queue may run now.
    pub fn begin_run(&mut self, id: QueueId) -> bool {
        let Some(resident) = self.live.get_mut(&id) else { return false };
        resident.is_due = false;
        self.may_dispatch(id)
    }

    /// False while messages could still join the queue out of order.
    pub fn may_dispatch(&self, id: QueueId) -> bool {
        self.get(id).is_some_and(|queue| !queue.is_detaching()) && !self.is_departing(id)
    }

    /// Has a queue do its work, and gives whether it is up to date.
    pub fn catch_up(&mut self, id: QueueId, base: &mut Base) -> bool {
        self.may_dispatch(id) && self.act(id, base, |queue, cx| queue.catch_up(cx)).0
    }

    /// As [`catch_up`](Self::catch_up), as far as it can without the disk.
    pub fn catch_up_in_memory(&mut self, id: QueueId, base: &mut Base) -> bool {
        self.may_dispatch(id) && !self.act(id, base, |queue, cx| queue.catch_up(cx)).1
    }

    /// Runs `act` on a live queue, and sends what it delivers. Also gives whether it has more to do
    /// at once. If it has had to do without a read, it runs again after that.
    pub fn act<T>(
        &mut self,
        id: QueueId,
        base: &mut Base,
        act: impl FnOnce(&mut Queue, &mut Context<'_>) -> T,
    ) -> (T, bool) {
        let resident = self.live.get_mut(&id).expect("the queue is live");
        let Reads { log, tables, clocks, dialect } = base.store.reads();
        log.take_missed();
        let mut cx = Context {
            log,
            tables,
            clocks,
            dialect,
            config: &base.config,
            now: base.now,
            counters: base.outbox.count(),
            deliveries: BTreeMap::new(),
            awaits_checkpoint: false,
            budget: BUDGET,
            is_cut_short: false,
        };
        let result = (act(&mut resident.queue, &mut cx), cx.has_more());
        let Context { log, deliveries, awaits_checkpoint, .. } = cx;
        log.take_missed().inspect(|&read| self.agenda.wait(id, Awaited::Read(read)));
        if !mem::replace(&mut resident.is_changed, true) {
            self.changed.push(id);
        }
        if resident.queue.wants_checkpoint() {
            self.outgoing.hurry();
        }
        for (to, runs) in deliveries {
            let (queue, epoch) = (id.0, resident.queue.epoch);
            let (serving, consumer) = (base.cluster.serving(), to.id);
            let kind =
                Kind::Deliver(Deliver { queue, epoch, serving, consumer, runs, last: false });
            match awaits_checkpoint {
                true => self.outgoing.hold(id, to.ordinal, kind),
                false => self.outgoing.send(id, to.ordinal, kind, &mut base.outbox),
            }
        }
        result
    }

    /// The consumers of a shard are out of reach.
    pub fn cut_off(&mut self, ordinal: u32, now: Now) {
        self.outgoing.forget_shard(ordinal);
        let live = self.live.iter_mut();
        let affected = live.filter_map(|(&id, it)| it.queue.cut_off(ordinal, now).then_some(id));
        affected.collect::<Vec<_>>().into_iter().for_each(|id| _ = self.touch(id));
    }

    pub fn depart_all(&mut self) {
        self.departing.extend(self.live.keys());
    }

    pub fn is_departing(&self, id: QueueId) -> bool {
        self.departing.contains(&id)
    }

    pub fn departing(&self) -> &BTreeSet<QueueId> {
        &self.departing
    }

    /// Those that may differ from their checkpoint, and are staying.
    pub fn take_changed(&mut self) -> Vec<QueueId> {
        let mut changed = mem::take(&mut self.changed);
        changed.retain(|id| {
            let was_changed = self.live.get_mut(id).is_some_and(|it| mem::take(&mut it.is_changed));
            was_changed && !self.departing.contains(id)
        });
        changed
    }
}
