//! The dispositions that we send, and a session's messages that still await theirs.

use std::collections::VecDeque;

use topicmesh_amqp091::shared::Output;
use topicmesh_engine::{Outcome, Published, Receipt};

use crate::{
    error::Condition,
    unsettled::Sent,
    wire::{Composite, Encode, PutFrame, code},
};

pub(crate) const ACCEPTED: Composite<'_> = Composite(code::ACCEPTED, &[]);
pub(crate) const RELEASED: Composite<'_> = Composite(code::RELEASED, &[]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Accepted,
    Unroutable,
    QueueFull,
    Awaited,
}

#[derive(Debug)]
struct Pending {
    receipt: Receipt,
    id: u32,
    verdict: Verdict,
}

/// Outcomes leave in the order of the messages, so that one frame can stand for many.
#[derive(Debug, Default)]
pub(crate) struct Outcomes(VecDeque<Pending>);

impl Outcomes {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn push(&mut self, id: u32, published: Published) {
        let verdict = match published {
            Published { unroutable: true, .. } => Verdict::Unroutable,
            Published { awaits_verdict: true, .. } => Verdict::Awaited,
            _ => Verdict::Accepted,
        };
        self.0.push_back(Pending { receipt: published.receipt, id, verdict });
    }

    /// Does nothing if the message was another session's.
    pub(crate) fn judge(&mut self, receipt: Receipt, accepted: bool) {
        if let Ok(index) = self.0.binary_search_by_key(&receipt, |pending| pending.receipt) {
            self.0[index].verdict = if accepted { Verdict::Accepted } else { Verdict::QueueFull };
        }
    }

    /// Answers the messages below `confirmed`, up to the first that lacks its verdict.
    pub(crate) fn flush(&mut self, confirmed: Receipt, channel: u16, out: &mut Output) {
        let is_due = |next: &Pending| next.receipt < confirmed && next.verdict != Verdict::Awaited;
        while let Some(Pending { id: first, verdict, .. }) =
            self.0.pop_front_if(|next| is_due(next))
        {
            let mut last = first;
            while let Some(next) = self.0.pop_front_if(|next| {
                is_due(next) && next.verdict == verdict && last.checked_add(1) == Some(next.id)
            }) {
                last = next.id;
            }
            let mut answer = |state: &dyn Encode| {
                out.send(channel, code::DISPOSITION, &[&true, &first, &last, &true, &state]);
            };
            match verdict {
                Verdict::Unroutable => answer(&RELEASED),
                Verdict::QueueFull => {
                    let error = Condition::ResourceLimit.because("a queue is at its length limit");
                    answer(&Composite(code::REJECTED, &[&error]));
                }
                _ => answer(&ACCEPTED),
            }
        }
    }
}

/// Settles one delivery that the peer sent.
pub(crate) fn answer(channel: u16, id: u32, state: &dyn Encode, out: &mut Output) {
    out.send(channel, code::DISPOSITION, &[&true, &id, &(), &true, &state]);
}

/// Settles deliveries whose receiver gave an outcome and left the settling to us.
pub(crate) fn send_settled(sent: &Sent, outcome: Outcome, out: &mut Output) {
    let state = match outcome {
        Outcome::Ack => ACCEPTED,
        Outcome::Release => RELEASED,
        Outcome::Requeue => Composite(code::MODIFIED, &[&true]),
        Outcome::Reject => Composite(code::REJECTED, &[]),
    };
    let (first, last) = (sent.ids().start as u32, (sent.ids().end - 1) as u32);
    out.send(sent.channel, code::DISPOSITION, &[&false, &first, &last, &true, &state]);
}
