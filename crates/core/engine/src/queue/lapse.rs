//! When a queue that nobody uses must go.

use super::Queue;
use crate::Now;

impl Queue {
    /// Whether auto-delete or `x-expires` says that the queue must go.
    pub fn has_lapsed(&self, now: Now) -> bool {
        self.lapses_ms().is_some_and(|lapses_ms| lapses_ms <= now.steady_ms)
    }

    /// Drops what waits, for a queue that has lapsed and must stay. Gives how many that was.
    pub fn retire(&mut self) -> u64 {
        self.retired_ms = self.lapses_ms();
        self.purge() + self.purge_delayed()
    }

    /// Whether it has [retired](Self::retire), and has not been used since.
    pub fn is_retired(&self) -> bool {
        self.retired_ms.is_some() && self.retired_ms == self.lapses_ms()
    }

    pub(super) fn lapses_ms(&self) -> Option<u64> {
        let expires_ms = self.rules.expires_ms.map(|after| self.last_used_ms.saturating_add(after));
        self.abandoned_ms.into_iter().chain(expires_ms).min().filter(|_| self.roster.len() == 0)
    }

    pub fn renew(&mut self, now: Now) {
        self.last_used_ms = self.last_used_ms.max(now.steady_ms);
    }

    /// Spares an auto-delete queue whose consumers were cut off. Had it gone with them, the client
    /// would now have a new one, which waits for its first consumer however long that takes.
    pub fn revive(&mut self) {
        (self.has_had_consumer, self.abandoned_ms) = (self.roster.len() > 0, None);
    }

    pub(super) fn leave_unused(&mut self, from_ms: u64) {
        self.last_used_ms = self.last_used_ms.max(from_ms);
        self.abandoned_ms = self.abandoned_ms.max(self.rules.auto_delete.then_some(from_ms));
    }
}
