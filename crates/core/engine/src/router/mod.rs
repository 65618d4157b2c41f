//! One index of all bindings, which answers for any message that may still have to be routed.
//!
//! A queue's place in the default exchange and an alternate exchange are bindings too, so the router
//! needs to know nothing about queues or exchanges. Changes of topology are numbered, and each
//! message has the number that its writer knew. So routing a message gives the same queues whenever,
//! and on whichever shard, it is done.

mod filter;
mod headers;
pub(crate) mod shares;
#[cfg(test)]
mod tests;
mod topic;
mod words;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use filter::Filter;
pub(crate) use headers::HeaderMatch;
use topic::{Patterns, States};
use topicmesh_proto::records::{Bind, Matcher};
pub(crate) use words::Words;

use crate::{Dialect, Message, Position, QueueId, VhostId, position::Vector, value};
use litemap::LiteMap;

/// The position of the record that made the binding.
pub(crate) type EdgeId = Position;

#[derive(Debug)]
pub(crate) struct Edge {
    pub bind: Bind,
    /// The change of topology that made it.
    pub since: u64,
}

impl Edge {
    /// Whether it asks for the retained messages of this time.
    #[inline]
    pub fn replays(&self, time_ms: u64) -> bool {
        self.bind.replay_since_ms.is_some_and(|since_ms| since_ms <= time_ms)
    }
}

/// The change of topology that ended a binding, and its record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct End {
    pub until: u64,
    pub record: Position,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Node {
    Queue(QueueId),
    Exchange(VhostId, String),
}

