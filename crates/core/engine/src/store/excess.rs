//! How much must give way, well before the disk blocks publishers, since collection takes a while.

use super::Store;

/// About how long collection takes to give back the disk of what was let go.
const COLLECTION_MS: u64 = 1000;

#[derive(Default)]
pub(crate) struct Excess {
    /// How much of it the caller's last steps should free.
    covered_bytes: u64,
    /// When collection has had its time, and what is still in excess needs more steps.
    recheck_ms: u64,
}

impl Excess {
    /// How much the caller must now let go. Finding the oldest takes a while, so that is a little
    /// more than the excess.
    pub fn take(&mut self, store: &Store, is_leader: bool) -> u64 {
        let used_bytes = store.log.used_bytes();
        let usable_bytes = (used_bytes + store.room_bytes())
            .saturating_sub(store.kept_free_bytes(0) + store.log.snapshot_bytes());
        // The shards' disks are much alike. The others step in only if theirs is smaller.
        let kept_free_bytes = usable_bytes / if is_leader { 4 } else { 16 };
        let excess_bytes = (used_bytes + kept_free_bytes).saturating_sub(usable_bytes);
        if store.now.steady_ms >= self.recheck_ms {
            let wait_ms = COLLECTION_MS.max(3 * store.sweep_interval_ms());
            (self.covered_bytes, self.recheck_ms) = (0, store.now.steady_ms + wait_ms);
        }
        if excess_bytes <= self.covered_bytes {
            return 0;
        }
        let covered_bytes = excess_bytes + usable_bytes / 100;
        covered_bytes - std::mem::replace(&mut self.covered_bytes, covered_bytes)
    }
}
