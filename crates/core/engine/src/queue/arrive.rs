//! How messages enter a queue and find their place in it.

use topicmesh_log::Header;

use super::{Context, Groups, Queue, complete::Added, lane::Head};
use crate::{
    Message, Now, Position, Stored,
    death::{Dying, Reason},
    position::{PositionSet, Span},
    record::flags,
    rules::Overflow,
};

/// How long a message that found the queue full waits for its publisher to ask.
const VERDICT_WAIT_MS: u64 = 2000;

impl Queue {
    /// Takes messages of one batch that were routed here.
    #[inline]
    pub fn arrive(&mut self, span: Span, header: &Header) {
        self.pending.insert(span);
        self.totals.published += span.len();
        let may_go_ahead = header.flags & flags::PUBLISHED != 0 && self.repeats.is_none();
        self.window.iter_mut().for_each(|window| window.arrive(span, may_go_ahead));
        if self.rules.checks(header.flags) {
            self.unchecked.insert(span);
        }
        self.flags |= header.flags;
        if header.flags & flags::REPEATED != 0 {
            self.redelivered.insert(span);
        }
        if self.rules.refuses() {
            self.unjudged.insert(span);
        }
        if self.must_sort() { self.unsorted.insert(span) } else { self.ready.lane(0).insert(span) }
    }

    /// Live messages also wait in `unsorted` for last values and retained messages to go first.
    pub(super) fn must_sort(&self) -> bool {
        self.rules.sorts()
            || !self.fills.is_empty()
            || !self.unsorted.is_empty()
            || !self.unchecked.is_empty()
            || !self.timed.is_empty()
            || self.replays.is_under_way()
    }

    pub(super) fn sort(&mut self, cx: &mut Context<'_>) {
        if let Groups::Complete(complete) = &mut self.groups {
            self.unsorted.add_all(&complete.take_released());
        }
        self.gate();
        if self.unsorted.is_empty() {
            return;
        } else if !self.rules.sorts() {
            self.sort_plain(cx);
        } else if std::mem::take(&mut self.has_sorted_before) {
            self.sort_known();
        }
        while cx.budget > 0
            && let Some(head) = self.unsorted.head(cx.log)
        {
            let (Head::Messages(_, span) | Head::Gone(span)) = head;
            let Head::Messages(stored, _) = head else {
                self.unsorted.remove(span);
                cx.spend(span.len());
                self.forget(span);
                continue;
            };
            if is_irrevocable(&stored) {
                self.unjudged.remove(span);
            }
            // Only dispatch can tell whether a piece goes to a consumer, or takes up room.
            let is_singly = stored.batch.header().flags & flags::GROUPS != 0
                && self.unjudged.contains(span.first());
            let span = if is_singly { span.take(1) } else { span };
            self.unsorted.remove(span);
            cx.spend(span.len());
            for (position, message) in stored.messages(span) {
                self.file(&stored, position, &message, cx);
            }
            if is_singly {
                self.dispatch(cx);
                self.sidelined.read_sizes(cx.log);
            }
        }
    }

    /// For a queue with one lane: puts the messages there that need not be read.
    fn sort_plain(&mut self, cx: &Context<'_>) {
        let unsorted = self.unsorted.take();
        let mut plain = unsorted.without(&self.unchecked).without(&self.timed);
        if self.rules.conflates {
            plain = plain.common(cx.tables.last_values.of(self.vhost).current());
        }
        self.ready.lane(0).add_all(&plain);
        self.unsorted.add_all(&unsorted.without(&plain));
    }

    /// Puts the messages whose priority is known in their lanes, without reading them.
    fn sort_known(&mut self) {
        let mut unsorted = self.unsorted.take();
        self.unsorted.add_all(&unsorted.common(&self.timed));
        unsorted.remove_all(&self.timed);
        for (priority, positions) in self.priorities.iter() {
            self.ready.lane(priority).add_all(&unsorted.common(positions));
            unsorted.remove_all(positions);
        }
        self.unsorted.add_all(&unsorted);
    }

    /// Finds the place of a message of this batch, which is in none.
    pub(super) fn file(
        &mut self,
        stored: &Stored,
        position: Position,
        message: &Message<'_>,
        cx: &mut Context<'_>,
    ) {
        let (span, published_ms) = (position.span(), cx.published_ms(stored));
        let (is_unchecked, is_unjudged) =
            (self.unchecked.remove(span) > 0, self.unjudged.remove(span) > 0);
        let id = is_unchecked.then(|| self.rules.id_of(message, cx.dialect)).flatten();
        let due_ms = self.due_ms(stored, message, cx);
        self.timed.remove(span);
        let is_early = due_ms > Some(cx.now.wall_ms());
        if id.is_some_and(|id| self.drop_repeat(id, position, published_ms, cx)) {
            return;
        } else if self.conflates(cx) && !cx.tables.is_latest(message, position) {
            return self.skip_value(position, message, cx);
        } else if is_unjudged && !is_early && self.is_full_for(message) {
            if is_unchecked {
                self.unchecked.insert(span);
            }
            self.overflow.entry(cx.now.steady_ms + VERDICT_WAIT_MS).or_default().insert(span);
            return;
        }
        id.inspect(|&id| self.take_id(id, position, published_ms));
        match due_ms.filter(|_| is_early) {
            Some(due_ms) => self.schedule.insert(due_ms, span),
            None => self.place(stored, position, message, due_ms, cx),
        }
    }

