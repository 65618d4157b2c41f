//! What the lifecycle needs to know of pods and claims.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{PersistentVolumeClaim, Pod},
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;
use topicmesh_resources::{ByteSize, MulticastAddress, names};

use crate::desired;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shard {
    pub ready: bool,
    /// The broker's process is up, ready or not.
    pub running: bool,
    pub stopping: bool,
    /// Made from an older template than the StatefulSet's.
    pub outdated: bool,
    /// What Kubernetes says keeps it from running.
    pub trouble: Option<String>,
}

pub struct Claim {
    pub object: PersistentVolumeClaim,
    pub requested: Option<ByteSize>,
    /// Absent until it is bound.
    pub capacity: Option<ByteSize>,
    /// Being deleted, or about to be as the property of an earlier address of this name.
    pub going: bool,
}

/// The shards by ordinal, or `None` until Kubernetes has caught up with the StatefulSet.
pub fn shards(set: &StatefulSet, pods: &[Pod]) -> Option<BTreeMap<u32, Shard>> {
    let status =
        set.status.as_ref().filter(|s| s.observed_generation == set.metadata.generation)?;
    let revision = status.update_revision.as_ref()?;
    let shard = |pod: &Pod| {
        let ordinal = names::ordinal_of_shard(&set.name_any(), &pod.metadata)?;
        let mut containers = pod.status.iter().flat_map(|s| s.container_statuses.iter().flatten());
        let shard = Shard {
            ready: is_ready(pod),
            running: containers.any(|c| c.state.as_ref().is_some_and(|s| s.running.is_some())),
            stopping: pod.metadata.deletion_timestamp.is_some(),
            outdated: pod.labels().get("controller-revision-hash") != Some(revision),
            trouble: trouble(pod),
        };
        Some((ordinal, shard))
    };
    Some(pods.iter().filter_map(shard).collect())
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub fn claims(address: &MulticastAddress, all: Vec<PersistentVolumeClaim>) -> BTreeMap<u32, Claim> {
    let claim = |object: PersistentVolumeClaim| {
        let name = object.name_any();
        let ordinal = name.rsplit('-').next()?.parse().ok()?;
        let is_inherited = object.owner_references().iter().any(|owner| {
            owner.kind == "MulticastAddress" && Some(&owner.uid) != address.metadata.uid.as_ref()
        });
        let claim = Claim {
            requested: requested(&object),
            capacity: object.status.as_ref().and_then(|status| storage(&status.capacity)),
            going: object.metadata.deletion_timestamp.is_some() || is_inherited,
            object,
        };
        (name == desired::claim_name(address.name(), ordinal)).then_some((ordinal, claim))
    };
    all.into_iter().filter_map(claim).collect()
}

pub fn requested(claim: &PersistentVolumeClaim) -> Option<ByteSize> {
    storage(&claim.spec.as_ref()?.resources.as_ref()?.requests)
}

fn storage(resources: &Option<BTreeMap<String, Quantity>>) -> Option<ByteSize> {
    resources.as_ref()?.get("storage")?.0.parse().ok()
}

fn trouble(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let mut conditions = status.conditions.iter().flatten();
    if let Some(unscheduled) = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False")
    {
        return unscheduled.message.clone();
    }
    let containers = [&status.init_container_statuses, &status.container_statuses];
    containers.into_iter().flatten().flatten().find_map(|container| {
        let reason = container.state.as_ref()?.waiting.as_ref()?.reason.as_ref()?;
        let is_routine = ["PodInitializing", "ContainerCreating"].contains(&reason.as_str());
        (!is_routine).then(|| format!("its {} is in {reason}", container.name))
    })
}