impl Node {
    pub fn of(bind: &Bind) -> Self {
        match bind.to_queue {
            0 => Self::Exchange(VhostId(bind.vhost), bind.to_exchange.clone()),
            id => Self::Queue(QueueId(id)),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Router {
    edges: BTreeMap<EdgeId, Box<Edge>>,
    sources: BTreeMap<VhostId, BTreeMap<Vec<u8>, Source>>,
    incoming: BTreeSet<Incoming>,
    memory_bytes: u64,
    /// Edges that are kept for the messages from before their end.
    ended: BTreeMap<EdgeId, End>,
}

/// An edge by its destination, and the checksums of its source and key, which cost less than copies.
type Incoming = (Node, u32, u32, EdgeId);

fn incoming(bind: &Bind, id: EdgeId) -> Incoming {
    (
        Node::of(bind),
        crc32fast::hash(bind.source.as_bytes()),
        crc32fast::hash(bind.key.as_bytes()),
        id,
    )
}

/// About what a binding takes in memory, and while a snapshot is made.
pub(crate) fn cost(bind: &Bind) -> u64 {
    const EDGE_BYTES: usize = 590;
    const WORD_BYTES: usize = 90;
    let words = if bind.matcher() == Matcher::Topic {
        topic::words(bind.key.as_bytes()).count()
    } else {
        1
    };
    let text_bytes = bind.source.len() + bind.key.len() + bind.to_exchange.len();
    (EDGE_BYTES + WORD_BYTES * words + 5 * text_bytes) as u64 + value::memory_bytes(&bind.arguments)
}

#[derive(Debug, Default)]
struct Source {
    all: BTreeSet<EdgeId>,
    direct: BTreeMap<Vec<u8>, LiteMap<EdgeId, ()>>,
    fanout: BTreeSet<EdgeId>,
    topic: Patterns<EdgeId>,
    headers: BTreeMap<EdgeId, HeaderMatch>,
    shares: BTreeSet<EdgeId>,
    fallback: BTreeSet<EdgeId>,
    filters: BTreeMap<EdgeId, Filter>,
}

/// One message to route.
pub(crate) struct Query<'a> {
    pub message: &'a Message<'a>,
    /// How many changes of topology its writer had applied.
    pub topology: u64,
    /// It sets or removes a last value. A binding that was filled before it came takes it, even from
    /// before its start.
    pub is_last_value: bool,
    /// Of its batch. A binding that replays from this time or earlier takes it, even from before
    /// its start.
    pub time_ms: u64,
    /// Lets the caller ask what the result was without some edges.
    pub uses: &'a dyn Fn(EdgeId) -> bool,
}

impl<'a> Query<'a> {
    /// With all that is known of the bindings.
    #[inline]
    pub fn new(message: &'a Message<'a>, topology: u64) -> Self {
        let is_last_value = message.last_value.is_some();
        Self { message, topology, is_last_value, time_ms: 0, uses: &|_| true }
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
    (one.vhost, one.to_queue, one.matcher) == (other.vhost, other.to_queue, other.matcher)
        && (&one.to_exchange, &one.source, &one.key)
            == (&other.to_exchange, &other.source, &other.key)
        && terms(one).eq(terms(other))
}

/// The arguments that say what a binding takes, as against where it starts.
fn terms(bind: &Bind) -> impl Iterator<Item = (&String, &topicmesh_proto::v1::Value)> {
    bind.arguments.iter().filter(|(name, _)| *name != crate::ReplayFrom::ARGUMENT)
}

impl Router {
    pub fn route(&self, query: &Query<'_>, dialect: &dyn Dialect, routes: &mut Routes) {
        let message = query.message;
        routes.queues.clear();
        routes.is_per_message = message.target.is_some() || !message.extra_keys.is_empty();
        if let Some(queue) = message.target {
            // Through the default binding, so that every way into a queue has a start.
            let mut own = self.edges_into(Node::Queue(queue), Some("")).map(|(id, _)| id);
            if own.any(|id| self.admits(id, query, &mut routes.is_per_message)) {
                routes.queues.push(queue);
            }
            return;
        }

        let Some(sources) = self.sources.get(&message.vhost) else { return };
        let (mut reached, mut unvisited) = (BTreeSet::new(), Vec::new());
        let mut exchange = Some(message.exchange);
        while let Some(name) = exchange {
            if let Some(source) = sources.get(name) {
                self.match_source(source, query, dialect, routes);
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
        dialect: &dyn Dialect,
        routes: &mut Routes,
    ) {
        let Routes { matched, states, is_per_message, .. } = routes;
        matched.clear();
        matched.extend(&source.fanout);
        matched.extend(&source.shares);
        let message = query.message;
        matched.extend(source.topic.matches(message.keys(), states));
        let direct = |key| source.direct.get(key).into_iter().flat_map(LiteMap::keys);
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
        matched.retain(|&id| self.admits(id, query, is_per_message));
        if !source.filters.is_empty() {
            *is_per_message = true;
            let passes =
                |filter: &Filter| filter.matches(|name| dialect.header(query.message, name));
            matched.retain(|id| source.filters.get(id).is_none_or(passes));
        }
        if !source.shares.is_empty() {
            // An exchange that was deleted and declared again may have had bindings of another
            // type.
            let shares = matched
                .extract_if(.., |id| source.shares.contains(id))
                .map(|id| (id, &self.edges[&id].bind));
            let shares = shares.inspect(|(_, bind)| {
                *is_per_message |= bind.share.as_ref().is_some_and(|it| it.header.is_some())
            });
            let picked = shares::pick(shares, message, dialect);
            matched.extend(picked);
        }
        if matched.is_empty() {
            matched.extend(
                source.fallback.iter().filter(|&&id| self.admits(id, query, is_per_message)),
            );
        }
    }

    /// Whether the message lies within the edge's lifetime.
    fn admits(&self, id: EdgeId, query: &Query<'_>, is_per_message: &mut bool) -> bool {
        if !(query.uses)(id) || self.ended.get(&id).is_some_and(|end| end.until <= query.topology) {
            return false;
        }
        let edge = &self.edges[&id];
        let early = query.topology < edge.since;
        *is_per_message |= early && edge.bind.last_values;
        !early || (edge.bind.last_values && query.is_last_value) || edge.replays(query.time_ms)
    }

    pub fn insert(&mut self, id: EdgeId, edge: Edge) {
        self.remove(id);
        let bind = &edge.bind;
        let source = self
            .sources
            .entry(VhostId(bind.vhost))
            .or_default()
            .entry(map_key(&bind.source))
            .or_default();
        source.all.insert(id);
        source
            .filters
            .extend(Filter::read(&bind.arguments).ok().flatten().map(|filter| (id, filter)));
        match bind.matcher() {
            Matcher::Direct => {
                _ = source.direct.entry(map_key(&bind.key)).or_default().insert(id, ())
            }
            Matcher::Fanout => _ = source.fanout.insert(id),
            Matcher::Topic => source.topic.insert(bind.key.as_bytes(), id),
            Matcher::Headers => {
                source
                    .headers
                    .insert(id, HeaderMatch::new(value::table_from_proto(&bind.arguments)));
            }
            Matcher::ConsistentHash => _ = source.shares.insert(id),
            Matcher::Fallback => _ = source.fallback.insert(id),
        }
        self.incoming.insert(incoming(bind, id));
        self.memory_bytes += cost(bind);
        self.edges.insert(id, Box::new(edge));
    }

    fn remove(&mut self, id: EdgeId) {
        let Some(bind) = self.edges.remove(&id).map(|edge| edge.bind) else { return };
        let sources = self.sources.get_mut(&VhostId(bind.vhost)).expect("indexed with the edge");
        let source = sources.get_mut(bind.source.as_bytes()).expect("indexed with the edge");
        source.all.remove(&id);
        source.fanout.remove(&id);
        source.headers.remove(&id);
        source.shares.remove(&id);
        source.fallback.remove(&id);
        source.filters.remove(&id);
        if bind.matcher() == Matcher::Topic {
            source.topic.remove(bind.key.as_bytes(), id);
        } else if source
            .direct
            .get_mut(bind.key.as_bytes())
            .is_some_and(|ids| ids.remove(&id).is_some() && ids.is_empty())
        {
            source.direct.remove(bind.key.as_bytes());
        }
        if source.all.is_empty() {
            sources.remove(bind.source.as_bytes());
        }
        if sources.is_empty() {
            self.sources.remove(&VhostId(bind.vhost));
        }
        self.ended.remove(&id);
        self.incoming.remove(&incoming(&bind, id));
        self.memory_bytes -= cost(&bind);
    }

    pub fn end(&mut self, id: EdgeId, end: End) {
        if self.edges.contains_key(&id) {
            self.ended.entry(id).or_insert(end);
        }
    }

    /// A deleted queue takes no message, however old.
    pub fn remove_queue(&mut self, queue: QueueId) {
        let ids: Vec<_> = self.edges_into(Node::Queue(queue), None).map(|(id, _)| id).collect();
        ids.into_iter().for_each(|id| self.remove(id));
    }

    /// Forgets the edges that were unbound before `horizon`.
    pub fn prune(&mut self, horizon: &Vector) {
        let past = self.ended.iter().filter(|(_, end)| horizon.contains(end.record));
        past.map(|(&id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.remove(id));
    }

    /// With the bindings that have ended and are still kept.
    pub fn len(&self) -> usize {
        self.edges.len()
    }

    pub fn edge(&self, id: EdgeId) -> Option<&Edge> {
        self.edges.get(&id).map(Box::as_ref)
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    pub fn edges(&self) -> impl Iterator<Item = (EdgeId, &Edge)> {
        self.edges.iter().map(|(&id, edge)| (id, &**edge))
    }

    pub fn end_of(&self, id: EdgeId) -> Option<End> {
        self.ended.get(&id).copied()
    }

    /// The edges into a node, from one exchange or from all, whether or not they have ended.
    pub fn edges_into<'a>(
        &'a self,
        to: Node,
        source: Option<&'a str>,
    ) -> impl Iterator<Item = (EdgeId, &'a Edge)> {
        let checksum = source.map(|source| crc32fast::hash(source.as_bytes()));
        let first = (to.clone(), checksum.unwrap_or(0), 0, Position::default());
        let last = (to, checksum.unwrap_or(u32::MAX), u32::MAX, Position::MAX);
        let edges =
            self.incoming.range(first..=last).map(|entry| (entry.3, &*self.edges[&entry.3]));
        edges.filter(move |(_, edge)| source.is_none_or(|source| edge.bind.source == source))
    }

    /// The bindings in force into a node.
    pub fn bound_into(&self, to: Node) -> impl Iterator<Item = (EdgeId, &Bind)> {
        self.in_force(self.edges_into(to, None).map(|(id, _)| id))
    }

    /// The bindings in force out of an exchange.
    pub fn bound_from(
        &self,
        vhost: VhostId,
        source: &str,
    ) -> impl Iterator<Item = (EdgeId, &Bind)> {
        self.in_force(
            self.source(vhost, source).into_iter().flat_map(|source| source.all.iter().copied()),
        )
    }

    /// The binding in force that stands for an exchange's alternate.
    pub fn alternate_of(&self, vhost: VhostId, source: &str) -> Option<(EdgeId, &Bind)> {
        self.in_force(self.source(vhost, source)?.fallback.iter().copied()).next()
    }

    fn source(&self, vhost: VhostId, name: &str) -> Option<&Source> {
        self.sources.get(&vhost)?.get(name.as_bytes())
    }

    /// The bindings in force that leave this one nothing to add. Where a replay starts makes no
    /// difference, since an application may name another time at each of its starts.
    pub fn equal_to(&self, bind: &Bind) -> Vec<EdgeId> {
        let mut alike = self.routing_as(bind);
        alike.retain(|id| {
            bind.replay_since_ms.is_none() || self.edges[id].bind.replay_since_ms.is_some()
        });
        alike
    }

    /// The bindings in force that take the same live traffic.
    pub fn routing_as(&self, bind: &Bind) -> Vec<EdgeId> {
        let entry = |id| incoming(bind, id);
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
