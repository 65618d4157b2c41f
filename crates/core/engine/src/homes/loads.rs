//! Bringing queues from their checkpoints up to what is applied. They are not live meanwhile.

use std::{collections::BTreeMap, sync::Arc};

use topicmesh_log::Batch;
use topicmesh_proto::records::control::Kind;

use crate::priorities::Priorities;
use crate::store::Reader;
use crate::{
    Config, Dialect, Flaw, Message, Now, Position, QueueId,
    position::{PositionSet, Vector},
    queue::{Inherited, Queue, Resumed},
    record::{decode_control, flags, preface},
    router::{Node, Query, Routes},
    rules::Rules,
    store::Reads,
    tables::{Tables, dead_letters::selected},
};

#[derive(Default)]
pub(super) struct Loads(Vec<Load>);

/// The queues that came together and have one frontier, and so share one pass over the log.
struct Load {
    frontier: Arc<Vector>,
    cursor: Vector,
    queues: BTreeMap<QueueId, Loading>,
}

/// What the log has for a queue past its checkpoint.
#[derive(Default)]
struct Loading {
    gained: PositionSet,
    /// Those of them that were published again.
    repeated: PositionSet,
    /// Those of them that may be a publisher's repeats, or not due.
    unchecked: PositionSet,
    settlements: BTreeMap<Position, PositionSet>,
    /// Of their batches.
    flags: u8,
    /// Of those that are in no group, if the queue has priorities and needs no sizes.
    priorities: Priorities,
    rules: Arc<Rules>,
    /// What its consumers may hold has been read from the disk.
    is_warm: bool,
}

impl Loads {
    pub fn add(&mut self, queues: Vec<QueueId>, tables: &Tables) {
        let mut loads = BTreeMap::new();
        for id in queues {
            let Some(saved) = tables.checkpoints.get(id) else { continue };
            let frontier = saved.frontier(&tables.writers);
            let load = loads.entry(frontier.0.clone()).or_insert_with(|| Load {
                cursor: Vector::clone(&frontier),
                frontier,
                queues: BTreeMap::new(),
            });
            let rules = tables.queues.get(id).map(|entry| entry.rules.clone()).unwrap_or_default();
            load.queues.insert(id, Loading { rules, ..Loading::default() });
        }
        self.0.extend(loads.into_values());
    }

    pub fn remove(&mut self, id: QueueId) {
        self.0.retain_mut(|load| load.queues.remove(&id).is_none() || !load.queues.is_empty());
    }

    /// Gives the queues that have caught up, and must now be live.
    pub fn advance(
        &mut self,
        reads: Reads<'_>,
        budget: &mut usize,
        config: &Config,
        now: Now,
    ) -> Vec<(QueueId, Queue)> {
        let Reads { log, tables, dialect, .. } = reads;
        let mut routes = Routes::default();
        let done = self.0.extract_if(.., |Load { cursor, queues, .. }| {
            log.scan(cursor, &tables.applied, budget, |batch, indexes| {
                route(batch, indexes, queues, tables, dialect, &mut routes)
            }) && warm(queues, tables, log)
        });
        let resume_all = |Load { frontier, queues, .. }| {
            let resume =
                move |(id, loading)| (id, resume(id, loading, &frontier, tables, config, now));
            queues.into_iter().map(resume)
        };
        let mut loaded: Vec<_> = done.flat_map(resume_all).collect();
        loaded.iter_mut().for_each(|(_, queue)| queue.follow_replays(tables, log));
        loaded
    }
}

/// A queue reads the pieces of groups that its consumers say they hold, and cannot wait then.
fn warm(queues: &mut BTreeMap<QueueId, Loading>, tables: &Tables, log: &mut Reader) -> bool {
    for (&id, loading) in queues.iter_mut().filter(|(_, loading)| !loading.is_warm) {
        let saved = tables.checkpoints.get(id).filter(|saved| saved.flags() & flags::GROUPS != 0);
        loading.is_warm = saved.is_none_or(|saved| log.warm(saved.sent.spans()));
    }
    queues.values().all(|loading| loading.is_warm)
}

