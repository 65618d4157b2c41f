//! Which queues have work to do, and what the others are waiting for.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use crate::{Now, QueueId};
use topicmesh_log::ReadId;

/// What a queue cannot go on without. Each has a signal, on which the queues that wait for it run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Awaited {
    /// The next turn, since it has used up its budget.
    Turn,
    /// Room to write its dead letters, in memory or on the disks of enough members.
    Room,
    /// This read from the disk.
    Read(ReadId),
    /// Enough copies of another shard's record that has settled some of its messages.
    Copies,
}

#[derive(Default)]
pub(super) struct Agenda {
    waiting: BTreeMap<Awaited, BTreeSet<QueueId>>,
    timers: BTreeSet<(u64, QueueId)>,
}

impl Agenda {
    pub fn wait(&mut self, id: QueueId, awaited: Awaited) {
        self.waiting.entry(awaited).or_default().insert(id);
    }

    pub fn is_awaited(&self, awaited: Awaited) -> bool {
        self.waiting.contains_key(&awaited)
    }

    pub fn take(&mut self, awaited: Awaited) -> BTreeSet<QueueId> {
        self.waiting.remove(&awaited).unwrap_or_default()
    }

    /// Changes a queue's `timer`.
    pub fn set_timer(&mut self, id: QueueId, timer: &mut Option<u64>, at_ms: Option<u64>) {
        if *timer != at_ms {
            mem::replace(timer, at_ms).inspect(|&old_ms| _ = self.timers.remove(&(old_ms, id)));
            self.timers.extend(at_ms.map(|at_ms| (at_ms, id)));
        }
    }

    pub fn deadline(&self) -> Option<u64> {
        self.timers.first().map(|&(at_ms, _)| at_ms)
    }

    /// A queue whose timer has run out, until that is set again.
    pub fn overdue(&self, now: Now) -> Option<QueueId> {
        self.timers.first().filter(|(at_ms, _)| *at_ms <= now.steady_ms).map(|&(_, id)| id)
    }
}
