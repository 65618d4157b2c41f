//! How messages leave a queue, or come back to it.

use std::collections::BTreeMap;

use topicmesh_proto::peer::Flow;

use super::{Context, Fills, Groups, Queue, lane};
use crate::{
    Now, Outcome, Position,
    death::{Alias, Dying, Reason},
    delivery::Settlement,
    position::{PositionSet, Span},
};

/// How many deaths may wait apart in order to stay in order. Past it they are merged, to bound memory.
const MAX_ORDERED_DEATHS: usize = 8192;

impl Queue {
    /// Takes what the consumers of one shard have said.
    pub fn settle(&mut self, ordinal: u32, flow: &Flow, cx: &mut Context<'_>) {
        let mut others = BTreeMap::<Settlement, PositionSet>::new();
        let mut strays = PositionSet::default();
        for settle in &flow.settles {
            let (span, how) = (Span::from(settle.span.unwrap_or_default()), Settlement::of(settle));
            self.totals.acked += if how == Settlement::ACK { span.len() } else { 0 };
            if how != Settlement::ACK {
                others.entry(how).or_default().insert(span);
            } else if self.out.entry(ordinal).or_default().remove(span) == span.len() {
                self.finish(span);
            } else {
                strays.insert(span);
            }
        }
        self.settle_strays(&strays, cx);
        for (how, positions) in others {
            let out = self.out.entry(ordinal).or_default();
            let positions = positions.common(out);
            out.remove_all(&positions);
            self.take_back(positions, how, cx);
        }
        if !flow.forgiven.is_empty() {
            self.forgive(&flow.forgiven.iter().map(|&span| span.into()).collect());
        }
    }

    /// For messages that were acked under an earlier home or session, and so may be anywhere.
    pub(super) fn settle_strays(&mut self, strays: &PositionSet, cx: &mut Context<'_>) {
        let strays = strays.common(&self.pending);
        if !strays.is_empty() {
            self.withdraw(&strays);
            strays.spans().for_each(|span| self.finish(span));
            (self.is_disordered, cx.is_cut_short) = (true, true);
        }
    }

    /// A record in the log has settled these. Until it is confirmed it could be lost to damage, with the
    /// publishes that are atomic with it, so until then checkpoints must keep them.
    pub fn settled_by(&mut self, record: Position, positions: &PositionSet) {
        let positions = positions.common(&self.pending);
        if positions.is_empty() {
            return;
        }
        let were_aside: u64 = self.set_aside().map(|aside| aside.common(&positions).len()).sum();
        self.withdraw(&positions);
        positions.spans().for_each(|span| self.leave_group(span));
        let were_waiting = were_aside < positions.len();
        self.provisional.entry(record).or_default().add_all(&positions);
        self.is_disordered |= were_waiting;
    }

    /// Forgets the messages whose settling record can no longer be lost. Gives whether that is all.
    pub fn confirm_settlements(
        &mut self,
        is_final: impl Fn(Position) -> bool,
        lost: &PositionSet,
    ) -> bool {
        self.repeats.iter_mut().for_each(|repeats| repeats.confirm(&is_final, lost));
        let settled: Vec<_> = self.provisional.extract_if(.., |&at, _| is_final(at)).collect();
        settled.iter().for_each(|(_, positions)| self.forget_all(positions));
        self.provisional.is_empty()
    }

    /// Brings back the messages whose settling record is lost, along with what it had made of them.
    pub fn undo_settlements(&mut self, lost: &PositionSet) {
        for (_, positions) in self.provisional.extract_if(.., |&record, _| lost.contains(record)) {
            self.redelivered.add_all(&positions);
            self.maybe_dead.add_all(&positions);
            self.is_disordered = true;
        }
    }

    /// Whether messages wait for their death to be written.
    pub fn has_dying(&self) -> bool {
        !self.dying.is_empty()
    }

    /// Whether an earlier home may have written one of those deaths already.
    pub fn may_die_again(&self) -> bool {
        self.dying.iter().any(|dying| !dying.positions.common(&self.maybe_dead).is_empty())
    }

    /// Offers `write` each set of dying messages in turn, and gives up those whose death it has written.
    /// If they are `replaced` by messages in a batch, that is only once the batch is confirmed.
    pub fn let_die(
        &mut self,
        replaced: Option<Position>,
        mut write: impl FnMut(&mut Dying) -> PositionSet,
    ) {
        let mut dead = PositionSet::default();
        self.dying.retain_mut(|dying| {
            let written = write(dying);
            dying.positions.remove_all(&written);
            dead.add_all(&written);
            !dying.positions.is_empty()
        });
        match replaced.filter(|_| !dead.is_empty()) {
            Some(record) => self.provisional.entry(record).or_default().add_all(&dead),
            None => self.forget_all(&dead),
        }
    }

