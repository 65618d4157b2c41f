//! Changing which virtual hosts, queues, exchanges, bindings and policies there are, which only the
//! leader does.
//!
//! Other shards check a client's request against their own tables, with `bindings`, `exchanges` and
//! `queues`, and send the leader an edit.

pub(crate) mod bindings;
pub(crate) mod edits;
mod equivalence;
pub(crate) mod exchanges;
mod memory;
mod placement;
pub(crate) mod policies;
pub(crate) mod queues;
pub(crate) mod removals;
pub(crate) mod replays;
mod settling;
pub(crate) mod vhosts;

use topicmesh_proto::records::{Founded, control::Kind};

pub(crate) use self::placement::choose_home;
use self::settling::Settling;
use crate::base::Base;

/// What the leader does unasked.
#[derive(Default)]
pub(crate) struct Topology {
    settling: Settling,
    /// The id of the view in which this shard has last seen to the queues' homes.
    placed_in: u64,
}

impl Topology {
    /// For a shard that has stopped serving, and may come back with another origin.
    pub fn stop(&mut self) {
        *self = Self::default();
    }

    /// With `looks_again`, it also sees to the homes if the view has not changed.
    pub fn lead(&mut self, looks_again: bool, base: &mut Base) {
        if !base.cluster.is_leading() {
            return;
        }
        let view = base.cluster.membership().view();
        let (id, lineage) = (view.id, view.lineage);
        let is_new = base.tables().lineage == 0;
        if base.tables().lineage != lineage {
            base.store.write_topology([Kind::Founded(Founded { lineage })]);
        }
        base.store.follow_retention_setting(is_new);
        if std::mem::replace(&mut self.placed_in, id) != id || looks_again {
            placement::see_to_homes(base);
        }
    }

    /// Works out which changes clients may be told of. Gives whether there are more.
    pub fn settle(&mut self, base: &mut Base) -> bool {
        base.cluster.is_leading() && self.settling.advance(base)
    }
}
