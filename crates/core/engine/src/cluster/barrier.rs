//! Three ways to wait for the peers, so that an address behaves as one broker while they answer.
//! No promise rests on them, so each gives up on a peer that does not.

use std::collections::VecDeque;

use super::peers::{Peer, Peers, SILENCE_MS};
use crate::{Now, Position, position::Vector};

/// How long a gather goes on without getting closer.
const GATHER_PATIENCE_MS: u64 = 2000;

/// Passed once this shard has applied what each peer had written when the barrier was set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Barrier(u64);

/// Over once each peer has applied this shard's origin up to `end`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spread {
    pub end: Position,
    until_ms: u64,
}

/// Over once this shard has applied all that any peer had, of whichever origin.
#[derive(Debug)]
pub(crate) struct Gather {
    barrier: Barrier,
    target: Option<Vector>,
    distance: u64,
    until_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gathered {
    NotYet,
    All,
    Stuck,
}

/// One peer's part in barriers and spreads.
#[derive(Debug, Default)]
pub(super) struct Probes {
    passed: u64,
    open: VecDeque<Probe>,
    /// A spread timed out here. Later ones do not wait until the peer has got this far.
    skip_until: u64,
}

#[derive(Debug)]
struct Probe {
    number: u64,
    sent_ms: u64,
    /// How far the peer had written, once it has said.
    head: Option<u64>,
}

impl Probes {
    pub fn after(passed: u64) -> Self {
        Self { passed, ..Self::default() }
    }

    fn is_stuck(&self, now: Now) -> bool {
        self.open.front().is_some_and(|probe| probe.sent_ms + SILENCE_MS <= now.steady_ms)
    }

    pub fn answered(&mut self, number: u64, head: u64) {
        for probe in self.open.iter_mut().filter(|probe| probe.number <= number) {
            probe.head.get_or_insert(head);
        }
    }
}

impl Peer {
    /// Whether what it writes has stopped reaching this shard, though its session lasts.
    pub fn is_stuck(&self, now: Now) -> bool {
        self.probes.is_stuck(now)
    }

    /// Whether its latest status is from after the barrier was set.
    pub(super) fn has_answered(&self, barrier: Barrier) -> bool {
        self.status.probed >= barrier.0
    }
}

impl Spread {
    pub fn new(end: Position, now: Now) -> Self {
        Self { end, until_ms: now.steady_ms + SILENCE_MS }
    }
}

impl Gathered {
    pub fn is_over(self) -> bool {
        self != Self::NotYet
    }
}

impl Gather {
    pub fn poll(&mut self, peers: &Peers, applied: &Vector, now: Now) -> Gathered {
        let is_late = now.steady_ms >= self.until_ms;
        if self.target.is_none()
            && (is_late || peers.greeted().all(|peer| peer.has_answered(self.barrier)))
        {
            self.target = Some(peers.most_applied());
        }
        let Some(target) = &self.target else { return Gathered::NotYet };
        match target.0.iter().map(|(&origin, end)| end.saturating_sub(applied.end(origin))).sum() {
            0 => Gathered::All,
            distance if distance < self.distance => {
                (self.distance, self.until_ms) = (distance, now.steady_ms + GATHER_PATIENCE_MS);
                Gathered::NotYet
            }
            _ if is_late => Gathered::Stuck,
            _ => Gathered::NotYet,
        }
    }
}

impl Peers {
    /// The barriers of one turn share a probe: a status that asks for one in return.
    pub fn barrier(&mut self) -> Barrier {
        self.probe = self.sent_probe + 1;
        Barrier(self.probe)
    }

    pub fn gather(&mut self, now: Now) -> Gather {
        Gather {
            barrier: self.barrier(),
            target: None,
            distance: u64::MAX,
            until_ms: now.steady_ms + GATHER_PATIENCE_MS,
        }
    }

    pub(super) fn begin_probe(&mut self, now: Now) {
        const MAX_OPEN: usize = 64;
        if self.sent_probe < self.probe {
            self.sent_probe = self.probe;
            self.owe_status();
            for peer in self.all.values_mut() {
                peer.probes.open.truncate(MAX_OPEN);
                peer.probes.open.push_back(Probe {
                    number: self.probe,
                    sent_ms: now.steady_ms,
                    head: None,
                });
            }
        }
    }

    /// For after this shard has applied more, or has heard from a peer.
    pub fn pass_barriers(&mut self, applied: &Vector) {
        for peer in self.all.values_mut().filter(|peer| !peer.probes.open.is_empty()) {
            let end = applied.end(peer.origin());
            while let Some(probe) =
                peer.probes.open.pop_front_if(|probe| probe.head.is_some_and(|head| head <= end))
            {
                peer.probes.passed = probe.number;
            }
        }
    }

    pub fn has_passed(&self, barrier: Barrier, now: Now) -> bool {
        let holds_up = |peer: &Peer| peer.probes.passed < barrier.0 && !peer.probes.is_stuck(now);
        !self.all.values().any(|peer| peer.is_serving() && holds_up(peer))
    }

    pub fn has_spread(&mut self, Spread { end, until_ms }: Spread, now: Now) -> bool {
        self.all.values_mut().filter(|peer| peer.is_serving()).all(|peer| {
            let applied = peer.applied.end(end.origin);
            if (peer.probes.skip_until..end.offset).contains(&applied) && until_ms <= now.steady_ms
            {
                peer.probes.skip_until = end.offset;
            }
            !(peer.probes.skip_until..end.offset).contains(&applied)
        })
    }
}
