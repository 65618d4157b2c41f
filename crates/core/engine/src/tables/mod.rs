//! The state that every shard builds from the log. It holds positions, never bodies.
//!
//! Each origin's records are applied in order, but origins interleave differently on each shard.
//! So every table must come to the same contents whatever the interleaving, which is why removals
//! leave tombstones.

mod checkpoints;
pub(crate) mod dead_letters;
mod exchanges;
pub(crate) mod last_values;
pub(crate) mod queues;
mod saved;

use std::collections::{BTreeMap, BTreeSet};

use checkpoints::Checkpoints;
pub(crate) use checkpoints::Saved;
use dead_letters::{DeadLetters, selected};
use exchanges::Exchanges;
use last_values::LastValues;
pub(crate) use queues::QueueEntry;
use queues::Queues;
use topicmesh_log::Origin;
use topicmesh_proto::{
    records::{Declared, Progress, control::Kind},
    v1::Members,
};

use crate::{
    Message, Position, QueueId,
    position::{Malformed, PositionSet, Vector},
    router::{Edge, EdgeId, Node, Router},
    writers::Writers,
};

/// Past this many in a table, tombstones do not wait for slow clocks.
const MAX_WAITING: usize = 100_000;

#[derive(Debug)]
pub(crate) struct Tables {
    pub applied: Vector,
    /// The end of each origin's last [`SIGNIFICANT`](crate::record::flags::SIGNIFICANT) batch.
    pub significant: Vector,
    /// What every member has fsynced, as the collector last worked it out.
    pub stable: Vector,
    /// The highest logical clock so far.
    pub clock: u64,
    pub members: Members,
    /// How far each volume has fsynced, by its own word.
    pub held: BTreeMap<u64, Vector>,
    pub writers: Writers,
    pub exchanges: Exchanges,
    pub router: Router,
    pub queues: Queues,
    pub checkpoints: Checkpoints,
    pub dead_letters: DeadLetters,
    pub last_values: LastValues,
}

