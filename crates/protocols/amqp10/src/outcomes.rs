//! The dispositions that we send.

use topicmesh_engine::{Outcome, Published};
use topicmesh_session::{Confirm, Output, Verdict};

use crate::{
    error::Condition,
    unsettled::Sent,
    wire::{Composite, Encode, PutFrame, code},
};

pub(crate) const ACCEPTED: Composite<'_> = Composite(code::ACCEPTED, &[]);
pub(crate) const RELEASED: Composite<'_> = Composite(code::RELEASED, &[]);

/// What to tell the sender of a message, once it is stored.
#[inline]
pub(crate) fn verdict(published: Published) -> Verdict {
    match published {
        Published { unroutable: true, .. } => Verdict::Unroutable,
        Published { awaits_verdict: true, .. } => Verdict::Awaited,
        _ => Verdict::Accepted,
    }
}

/// Settles deliveries that the client sent, and that are now stored.
pub(crate) fn confirm(channel: u16, Confirm { first, last, verdict }: Confirm, out: &mut Output) {
    let (first, last) = (first as u32, last as u32);
    let mut answer = |state: &dyn Encode| {
        out.send(channel, code::DISPOSITION, &[&true, &first, &last, &true, &state]);
    };
    match verdict {
        Verdict::Unroutable => answer(&RELEASED),
        Verdict::Refused => {
            let error = Condition::ResourceLimit.because("a queue is at its length limit");
            answer(&Composite(code::REJECTED, &[&error]));
        }
        _ => answer(&ACCEPTED),
    }
}

/// Settles one delivery that the client sent.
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
    out.send(sent.terms.channel, code::DISPOSITION, &[&false, &first, &last, &true, &state]);
}
