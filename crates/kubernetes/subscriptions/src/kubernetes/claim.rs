//! The annotation that ties a `DurableSubscription` to one queue, of all that may have had its name.
//!
//! It is not in the status, which could not be written together with a new resource, and which
//! backups leave out.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use topicmesh_resources::{DurableSubscription, Hex};

pub const ANNOTATION: &str = "topicmesh.io/claim";
const VERSION: u32 = 2;

/// Version 1 also had the queue's home, which is now in the shards' log alone.
#[derive(Serialize, Deserialize)]
struct Claim {
    version: u32,
    /// A resource that somebody copied under a new name must not share the original's id.
    resource: String,
    id: Hex,
}

/// The id of the queue that has claimed the resource, or why that cannot be told.
pub fn read(resource: &DurableSubscription) -> Result<Option<u64>, String> {
    let Some(text) = resource.annotations().get(ANNOTATION) else { return Ok(None) };
    match serde_json::from_str(text) {
        Ok(Claim { version: 1..=VERSION, resource: name, id: Hex(id @ 1..) }) => {
            Ok((name == resource.name()).then_some(id))
        }
        _ => Err(format!(
            "the annotation {ANNOTATION} is not a claim of version 1 or {VERSION}; run the release \
             that wrote it, or remove it"
        )),
    }
}

/// The annotation's value.
pub fn text(resource: &str, id: u64) -> String {
    let claim = Claim { version: VERSION, resource: resource.to_owned(), id: Hex(id) };
    serde_json::json!(claim).to_string()
}
