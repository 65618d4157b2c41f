//! Delay, deduplication, replay and conflation. That nothing is lost or comes unflagged twice is
//! judged as for any queue.

use std::collections::BTreeSet;

use topicmesh_engine::{Kept, Position};

use super::{Ledger, Promise, Sent, Taker, Violation};
use crate::clients::roles::Role;

impl Ledger {
    pub fn check_features(
        &mut self,
        taker: Taker,
        id: u64,
        position: Position,
        kept: Option<Kept>,
        now_ms: u64,
    ) -> Result<(), Violation> {
        let sent = self.sent(id);
        match taker.role {
            Role::Timely => {
                let is_due = sent.published_ms + sent.delay_ms <= now_ms + self.clock_error_ms;
                Promise::Delay
                    .unless(is_due, || format!("message {id}, {sent:?}, came at {now_ms}"))
            }
            Role::Unique => {
                let first = *self.first_copies.entry(id).or_insert(position);
                Promise::Deduplication.unless(first == position, || {
                    format!("message {id}, {sent:?}, came as {first} and as {position}")
                })
            }
            Role::Board if self.is_gentle => {
                self.tally.count("boards loaded", (kept == Some(Kept::Last)).into());
                let has = |key| self.watchers.has(taker.client, key);
                self.boards.deliver(taker.client, (id, kept), &self.sent, has, now_ms)
            }
            _ => Ok(()),
        }
    }

    /// A replay has no gap: after a channel's first message it has all that were confirmed. If it
    /// `is_whole`, since nothing has given way, it has those before too.
    pub(super) fn check_replayed(&self, is_whole: bool) -> Result<(), Violation> {
        let Some(subscription) = self.subscriptions.get(&Role::Latecomer) else { return Ok(()) };
        let mut begun = BTreeSet::new();
        let is_meant =
            |sent: &Sent| Some(sent.topic) == Role::Latecomer.topic() && sent.confirmed.is_some();
        for (sent, id) in self.sent.iter().zip(0..).filter(|(sent, _)| is_meant(sent)) {
            if subscription.acks(id) > 0 {
                begun.insert(sent.channel);
            } else if is_whole || begun.contains(&sent.channel) {
                return Err(Promise::Replay.broken(format!("message {id}, {sent:?}, was left out")));
            }
        }
        Ok(())
    }
}
