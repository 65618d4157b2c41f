//! Judges each delivery as it happens.

use super::{Ledger, Promise, Sent, Taker, Violation, subscription::Repeat};
use crate::clients::roles::{DELAY_MS, Role};

impl Ledger {
    pub fn deliver(
        &mut self,
        taker: Taker,
        id: u64,
        redelivered: bool,
        now_ms: u64,
    ) -> Result<(), Violation> {
        self.tally.count(if redelivered { "redelivered" } else { "delivered" }, 1);
        let sent = *self
            .sent
            .get(id as usize)
            .ok_or_else(|| Promise::Delivery.broken(format!("nobody published message {id}")))?;
        if let Role::Watcher | Role::Board = taker.role {
            let is_durable = taker.role == Role::Board;
            return self.watchers.deliver(taker.client, id, &sent, redelivered, is_durable);
        }
        let in_context = |Violation { promise, detail }| {
            promise.broken(format!("{taker:?} got message {id}, {sent:?}, {detail}"))
        };
        self.check_wanted(taker.role, &sent, now_ms).map_err(in_context)?;
        self.check_sole(taker, now_ms).map_err(in_context)?;
        let is_first = self.check_repeat(taker.role, id, redelivered).map_err(in_context)?;
        if is_first && matches!(taker.role, Role::Ordered | Role::Latecomer) {
            self.orders.entry(taker.role).or_default().deliver(id, redelivered, &self.sent)?;
        }
        self.groups.deliver(taker, &sent, self.is_gentle, &self.presence, now_ms)
    }

    fn check_wanted(&mut self, role: Role, sent: &Sent, now_ms: u64) -> Result<(), Violation> {
        let source = role.source();
        let is_wanted = source.topic() == Some(sent.topic)
            && self
                .subscriptions
                .get(&source)
                .is_some_and(|bound| role == Role::Latecomer || bound.may_get(sent));
        Promise::Delivery.unless(is_wanted, || "which it was not bound for".into())?;
        if role == Role::Delayed {
            self.tally.count("expired into an exchange", 1);
            let is_due = sent.published_ms + DELAY_MS <= now_ms + self.clock_error_ms;
            Promise::DeadLetters.unless(is_due, || "before it had expired".into())?;
        }
        Ok(())
    }

    fn check_sole(&mut self, taker: Taker, now_ms: u64) -> Result<(), Violation> {
        if !matches!(taker.role, Role::Ordered | Role::Solo) {
            return Ok(());
        }
        let Some((last, at_ms)) = self.sole_takers.insert(taker.role, (taker, now_ms)) else {
            return Ok(());
        };
        Promise::OneConsumer.unless(!self.presence.are_rivals(last, taker, at_ms), || {
            format!("while {last:?} had the queue")
        })
    }

    /// Gives whether this is the message's first delivery.
    fn check_repeat(&mut self, role: Role, id: u64, redelivered: bool) -> Result<bool, Violation> {
        let is_copy = self.has_been_copied(role, id);
        // A whole group comes back as one, with the pieces that were acked or not yet taken.
        let (is_gentle, is_piece) = (self.is_gentle, role == Role::Reducer);
        let subscription = self.subscriptions.entry(role).or_default();
        let is_flagged_enough = subscription.note_flag(id, redelivered);
        let earlier = subscription.deliver(id);
        let (promise, detail) = match earlier {
            None if is_gentle && redelivered && !is_piece => (
                Promise::Resumption,
                "for the first time and flagged, though nothing failed".into(),
            ),
            None => return Ok(true),
            Some(Repeat::Rejected) if is_copy => return Ok(false),
            Some(Repeat::Acked { .. } | Repeat::Held | Repeat::Rejected)
                if is_gentle && !is_piece =>
            {
                (Promise::Delivery, "twice, though nothing failed".into())
            }
            Some(_) if is_copy => return Ok(false),
            Some(Repeat::Acked { at_ms }) if !is_piece && self.calm.has_kept(at_ms) => {
                (Promise::Resumption, format!("which was acked at {at_ms}, long before any fault"))
            }
            Some(_) if !is_flagged_enough => (Promise::Resumption, "twice, not flagged".into()),
            Some(_) => {
                self.tally.count("repeats that had to be flagged", 1);
                return Ok(false);
            }
        };
        Err(Violation { promise, detail })
    }

    /// Whether a client has made a new message with this id: by a redrive, or by doing a job twice.
    fn has_been_copied(&self, role: Role, id: u64) -> bool {
        match (role, self.sent[id as usize].piece) {
            (Role::Picky, _) => self.redriven.contains(&id),
            (Role::Reducer, Some(part)) => self.groups.redriven.contains(&part.group),
            (Role::Results, _) => self.subscriptions[&Role::Worker].acks(id) > 1,
            _ => false,
        }
    }
}
