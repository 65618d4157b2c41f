//! Messages that are not due yet. They are pending, but no limit, TTL or count of ready ones sees
//! them.

use super::{
    Context, Queue,
    lane::{Head, Lane},
    timetable::Timetable,
};
use crate::{
    Flaw, Message, Position, Stored,
    position::{PositionSet, Span},
};

#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// By when they are due, in Unix milliseconds.
    timetable: Timetable,
    /// A checkpoint has no times, so a new home reads them while it serves the other messages.
    unread: Lane,
}

impl Schedule {
    pub fn len(&self) -> u64 {
        self.timetable.len() + self.unread.len()
    }

    pub fn sets(&self) -> [&PositionSet; 2] {
        [self.timetable.positions(), self.unread.positions()]
    }

    pub fn positions(&self) -> PositionSet {
        let mut positions = self.timetable.positions().clone();
        positions.add_all(self.unread.positions());
        positions
    }

    pub fn is_read(&self) -> bool {
        self.unread.is_empty()
    }

    pub fn next_ms(&self) -> Option<u64> {
        self.timetable.next_ms()
    }

    pub fn memory_bytes(&self) -> u64 {
        self.timetable.memory_bytes()
    }

    pub fn insert(&mut self, due_ms: u64, span: Span) {
        self.timetable.insert(due_ms, span);
    }

    pub fn add_unread(&mut self, positions: &PositionSet) {
        self.unread.add_all(positions);
    }

    pub fn remove_all(&mut self, positions: &PositionSet) {
        if self.len() == 0 {
            return;
        }
        for span in positions.spans() {
            self.timetable.remove(span);
            self.unread.remove(span);
        }
    }
}

impl Queue {
    /// When a message of this batch is due here, if it was delayed.
    #[inline]
    pub(super) fn due_ms(
        &self,
        stored: &Stored,
        message: &Message<'_>,
        cx: &Context<'_>,
    ) -> Option<u64> {
        message
            .due_in(self.id, cx.tables, cx.dialect)
            .map(|due| due.time_ms(cx.published_ms(stored)))
    }

    /// Each message comes after those that were published, or were due, before its time.
    pub(super) fn release_due(&mut self, cx: &mut Context<'_>) {
        while cx.budget > 0
            && let Some((due_ms, span)) = self.schedule.timetable.first()
            && due_ms <= cx.now.wall_ms()
        {
            self.schedule.timetable.remove(span);
            cx.counters.came_due += span.len();
            cx.spend(1);
            match self.rules.sorts() {
                true => self.unsorted.insert(span),
                false => self.ready.lane(0).insert_at(due_ms, span),
            }
        }
    }

    pub(super) fn read_schedule(&mut self, cx: &mut Context<'_>) {
        while cx.budget > 0
            && let Some(head) = self.schedule.unread.head(cx.log)
        {
            let (Head::Messages(_, span) | Head::Gone(span)) = head;
            self.schedule.unread.remove(span);
            cx.spend(span.len());
            let Head::Messages(stored, _) = head else {
                self.forget(span);
                continue;
            };
            for (position, message) in stored.messages(span) {
                let due_ms = self
                    .due_ms(&stored, &message, cx)
                    .filter(|_| !cx.config.has(Flaw::ForgetDelays));
                self.schedule.insert(due_ms.unwrap_or(0), position.span());
            }
        }
    }

    /// How many messages are not due yet.
    pub fn delayed(&self) -> u64 {
        self.schedule.len()
    }

    /// Those that are due first, each with that time.
    pub fn next_delayed(&self, limit: usize) -> Vec<(Position, u64)> {
        let each = |(due_ms, span): (u64, Span)| span.positions().map(move |at| (at, due_ms));
        self.schedule.timetable.iter().flat_map(each).take(limit).collect()
    }

    /// Drops them all, and gives how many they were.
    pub fn purge_delayed(&mut self) -> u64 {
        let purged = std::mem::take(&mut self.schedule).positions();
        self.forget_all(&purged);
        purged.len()
    }
}
