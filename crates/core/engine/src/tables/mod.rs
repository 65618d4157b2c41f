//! The state that every shard builds from the log. It holds positions, never bodies.
//!
//! A record is applied after all that its writer had applied. Only the leader writes topology, and
//! only a queue's home its checkpoints, so those come in one order on every shard. Last values may
//! be written through any shard at once, and there the later clock wins.

mod caches;
mod checkpoints;
pub(crate) mod dead_letters;
pub(crate) mod exchanges;
mod kept;
pub(crate) mod last_values;
pub(crate) mod policies;
pub(crate) mod queues;
pub(crate) mod replays;
mod revoked;
mod saved;
pub(crate) mod vhosts;
pub(crate) mod windows;

use caches::Caches;
use checkpoints::Checkpoints;

use dead_letters::{DeadLetters, selected};
use exchanges::Exchanges;
pub(crate) use kept::Union;
use policies::Policies;
pub(crate) use queues::QueueEntry;
use queues::Queues;
use replays::{Replay, Replays};
use topicmesh_log::Origin;
use topicmesh_proto::records::{
    self, Bind, Declared, Matcher, Moved, Progress, Queue, VirtualHost, control::Kind,
};
use vhosts::Vhosts;
use windows::Windows;

use self::kept::{Keepers, Kept};
use crate::Config;
use crate::{
    Message, Position, QueueId, VhostId,
    position::{Malformed, PositionSet, Vector},
    router::{Edge, EdgeId, End, Router},
    writers::Writers,
};

#[derive(Debug)]
pub(crate) struct Tables {
    pub applied: Vector,
    /// The end of each origin's last [`SIGNIFICANT`](crate::record::flags::SIGNIFICANT) batch.
    pub significant: Vector,
    /// What every shard has fsynced, as the collector last worked it out.
    pub stable: Vector,
    /// Records that were applied, and that no shard has any more.
    pub lost: PositionSet,
    /// The highest logical clock so far.
    pub clock: u64,
    /// The highest epoch in which a batch was written.
    pub era: u64,
    /// Counts the changes of topology, and those that some shard has known to be confirmed.
    pub topology: u64,
    pub settled: u64,
    /// The last whose first leader has begun.
    pub lineage: u64,
    pub writers: Writers,
    pub vhosts: Vhosts,
    pub policies: Policies,
    pub exchanges: Exchanges,
    pub router: Router,
    pub queues: Queues,
    pub checkpoints: Checkpoints,
    pub dead_letters: DeadLetters,
    pub last_values: Caches,
    pub windows: Windows,
    /// From here on the log has every message, for replay. `None` without retention.
    pub retained: Option<Vector>,
    pub replays: Replays,
    pub revoked: revoked::RevokedTokens,
    kept: Kept,
}

/// What the rest of the shard must know about a record.
#[derive(Debug)]
pub(crate) enum Change {
    Bound(EdgeId),
    /// The queue is to get retained messages.
    Replay(QueueId),
    Created(QueueId),
    /// These have a new home.
    Moved(Vec<QueueId>),
    Deleted(QueueId),
    /// A policy has changed the rules of these.
    Ruled(Vec<QueueId>),
    /// These have a new checkpoint.
    Checkpointed(Vec<QueueId>),
    /// These leave the queue, whatever its home thinks.
    Settled(QueueId, PositionSet),
    /// Through a shard that could not reach the queue's home.
    Declared {
        queue: QueueId,
        passive: bool,
    },
    /// The queue has fewer dead letters, which may have been all that kept it.
    DeadLettersRemoved(QueueId),
}

impl Tables {
    pub fn new(address: &str) -> Self {
        Self {
            applied: Vector::default(),
            significant: Vector::default(),
            stable: Vector::default(),
            lost: PositionSet::default(),
            clock: 0,
            era: 0,
            topology: 0,
            settled: 0,
            lineage: 0,
            writers: Writers::default(),
            vhosts: Vhosts::default(),
            policies: Policies::default(),
            exchanges: Exchanges::new(address),
            router: Router::default(),
            queues: Queues::default(),
            checkpoints: Checkpoints::default(),
            dead_letters: DeadLetters::default(),
            last_values: Caches::default(),
            windows: Windows::default(),
            retained: None,
            replays: Replays::default(),
            revoked: Default::default(),
            kept: Kept::default(),
        }
    }

