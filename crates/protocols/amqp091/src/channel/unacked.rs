//! A channel's unacked deliveries, as acks name them and as its prefetch counts them.

use topicmesh_session::Unacked;

pub(super) type Delivery = topicmesh_session::Delivery<Via>;

/// The method that delivered a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Via {
    Deliver,
    /// It does not count toward the channel's prefetch.
    Get,
}

#[derive(Debug, Default)]
pub(super) struct UnackedTags {
    runs: Unacked<Via>,
    prefetched: u64,
}

impl UnackedTags {
    pub(super) fn prefetched(&self) -> u64 {
        self.prefetched
    }

    pub(super) fn runs(&self) -> &Unacked<Via> {
        &self.runs
    }

    pub(super) fn insert(&mut self, delivery: Delivery) {
        self.prefetched += prefetched(&delivery);
        self.runs.insert(delivery);
    }

    /// Removes what an ack or nack names, and shows it to `removed`, oldest first. Gives false, and
    /// removes nothing, if `tag` is not unacked.
    #[inline]
    pub(super) fn remove(
        &mut self,
        tag: u64,
        multiple: bool,
        mut removed: impl FnMut(Delivery),
    ) -> bool {
        let tags = match (tag, multiple) {
            (0, true) => 0..u64::MAX,
            (_, true) if self.runs.contains(tag) => 0..tag + 1,
            (_, true) => return false,
            (_, false) => tag..tag.saturating_add(1),
        };
        while let Some(delivery) = self.runs.take(&tags) {
            self.prefetched -= prefetched(&delivery);
            removed(delivery);
            if !multiple {
                return true;
            }
        }
        multiple
    }
}

fn prefetched(delivery: &Delivery) -> u64 {
    if delivery.terms == Via::Deliver { delivery.claim.len() } else { 0 }
}
