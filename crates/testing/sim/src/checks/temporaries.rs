//! Queues and exchanges that are deleted for being unused must not be in use.
//!
//! Each is judged in the step in which the first shard drops it, which is when that was decided.
//! The verdict counts once a majority has followed, since until then the delete may become void.

use std::collections::BTreeSet;

use topicmesh_engine::{Shard, VhostId};

use super::{Promise, Violation, presence::Presence};
use crate::{World, node::Node};

/// A shard's time of serving: its ordinal, and how often it has closed its clients before.
type Sitting = (u32, u64);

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
    /// When consumers of it were answered.
    pub consumed_ms: Vec<u64>,
    known: BTreeSet<Sitting>,
    deletion: Option<Deletion>,
    is_gone: bool,
}

#[derive(Debug)]
struct Deletion {
    first: Sitting,
    at_ms: u64,
    was_in_use: bool,
    followers: BTreeSet<u32>,
}

#[derive(Default)]
pub(crate) struct Temporaries {
    pub all: Vec<Temporary>,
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

impl Temporary {
    fn is_on(&self, shard: &Shard) -> bool {
        match self.kind.is_exchange() {
            true => shard.has_exchange(VhostId::ROOT, &self.name),
            false => shard.declaration(VhostId::ROOT, &self.name).is_some(),
        }
    }

    /// Notes the shards that had it and have dropped it.
    fn follow(&mut self, nodes: &[Node], presence: &Presence, now_ms: u64) {
        let is_over = |(ordinal, sitting): Sitting| nodes[ordinal as usize].sittings != sitting;
        self.deletion.take_if(|deletion| is_over(deletion.first));
        for node in nodes.iter().filter(|node| node.is_serving()) {
            let first = (node.ordinal, node.sittings);
            if node.shard.as_ref().is_some_and(|shard| self.is_on(shard)) {
                self.known.insert(first);
            } else if self.known.remove(&first) {
                let was_in_use = self.is_in_use(now_ms, |it| presence.is_heard(it, now_ms));
                let new = Deletion { first, at_ms: now_ms, was_in_use, followers: BTreeSet::new() };
                self.deletion.get_or_insert(new).followers.insert(node.ordinal);
            }
        }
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
            name: format!("temporary-{}-{kind:?}", self.all.len()),
            is_declared: false,
            used: None,
            sweeps: BTreeSet::new(),
            consumed_ms: Vec::new(),
            known: BTreeSet::new(),
            deletion: None,
            is_gone: false,
        });
        self.all.len() - 1
    }
}

impl World {
    pub(crate) fn check_deletions(&mut self) -> Result<(), Violation> {
        let ledger = &mut self.ledger;
        for temporary in ledger.temporaries.all.iter_mut().filter(|it| !it.is_gone) {
            temporary.follow(&self.nodes, &ledger.presence, self.now_ms);
            let Some(Deletion { first, at_ms, was_in_use, followers }) = &temporary.deletion else {
                continue;
            };
            if ledger.views.is_majority(|ordinal| followers.contains(&ordinal)) {
                temporary.is_gone = true;
                ledger.tally.count(temporary.kind.event(), 1);
                Promise::InUse.unless(!was_in_use, || {
                    format!("shard {} deleted at {at_ms} what is now {temporary:?}", first.0)
                })?;
            }
        }
        Ok(())
    }

    /// All go in the end. That a queue has had a consumer is in its checkpoint, like an ack.
    pub(crate) fn check_temporaries_gone(&self) -> Result<(), Violation> {
        let is_known = |&at_ms: &u64| self.ledger.is_gentle || self.ledger.calm.has_kept(at_ms);
        let must_go =
            |it: &&Temporary| it.kind != Kind::AutoDelete || it.consumed_ms.iter().any(is_known);
        let shards = || self.nodes.iter().filter_map(|node| node.shard.as_ref());
        let mut all = self.ledger.temporaries.all.iter().filter(must_go);
        match all.find(|temporary| shards().any(|shard| temporary.is_on(shard))) {
            Some(left) => Err(Promise::Progress.broken(format!("{} is still there", left.name))),
            None => Ok(()),
        }
    }
}