    /// The record's batch must have been noted in `writers` and in `topology`.
    pub fn apply(
        &mut self,
        position: Position,
        clock: u64,
        record: Kind,
    ) -> Result<Option<Change>, Malformed> {
        match record {
            Kind::Started(started) => {
                self.writers.started(position.origin, started.ordinal);
                self.prune_writers();
            }
            Kind::Arrived(_) => {}
            Kind::Progress(progress) => {
                let queues = self.progress(position.origin, progress)?;
                return Ok((!queues.is_empty()).then_some(Change::Checkpointed(queues)));
            }
            Kind::Declared(Declared { queue, passive }) => {
                return Ok(Some(Change::Declared { queue: QueueId(queue), passive }));
            }
            Kind::Settled(selection) => {
                let (queue, positions) = selected(&selection)?;
                return Ok(Some(Change::Settled(queue, positions)));
            }
            Kind::AddDeadLetters(added) => {
                let (queue, positions) = selected(added.messages.as_ref().ok_or(Malformed)?)?;
                if self.queues.get(queue).is_some() {
                    self.wake(queue);
                    self.dead_letters.add(queue, &positions, &added);
                }
                return Ok(Some(Change::Settled(queue, positions)));
            }
            Kind::RemoveDeadLetters(selection) => {
                let (queue, positions) = selected(&selection)?;
                self.wake(queue);
                self.dead_letters.remove(queue, &positions);
                return Ok(Some(Change::DeadLettersRemoved(queue)));
            }
            Kind::Flushed(flushed) if !self.vhosts.contains(VhostId(flushed.vhost)) => {}
            Kind::Flushed(flushed) => {
                let values = self.last_values.of_mut(VhostId(flushed.vhost));
                match flushed.key {
                    Some(key) => values.remove(&key, clock, position),
                    None => values.flush(clock),
                }
            }
            Kind::Lost(_) => self.writers.entry(position.origin).has_lost_records = true,
            Kind::Retained(retained) => {
                if retained.begins {
                    self.retained.get_or_insert_default();
                }
                self.retained.iter_mut().for_each(|from| from.merge(&retained.from));
            }
            Kind::Revoked(token) => {
                self.revoked.expire(clock / 1000);
                self.revoked.add(token);
            }
            Kind::RetentionEnded(_) => self.retained = None,
            Kind::Rewound(terms) => return Ok(self.begin_replay(position, terms)),
            Kind::Queue(queue) => {
                let id = QueueId(queue.id);
                self.declare_queue(&queue, 1, self.topology)?;
                self.checkpoints.begin(id, self.writers.entry(position.origin).seen.clone());
                // Its place in the default exchange.
                let (vhost, key) = (queue.vhost, queue.name);
                self.bind(position, Bind { vhost, key, to_queue: id.0, ..Bind::default() })?;
                return Ok(Some(Change::Created(id)));
            }
            Kind::QueueDeleted(deleted) => {
                let queue = QueueId(deleted.queue);
                self.wake(queue);
                self.queues.delete(queue);
                self.checkpoints.remove(queue);
                self.dead_letters.remove_queue(queue);
                self.windows.remove_queue(queue);
                self.replays.remove_queue(queue);
                self.router.remove_queue(queue);
                return Ok(Some(Change::Deleted(queue)));
            }
            Kind::Moved(Moved { home, queues }) => {
                let (home, queues) = (home.ok_or(Malformed)?, queues.into_iter().map(QueueId));
                let moved = queues.inspect(|&queue| self.queues.move_to(queue, home));
                return Ok(Some(Change::Moved(moved.collect())));
            }
            Kind::Applied(applied) => self.queues.set_applied(applied),
            Kind::Exchange(exchange) => {
                Matcher::try_from(exchange.kind).map_err(|_| Malformed)?;
                self.exchanges.declare(exchange, self.topology);
            }
            Kind::ExchangeDeleted(deleted) => {
                self.exchanges.delete(VhostId(deleted.vhost), &deleted.name)
            }
            Kind::VirtualHost(vhost) => self.vhosts.declare(vhost),
            Kind::VirtualHostDeleted(deleted) => {
                let vhost = VhostId(deleted.vhost);
                self.vhosts.delete(vhost);
                self.policies.remove_vhost(vhost);
                self.last_values.remove(vhost);
            }
            Kind::PolicySet(set) => {
                let (vhost, new) = (VhostId(set.vhost), policies::compile(&set)?);
                self.policies.set(vhost, new.clone());
                let ruled =
                    self.queues.follow_policy(vhost, &new.policy.name, &self.policies, clock);
                return Ok(Some(Change::Ruled(ruled)));
            }
            Kind::PolicyDeleted(deleted) => {
                let vhost = VhostId(deleted.vhost);
                self.policies.delete(vhost, &deleted.name);
                let ruled = self.queues.follow_policy(vhost, &deleted.name, &self.policies, clock);
                return Ok(Some(Change::Ruled(ruled)));
            }
            Kind::Bind(bind) => {
                let terms = bind.replay_since_ms.map(|since_ms| records::Replay {
                    queue: bind.to_queue,
                    since_ms,
                    bindings: vec![position.into()],
                    is_rewind: false,
                });
                self.bind(position, bind)?;
                return Ok(match terms {
                    Some(terms) => self.begin_replay(position, terms),
                    None => Some(Change::Bound(position)),
                });
            }
            Kind::Unbind(unbind) => {
                let end = End { until: self.topology, record: position };
                unbind.bindings.into_iter().for_each(|id| self.router.end(id.into(), end));
            }
            Kind::Founded(founded) => {
                if std::mem::replace(&mut self.lineage, founded.lineage) != 0 {
                    self.checkpoints.forget_windows();
                }
            }
        }
        Ok(None)
    }

