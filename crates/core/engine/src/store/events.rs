//! What the store has to tell the other parts, in the order of the log.
//!
//! One batch can make an event for each of its messages in each queue. So messages wait here as a
//! stretch of their batch, and are routed a few at a time as the events are taken.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use topicmesh_log::{Batch, Header, Origin};

use super::routing::Routing;
use crate::{
    Dialect, Message, Position, QueueId,
    position::Span,
    record::preface,
    tables::{Change, Tables, last_values::Replacement},
};

/// Routing pauses once this many events wait.
const MAX_ROUTED: usize = 1024;

/// What the other parts of the shard must know about the log.
#[derive(Debug)]
pub(crate) enum Event {
    /// Consecutive messages of one batch go to this queue.
    Routed { queue: QueueId, span: Span, header: Header },
    /// A message has been sent to this queue by its id, as in a redrive.
    Targeted(QueueId),
    /// Last values have been superseded by messages that have just been routed.
    Replaced(Vec<Replacement>),
    /// The control record at this position has changed the tables.
    Changed(Position, Change),
    /// The writer of this origin waits to hear that its batch is applied here.
    Awaited(Origin),
    /// The record at this position is not one that this release knows.
    Unknown(Position),
    /// The disk has become full, or is no longer.
    DiskChanged,
}

#[derive(Default)]
pub(super) struct Events {
    /// These come first.
    routed: VecDeque<Event>,
    waiting: VecDeque<Waiting>,
}

enum Waiting {
    Event(Event),
    /// By their indexes in the batch.
    Messages(Arc<Batch>, Range<usize>),
}

/// What routing needs.
pub(super) struct Router<'a> {
    pub routing: &'a mut Routing,
    pub tables: &'a Tables,
    pub dialect: &'a dyn Dialect,
}

impl Events {
    pub fn is_empty(&self) -> bool {
        self.routed.is_empty() && self.waiting.is_empty()
    }

    pub fn push(&mut self, event: Event) {
        self.waiting.push_back(Waiting::Event(event));
    }

    pub fn push_messages(&mut self, batch: &Arc<Batch>, indexes: Range<usize>) {
        if !indexes.is_empty() {
            self.waiting.push_back(Waiting::Messages(batch.clone(), indexes));
        }
    }

    /// Without `routes`, messages make no events.
    #[inline]
    pub fn pop(&mut self, routes: bool, router: &mut Router<'_>) -> Option<Event> {
        while self.routed.is_empty() {
            let (batch, mut indexes) = match self.waiting.pop_front()? {
                Waiting::Event(event) => return Some(event),
                Waiting::Messages(batch, indexes) => (batch, indexes),
            };
            if routes {
                self.route(&batch, &mut indexes, router);
            }
            match routes && !indexes.is_empty() {
                true => self.waiting.push_front(Waiting::Messages(batch, indexes)),
                false => router.routing.forget_batch(batch.header().origin),
            }
        }
        self.routed.pop_front()
    }

    /// Consecutive messages that go to the same queues cost one event for each queue.
    fn route(&mut self, batch: &Batch, indexes: &mut Range<usize>, router: &mut Router<'_>) {
        let Router { routing, tables, dialect } = router;
        let (header, mut run, mut run_queues) = (batch.header(), None::<Span>, Vec::new());
        let topology = preface(batch).topology;
        routing.forget_last();
        while self.routed.len() < MAX_ROUTED
            && let Some(index) = indexes.next()
        {
            let position = Position { origin: header.origin, offset: batch.offset(index) };
            let Some(message) = Message::decode(batch.record(index)) else {
                self.end_run(run.take(), &run_queues, header);
                self.routed.push_back(Event::Unknown(position));
                continue;
            };
            self.routed.extend(message.target.map(Event::Targeted));
            let queues = routing.route_applied(
                &message,
                position,
                (topology, header.time_ms),
                tables,
                *dialect,
            );
            if let Some(queues) = queues.filter(|&queues| run_queues != queues) {
                self.end_run(run.take(), &run_queues, header);
                queues.clone_into(&mut run_queues);
            }
            run.get_or_insert(position.span()).end = position.offset + 1;
        }
        self.end_run(run, &run_queues, header);
        routing.forget_last();
    }

    fn end_run(&mut self, run: Option<Span>, queues: &[QueueId], header: &Header) {
        if let Some(span) = run {
            let routed = |&queue| Event::Routed { queue, span, header: *header };
            self.routed.extend(queues.iter().map(routed));
        }
    }
}

#[cfg(test)]
mod tests {
    use topicmesh_proto::records::Bind;

    use super::*;
    use crate::{DeadLettered, Death, Value, router::Edge, store::Draft};

    struct NoHeaders;

    impl Dialect for NoHeaders {
        fn header(&self, _: &Message<'_>, _: &str) -> Option<Value> {
            None
        }

        fn dead_letter(&self, _: &Message<'_>, _: &Death<'_>) -> DeadLettered {
            DeadLettered::default()
        }
    }

    #[test]
    fn a_batch_that_goes_many_ways_is_routed_a_little_at_a_time() {
        let (mut tables, keys) = (Tables::new("prices"), ["even", "odd"]);
        for (key, to_queue) in keys.into_iter().zip(1..) {
            let bind = Bind { key: key.into(), to_queue, ..Bind::default() };
            let id = Position { origin: Origin(2), offset: to_queue };
            tables.router.insert(id, Edge { bind, since: 0 });
        }
        let (mut draft, count) = (Draft::new(Position::default()), 10 * MAX_ROUTED);
        for key in keys.iter().cycle().take(count) {
            draft.push_message(&Message { routing_key: key.as_bytes(), ..Message::default() });
        }
        let mut events = Events::default();
        events.push_messages(&Arc::new(draft.finish(0, 0, &[])), 0..count);

        let routing = &mut Routing::default();
        let router = &mut Router { routing, tables: &tables, dialect: &NoHeaders };
        for offset in 0..count as u64 {
            let Some(Event::Routed { queue, span, .. }) = events.pop(true, router) else {
                panic!()
            };
            assert_eq!((queue.0, span.start, span.len()), (1 + offset % 2, offset, 1));
            assert!(events.routed.len() <= MAX_ROUTED);
        }
        assert!(events.is_empty());
    }
}
