//! The last checkpoint of each queue.
//!
//! A queue gets a new home only once the old one's origin is closed and applied, so its checkpoints
//! come in one order on every shard. What lies below a frontier and is not pending has been settled.

use std::{collections::BTreeMap, sync::Arc};

use topicmesh_log::Origin;
use topicmesh_proto::records::{self, Checkpoint, QueueState, SavedCheckpoint};

use crate::{
    QueueId,
    position::{Malformed, PositionSet, Vector},
    writers::Writers,
};
use crate::{marks::Marks, priorities::Priorities, record::flags};
use std::{collections::BTreeSet, ops::Bound};

#[derive(Debug, Default)]
pub(crate) struct Checkpoints {
    all: BTreeMap<QueueId, Box<Saved>>,
    /// The queues that go by the frontier of an origin, and under `None` those that have their own.
    by_origin: BTreeSet<(Option<Origin>, QueueId)>,
    /// The sum of [`Saved::memory_bytes`].
    backlog_bytes: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Saved {
    pub origin: Origin,
    pub pending: PositionSet,
    pub priorities: Priorities,
    pub marks: Marks,
    pub state: QueueState,
    /// The pending messages that may have been sent.
    pub sent: PositionSet,
    /// How many more of each origin may have been, past the frontier. `None` if that is not known.
    pub window: Option<u64>,
    /// The frontier at which the home let go, or the queue began. Otherwise it is the origin's.
    pub handover: Option<Arc<Vector>>,
}

impl Saved {
    /// About what the backlog takes in memory. A queue's home has the pending set four times, and
    /// any shard may become that.
    fn memory_bytes(&self) -> u64 {
        let sets_bytes = 4 * self.pending.memory_bytes() + 2 * self.marks.delayed.memory_bytes();
        sets_bytes + self.state.timetable_bytes
    }

    /// How far messages have been routed into `pending`.
    pub fn frontier(&self, writers: &Writers) -> Arc<Vector> {
        let of_origin = || writers.get(self.origin).map(|writer| writer.frontier.clone());
        self.handover.clone().or_else(of_origin).unwrap_or_default()
    }

    /// Of the batches that its messages are in.
    pub fn flags(&self) -> u8 {
        self.state.flags.map_or(flags::TTL | flags::GROUPS, |flags| flags as u8)
    }

    /// Whether a checkpoint of this origin can be a change to this one.
    pub fn follows(&self, origin: Origin) -> bool {
        self.followed() == Some(origin)
    }

