//! Writing down how far this shard has got: its holdings, its frontier and its checkpoints.

use std::mem;

use topicmesh_proto::records::{Progress, control::Kind};

use super::Quiet;
use crate::{record::flags, shard::Shard};

const INTERVAL_MS: u64 = 100;

impl Shard {
    pub(crate) fn write_progress(&mut self) {
        let is_due = self.is_serving() && self.now.steady_ms >= self.homes.progress_ms;
        // The frontier would claim messages for queues that a rescan has not brought them to yet.
        if !is_due && self.homes.departing.is_empty() || self.replays.is_rescanning() {
            return;
        }
        self.homes.progress_ms = self.now.steady_ms + INTERVAL_MS;
        self.seal();
        let departing = mem::take(&mut self.homes.departing);
        let mut changed = mem::take(&mut self.homes.changed);
        changed.retain(|id| !departing.contains(id));
        // Past the `Seen` and the `Progress` that are written below.
        let end = self.journal.next_offset() + 2;
        let mut checkpoints = Vec::new();
        for id in changed.iter().chain(&departing) {
            let Some(resident) = self.homes.live.get_mut(id) else { continue };
            resident.is_changed = false;
            if let Some(quiet @ Quiet::Unwritten) = &mut resident.quiet {
                *quiet = Quiet::Written { end, at_ms: self.now.steady_ms };
            }
            let saved = self.tables.checkpoints.get(*id);
            checkpoints.extend(resident.queue.checkpoint(
                self.origin,
                saved,
                departing.contains(id),
            ));
        }
        if !checkpoints.is_empty() || self.has_news() {
            let flags = if checkpoints.is_empty() { 0 } else { flags::SIGNIFICANT };
            let seen = self.seen();
            let held = self.journal.held.catch_up(self.log.synced_ends());
            self.write(
                flags,
                [seen, Kind::Progress(Progress { volume: self.me.volume, held, checkpoints })],
            );
        }
        for id in departing {
            self.homes.remove(id);
            self.place(id);
        }
    }

    /// Holdings and frontiers are not news, or shards would answer each other's for ever.
    fn has_news(&self) -> bool {
        self.tables.significant.0.iter().any(|(&origin, &end)| {
            let synced = self.log.synced_end(origin);
            end > self.journal.seen.end(origin) || end.min(synced) > self.journal.held.end(origin)
        })
    }
}
