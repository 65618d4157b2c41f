//! The shard among the others, and before the subscription service.

mod applied;
pub(super) mod barrier;
pub(super) mod life;
pub(super) mod links;
pub(super) mod members;
pub(super) mod peers;
pub(super) mod reconcile;
pub(super) mod registry;
pub(super) mod report;
pub(super) mod roll_call;
