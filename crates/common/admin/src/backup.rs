//! Backing an address up, and restoring one.

use crate::{Count, requests, route};

/// A GET gives the backup as its body.
pub const BACKUP_PATH: &str = "/backup";
/// A POST takes a backup as its body, and gives a [`Count`] of the shards that start again.
pub const RESTORE_PATH: &str = "/restore";

route!(Get "/restore/check": CheckRestore => Count);

requests! {
    /// Refused as a restore would be, so that no backup is sent in vain.
    pub struct CheckRestore {
        /// The one that the backup is of.
        pub address: String,
    }
}
