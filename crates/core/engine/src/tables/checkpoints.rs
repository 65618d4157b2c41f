//! The best known checkpoint of each queue.
//!
//! Any checkpoint is safe to resume from: what lies below its frontier and is not pending has been
//! settled by somebody. The order among them only decides how much is delivered twice.
//!
//! "Settled" may mean added or moved, by a record of another origin that has not arrived here. So
//! a new home's checkpoint counts only once this shard has applied all that its writer had.
//!
//! Nor does it count before its writer has applied all that was stable here. A shard from a backup
//! may know nothing of a binding that this one has used and forgotten, and cannot route by again.

use std::{collections::BTreeMap, sync::Arc};

use topicmesh_log::Origin;
use topicmesh_proto::records::{Checkpoint, QueueState, SavedCheckpoint, SavedPrior};

use crate::{
    Position, QueueId,
    position::{Malformed, PositionSet, Vector},
    writers::Writers,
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
    /// With a window or a handover: the pending messages that may have been sent.
    pub sent: PositionSet,
    /// How many more of each origin may have been, past the frontier. `None` if that is not known.
    pub window: Option<u64>,
    /// The frontier at which the home let go in good order.
    pub handover: Option<Arc<Vector>>,
    prior: Option<Box<Prior>>,
}

/// The checkpoint that still counts, in place of a later one that came early or knew too little.
#[derive(Debug)]
pub(crate) struct Prior {
    /// The later one's record, and what its writer had applied.
    replaced_at: Position,
    needs: Arc<Vector>,
    /// What its writer had yet to apply, of all that was stable.
    unknown: Vector,
    pub frontier: Arc<Vector>,
    pub pending: PositionSet,
}

impl Saved {
    /// How far messages have been routed into `pending`.
    pub fn frontier(&self, writers: &Writers) -> Arc<Vector> {
        match &self.handover {
            Some(frontier) => frontier.clone(),
            None => {
                writers.get(self.origin).map(|writer| writer.frontier.clone()).unwrap_or_default()
            }
        }
    }

    /// The earlier checkpoint, if a resume must start from that.
    pub fn prior(&self, writers: &Writers, applied: &Vector) -> Option<&Prior> {
        self.prior
            .as_deref()
            .filter(|prior| !applied.covers(&prior.needs.0) || self.is_behind(writers))
    }

    fn is_behind(&self, writers: &Writers) -> bool {
        self.prior.as_ref().is_some_and(|prior| !self.frontier(writers).covers(&prior.unknown.0))
    }

    /// The messages that a resume may need.
    pub fn kept(&self) -> impl Iterator<Item = &PositionSet> {
        [&self.pending].into_iter().chain(self.prior.as_ref().map(|prior| &prior.pending))
    }

    /// Where a resume may have to route from.
    pub fn kept_from(&self, writers: &Writers) -> Arc<Vector> {
        let mut frontier = self.frontier(writers);
        if let Some(prior) = &self.prior {
            Arc::make_mut(&mut frontier).lower_to(&prior.frontier);
        }
        frontier
    }
}

impl Prior {
    fn save(&self) -> SavedPrior {
        SavedPrior {
            replaced_at: Some(self.replaced_at.into()),
            needs: self.needs.to_proto(),
            unknown: self.unknown.to_proto(),
            frontier: self.frontier.to_proto(),
            pending: self.pending.to_proto(),
        }
    }

