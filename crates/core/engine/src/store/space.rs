//! How full this shard's disk is, and what may still be written to it.

use topicmesh_log::Job;

use super::{Event, Store};
use crate::message::is_message;
use crate::{Config, Now};
use topicmesh_log::Batch;

const MEASURE_MS: u64 = 1000;
/// A disk that takes nothing for this long holds up the other members.
const STALLED_MS: u64 = 3000;
/// How long collection is given to make room for packs. It doubles with each rebuild that did not.
const STARVED_MS: u64 = 5000;

#[derive(Default)]
pub(super) struct Space {
    /// The log has grown into the reserve.
    is_full: bool,
    /// How much it can still grow, and then take a snapshot.
    spare_bytes: u64,
    /// Since when the volume has had no room for packs, and how many rebuilds have not helped.
    crowded: Option<(u64, u32)>,
    /// Since the disk was last checked.
    grown_bytes: u64,
    measure_ms: u64,
    /// How far the log had synced, and since when it has had more to sync.
    waiting: Option<(u64, u64)>,
}

impl Space {
    /// Gives whether the disk is due for a check.
    pub fn note_growth(&mut self, size_bytes: u64, config: &Config) -> bool {
        self.grown_bytes += size_bytes;
        self.grown_bytes >= config.segment_bytes() / 4
    }

    pub fn note_rebuild(&mut self, now: Now) {
        self.crowded = self.crowded.map(|(_, tries)| (now.steady_ms, tries + 1));
    }
}

impl Store {
    /// Whether the log has grown into the reserve, which blocks publishers on every shard.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.space.is_full
    }

    /// As of the last check, which is never much growth ago.
    pub fn spare_bytes(&self) -> u64 {
        self.space.spare_bytes
    }

    /// What publishers must leave free: the reserve, and room for the largest message to move.
    pub fn kept_free_bytes(&self, new_bytes: u64) -> u64 {
        let largest_bytes = self.log.largest_segment_bytes().max(new_bytes);
        self.config.reserve_bytes()
            + if largest_bytes > self.config.segment_bytes() { largest_bytes } else { 0 }
    }

    /// Gives the job that measures the volume, when one is due.
    pub fn watch_disk(&mut self) -> Option<Job> {
        // Something else may fill the volume, or make room on it, while nothing is written here.
        let mut job = None;
        if self.now.steady_ms >= self.space.measure_ms {
            self.space.measure_ms = self.now.steady_ms + MEASURE_MS;
            job = self.log.inner.poll_measure();
        }
        self.check_disk();
        let crowded = self.space.crowded.unwrap_or((self.now.steady_ms, 0));
        self.space.crowded = (!self.has_room_on_volume()).then_some(crowded);
        let (synced, now_ms) = (self.log.synced(), self.now.steady_ms);
        let waiting = self.space.waiting.filter(|&(before, _)| before == synced);
        self.space.waiting = waiting.or((synced < self.log.appended()).then_some((synced, now_ms)));
        job
    }

    /// Whether the disk has been without room, or has not finished a write, for some time.
    pub fn is_stalled(&self) -> bool {
        let since = [self.space.crowded.map(|it| it.0), self.space.waiting.map(|it| it.1)];
        since.into_iter().flatten().any(|since_ms| since_ms + STALLED_MS <= self.now.steady_ms)
    }

    /// Whether the records that would free the disk may be in the packs that it has no room for.
    pub fn is_starved(&self) -> bool {
        let is_overdue = |(since_ms, tries): (u64, u32)| {
            since_ms + (STARVED_MS << tries.min(10)) <= self.now.steady_ms
        };
        // A rebuild starts with a snapshot.
        self.space.crowded.is_some_and(is_overdue)
            && self.log.free_bytes() >= self.log.snapshot_bytes()
    }

    /// How much the log can still grow, into its reserve too.
    pub fn room_bytes(&self) -> u64 {
        self.config.storage_bytes.saturating_sub(self.log.used_bytes()).min(self.log.free_bytes())
    }

    /// Whether more is on its way to the disk than memory allows.
    #[inline]
    pub fn is_writer_behind(&self) -> bool {
        self.log.unsynced_bytes() > self.config.unsynced_bytes()
    }

    /// Packs may use the reserve that publishers may not, since they bring the checkpoints that free
    /// the disk.
    pub fn accepts_packs(&self) -> bool {
        !self.is_writer_behind() && self.has_room_on_volume()
    }

    /// Whether another shard's batch can be stored now. One without messages may be the news that
    /// frees the disk, so it may have the last of the room.
    pub fn has_room_for(&self, batch: &Batch) -> bool {
        let (size_bytes, segment_bytes) = (batch.bytes().len() as u64, self.config.segment_bytes());
        let free_bytes = self.log.free_bytes();
        if self.has_room_on_volume() {
            return !self.is_writer_behind()
                && (size_bytes <= segment_bytes || size_bytes + 2 * segment_bytes <= free_bytes);
        }
        let is_news = !(0..batch.len()).any(|index| is_message(batch.record(index)));
        let needed_bytes =
            size_bytes.max(segment_bytes) + segment_bytes + self.log.snapshot_bytes();
        is_news && (self.log.fits_head(size_bytes) || needed_bytes <= free_bytes)
    }

    pub(super) fn check_disk(&mut self) {
        self.space.grown_bytes = 0;
        let room_bytes = self.room_bytes();
        let spare_bytes = room_bytes.saturating_sub(self.log.snapshot_bytes());
        let is_full = spare_bytes < self.kept_free_bytes(0);
        let may_move = |spare_bytes| spare_bytes >= self.config.reserve_bytes() / 2;
        if may_move(std::mem::replace(&mut self.space.spare_bytes, spare_bytes))
            != may_move(spare_bytes)
        {
            self.events.push(Event::DiskChanged);
        }
        if is_full != self.space.is_full {
            tracing::warn!(
                room_bytes,
                is_full,
                "the disk has crossed the limit at which publishers are blocked"
            );
            self.space.is_full = is_full;
            self.events.push(Event::DiskChanged);
        }
    }

    /// Whether the volume itself could take another segment and still be compacted.
    pub fn has_room_on_volume(&self) -> bool {
        self.log.free_bytes() >= 4 * self.config.segment_bytes() + self.log.snapshot_bytes()
    }
}
