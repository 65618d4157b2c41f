//! Giving a new binding the last values that match it, and a conflating queue's new consumer too.

use std::collections::VecDeque;

use super::{
    Context, Queue,
    lane::{Head, Lane},
};
use crate::record::flags;
use crate::{
    Position, Stored, VhostId,
    position::{PositionSet, Vector},
    record::preface,
    router::{Edge, EdgeId, Node, Query, Routes, Words},
    tables::Tables,
};

/// The last values that a new binding has yet to look at.
#[derive(Debug)]
pub(super) struct Fill {
    edge: EdgeId,
    vhost: VhostId,
    /// Those that a value's routing keys must have.
    words: Words,
    /// Values beyond this reach the queue as live traffic.
    end: Vector,
    /// The values from here on have not been sifted for candidates.
    cursor: Option<Position>,
    candidates: Lane,
    purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    /// The values from before the binding.
    Binding,
    /// All of them. Those that the queue no longer has may have been delivered.
    Consumer { may_repeat: bool },
}

/// The fills under way.
#[derive(Debug, Default)]
pub(super) struct Fills {
    waiting: VecDeque<Fill>,
    /// The latest value found stays unsorted, so that it can be marked if it turns out to be the
    /// last.
    latest: Option<Stored>,
}

impl Fills {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether a value may be one that they have yet to come to.
    pub fn awaits(&self, position: Position) -> bool {
        self.waiting.iter().any(|fill| {
            let is_unsifted =
                fill.cursor.is_some_and(|cursor| cursor <= position) && fill.end.contains(position);
            is_unsifted || fill.candidates.positions().contains(position)
        })
    }
}

/// Values are sifted in memory, which costs about a step for this many.
const SIFTED_PER_STEP: u64 = 16;
const SIFTED_AT_ONCE: usize = 8192;

impl Fill {
    fn sift(&mut self, from: Position, cx: &mut Context<'_>) {
        let (mut values, mut count) = (cx.tables.last_values.of(self.vhost).words_from(from), 0);
        let fitting = values.by_ref().take(SIFTED_AT_ONCE).inspect(|_| count += 1).filter(
            |&(position, words)| words.may_include(self.words) && self.end.contains(position),
        );
        self.candidates.add_all(&PositionSet::from_sorted(fitting.map(|(position, _)| position)));
        self.cursor = values.next().map(|(position, _)| position);
        cx.spend(count / SIFTED_PER_STEP);
    }
}

impl Queue {
    /// Starts to send a new binding the last values that match it.
    pub fn begin_fill(&mut self, edge: EdgeId, tables: &Tables) {
        self.add_fill(edge, Purpose::Binding, tables);
    }

    /// Loads a consumer once it has the queue to itself. Until then it would get only its share.
    #[inline]
    pub(super) fn follow_board(&mut self, tables: &Tables) {
        let sole = self.rules.conflates.then(|| self.roster.sole()).flatten();
        if std::mem::replace(&mut self.kept.board, sole) != sole && sole.is_some() {
            self.refill(tables);
        }
    }

    /// A board that starts again has lost what it had. Does nothing unless the queue conflates.
    pub fn refill(&mut self, tables: &Tables) {
        if !self.rules.conflates {
            return;
        }
        self.fills = Fills::default();
        // What waits already must be marked before it is sent.
        self.sort_again();
        let purpose = Purpose::Consumer { may_repeat: self.has_had_consumer };
        let bound = tables.router.bound_into(Node::Queue(self.id));
        bound
            .filter(|(_, bind)| bind.last_values)
            .for_each(|(edge, _)| self.add_fill(edge, purpose, tables));
    }

    fn add_fill(&mut self, edge: EdgeId, purpose: Purpose, tables: &Tables) {
        let Some(Edge { bind, .. }) = tables.router.edge(edge) else { return };
        let end = tables.applied.clone();
        let (words, cursor) = (Words::of_pattern(bind.key.as_bytes()), Some(Position::default()));
        self.fills.waiting.push_back(Fill {
            edge,
            purpose,
            vhost: VhostId(bind.vhost),
            words,
            end,
            cursor,
            candidates: Lane::default(),
        });
    }

    pub(super) fn fill(&mut self, cx: &mut Context<'_>) {
        let settled = self.kept.take_settled(&self.pending);
        for position in settled.common(cx.tables.last_values.of(self.vhost).current()).positions() {
            for all in [&mut self.pending, &mut self.redelivered] {
                all.insert(position.span());
            }
            self.unsorted.insert(position.span());
            self.kept.insert(position);
        }
        let mut routes = Routes::default();
        // The rest of the budget is for sending them.
        let kept = cx.budget / 2;
        while let Some(fill) = self.fills.waiting.front_mut() {
            if fill.candidates.is_empty() && fill.cursor.is_none() {
                self.fills.waiting.pop_front();
                continue;
            } else if cx.budget <= kept {
                cx.is_cut_short = true;
                return;
            } else if let Some(from) = fill.cursor.filter(|_| fill.candidates.is_empty()) {
                fill.sift(from, cx);
                continue;
            }
            let Some(head) = fill.candidates.head(cx.log) else { return };
            let (Head::Messages(_, span) | Head::Gone(span)) = head;
            let (edge, purpose) = (fill.edge, fill.purpose);
            fill.candidates.remove(span);
            cx.spend(span.len());
            let Head::Messages(stored, _) = head else { continue };
            let topology = preface(&stored.batch).topology;
            for ((position, message), index) in stored.messages(span).zip(stored.index..) {
                let query = Query::new(&message, topology);
                if self.owes(edge, purpose, position, &query, cx, &mut routes) {
                    self.flags |= flags::of(&message);
                    self.add_value(Stored { batch: stored.batch.clone(), index }, purpose, cx);
                }
            }
        }
        self.fills.latest = None;
    }

    fn add_value(&mut self, value: Stored, purpose: Purpose, cx: &mut Context<'_>) {
        let position = value.position();
        if self.pending.insert(position.span()) > 0 {
            self.unsorted.insert(position.span());
            if purpose == (Purpose::Consumer { may_repeat: true }) {
                self.redelivered.insert(position.span());
            }
        } else if !self.unsorted.positions().contains(position) {
            if purpose == (Purpose::Consumer { may_repeat: true }) {
                self.kept.note_borrowed(position);
            }
            return;
        }
        self.kept.insert(position);
        if let Some(earlier) = self.fills.latest.replace(value)
            && self.unsorted.remove(earlier.position().span()) > 0
        {
            self.file(&earlier, earlier.position(), &earlier.message(), cx);
        }
    }

    /// Whether this is still a last value, and one that only this binding brings the queue.
    fn owes(
        &self,
        edge: EdgeId,
        purpose: Purpose,
        position: Position,
        query: &Query<'_>,
        cx: &Context<'_>,
        routes: &mut Routes,
    ) -> bool {
        let (tables, message) = (cx.tables, query.message);
        let mut reaches = |uses: &dyn Fn(EdgeId) -> bool| {
            tables.router.route(&Query { uses, ..*query }, cx.dialect, routes);
            routes.queues.contains(&self.id)
        };
        let since = |edge| tables.router.edge(edge).map_or(0, |edge| edge.since);
        let is_earlier =
            |other| since(other) < since(edge) && tables.router.end_of(other).is_none();
        let key = message.last_value.map_or(&[][..], |value| value.key);
        (query.topology < since(edge) || purpose != Purpose::Binding)
            && tables.last_values.of(message.vhost).get(key, cx.now.wall_ms()) == Some(position)
            && reaches(&|other| other == edge)
            && !reaches(&is_earlier)
    }
}
