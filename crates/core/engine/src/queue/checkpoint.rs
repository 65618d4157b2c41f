//! Writing a queue down, and taking it up again.

use topicmesh_log::Origin;
use topicmesh_proto::records::{Checkpoint, Mark, Marked, Provisional, QueueState};

use super::{
    Groups, Kept, Lane, Lookahead, Queue, REATTACH_GRACE_MS, Repeats, Window, returns::Returns,
};
use crate::{Now, Stored, position::PositionSet, tables::Tables};
use crate::{ids::Ids, marks::Marks, priorities::Priorities, record::flags};

/// When this home took the queue up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Resumed {
    /// The logical clock.
    pub clock: u64,
    pub at_ms: u64,
}

impl Resumed {
    /// Whether the message may belong to a group that began under the earlier home.
    pub(super) fn is_recent(&self, stored: &Stored, now: Now) -> bool {
        const OVERLAP_MS: u64 = 60_000;
        stored.batch.header().clock <= self.clock || now.steady_ms < self.at_ms + OVERLAP_MS
    }
}

/// What a new home has found out about a queue's messages.
#[derive(Debug)]
pub(crate) struct Inherited {
    /// The checkpoint's, with what has been routed since.
    pub pending: PositionSet,
    /// What earlier homes may have sent.
    pub sent: PositionSet,
    /// Their last records may have been lost, so they may have done anything with those.
    pub is_in_doubt: bool,
    /// Of the batches that they are in.
    pub flags: u8,
    pub priorities: Priorities,
    pub marks: Marks,
    /// If the queue deduplicates.
    pub ids: Option<Ids>,
}

impl Queue {
    pub fn resume(&mut self, inherited: Inherited, resumed: Resumed, tables: &Tables) {
        let Inherited { pending, sent, is_in_doubt, flags, mut priorities, marks, ids } = inherited;
        priorities.remove_all(&marks.unchecked);
        self.unchecked = marks.unchecked;
        self.schedule.add_unread(&marks.delayed);
        self.kept = Kept::resume(marks.kept);
        if let Some(ids) = ids {
            self.repeats = Some(Box::new(Repeats::resume(ids)));
        }
        let state = tables.checkpoints.get(self.id).map(|saved| saved.state.clone());
        let state = state.unwrap_or_default();
        // A policy may have come since, and sizes are known only by reading the messages.
        if self.rules.max_bytes.is_none() {
            self.priorities = priorities;
        }
        self.redelivered = sent.common(&pending);
        if is_in_doubt {
            self.maybe_dead.clone_from(&pending);
        }
        self.returns = Returns::from_proto(&state.returns, &self.redelivered);
        for Provisional { record, positions } in &state.provisional {
            let settled = PositionSet::from_proto(positions).unwrap_or_default();
            self.provisional.insert(record.unwrap_or_default().into(), settled.common(&pending));
        }
        (self.has_had_consumer, self.flags) = (state.has_had_consumer, flags);
        if self.has_had_consumer {
            self.leave_unused(resumed.at_ms + REATTACH_GRACE_MS);
        }
        if self.rules.max_priority > 0 && self.has_had_consumer {
            self.newest_sent.0 = resumed.clock;
        }
        (self.pending, self.resumed) = (pending, Some(resumed));
        self.sort_again();
    }

    /// What the next checkpoint is to name as sent: what has been, and unless it is the `last`, what
    /// is about to be.
    pub fn lookahead(&self, last: bool) -> Lookahead {
        let Some(window) = &self.window else { return Lookahead::default() };
        let size = if last { 0 } else { window.size(self.roster.len() > 0) };
        let mut positions = self.redelivered.clone();
        self.out.values().chain(self.provisional.values()).for_each(|sent| positions.add_all(sent));
        if size > 0 {
            // The oldest may be parked with their groups, and the next need not be the oldest.
            positions.add_all(&self.due().without(&positions).lowest(size));
            positions.add_all(&self.ready.upcoming(size));
            if let Groups::Complete(complete) = &self.groups {
                let pieces = complete.upcoming().take(size as usize);
                pieces.for_each(|piece| _ = positions.insert(piece.span()));
            }
        }
        Lookahead { positions: positions.common(&self.pending), size }
    }

