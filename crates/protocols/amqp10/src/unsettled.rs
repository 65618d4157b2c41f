//! What was sent and is not settled. It is kept as runs, so that the cost is not per message.

use std::{collections::BTreeMap, ops::Range};

use topicmesh_engine::{Claim, ConsumerId, Outcome};

/// Messages that went over one link under consecutive delivery ids.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sent {
    pub(crate) channel: u16,
    pub(crate) first_id: u64,
    pub(crate) consumer: ConsumerId,
    pub(crate) claim: Claim,
    /// For when the receiver settles and gives no outcome.
    pub(crate) default_outcome: Outcome,
}

impl Sent {
    pub(crate) fn ids(&self) -> Range<u64> {
        self.first_id..self.first_id + self.claim.len()
    }

    fn slice(self, ids: Range<u64>) -> Self {
        let claim = self.claim.slice(ids.start - self.first_id..ids.end - self.first_id);
        Self { first_id: ids.start, claim, ..self }
    }
}

/// By channel, and by the id after each run, which stays the same while it is settled from the front.
#[derive(Debug, Default)]
pub(crate) struct Unsettled(BTreeMap<(u16, u64), Sent>);

impl Unsettled {
    pub(crate) fn len(&self) -> u64 {
        self.0.values().map(|sent| sent.claim.len()).sum()
    }

    pub(crate) fn insert(&mut self, sent: Sent) {
        if !sent.claim.is_empty() {
            self.0.insert((sent.channel, sent.ids().end), sent);
        }
    }

    /// Removes the first run among `ids`.
    #[inline]
    pub(crate) fn take(&mut self, channel: u16, ids: &Range<u64>) -> Option<Sent> {
        let (&key, run) =
            self.0.range_mut((channel, ids.start + 1)..=(channel, u64::MAX)).next()?;
        let (whole, all) = (*run, run.ids());
        let taken = all.start.max(ids.start)..all.end.min(ids.end);
        if taken.is_empty() {
            return None;
        } else if taken.end < all.end {
            *run = whole.slice(taken.end..all.end);
        } else {
            self.0.remove(&key);
        }
        self.insert(whole.slice(all.start..taken.start));
        Some(whole.slice(taken))
    }

    /// Removes what one consumer holds.
    pub(crate) fn take_all(
        &mut self,
        channel: u16,
        consumer: ConsumerId,
    ) -> impl Iterator<Item = Sent> {
        let session = (channel, 0)..=(channel, u64::MAX);
        self.0.extract_if(session, move |_, sent| sent.consumer == consumer).map(|(_, sent)| sent)
    }
}
