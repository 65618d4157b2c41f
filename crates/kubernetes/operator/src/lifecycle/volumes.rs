//! Growing the shards' volumes, and tying them to their address if the user asks for it.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, PersistentVolumeClaimCondition, Pod},
};
use kube::{
    ResourceExt,
    api::{DeleteParams, Preconditions},
};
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

/// A kubelet that can grow a mounted filesystem has done so by then.
const ONLINE_GROWTH: Duration = Duration::from_mins(3);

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
        if claim.requested > Some(size) {
            take_back(cluster, claim, size).await?;
        }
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
        if let Some(why) = failure(claim).filter(|_| claim.requested == Some(size)) {
            let message = format!(
                "{name} cannot grow to {size}: {why}; mend that, or set storage.size back to \
                 {capacity}"
            );
            progress = Some(Progress::stuck("VolumeCannotGrow", message));
        }
        let message = format!("{name} is growing from {capacity} to {size}");
        progress.get_or_insert(Progress::underway("VolumesGrowing", message));
    }
    Ok(progress)
}

/// Some drivers grow a filesystem only as they mount it. One restart will do for that.
pub fn awaits_restart(claim: &Claim, pod: &Pod, now: SystemTime) -> bool {
    let since =
        condition(claim, "FileSystemResizePending").and_then(|it| it.last_transition_time.as_ref());
    since.is_some_and(|since| {
        pod.metadata.creation_timestamp.as_ref() < Some(since)
            && SystemTime::from(since.0) + ONLINE_GROWTH <= now
    })
}

fn failure(claim: &Claim) -> Option<String> {
    let error = ["ControllerResizeError", "NodeResizeError"]
        .into_iter()
        .find_map(|it| condition(claim, it));
    let statuses = claim.object.status.as_ref()?.allocated_resource_statuses.as_ref();
    let status = statuses
        .and_then(|it| it.get("storage"))
        .filter(|it| it.ends_with("Infeasible") || it.ends_with("Failed"));
    error.map(|it| it.message.as_ref().unwrap_or(&it.type_)).or(status).cloned()
}

fn condition<'a>(claim: &'a Claim, kind: &str) -> Option<&'a PersistentVolumeClaimCondition> {
    let all = claim.object.status.as_ref()?.conditions.as_ref()?;
    all.iter().find(|it| it.type_ == kind && it.status == "True")
}

/// For a claim that asks for more than the spec now does.
async fn take_back(cluster: &Cluster, claim: &Claim, size: ByteSize) -> Result<(), Error> {
    let Some(capacity) = claim.capacity else {
        // Until it is bound it cannot be changed, and holds nothing. The StatefulSet makes another.
        let spec = claim.object.spec.as_ref();
        let is_blank = spec.is_some_and(|it| {
            it.volume_name.is_none()
                && it.selector.is_none()
                && it.data_source_ref.is_none()
                && it.data_source.is_none()
        });
        let unchanged =
            Preconditions { uid: None, resource_version: claim.object.resource_version() };
        return if is_blank {
            cluster.delete(&claim.object, DeleteParams::default().preconditions(unchanged)).await
        } else {
            Ok(())
        };
    };
    // Kubernetes lets a request go down only to more than the volume has.
    let lowest = size.max(ByteSize::new(capacity.bytes() + (1 << 20)));
    if claim.requested <= Some(lowest) {
        return Ok(());
    }
    match cluster
        .merge(&claim.object, json!({"spec": {"resources": {"requests": {"storage": lowest}}}}))
        .await
    {
        // Before 1.32 it does not. The claim goes on asking, and the shard uses what it has.
        Err(Error::Refused(_)) => Ok(()),
        other => other,
    }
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

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn a_pod_starts_again_once_for_a_filesystem_that_goes_on_waiting() {
        let at = |time: &str| format!("2026-01-31T{time}:00Z");
        let pending = json!({"type": "FileSystemResizePending", "status": "True", "lastTransitionTime": at("09:00")});
        let object = from_value(json!({"status": {"conditions": [pending]}})).unwrap();
        let claim = Claim { object, requested: None, capacity: None, going: false };
        let restarts = |made, now| {
            let pod = from_value(json!({"metadata": {"creationTimestamp": at(made)}})).unwrap();
            awaits_restart(
                &claim,
                &pod,
                at(now).parse::<k8s_openapi::jiff::Timestamp>().unwrap().into(),
            )
        };
        assert!(restarts("08:00", "09:05"));
        assert!(!restarts("08:00", "09:01"), "the kubelet may yet grow it in place");
        assert!(!restarts("09:05", "09:30"));
    }
}
