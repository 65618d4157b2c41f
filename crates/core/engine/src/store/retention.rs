//! How much of what no queue needs is kept for replay.
//!
//! That is one vector in the tables, so that a message which one shard replays is on all of them.
//! The leader moves it, and also begins every replay, so none starts in what has been let go.

use std::{collections::BTreeMap, mem};

use topicmesh_proto::records::{Retained, RetentionEnded, control::Kind};

use super::{Excess, Store};
use crate::{RetentionConfig, position::Vector};

/// For how long after retention has let go of something that counts as room which is on its way.
const COLLECTED_MS: u64 = 2000;

#[derive(Default)]
pub(super) struct Retention {
    excess: Excess,
    look_ms: u64,
    /// As of the last look.
    size_bytes: u64,
    /// Until when a full disk is expected to mend itself.
    yields_until_ms: u64,
}

impl Store {
    /// Begins or ends retention, as the leader's settings say. `is_new` is for an address's first
    /// view.
    pub fn follow_retention_setting(&mut self, is_new: bool) {
        let record = match (&self.config.retention, &self.tables.retained) {
            (Some(_), None) => {
                // Unless the address is new, some shard may have collected any of what came before.
                let from = if is_new {
                    Vector(self.log.collected().clone())
                } else {
                    self.tables.applied.clone()
                };
                Kind::Retained(Retained { from: from.to_proto(), begins: true })
            }
            (None, Some(_)) => Kind::RetentionEnded(RetentionEnded {}),
            _ => return,
        };
        self.write_records(0, [record]);
    }

    /// About how much is retained. `None` without retention.
    pub fn retained_bytes(&self) -> Option<u64> {
        self.tables.retained.as_ref().map(|_| self.retention.size_bytes)
    }

    /// Whether retained messages can make room, or are about to have made some.
    pub fn can_yield(&self) -> bool {
        self.now.steady_ms < self.retention.yields_until_ms
    }

    /// Lets go of the oldest, as far as the settings or the disk ask. Gives how much was for the
    /// disk.
    pub fn bound_retention(&mut self, is_leader: bool) -> u64 {
        let Some(from) = &self.tables.retained else { return 0 };
        let mut excess = mem::take(&mut self.retention.excess);
        let wanted_bytes = excess.take(self, is_leader);
        self.retention.excess = excess;
        if wanted_bytes == 0 && self.now.steady_ms < self.retention.look_ms {
            return 0;
        }
        let unlimited = RetentionConfig { max_age_ms: u64::MAX, max_bytes: u64::MAX };
        let limits = self.config.retention.filter(|_| is_leader).unwrap_or(unlimited);
        let origins = self.tables.applied.0.keys();
        let size_bytes: u64 = origins.map(|&it| self.log.bytes_from(it, from.end(it))).sum();
        let over_bytes = size_bytes.saturating_sub(limits.max_bytes).max(wanted_bytes);
        let oldest_ms = self.now.wall_ms().saturating_sub(limits.max_age_ms);
        let (next, released_bytes) = self.oldest_retained(from, over_bytes, oldest_ms);
        // The records that say so are retained too, and must not keep an idle address writing.
        let step_bytes = (self.config.segment_bytes() / 4).min(limits.max_bytes / 16);
        self.retention.look_ms = self.now.steady_ms + self.sweep_interval_ms();
        self.retention.size_bytes = size_bytes;
        if size_bytes >= self.config.segment_bytes() {
            self.retention.yields_until_ms = self.retention.look_ms + COLLECTED_MS;
        }
        if released_bytes < step_bytes {
            return 0;
        }
        self.write_records(0, [Kind::Retained(Retained { from: next.to_proto(), begins: false })]);
        released_bytes.min(wanted_bytes)
    }

    /// The end and the size of the oldest `over_bytes`, with all that is from before `oldest_ms`.
    fn oldest_retained(&self, from: &Vector, over_bytes: u64, oldest_ms: u64) -> (Vector, u64) {
        let applied = &self.tables.applied;
        let head = |origin, offset| {
            let stretch = self.log.stretches(origin, offset).next();
            let stretch = stretch.filter(|stretch| stretch.end <= applied.end(origin))?;
            Some(((stretch.latest_ms, origin), stretch))
        };
        let mut heads: BTreeMap<_, _> =
            applied.0.keys().filter_map(|&origin| head(origin, from.end(origin))).collect();
        let (mut next, mut released_bytes) = (Vector::default(), 0);
        while let Some(((latest_ms, origin), stretch)) = heads.pop_first()
            && (released_bytes < over_bytes || latest_ms < oldest_ms)
        {
            // A stretch that has grown since may have been let go in part.
            released_bytes += stretch.bytes_from(from.end(origin));
            next.raise(origin, stretch.end);
            heads.extend(head(origin, stretch.end));
        }
        (next, released_bytes)
    }
}
