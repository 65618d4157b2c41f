//! Bringing queues from their checkpoints up to what is applied. They are not live meanwhile.

use std::{collections::BTreeMap, mem, sync::Arc};

use topicmesh_proto::records::control::Kind;

use super::{
    loading::{Heard, Loading},
    reroute::{Rerouter, scan},
};
use crate::{
    Message, Now, QueueId,
    position::{PositionSet, Vector},
    queue::{Queue, Resumed},
    record::decode_control,
    router::Node,
    store::Reader,
    tables::{Tables, dead_letters::selected},
};

#[derive(Default)]
pub(super) struct Loads(Vec<Load>);

/// The queues whose checkpoints have one frontier, and so share one pass over the log.
#[derive(Default)]
struct Load {
    frontier: Arc<Vector>,
    has_begun: bool,
    cursor: Vector,
    queues: BTreeMap<QueueId, Loading>,
}

impl Loads {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, queues: Vec<QueueId>, heard: Heard, tables: &Tables) {
        for entry in queues.into_iter().filter_map(|id| tables.queues.get(id)) {
            let (frontier, loading) = Loading::of(entry, tables, heard);
            // A takeover brings its queues a few at a time, and each load reads all the traffic.
            let is_shared = |load: &Load| !load.has_begun && load.frontier == frontier;
            let index = self.0.iter().position(is_shared).unwrap_or_else(|| {
                self.0.push(Load { frontier, ..Load::default() });
                self.0.len() - 1
            });
            self.0[index].queues.insert(entry.id, loading);
        }
        self.0.iter_mut().filter(|load| !load.has_begun).for_each(|load| load.rewind(tables));
    }

    pub fn remove(&mut self, id: QueueId) {
        self.0.retain_mut(|load| load.queues.remove(&id).is_none() || !load.queues.is_empty());
    }

    /// Goes back to the start of a new binding to a queue, or with `None` to an exchange.
    pub fn note_binding(&mut self, queue: Option<QueueId>, start: &Vector) {
        for load in &mut self.0 {
            if queue.is_none_or(|queue| load.queues.contains_key(&queue)) {
                load.cursor.lower_to(start);
            }
        }
    }

    /// Gives the queues that have caught up, and must now be live.
    pub fn advance(
        &mut self,
        log: &mut Reader,
        router: &mut Rerouter<'_>,
        budget: &mut usize,
        now: Now,
    ) -> Vec<(QueueId, Queue)> {
        let tables = router.tables;
        let done = self.0.extract_if(.., |load| load.advance(log, router, budget));
        let resume_all = |Load { frontier, queues, .. }| {
            let resume = move |(id, loading)| (id, resume(id, loading, &frontier, tables, now));
            queues.into_iter().map(resume)
        };
        done.flat_map(resume_all).collect()
    }
}

impl Load {
    /// Goes back to the frontier, or to the start of a binding that its writer did not know.
    fn rewind(&mut self, tables: &Tables) {
        // With no checkpoint, nothing before the queue's own bindings matters.
        let has_checkpoint = !self.frontier.0.is_empty();
        self.cursor =
            if has_checkpoint { Vector::clone(&self.frontier) } else { tables.applied.clone() };
        for (edge, bind, start) in tables.router.young() {
            let matters = self.queues.contains_key(&QueueId(bind.to_queue))
                || has_checkpoint && bind.to_queue == 0;
            if matters && !self.frontier.contains(edge) {
                self.cursor.lower_to(start);
            }
        }
    }

    fn advance(&mut self, log: &mut Reader, router: &mut Rerouter<'_>, budget: &mut usize) -> bool {
        self.has_begun |= *budget > 0;
        let writers = &router.tables.writers;
        scan(log, &mut self.cursor, &router.tables.applied, budget, |batch, index, position| {
            if let Some(message) = Message::decode(batch.record(index)) {
                let routed = Some(&*self.frontier).filter(|frontier| frontier.contains(position));
                for gain in router.gains(&message, position, routed, None) {
                    let Some(loading) = self.queues.get_mut(&gain.queue) else { continue };
                    loading.gain(position, &gain, routed.is_some(), writers);
                }
            } else if let Some((queue, positions)) = settlement(batch.record(index)) {
                self.queues
                    .entry(queue)
                    .and_modify(|loading| _ = loading.settlements.insert(position, positions));
            }
        })
    }
}

fn settlement(record: &[u8]) -> Option<(QueueId, PositionSet)> {
    match decode_control(record).ok()? {
        Kind::Settled(selection) => selected(&selection).ok(),
        Kind::AddDeadLetters(added) => selected(&added.messages?).ok(),
        _ => None,
    }
}

fn resume(
    id: QueueId,
    mut loading: Loading,
    frontier: &Vector,
    tables: &Tables,
    now: Now,
) -> Queue {
    let (settlements, was_filling) = (mem::take(&mut loading.settlements), loading.was_filling);
    let mut queue = Queue::new(tables.queues.get(id).expect("deletion ends a load"), now);
    let (clock, announcement) = (tables.clock.max(now.wall_us), loading.announcement);
    let resumed = Resumed { clock, at_ms: now.steady_ms, announcement };
    queue.resume(loading.finish(&tables.applied), resumed, tables);
    settlements.iter().for_each(|(&record, positions)| queue.settled_by(record, positions));
    for (edge, bind) in tables.router.bound_into(Node::Queue(id)) {
        let first = bind.renews.map_or(edge, Into::into);
        if bind.last_values && (was_filling || !frontier.contains(first)) {
            queue.begin_fill(edge, tables);
        }
    }
    queue
}
