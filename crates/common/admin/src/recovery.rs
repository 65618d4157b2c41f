//! Going on after too many shards are gone for good.

use crate::{Count, replies, requests, route};

/// In a halted shard's answer to `/readyz`, the cause and the remedy follow these words.
pub const HALTED: &str = "is halted: ";
/// Such an answer has these words while the shard is not yet able to tell.
pub const OPENING: &str = "opening its log";

route!(Get "/recovery": ShowRecovery => Recovery);
route!(Post "/recovery/begin": BeginRecovery => Count);

requests! {
    pub struct ShowRecovery {}

    /// Answers at once, with the number of survivors. The status shows when they serve.
    pub struct BeginRecovery {
        /// Its name, so that nobody agrees to one loss and gets another.
        pub plan: String,
    }
}

replies! {
    pub struct Recovery {
        /// Absent unless the address is halted.
        pub plan: Option<RecoveryPlan>,
    }

    pub struct RecoveryPlan {
        /// Stands for the view and the survivors.
        pub name: String,
        /// The name of the view that the address is halted in.
        pub view: String,
        /// The shards whose volumes it would go on from.
        pub survivors: Vec<u32>,
        /// Those whose volumes it would give up.
        pub missing: Vec<u32>,
        /// What may be lost, in plain words.
        pub loss: String,
    }
}
