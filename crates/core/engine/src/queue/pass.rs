//! One pass over the retained log, in the order of publishing, for what replays owe a queue.

use std::{collections::BTreeSet, sync::Arc};

use topicmesh_log::{Batch, Lookup, Origin};

use super::{Context, repeats::Repeats};
use crate::{
    Message, Position, QueueId,
    position::{PositionSet, Span, Vector, ends},
    record::preface,
    router::{Edge, EdgeId, Query, Routes},
    rules::Rules,
    store::Reader,
    tables::replays::Replay,
};

#[derive(Debug, Default)]
pub(super) struct Pass {
    replays: Vec<Replay>,
    /// How far all of them have got.
    cursor: Vector,
    /// What is applied later is routed to the queue as it comes.
    end: Vector,
    /// The origins that have more, by the clock of their next batch. Where that is unknown it is 0.
    heads: BTreeSet<(u64, Origin)>,
    /// The log has a publisher's retries too. They are told by the times of their day.
    repeats: Repeats,
    routes: Routes,
}

/// What one batch has for the queue.
#[derive(Default)]
pub(super) struct Found {
    pub prompt: Vec<Span>,
    pub delayed: PositionSet,
    pub is_rewind: bool,
    pub flags: u8,
    pub published_ms: u64,
}

impl Pass {
    pub fn replays(&self) -> &[Replay] {
        &self.replays
    }

    /// No replay will bring a message from before this.
    pub fn cursor(&self) -> &Vector {
        &self.cursor
    }

    pub fn is_over(&self) -> bool {
        self.heads.is_empty()
    }

    /// Goes back to where this one starts, which the index tells.
    pub fn add(&mut self, mut replay: Replay, rules: &Rules, applied: &Vector, log: &Reader) {
        for Position { origin, offset: end } in ends(&applied.0) {
            let start = log.skip_older(origin, replay.cursor.end(origin), start_ms(&replay, rules));
            replay.cursor.raise(origin, start.min(end));
        }
        self.replays.iter_mut().for_each(|other| other.cursor.raise_to(&self.cursor));
        match self.replays.is_empty() {
            true => self.cursor.clone_from(&replay.cursor),
            false => self.cursor.lower_to(&replay.cursor),
        }
        self.replays.push(replay);
        self.end.clone_from(applied);
        self.heads = self.cursor.lacks(applied).0.into_keys().map(|it| (0, it)).collect();
        self.repeats = Repeats::default();
    }

    /// `None` once it is over, or while the next batch is being read or repaired.
    pub fn step(&mut self, queue: QueueId, rules: &Rules, cx: &mut Context<'_>) -> Option<Found> {
        let batch = self.next_batch(cx.log)?;
        let header = batch.header();
        let (start, end) = (self.cursor.end(header.origin), self.end.end(header.origin));
        self.cursor.raise(header.origin, header.end.min(end));
        cx.spend(batch.len() as u64 / 4);

        let is_asking = |replay: &&Replay| {
            start_ms(replay, rules) <= header.time_ms
                && replay.cursor.end(header.origin) < header.end
        };
        let asking = || self.replays.iter().filter(is_asking);
        let mut edges: Vec<EdgeId> =
            asking().flat_map(|replay| &replay.terms.bindings).map(|&id| id.into()).collect();
        edges.sort_unstable();
        let has_begun = asking().any(|replay| replay.terms.since_ms <= header.time_ms);
        let is_rewind = asking().any(|replay| replay.terms.is_rewind);
        let published_ms = cx.clocks.published_ms(header);
        let mut found = Found { is_rewind, flags: header.flags, published_ms, ..Found::default() };
        let wanted =
            Wanted { queue, edges, is_rewind, batch: &batch, topology: preface(&batch).topology };
        let mut last = None;
        for index in (batch.seek(start)..batch.seek(end)).filter(|_| !wanted.edges.is_empty()) {
            let Some(message) = Message::decode(batch.record(index)) else { continue };
            let position = Position { origin: header.origin, offset: batch.offset(index) };
            let is_plain = message.target.is_none() && message.extra_keys.is_empty();
            let way = is_plain.then_some((message.vhost, message.exchange, message.routing_key));
            let is_owed = match last {
                Some((known, is_owed)) if Some(known) == way => is_owed,
                _ => {
                    cx.spend(1);
                    let (is_owed, is_per_message) = wanted.owes(&message, &mut self.routes, cx);
                    last = way.filter(|_| !is_per_message).map(|way| (way, is_owed));
                    is_owed
                }
            };
            if !is_owed || self.is_repeat(&message, rules, published_ms, cx) || !has_begun {
                continue;
            }
            let due_ms =
                message.due_in(queue, cx.tables, cx.dialect).map(|due| due.time_ms(published_ms));
            let ttl_ms = message.ttl_ms.into_iter().chain(rules.ttl_ms_at(header.clock)).min();
            let from_ms = due_ms.unwrap_or(published_ms);
            let has_expired =
                ttl_ms.is_some_and(|it| from_ms.saturating_add(it) <= cx.now.wall_ms());
            // A key's older value never follows a newer one.
            let is_stale =
                (is_rewind || rules.conflates) && !cx.tables.is_latest(&message, position);
            match found.prompt.last_mut() {
                _ if has_expired || is_stale => {}
                _ if due_ms > Some(cx.now.wall_ms()) => _ = found.delayed.insert(position.span()),
                Some(run) if run.end == position.offset => run.end += 1,
                _ => found.prompt.push(position.span()),
            }
        }
        self.repeats.shrink(cx.tables.id_room_bytes(cx.config.table_bytes) / 4);
        Some(found)
    }

