//! Growing the shards' volumes, and tying them to their address if the user asks for it.

use std::collections::BTreeMap;

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::PersistentVolumeClaim};
use kube::ResourceExt;
use serde_json::json;
use topicmesh_resources::{ByteSize, MulticastAddress, WhenDeleted, names};

use super::{
    Progress,
    observed::{self, Claim},
};
use crate::{
    cluster::{Cluster, belongs_to},
    desired,
    error::Error,
};

/// Brokers may use more disk only once every volume has it.
pub fn disk_budget(address: &MulticastAddress, claims: &BTreeMap<u32, Claim>) -> ByteSize {
    let capacities = claims.values().filter_map(|claim| claim.capacity);
    capacities.fold(address.spec.storage.size, ByteSize::min)
}

/// A claim template cannot be changed, so a new size takes a new StatefulSet.
pub fn has_another_size(set: &StatefulSet, address: &MulticastAddress) -> bool {
    let mut templates =
        set.spec.iter().flat_map(|spec| spec.volume_claim_templates.iter().flatten());
    templates.any(|template| observed::requested(template) != Some(address.spec.storage.size))
}

/// Fails if one of the first `shards` shards would get another application's claim: a StatefulSet
/// mounts whichever has the right name.
pub async fn check_names(
    cluster: &Cluster,
    address: &MulticastAddress,
    claims: &BTreeMap<u32, Claim>,
    shards: u32,
) -> Result<(), Error> {
    for ordinal in (0..shards).filter(|ordinal| !claims.contains_key(ordinal)) {
        let claim = desired::claim_name(address.name(), ordinal);
        let found = cluster.get::<PersistentVolumeClaim>(&claim).await?;
        if found.is_some_and(|found| !belongs_to(&found.metadata, address.name())) {
            return Err(Error::ClaimTaken { claim, label: names::selector(address.name()) });
        }
    }
    Ok(())
}

/// Updates the claims, and says what is still to happen to them.
pub async fn reconcile(
    cluster: &Cluster,
    address: &MulticastAddress,
    claims: &BTreeMap<u32, Claim>,
) -> Result<Option<Progress>, Error> {
    let size = address.spec.storage.size;
    let mut progress = None;
    for claim in claims.values().filter(|claim| !claim.going) {
        set_owner(cluster, address, claim).await?;
        let Some(capacity) = claim.capacity.filter(|&capacity| capacity < size) else { continue };
        let name = claim.object.name_any();
        if claim.requested < Some(size) {
            let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
            match cluster.merge(&claim.object, patch).await {
                Err(Error::Refused(why)) => {
                    let message = format!(
                        "{name} cannot grow to {size}: {why}; allow expansion in its storage \
                         class, or replace the volumes one at a time"
                    );
                    progress = Some(Progress::stuck("VolumeCannotGrow", message));
                }
                other => other?,
            }
        }
        let message = format!("{name} is growing from {capacity} to {size}");
        progress.get_or_insert(Progress::underway("VolumesGrowing", message));
    }
    Ok(progress)
}

/// The StatefulSet's own retention policy would miss the claims of a parked address.
async fn set_owner(
    cluster: &Cluster,
    address: &MulticastAddress,
    claim: &Claim,
) -> Result<(), Error> {
    let (ours, others): (Vec<_>, Vec<_>) =
        claim.object.owner_references().iter().partition(|owner| owner.kind == "MulticastAddress");
    let mut owners: Vec<_> = others.into_iter().map(|owner| json!(owner)).collect();
    match (address.spec.storage.when_deleted, ours.is_empty()) {
        (WhenDeleted::Delete, true) => owners.push(desired::owner_reference(address)),
        (WhenDeleted::Retain, false) => {}
        _ => return Ok(()),
    }
    let version = claim.object.resource_version();
    let patch = json!({"metadata": {"resourceVersion": version, "ownerReferences": owners}});
    cluster.merge(&claim.object, patch).await
}