    /// For a message that is due, and that the queue has accepted.
    fn place(
        &mut self,
        stored: &Stored,
        position: Position,
        message: &Message<'_>,
        due_ms: Option<u64>,
        cx: &mut Context<'_>,
    ) {
        let time_ms = due_ms.unwrap_or_else(|| cx.published_ms(stored));
        if let (Groups::Complete(complete), Some(piece)) = (&mut self.groups, &message.piece) {
            let was_sent = self.redelivered.contains(position) || self.replays.is_history(stored);
            match complete.add(piece, position, time_ms, was_sent) {
                Added::Kept => {}
                Added::Refused(dying) => self.doom(dying, cx),
                // It has left the dead letters or another queue for this one, and is no publisher's retry.
                Added::Repeated if message.target.is_some() => {
                    let detail = "its group already has a piece with this number".into();
                    self.doom(Dying::of([position], Reason::BadSequence, detail), cx);
                }
                Added::Repeated => {
                    cx.counters.repeated_pieces += 1;
                    self.forget(position.span());
                }
            }
        } else {
            let priority = message.priority.min(self.rules.max_priority);
            match due_ms.or(self.places.get(position)) {
                Some(time_ms) => self.ready.lane(priority).insert_at(time_ms, position.span()),
                None => self.ready.lane(priority).insert(position.span()),
            }
            match self.rules.max_bytes {
                Some(_) => self.ready.size_bytes += message.body.len() as u64,
                None if self.rules.sorts() => self.priorities.insert(priority, position.span()),
                None => {}
            }
        }
    }

    fn is_full_for(&self, message: &Message<'_>) -> bool {
        // What consumers are about to take does not count.
        let credit: u64 = self.roster.open().map(|consumer| self.roster.credit(consumer)).sum();
        let (length, ready_bytes) = match self.ready.len().checked_sub(credit) {
            Some(length) => (length, self.ready.size_bytes),
            None => (0, 0),
        };
        let length = length + self.sidelined.len();
        let size_bytes = ready_bytes + self.sidelined.size_bytes() + message.body.len() as u64;
        self.rules.max_length.is_some_and(|max| length >= max)
            || self.rules.max_bytes.is_some_and(|max| size_bytes > max)
    }

    /// Whether the queue keeps the message. It is turned away only here, where its publisher is
    /// sure to hear of it: another home may have accepted it, and had it confirmed.
    pub fn verdict(&mut self, position: Position, cx: &mut Context<'_>) -> bool {
        let span = position.span();
        if !self.overflow.values_mut().any(|waiting| waiting.remove(span) > 0) {
            return true;
        }
        self.overflow.retain(|_, waiting| !waiting.is_empty());
        if self.rules.overflow == Overflow::RejectAndDeadLetter {
            self.doom(Dying::of([position], Reason::MaxLength, String::new()), cx);
        } else {
            self.forget(span);
        }
        false
    }

    pub(super) fn admit_overflow(&mut self, now: Now) {
        while let Some(entry) =
            self.overflow.first_entry().filter(|entry| *entry.key() <= now.steady_ms)
        {
            self.unsorted.add_all(&entry.remove());
        }
    }

    /// Works out again where every message belongs that is not set aside. This is the slow way to
    /// take messages out of the middle of the queue.
    pub(super) fn sort_again(&mut self) {
        let mut waiting: PositionSet = self.pending.clone();
        self.set_aside().for_each(|positions| waiting.remove_all(positions));
        self.ready
            .lanes()
            .iter()
            .filter_map(super::Lane::timed)
            .for_each(|it| self.timed.add_all(it));
        (self.unsorted, self.ready, self.replays.gated, self.is_disordered) = Default::default();
        match &mut self.groups {
            Groups::Sticky(sticky) => {
                sticky.clear(&self.roster);
                self.sidelined.clear();
                let resting = self.resting.values().flat_map(PositionSet::spans);
                resting.for_each(|span| self.sidelined.insert(span));
            }
            Groups::Complete(complete) => complete.clear(),
        }
        self.unsorted.add_all(&waiting);
        self.has_sorted_before = true;
    }
}

/// A commit, a death and a redrive each end their batch with the record that settles what its
/// messages stand in for. No publisher asks for a verdict on those, and to refuse one would lose it.
fn is_irrevocable(Stored { batch, .. }: &Stored) -> bool {
    Message::decode(batch.record(batch.len() - 1)).is_none()
}
