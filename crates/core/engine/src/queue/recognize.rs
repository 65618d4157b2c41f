//! Leaving with a consumer what it has from an earlier home, or from before a break.

use topicmesh_proto::peer::{Attach, Pieces};

use super::{ConsumerRef, Context, Groups, Queue, REATTACH_GRACE_MS};
use crate::record::flags;
use crate::{
    Position,
    position::{PositionSet, Span},
    store::Fetched,
};

/// The consumers that a new home has waited for are heard within this time of its start.
const IN_TIME_MS: u64 = 1000;
/// How long an exclusive consumer is kept for the rest of a group from an earlier home.
const IDLE_GROUP_MS: u64 = 900_000;

impl Queue {
    /// Gives whether it keeps the whole groups that it has begun.
    pub fn recognize(
        &mut self,
        consumer: ConsumerRef,
        attach: &Attach,
        cx: &mut Context<'_>,
    ) -> bool {
        let keeps_groups = self.recognize_groups(consumer, &attach.groups, cx);
        let mut holding = self.unclaimed(&attach.holding.iter().map(|&span| span.into()).collect());
        let pieces =
            if self.flags & flags::GROUPS == 0 { PositionSet::default() } else { holding.clone() };
        // They were read when they were sent from here, or when the queue was loaded.
        for position in pieces.positions() {
            let Fetched::Here(stored) = cx.log.blocking(|log| log.fetch(position)) else {
                continue;
            };
            match self.groups {
                Groups::Sticky(_) if self.pickers.contains(consumer) => {}
                Groups::Sticky(_) => _ = self.note_piece(consumer, &stored, cx),
                // It comes with its group, or not at all.
                Groups::Complete(_) if stored.message().piece.is_some() => {
                    holding.remove(position.span());
                }
                Groups::Complete(_) => {}
            }
        }
        self.leave_with(consumer, &holding);
        if let Groups::Sticky(sticky) = &mut self.groups
            && !self.pickers.contains(consumer)
        {
            // One that comes later was out of reach, and another may have finished its group.
            let is_in_time =
                self.resumed.is_some_and(|it| cx.now.steady_ms < it.at_ms + IN_TIME_MS);
            let until_ms =
                cx.now.steady_ms + if is_in_time { IDLE_GROUP_MS } else { REATTACH_GRACE_MS };
            sticky.resume(consumer, &attach.open_groups, &self.pending, until_ms, &self.roster);
        }
        keeps_groups
    }

    fn recognize_groups(
        &mut self,
        consumer: ConsumerRef,
        groups: &[Pieces],
        cx: &mut Context<'_>,
    ) -> bool {
        let spans = |group: &Pieces| group.spans.clone().into_iter().map(Span::from);
        let all: PositionSet = groups.iter().flat_map(spans).collect();
        if self.unclaimed(&all) != all {
            return false;
        }
        let read = |group| {
            let pieces: Vec<Position> = spans(group).flat_map(Span::positions).collect();
            let first = *pieces.first()?;
            let Fetched::Here(first) = cx.log.blocking(|log| log.fetch(first)) else { return None };
            Some((first.message().piece?.group.into(), pieces))
        };
        let Some(groups) = groups.iter().map(read).collect::<Option<Vec<_>>>() else {
            return false;
        };
        if let Groups::Complete(complete) = &mut self.groups {
            groups.into_iter().for_each(|(id, pieces)| complete.resume(id, pieces));
        }
        self.leave_with(consumer, &all);
        true
    }

    /// Those of these that wait for a consumer.
    fn unclaimed(&self, positions: &PositionSet) -> PositionSet {
        let mut unclaimed = positions.common(&self.pending);
        if !unclaimed.is_empty() {
            self.set_aside().for_each(|positions| unclaimed.remove_all(positions));
        }
        unclaimed
    }

    fn leave_with(&mut self, consumer: ConsumerRef, positions: &PositionSet) {
        if !positions.is_empty() {
            self.redelivered.add_all(positions);
            self.out.entry(consumer.ordinal).or_default().add_all(positions);
            self.roster.resume(consumer, positions);
            self.kept.note_held(positions);
            self.is_disordered = true;
        }
    }
}
