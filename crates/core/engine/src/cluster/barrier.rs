//! Two ways to wait for the peers: until this shard has what they had, or they have what it wrote.
//!
//! The waits here make an address look like one broker, and give up on a peer that does not answer.
//! Those that a promise rests on do not, and are in [`Membership`](super::Membership).

use std::collections::VecDeque;

use super::{
    Cluster,
    peers::{Peer, Peers, SILENCE_MS},
};
use crate::{Now, Position, position::Vector};

/// A peer has passed it once this shard has applied all that the peer had when it heard of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Barrier {
    probe: u64,
    /// This shard's last edit from before.
    last_edit: u64,
}

/// Over once each member has applied this shard's origin up to `end`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spread {
    pub end: Position,
    until_ms: u64,
}

/// One peer's part in barriers.
#[derive(Debug, Default)]
pub(super) struct Probes {
    passed: u64,
    open: VecDeque<Probe>,
}

#[derive(Debug)]
struct Probe {
    number: u64,
    sent_ms: u64,
    /// What the peer had that this shard had not, once it has said.
    lacks: Option<Vector>,
}

impl Probes {
    /// For a new session, whose first status carries this probe.
    pub fn new(number: u64, now: Now) -> Self {
        let mut probes = Self::default();
        probes.begin(number, now);
        probes
    }

    pub fn answered(&mut self, number: u64, lacks: impl Fn() -> Vector) {
        for probe in self.open.iter_mut().filter(|probe| probe.number <= number) {
            probe.lacks.get_or_insert_with(&lacks);
        }
    }

    fn begin(&mut self, number: u64, now: Now) {
        const MAX_OPEN: usize = 64;
        self.open.truncate(MAX_OPEN);
        self.open.push_back(Probe { number, sent_ms: now.steady_ms, lacks: None });
    }

    fn pass(&mut self, applied: &Vector) {
        let is_met = |it: &mut Probe| it.lacks.as_ref().is_some_and(|it| applied.covers(&it.0));
        while let Some(probe) = self.open.pop_front_if(is_met) {
            self.passed = probe.number;
        }
    }

    fn is_stuck(&self, now: Now) -> bool {
        self.open.front().is_some_and(|probe| probe.sent_ms + SILENCE_MS <= now.steady_ms)
    }
}

impl Peer {
    /// Whether what it has is not reaching this shard, though its session lasts.
    pub fn is_stuck(&self, now: Now) -> bool {
        self.probes[0].is_stuck(now)
    }

    pub fn has_passed(&self, barrier: Barrier) -> bool {
        self.probes[0].passed >= barrier.probe
    }
}

impl Spread {
    pub fn new(end: Position, now: Now) -> Self {
        Self { end, until_ms: now.steady_ms + SILENCE_MS }
    }
}

impl Peers {
    pub(super) fn begin_probe(&mut self, now: Now) {
        if self.sent_probe < self.probe {
            self.sent_probe = self.probe;
            self.owe_status();
            let all = self.all.values_mut().flat_map(|peer| &mut peer.probes);
            all.for_each(|probes| probes.begin(self.probe, now));
        }
    }

    /// For after this shard has applied more, or has heard from a peer.
    pub fn pass_barriers(&mut self, applied: &Vector) {
        self.all.values_mut().flat_map(|peer| &mut peer.probes).for_each(|it| it.pass(applied));
    }
}

impl Cluster {
    /// The barriers of one turn share a probe: a status that asks for one in return.
    pub fn barrier(&mut self) -> Barrier {
        self.peers.probe = self.peers.sent_probe + 1;
        Barrier { probe: self.peers.probe, last_edit: self.edits.last() }
    }

    /// Whether every serving member has passed it. It also waits for the edits that any had asked
    /// for by then, such as the deletion of a closed connection's exclusive queue.
    pub fn has_passed(&self, barrier: Barrier) -> bool {
        let holds_up = |[_, it]: &[Probes; 2]| it.passed < barrier.probe && !it.is_stuck(self.now);
        self.edits.are_over(barrier.last_edit)
            && !self.serving_peers().any(|it| holds_up(&it.probes))
    }

    pub fn has_spread(&self, Spread { end, until_ms }: Spread) -> bool {
        until_ms <= self.now.steady_ms
            || self.serving_peers().all(|peer| end.offset <= peer.applied.end(end.origin))
    }

    /// As [`has_spread`](Self::has_spread), but it also waits for a member that has no session with
    /// this shard, since that may have clients all the same.
    pub fn has_spread_to_all(&self, spread: Spread) -> bool {
        let is_in_reach = |member| self.peers.of(member).is_some();
        spread.until_ms <= self.now.steady_ms
            || self.has_spread(spread) && self.membership().others().all(is_in_reach)
    }

    fn serving_peers(&self) -> impl Iterator<Item = &Peer> {
        self.membership().in_reach().filter(|peer| peer.is_serving())
    }
}
