//! What each queue of format 1 holds: its checkpoint, and what is routed to it past that.

use std::collections::BTreeMap;

use topicmesh_log::Origin;
use topicmesh_proto::{records::Bind, version1::control::Kind};

use super::replay::{Old, Saved, decode};
use crate::{
    Message, Position, QueueId,
    position::{PositionSet, Vector},
    router::{Edge, EdgeId, Query, Router, Routes},
    store::Reads,
    tables::dead_letters::selected,
};

#[derive(Default)]
pub(super) struct Backlog {
    pub pending: PositionSet,
    /// Those that a consumer may have had.
    pub sent: PositionSet,
    /// A binding has yet to bring it the last values.
    pub is_filling: bool,
    /// How far its checkpoint had routed, and the bindings that it knew.
    frontier: Vector,
    has_late_binding: bool,
    /// What reaches it past that, and what records have settled.
    gained: PositionSet,
    settled: PositionSet,
}

/// `None` if some of the log is missing.
pub(super) fn find(old: &Old, reads: &mut Reads<'_>) -> Option<BTreeMap<QueueId, Backlog>> {
    let live = old.queues.keys().filter(|id| !old.deleted.contains(id));
    let mut backlogs: BTreeMap<_, _> = live.map(|&id| (id, Backlog::saved(id, old))).collect();
    let (mut router, mut cursor) = (Router::default(), old.applied.clone());
    for backlog in backlogs.values().filter(|backlog| !backlog.frontier.0.is_empty()) {
        cursor.lower_to(&backlog.frontier);
    }
    let is_live = |bind: &Bind| !old.deleted.contains(&QueueId(bind.to_queue));
    for (&id, (bind, start)) in old.bindings.iter().filter(|(_, (bind, _))| is_live(bind)) {
        router.insert(id, Edge { bind: bind.clone(), since: 0 });
        // A binding that a checkpoint did not know is routed from its own start.
        let queues = match QueueId(bind.to_queue) {
            QueueId(0) => backlogs.range_mut(..),
            queue => backlogs.range_mut(queue..=queue),
        };
        for (_, backlog) in queues.filter(|(_, backlog)| !backlog.frontier.contains(id)) {
            backlog.is_filling |= bind.last_values;
            backlog.has_late_binding = true;
            start.iter().for_each(|start| cursor.lower_to(start));
        }
    }
    let (mut all, mut known, mut budget) = (Routes::default(), Routes::default(), usize::MAX);
    let is_whole = reads.log.scan(&mut cursor, &old.applied, &mut budget, |batch, indexes| {
        for index in indexes {
            let position = Position { origin: batch.header().origin, offset: batch.offset(index) };
            let Some(message) = Message::decode(batch.record(index)) else {
                note_settlement(batch.record(index), &mut backlogs);
                continue;
            };
            let route = |knows: &dyn Fn(EdgeId) -> bool, routes: &mut Routes| {
                let uses = &|id| knows(id) && admits(id, &message, position, old);
                router.route(&Query { uses, ..Query::new(&message, 0) }, reads.dialect, routes);
            };
            if message
                .last_value
                .and_then(|it| old.last_values.latest(it.key))
                .is_some_and(|latest| latest != position)
            {
                continue;
            }
            route(&|_| true, &mut all);
            for id in &all.queues {
                let Some(backlog) = backlogs.get_mut(id) else { continue };
                let mut by_known_bindings = || {
                    route(&|edge| backlog.frontier.contains(edge), &mut known);
                    known.queues.contains(id)
                };
                let was_routed = backlog.frontier.contains(position)
                    && (!backlog.has_late_binding || by_known_bindings());
                if !was_routed {
                    backlog.gained.insert(position.span());
                }
            }
        }
    });
    backlogs.iter_mut().for_each(|(id, backlog)| backlog.finish(*id, old));
    is_whole.then_some(backlogs)
}

impl Backlog {
    fn saved(id: QueueId, old: &Old) -> Self {
        let Some(saved) = old.checkpoints.get(&id) else { return Self::default() };
        let of_origin = || old.writers.get(&saved.rank.2).map(|writer| writer.frontier.clone());
        let mut backlog = Self {
            pending: saved.pending.clone(),
            sent: saved.sent.clone(),
            is_filling: saved.state.filling,
            frontier: saved.handover.clone().or_else(of_origin).unwrap_or_default(),
            ..Self::default()
        };
        if let Some((frontier, pending)) = &saved.prior {
            backlog.frontier.lower_to(frontier);
            backlog.pending.add_all(pending);
        }
        for it in &saved.state.provisional {
            if old.applied.contains(it.record.unwrap_or_default().into()) {
                backlog
                    .settled
                    .add_all(&PositionSet::from_proto(&it.positions).unwrap_or_default());
            }
        }
        backlog
    }

    fn finish(&mut self, id: QueueId, old: &Old) {
        self.pending.add_all(&self.gained);
        self.pending = self.pending.without(&self.settled).within(&old.applied);
        match old.checkpoints.get(&id).and_then(|saved| window(saved, id, old)) {
            Some(window) => self.sent.add_all(&self.gained.lowest(window)),
            None => self.sent.clone_from(&self.pending),
        }
        self.sent = self.sent.common(&self.pending);
    }
}

/// How many messages of each origin may have been sent past the frontier. `None` if any may.
fn window(saved: &Saved, id: QueueId, old: &Old) -> Option<u64> {
    let is_damaged = old.writers.get(&saved.rank.2).is_some_and(|writer| writer.has_lost_records);
    let was_handed_over = saved.handover.is_some() && old.queues[&id].1.epoch <= saved.rank.0 + 1;
    let window = if was_handed_over { Some(0) } else { saved.window }?;
    let window = if saved.state.maybe_sent_before.is_some() { u64::MAX } else { window };
    (!is_damaged && saved.prior.is_none()).then_some(window)
}

/// A binding began at what its writer had applied. It ended, for each origin, where that had applied
/// the unbind.
fn admits(id: EdgeId, message: &Message<'_>, position: Position, old: &Old) -> bool {
    let (bind, start) = &old.bindings[&id];
    let is_early = start.as_ref().is_some_and(|start| start.contains(position));
    let has_ended =
        old.unbinds.get(&id).into_iter().flatten().any(|&end| had_seen(position, end, old));
    !has_ended && (!is_early || bind.last_values && message.last_value.is_some_and(|it| it.retain))
}

fn had_seen(message: Position, record: Position, old: &Old) -> bool {
    let seen_by =
        |origin: Origin| old.writers.get(&origin)?.seen_from.range(..message.offset).next_back();
    match message.origin == record.origin {
        true => record.offset < message.offset,
        false => seen_by(message.origin).is_some_and(|(_, seen)| seen.contains(record)),
    }
}

fn note_settlement(record: &[u8], backlogs: &mut BTreeMap<QueueId, Backlog>) {
    let selection = match decode(record) {
        Some(Kind::Settled(selection)) => Some(selection),
        Some(Kind::AddDeadLetters(added)) => added.messages,
        _ => None,
    };
    if let Some((queue, positions)) = selection.and_then(|it| selected(&it).ok()) {
        backlogs.entry(queue).and_modify(|backlog| backlog.settled.add_all(&positions));
    }
}
