//! What a shard tells people. Any shard answers for the whole address, from its own tables.

use topicmesh_proto::v1::Member;

use super::Shard;
use crate::{
    Binding, ConsumerInfo, Counters, DeadLetterInfo, Destination, PeerInfo, Position,
    QueueDeclaration, QueueId, QueueInfo, Status, Stored,
    position::PositionSet,
    record::{Fetched, fetch},
    router::Node,
    tables::QueueEntry,
    value,
};

impl Shard {
    pub fn status(&self) -> Status {
        let linked = self.links.ordinals();
        let peer = |&member: &Member| PeerInfo {
            ordinal: member.ordinal,
            in_sync: self.peers.of(member).is_some_and(|peer| peer.is_serving()),
            linked: linked.contains(&member.ordinal),
            lag_bytes: self.lag_bytes(member),
            clock_skew_ms: self.peers.of(member).map_or(0, |peer| peer.skew_ms),
        };
        let tables = &self.tables;
        Status {
            phase: self.life.phase,
            waiting_for: self.life.waiting_for.clone(),
            blocked: self.blocked(),
            peers: self
                .members()
                .members
                .iter()
                .filter(|member| member.ordinal != self.me.ordinal)
                .map(peer)
                .collect(),
            disk_used_bytes: self.log.used_bytes(),
            missing_records: self.log.missing().map(|(_, range)| range.end - range.start).sum(),
            queues: tables.queues.len(),
            bindings: tables.router.len().saturating_sub(tables.queues.len()),
            dead_letters: tables.dead_letters.len(),
            last_values: tables.last_values.current().len(),
            unregistered_queues: self.registry.unlisted.len(),
            counters: Counters { damaged: self.log.damaged(), ..self.counters },
        }
    }

    /// How a queue was declared. Unlike [`queue`](Self::queue), it reads nothing from the log.
    pub fn declaration(&self, queue: &str) -> Option<&QueueDeclaration> {
        self.tables.queues.named(queue).map(|entry| &entry.declaration)
    }

    pub fn queue(&mut self, name: &str) -> Option<QueueInfo> {
        /// Origins sort roughly by age, and looking at one may mean a read from the disk.
        const ORIGINS: usize = 16;
        let entry = self.tables.queues.named(name)?;
        let info = self.describe(entry);
        let firsts: Vec<_> = self
            .pending(entry.id)
            .into_iter()
            .flat_map(PositionSet::firsts)
            .take(ORIGINS)
            .collect();
        let oldest_ms =
            firsts.into_iter().filter_map(|first| Some(self.read(first)?.time_ms())).min();
        Some(QueueInfo { oldest_ms, ..info })
    }

    /// In order of name. They lack `oldest_ms`, which would cost a read of the log for each.
    pub fn queues(&self, after: Option<&str>, limit: usize) -> Vec<QueueInfo> {
        self.tables.queues.after(after).take(limit).map(|entry| self.describe(entry)).collect()
    }

    fn describe(&self, entry: &QueueEntry) -> QueueInfo {
        let (backlog, consumers) = self.backlog(entry.id);
        QueueInfo {
            declaration: entry.declaration.clone(),
            home: entry.home.ordinal,
            epoch: entry.epoch,
            backlog,
            consumers,
            dead_letters: self.tables.dead_letters.count(entry.id),
            oldest_ms: None,
        }
    }

    fn pending(&self, id: QueueId) -> Option<&PositionSet> {
        let live = self.homes.live.get(&id).map(|resident| resident.queue.pending());
        live.or_else(|| Some(&self.tables.checkpoints.get(id)?.pending))
    }

    /// A queue's unsettled messages and its consumers: now on its home, else as last checkpointed.
    pub(super) fn backlog(&self, id: QueueId) -> (u64, u32) {
        match (self.homes.live.get(&id), self.tables.checkpoints.get(id)) {
            (Some(resident), _) => (resident.queue.backlog(), resident.queue.consumers()),
            (None, Some(saved)) => {
                (saved.pending.len(), self.home_of(id).map_or(0, |_| saved.state.consumers))
            }
            (None, None) => (0, 0),
        }
    }

    /// Without its place in the default exchange.
    pub fn bindings(&self, queue: &str) -> Vec<Binding> {
        let Some(entry) = self.tables.queues.named(queue) else { return Vec::new() };
        let edges = self
            .tables
            .router
            .bound_into(Node::Queue(entry.id))
            .filter(|(_, bind)| !bind.source.is_empty());
        let mut bindings: Vec<_> = edges
            .map(|(_, bind)| Binding {
                source: bind.source.clone(),
                destination: Destination::Queue(queue.to_owned()),
                key: bind.key.clone(),
                arguments: value::table_from_proto(&bind.arguments),
            })
            .collect();
        bindings.dedup();
        bindings
    }

    /// Only those that are connected to this shard.
    pub fn consumers_of(&self, queue: &str) -> impl Iterator<Item = ConsumerInfo> {
        let id = self.tables.queues.named(queue).map(|entry| entry.id);
        let home_link = id.and_then(|id| self.consumers.home_links.get(&id));
        let ids = home_link.into_iter().flat_map(|home_link| &home_link.consumers);
        ids.filter_map(|id| self.consumers.all.get(id)?.info())
    }

    /// The oldest messages of a backlog.
    pub fn peek(&mut self, queue: &str, limit: usize) -> Vec<Position> {
        let pending =
            self.tables.queues.named(queue).and_then(|entry| self.pending(entry.id)).cloned();
        crate::queue::oldest(&pending.unwrap_or_default(), limit, &mut self.log)
    }

    /// In order of id.
    pub fn dead_letters(
        &self,
        queue: &str,
        after: Option<Position>,
    ) -> impl Iterator<Item = DeadLetterInfo> {
        let id = self.tables.queues.named(queue).map(|entry| entry.id);
        id.into_iter().flat_map(move |id| self.tables.dead_letters.list(id, after))
    }

    /// Keys and their messages, in order of key.
    pub fn last_values(&self, after: Option<&[u8]>) -> impl Iterator<Item = (&[u8], Position)> {
        self.tables.last_values.list(after, self.now.wall_ms())
    }

    pub fn last_value(&self, key: &[u8]) -> Option<Position> {
        self.tables.last_values.get(key, self.now.wall_ms())
    }

    /// `None` if there is no such message here, whether not yet or no longer.
    pub fn read(&mut self, position: Position) -> Option<Stored> {
        let Fetched::Here(stored) = fetch(&mut self.log, position) else { return None };
        Some(stored)
    }
}
