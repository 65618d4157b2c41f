//! What the writer of each origin had applied, at the points in its log where that matters.

use std::{collections::BTreeMap, sync::Arc};

use topicmesh_log::Origin;
use topicmesh_proto::records::{self, SavedWriter, Seen, Started};

use crate::{Position, position::Vector};

#[derive(Debug, Default)]
pub(crate) struct Writers(BTreeMap<Origin, Writer>);

#[derive(Debug, Default)]
pub(crate) struct Writer {
    pub volume: u64,
    /// As of its last `Seen`.
    pub seen: Arc<Vector>,
    /// How far it has routed for the queues whose checkpoint is its own.
    pub frontier: Arc<Vector>,
    /// Some of its records are lost, so its later checkpoints cannot be trusted.
    pub has_lost_records: bool,
    /// What it had applied from each of these offsets on, noted where that included an unbind.
    seen_from: BTreeMap<u64, Arc<Vector>>,
    /// The record that said that the origin will never grow again.
    retired: Option<Position>,
}

impl Writers {
    pub fn get(&self, origin: Origin) -> Option<&Writer> {
        self.0.get(&origin)
    }

    pub fn entry(&mut self, origin: Origin) -> &mut Writer {
        self.0.entry(origin).or_default()
    }

    /// The origins of a volume that nobody has retired yet.
    pub fn open_origins(&self, volume: u64) -> impl Iterator<Item = Origin> {
        let open = move |writer: &Writer| writer.volume == volume && writer.retired.is_none();
        self.0.iter().filter(move |(_, writer)| open(writer)).map(|(&origin, _)| origin)
    }

    /// Whether the volume has ever served.
    pub fn has_volume(&self, volume: u64) -> bool {
        self.0.values().any(|writer| writer.volume == volume)
    }

    pub fn started(&mut self, position: Position, started: &Started) {
        self.entry(position.origin).volume = started.volume;
        for &origin in &started.retired {
            self.entry(Origin(origin)).retired = Some(position);
        }
    }

    pub fn seen(&mut self, position: Position, seen: &Seen) {
        let writer = self.entry(position.origin);
        let vector = Arc::make_mut(&mut writer.seen);
        vector.merge(&seen.applied);
        vector.raise(position.origin, position.offset);
        if seen.unbinds {
            writer.seen_from.insert(position.offset, writer.seen.clone());
        }
    }

    /// Whether the writer of `message` had applied an unbind, or a witnessed record, by then.
    pub fn had_seen(&self, message: Position, record: Position) -> bool {
        if message.origin == record.origin {
            return record.offset < message.offset;
        }
        let seen = self
            .get(message.origin)
            .and_then(|writer| writer.seen_from.range(..message.offset).next_back());
        seen.is_some_and(|(_, seen)| seen.contains(record))
    }

    /// Whether another origin has said that it applied the record.
    pub fn has_witness(&self, record: Position) -> bool {
        self.0
            .iter()
            .any(|(&origin, writer)| origin != record.origin && writer.seen.contains(record))
    }

    /// Forgets what only messages below `floor` could ask for, and retired writers.
    pub fn prune(&mut self, floor: &Vector, horizon: &Vector, in_use: impl Fn(Origin) -> bool) {
        self.0.retain(|&origin, writer| {
            if let Some((&current, _)) = writer.seen_from.range(..floor.end(origin)).next_back() {
                writer.seen_from = writer.seen_from.split_off(&current);
            }
            in_use(origin) || !writer.retired.is_some_and(|retired| horizon.contains(retired))
        });
    }

    pub fn save(&self) -> Vec<SavedWriter> {
        let vector = |(&offset, seen): (&u64, &Arc<Vector>)| {
            (offset, records::Vector { ends: seen.to_proto() })
        };
        let save = |(origin, writer): (&Origin, &Writer)| SavedWriter {
            origin: origin.0,
            volume: writer.volume,
            seen: writer.seen.to_proto(),
            frontier: writer.frontier.to_proto(),
            unbinds: writer.seen_from.iter().map(vector).collect(),
            frozen: writer.has_lost_records,
            retired: writer.retired.map(Into::into),
        };
        self.0.iter().map(save).collect()
    }

    pub fn restore(saved: Vec<SavedWriter>) -> Self {
        let vector = |ends: &[records::Position]| Arc::new(Vector::from_proto(ends));
        let restore = |saved: SavedWriter| {
            let writer = Writer {
                volume: saved.volume,
                seen: vector(&saved.seen),
                frontier: vector(&saved.frontier),
                has_lost_records: saved.frozen,
                seen_from: saved
                    .unbinds
                    .iter()
                    .map(|(&offset, seen)| (offset, vector(&seen.ends)))
                    .collect(),
                retired: saved.retired.map(Into::into),
            };
            (Origin(saved.origin), writer)
        };
        Self(saved.into_iter().map(restore).collect())
    }
}
