//! What never gets to a consumer: messages past a TTL or a length limit, superseded last values,
//! and groups that time out.

use super::{Context, Groups, Queue, lane::Head};
use crate::Position;
use crate::{
    Due, Message, Stored,
    death::{Dying, Reason},
    position::{PositionSet, Span},
    record::flags,
    rules::Overflow,
};
use topicmesh_log::Header;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Live,
    Expired,
    /// It is the oldest in a queue that is too long.
    Displaced,
    /// A last value that would come after a newer one.
    Superseded,
}

/// A message that was seen not to have expired, so that it need not be read again to tell.
#[derive(Clone, Copy, Debug)]
pub(super) struct KnownHead {
    position: Position,
    header: Header,
    due: Option<Due>,
    ttl_ms: Option<u64>,
}

impl KnownHead {
    fn expires_ms(&self, cx: &Context<'_>) -> Option<u64> {
        let published_ms = cx.clocks.published_ms(&self.header);
        Some(
            self.due
                .map_or(published_ms, |due| due.time_ms(published_ms))
                .saturating_add(self.ttl_ms?),
        )
    }

    fn is_live(&self, cx: &Context<'_>) -> bool {
        self.expires_ms(cx).is_none_or(|at_ms| cx.now.wall_ms() < at_ms)
    }
}

impl Queue {
    /// Applies TTLs and length limits to what no consumer took.
    pub(super) fn trim(&mut self, cx: &mut Context<'_>) {
        self.sidelined.read_sizes(cx.log);
        // These have passed the head, so they are the oldest.
        self.trim_sidelined(cx);
        while cx.budget > 0 && self.may_need_trimming() && !cx.is_reading() {
            if let Some(head) = self.known_head.filter(|it| self.excess() == 0 && it.is_live(cx))
                && self.ready.first(cx.log) == Some(head.position)
            {
                return self.await_expiry(head, cx);
            }
            let Some((priority, stored, span)) = self.live_head(0, cx) else { return };
            let span = span.take(self.excess());
            if span.len() == 0 {
                let head = *self.known_head.insert(self.know(&stored, cx));
                return self.await_expiry(head, cx);
            }
            cx.spend(1);
            self.leave_ready(priority, &stored, span);
            self.discard(Fate::Displaced, &stored, span, cx);
        }
    }

    fn trim_sidelined(&mut self, cx: &mut Context<'_>) {
        if let Some(head) = self.known_sidelined.filter(|it| self.excess() == 0 && it.is_live(cx))
            && self.sidelined.first(cx.log) == Some(head.position)
        {
            return self.await_expiry(head, cx);
        }
        while cx.budget > 0
            && self.may_need_trimming()
            && let Some(head) = self.sidelined.head(cx.log)
        {
            cx.spend(1);
            let (stored, span) = match head {
                Head::Messages(stored, span) => (stored, span.take(1)),
                Head::Gone(span) => return self.settle_strays(&[span].into_iter().collect(), cx),
            };
            let fate = match self.triage(&stored, span, 0, cx) {
                (Fate::Live, _) if self.excess() == 0 => {
                    let head = *self.known_sidelined.insert(self.know(&stored, cx));
                    return self.await_expiry(head, cx);
                }
                (Fate::Live, _) => Fate::Displaced,
                (fate, _) => fate,
            };
            // Back from any backoff, to where a message waits that is not with a consumer.
            let mut message = self.end_rest(&[span].into_iter().collect());
            if let Groups::Sticky(sticky) = &mut self.groups {
                sticky.put_back(&mut message, &self.roster);
            }
            self.sidelined.remove(span);
            self.discard(fate, &stored, span, cx);
        }
    }

    fn may_need_trimming(&self) -> bool {
        self.flags & flags::TTL != 0 || self.rules.has_ttl() || self.excess() > 0
    }

    fn know(&self, head: &Stored, cx: &Context<'_>) -> KnownHead {
        KnownHead {
            position: head.position(),
            header: *head.batch.header(),
            due: head.message().due_in(self.id, cx.tables, cx.dialect),
            ttl_ms: self.ttl_ms(head, &head.message()),
        }
    }

    fn await_expiry(&mut self, head: KnownHead, cx: &Context<'_>) {
        let expires_ms = head.expires_ms(cx);
        self.head_expires_ms = self.head_expires_ms.into_iter().chain(expires_ms).min();
    }

    /// How many messages must at least be dropped from the head.
    fn excess(&self) -> u64 {
        if self.rules.overflow != Overflow::DropHead {
            return 0;
        }
        let too_large = self.rules.max_bytes.is_some_and(|max| self.waiting_bytes() > max);
        self.rules
            .max_length
            .map_or(0, |max| (self.ready.len() + self.sidelined.len()).saturating_sub(max))
            .max(too_large.into())
    }

    pub(super) fn group_expires_ms(&self) -> Option<u64> {
        let Groups::Complete(complete) = &self.groups else { return None };
        // The missing pieces may be among the unsorted.
        let oldest_ms =
            complete.oldest_ms().filter(|_| self.unsorted.is_empty() && !self.is_gathering())?;
        Some(oldest_ms.saturating_add(self.rules.group_timeout_ms?))
    }

