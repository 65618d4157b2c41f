//! The replays that queues have yet to finish. The log is kept from their cursors on.

use std::collections::BTreeMap;

use topicmesh_proto::records::{self, ReplayProgress, SavedReplay};

use crate::{
    Position, QueueId,
    position::{Malformed, Vector},
};

/// Each queue's, in the order in which they were asked for.
#[derive(Debug, Default)]
pub(crate) struct Replays(BTreeMap<QueueId, Vec<Replay>>);

#[derive(Clone, Debug)]
pub(crate) struct Replay {
    /// The record that asked for it.
    pub id: Position,
    pub terms: records::Replay,
    /// How far it has been through the log.
    pub cursor: Vector,
}

impl Replay {
    pub fn progress(&self) -> ReplayProgress {
        let cursor = records::Vector { ends: self.cursor.to_proto() };
        ReplayProgress { id: Some(self.id.into()), cursor: Some(cursor) }
    }
}

impl Replays {
    pub fn of(&self, queue: QueueId) -> &[Replay] {
        self.0.get(&queue).map_or(&[], Vec::as_slice)
    }

    pub fn cursors(&self) -> impl Iterator<Item = &Vector> {
        self.0.values().flatten().map(|replay| &replay.cursor)
    }

    pub fn begin(&mut self, replay: Replay) {
        self.0.entry(QueueId(replay.terms.queue)).or_default().push(replay);
    }

    pub fn advance(&mut self, queue: QueueId, progress: &[ReplayProgress]) {
        let Some(replays) = self.0.get_mut(&queue) else { return };
        for ReplayProgress { id, cursor } in progress {
            let index = replays.iter().position(|replay| Some(replay.id.into()) == *id);
            match (index, cursor) {
                (Some(index), Some(cursor)) => replays[index].cursor.merge(&cursor.ends),
                (Some(index), None) => _ = replays.remove(index),
                (None, _) => {}
            }
        }
        if replays.is_empty() {
            self.remove_queue(queue);
        }
    }

    pub fn remove_queue(&mut self, queue: QueueId) {
        self.0.remove(&queue);
    }

    pub fn save(&self) -> Vec<SavedReplay> {
        let save = |replay: &Replay| SavedReplay {
            replay: Some(replay.terms.clone()),
            progress: Some(replay.progress()),
        };
        self.0.values().flatten().map(save).collect()
    }

    pub fn restore(saved: Vec<SavedReplay>) -> Result<Self, Malformed> {
        let mut replays = Self::default();
        for SavedReplay { replay, progress } in saved {
            let ReplayProgress { id, cursor } = progress.ok_or(Malformed)?;
            let cursor = Vector::from_proto(&cursor.ok_or(Malformed)?.ends);
            let (id, terms) = (id.ok_or(Malformed)?.into(), replay.ok_or(Malformed)?);
            replays.begin(Replay { id, terms, cursor });
        }
        Ok(replays)
    }
}