fn route(
    batch: &Batch,
    indexes: impl Iterator<Item = usize>,
    queues: &mut BTreeMap<QueueId, Loading>,
    tables: &Tables,
    dialect: &dyn Dialect,
    routes: &mut Routes,
) {
    let (header, topology) = (batch.header(), preface(batch).topology);
    for index in indexes {
        let position = Position { origin: header.origin, offset: batch.offset(index) };
        let Some(message) = Message::decode(batch.record(index)) else {
            if let Some((queue, positions)) = settlement(batch.record(index)) {
                queues.entry(queue).and_modify(|it| _ = it.settlements.insert(position, positions));
            }
            continue;
        };
        tables.router.route(
            &Query { time_ms: header.time_ms, ..Query::new(&message, topology) },
            dialect,
            routes,
        );
        for queue in routes.queues.iter().filter(|_| tables.is_latest(&message, position)) {
            let Some(loading) = queues.get_mut(queue) else { continue };
            loading.gained.insert(position.span());
            loading.flags |= header.flags;
            if loading.rules.checks(header.flags) {
                loading.unchecked.insert(position.span());
            }
            let Rules { max_priority, max_bytes, .. } = *loading.rules;
            if max_priority > 0 && max_bytes.is_none() && message.piece.is_none() {
                loading.priorities.insert(message.priority.min(max_priority), position.span());
            }
            if header.flags & flags::REPEATED != 0 {
                loading.repeated.insert(position.span());
            }
        }
    }
}

fn settlement(record: &[u8]) -> Option<(QueueId, PositionSet)> {
    match decode_control(record).ok()? {
        Kind::Settled(selection) => selected(&selection).ok(),
        Kind::AddDeadLetters(added) => selected(&added.messages?).ok(),
        _ => None,
    }
}

/// The last home sent nothing that its last committed checkpoint does not cover, and this shard has
/// that checkpoint or a later one.
fn resume(
    id: QueueId,
    loading: Loading,
    frontier: &Vector,
    tables: &Tables,
    config: &Config,
    now: Now,
) -> Queue {
    let entry = tables.queues.get(id).expect("deletion ends a load");
    let saved = tables.checkpoints.get(id).expect("each queue has one");
    let Loading {
        gained, repeated: mut sent, unchecked, settlements, flags, mut priorities, ..
    } = loading;
    priorities.add_all(&saved.priorities);
    let mut pending = saved.pending.clone();
    pending.add_all(&gained);
    let is_damaged = tables.writers.get(saved.origin).is_some_and(|writer| writer.has_lost_records);
    let window = saved.window.filter(|_| !is_damaged);
    sent.add_all(&saved.sent);
    sent.add_all(&window.map_or_else(|| pending.clone(), |window| gained.lowest(window)));
    let mut marks = saved.marks.clone();
    marks.unchecked.add_all(&unchecked);
    let ids = tables.windows.get(id).filter(|_| !config.has(Flaw::ForgetIds)).cloned();
    let mut queue = Queue::new(entry, now);
    let resumed = Resumed { clock: tables.clock.max(now.wall_us), at_ms: now.steady_ms };
    queue.resume(
        Inherited {
            pending,
            sent,
            is_in_doubt: window.is_none(),
            flags: flags | saved.flags(),
            priorities,
            marks,
            ids,
        },
        resumed,
        tables,
    );
    settlements.iter().for_each(|(&record, positions)| queue.settled_by(record, positions));
    for (edge, bind) in tables.router.bound_into(Node::Queue(id)) {
        let is_owed = saved.state.filling || !frontier.contains(edge);
        if bind.last_values && bind.replay_since_ms.is_none() && is_owed {
            queue.begin_fill(edge, tables);
        }
    }
    if saved.state.filling {
        queue.refill(tables);
    }
    queue
}