    pub(super) fn time_out_groups(&mut self, cx: &mut Context<'_>) {
        while cx.budget > 0
            && self.group_expires_ms().is_some_and(|expires_ms| expires_ms <= cx.now.wall_ms())
            && let Groups::Complete(complete) = &mut self.groups
            && let Some(dying) = complete.give_up_oldest("")
        {
            cx.spend(dying.positions.len());
            self.doom(dying, cx);
        }
        while let Groups::Complete(complete) = &mut self.groups
            && complete.open_bytes() > cx.config.key_bytes
            && let Some(dying) =
                complete.give_up_oldest("; too many groups were open for the memory limit")
        {
            self.doom(dying, cx);
        }
    }

    /// The first ready messages that are fit to send, after getting rid of those that are not.
    pub(super) fn live_head(
        &mut self,
        grace_ms: u64,
        cx: &mut Context<'_>,
    ) -> Option<(u8, Stored, Span)> {
        while cx.budget > 0 {
            match self.ready.head(cx.log)? {
                (priority, Head::Gone(span)) => {
                    self.ready.lane(priority).remove(span);
                    self.forget(span);
                    if self.rules.max_bytes.is_some() {
                        self.sort_again();
                        self.sort(cx);
                        if cx.is_reading() {
                            return None;
                        }
                    }
                }
                (priority, Head::Messages(stored, span)) => {
                    match self.triage(&stored, span, grace_ms, cx) {
                        (Fate::Live, span) => return Some((priority, stored, span)),
                        (fate, span) => {
                            self.leave_ready(priority, &stored, span);
                            self.discard(fate, &stored, span, cx);
                        }
                    }
                }
            }
            cx.spend(16);
        }
        None
    }

    /// The fate of the span's first message, and the part of the span that shares it.
    pub(super) fn triage(
        &self,
        stored: &Stored,
        span: Span,
        grace_ms: u64,
        cx: &Context<'_>,
    ) -> (Fate, Span) {
        /// So that taking one message does not cost a look at a whole batch.
        const LOOKED_AT: u64 = 64;
        let may_expire = self.rules.has_ttl() || stored.batch.header().flags & flags::TTL != 0;
        let may_be_overtaken =
            self.conflates(cx) || (stored.batch.header().clock, span.first()) < self.newest_sent;
        // Where repeats are dropped, what has superseded a value may be its own repeat.
        let may_skip = cx.config.last_value.is_some()
            && (self.rules.conflates || self.repeats.is_none() && !self.replays.is_history(stored));
        let is_current =
            || cx.tables.last_values.of(self.vhost).current().count(span) == span.len();
        let may_be_stale =
            may_skip && (may_be_overtaken || self.redelivered.count(span) > 0) && !is_current();
        if !(may_expire || may_be_stale) {
            return (Fate::Live, span);
        }
        let mut fates = stored.messages(span.take(LOOKED_AT)).map(|(position, message)| {
            if self
                .expires_ms(stored, &message, grace_ms, cx)
                .is_some_and(|at| at <= cx.now.wall_ms())
            {
                Fate::Expired
            } else if may_be_stale
                && (may_be_overtaken || self.redelivered.contains(position))
                && !cx.tables.is_latest(&message, position)
            {
                Fate::Superseded
            } else {
                Fate::Live
            }
        });
        let first = fates.next().expect("only messages enter a queue");
        (first, span.take(1 + fates.take_while(|&fate| fate == first).count() as u64))
    }

    fn ttl_ms(&self, stored: &Stored, message: &Message<'_>) -> Option<u64> {
        message.ttl_ms.into_iter().chain(self.rules.ttl_ms_at(stored.batch.header().clock)).min()
    }

    fn expires_ms(
        &self,
        stored: &Stored,
        message: &Message<'_>,
        grace_ms: u64,
        cx: &Context<'_>,
    ) -> Option<u64> {
        let ttl_ms = self.ttl_ms(stored, message)?;
        let is_new = || !self.redelivered.contains(stored.position());
        let start_ms =
            || self.due_ms(stored, message, cx).unwrap_or_else(|| cx.published_ms(stored));
        match ttl_ms {
            0 if grace_ms > 0 && is_new() => Some(start_ms() + grace_ms),
            0 => Some(0),
            _ => Some(start_ms().saturating_add(ttl_ms)),
        }
    }

    /// For messages of one batch that are neither ready nor sidelined any more.
    pub(super) fn discard(
        &mut self,
        fate: Fate,
        stored: &Stored,
        span: Span,
        cx: &mut Context<'_>,
    ) {
        if let Groups::Sticky(sticky) = &mut self.groups
            && stored.batch.header().flags & flags::GROUPS != 0
        {
            for (position, message) in stored.messages(span) {
                message.piece.inspect(|piece| sticky.skipped(piece, position, &self.roster));
            }
        }
        let reason = match fate {
            Fate::Expired => Reason::Expired,
            Fate::Displaced => Reason::MaxLength,
            Fate::Live => return self.forget(span),
            Fate::Superseded => {
                return stored
                    .messages(span)
                    .for_each(|(at, value)| self.skip_value(at, &value, cx));
            }
        };
        self.doom(Dying::new(PositionSet::from_iter([span]), reason), cx);
    }
}
