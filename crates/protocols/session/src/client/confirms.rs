//! A channel's publishes that are not yet confirmed.

use std::collections::VecDeque;

use topicmesh_engine::Receipt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    /// No queue has taken the message, and its publisher asked to be told in the confirm.
    Unroutable,
    Refused,
    /// The engine has yet to say whether a queue refuses the message.
    Awaited,
}

/// The answer to the publishes from `first` to `last`. Its verdict is never [`Verdict::Awaited`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Confirm {
    pub first: u64,
    pub last: u64,
    pub verdict: Verdict,
}

/// Confirms leave in the order of the publishes, so that one frame can stand for many.
#[derive(Debug, Default)]
pub struct Confirms {
    pending: VecDeque<Pending>,
    last_id: u64,
}

#[derive(Clone, Copy, Debug)]
struct Pending {
    id: u64,
    receipt: Receipt,
    verdict: Verdict,
}

impl Confirms {
    pub fn len(&self) -> usize {
        self.pending.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// For a protocol that does not name its publishes, but counts them from 1.
    #[inline]
    pub fn next_id(&self) -> u64 {
        self.last_id + 1
    }

    /// A client's publishes come here through [`Client::confirm_later`](crate::Client::confirm_later).
    #[inline]
    pub fn push(&mut self, id: u64, receipt: Receipt, verdict: Verdict) {
        self.last_id = id;
        self.pending.push_back(Pending { id, receipt, verdict });
    }

    /// Takes the engine's verdict. Does nothing if the publish was another channel's.
    pub(crate) fn judge(&mut self, receipt: Receipt, accepted: bool) {
        if let Ok(index) = self.pending.binary_search_by_key(&receipt, |pending| pending.receipt) {
            self.pending[index].verdict =
                if accepted { Verdict::Accepted } else { Verdict::Refused };
        }
    }

    /// Answers the publishes below `confirmed`, up to the first that lacks its verdict.
    pub fn flush(&mut self, confirmed: Receipt, mut answer: impl FnMut(Confirm)) {
        let is_due = |next: &Pending| next.receipt < confirmed && next.verdict != Verdict::Awaited;
        while let Some(&Pending { id: first, verdict, .. }) =
            self.pending.front().filter(|next| is_due(next))
        {
            let is_alike = |(next, id): &(&Pending, u64)| {
                is_due(next) && (next.id, next.verdict) == (*id, verdict)
            };
            let count = self.pending.iter().zip(first..).take_while(is_alike).count();
            self.pending.drain(..count);
            answer(Confirm { first, last: first + count as u64 - 1, verdict });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    fn flush(confirms: &mut Confirms, confirmed: u64) -> Vec<(u64, u64, Verdict)> {
        let mut sent = Vec::new();
        confirms.flush(Receipt(confirmed), |one| sent.push((one.first, one.last, one.verdict)));
        sent
    }

    #[test]
    fn one_confirm_stands_for_stored_neighbours_with_the_same_verdict() {
        let mut confirms = Confirms::default();
        for (id, verdict) in [
            (1, Accepted),
            (2, Accepted),
            (4, Accepted),
            (5, Awaited),
            (6, Accepted),
            (7, Accepted),
        ] {
            confirms.push(id, Receipt(id), verdict);
        }
        assert_eq!(flush(&mut confirms, 7), [(1, 2, Accepted), (4, 4, Accepted)]);
        confirms.judge(Receipt(5), false);
        assert_eq!(flush(&mut confirms, 7), [(5, 5, Refused), (6, 6, Accepted)]);
        assert_eq!((confirms.len(), confirms.next_id()), (1, 8));
    }
}
