//! Watching how full the members' disks are.

use super::give_way::GiveWay;
use crate::{Blocked, Effect, Now, Refusal, RefusalKind, shard::Shard};

const MEASURE_MS: u64 = 1000;
/// How long collection is given to make room for packs. It doubles with each rebuild that did not.
const STARVED_MS: u64 = 5000;

#[derive(Default)]
pub(crate) struct Space {
    /// This shard is into its reserve.
    pub is_full: bool,
    /// A shard that is, and blocks publishers everywhere.
    pub full_disk: Option<u32>,
    pub give_way: GiveWay,
    /// Since when the volume has had no room for packs with these tables, and how many it has tried.
    crowded: Option<(u64, u32)>,
    grown_bytes: u64,
    measure_ms: u64,
}

impl Space {
    pub fn note_new_tables(&mut self, now: Now) {
        self.crowded = self.crowded.map(|(_, tries)| (now.steady_ms, tries + 1));
    }
}

impl Shard {
    pub(crate) fn note_growth(&mut self, size_bytes: u64) {
        self.space.grown_bytes += size_bytes;
        if self.space.grown_bytes >= self.config.segment_bytes() / 4 {
            self.check_disks();
        }
    }

    pub(crate) fn measure_disk(&mut self) {
        if self.log.wants_snapshot() {
            self.remove_freed();
        }
        // Something else may fill the volume, or make room on it, while nothing is written here.
        if self.now.steady_ms >= self.space.measure_ms {
            self.space.measure_ms = self.now.steady_ms + MEASURE_MS;
            self.effects.extend(self.log.poll_measure().map(Effect::Write));
        }
        self.check_disks();
        let crowded = self.space.crowded.unwrap_or((self.now.steady_ms, 0));
        self.space.crowded = (!self.has_room_on_volume()).then_some(crowded);
    }

    /// Whether the records that would free the disk may be in the packs that it has no room for.
    pub(crate) fn is_starved(&self) -> bool {
        let is_overdue = |(since_ms, tries): (u64, u32)| {
            since_ms + (STARVED_MS << tries.min(10)) <= self.now.steady_ms
        };
        // A rebuild starts with a snapshot.
        self.space.crowded.is_some_and(is_overdue)
            && self.log.free_bytes() >= self.log.snapshot_bytes()
    }

    /// How much the log can still grow, into its reserve too.
    pub(crate) fn room_bytes(&self) -> u64 {
        self.config.storage_bytes.saturating_sub(self.log.used_bytes()).min(self.log.free_bytes())
    }

    pub(crate) fn check_disks(&mut self) {
        self.space.grown_bytes = 0;
        let room_bytes = self.room_bytes();
        let is_full = room_bytes < self.config.reserve_bytes() + self.log.snapshot_bytes();
        if is_full != self.space.is_full {
            tracing::warn!(
                room_bytes,
                is_full,
                "the disk has crossed the limit at which publishers are blocked"
            );
            self.space.is_full = is_full;
            self.peers.owe_status();
        }
        let full_peers = self
            .other_members()
            .filter(|&member| self.peers.of(member).is_some_and(|peer| peer.status.disk_full));
        let full_disk = is_full.then_some(self.me).into_iter().chain(full_peers).next();
        self.space.full_disk = full_disk.map(|member| member.ordinal);
    }

    /// Whether the volume itself could take another segment and still be compacted.
    pub(crate) fn has_room_on_volume(&self) -> bool {
        self.log.free_bytes() >= 4 * self.config.segment_bytes() + self.log.snapshot_bytes()
    }

    /// Refuses a write that the reserve does not allow for, and that would overflow the volume.
    #[inline]
    pub(crate) fn check_room(&self, size_bytes: usize) -> Result<(), Refusal> {
        // With more to spare than a peer asks for, so that it is seldom the peer that refuses.
        if self.fits_volume(size_bytes, 4) {
            return Ok(());
        }
        let low = Blocked::Disk { ordinal: self.me.ordinal };
        Err(RefusalKind::Unavailable.because(format!("no room for {size_bytes} bytes: {low}")))
    }

    /// Only a write that is larger than a segment can fail to fit.
    #[inline]
    pub(crate) fn fits_volume(&self, size_bytes: usize, spare_segments: u64) -> bool {
        let (size_bytes, segment_bytes) = (size_bytes as u64, self.config.segment_bytes());
        size_bytes <= segment_bytes
            || size_bytes + spare_segments * segment_bytes <= self.log.free_bytes()
    }
}