    fn restore(saved: SavedPrior) -> Result<Self, Malformed> {
        Ok(Self {
            replaced_at: saved.replaced_at.ok_or(Malformed)?.into(),
            needs: Arc::new(Vector::from_proto(&saved.needs)),
            unknown: Vector::from_proto(&saved.unknown),
            frontier: Arc::new(Vector::from_proto(&saved.frontier)),
            pending: PositionSet::from_proto(&saved.pending)?,
        })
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

    pub fn apply(
        &mut self,
        record: Position,
        checkpoint: Checkpoint,
        writers: &Writers,
        applied: &Vector,
        stable: &Vector,
    ) -> Result<(), Malformed> {
        let (queue, origin) = (QueueId(checkpoint.queue), record.origin);
        let seen = writers.get(origin).map(|writer| writer.seen.clone()).unwrap_or_default();
        let Some(old) = self.store(origin, &seen, checkpoint)? else { return Ok(()) };
        if !(applied.covers(&seen.0) && seen.covers(&stable.0)) {
            let mut unknown = stable.clone();
            unknown.0.retain(|&origin, end| *end > seen.end(origin));
            let (frontier, pending) = match old.prior {
                Some(prior) => (prior.frontier, prior.pending),
                None => (old.frontier(writers), old.pending),
            };
            let prior = Prior { replaced_at: record, needs: seen, unknown, frontier, pending };
            self.0.get_mut(&queue).expect("just stored").prior = Some(Box::new(prior));
        }
        Ok(())
    }

    /// Once a checkpoint is `stable`, the records that it needs are here, or are lost everywhere.
    pub fn drop_priors(&mut self, writers: &Writers, applied: &Vector, stable: &Vector) {
        for saved in self.0.values_mut().filter(|saved| !saved.is_behind(writers)) {
            saved.prior.take_if(|prior| {
                applied.covers(&prior.needs.0) || stable.contains(prior.replaced_at)
            });
        }
    }

    /// Gives the checkpoint that a full one has replaced.
    fn store(
        &mut self,
        origin: Origin,
        seen: &Arc<Vector>,
        checkpoint: Checkpoint,
    ) -> Result<Option<Saved>, Malformed> {
        let Checkpoint { epoch, sequence, window, .. } = checkpoint;
        let queue = QueueId(checkpoint.queue);
        let added = PositionSet::from_proto(&checkpoint.added)?;
        let sent = PositionSet::from_proto(&checkpoint.sent)?;
        let state = checkpoint.state.unwrap_or_default();
        let mut highest_sequence = sequence;
        if let Some(best) = self.0.get_mut(&queue) {
            if best.epoch == epoch {
                highest_sequence = best.highest_sequence.max(sequence);
                best.highest_sequence = highest_sequence;
            }
            if (epoch, sequence, origin) <= (best.epoch, best.sequence, best.origin) {
                return Ok(None);
            }
            if !checkpoint.full && (best.epoch, best.origin) == (epoch, origin) {
                let removed = PositionSet::from_proto(&checkpoint.removed)?;
                best.sent.remove_all(&PositionSet::from_proto(&checkpoint.unsent)?);
                for (set, added) in [(&mut best.pending, &added), (&mut best.sent, &sent)] {
                    set.remove_all(&removed);
                    set.add_all(added);
                }
                // Changes to a set that is not known leave it unknown.
                best.window = best.window.and(window);
                (best.sequence, best.state) = (sequence, state);
                return Ok(None);
            }
        }
        if checkpoint.full {
            let handover = checkpoint.last.then(|| seen.clone());
            let saved = Saved {
                epoch,
                origin,
                sequence,
                highest_sequence,
                pending: added,
                state,
                sent,
                window,
                handover,
                prior: None,
            };
            return Ok(self.0.insert(queue, saved));
        }
        Ok(None)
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
                    sent: saved.sent.to_proto(),
                    window: saved.window,
                    unsent: Vec::new(),
                }),
                origin: saved.origin.0,
                highest_sequence: saved.highest_sequence,
                frontier: handover.map(|frontier| frontier.to_proto()).unwrap_or_default(),
                prior: saved.prior.as_deref().map(Prior::save),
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
            checkpoints.store(Origin(saved.origin), &frontiers[index], checkpoint)?;
            let stored = checkpoints.0.get_mut(&queue).ok_or(Malformed)?;
            stored.highest_sequence = saved.highest_sequence;
            stored.prior = saved.prior.map(Prior::restore).transpose()?.map(Box::new);
        }
        Ok(checkpoints)
    }
}

#[cfg(test)]
mod tests {
    use topicmesh_proto::records::Seen;

    use super::*;

    #[test]
    fn a_checkpoint_that_overtakes_the_old_homes_last_records_does_not_count_until_they_come() {
        let at = |origin, offset| Position { origin: Origin(origin), offset };
        let full = |epoch, pending: &PositionSet| Checkpoint {
            queue: 7,
            epoch,
            full: true,
            added: pending.to_proto(),
            ..Checkpoint::default()
        };
        let message: PositionSet = [at(1, 0).span()].into_iter().collect();
        let (mut checkpoints, mut writers) = (Checkpoints::default(), Writers::default());
        let mut applied = Vector([(Origin(1), 2)].into());
        checkpoints
            .apply(at(1, 1), full(1, &message), &writers, &applied, &Vector::default())
            .unwrap();

        // The old home went on to dead_letter the message, and only the new one has heard of that.
        writers.seen(at(2, 0), &Seen { applied: vec![at(1, 5).into()], ..Seen::default() });
        checkpoints
            .apply(
                at(2, 1),
                full(2, &PositionSet::default()),
                &writers,
                &applied,
                &Vector::default(),
            )
            .unwrap();
        let mut checkpoints = Checkpoints::restore(checkpoints.save()).unwrap();
        let mut kept = |applied: &Vector| {
            checkpoints.drop_priors(&writers, applied, &Vector::default());
            checkpoints.0[&QueueId(7)].prior.as_ref().map(|prior| prior.pending.clone())
        };
        assert_eq!(kept(&applied), Some(message));
        applied.raise(Origin(1), 5);
        assert_eq!(kept(&applied), None);
    }
}
