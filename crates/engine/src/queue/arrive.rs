//! How messages enter a queue and find their place in it.

use topicmesh_log::Header;

use super::{
    Context, Groups, Queue,
    complete::Added,
    death::{Dying, Reason},
    lane::{Head, Lane},
    policy::Overflow,
};
use crate::{
    Message, Now, Position,
    position::{PositionSet, Span},
    record::flags,
    router::{EdgeId, Query, Routes},
    tables::Tables,
};

/// How long a message that found the queue full waits for its publisher to ask.
const VERDICT_WAIT_MS: u64 = 2000;

/// The last values that a new binding has yet to look at.
#[derive(Debug)]
pub(super) struct Fill {
    edge: EdgeId,
    candidates: Lane,
}

impl Queue {
    /// Takes messages of one batch that were routed here.
    #[inline]
    pub fn arrive(&mut self, span: Span, header: &Header) {
        match self.pending.insert(span) {
            added if added == span.len() => {}
            // A replay can overlap a load.
            0 => return,
            _ => return self.sort_again(),
        }
        self.has_had_ttl |= header.flags & flags::TTL != 0;
        if self.resumed.as_ref().is_some_and(|resumed| resumed.may_have_sent(span, header)) {
            self.redelivered.insert(span);
        }
        if self.policy.refuses() {
            self.unjudged.insert(span);
        }
        if self.must_sort() { self.unsorted.insert(span) } else { self.ready.lane(0).insert(span) }
    }

    /// Live messages also wait in `unsorted` for the last values to go first.
    pub(super) fn must_sort(&self) -> bool {
        self.policy.sorts() || !self.fills.is_empty() || !self.unsorted.is_empty()
    }

    pub(super) fn sort(&mut self, cx: &mut Context<'_>) {
        if self.unsorted.is_empty() {
            return;
        } else if !self.policy.sorts() {
            return self.ready.lane(0).add_all(&self.unsorted.take());
        }
        while cx.budget > 0
            && let Some(head) = self.unsorted.head(cx.log)
        {
            let (Head::Messages(_, span) | Head::Gone(span)) = head;
            self.unsorted.remove(span);
            cx.spend(span.len());
            let Head::Messages(stored, _) = head else {
                self.forget(span);
                continue;
            };
            for (position, message) in stored.messages(span) {
                self.file(position, &message, stored.time_ms(), cx);
            }
        }
    }

    fn file(
        &mut self,
        position: Position,
        message: &Message<'_>,
        time_ms: u64,
        cx: &mut Context<'_>,
    ) {
        if let (Groups::Complete(complete), Some(piece)) = (&mut self.groups, &message.piece) {
            match complete.add(piece, position, time_ms) {
                Added::Kept => {}
                Added::Refused(dying) => self.doom(dying, cx),
                Added::Repeated => {
                    cx.counters.repeated_pieces += 1;
                    self.forget(position.span());
                }
            }
        } else if self.unjudged.remove(position.span()) > 0 && self.is_full_for(message) {
            let until_ms = cx.now.steady_ms + VERDICT_WAIT_MS;
            self.overflow.entry(until_ms).or_default().insert(position.span());
        } else {
            self.ready.lane(message.priority.min(self.policy.max_priority)).insert(position.span());
            self.ready.size_bytes += self.policy.max_bytes.map_or(0, |_| message.body.len() as u64);
        }
    }

    fn is_full_for(&self, message: &Message<'_>) -> bool {
        // What consumers are about to take does not count.
        let credit: u64 = self.seats.open().map(|seat| self.seats.credit(seat)).sum();
        let Some(length) = self.ready.len().checked_sub(credit) else { return false };
        let size_bytes = self.ready.size_bytes + message.body.len() as u64;
        self.policy.max_length.is_some_and(|max| length >= max)
            || self.policy.max_bytes.is_some_and(|max| size_bytes > max)
    }

    /// Whether the queue keeps the message. It is turned away only here, where its publisher is
    /// sure to hear of it: another home may have accepted it, and had it confirmed.
    pub fn verdict(&mut self, position: Position, cx: &mut Context<'_>) -> bool {
        let span = position.span();
        if !self.overflow.values_mut().any(|waiting| waiting.remove(span) > 0) {
            return true;
        }
        self.overflow.retain(|_, waiting| !waiting.is_empty());
        if self.policy.overflow == Overflow::RejectAndDeadLetter {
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

    /// Starts to send a new binding the last values that match it.
    pub fn begin_fill(&mut self, edge: EdgeId, tables: &Tables) {
        let current = tables.last_values.current();
        let mut candidates = Lane::default();
        match tables.router.edge(edge).and_then(|edge| edge.start.as_ref()) {
            Some(start) => candidates.add_all(&current.within(start)),
            None => candidates.add_all(current),
        }
        self.fills.push_back(Fill { edge, candidates });
    }

    pub(super) fn fill(&mut self, cx: &mut Context<'_>) {
        let mut routes = Routes::default();
        // The rest of the budget is for sending them.
        let kept = cx.budget / 2;
        while let Some(fill) = self.fills.front_mut() {
            if fill.candidates.is_empty() {
                self.fills.pop_front();
                continue;
            } else if cx.budget <= kept {
                cx.is_cut_short = true;
                return;
            }
            let Some(head) = fill.candidates.head(cx.log) else { return };
            let (Head::Messages(_, span) | Head::Gone(span)) = head;
            let edge = fill.edge;
            fill.candidates.remove(span);
            cx.spend(span.len());
            let Head::Messages(stored, _) = head else { continue };
            for (position, message) in stored.messages(span) {
                if self.owes(edge, position, &message, cx, &mut routes)
                    && self.pending.insert(position.span()) > 0
                {
                    self.has_had_ttl |= message.ttl_ms.is_some();
                    self.file(position, &message, stored.time_ms(), cx);
                }
            }
        }
    }

    /// Whether this is still a last value, and one that only this binding brings the queue.
    fn owes(
        &self,
        edge: EdgeId,
        position: Position,
        message: &Message<'_>,
        cx: &Context<'_>,
        routes: &mut Routes,
    ) -> bool {
        let tables = cx.tables;
        let mut reaches = |uses: &dyn Fn(EdgeId) -> bool| {
            let query = Query { message, position, is_last_value: true, uses };
            tables.router.route(&query, &tables.writers, cx.dialect, routes);
            routes.queues.contains(&self.id)
        };
        let start = tables.router.edge(edge).and_then(|edge| edge.start.as_ref());
        let is_earlier = |other| {
            start.is_some_and(|start| start.contains(other))
                && !tables.router.ended().contains_key(&other)
        };
        let key = message.last_value.map_or(&[][..], |value| value.key);
        tables.last_values.get(key, cx.now.wall_ms()) == Some(position)
            && reaches(&|other| other == edge)
            && !reaches(&is_earlier)
    }

    /// Works out again where every message belongs that is not set aside. This is the slow way to
    /// take messages out of the middle of the queue.
    pub(super) fn sort_again(&mut self) {
        let mut waiting: PositionSet = self.pending.clone();
        self.set_aside().for_each(|positions| waiting.remove_all(positions));
        (self.unsorted, self.ready) = Default::default();
        match &mut self.groups {
            Groups::Sticky(sticky) => sticky.clear(&self.seats),
            Groups::Complete(complete) => complete.clear(),
        }
        self.unsorted.add_all(&waiting);
    }
}
