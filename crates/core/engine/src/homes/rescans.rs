//! Giving live queues what a binding would have brought them, had it arrived before its messages.

use super::{
    reroute::{Rerouter, scan},
    residents::Residents,
};
use crate::{
    Message, Position, QueueId, position::Vector, router::EdgeId, store::Reader, tables::Tables,
};

#[derive(Default)]
pub(super) struct Rescans {
    all: Vec<Rescan>,
    /// What was applied when an unbind last came after messages whose writer knew of it. Those
    /// messages went through the binding, though they should not have.
    overtaken: Vector,
}

struct Rescan {
    edge: EdgeId,
    /// `None` for a binding to an exchange, which may lead to any queue.
    queue: Option<QueueId>,
    cursor: Vector,
    /// What was applied before the binding.
    end: Vector,
}

impl Rescans {
    /// For another shard's binding that has just been applied, and starts at `start`.
    pub fn begin(
        &mut self,
        edge: EdgeId,
        queue: Option<QueueId>,
        start: &Vector,
        tables: &Tables,
        residents: &mut Residents,
    ) {
        if queue.map_or(!residents.is_empty(), |queue| residents.get(queue).is_some()) {
            self.all.push(Rescan {
                edge,
                queue,
                cursor: start.clone(),
                end: tables.applied.clone(),
            });
            residents.begin_rescan(queue);
        }
    }

    pub fn note_unbind(&mut self, record: Position, tables: &Tables) {
        if tables.writers.has_witness(record) {
            self.overtaken.clone_from(&tables.applied);
        }
    }

    pub fn advance(
        &mut self,
        residents: &mut Residents,
        log: &mut Reader,
        router: &mut Rerouter<'_>,
        budget: &mut usize,
    ) {
        let writers = &router.tables.writers;
        self.all.retain_mut(|Rescan { edge, queue, cursor, end }| {
            let is_done = scan(log, cursor, end, budget, |batch, index, position| {
                let Some(message) = Message::decode(batch.record(index)) else { return };
                for gain in router.gains(&message, position, Some(end), Some(*edge)) {
                    let Some(queue) = residents.touch(gain.queue) else { continue };
                    if gain.may_repeat && self.overtaken.contains(position) {
                        queue.flag(position.span());
                    }
                    queue.arrive(position.span(), batch.header(), writers);
                }
            });
            if is_done {
                residents.end_rescan(*queue);
            }
            !is_done
        });
    }
}
