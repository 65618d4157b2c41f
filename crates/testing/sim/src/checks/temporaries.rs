//! Queues and exchanges that are deleted for being unused must not be in use.
//!
//! Each is judged in the step in which the first shard drops it, which is when that was decided.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_engine::{Phase, Shard};

use super::{Promise, Violation};
use crate::{World, node::Node};

const PREFIX: &str = "temporary-";
/// How long a shard may take to be heard again, once it can be.
const REUNION_MS: u64 = 4000;

/// What may delete it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Expiring,
    AutoDelete,
    IfEmpty,
    IfUnused,
    AutoDeleteExchange,
    IfUnusedExchange,
}

/// Why it must stay.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Use {
    Consumer {
        ordinal: u32,
    },
    Declare {
        ordinal: u32,
        until_ms: u64,
    },
    /// A confirmed message, or a binding that was answered.
    Stored,
}

#[derive(Debug)]
pub(crate) struct Temporary {
    pub kind: Kind,
    pub name: String,
    pub is_declared: bool,
    /// With the ledger's moment at which it began.
    pub used: Option<(Use, u64)>,
    /// The moments of the conditional deletes and unbinds that may still take effect. They need not
    /// see a use that began later.
    pub sweeps: BTreeSet<u64>,
    /// The processes that have had it, as an ordinal and the count of those before.
    known: BTreeSet<(u32, usize)>,
    is_gone: bool,
}

#[derive(Default)]
pub(crate) struct Temporaries {
    pub all: Vec<Temporary>,
    /// When most of the members last had reason to take each shard for dead.
    isolated_ms: BTreeMap<u32, u64>,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::Expiring,
        Self::AutoDelete,
        Self::IfEmpty,
        Self::IfUnused,
        Self::AutoDeleteExchange,
        Self::IfUnusedExchange,
    ];

    pub fn is_exchange(self) -> bool {
        matches!(self, Self::AutoDeleteExchange | Self::IfUnusedExchange)
    }

    fn event(self) -> &'static str {
        match self {
            Self::Expiring => "queues expired",
            Self::AutoDelete => "queues auto-deleted",
            Self::IfEmpty | Self::IfUnused => "queues deleted",
            Self::AutoDeleteExchange => "exchanges auto-deleted",
            Self::IfUnusedExchange => "exchanges deleted",
        }
    }
}

pub(crate) fn is_temporary(name: &str) -> bool {
    name.starts_with(PREFIX)
}

impl Temporary {
    pub fn is_on(&self, shard: &Shard) -> bool {
        match self.kind.is_exchange() {
            true => shard.has_exchange(&self.name),
            false => shard.declaration(&self.name).is_some(),
        }
    }

    /// Gives a shard that had it and has dropped it.
    fn follow(&mut self, nodes: &[Node]) -> Option<u32> {
        nodes.iter().find_map(|node| {
            let process = (node.ordinal, node.counters.len());
            if self.is_on(node.shard.as_ref()?) {
                self.known.insert(process);
                return None;
            }
            self.known.contains(&process).then_some(node.ordinal)
        })
    }

    /// No shard can know of the clients of one that is as good as dead.
    fn is_in_use(&self, now_ms: u64, is_heard: impl Fn(u32) -> bool) -> bool {
        let Some((used, since)) = self.used else { return false };
        self.sweeps.first().is_none_or(|&sweep| since < sweep)
            && match used {
                Use::Consumer { ordinal } => is_heard(ordinal),
                Use::Declare { ordinal, until_ms } => now_ms < until_ms && is_heard(ordinal),
                Use::Stored => true,
            }
    }
}

impl Temporaries {
    /// Gives its index.
    pub fn add(&mut self, kind: Kind) -> usize {
        self.all.push(Temporary {
            kind,
            name: format!("{PREFIX}{}-{kind:?}", self.all.len()),
            is_declared: false,
            used: None,
            sweeps: BTreeSet::new(),
            known: BTreeSet::new(),
            is_gone: false,
        });
        self.all.len() - 1
    }
}

impl World {
    pub(crate) fn check_deletions(&mut self) -> Result<(), Violation> {
        for ordinal in 0..self.nodes.len() as u32 {
            if self.is_isolated(ordinal) {
                self.ledger.temporaries.isolated_ms.insert(ordinal, self.now_ms);
            }
        }
        let Temporaries { all, isolated_ms } = &mut self.ledger.temporaries;
        let is_heard = |ordinal| {
            isolated_ms.get(&ordinal).is_none_or(|at_ms| at_ms + REUNION_MS < self.now_ms)
        };
        for temporary in all.iter_mut().filter(|temporary| !temporary.is_gone) {
            let Some(ordinal) = temporary.follow(&self.nodes) else { continue };
            temporary.is_gone = true;
            self.ledger.tally.count(temporary.kind.event(), 1);
            Promise::InUse.unless(!temporary.is_in_use(self.now_ms, is_heard), || {
                format!("shard {ordinal} has deleted {temporary:?} at {}", self.now_ms)
            })?;
        }
        Ok(())
    }

    /// Whether the shard does not serve, or most of the members cannot reach it.
    fn is_isolated(&self, ordinal: u32) -> bool {
        let serves = |node: &Node| {
            !node.is_paused && node.shard.as_ref().is_some_and(|it| it.phase() == Phase::Serving)
        };
        let reaches = |other: u32| {
            let node = &self.nodes[other as usize];
            other == ordinal
                || serves(node) && node.has_forwarder && self.network.connects(ordinal, other)
        };
        let members = &self.registry.members.members;
        !serves(&self.nodes[ordinal as usize])
            || !members.iter().any(|member| member.ordinal == ordinal)
            || 2 * members.iter().filter(|member| !reaches(member.ordinal)).count() > members.len()
    }

    /// `x-expires` always takes its queue in the end. After a fault, auto-delete may have forgotten
    /// that there ever was a consumer or a binding.
    pub(crate) fn check_temporaries_gone(&self) -> Result<(), Violation> {
        let must_go = |it: &&Temporary| it.kind == Kind::Expiring || self.ledger.is_gentle;
        let shards = || self.nodes.iter().filter_map(|node| node.shard.as_ref());
        let mut all = self.ledger.temporaries.all.iter().filter(must_go);
        match all.find(|temporary| shards().any(|shard| temporary.is_on(shard))) {
            Some(left) => Err(Promise::Progress.broken(format!("{} is still there", left.name))),
            None => Ok(()),
        }
    }
}
