//! What a volume was before it began to copy a peer.
//!
//! Half a copy has tables that name records which are not here yet. If the members are lost at that
//! moment, a recovery must go on from what this volume had, or a message that was confirmed on it
//! could be settled in favour of one that is gone.

use std::sync::Arc;

use topicmesh_log::{Batch, Lookup};
use topicmesh_proto::records::Fallback;

use super::Store;
use crate::{position::Vector, tables::Tables};

/// Of void batches, since every snapshot has them until the copy is whole.
const MAX_VOID_BYTES: u64 = 16 << 20;

impl Store {
    pub fn has_fallback(&self) -> bool {
        self.fallback.is_some()
    }

    /// What to fall back on, once all past `valid` is dropped. `None` if there is nothing to keep, or
    /// not all of it can be kept.
    pub fn prepare_fallback(&mut self, valid: &Vector) -> Option<Fallback> {
        let is_sound = self.is_whole() && !self.log.ends().is_empty() && self.has_room_on_volume();
        let own = || Fallback { tables: Some(self.tables.save()), void: Vec::new() };
        let mut fallback = self.fallback.clone().or_else(|| is_sound.then(own))?;
        let mut size_bytes: usize = fallback.void.iter().map(|batch| batch.len()).sum();
        for (origin, end) in Vector::from_proto(&fallback.tables.as_ref()?.applied).0 {
            let mut offset = valid.end(origin);
            while offset < end.min(self.log.end(origin)) {
                let Lookup::Found(batch) = self.log.inner.read_blocking(origin, offset) else {
                    return None;
                };
                size_bytes += batch.bytes().len();
                if size_bytes as u64 > MAX_VOID_BYTES.min(self.log.free_bytes() / 8) {
                    return None;
                }
                fallback.void.push(batch.bytes().clone());
                offset = batch.header().end;
            }
        }
        Some(fallback)
    }

    /// Nothing is collected while there is one, since the old tables may name any of it.
    pub fn keep_fallback(&mut self, fallback: Option<Fallback>) {
        self.fallback = fallback;
    }

    /// Gives up the copy. The log must be synced.
    pub fn fall_back(&mut self) {
        let Some(Fallback { tables, void }) = self.fallback.take() else { return };
        let Ok(tables) = Tables::restore(&self.config.name, tables.unwrap_or_default()) else {
            return;
        };
        self.drop_void(&tables.applied);
        // A crash must find the old tables with the void batches, or with holes in their place.
        self.begin_copy(tables);
        self.snapshot();
        let void = void.into_iter().filter_map(|mut bytes| Batch::take(&mut bytes).ok());
        for batch in void {
            if self.log.wants(batch.header()) {
                self.append(Arc::new(batch));
            }
        }
    }
}
