//! What a shard tells people. Any shard answers for the whole address, from its own tables.

use std::collections::BTreeSet;

use super::Shard;
use crate::{
    ConsumerInfo, Counters, DeadLetterInfo, Figures, LastDeath, PeerInfo, Position, QueueId,
    QueueInfo, RecoveryPlan, Refusal, Status, Stored, VhostId, ViewInfo, cluster::name_of,
    homes::Counts, life::FOREIGN, store::Fetched, tables::QueueEntry,
};
use topicmesh_log::ReadId;

/// Origins sort roughly by age, and looking at one may mean a read from the disk.
const ORIGINS: usize = 16;

impl Shard {
    pub fn status(&self) -> Status {
        let (cluster, log, tables) =
            (&self.base.cluster, self.base.store.log(), self.base.tables());
        let (membership, linked) = (cluster.membership(), cluster.links().ordinals());
        let view = membership.view();
        let peer = |ordinal| PeerInfo {
            ordinal,
            in_sync: membership.all().any(|it| it.ordinal == ordinal && membership.serves(it)),
            linked: linked.contains(&ordinal),
            lag_bytes: cluster.progress(&self.base.store).lag_bytes(ordinal),
            clock_skew_ms: cluster.peers().at(ordinal).map_or(0, |peer| peer.skew_ms),
        };
        let members: Vec<_> = membership.all().map(|member| member.ordinal).collect();
        let others: BTreeSet<_> = members.iter().copied().chain(0..membership.places()).collect();
        let others = others.into_iter().filter(|&ordinal| ordinal != cluster.me().ordinal);
        Status {
            phase: cluster.phase(),
            waiting_for: self.life.waiting_for().map(Into::into),
            blocked: self.blocked(),
            view: (view.id != 0).then(|| ViewInfo {
                name: name_of(view.lineage, view.epoch),
                epoch: view.epoch,
                members,
                leader: view.leader,
                copies: view.copies,
            }),
            halted: self.halted(),
            is_foreign: membership.is_foreign(&self.base.store),
            peers: others.map(peer).collect(),
            disk_used_bytes: log.used_bytes(),
            missing_records: log.missing().map(|(_, range)| range.end - range.start).sum(),
            queues: tables.queues.len(),
            bindings: tables.router.len().saturating_sub(tables.queues.len()),
            dead_letters: tables.dead_letters.len(),
            last_values: tables.last_values.iter().map(|values| values.current().len()).sum(),
            retained_bytes: self.base.store.retained_bytes(),
            id_bytes: tables.windows.totals().memory_bytes,
            shortened_windows: tables.windows.totals().shortened,
            unmirrored_queues: self.subscriptions.unmirrored(),
            counters: Counters { damaged: log.damaged(), ..self.base.outbox.counters() },
            rates: self.base.outbox.rates(self.base.now),
        }
    }

    /// How the address could go on, if it cannot by itself.
    pub fn recovery(&self) -> Option<RecoveryPlan> {
        self.views.recovery(self.base.now).cloned()
    }

    /// Begins that, if the plan still has this name.
    pub fn recover(&mut self, plan: &str) -> Result<(), Refusal> {
        self.views.recover(plan, self.base.now)
    }

    pub(super) fn halted(&self) -> Option<String> {
        let is_foreign = self.base.cluster.membership().is_foreign(&self.base.store);
        let foreign =
            || is_foreign.then(|| format!("shard {} needs {FOREIGN}", self.base.config.ordinal));
        self.views.recovery(self.base.now).map(ToString::to_string).or_else(foreign)
    }

    /// Why resources are not in force, as far as this shard knows. Some causes are known only to
    /// the leader.
    pub fn subscription_problems(&self) -> impl Iterator<Item = String> {
        self.subscriptions.listing().problems()
    }

    /// It may wait for the disk, unless the queue is [warm](Self::warm_queue).
    pub fn queue(&mut self, vhost: VhostId, name: &str) -> Option<QueueInfo> {
        let entry = self.base.tables().queues.named(vhost, name)?;
        let info = self.describe(entry);
        let (id, backlog) = (entry.id, self.homes.backlog(entry.id, self.base.tables()));
        let since_ms = |first| {
            let stored = self.read(first)?;
            let due = stored.message().due_in(id, self.base.tables(), self.base.store.dialect());
            let time_ms = stored.time_ms();
            Some(due.map_or(time_ms, |due| due.time_ms(time_ms)))
        };
        let oldest_ms = backlog.firsts().take(ORIGINS).filter_map(since_ms).min();
        Some(QueueInfo { oldest_ms, ..info })
    }

    /// As [`queue`](Self::queue), without `oldest_ms`, so it reads nothing from the log.
    pub fn brief(&self, vhost: VhostId, name: &str) -> Option<QueueInfo> {
        self.base.tables().queues.named(vhost, name).map(|entry| self.describe(entry))
    }

    /// In order of name. They lack `oldest_ms`, which would cost a read of the log for each.
    pub fn queues(&self, vhost: VhostId, after: Option<&str>, limit: usize) -> Vec<QueueInfo> {
        self.base
            .tables()
            .queues
            .after(vhost, after)
            .take(limit)
            .map(|entry| self.describe(entry))
            .collect()
    }

