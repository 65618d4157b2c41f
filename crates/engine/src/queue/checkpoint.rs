//! Writing a queue down, and taking it up again.

use topicmesh_log::Origin;
use topicmesh_proto::records::{Checkpoint, Provisional, QueueState, Returns};

use super::{Queue, REATTACH_GRACE_MS};
use crate::{
    Now, Position, Stored,
    position::PositionSet,
    tables::{Saved, Tables},
};

/// What is known of the home that had the queue before.
#[derive(Debug)]
pub(crate) struct Resumed {
    /// The logical clock when this home began.
    pub clock: u64,
    pub at_ms: u64,
    /// A witnessed record from after its time, unless it let go in good order and said what it had
    /// sent.
    pub announcement: Option<Position>,
}

impl Resumed {
    /// Whether the message may belong to a group that began under the earlier home.
    pub(super) fn is_recent(&self, stored: &Stored, now: Now) -> bool {
        const OVERLAP_MS: u64 = 60_000;
        stored.batch.header().clock <= self.clock || now.steady_ms < self.at_ms + OVERLAP_MS
    }
}

impl Queue {
    /// `pending` is the checkpoint's, with what has been routed since.
    pub fn resume(
        &mut self,
        pending: PositionSet,
        saved: Option<&Saved>,
        resumed: Resumed,
        tables: &Tables,
    ) {
        let state = saved.map(|saved| saved.state.clone()).unwrap_or_default();
        let within = |parts| PositionSet::from_proto(parts).unwrap_or_default().common(&pending);
        self.returns = state
            .returns
            .iter()
            .map(|returns| (returns.count, within(&returns.positions)))
            .collect();
        self.returns.retain(|_, returned| !returned.is_empty());
        self.doubt = resumed.announcement.or(state.doubt.map(Into::into));
        self.redelivered = match saved.and_then(|saved| saved.handover.as_ref()) {
            Some(handover) if resumed.announcement.is_none() => handover.sent.common(&pending),
            _ => pending.clone(),
        };
        for Provisional { record, positions } in &state.provisional {
            let record = record.unwrap_or_default().into();
            if tables.applied.contains(record) {
                self.provisional.insert(record, within(positions));
            }
        }
        (self.has_had_consumer, self.has_had_ttl) = (state.has_had_consumer, true);
        if self.has_had_consumer {
            self.leave_unused(resumed.at_ms + REATTACH_GRACE_MS);
        }
        (self.pending, self.resumed) = (pending, Some(resumed));
        self.sort_again();
    }

    /// `None` if the saved one is this origin's, and still right.
    pub fn checkpoint(
        &mut self,
        origin: Origin,
        saved: Option<&Saved>,
        last: bool,
    ) -> Option<Checkpoint> {
        let saved = saved.filter(|saved| saved.epoch == self.epoch);
        let builds_on = |saved: &&Saved| saved.origin == origin && saved.handover.is_none();
        let base = saved.filter(builds_on).filter(|_| !(last || self.has_rival));
        let state = self.state();
        let (added, removed) = match base {
            Some(base) => {
                (self.pending.without(&base.pending), base.pending.without(&self.pending))
            }
            None => (self.pending.clone(), PositionSet::default()),
        };
        if added.is_empty() && removed.is_empty() && base.is_some_and(|base| base.state == state) {
            return None;
        }
        let mut sent = PositionSet::default();
        if last {
            self.out
                .values()
                .chain(self.provisional.values())
                .chain([&self.redelivered])
                .for_each(|positions| sent.add_all(positions));
        }
        self.has_rival = false;
        self.sequence = 1 + self.sequence.max(saved.map_or(0, |saved| saved.highest_sequence));
        Some(Checkpoint {
            queue: self.id.0,
            epoch: self.epoch,
            sequence: self.sequence,
            full: base.is_none(),
            added: added.to_proto(),
            removed: removed.to_proto(),
            state: Some(state),
            last,
            sent: sent.to_proto(),
        })
    }

    fn state(&self) -> QueueState {
        let returns = self
            .returns
            .iter()
            .map(|(&count, returned)| Returns { count, positions: returned.to_proto() });
        let provisional = (self.provisional.iter()).map(|(&record, settled)| Provisional {
            record: Some(record.into()),
            positions: settled.to_proto(),
        });
        QueueState {
            returns: returns.collect(),
            consumers: self.consumers(),
            has_had_consumer: self.has_had_consumer,
            filling: !self.fills.is_empty(),
            provisional: provisional.collect(),
            doubt: self.doubt.map(Into::into),
        }
    }
}
