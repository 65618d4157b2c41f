//! Serving those who do not simply take the head of the queue: consumers with a selector, browsers, and
//! moves. Each goes through the ready messages in their order.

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

    /// If the queue `has_groups`, the others may have left pieces to this one.
    pub fn detach(&mut self, consumer: ConsumerRef, has_groups: bool) {
        if self.0.remove(&consumer).is_some_and(|it| it.credit.is_none()) && has_groups {
            let takers = self.0.values_mut().filter(|it| it.credit.is_none());
            takers.for_each(|it| it.passed = PositionSet::default());
        }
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
        for consumer in open {
            let mut passed = self.pickers.0[&consumer].passed.common(&self.pending);
            let newly = self.pick(consumer, |ready| ready.without(&passed), cx);
            passed.add_all(&newly);
            self.pickers.0.get_mut(&consumer).expect("listed above").passed = passed;
        }
    }

    /// Sends the consumer those of these messages that are ready. False if there is none, and `None`
    /// if it cannot tell yet.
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
        let most = if choice == Choice::Pass { span.len() } else { self.credit(consumer) };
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
        // So that a group is not split between consumers with the same selector, the oldest gets it.
        let is_for_older = || {
            let is_older = |other| {
                self.roster.rank(other).is_some_and(|rank| Some(rank) < self.roster.rank(consumer))
            };
            let may_be_served = |other| !self.roster.keeps_order() && is_older(other);
            self.pickers.0.iter().any(|(&other, it)| may_be_served(other) && it.wants(message, cx))
        };
        match self.pickers.0.get(&consumer) {
            Some(picker) if !picker.wants(message, cx) => Choice::Pass,
            Some(Picker { credit: Some(_), .. }) => Choice::Show,
            Some(_) if message.piece.is_some() && is_for_older() => Choice::Pass,
            _ => Choice::Send,
        }
    }
}