    /// `None` if the saved one is this origin's, and still right.
    pub fn checkpoint(
        &mut self,
        origin: Origin,
        tables: &Tables,
        lookahead: &Lookahead,
        last: bool,
    ) -> Option<Checkpoint> {
        let base = tables.checkpoints.get(self.id).filter(|saved| saved.follows(origin) && !last);
        let none = PositionSet::default();
        let (pending, sent) = base.map_or((&none, &none), |base| (&base.pending, &base.sent));
        let changes = [
            self.pending.without(pending),
            pending.without(&self.pending),
            lookahead.positions.without(sent),
            sent.without(&lookahead.positions).common(&self.pending),
        ];
        let (state, window) = (self.state(), Some(lookahead.size));
        let priorities =
            self.priorities.news_to(base.map_or(&Priorities::default(), |base| &base.priorities));
        let marks = self.changed_marks(base.map_or(&Marks::default(), |base| &base.marks));
        let ids = self.repeats.as_mut().and_then(|repeats| {
            repeats.seal();
            repeats.ids().news_to(tables.windows.get(self.id).unwrap_or(&Ids::default()))
        });
        let replays = self.replays.progress(tables.replays.of(self.id));
        if changes.iter().all(PositionSet::is_empty)
            && priorities.is_empty()
            && marks.is_empty()
            && ids.is_none()
            && replays.is_empty()
            && base.is_some_and(|base| base.state == state && base.window == window)
        {
            return None;
        }
        let [added, removed, sent, unsent] = changes.map(|change| change.to_proto());
        Some(Checkpoint {
            queue: self.id.0,
            full: base.is_none(),
            added,
            removed,
            state: Some(state),
            last,
            sent,
            window,
            unsent,
            priorities,
            marks,
            ids,
            replays,
        })
    }

    fn changed_marks(&self, saved: &Marks) -> Vec<Marked> {
        let delayed = self.schedule.positions();
        let marks = [
            (Mark::Unchecked, &self.unchecked),
            (Mark::Delayed, &delayed),
            (Mark::Kept, self.kept.positions()),
        ];
        marks.into_iter().filter_map(|(mark, marked)| saved.change(mark, marked)).collect()
    }

    pub fn wants_checkpoint(&self) -> bool {
        self.window.as_ref().is_some_and(Window::is_running_out)
    }

    /// The checkpoint with this lookahead is in the log. It ends at `end`, if that is waited for.
    pub fn checkpoint_written(&mut self, mut lookahead: Lookahead, end: Option<u64>) {
        // It lacks the ids of these, so they must wait for a later one.
        if self.repeats.is_some() {
            lookahead.positions.remove_all(&self.unchecked);
        }
        if let Some(window) = &mut self.window {
            window.written(lookahead, end);
        }
    }

    /// The next home will find this shard's origin up to `end`.
    pub fn checkpoints_stored(&mut self, end: u64) {
        self.window.iter_mut().for_each(|window| window.stored(end));
    }

    fn state(&self) -> QueueState {
        let provisional = (self.provisional.iter()).map(|(&record, settled)| Provisional {
            record: Some(record.into()),
            positions: settled.to_proto(),
        });
        QueueState {
            returns: self.returns.to_proto(),
            consumers: self.consumers(),
            has_had_consumer: self.has_had_consumer,
            filling: !self.fills.is_empty() || self.kept.has_borrowed(),
            provisional: provisional.collect(),
            timetable_bytes: self.schedule.memory_bytes()
                + self.places.memory_bytes()
                + self.ready.lanes().iter().map(Lane::timetable_bytes).sum::<u64>(),
            flags: Some((self.flags & (flags::TTL | flags::GROUPS)).into()),
        }
    }
}