    fn is_repeat(
        &mut self,
        message: &Message<'_>,
        rules: &Rules,
        published_ms: u64,
        cx: &mut Context<'_>,
    ) -> bool {
        let Some((id, window_ms)) = rules.id_of(message, cx.dialect).zip(rules.deduplication_ms)
        else {
            return false;
        };
        cx.spend(1);
        self.repeats.expire(published_ms.saturating_sub(window_ms));
        let is_repeat = self.repeats.find(id).is_some();
        if !is_repeat {
            self.repeats.remember(id, published_ms);
        }
        is_repeat
    }

    fn next_batch(&mut self, log: &mut Reader) -> Option<Arc<Batch>> {
        loop {
            let &(clock, origin) = self.heads.first()?;
            let (offset, end) = (self.cursor.end(origin), self.end.end(origin));
            let batch = match log.read(origin, offset) {
                _ if offset >= end => None,
                Lookup::Found(batch) => Some(batch).filter(|batch| batch.header().first < end),
                Lookup::Reading(_) => return None,
                Lookup::Missing(hole) if hole.start < end => return None,
                Lookup::Missing(_) | Lookup::End => None,
            };
            self.heads.pop_first();
            match batch {
                None => self.cursor.raise(origin, end),
                Some(batch) if batch.header().clock == clock => {
                    self.heads.insert((0, origin));
                    return Some(batch);
                }
                Some(batch) => _ = self.heads.insert((batch.header().clock, origin)),
            }
        }
    }
}

/// A window early, to know the first copies of the repeats that follow.
fn start_ms(replay: &Replay, rules: &Rules) -> u64 {
    replay.terms.since_ms.saturating_sub(rules.deduplication_ms.unwrap_or(0))
}

/// The bindings that ask for the messages of one batch.
struct Wanted<'a> {
    queue: QueueId,
    /// In order.
    edges: Vec<EdgeId>,
    is_rewind: bool,
    batch: &'a Batch,
    topology: u64,
}

impl Wanted<'_> {
    /// Whether these bindings match the message, and none has brought it already. Also gives
    /// whether that may be otherwise for the next with its exchange and key.
    fn owes(&self, message: &Message<'_>, routes: &mut Routes, cx: &Context<'_>) -> (bool, bool) {
        let router = &cx.tables.router;
        // With today's bindings. Other queues' count too: they decide what a hash or an alternate
        // gets.
        let mut reaches = |by: &dyn Fn(EdgeId) -> bool| {
            let is_own = |id| router.edge(id).is_some_and(|it| it.bind.to_queue == self.queue.0);
            let uses = &|id| !is_own(id) || by(id);
            router.route(&Query { uses, ..Query::new(message, u64::MAX) }, cx.dialect, routes);
            (routes.queues.contains(&self.queue), routes.is_per_message)
        };
        let (is_matched, is_per_message) = reaches(&|id| {
            // What was sent to the name before this queue had it was meant for another.
            let is_namesakes =
                |edge: &Edge| edge.bind.source.is_empty() && self.topology < edge.since;
            self.edges.binary_search(&id).is_ok() && !router.edge(id).is_some_and(is_namesakes)
        });
        if !is_matched || self.is_rewind {
            return (is_matched, is_per_message);
        }
        // Replays end in the order in which they began.
        let first = self.edges.iter().filter_map(|&id| Some(router.edge(id)?.since)).min();
        let (was_brought, varies) = reaches(&|id| {
            router.edge(id).is_some_and(|edge| {
                let has_filled = edge.bind.last_values
                    && edge.bind.replay_since_ms.is_none()
                    && message.last_value.is_some();
                let has_looked_back = has_filled || edge.replays(self.batch.header().time_ms);
                edge.since <= self.topology || Some(edge.since) < first && has_looked_back
            })
        });
        (!was_brought, is_per_message || varies)
    }
}
