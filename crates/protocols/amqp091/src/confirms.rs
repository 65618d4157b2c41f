//! A channel's publishes that are not yet confirmed.

use std::collections::VecDeque;

use bytes::BufMut;
use topicmesh_engine::Receipt;

use crate::{output::Output, wire::id};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Accepted,
    Refused,
    Awaited,
}

/// Confirms leave in the order of the publishes, so that one frame can stand for many.
#[derive(Debug, Default)]
pub(crate) struct Confirms {
    pending: VecDeque<(Receipt, Verdict)>,
    /// The sequence number of the last publish that was answered.
    answered: u64,
}

impl Confirms {
    pub(crate) fn len(&self) -> usize {
        self.pending.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    #[inline]
    pub(crate) fn push(&mut self, receipt: Receipt, verdict: Verdict) {
        self.pending.push_back((receipt, verdict));
    }

    /// Does nothing if the publish was another channel's.
    pub(crate) fn judge(&mut self, receipt: Receipt, accepted: bool) {
        if let Ok(index) = self.pending.binary_search_by_key(&receipt, |(receipt, _)| *receipt) {
            self.pending[index].1 = if accepted { Verdict::Accepted } else { Verdict::Refused };
        }
    }

    /// Answers the publishes below `confirmed`, up to the first that lacks its verdict.
    pub(crate) fn flush(&mut self, confirmed: Receipt, channel: u16, out: &mut Output) {
        while let Some(&(_, verdict)) = self.pending.front().filter(|e| e.1 != Verdict::Awaited) {
            let alike = |entry: &&(Receipt, Verdict)| entry.0 < confirmed && entry.1 == verdict;
            let count = self.pending.iter().take_while(alike).count();
            if count == 0 {
                break;
            }
            self.pending.drain(..count);
            self.answered += count as u64;
            let method = if verdict == Verdict::Accepted { id::BASIC_ACK } else { id::BASIC_NACK };
            out.method(channel, method, |out| {
                out.put_u64(self.answered);
                out.put_u8((count > 1).into());
            });
        }
    }
}
