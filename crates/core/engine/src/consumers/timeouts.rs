//! Finding the consumers that keep a message for longer than their timeout.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{
    ConsumerId, Now,
    position::{PositionSet, Span},
};

/// Messages that are taken within this share of the timeout run out together, with the last of them.
/// So a consumer has few deadlines however much it holds.
const STEPS: u64 = 16;

#[derive(Default)]
pub(super) struct Timeouts {
    /// Only of the consumers that have a timeout.
    timers: BTreeMap<ConsumerId, Timer>,
    /// Each timer's first deadline.
    due: BTreeSet<(u64, ConsumerId)>,
}

struct Timer {
    timeout_ms: u64,
    /// What the client holds, in order of deadline.
    held: VecDeque<(u64, PositionSet)>,
}

impl Timeouts {
    pub fn add(&mut self, id: ConsumerId, timeout_ms: u64) {
        self.timers.insert(id, Timer { timeout_ms, held: VecDeque::new() });
    }

    pub fn of(&self, id: ConsumerId) -> Option<u64> {
        self.timers.get(&id).map(|timer| timer.timeout_ms)
    }

    /// Gives the timeout that it had.
    pub fn remove(&mut self, id: ConsumerId) -> Option<u64> {
        self.change(id, |timer| timer.held.clear());
        self.timers.remove(&id).map(|timer| timer.timeout_ms)
    }

    #[inline]
    pub fn took(&mut self, id: ConsumerId, span: Span, now: Now) {
        self.change(id, |Timer { timeout_ms, held }| {
            let due_ms = (now.steady_ms + *timeout_ms).next_multiple_of(timeout_ms.div_ceil(STEPS));
            match held.back_mut().filter(|(last_ms, _)| *last_ms == due_ms) {
                Some((_, positions)) => _ = positions.insert(span),
                None => held.push_back((due_ms, [span].into_iter().collect())),
            }
        });
    }

    #[inline]
    pub fn settled(&mut self, id: ConsumerId, span: Span) {
        self.change(id, |timer| {
            timer.held.iter_mut().for_each(|(_, positions)| _ = positions.remove(span));
            timer.held.retain(|(_, positions)| !positions.is_empty());
        });
    }

    /// A consumer whose time is up, with its timeout. Each is given once.
    pub fn pop_overdue(&mut self, now: Now) -> Option<(ConsumerId, u64)> {
        let &(_, id) = self.due.first().filter(|(due_ms, _)| *due_ms <= now.steady_ms)?;
        Some((id, self.remove(id)?))
    }

    #[inline]
    fn change(&mut self, id: ConsumerId, change: impl FnOnce(&mut Timer)) {
        let Some(timer) = self.timers.get_mut(&id) else { return };
        let first = |timer: &Timer| timer.held.front().map(|&(due_ms, _)| (due_ms, id));
        let before = first(timer);
        change(timer);
        if first(timer) != before {
            before.inspect(|entry| _ = self.due.remove(entry));
            self.due.extend(first(timer));
        }
    }
}
