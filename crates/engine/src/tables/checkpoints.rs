//! The best known checkpoint of each queue.
//!
//! Any checkpoint is safe to resume from: what lies below its frontier and is not pending has been
//! settled by somebody. The order among them only decides how much is delivered twice.

use std::{collections::BTreeMap, sync::Arc};

use topicmesh_log::Origin;
use topicmesh_proto::records::{Checkpoint, QueueState, SavedCheckpoint};

use crate::{
    QueueId,
    position::{Malformed, PositionSet, Vector},
    tables::Writers,
};

#[derive(Debug, Default)]
pub(crate) struct Checkpoints(BTreeMap<QueueId, Saved>);

#[derive(Debug)]
pub(crate) struct Saved {
    pub epoch: u64,
    pub origin: Origin,
    sequence: u64,
    /// Of this epoch, counting checkpoints that lost here but may have won elsewhere.
    pub highest_sequence: u64,
    pub pending: PositionSet,
    pub state: QueueState,
    pub handover: Option<Handover>,
}

/// What a home adds when it lets go in good order.
#[derive(Debug)]
pub(crate) struct Handover {
    frontier: Arc<Vector>,
    pub sent: PositionSet,
}

impl Saved {
    /// How far messages have been routed into `pending`.
    pub fn frontier(&self, writers: &Writers) -> Arc<Vector> {
        match &self.handover {
            Some(handover) => handover.frontier.clone(),
            None => {
                writers.get(self.origin).map(|writer| writer.frontier.clone()).unwrap_or_default()
            }
        }
    }
}

impl Checkpoints {
    pub fn get(&self, queue: QueueId) -> Option<&Saved> {
        self.0.get(&queue)
    }

    pub fn iter(&self) -> impl Iterator<Item = (QueueId, &Saved)> {
        self.0.iter().map(|(&queue, saved)| (queue, saved))
    }

    pub fn remove(&mut self, queue: QueueId) {
        self.0.remove(&queue);
    }

    /// `seen` is what the checkpoint's writer had applied.
    pub fn apply(
        &mut self,
        origin: Origin,
        seen: &Arc<Vector>,
        checkpoint: Checkpoint,
    ) -> Result<(), Malformed> {
        let Checkpoint { epoch, sequence, .. } = checkpoint;
        let queue = QueueId(checkpoint.queue);
        let added = PositionSet::from_proto(&checkpoint.added)?;
        let state = checkpoint.state.unwrap_or_default();
        let mut highest_sequence = sequence;
        if let Some(best) = self.0.get_mut(&queue) {
            if best.epoch == epoch {
                highest_sequence = best.highest_sequence.max(sequence);
                best.highest_sequence = highest_sequence;
            }
            if (epoch, sequence, origin) <= (best.epoch, best.sequence, best.origin) {
                return Ok(());
            }
            if !checkpoint.full && (best.epoch, best.origin) == (epoch, origin) {
                best.pending.remove_all(&PositionSet::from_proto(&checkpoint.removed)?);
                best.pending.add_all(&added);
                (best.sequence, best.state) = (sequence, state);
                return Ok(());
            }
        }
        if checkpoint.full {
            let sent = PositionSet::from_proto(&checkpoint.sent)?;
            let handover = checkpoint.last.then(|| Handover { frontier: seen.clone(), sent });
            let saved = Saved {
                epoch,
                origin,
                sequence,
                highest_sequence,
                pending: added,
                state,
                handover,
            };
            self.0.insert(queue, saved);
        }
        Ok(())
    }

    pub fn save(&self) -> Vec<SavedCheckpoint> {
        let save = |(queue, saved): (QueueId, &Saved)| {
            let handover = saved.handover.as_ref();
            SavedCheckpoint {
                checkpoint: Some(Checkpoint {
                    queue: queue.0,
                    epoch: saved.epoch,
                    sequence: saved.sequence,
                    full: true,
                    added: saved.pending.to_proto(),
                    removed: Vec::new(),
                    state: Some(saved.state.clone()),
                    last: handover.is_some(),
                    sent: handover.map(|handover| handover.sent.to_proto()).unwrap_or_default(),
                }),
                origin: saved.origin.0,
                highest_sequence: saved.highest_sequence,
                frontier: handover.map(|handover| handover.frontier.to_proto()).unwrap_or_default(),
            }
        };
        self.iter().map(save).collect()
    }

    pub fn restore(saved: Vec<SavedCheckpoint>) -> Result<Self, Malformed> {
        let mut checkpoints = Self::default();
        // Queues that were handed over together share a frontier, and then one replay.
        let mut frontiers: Vec<Arc<Vector>> = Vec::new();
        for saved in saved {
            let checkpoint = saved.checkpoint.ok_or(Malformed)?;
            let queue = QueueId(checkpoint.queue);
            let frontier = Arc::new(Vector::from_proto(&saved.frontier));
            let index =
                frontiers.iter().position(|known| *known == frontier).unwrap_or_else(|| {
                    frontiers.push(frontier);
                    frontiers.len() - 1
                });
            checkpoints.apply(Origin(saved.origin), &frontiers[index], checkpoint)?;
            checkpoints.0.get_mut(&queue).ok_or(Malformed)?.highest_sequence =
                saved.highest_sequence;
        }
        Ok(checkpoints)
    }
}
