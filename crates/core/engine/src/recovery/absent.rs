//! Keeping the log for shards that are out of the view, so that they need not copy a member.

use std::collections::BTreeSet;

use crate::{base::Base, position::Vector};

/// The ordinals for which the log is no longer kept.
#[derive(Default)]
pub(super) struct Absent(BTreeSet<u32>);

impl Absent {
    /// What every member has fsynced, and every other shard that the log is kept for.
    pub fn stable(&mut self, base: &mut Base) -> Vector {
        let (membership, progress) =
            (base.cluster.membership(), base.cluster.progress(&base.store));
        let (mut stable, none) = (progress.held_by_all(), Vector::default());
        self.0.retain(|&ordinal| membership.empty_places().any(|place| place == ordinal));
        for ordinal in membership.empty_places().filter(|&it| it != base.config.ordinal) {
            let peer = base.cluster.peers().at(ordinal);
            let is_too_far = progress.lag_bytes(ordinal) > base.config.max_lag_bytes;
            if is_too_far || base.store.is_full() && peer.is_none() {
                if self.0.insert(ordinal) {
                    tracing::warn!(
                        ordinal,
                        "no longer keeping the log for a shard; it will copy a member"
                    );
                    base.outbox.count().evictions += 1;
                }
            } else if peer.is_some() || !self.0.contains(&ordinal) {
                stable.lower_to(peer.map_or(&none, |peer| &peer.applied));
            }
        }
        stable
    }
}