/// What the rest of the shard must know about a record.
#[derive(Debug)]
pub(crate) enum Change {
    Members,
    Bound(EdgeId),
    /// With the bindings that were not known to have ended.
    Unbound(Vec<EdgeId>),
    /// The queue is new, or has a new home.
    Placed {
        queue: QueueId,
        /// As [`Tables::is_blank`] was then. The next record binds a new queue.
        was_blank: bool,
    },
    /// With the bindings that it had.
    Deleted(QueueId, Vec<EdgeId>),
    /// These leave the queue, whatever its home thinks.
    Settled(QueueId, PositionSet),
    /// With the epoch of each checkpoint.
    Checkpointed(Vec<(QueueId, u64)>),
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
            clock: 0,
            members: Members::default(),
            held: BTreeMap::new(),
            writers: Writers::default(),
            exchanges: Exchanges::new(address),
            router: Router::default(),
            queues: Queues::default(),
            checkpoints: Checkpoints::default(),
            dead_letters: DeadLetters::default(),
            last_values: LastValues::default(),
        }
    }

    pub fn apply(
        &mut self,
        position: Position,
        clock: u64,
        record: Kind,
    ) -> Result<Option<Change>, Malformed> {
        match record {
            Kind::Started(started) => self.writers.started(position, &started),
            Kind::Members(members) if members.version > self.members.version => {
                self.members = members;
                return Ok(Some(Change::Members));
            }
            Kind::Members(_) => {}
            Kind::Seen(seen) => {
                self.writers.seen(position, &seen);
                return Ok(seen.declared.map(|Declared { queue, passive }| Change::Declared {
                    queue: QueueId(queue),
                    passive,
                }));
            }
            Kind::Progress(progress) => return self.progress(position, progress),
            Kind::Queue(queue) => {
                let placed = self.queues.apply(position, clock, queue)?;
                return Ok(
                    placed.map(|queue| Change::Placed { queue, was_blank: self.is_blank(queue) })
                );
            }
            Kind::QueueDeleted(deleted) => {
                let queue = QueueId(deleted.queue);
                return Ok(Some(Change::Deleted(queue, self.delete_queue(queue, position))));
            }
            Kind::Exchange(exchange) => self.exchanges.apply(position, clock, exchange),
            Kind::Bind(bind) if self.is_deleted(QueueId(bind.to_queue)) => {}
            Kind::Bind(bind) => {
                let start = Some(self.writers.entry(position.origin).seen.clone());
                self.router.insert(position, Edge { bind, start });
                return Ok(Some(Change::Bound(position)));
            }
            Kind::Unbind(unbind) => {
                let ids = unbind.bindings.into_iter().map(EdgeId::from);
                let ended = ids.filter(|&id| self.router.end(id, position)).collect();
                return Ok(Some(Change::Unbound(ended)));
            }
            Kind::Settled(selection) => {
                let (queue, positions) = selected(&selection)?;
                return Ok(Some(Change::Settled(queue, positions)));
            }
            Kind::AddDeadLetters(added) => {
                let (queue, positions) = selected(added.messages.as_ref().ok_or(Malformed)?)?;
                if !self.is_deleted(queue) {
                    self.dead_letters.add(queue, &positions, &added);
                }
                return Ok(Some(Change::Settled(queue, positions)));
            }
            Kind::RemoveDeadLetters(selection) => {
                let (queue, positions) = selected(&selection)?;
                if !self.is_deleted(queue) {
                    self.dead_letters.remove(position, queue, &positions);
                }
                return Ok(Some(Change::DeadLettersRemoved(queue)));
            }
            Kind::Flushed(flushed) => match flushed.key {
                Some(key) => self.last_values.remove(&key, clock, position),
                None => self.last_values.flush(clock),
            },
            Kind::Lost(_) => self.writers.entry(position.origin).has_lost_records = true,
        }
        Ok(None)
    }

    /// False for a last value that has been superseded.
    pub fn is_latest(&self, message: &Message<'_>, position: Position) -> bool {
        message.last_value.is_none_or(|value| self.last_values.is_latest(value.key, position))
    }

    /// Whether a queue has neither a checkpoint nor a binding, so that nothing can be in it.
    pub fn is_blank(&self, queue: QueueId) -> bool {
        self.checkpoints.get(queue).is_none()
            && self.router.edges_into(Node::Queue(queue), None).next().is_none()
    }

    pub fn is_deleted(&self, queue: QueueId) -> bool {
        self.queues.deleted.contains_key(&queue)
    }

    /// Gives the bindings that it had.
    fn delete_queue(&mut self, queue: QueueId, record: Position) -> Vec<EdgeId> {
        self.queues.delete(queue, record);
        self.checkpoints.remove(queue);
        self.dead_letters.remove_queue(queue);
        self.router.remove_queue(queue)
    }

    /// A shard that was evicted or restored can write of a queue whose deletion is forgotten here,
    /// which would hold up collection for ever. Its writer knew the queue, so once all that it had
    /// applied is applied here, a queue that is not here has been deleted.
    pub fn drop_strays(&mut self, may_return: impl Fn(QueueId) -> bool) {
        let bound =
            self.router.young().map(|(edge, bind, _)| (QueueId(bind.to_queue), edge.origin));
        let saved = self.checkpoints.iter().map(|(queue, saved)| (queue, saved.origin));
        let is_stray = |&(queue, origin): &(QueueId, Origin)| {
            queue.0 != 0
                && self.queues.get(queue).is_none()
                && self
                    .writers
                    .get(origin)
                    .is_some_and(|writer| self.applied.covers(&writer.seen.0))
                && !may_return(queue)
        };
        for (queue, origin) in bound.chain(saved).filter(is_stray).collect::<Vec<_>>() {
            self.delete_queue(queue, Position { origin, offset: self.applied.end(origin) - 1 });
        }
    }

    fn progress(
        &mut self,
        position: Position,
        progress: Progress,
    ) -> Result<Option<Change>, Malformed> {
        self.held.entry(progress.volume).or_default().merge(&progress.held);
        if self.writers.entry(position.origin).has_lost_records {
            return Ok(None);
        }
        let mut queues = Vec::new();
        for checkpoint in progress.checkpoints {
            let queue = QueueId(checkpoint.queue);
            if !self.queues.deleted.contains_key(&queue) {
                queues.push((queue, checkpoint.epoch));
                self.checkpoints.apply(
                    position,
                    checkpoint,
                    &self.writers,
                    &self.applied,
                    &self.stable,
                )?;
            }
        }
        let writer = self.writers.entry(position.origin);
        writer.frontier = writer.seen.clone();
        Ok(Some(Change::Checkpointed(queues)))
    }

    /// Drops tombstones from before `horizon`: every member has applied them, and all that the
    /// members wrote before they did has been routed. Nothing below `floor` is routed again.
    pub fn prune(
        &mut self,
        floor: &Vector,
        horizon: &Vector,
        may_return: impl Fn(QueueId) -> bool,
    ) {
        let following = self.checkpoints.iter().filter(|(_, saved)| saved.handover.is_none());
        let in_use: BTreeSet<_> = following.map(|(_, saved)| saved.origin).collect();
        self.writers.prune(floor, horizon, |origin| in_use.contains(&origin));

        self.queues
            .deleted
            .retain(|&queue, position| may_return(queue) || !horizon.contains(*position));
    }

    /// Drops ended bindings and tombstones once no late write can need them. A tombstone that wins
    /// by its logical clock stays if that is `clock` or later.
    pub fn prune_removals(&mut self, horizon: &Vector, clock: u64, key_bytes: u64) {
        // Last values are sent on behalf of the first binding, though it has been renewed since.
        self.router.prune(horizon, |bind| {
            self.checkpoints.get(QueueId(bind.to_queue)).is_some_and(|saved| saved.state.filling)
        });
        self.exchanges.prune(horizon, clock);
        self.dead_letters.prune(horizon);
        self.last_values.prune(horizon, clock, key_bytes);
    }
}
