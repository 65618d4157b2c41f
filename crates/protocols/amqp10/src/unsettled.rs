//! The unsettled deliveries of all sessions. They are kept together because a transaction may span
//! sessions, and puts deliveries back when it is rolled back.

use std::{collections::BTreeMap, ops::Range};

use topicmesh_engine::{ConsumerId, Outcome};
use topicmesh_session::{Delivery, Unacked};

/// Messages that went over one link under consecutive delivery ids.
pub(crate) type Sent = Delivery<Terms>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) channel: u16,
    /// For when the receiver settles and gives no outcome.
    pub(crate) default_outcome: Outcome,
}

/// By channel.
#[derive(Debug, Default)]
pub(crate) struct Unsettled(BTreeMap<u16, Unacked<Terms>>);

impl Unsettled {
    pub(crate) fn count(&self) -> u64 {
        self.0.values().map(Unacked::count).sum()
    }

    pub(crate) fn insert(&mut self, sent: Sent) {
        self.0.entry(sent.terms.channel).or_default().insert(sent);
    }

    /// Removes the first run among `ids`.
    #[inline]
    pub(crate) fn take(&mut self, channel: u16, ids: &Range<u64>) -> Option<Sent> {
        self.0.get_mut(&channel)?.take(ids)
    }

    /// For a session whose links have all given back what they held.
    pub(crate) fn forget(&mut self, channel: u16) {
        self.0.remove(&channel);
    }

    /// Removes what one consumer holds.
    pub(crate) fn take_all(
        &mut self,
        channel: u16,
        consumer: ConsumerId,
    ) -> impl Iterator<Item = Sent> {
        self.0.get_mut(&channel).into_iter().flat_map(move |runs| runs.take_all(consumer))
    }
}
