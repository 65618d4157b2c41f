//! Which shards are cut off. Their clients count as gone, and they must soon close them.

use super::{Promise, Taker, Violation};
use crate::World;

/// How long a shard may take to be heard again, once it can be.
const REUNION_MS: u64 = 4000;
/// Three seconds for its peers to give up a shard that they cannot hear, and three for it to miss them.
const CLOSING_MS: u64 = 7000;
/// A shard cannot tell that a peer is gone until a few heartbeats are missing.
const HEARD_MS: u64 = 750;

/// By ordinal.
#[derive(Default)]
pub(super) struct Presence(Vec<Absences>);

#[derive(Clone, Default)]
struct Absences {
    /// When most members last had reason to take it for dead.
    isolated_ms: Option<u64>,
    /// When any did, that may be a queue's home.
    severed_ms: Option<u64>,
    /// Since when it has been serving, awake, and without a majority of the latest view.
    adrift_ms: Option<u64>,
    /// By ordinal, until when the way to each shard counts as open, and the way back. A status may
    /// get there and its answer back, though the two were never open at once.
    reached_ms: Vec<[u64; 2]>,
    /// Whether it reaches the leader, and that serves.
    has_leader: bool,
}

impl Presence {
    pub fn is_in_touch_with_leader(&self, ordinal: u32) -> bool {
        self.0[ordinal as usize].has_leader
    }

    pub fn is_heard(&self, ordinal: u32, now_ms: u64) -> bool {
        self.0[ordinal as usize].isolated_ms.is_none_or(|at_ms| at_ms + REUNION_MS < now_ms)
    }

    /// Whether these are two consumers, neither of which a home could have taken for gone since then.
    pub fn are_rivals(&self, one: Taker, other: Taker, since_ms: u64) -> bool {
        one != other && self.has_stayed(one, since_ms) && self.has_stayed(other, since_ms)
    }

    /// Whether no home could have taken this consumer for gone since then.
    pub fn has_stayed(&self, taker: Taker, since_ms: u64) -> bool {
        self.0[taker.ordinal as usize].severed_ms.is_none_or(|at_ms| at_ms + REUNION_MS < since_ms)
    }
}

impl World {
    pub(crate) fn watch_presence(&mut self) {
        let (views, network, nodes) = (&self.ledger.views, &self.network, &self.nodes);
        let reaches = |one: u32, other: u32| {
            nodes[other as usize].is_awake() && (one == other || network.connects(one, other))
        };
        let is_in_touch = |one: u32| views.has(one) && views.is_majority(|it| reaches(one, it));
        let all = &mut self.ledger.presence.0;
        all.resize(nodes.len(), Absences::default());
        for (node, absences) in nodes.iter().zip(all) {
            let (ordinal, is_at_work) = (node.ordinal, node.is_awake() && node.is_serving());
            let has_majority = is_in_touch(ordinal);
            let is_parted = |other| !network.connects(ordinal, other) && is_in_touch(other);
            // Until it first serves, it has no clients to be missed.
            let has_served = node.is_serving() || node.sittings > 0;
            let now = Some(self.now_ms).filter(|_| has_served);
            if !(is_at_work && has_majority) {
                (absences.isolated_ms, absences.severed_ms) = (now, now);
            } else if views.members().any(is_parted) {
                absences.severed_ms = now;
            }
            let leader = views.leader();
            absences.has_leader = reaches(ordinal, leader) && nodes[leader as usize].is_serving();
            absences.reached_ms.resize(nodes.len(), [0; 2]);
            for other in views.members().filter(|&other| nodes[other as usize].is_awake()) {
                for (way, (from, to)) in
                    [(ordinal, other), (other, ordinal)].into_iter().enumerate()
                {
                    if from == to || network.reaches(from, to) {
                        absences.reached_ms[other as usize][way] = self.now_ms + HEARD_MS;
                    }
                }
            }
            let hears_most = views.has(ordinal)
                && views.is_majority(|it| {
                    absences.reached_ms[it as usize].iter().all(|&ms| self.now_ms < ms)
                });
            absences.adrift_ms = absences.adrift_ms.or(now).filter(|_| is_at_work && !hears_most);
        }
    }

    pub(crate) fn check_cut_off(&self) -> Result<(), Violation> {
        let is_late = |it: &Absences| it.adrift_ms.is_some_and(|ms| ms + CLOSING_MS < self.now_ms);
        self.ledger.presence.0.iter().position(is_late).map_or(Ok(()), |ordinal| {
            let detail =
                format!("shard {ordinal} has been cut off for {CLOSING_MS} ms, and serves");
            Err(Promise::OneSide.broken(detail))
        })
    }
}
