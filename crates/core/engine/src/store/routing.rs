//! Routing each message once, and a run of messages with one exchange and key once for all.
//!
//! Most messages are routed when their batch is applied. One that is mandatory, or that a full queue
//! may refuse, is routed when it is published. That result is kept for when its batch is applied.

use std::{collections::VecDeque, ops::Range};

use topicmesh_log::Origin;

use crate::{
    Dialect, Message, Position, QueueId, VhostId,
    position::Span,
    router::{Query, Routes},
    tables::Tables,
};

/// How many queue ids are kept for the open batch. Messages past that are routed again.
const MAX_KEPT: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Routing {
    routes: Routes,
    /// Those of `routes` that refuse publishes when they are full.
    refusing: Vec<QueueId>,
    /// The exchange and routing key that `routes` is for, if it holds for any message with them.
    exchange: Vec<u8>,
    key: Vec<u8>,
    vhost: VhostId,
    is_reusable: bool,
    /// Messages of the open batch that have been routed, with their part of `kept_queues`.
    kept: VecDeque<(Span, Range<usize>)>,
    kept_queues: Vec<QueueId>,
}

/// Where a message goes.
pub(crate) struct Destinations<'a> {
    pub queues: &'a [QueueId],
    /// Those of them that refuse publishes when they are full.
    pub refusing: &'a [QueueId],
}

impl Routing {
    /// The next message may be of another batch.
    pub fn forget_last(&mut self) {
        self.is_reusable = false;
    }

    /// The messages of a batch have all been routed, or need not be.
    pub fn forget_batch(&mut self, origin: Origin) {
        self.kept.retain(|(span, _)| span.origin != origin);
    }

    /// The tables have changed.
    pub fn forget_all(&mut self) {
        self.forget_last();
        self.kept.clear();
    }

    /// Routes a message that is about to be written.
    #[inline]
    pub fn route_new(
        &mut self,
        message: &Message<'_>,
        tables: &Tables,
        dialect: &dyn Dialect,
    ) -> Destinations<'_> {
        let query = Query { is_last_value: false, ..Query::new(message, tables.topology) };
        if self.route(&query, tables, dialect) {
            let refuses =
                |&id: &QueueId| tables.queues.get(id).is_some_and(|it| it.rules.refuses());
            self.refusing.clear();
            if tables.queues.any_refuses() {
                self.refusing.extend(self.routes.queues.iter().copied().filter(refuses));
            }
        }
        self.destinations()
    }

    /// Keeps the result of [`route_new`](Self::route_new) for a message that is now published.
    #[inline]
    pub fn keep(&mut self, position: Position) -> Destinations<'_> {
        let queues = &self.routes.queues;
        if let Some((span, range)) = self.kept.back_mut()
            && span.past() == position
            && self.kept_queues[range.clone()] == **queues
        {
            span.end += 1;
            return self.destinations();
        } else if self.kept.is_empty() {
            self.kept_queues.clear();
        }
        let range = self.kept_queues.len()..self.kept_queues.len() + queues.len();
        if range.end <= MAX_KEPT {
            self.kept_queues.extend(queues);
            self.kept.push_back((position.span(), range));
        }
        self.destinations()
    }

    /// The queues of a message that is being applied. `None` if they are those of the last call.
    /// `topology` and `time_ms` are its batch's.
    #[inline]
    pub fn route_applied(
        &mut self,
        message: &Message<'_>,
        position: Position,
        (topology, time_ms): (u64, u64),
        tables: &Tables,
        dialect: &dyn Dialect,
    ) -> Option<&[QueueId]> {
        if self.kept.front().is_some_and(|(span, _)| span.origin == position.origin) {
            while self.kept.pop_front_if(|(span, _)| span.end <= position.offset).is_some() {}
            if let Some((_, range)) = self.kept.front().filter(|(span, _)| span.contains(position))
            {
                self.is_reusable = false;
                return Some(&self.kept_queues[range.clone()]);
            }
        }
        self.route(&Query { time_ms, ..Query::new(message, topology) }, tables, dialect)
            .then_some(&self.routes.queues)
    }

    #[inline]
    fn destinations(&self) -> Destinations<'_> {
        Destinations { queues: &self.routes.queues, refusing: &self.refusing }
    }

    /// Leaves the result in `routes`, and gives false if it was there already.
    #[inline]
    fn route(&mut self, query: &Query<'_>, tables: &Tables, dialect: &dyn Dialect) -> bool {
        let message = query.message;
        if self.is_reusable
            && (message.exchange, message.routing_key) == (&self.exchange, &self.key)
            && message.vhost == self.vhost
            && message.target.is_none()
            && message.extra_keys.is_empty()
        {
            return false;
        }
        tables.router.route(query, dialect, &mut self.routes);
        self.is_reusable = !self.routes.is_per_message;
        self.vhost = message.vhost;
        message.exchange.clone_into(&mut self.exchange);
        message.routing_key.clone_into(&mut self.key);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use topicmesh_proto::records::{Bind, Matcher};

    use super::*;
    use crate::{DeadLettered, Death, Value, router::Edge, value};

    /// Every message has every header. Counts how often it is asked for one.
    #[derive(Default)]
    struct Counting(AtomicUsize);

    impl Dialect for Counting {
        fn header(&self, _: &Message<'_>, _: &str) -> Option<Value> {
            self.0.fetch_add(1, Ordering::Relaxed);
            Some(Value::Boolean(true))
        }

        fn dead_letter(&self, _: &Message<'_>, _: &Death<'_>) -> DeadLettered {
            DeadLettered::default()
        }
    }

    fn at(offset: u64) -> Position {
        Position { origin: Origin(1), offset }
    }

    fn bind_by_header(tables: &mut Tables, to_queue: u64) {
        let arguments = value::table_to_proto(&[("h".into(), Value::Boolean(true))].into());
        let (source, matcher) = ("x".into(), Matcher::Headers.into());
        let bind = Bind { source, matcher, arguments, to_queue, ..Bind::default() };
        let id = Position { origin: Origin(2), offset: to_queue };
        tables.router.insert(id, Edge { bind, since: 0 });
    }

    #[test]
    fn a_publish_is_routed_again_only_if_the_tables_have_changed() {
        let (mut tables, dialect) = (Tables::new("prices"), Counting::default());
        let (mut routing, message) =
            (Routing::default(), Message { exchange: b"x", ..Message::default() });
        bind_by_header(&mut tables, 1);
        for offset in 0..3 {
            routing.route_new(&message, &tables, &dialect);
            assert_eq!(routing.keep(at(offset)).queues, [QueueId(1)]);
        }
        for offset in 0..2 {
            let queues = routing.route_applied(&message, at(offset), (0, 0), &tables, &dialect);
            assert_eq!(queues, Some(&[QueueId(1)][..]));
        }
        assert_eq!(dialect.0.load(Ordering::Relaxed), 3);

        bind_by_header(&mut tables, 2);
        routing.forget_all();
        let queues = routing.route_applied(&message, at(2), (0, 0), &tables, &dialect);
        assert_eq!(queues, Some(&[QueueId(1), QueueId(2)][..]));
    }
}
