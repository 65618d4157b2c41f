//! Giving a new binding the last values that match it.

use super::{
    Context, Queue,
    lane::{Head, Lane},
};
use crate::record::flags;
use crate::{
    Position, VhostId,
    position::{PositionSet, Vector},
    record::preface,
    router::{Edge, EdgeId, Query, Routes, Words},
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
        let Some(Edge { bind, .. }) = tables.router.edge(edge) else { return };
        let end = tables.applied.clone();
        let (words, cursor) = (Words::of_pattern(bind.key.as_bytes()), Some(Position::default()));
        self.fills.push_back(Fill {
            edge,
            vhost: VhostId(bind.vhost),
            words,
            end,
            cursor,
            candidates: Lane::default(),
        });
    }

    pub(super) fn fill(&mut self, cx: &mut Context<'_>) {
        let mut routes = Routes::default();
        // The rest of the budget is for sending them.
        let kept = cx.budget / 2;
        while let Some(fill) = self.fills.front_mut() {
            if fill.candidates.is_empty() && fill.cursor.is_none() {
                self.fills.pop_front();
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
            let edge = fill.edge;
            fill.candidates.remove(span);
            cx.spend(span.len());
            let Head::Messages(stored, _) = head else { continue };
            let topology = preface(&stored.batch).topology;
            for (position, message) in stored.messages(span) {
                if self.owes(edge, position, &Query::new(&message, topology), cx, &mut routes)
                    && self.pending.insert(position.span()) > 0
                {
                    self.flags |= flags::of(&message);
                    self.file(position, &message, cx.published_ms(&stored), cx);
                }
            }
        }
    }

    /// Whether this is still a last value, and one that only this binding brings the queue.
    fn owes(
        &self,
        edge: EdgeId,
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
        query.topology < since(edge)
            && tables.last_values.of(message.vhost).get(key, cx.now.wall_ms()) == Some(position)
            && reaches(&|other| other == edge)
            && !reaches(&is_earlier)
    }
}