    fn describe(&self, entry: &QueueEntry) -> QueueInfo {
        let (tables, now_ms) = (self.base.tables(), self.base.now.wall_ms());
        let Counts { backlog, delayed, consumers } = self.homes.counts(entry.id, &self.base);
        let forgotten_ms =
            tables.windows.get(entry.id).map(|ids| ids.forgotten_ms).filter(|&time_ms| time_ms > 0);
        QueueInfo {
            vhost: entry.vhost.clone(),
            declaration: entry.declaration.clone(),
            policy: entry.policy.as_ref().map(|it| it.policy.name.clone()),
            home: entry.home.ordinal,
            epoch: entry.epoch,
            backlog,
            delayed,
            is_replaying: !tables.replays.of(entry.id).is_empty(),
            shortened_window_ms: forgotten_ms.map(|time_ms| now_ms.saturating_sub(time_ms)),
            consumers,
            dead_letters: tables.dead_letters.count(entry.id),
            oldest_ms: None,
        }
    }

    /// `None` unless the queue is live on this shard.
    pub fn figures(&self, vhost: VhostId, queue: &str) -> Option<Figures> {
        self.homes.figures(self.id_of(vhost, queue)?, self.base.now)
    }

    /// A queue's unsettled messages, in order of id. Only on its home are they up to date.
    pub fn backlog(
        &self,
        vhost: VhostId,
        queue: &str,
        after: Option<Position>,
        limit: usize,
    ) -> Vec<Position> {
        let backlog = self.id_of(vhost, queue).map(|id| self.homes.backlog(id, self.base.tables()));
        backlog.unwrap_or_default().positions_after(after).take(limit).collect()
    }

    /// The messages that are due next, each with that time. Only a queue's home knows them.
    pub fn delayed(&self, vhost: VhostId, queue: &str, limit: usize) -> Vec<(Position, u64)> {
        self.id_of(vhost, queue).map_or(Vec::new(), |id| self.homes.delayed(id, limit))
    }

    /// The latest death that a message's properties record.
    pub fn last_death(&self, stored: &Stored) -> Option<LastDeath> {
        self.base.store.dialect().last_death(&stored.message())
    }

    /// Only those that are connected to this shard.
    pub fn consumers_of(&self, vhost: VhostId, queue: &str) -> impl Iterator<Item = ConsumerInfo> {
        self.id_of(vhost, queue).into_iter().flat_map(|id| self.consumers.describe(id))
    }

    /// The queues that a client consumes from, each with its virtual host.
    pub fn queues_taken_by(&self, client: crate::ClientId) -> impl Iterator<Item = (&str, &str)> {
        let queues = self.consumers.queues_of(client).filter_map(|id| self.base.queue(id));
        queues.map(|entry| (&*entry.vhost.name, entry.name()))
    }

    pub fn is_revoked(&self, token: topicmesh_proto::records::Revoked) -> bool {
        self.base.tables().revoked.contains(token)
    }

    /// The oldest messages of a backlog. It may wait for the disk, unless they are [warm](Self::warm_queue).
    pub fn peek(&mut self, vhost: VhostId, queue: &str, limit: usize) -> Vec<Position> {
        let (id, reads) = (self.id_of(vhost, queue), self.base.store.reads());
        let backlog = id.map(|id| self.homes.backlog(id, reads.tables)).unwrap_or_default();
        reads.log.blocking(|log| crate::queue::oldest(&backlog, limit, log))
    }

    /// Has a queue's `limit` oldest messages read from the disk. Gives what to wait for before asking again.
    pub fn warm_queue(&mut self, vhost: VhostId, queue: &str, limit: usize) -> Option<ReadId> {
        let (id, reads) = (self.id_of(vhost, queue)?, self.base.store.reads());
        let oldest = self.homes.backlog(id, reads.tables).lowest(limit as u64);
        (!reads.log.warm(oldest.spans())).then(|| reads.log.take_missed())?
    }

    /// As [`warm_queue`](Self::warm_queue), for one message.
    pub fn warm(&mut self, position: Position) -> Option<ReadId> {
        let log = self.base.store.reads().log;
        (!log.warm([position.span()])).then(|| log.take_missed())?
    }

    pub fn is_reading(&self, read: ReadId) -> bool {
        self.base.store.log().is_reading(read)
    }

    /// In order of id.
    pub fn dead_letters(
        &self,
        vhost: VhostId,
        queue: &str,
        after: Option<Position>,
    ) -> impl Iterator<Item = DeadLetterInfo> {
        self.id_of(vhost, queue)
            .into_iter()
            .flat_map(move |id| self.base.tables().dead_letters.list(id, after))
    }

    /// Keys and their messages, in order of key.
    pub fn last_values(
        &self,
        vhost: VhostId,
        after: Option<&[u8]>,
    ) -> impl Iterator<Item = (&[u8], Position)> {
        self.base.tables().last_values.of(vhost).list(after, self.base.now.wall_ms())
    }

    pub fn last_value(&self, vhost: VhostId, key: &[u8]) -> Option<Position> {
        self.base.tables().last_values.of(vhost).get(key, self.base.now.wall_ms())
    }

    /// `None` if there is no such message here, whether not yet or no longer. It may wait for the
    /// disk, unless the message is [warm](Self::warm).
    pub fn read(&mut self, position: Position) -> Option<Stored> {
        let Fetched::Here(stored) = self.base.store.reads().log.blocking(|log| log.fetch(position))
        else {
            return None;
        };
        Some(stored)
    }

    fn id_of(&self, vhost: VhostId, queue: &str) -> Option<QueueId> {
        self.base.tables().queues.named(vhost, queue).map(|entry| entry.id)
    }
}
