//! Which consumer gets which message.

use std::collections::BTreeSet;

use topicmesh_proto::peer::{self, Bond};

use super::{ConsumerRef, Context, Groups, Queue, expiry::Fate, lane::Head, sticky::GroupId};
use crate::{Position, Stored, position::Span, record::flags};

/// A TTL of 0 means "only if a consumer is ready", and reaching the home takes a moment.
pub(super) const ZERO_TTL_GRACE_MS: u64 = 1000;

impl Queue {
    pub(super) fn dispatch(&mut self, cx: &mut Context<'_>) {
        if self.roster.keeps_order() && !self.resting.is_empty() {
            return;
        }
        self.dispatch_picks(cx);
        self.dispatch_wholes(cx);
        self.dispatch_parked(cx);
        // A short queue is dealt out one by one, and a long one in runs.
        let share = match self.roster.len() as u64 {
            0 | 1 => u64::MAX,
            count => (self.ready.len() / (16 * count)).clamp(1, 256),
        };
        while cx.budget > 0 && !cx.is_reading() {
            let Some(consumer) = self.roster.open().next() else { return };
            let Some((priority, stored, span)) = self.live_head(ZERO_TTL_GRACE_MS, cx) else {
                return;
            };
            let mut span = span.take(share.min(self.roster.credit(consumer)));
            cx.spend(1);
            if let Groups::Sticky(sticky) = &mut self.groups
                && stored.batch.header().flags & flags::GROUPS != 0
            {
                if let Some(piece) = stored.message().piece {
                    if !sticky.admits(piece.group) {
                        return;
                    }
                    self.place_piece(None, priority, &stored, cx);
                    continue;
                }
                let ungrouped =
                    stored.messages(span).take_while(|(_, message)| message.piece.is_none());
                span = span.take(ungrouped.count() as u64);
            }
            self.leave_ready(priority, &stored, span);
            self.note_sent(&stored, span.first());
            let is_ordered = cx.config.last_value.is_some() || self.roster.keeps_order();
            let bond = if is_ordered { Bond::Ordered } else { Bond::None };
            self.send(consumer, span, tied(bond), cx);
        }
    }

    /// Takes a ready message of a sticky group, and sends it or parks it.
    pub(super) fn place_piece(
        &mut self,
        finder: Option<ConsumerRef>,
        priority: u8,
        stored: &Stored,
        cx: &mut Context<'_>,
    ) {
        let (message, position) = (stored.message(), stored.position());
        let (Groups::Sticky(sticky), Some(piece)) = (&mut self.groups, message.piece) else {
            return;
        };
        let wants = |consumer| self.pickers.wants(consumer, &message, cx);
        let consumer = sticky.place(piece.group, position, finder, wants, &self.roster);
        self.leave_ready(priority, stored, position.span());
        match consumer {
            Some(consumer) => self.send_piece(consumer, stored, cx),
            None => self.sidelined.insert(position.span()),
        }
    }

    fn dispatch_wholes(&mut self, cx: &mut Context<'_>) {
        while cx.budget > 0
            && let Groups::Complete(complete) = &mut self.groups
            && let Some(consumer) = { self.roster.open().next() }
            && let Some(pieces) = complete.send()
        {
            cx.spend(pieces.len() as u64);
            for (index, piece) in pieces.iter().enumerate() {
                let bond = if index + 1 == pieces.len() { Bond::LastPiece } else { Bond::Piece };
                self.send(consumer, piece.span(), tied(bond), cx);
            }
        }
    }

    fn dispatch_parked(&mut self, cx: &mut Context<'_>) {
        let mut unreadable = BTreeSet::new();
        while cx.budget > 0
            && let Groups::Sticky(sticky) = &self.groups
            && let Some((id, consumer)) = sticky.next_parked(&self.roster, &unreadable)
        {
            if !self.send_parked(&id, consumer, cx) {
                unreadable.insert(id);
            }
        }
    }

    /// Deals with the first of a group's parked messages. False if that is not here yet, or is not
    /// one that the consumer's selector lets it have.
    pub(super) fn send_parked(
        &mut self,
        id: &GroupId,
        consumer: ConsumerRef,
        cx: &mut Context<'_>,
    ) -> bool {
        let Groups::Sticky(sticky) = &mut self.groups else { return false };
        match sticky.parked(id).head(cx.log) {
            None => return false,
            Some(Head::Gone(span)) => {
                sticky.unpark(id, span, &self.roster);
                self.sidelined.remove(span);
                self.forget(span);
            }
            Some(Head::Messages(stored, _))
                if !self.pickers.wants(consumer, &stored.message(), cx) =>
            {
                sticky.release(id, &self.roster);
                return false;
            }
            Some(Head::Messages(stored, span)) => {
                let (fate, span) = self.triage(&stored, span.take(1), 0, cx);
                self.sidelined.remove(span);
                match fate {
                    Fate::Live => self.send_piece(consumer, &stored, cx),
                    _ => self.discard(fate, &stored, span, cx),
                }
                if let (Groups::Sticky(sticky), Fate::Live) = (&mut self.groups, fate) {
                    sticky.unpark(id, span, &self.roster);
                }
            }
        }
        cx.spend(1);
        true
    }

