//! One index of all bindings, which answers for any message that may still have to be routed.
//!
//! A queue's place in the default exchange and an alternate exchange are bindings too, so the router
//! needs to know nothing about queues or exchanges. A binding has a lifetime in the log: routing a
//! message gives the same queues whenever, and on whichever shard, it is done.

mod filter;
mod headers;
#[cfg(test)]
mod tests;
mod topic;
mod words;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub(crate) use filter::Filter;
pub(crate) use headers::HeaderMatch;
use topic::{Patterns, States};
use topicmesh_proto::records::{Bind, Matcher};
pub(crate) use words::Words;

use crate::{Dialect, Message, Position, QueueId, position::Vector, value, writers::Writers};

/// The position of the record that made the binding.
pub(crate) type EdgeId = Position;

#[derive(Debug)]
pub(crate) struct Edge {
    pub bind: Bind,
    /// The messages that came before it. `None` once none of them can be routed again.
    pub start: Option<Arc<Vector>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Node {
    Queue(QueueId),
    Exchange(String),
}

impl Node {
    pub fn of(bind: &Bind) -> Self {
        match bind.to_queue {
            0 => Self::Exchange(bind.to_exchange.clone()),
            id => Self::Queue(QueueId(id)),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Router {
    edges: BTreeMap<EdgeId, Edge>,
    sources: BTreeMap<Vec<u8>, Source>,
    /// By destination, source and key.
    incoming: BTreeSet<(Node, String, String, EdgeId)>,
    /// The edges that still have a start.
    young: BTreeSet<EdgeId>,
    /// Where each edge was unbound, which several shards may do. That may arrive before the edge.
    ended: BTreeMap<EdgeId, Vec<Position>>,
    /// The ended edges whose place an equal one has taken. To users the two are one binding.
    renewed: BTreeSet<EdgeId>,
    /// How many edges lead to an alternate exchange.
    fallbacks: usize,
}

#[derive(Debug, Default)]
struct Source {
    all: BTreeSet<EdgeId>,
    direct: BTreeMap<Vec<u8>, BTreeSet<EdgeId>>,
    fanout: BTreeSet<EdgeId>,
    topic: Patterns<EdgeId>,
    headers: BTreeMap<EdgeId, HeaderMatch>,
    fallback: BTreeSet<EdgeId>,
    filters: BTreeMap<EdgeId, Filter>,
}

/// One message to route.
pub(crate) struct Query<'a> {
    pub message: &'a Message<'a>,
    pub position: Position,
    /// It is its key's last value, which a binding takes even from before its start.
    pub is_last_value: bool,
    /// Lets the caller ask what the result was without some edges.
    pub uses: &'a dyn Fn(EdgeId) -> bool,
    /// If set, unbinds outside this vector are ignored.
    pub unbinds: Option<&'a Vector>,
}

impl<'a> Query<'a> {
    /// With all that is known of the bindings.
    #[inline]
    pub fn new(message: &'a Message<'a>, position: Position) -> Self {
        let is_last_value = message.last_value.is_some_and(|value| value.retain);
        Self { message, position, is_last_value, uses: &|_| true, unbinds: None }
    }
}

/// The result of routing, and the buffers for it.
#[derive(Debug, Default)]
pub(crate) struct Routes {
    /// Sorted, without repeats.
    pub queues: Vec<QueueId>,
    /// The result depends on more than exchange and key, so it cannot be used for the next message.
    pub is_per_message: bool,
    matched: Vec<EdgeId>,
    states: States,
}

/// An empty `Vec` points nowhere, and on some processors `memcmp` is many times slower for that.
/// Every publish is compared with the default exchange's empty name.
pub(crate) fn map_key(name: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(name.len().max(1));
    key.extend_from_slice(name.as_bytes());
    key
}

fn is_same(one: &Bind, other: &Bind) -> bool {
    (one.to_queue, one.matcher) == (other.to_queue, other.matcher)
        && (&one.to_exchange, &one.source, &one.key)
            == (&other.to_exchange, &other.source, &other.key)
        && one.arguments == other.arguments
}

impl Router {
    pub fn route(
        &self,
        query: &Query<'_>,
        writers: &Writers,
        dialect: &dyn Dialect,
        routes: &mut Routes,
    ) {
        let message = query.message;
        routes.queues.clear();
        routes.is_per_message = message.target.is_some() || !message.extra_keys.is_empty();
        if let Some(queue) = message.target {
            // Through the default binding, so that every way into a queue has a start.
            let mut own = self.edges_into(Node::Queue(queue), Some("")).map(|(id, _)| id);
            if own.any(|id| self.admits(id, query, writers, &mut routes.is_per_message)) {
                routes.queues.push(queue);
            }
            return;
        }

        let (mut reached, mut unvisited) = (BTreeSet::new(), Vec::new());
        let mut exchange = Some(message.exchange);
        while let Some(name) = exchange {
            if let Some(source) = self.sources.get(name) {
                self.match_source(source, query, writers, dialect, routes);
                for bind in routes.matched.iter().map(|id| &self.edges[id].bind) {
                    let next = bind.to_exchange.as_bytes();
                    if bind.to_queue != 0 {
                        routes.queues.push(QueueId(bind.to_queue));
                    } else if next != message.exchange && reached.insert(next) {
                        unvisited.push(next);
                    }
                }
            }
            exchange = unvisited.pop();
        }
        routes.queues.sort_unstable();
        routes.queues.dedup();
    }

    fn match_source(
        &self,
        source: &Source,
        query: &Query<'_>,
        writers: &Writers,
        dialect: &dyn Dialect,
        routes: &mut Routes,
    ) {
        let Routes { matched, states, is_per_message, .. } = routes;
        matched.clear();
        matched.extend(&source.fanout);
        let message = query.message;
        matched.extend(source.topic.matches(message.keys(), states));
        let direct = |key| source.direct.get(key).into_iter().flatten();
        if message.extra_keys.is_empty() {
            matched.extend(direct(message.routing_key));
        } else {
            // However often a key is repeated, each binding is matched once.
            matched.extend(BTreeSet::from_iter(message.keys()).into_iter().flat_map(direct));
        }
        for (&id, wanted) in &source.headers {
            *is_per_message = true;
            if wanted.matches(|name| dialect.header(query.message, name)) {
                matched.push(id);
            }
        }
        matched.retain(|&id| self.admits(id, query, writers, is_per_message));
        if !source.filters.is_empty() {
            *is_per_message = true;
            let passes =
                |filter: &Filter| filter.matches(|name| dialect.header(query.message, name));
            matched.retain(|id| source.filters.get(id).is_none_or(passes));
        }
        if matched.is_empty() {
            matched.extend(
                source
                    .fallback
                    .iter()
                    .filter(|&&id| self.admits(id, query, writers, is_per_message)),
            );
        }
    }

    /// Whether the message lies within the edge's lifetime.
    fn admits(
        &self,
        id: EdgeId,
        query: &Query<'_>,
        writers: &Writers,
        is_per_message: &mut bool,
    ) -> bool {
        let had_seen = |&end: &Position| {
            query.unbinds.is_none_or(|known| known.contains(end))
                && writers.had_seen(query.position, end)
        };
        if !(query.uses)(id) || self.ended.get(&id).is_some_and(|ends| ends.iter().any(had_seen)) {
            return false;
        }
        let edge = &self.edges[&id];
        let early = edge.start.as_ref().is_some_and(|start| start.contains(query.position));
        *is_per_message |= early && edge.bind.last_values;
        !early || (edge.bind.last_values && query.is_last_value)
    }

    pub fn insert(&mut self, id: EdgeId, edge: Edge) {
        self.remove(id);
        let bind = &edge.bind;
        let source = self.sources.entry(map_key(&bind.source)).or_default();
        source.all.insert(id);
        source
            .filters
            .extend(Filter::read(&bind.arguments).ok().flatten().map(|filter| (id, filter)));
        match bind.matcher() {
            Matcher::Direct => _ = source.direct.entry(map_key(&bind.key)).or_default().insert(id),
            Matcher::Fanout => _ = source.fanout.insert(id),
            Matcher::Topic => source.topic.insert(bind.key.as_bytes(), id),
            Matcher::Headers => {
                source
                    .headers
                    .insert(id, HeaderMatch::new(value::table_from_proto(&bind.arguments)));
            }
            Matcher::Fallback => self.fallbacks += usize::from(source.fallback.insert(id)),
        }
        self.incoming.insert((Node::of(bind), bind.source.clone(), bind.key.clone(), id));
        if edge.start.is_some() {
            self.young.insert(id);
        }
        self.edges.insert(id, edge);
    }

    fn remove(&mut self, id: EdgeId) {
        let Some(Edge { bind, .. }) = self.edges.remove(&id) else { return };
        let source = self.sources.get_mut(bind.source.as_bytes()).expect("indexed with the edge");
        source.all.remove(&id);
        source.fanout.remove(&id);
        source.headers.remove(&id);
        self.fallbacks -= usize::from(source.fallback.remove(&id));
        source.filters.remove(&id);
        if bind.matcher() == Matcher::Topic {
            source.topic.remove(bind.key.as_bytes(), id);
        } else if source
            .direct
            .get_mut(bind.key.as_bytes())
            .is_some_and(|ids| ids.remove(&id) && ids.is_empty())
        {
            source.direct.remove(bind.key.as_bytes());
        }
        if source.all.is_empty() {
            self.sources.remove(bind.source.as_bytes());
        }
        self.young.remove(&id);
        self.renewed.remove(&id);
        self.incoming.remove(&(Node::of(&bind), bind.source, bind.key, id));
    }

    /// Gives whether this is the first that is heard of its end.
    pub fn end(&mut self, id: EdgeId, position: Position) -> bool {
        // A renewal is the new binding, directly followed by the end of the old.
        let previous = Position { offset: position.offset.wrapping_sub(1), ..position };
        if let Some((old, new)) = self.edges.get(&id).zip(self.edges.get(&previous))
            && id != previous
            && is_same(&old.bind, &new.bind)
        {
            self.renewed.insert(id);
        }
        let ends = self.ended.entry(id).or_default();
        ends.push(position);
        ends.len() == 1
    }

    pub fn has_alternates(&self) -> bool {
        self.fallbacks > 0
    }

    /// A deleted queue takes no message, however old. Gives the bindings that it had.
    pub fn remove_queue(&mut self, queue: QueueId) -> Vec<EdgeId> {
        let bound = self.bound_into(Node::Queue(queue)).filter(|(_, bind)| !bind.source.is_empty());
        let bound = bound.map(|(id, _)| id).collect();
        let ids: Vec<_> = self.edges_into(Node::Queue(queue), None).map(|(id, _)| id).collect();
        ids.into_iter().for_each(|id| self.remove(id));
        bound
    }

    /// Drops the starts of the edges that `is_past` names.
    pub fn drop_starts(&mut self, is_past: impl Fn(EdgeId, &Edge) -> bool) {
        self.young.retain(|id| {
            let edge = self.edges.get_mut(id).expect("indexed with the edge");
            if is_past(*id, edge) {
                edge.start = None;
            }
            edge.start.is_some()
        });
    }

    /// Forgets the edges that were unbound before `horizon`, but not a renewed one that is in use.
    pub fn prune(&mut self, horizon: &Vector, is_in_use: impl Fn(&Bind) -> bool) {
        let is_past = |id: &EdgeId, ends: &mut Vec<Position>| {
            ends.iter().all(|&end| horizon.contains(end))
                && !(self.renewed.contains(id) && is_in_use(&self.edges[id].bind))
        };
        let gone: Vec<_> = self.ended.extract_if(.., is_past).collect();
        gone.into_iter().for_each(|(id, _)| self.remove(id));
    }

    /// With the bindings that have ended and are still kept, but a renewed one only once.
    pub fn len(&self) -> usize {
        self.edges.len() - self.renewed.len()
    }

    pub fn edge(&self, id: EdgeId) -> Option<&Edge> {
        self.edges.get(&id)
    }

    pub fn edges(&self) -> &BTreeMap<EdgeId, Edge> {
        &self.edges
    }

    pub fn ended(&self) -> &BTreeMap<EdgeId, Vec<Position>> {
        &self.ended
    }

    /// The edges that still have a start, with it.
    pub fn young(&self) -> impl Iterator<Item = (EdgeId, &Bind, &Vector)> {
        self.young.iter().filter_map(|id| {
            let edge = &self.edges[id];
            Some((*id, &edge.bind, &**edge.start.as_ref()?))
        })
    }

    /// The edges into a node, from one exchange or from all, whether or not they have ended.
    pub fn edges_into<'a>(
        &'a self,
        to: Node,
        source: Option<&'a str>,
    ) -> impl Iterator<Item = (EdgeId, &'a Edge)> {
        let first =
            (to.clone(), source.unwrap_or("").to_owned(), String::new(), Position::default());
        self.incoming
            .range(first..)
            .take_while(move |entry| entry.0 == to && source.is_none_or(|source| entry.1 == source))
            .map(|entry| (entry.3, &self.edges[&entry.3]))
    }

    /// The bindings in force into a node.
    pub fn bound_into(&self, to: Node) -> impl Iterator<Item = (EdgeId, &Bind)> {
        self.in_force(self.edges_into(to, None).map(|(id, _)| id))
    }

    /// The bindings in force out of an exchange.
    pub fn bound_from(&self, source: &str) -> impl Iterator<Item = (EdgeId, &Bind)> {
        self.in_force(
            self.sources
                .get(source.as_bytes())
                .into_iter()
                .flat_map(|source| source.all.iter().copied()),
        )
    }

    /// The bindings in force that say the same. Shards that bind at the same time make one each.
    pub fn equal_to(&self, bind: &Bind) -> Vec<EdgeId> {
        let entry = |id| (Node::of(bind), bind.source.clone(), bind.key.clone(), id);
        let ids = self
            .incoming
            .range(entry(Position::default())..=entry(Position::MAX))
            .map(|entry| entry.3);
        self.in_force(ids).filter(|(_, other)| is_same(bind, other)).map(|(id, _)| id).collect()
    }

    fn in_force(&self, ids: impl Iterator<Item = EdgeId>) -> impl Iterator<Item = (EdgeId, &Bind)> {
        ids.filter(|id| !self.ended.contains_key(id)).map(|id| (id, &self.edges[&id].bind))
    }
}
