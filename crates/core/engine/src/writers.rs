//! What the writer of each origin had applied, for as long as a checkpoint may need to know.

use std::{collections::BTreeMap, sync::Arc};

use topicmesh_log::Origin;
use topicmesh_proto::records::{self, SavedWriter};

use crate::{Position, position::Vector};

#[derive(Debug, Default)]
pub(crate) struct Writers(BTreeMap<Origin, Writer>);

#[derive(Debug, Default)]
pub(crate) struct Writer {
    pub ordinal: u32,
    /// As of its last batch.
    pub seen: Arc<Vector>,
    /// How far it has routed for the queues whose checkpoint is its own.
    pub frontier: Arc<Vector>,
    /// Some of its records are lost, so its later checkpoints cannot be trusted.
    pub has_lost_records: bool,
    /// Its shard has begun another origin.
    is_retired: bool,
}

impl Writers {
    pub fn get(&self, origin: Origin) -> Option<&Writer> {
        self.0.get(&origin)
    }

    pub fn entry(&mut self, origin: Origin) -> &mut Writer {
        self.0.entry(origin).or_default()
    }

    /// Notes the preface of the batch that starts at `first`.
    pub fn begin_batch(&mut self, first: Position, after: &[records::Position]) {
        let seen = Arc::make_mut(&mut self.entry(first.origin).seen);
        seen.merge(after);
        seen.raise(first.origin, first.offset);
    }

    pub fn started(&mut self, origin: Origin, ordinal: u32) {
        self.entry(origin).ordinal = ordinal;
        for (&other, writer) in self.0.iter_mut().filter(|(_, it)| it.ordinal == ordinal) {
            writer.is_retired = other != origin;
        }
    }

    /// Forgets the retired writers that are not in use.
    pub fn prune(&mut self, in_use: impl Fn(Origin) -> bool) {
        self.0.retain(|&origin, writer| !writer.is_retired || in_use(origin));
    }

    pub fn save(&self) -> Vec<SavedWriter> {
        let save = |(origin, writer): (&Origin, &Writer)| SavedWriter {
            origin: origin.0,
            ordinal: writer.ordinal,
            seen: writer.seen.to_proto(),
            frontier: writer.frontier.to_proto(),
            has_lost_records: writer.has_lost_records,
            is_retired: writer.is_retired,
        };
        self.0.iter().map(save).collect()
    }

    pub fn restore(saved: Vec<SavedWriter>) -> Self {
        let restore = |saved: SavedWriter| {
            let SavedWriter { origin, ordinal, has_lost_records, is_retired, .. } = saved;
            let [seen, frontier] =
                [saved.seen, saved.frontier].map(|ends| Arc::new(Vector::from_proto(&ends)));
            (Origin(origin), Writer { ordinal, seen, frontier, has_lost_records, is_retired })
        };
        Self(saved.into_iter().map(restore).collect())
    }
}