    /// As [`purge`](Self::purge), once the messages that are not due are set aside. `None` until
    /// then.
    pub fn purge_ready(&mut self, cx: &mut Context<'_>) -> Option<u64> {
        self.unsorted.add_all(&self.replays.end());
        self.catch_up(cx).then(|| self.purge())
    }

    /// Drops what waits for a consumer, and gives how many that was.
    pub(super) fn purge(&mut self) -> u64 {
        let purged = self.take_waiting();
        self.forget_all(&purged);
        purged.len()
    }

    fn take_waiting(&mut self) -> PositionSet {
        self.fills = Fills::default();
        self.replays.end();
        self.end_rests(Now { steady_ms: u64::MAX, wall_us: 0 });
        self.sort_again();
        self.unsorted.take()
    }

    fn finish(&mut self, span: Span) {
        self.leave_group(span);
        self.forget(span);
    }

    fn leave_group(&mut self, span: Span) {
        match &mut self.groups {
            Groups::Sticky(sticky) => sticky.settled(span, &self.roster),
            Groups::Complete(complete) => complete.finish(span),
        }
    }

    /// For messages that are in no place any more.
    #[inline]
    pub(super) fn forget(&mut self, span: Span) {
        self.pending.remove(span);
        self.unjudged.remove(span);
        self.unchecked.remove(span);
        self.timed.remove(span);
        self.kept.remove(span);
        self.places.remove(span);
        self.priorities.remove(span);
        if self.redelivered.remove(span) > 0 {
            self.returns.remove(span);
        }
    }

    pub(super) fn forget_all(&mut self, positions: &PositionSet) {
        for all in
            [&mut self.pending, &mut self.unjudged, &mut self.unchecked, &mut self.redelivered]
        {
            all.remove_all(positions);
        }
        self.timed.remove_all(positions);
        self.returns.remove_all(positions);
        self.priorities.remove_all(positions);
        self.kept.remove_all(positions);
        self.places.remove_all(positions);
    }

    /// Takes messages out of the places where they were set aside.
    fn withdraw(&mut self, positions: &PositionSet) {
        self.end_rest(positions);
        self.schedule.remove_all(positions);
        remove_from_each(&mut self.out, positions);
        remove_from_each(&mut self.overflow, positions);
        remove_from_each(&mut self.provisional, positions);
        self.dying.retain_mut(|dying| {
            dying.positions.remove_all(positions);
            !dying.positions.is_empty()
        });
    }

    /// For messages that a consumer has let go of without an ack.
    fn take_back(&mut self, positions: PositionSet, how: Settlement, cx: &mut Context<'_>) {
        if how != Settlement::Unsent {
            self.redelivered.add_all(&positions);
        }
        let outcome = match how {
            Settlement::Outcome(Outcome::Release) => return self.back_off(&positions, cx),
            Settlement::Outcome(outcome) => outcome,
            Settlement::Suspected => {
                self.returns.crashes.raise(&positions);
                return self.put_back(positions);
            }
            Settlement::GivenBack | Settlement::Unsent => return self.put_back(positions),
        };
        let limit = self.delivery_limit(cx);
        for (deliveries, positions) in self.returns.failures.raise(&positions) {
            if outcome == Outcome::Reject {
                self.fail(positions, Reason::Rejected, deliveries, cx);
            } else if limit.is_some_and(|limit| deliveries > limit) {
                self.fail(positions, Reason::DeliveryLimit, deliveries, cx);
            } else {
                self.back_off(&positions, cx);
            }
        }
    }

    pub(super) fn delivery_limit(&self, cx: &Context<'_>) -> Option<u32> {
        self.rules.delivery_limit.unwrap_or(cx.config.dead_letters.delivery_limit)
    }

    fn back_off(&mut self, positions: &PositionSet, cx: &Context<'_>) {
        for (refusals, positions) in self.returns.refusals.raise(positions) {
            match cx.config.dead_letters.backoff.delay_ms(refusals) {
                0 => self.put_back(positions),
                // Rounded up a little, so that a backlog which comes back one by one has few ends.
                delay_ms => {
                    let until_ms = cx.now.steady_ms + delay_ms;
                    self.rest(positions, until_ms.next_multiple_of(delay_ms.div_ceil(16)));
                }
            }
        }
    }

    /// Undoes the last return of these.
    fn forgive(&mut self, positions: &PositionSet) {
        self.returns.failures.lower(positions);
        self.returns.refusals.lower(positions);
        let rested = self.end_rest(positions);
        self.put_back(rested);
    }

