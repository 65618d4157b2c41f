//! Holding only the latest unsent value of each key.
//!
//! The cache says which value each write has replaced, so a queue needs no keys of its own. The new
//! value takes the old one's place in line. At the back, a busy key would never get to a slow
//! consumer.

use std::collections::BTreeMap;

use super::{Context, Queue};
use crate::{
    Flaw, Message, Position,
    position::{PositionSet, Span},
    store::Fetched,
    tables::last_values::Replacement,
};

/// For each value that has replaced another, since when its key has waited, in Unix milliseconds.
#[derive(Debug, Default)]
pub(super) struct Places(BTreeMap<Position, u64>);

impl Places {
    #[inline]
    pub fn get(&self, position: Position) -> Option<u64> {
        self.0.get(&position).copied()
    }

    #[inline]
    pub fn remove(&mut self, span: Span) {
        if !self.0.is_empty() {
            self.0.extract_if(span.first()..span.past(), |_, _| true).for_each(drop);
        }
    }

    pub fn remove_all(&mut self, positions: &PositionSet) {
        self.0.retain(|&position, _| !positions.contains(position));
    }

    pub fn memory_bytes(&self) -> u64 {
        self.0.len() as u64 * 48
    }
}

impl Queue {
    #[inline]
    pub(super) fn conflates(&self, cx: &Context<'_>) -> bool {
        self.rules.conflates && !cx.config.has(Flaw::SkipConflation)
    }

    /// Whether it must hear of the values that are replaced.
    pub fn follows_values(&self) -> bool {
        self.rules.conflates || !self.fills.is_empty()
    }

    /// The new values have just been routed, perhaps to this queue.
    pub fn replace_values(&mut self, replacements: &[Replacement], cx: &mut Context<'_>) {
        let conflates = self.conflates(cx);
        for &Replacement { old, old_clock, new } in replacements {
            if !self.pending.contains(new) {
                continue;
            }
            // The board has not loaded before it has some value of this key.
            let is_replaced = conflates && self.take_unsent(old, cx);
            if is_replaced && self.kept.is_unsent(old) || self.fills.awaits(old) {
                self.kept.insert(new);
            }
            if is_replaced {
                let since_ms = self.places.get(old).unwrap_or(old_clock / 1000);
                self.places.0.insert(new, since_ms);
                if self.ready.lane(0).positions().contains(new) {
                    self.ready.lane(0).insert_at(since_ms, new.span());
                }
                self.forget(old.span());
                cx.counters.conflated += 1;
            }
        }
    }

    /// False unless the message was simply waiting its turn. One that was not is found out when
    /// that has come.
    fn take_unsent(&mut self, position: Position, cx: &mut Context<'_>) -> bool {
        let holds = |lane: &super::Lane| lane.positions().contains(position);
        let Some(priority) = self.ready.lanes().iter().position(holds) else {
            return self.unsorted.remove(position.span())
                + self.replays.gated.remove(position.span())
                > 0;
        };
        if self.rules.max_bytes.is_none() {
            return self.ready.lane(priority as u8).remove(position.span()) > 0;
        }
        // It was read when it was sorted, so the system is likely to have it in memory.
        let Fetched::Here(stored) = cx.log.blocking(|log| log.fetch(position)) else {
            return false;
        };
        self.leave_ready(priority as u8, &stored, position.span());
        true
    }

    /// For a superseded value that is in no place any more.
    pub(super) fn skip_value(
        &mut self,
        position: Position,
        message: &Message<'_>,
        cx: &mut Context<'_>,
    ) {
        let is_waiting = |&latest: &Position| {
            self.pending.contains(latest) && !self.set_aside().any(|aside| aside.contains(latest))
        };
        if self.kept.is_unsent(position) {
            cx.tables.latest(message).filter(is_waiting).inspect(|&it| self.kept.insert(it));
        }
        cx.counters.conflated += u64::from(self.rules.conflates);
        self.forget(position.span());
    }
}
