//! Which messages a home may send without the `redelivered` flag.
//!
//! After a crash the next home flags what its checkpoint names as sent, and the first few messages
//! of each origin past the frontier. So a new message may go out only once every checkpoint that the
//! next home could start from covers it in one of those ways. Checkpoints name what is to be sent
//! next, as much as consumers take in a moment, so that a steady flow never waits for one.

use std::collections::VecDeque;

use crate::{
    Now,
    position::{PositionSet, Span},
};

const MIN_MESSAGES: u64 = 64;
const MAX_MESSAGES: u64 = 1 << 19;
/// Over how long the pace is measured: two of the intervals between checkpoints.
const PERIOD_MS: u64 = 200;

#[derive(Debug, Default)]
pub(super) struct Window {
    cover: Cover,
    /// Checkpoints that are written and not known to be stored, by their end in this shard's origin.
    unstored: VecDeque<(u64, Cover)>,
    /// How many messages have been routed to the queue.
    arrivals: u64,
    /// How many new messages were sent in this period, and in the one before.
    pace: [u64; 2],
    period_end_ms: u64,
    /// How far the last checkpoint looked ahead, and how many new messages have been sent since.
    ahead: u64,
    sent: u64,
}

/// What a checkpoint and all later ones cover.
#[derive(Debug, Default)]
struct Cover {
    positions: PositionSet,
    /// Messages are covered as they come, until this many have.
    arrivals: u64,
}

impl Window {
    /// Without `may_go_ahead` they wait for a checkpoint, which is committed only along with their
    /// batch. That is for what could come again if the batch became void: what a commit, a death or
    /// a redrive has made, and what publishers retry into a queue that deduplicates.
    #[inline]
    pub fn arrive(&mut self, span: Span, may_go_ahead: bool) {
        if let Some(room @ 1..) = self.cover.arrivals.checked_sub(self.arrivals)
            && may_go_ahead
        {
            self.cover.positions.insert(span.take(room));
        }
        self.arrivals += span.len();
    }

    /// Counts new messages as sent. False if they must wait for the next checkpoint to be stored.
    #[inline]
    pub fn send(&mut self, span: Span) -> bool {
        self.pace[0] += span.len();
        self.sent += span.len();
        self.cover.positions.count(span) == span.len()
    }

    /// Whether the flow has grown, so that it would have to wait unless a checkpoint is written early.
    pub fn is_running_out(&self) -> bool {
        2 * self.sent > self.ahead
    }

    pub fn set_time(&mut self, now: Now) {
        if now.steady_ms >= self.period_end_ms {
            (self.pace, self.period_end_ms) = ([0, self.pace[0]], now.steady_ms + PERIOD_MS);
        }
    }

    /// When it may shrink.
    pub fn deadline(&self) -> Option<u64> {
        (self.pace != [0, 0]).then_some(self.period_end_ms)
    }

    /// How many messages of each origin the next checkpoint should look ahead.
    pub fn size(&self, has_consumers: bool) -> u64 {
        match self.pace[0].max(self.pace[1]) {
            0 if !has_consumers => 0,
            pace => (2 * pace).clamp(MIN_MESSAGES, MAX_MESSAGES).next_power_of_two(),
        }
    }

    /// A checkpoint has been written. What it leaves out stops being covered at once, and what it
    /// adds is covered once the origin is [stored](Self::stored) up to `end`.
    pub fn written(&mut self, Lookahead { positions, size }: Lookahead, end: Option<u64>) {
        let arrivals = self.arrivals + size;
        (self.ahead, self.sent) = (size, 0);
        let earlier = self.unstored.iter_mut().map(|(_, cover)| cover);
        for cover in earlier.chain([&mut self.cover]) {
            cover.positions = cover.positions.common(&positions);
            cover.arrivals = cover.arrivals.min(arrivals);
        }
        self.unstored.extend(end.map(|end| (end, Cover { positions, arrivals })));
    }

    pub fn stored(&mut self, stored_end: u64) {
        while let Some((_, cover)) = self.unstored.pop_front_if(|(end, _)| *end <= stored_end) {
            self.cover.positions.add_all(&cover.positions);
            self.cover.arrivals = cover.arrivals;
        }
    }
}

/// What one checkpoint says may be sent.
#[derive(Debug, Default)]
pub(crate) struct Lookahead {
    pub(super) positions: PositionSet,
    pub(super) size: u64,
}

impl Lookahead {
    pub fn is_open(&self) -> bool {
        self.size > 0
    }
}

#[cfg(test)]
mod tests {
    use topicmesh_log::Origin;

    use super::*;

    #[test]
    fn a_growing_flow_asks_for_its_next_checkpoint_before_it_must_wait() {
        let mut window = Window::default();
        window.written(Lookahead { size: window.size(true), ..Lookahead::default() }, Some(1));
        window.stored(1);
        let mut asked_at = None;
        for start in 0..MIN_MESSAGES {
            let span = Span { origin: Origin(1), start, end: start + 1 };
            window.arrive(span, true);
            assert!(window.send(span));
            asked_at = asked_at.or(window.is_running_out().then_some(start));
        }
        assert_eq!(asked_at, Some(MIN_MESSAGES / 2));
    }
}
