//! Serving those who do not simply take the head of the queue: consumers with a selector, browsers,
//! and moves. Each goes through the ready messages in their order.

use std::collections::BTreeMap;

use topicmesh_proto::peer::{self, Attach, Bond};

use super::{
    ConsumerRef, Context, Groups, Queue,
    expiry::Fate,
    lane::{Head, Lane},
};
use crate::{
    Message, Stored,
    position::{PositionSet, Span},
    router::Filter,
};

#[derive(Debug, Default)]
pub(super) struct Pickers(BTreeMap<ConsumerRef, Picker>);

#[derive(Debug)]
struct Picker {
    filter: Option<Filter>,
    /// What it has looked at, and is not to be sent: no message is read twice for it.
    passed: PositionSet,
    /// Only a browser has its credit here. It is not in the roster, since it is no consumer.
    credit: Option<u64>,
}

/// What to do with a ready message.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Choice {
    Pass,
    Show,
    Send,
    /// It belongs to a group, which may be another consumer's.
    Place,
}

impl Pickers {
    pub fn contains(&self, consumer: ConsumerRef) -> bool {
        self.0.contains_key(&consumer)
    }

    pub fn attach(&mut self, consumer: ConsumerRef, attach: &Attach) {
        // The consumer's own shard has checked the selector.
        let filter = attach.selector.as_deref().and_then(|text| Filter::parse(text).ok());
        if filter.is_some() || attach.browses {
            let credit = attach.browses.then_some(attach.credit);
            let passed = PositionSet::from_proto(&attach.shown).unwrap_or_default();
            self.0.insert(consumer, Picker { filter, passed, credit });
        }
    }

    pub fn detach(&mut self, consumer: ConsumerRef) {
        self.0.remove(&consumer);
    }

    /// True for a consumer without a selector.
    pub fn wants(&self, consumer: ConsumerRef, message: &Message<'_>, cx: &Context<'_>) -> bool {
        self.0.get(&consumer).is_none_or(|picker| picker.wants(message, cx))
    }

    /// The consumers among them are detached one by one.
    pub fn forget_browsers(&mut self, ordinal: u32) {
        self.0.retain(|consumer, it| consumer.ordinal != ordinal || it.credit.is_none());
    }

    /// `None` unless it is a browser.
    pub fn credit(&self, consumer: ConsumerRef) -> Option<u64> {
        self.0.get(&consumer)?.credit
    }

    pub fn credit_mut(&mut self, consumer: ConsumerRef) -> Option<&mut u64> {
        self.0.get_mut(&consumer)?.credit.as_mut()
    }
}

impl Picker {
    fn wants(&self, message: &Message<'_>, cx: &Context<'_>) -> bool {
        self.filter
            .as_ref()
            .is_none_or(|filter| filter.matches(|name| cx.dialect.header(message, name)))
    }
}

impl Queue {
    /// Whoever has waited longest comes first. A browser comes before all, or it would see nothing.
    pub(super) fn dispatch_picks(&mut self, cx: &mut Context<'_>) {
        if self.pickers.0.is_empty() {
            return;
        }
        let mut open: Vec<_> =
            self.pickers.0.keys().copied().filter(|&it| self.credit(it) > 0).collect();
        open.sort_by_key(|&consumer| self.roster.turn(consumer));
        // A group that its owner lets go in the first round finds another in the second.
        open.iter().for_each(|&consumer| self.pick_parked(consumer, Some(consumer), cx));
        open.iter().for_each(|&consumer| self.pick_parked(consumer, None, cx));
        for consumer in open {
            let mut passed = self.pickers.0[&consumer].passed.common(&self.pending);
            let newly = self.pick(consumer, |ready| ready.without(&passed), cx);
            passed.add_all(&newly);
            self.pickers.0.get_mut(&consumer).expect("listed above").passed = passed;
        }
    }

    /// Sends the consumer what is parked in the groups of that `owner`.
    fn pick_parked(
        &mut self,
        consumer: ConsumerRef,
        owner: Option<ConsumerRef>,
        cx: &mut Context<'_>,
    ) {
        let Groups::Sticky(sticky) = &self.groups else { return };
        for id in sticky.waiting_for(owner).cloned().collect::<Vec<_>>() {
            while cx.budget > 0
                && self.roster.credit(consumer) > 0
                && self.send_parked(&id, consumer, cx)
            {}
        }
    }

