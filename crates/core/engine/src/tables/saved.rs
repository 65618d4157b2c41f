//! The tables in a snapshot, or on their way to a shard that is rebuilding.

use std::{collections::BTreeMap, sync::Arc};

use topicmesh_proto::records::{self, SavedBinding, SavedUnbind};

use super::{Checkpoints, DeadLetters, LastValues, Tables};
use crate::{
    Position, QueueId,
    position::{Malformed, Vector},
    router::Edge,
    writers::Writers,
};

impl Tables {
    pub fn save(&self) -> records::Tables {
        let vector = |vector: &Vector| records::Vector { ends: vector.to_proto() };
        let (mut starts, mut indexes) = (Vec::new(), BTreeMap::new());
        let binding = |(&id, edge): (&Position, &Edge)| SavedBinding {
            id: Some(id.into()),
            bind: Some(edge.bind.clone()),
            start: edge.start.as_ref().map(|start| {
                *indexes.entry(Arc::as_ptr(start)).or_insert_with(|| {
                    starts.push(vector(start));
                    starts.len() as u32 - 1
                })
            }),
        };
        let bindings = self.router.edges().iter().map(binding).collect();
        let unbinds = self.router.ended().iter().flat_map(|(&binding, ends)| {
            ends.iter().map(move |&end| SavedUnbind {
                binding: Some(binding.into()),
                position: Some(end.into()),
            })
        });
        let (dead_letters, early_removals) = self.dead_letters.save();
        let (last_values, flushed_clock) = self.last_values.save();
        records::Tables {
            applied: self.applied.to_proto(),
            significant: self.significant.to_proto(),
            stable: self.stable.to_proto(),
            clock: self.clock,
            members: Some(self.members.clone()),
            held: self.held.iter().map(|(&volume, held)| (volume, vector(held))).collect(),
            writers: self.writers.save(),
            exchanges: self.exchanges.save(),
            bindings,
            starts,
            unbinds: unbinds.collect(),
            queues: self.queues.save(),
            deleted_queues: self
                .queues
                .deleted
                .iter()
                .map(|(queue, &at)| (queue.0, at.into()))
                .collect(),
            checkpoints: self.checkpoints.save(),
            dead_letters,
            early_removals,
            last_values,
            flushed_clock,
        }
    }

    pub fn restore(address: &str, saved: records::Tables) -> Result<Self, Malformed> {
        let position =
            |position: Option<records::Position>| position.map(Position::from).ok_or(Malformed);
        let mut tables = Self {
            applied: Vector::from_proto(&saved.applied),
            significant: Vector::from_proto(&saved.significant),
            stable: Vector::from_proto(&saved.stable),
            clock: saved.clock,
            members: saved.members.unwrap_or_default(),
            held: saved
                .held
                .iter()
                .map(|(&volume, held)| (volume, Vector::from_proto(&held.ends)))
                .collect(),
            writers: Writers::restore(saved.writers),
            checkpoints: Checkpoints::restore(saved.checkpoints)?,
            dead_letters: DeadLetters::restore(saved.dead_letters, saved.early_removals)?,
            last_values: LastValues::restore(saved.last_values, saved.flushed_clock)?,
            ..Self::new(address)
        };
        for saved in saved.exchanges {
            tables.exchanges.apply(
                position(saved.position)?,
                saved.clock,
                saved.exchange.ok_or(Malformed)?,
            );
        }
        let starts: Vec<_> =
            saved.starts.iter().map(|start| Arc::new(Vector::from_proto(&start.ends))).collect();
        for saved in saved.bindings {
            let start =
                saved.start.map(|index| starts.get(index as usize).cloned().ok_or(Malformed));
            let edge = Edge { bind: saved.bind.ok_or(Malformed)?, start: start.transpose()? };
            tables.router.insert(position(saved.id)?, edge);
        }
        for saved in saved.unbinds {
            tables.router.end(position(saved.binding)?, position(saved.position)?);
        }
        for saved in saved.queues {
            tables.queues.apply(
                position(saved.position)?,
                saved.clock,
                saved.queue.ok_or(Malformed)?,
            )?;
        }
        for (queue, position) in saved.deleted_queues {
            tables.queues.delete(QueueId(queue), position.into());
        }
        Ok(tables)
    }
}
