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

#[derive(Debug, Default)]
pub(crate) struct Checkpoints(BTreeMap<QueueId, Saved>);

#[derive(Debug, Default)]
pub(crate) struct Saved {
    pub origin: Origin,
    pub pending: PositionSet,
    pub state: QueueState,
    /// The pending messages that may have been sent.
    pub sent: PositionSet,
    /// How many more of each origin may have been, past the frontier. `None` if that is not known.
    pub window: Option<u64>,
    /// The frontier at which the home let go, or the queue began. Otherwise it is the origin's.
    pub handover: Option<Arc<Vector>>,
}

impl Saved {
    /// How far messages have been routed into `pending`.
    pub fn frontier(&self, writers: &Writers) -> Arc<Vector> {
        let of_origin = || writers.get(self.origin).map(|writer| writer.frontier.clone());
        self.handover.clone().or_else(of_origin).unwrap_or_default()
    }

    /// Whether a checkpoint of this origin can be a change to this one.
    pub fn follows(&self, origin: Origin) -> bool {
        self.origin == origin && self.handover.is_none()
    }
}

impl Checkpoints {
    pub fn get(&self, queue: QueueId) -> Option<&Saved> {
        self.0.get(&queue)
    }

    pub fn iter(&self) -> impl Iterator<Item = (QueueId, &Saved)> {
        self.0.iter().map(|(&queue, saved)| (queue, saved))
    }

    /// For a new queue, which nothing below `frontier` can reach.
    pub fn begin(&mut self, queue: QueueId, frontier: Arc<Vector>) {
        self.0
            .insert(queue, Saved { window: Some(0), handover: Some(frontier), ..Saved::default() });
    }

    pub fn remove(&mut self, queue: QueueId) {
        self.0.remove(&queue);
    }

    /// Later checkpoints may have been lost, so anything may have been sent.
    pub fn forget_windows(&mut self) {
        self.0.values_mut().for_each(|saved| saved.window = None);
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
            let saved = Saved { origin, pending: added, state, sent, window, handover };
            self.0.insert(QueueId(queue), saved);
        } else if let Some(saved) = self.0.get_mut(&QueueId(queue)).filter(|it| it.follows(origin))
        {
            let removed = PositionSet::from_proto(&checkpoint.removed)?;
            saved.sent.remove_all(&PositionSet::from_proto(&checkpoint.unsent)?);
            for (set, added) in [(&mut saved.pending, &added), (&mut saved.sent, &sent)] {
                set.remove_all(&removed);
                set.add_all(added);
            }
            (saved.window, saved.state) = (window, state);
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