    fn followed(&self) -> Option<Origin> {
        self.handover.is_none().then_some(self.origin)
    }
}

impl Checkpoints {
    pub fn get(&self, queue: QueueId) -> Option<&Saved> {
        self.all.get(&queue).map(Box::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = (QueueId, &Saved)> {
        self.all.iter().map(|(&queue, saved)| (queue, &**saved))
    }

    /// For a new queue, which nothing below `frontier` can reach.
    pub fn begin(&mut self, queue: QueueId, frontier: Arc<Vector>) {
        let state = QueueState { flags: Some(0), ..QueueState::default() };
        self.put(
            queue,
            Saved { state, window: Some(0), handover: Some(frontier), ..Saved::default() },
        );
    }

    pub fn remove(&mut self, queue: QueueId) {
        let Some(saved) = self.all.remove(&queue) else { return };
        self.by_origin.remove(&(saved.followed(), queue));
        self.backlog_bytes -= saved.memory_bytes();
    }

    /// About what the backlogs take in memory.
    #[inline]
    pub fn backlog_bytes(&self) -> u64 {
        self.backlog_bytes
    }

    /// Whether any checkpoint goes by this origin's frontier.
    pub fn is_followed(&self, origin: Origin) -> bool {
        self.going_by(Some(origin)).next().is_some()
    }

    /// The frontiers of the queues that have their own. Many may be the same.
    pub fn handovers(&self) -> impl Iterator<Item = &Arc<Vector>> {
        self.going_by(None).filter_map(|queue| self.all[&queue].handover.as_ref())
    }

    /// The origins whose frontier some checkpoint goes by.
    pub fn followed(&self) -> impl Iterator<Item = Origin> {
        let after = |origin: Option<Origin>| {
            self.by_origin
                .range((Bound::Excluded((origin, QueueId(u64::MAX))), Bound::Unbounded))
                .next()?
                .0
        };
        std::iter::successors(after(None), move |&origin| after(Some(origin)))
    }

    fn going_by(&self, origin: Option<Origin>) -> impl Iterator<Item = QueueId> {
        self.by_origin.range((origin, QueueId(0))..=(origin, QueueId(u64::MAX))).map(|it| it.1)
    }

    fn put(&mut self, queue: QueueId, saved: Saved) {
        self.remove(queue);
        self.by_origin.insert((saved.followed(), queue));
        self.backlog_bytes += saved.memory_bytes();
        self.all.insert(queue, Box::new(saved));
    }

    /// Later checkpoints may have been lost, so anything may have been sent.
    pub fn forget_windows(&mut self) {
        self.all.values_mut().for_each(|saved| saved.window = None);
    }

    /// `seen` is what the checkpoint's writer had applied.
    pub fn apply(
        &mut self,
        origin: Origin,
        seen: &Arc<Vector>,
        checkpoint: Checkpoint,
    ) -> Result<(), Malformed> {
        let Checkpoint { queue, window, last, .. } = checkpoint;
        let added = PositionSet::from_proto(&checkpoint.added)?;
        let sent = PositionSet::from_proto(&checkpoint.sent)?;
        let state = checkpoint.state.unwrap_or_default();
        if checkpoint.full {
            let handover = last.then(|| seen.clone());
            let mut priorities = Priorities::default();
            priorities.add_news(&checkpoint.priorities)?;
            let mut marks = Marks::default();
            marks.apply(&checkpoint.marks)?;
            let saved =
                Saved { origin, pending: added, priorities, marks, state, sent, window, handover };
            self.put(QueueId(queue), saved);
        } else if let Some(saved) =
            self.all.get_mut(&QueueId(queue)).filter(|it| it.follows(origin))
        {
            let removed = PositionSet::from_proto(&checkpoint.removed)?;
            saved.sent.remove_all(&PositionSet::from_proto(&checkpoint.unsent)?);
            let before_bytes = saved.memory_bytes();
            for (set, added) in [(&mut saved.pending, &added), (&mut saved.sent, &sent)] {
                set.remove_all(&removed);
                set.add_all(added);
            }
            saved.marks.apply(&checkpoint.marks)?;
            saved.priorities.remove_all(&removed);
            saved.priorities.add_news(&checkpoint.priorities)?;
            (saved.window, saved.state) = (window, state);
            self.backlog_bytes = self.backlog_bytes + saved.memory_bytes() - before_bytes;
        }
        Ok(())
    }

    /// Also gives the frontiers that the checkpoints refer to.
    pub fn save(&self) -> (Vec<SavedCheckpoint>, Vec<records::Vector>) {
        let (mut frontiers, mut indexes) = (Vec::new(), BTreeMap::new());
        let save = |(queue, saved): (QueueId, &Saved)| SavedCheckpoint {
            checkpoint: Some(Checkpoint {
                queue: queue.0,
                full: true,
                added: saved.pending.to_proto(),
                state: Some(saved.state.clone()),
                last: saved.handover.is_some(),
                sent: saved.sent.to_proto(),
                window: saved.window,
                priorities: saved.priorities.news_to(&Priorities::default()),
                marks: saved.marks.save(),
                ..Checkpoint::default()
            }),
            origin: saved.origin.0,
            frontier: saved.handover.as_ref().map_or(0, |frontier| {
                *indexes.entry(Arc::as_ptr(frontier)).or_insert_with(|| {
                    frontiers.push(records::Vector { ends: frontier.to_proto() });
                    frontiers.len() as u32 - 1
                })
            }),
        };
        (self.iter().map(save).collect(), frontiers)
    }

    pub fn restore(
        saved: Vec<SavedCheckpoint>,
        frontiers: &[records::Vector],
    ) -> Result<Self, Malformed> {
        let frontiers: Vec<_> =
            frontiers.iter().map(|it| Arc::new(Vector::from_proto(&it.ends))).collect();
        let (mut checkpoints, none) = (Self::default(), Arc::default());
        for SavedCheckpoint { checkpoint, origin, frontier } in saved {
            let frontier = frontiers.get(frontier as usize).unwrap_or(&none);
            checkpoints.apply(Origin(origin), frontier, checkpoint.ok_or(Malformed)?)?;
        }
        Ok(checkpoints)
    }
}