    /// Sends the consumer those of these messages that are ready. False if there is none, and
    /// `None` if it cannot tell yet.
    pub fn take(
        &mut self,
        consumer: ConsumerRef,
        positions: &PositionSet,
        cx: &mut Context<'_>,
    ) -> Option<bool> {
        self.roster.begin_get(consumer, positions.len());
        self.pick(consumer, |ready| ready.common(positions), cx);
        self.end_get(consumer, cx)
    }

    /// Goes through what `among` leaves of the ready messages, while the consumer has credit. Gives
    /// those that it is done with and that stay ready.
    fn pick(
        &mut self,
        consumer: ConsumerRef,
        among: impl Fn(&PositionSet) -> PositionSet,
        cx: &mut Context<'_>,
    ) -> PositionSet {
        let mut passed = PositionSet::default();
        for priority in (0..self.ready.lanes().len()).rev().map(|priority| priority as u8) {
            let mut lane = Lane::default();
            lane.add_all(&among(self.ready.lane(priority).positions()));
            while !lane.is_empty() {
                let may_go_on = cx.budget > 0 && self.credit(consumer) > 0;
                let span = match may_go_on.then(|| lane.head(cx.log)).flatten() {
                    None => return passed,
                    // The head of the queue will come to these.
                    Some(Head::Gone(span)) => {
                        passed.insert(span);
                        span
                    }
                    Some(Head::Messages(stored, span)) => {
                        self.pick_from(consumer, priority, &stored, span, &mut passed, cx)
                    }
                };
                lane.remove(span);
            }
        }
        passed
    }

    /// Deals with the first messages of the span, and gives which.
    fn pick_from(
        &mut self,
        consumer: ConsumerRef,
        priority: u8,
        stored: &Stored,
        span: Span,
        passed: &mut PositionSet,
        cx: &mut Context<'_>,
    ) -> Span {
        let (fate, span) =
            self.triage(stored, span.take(cx.budget), super::dispatch::ZERO_TTL_GRACE_MS, cx);
        if fate != Fate::Live {
            cx.spend(span.len());
            self.leave_ready(priority, stored, span);
            self.discard(fate, stored, span, cx);
            return span;
        }
        let mut choices =
            stored.messages(span).map(|(_, message)| self.choose(consumer, &message, cx));
        let choice = choices.next().expect("only messages enter a queue");
        let most = match choice {
            Choice::Pass => span.len(),
            Choice::Place => 1,
            Choice::Show | Choice::Send => self.credit(consumer),
        };
        let span = span.take(
            1 + choices.take((most - 1) as usize).take_while(|&next| next == choice).count() as u64,
        );
        cx.spend(span.len());
        match choice {
            Choice::Pass => _ = passed.insert(span),
            Choice::Show => {
                passed.insert(span);
                *self.pickers.credit_mut(consumer).expect("it browses") -= span.len();
                let run = peer::Run {
                    span: Some(span.into()),
                    bond: Bond::Ordered.into(),
                    shown: true,
                    ..peer::Run::default()
                };
                cx.deliveries.entry(consumer).or_default().push(run);
            }
            Choice::Place => {
                if let (Groups::Sticky(sticky), Some(piece)) =
                    (&mut self.groups, stored.message().piece)
                    && sticky.admits(piece.group)
                {
                    self.place_piece(Some(consumer), priority, stored, cx);
                }
            }
            Choice::Send => {
                self.leave_ready(priority, stored, span);
                if let Groups::Sticky(sticky) = &mut self.groups {
                    for (position, message) in
                        stored.messages(span).filter(|(at, _)| !self.redelivered.contains(*at))
                    {
                        message
                            .piece
                            .inspect(|piece| sticky.skipped(piece, position, &self.roster));
                    }
                }
                self.note_sent(stored, span.first());
                self.send(
                    consumer,
                    span,
                    peer::Run { bond: Bond::Ordered.into(), ..peer::Run::default() },
                    cx,
                );
            }
        }
        span
    }

    fn choose(&self, consumer: ConsumerRef, message: &Message<'_>, cx: &Context<'_>) -> Choice {
        match self.pickers.0.get(&consumer) {
            Some(picker) if !picker.wants(message, cx) => Choice::Pass,
            Some(Picker { credit: Some(_), .. }) => Choice::Show,
            Some(_) if message.piece.is_some() => Choice::Place,
            _ => Choice::Send,
        }
    }
}