    fn fail(
        &mut self,
        mut positions: PositionSet,
        reason: Reason,
        deliveries: u32,
        cx: &mut Context<'_>,
    ) {
        let wholes = match &mut self.groups {
            Groups::Complete(complete) => complete.fail(&mut positions),
            Groups::Sticky(sticky) => {
                positions.spans().for_each(|span| sticky.settled(span, &self.roster));
                Vec::new()
            }
        };
        for group in wholes {
            let alias = group.firsts().next().map(|first| Alias::new(self.id, first, group.len()));
            self.doom(Dying { deliveries, whole: true, alias, ..Dying::new(group, reason) }, cx);
        }
        self.doom(Dying { deliveries, ..Dying::new(positions, reason) }, cx);
    }

    /// Dead-letters a group that is held back or waits for a consumer. Gives how many pieces that
    /// were, or `None` if a consumer has it.
    pub fn fail_group(&mut self, id: &[u8], cx: &mut Context<'_>) -> Option<u64> {
        let Groups::Complete(complete) = &mut self.groups else { return Some(0) };
        let Some(dying) = complete.give_up(self.id, id) else {
            return (!complete.is_sent(id)).then_some(0);
        };
        let pieces = dying.positions.len();
        self.doom(dying, cx);
        Some(pieces)
    }

    pub(super) fn doom(&mut self, dying: Dying, cx: &mut Context<'_>) {
        if dying.reason.is_policy() && self.rules.dead_letter_exchange.is_none() {
            cx.counters.dropped_by_policy += dying.positions.len();
            self.forget_all(&dying.positions);
        } else if self.rules.dead_letter_exchange.is_none() || dying.whole {
            self.add_dying(dying, true);
        } else {
            // One death is republished origin by origin, so only those of one origin keep their order.
            let room = MAX_ORDERED_DEATHS.saturating_sub(self.dying.len());
            // They were read when they were sent, so the system is likely to have them in memory.
            for positions in cx.log.blocking(|log| lane::runs(dying.positions, room, log)) {
                let origin = |positions: &PositionSet| Some(positions.firsts().next()?.origin);
                let follows = self
                    .dying
                    .back()
                    .is_some_and(|last| origin(&last.positions) == origin(&positions));
                self.add_dying(
                    Dying { positions, detail: dying.detail.clone(), alias: None, ..dying },
                    follows || room == 0,
                );
            }
        }
    }

    fn add_dying(&mut self, dying: Dying, may_merge: bool) {
        if let Some(last) = self.dying.back_mut().filter(|last| may_merge && last.is_like(&dying)) {
            last.positions.add_all(&dying.positions);
        } else if !dying.positions.is_empty() {
            self.dying.push_back(dying);
        }
    }

    fn rest(&mut self, positions: PositionSet, until_ms: u64) {
        if let Groups::Sticky(sticky) = &mut self.groups {
            sticky.rest(&positions, true, &self.roster);
            positions.spans().for_each(|span| self.sidelined.insert(span));
        }
        self.resting.entry(until_ms).or_default().add_all(&positions);
    }

    pub(super) fn end_rests(&mut self, now: Now) {
        while let Some(entry) =
            self.resting.first_entry().filter(|entry| *entry.key() <= now.steady_ms)
        {
            let rested = entry.remove();
            self.wake(&rested);
            self.put_back(rested);
        }
    }

    /// Gives those of these that waited out a backoff, and are now in no place.
    pub(super) fn end_rest(&mut self, positions: &PositionSet) -> PositionSet {
        let mut rested = PositionSet::default();
        self.resting.values().for_each(|resting| rested.add_all(&resting.common(positions)));
        if !rested.is_empty() {
            remove_from_each(&mut self.resting, &rested);
            self.wake(&rested);
        }
        rested
    }

    fn wake(&mut self, rested: &PositionSet) {
        if let Groups::Sticky(sticky) = &mut self.groups {
            sticky.rest(rested, false, &self.roster);
            rested.spans().for_each(|span| self.sidelined.remove(span));
        }
    }

    pub(super) fn put_back(&mut self, mut positions: PositionSet) {
        self.kept.put_back(&positions);
        match &mut self.groups {
            Groups::Sticky(sticky) => {
                let parked = sticky.put_back(&mut positions, &self.roster);
                parked.spans().for_each(|span| self.sidelined.insert(span));
            }
            Groups::Complete(complete) => complete.put_back(&mut positions),
        }
        // A value may have been superseded while it was away.
        let lane = if self.must_sort() || self.rules.conflates {
            &mut self.unsorted
        } else {
            self.ready.lane(0)
        };
        lane.add_all(&positions);
        self.has_sorted_before = true;
    }
}

fn remove_from_each<K: Ord>(sets: &mut BTreeMap<K, PositionSet>, positions: &PositionSet) {
    sets.retain(|_, set| {
        set.remove_all(positions);
        !set.is_empty()
    });
}