    pub(super) fn note_sent(&mut self, stored: &Stored, position: Position) {
        self.newest_sent = self.newest_sent.max((stored.batch.header().clock, position));
    }

    fn send_piece(&mut self, consumer: ConsumerRef, stored: &Stored, cx: &mut Context<'_>) {
        let kind =
            peer::Run { bond: Bond::Ordered.into(), ..self.note_piece(consumer, stored, cx) };
        self.note_sent(stored, stored.position());
        self.send(consumer, stored.position().span(), kind, cx);
    }

    /// Gives what the consumer is to know of the message's sticky group.
    pub(super) fn note_piece(
        &mut self,
        consumer: ConsumerRef,
        stored: &Stored,
        cx: &Context<'_>,
    ) -> peer::Run {
        let (Groups::Sticky(sticky), Some(piece)) = (&mut self.groups, stored.message().piece)
        else {
            return peer::Run::default();
        };
        let resumed = self.resumed.is_some_and(|resumed| resumed.is_recent(stored, cx.now));
        sticky.sent(&piece, stored.position(), consumer, resumed)
    }

    /// `kind` says how the messages are tied to others.
    pub(super) fn send(
        &mut self,
        consumer: ConsumerRef,
        mut span: Span,
        kind: peer::Run,
        cx: &mut Context<'_>,
    ) {
        self.roster.spend(consumer, span);
        self.out.entry(consumer.ordinal).or_default().insert(span);
        self.totals.delivered += span.len();
        let limit = self.delivery_limit(cx);
        let runs = cx.deliveries.entry(consumer).or_default();
        while span.len() > 0 {
            let (redelivered, part) = self.redelivered.uniform(span);
            let (returns, suspect, part) =
                if redelivered { self.returns.of(part, limit) } else { (0, false, part) };
            let (kept, part) = self.kept.send(part);
            // A new home flags messages that nobody has sent, and their ids are not saved yet.
            let may_wait = !redelivered || self.repeats.is_some();
            if let Some(window) = self.window.as_mut().filter(|_| may_wait) {
                cx.awaits_checkpoint |= !window.send(part);
            }
            self.totals.redelivered += if redelivered { part.len() } else { 0 };
            span.start = part.end;
            let run = peer::Run {
                span: Some(part.into()),
                redelivered,
                returns,
                suspect,
                kept: kept.into(),
                ..kind
            };
            if let Some(last) = runs.last_mut()
                && *last == (peer::Run { span: last.span, ..run })
                && run.bond() != Bond::LastPiece
                && let Some(last) =
                    last.span.as_mut().filter(|last| Span::from(**last).past() == part.first())
            {
                last.end = part.end;
            } else {
                runs.push(run);
            }
        }
    }

    /// Sends the consumer one message, or one whole group. False if there is none, and `None` if it
    /// cannot tell yet.
    pub fn get(&mut self, consumer: ConsumerRef, cx: &mut Context<'_>) -> Option<bool> {
        self.renew(cx.now);
        self.roster.begin_get(consumer, 1);
        self.dispatch(cx);
        self.end_get(consumer, cx)
    }

    pub(super) fn end_get(&mut self, consumer: ConsumerRef, cx: &Context<'_>) -> Option<bool> {
        self.remove_consumer(consumer);
        let is_sent = cx.deliveries.contains_key(&consumer);
        (is_sent || !(cx.is_reading() || cx.has_more() || self.is_gathering())).then_some(is_sent)
    }

    pub(super) fn leave_ready(&mut self, priority: u8, stored: &Stored, span: Span) {
        self.ready.lane(priority).remove(span);
        if self.rules.max_bytes.is_some() {
            let size_bytes: usize =
                stored.messages(span).map(|(_, message)| message.body.len()).sum();
            self.ready.size_bytes -= size_bytes as u64;
        }
    }
}

fn tied(bond: Bond) -> peer::Run {
    peer::Run { bond: bond.into(), ..peer::Run::default() }
}
