//! A channel's unacked deliveries. They are kept as runs, so that the cost is not per message.

use std::{collections::BTreeMap, ops::Range};

use topicmesh_engine::{Claim, ConsumerId};

/// Messages that went to one consumer under consecutive delivery tags.
#[derive(Clone, Copy, Debug)]
pub(super) struct Delivery {
    pub(super) consumer: ConsumerId,
    pub(super) claim: Claim,
    /// It counts toward the channel's prefetch, which a `basic.get` does not.
    pub(super) is_prefetched: bool,
}

impl Delivery {
    fn slice(self, part: Range<u64>) -> Self {
        Self { claim: self.claim.slice(part), ..self }
    }

    fn prefetched(self) -> u64 {
        if self.is_prefetched { self.claim.len() } else { 0 }
    }
}

#[derive(Debug, Default)]
pub(super) struct Unacked {
    /// By each run's last tag, which stays the same while acks eat it from the front.
    runs: BTreeMap<u64, Delivery>,
    prefetched: u64,
}

impl Unacked {
    pub(super) fn prefetched(&self) -> u64 {
        self.prefetched
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Delivery> {
        self.runs.values()
    }

    pub(super) fn insert(&mut self, first_tag: u64, delivery: Delivery) {
        self.prefetched += delivery.prefetched();
        self.runs.insert(first_tag + delivery.claim.len() - 1, delivery);
    }

    /// Removes what an ack or nack names, and shows it to `removed` with its first tag, oldest
    /// first. Gives false, and removes nothing, if `tag` is not unacked.
    #[inline]
    pub(super) fn remove(
        &mut self,
        tag: u64,
        multiple: bool,
        mut removed: impl FnMut(u64, Delivery),
    ) -> bool {
        let newest = || self.runs.last_key_value().map(|(last_tag, _)| *last_tag);
        let Some(tag) = (if tag == 0 && multiple { newest() } else { Some(tag) }) else {
            return true;
        };
        let Some((&last_tag, run)) = self.runs.range_mut(tag..).next() else { return false };
        let (whole, length) = (*run, run.claim.len());
        let first_tag = last_tag + 1 - length;
        let Some(index) = tag.checked_sub(first_tag) else { return false };

        if tag < last_tag {
            *run = whole.slice(index + 1..length);
        } else {
            self.runs.remove(&last_tag);
        }
        let start = if multiple { 0 } else { index };
        if start > 0 {
            self.runs.insert(tag - 1, whole.slice(0..start));
        }
        let mut report = |first_tag, delivery: Delivery| {
            self.prefetched -= delivery.prefetched();
            removed(first_tag, delivery);
        };
        while multiple && let Some(oldest) = self.runs.first_entry().filter(|run| *run.key() < tag)
        {
            let (last_tag, delivery) = oldest.remove_entry();
            report(last_tag + 1 - delivery.claim.len(), delivery);
        }
        report(first_tag + start, whole.slice(start..index + 1));
        true
    }
}
