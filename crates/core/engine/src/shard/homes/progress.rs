//! Writing down how far this shard has got: its holdings, its frontier and its checkpoints.

use std::mem;

use topicmesh_proto::records::{Progress, control::Kind};

use crate::{QueueId, queue::Lookahead, record::flags, shard::Shard};

const INTERVAL_MS: u64 = 100;

impl Shard {
    pub(crate) fn write_progress(&mut self) {
        let is_due = self.is_serving()
            && (self.now.steady_ms >= self.homes.progress_ms || self.homes.mail.wants_checkpoint());
        // The frontier would claim messages for queues that a rescan has not brought them to yet.
        if !is_due && self.homes.departing.is_empty() || self.replays.is_rescanning() {
            return;
        }
        self.homes.progress_ms = self.now.steady_ms + INTERVAL_MS;
        self.seal();
        let departing = mem::take(&mut self.homes.departing);
        let mut changed = mem::take(&mut self.homes.changed);
        changed.retain(|id| !departing.contains(id));
        let (mut checkpoints, mut lookaheads) = (Vec::new(), Vec::new());
        for &id in changed.iter().chain(&departing) {
            let Some(resident) = self.homes.live.get_mut(&id) else { continue };
            resident.is_changed = false;
            let (saved, last) = (self.tables.checkpoints.get(id), departing.contains(&id));
            let lookahead = resident.queue.lookahead(last);
            checkpoints.extend(resident.queue.checkpoint(self.origin, saved, &lookahead, last));
            lookaheads.push((id, lookahead));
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
        self.await_storage(lookaheads);
        for id in departing {
            self.homes.remove(id);
            self.place(id);
        }
    }

    /// Has what the new checkpoints look ahead to go out, once they are stored.
    fn await_storage(&mut self, lookaheads: Vec<(QueueId, Lookahead)>) {
        let (end, is_stuck) = (self.journal.next_offset(), self.homes.mail.is_stuck(self.now));
        let mut awaited = Vec::new();
        for (id, lookahead) in lookaheads {
            let Some(resident) = self.homes.live.get_mut(&id) else { continue };
            let is_awaited = lookahead.is_open() && !is_stuck;
            resident.queue.checkpoint_written(lookahead, is_awaited.then_some(end));
            resident.letters.checkpoint_written(end);
            awaited.extend(is_awaited.then_some(id));
        }
        self.homes.mail.checkpoints_written(end, awaited, self.now);
    }

    /// Holdings and frontiers are not news, or shards would answer each other's for ever.
    fn has_news(&self) -> bool {
        self.tables.significant.0.iter().any(|(&origin, &end)| {
            let synced = self.log.synced_end(origin);
            end > self.journal.seen.end(origin) || end.min(synced) > self.journal.held.end(origin)
        })
    }
}