    /// Fails for a queue with arguments that this release does not know.
    pub fn declare_queue(
        &mut self,
        queue: &Queue,
        epoch: u64,
        since: u64,
    ) -> Result<(), Malformed> {
        // Only the loss of a virtual host's record to damage can leave a queue without it.
        let id = VhostId(queue.vhost);
        if !self.vhosts.contains(id) {
            self.vhosts.declare(VirtualHost {
                id: id.0,
                name: format!("lost-{:x}", id.0),
                applied: false,
            });
        }
        let vhost = self.vhosts.get(id).expect("declared above").clone();
        self.queues.declare(queue, vhost, epoch, since, &self.policies)
    }

    /// False for a last value that has been superseded.
    pub fn is_latest(&self, message: &Message<'_>, position: Position) -> bool {
        self.latest(message).is_none_or(|latest| latest == position)
    }

    /// The latest write to the message's last-value key.
    pub fn latest(&self, message: &Message<'_>) -> Option<Position> {
        let key = message.last_value?.key;
        self.last_values.of(message.vhost).latest(key)
    }

    /// What the ids of deduplicating queues may take of `table_bytes`. They make way for the other
    /// tables.
    pub fn id_room_bytes(&self, table_bytes: u64) -> u64 {
        (table_bytes.saturating_sub(self.memory_bytes()) / 2).max(table_bytes / 16)
    }

    /// Forgets the closed origins whose frontier no checkpoint goes by.
    pub fn prune_writers(&mut self) {
        self.writers.prune(|origin| self.checkpoints.is_followed(origin));
    }

    /// What checkpoints and dead letters keep in the log. See [`Kept::look`].
    pub fn kept(&mut self, may_recount: impl FnOnce() -> bool) -> Union {
        self.kept.look(Keepers(&self.checkpoints, &self.dead_letters), may_recount)
    }

    /// About what all this takes of a broker's memory, with what that needs to serve and to save it.
    pub fn memory_bytes(&self) -> u64 {
        self.queues.memory_bytes()
            + self.vhosts.memory_bytes()
            + self.policies.memory_bytes()
            + self.exchanges.memory_bytes()
            + self.router.memory_bytes()
            + self.last_values.memory_bytes()
            + self.dead_letters.len() * Config::DEAD_LETTER_BYTES
    }

    fn begin_replay(&mut self, id: Position, terms: records::Replay) -> Option<Change> {
        let queue = self.queues.get(QueueId(terms.queue))?.id;
        self.replays.begin(Replay { id, terms, cursor: self.retained.clone()? });
        Some(Change::Replay(queue))
    }

    fn wake(&mut self, queue: QueueId) {
        self.kept.wake(queue, Keepers(&self.checkpoints, &self.dead_letters));
    }

    fn bind(&mut self, id: EdgeId, bind: Bind) -> Result<(), Malformed> {
        Matcher::try_from(bind.matcher).map_err(|_| Malformed)?;
        // Only the loss of a queue's record to damage can leave a binding without its queue.
        if bind.to_queue == 0 || self.queues.get(QueueId(bind.to_queue)).is_some() {
            self.router.insert(id, Edge { bind, since: self.topology });
        }
        Ok(())
    }

    /// Gives the queues that have a new checkpoint.
    fn progress(&mut self, origin: Origin, progress: Progress) -> Result<Vec<QueueId>, Malformed> {
        self.settled = self.settled.max(progress.settled);
        let (writer, mut queues) = (self.writers.entry(origin), Vec::new());
        if writer.has_lost_records {
            return Ok(queues);
        }
        writer.frontier = writer.seen.clone();
        let frontier = writer.frontier.clone();
        for mut checkpoint in progress.checkpoints {
            let queue = QueueId(checkpoint.queue);
            if self.queues.get(queue).is_some() {
                self.wake(queue);
                self.replays.advance(queue, &checkpoint.replays);
                if let Some(ids) = checkpoint.ids.take() {
                    self.windows.apply(queue, *ids);
                }
                self.checkpoints.apply(origin, &frontier, checkpoint)?;
                queues.push(queue);
            }
        }
        Ok(queues)
    }
}
