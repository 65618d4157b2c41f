//! The shards' views, as the subscription service stores them in an address's status.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Hex;

/// Releases from before views stored only `version` and `members`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Membership {
    /// Rises by one with every write. A change of view takes two.
    pub version: Hex,
    /// The members of the active view. Until an upgraded address has one, those that it had before.
    pub members: Vec<Member>,
    /// The view in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active: Option<View>,
    /// The view that the shards are changing to, with the same fields as `active`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proposed: Option<View>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct View {
    /// Tells this view from every other.
    pub id: Hex,
    /// Shared by views that follow one another. Founding and recovering each start a new one.
    pub lineage: Hex,
    /// Rises with each view of a lineage.
    pub epoch: u64,
    /// The `id` of the view before; 0 for the first of a lineage.
    pub follows: Hex,
    /// The shards that take part. One that is down is not among them.
    pub members: Vec<Member>,
    /// The number of the shard that writes queues, exchanges and bindings.
    pub leader: u32,
    /// How many members must have fsynced a message before it is confirmed, if a majority is fewer.
    pub copies: u32,
    /// The latest storage format that every member can read.
    pub format: u32,
    /// How many shards there should have been when the view was proposed.
    pub places: u32,
    /// Volumes from before this lineage that may still join it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub heirs: Vec<Hex>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    /// The shard's number.
    pub ordinal: u32,
    /// The volume's identity.
    pub volume: Hex,
}

impl Membership {
    /// False for what a release from before views stored.
    pub fn has_views(&self) -> bool {
        self.active.is_some() || self.proposed.is_some()
    }
}

impl View {
    /// How many members a confirm needs.
    pub fn quorum(&self) -> usize {
        (self.members.len() / 2 + 1).max(self.copies as usize)
    }
}
