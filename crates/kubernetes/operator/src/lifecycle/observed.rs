//! What the lifecycle needs to know of the address, its pods and its claims.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{PersistentVolumeClaim, Pod, PodSpec},
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;
use topicmesh_resources::{ByteSize, Member, MulticastAddress, names};

use super::{State, View, volumes};
use crate::desired;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shard {
    pub ready: bool,
    /// The broker's process is up, ready or not.
    pub running: bool,
    pub stopping: bool,
    /// It has been ready for less than a load balancer may take to notice.
    pub settles_in: Option<Duration>,
    /// Made from an older template than the StatefulSet's, or must start again for its volume to
    /// grow.
    pub outdated: bool,
    /// Runs another image than the template's.
    pub has_other_image: bool,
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

/// All of the state but its shards, which depend on the StatefulSet that it decides.
pub fn state<'a>(
    address: &'a MulticastAddress,
    pods: &[Pod],
    claims: &BTreeMap<u32, Claim>,
) -> State<'a> {
    let status = address.status.as_ref();
    let membership = status.and_then(|status| status.membership.as_ref());
    let active = status.and_then(|status| status.view());
    let proposed = membership.and_then(|membership| membership.proposed.as_ref());
    let ordinals = |members: Option<&Vec<Member>>| -> BTreeSet<_> {
        members.into_iter().flatten().map(|member| member.ordinal).collect()
    };
    let target_members = status.and_then(|status| status.target_members).unwrap_or(0);
    let began_empty = match target_members {
        0 => claims.values().all(|claim| claim.going),
        _ => status.is_some_and(|status| status.founding),
    };
    State {
        name: address.name(),
        wanted: address.spec.shards,
        wanted_copies: address.wanted_copies(),
        is_pinned: address.spec.image.is_some(),
        target_members,
        view: active.map(|it| View { members: ordinals(Some(&it.members)), copies: it.copies }),
        proposed: ordinals(proposed.map(|view| &view.members)),
        old_members: ordinals(membership.filter(|_| active.is_none()).map(|old| &old.members)),
        has_old_release: status.is_some_and(|status| status.old_release),
        has_current_crd: status.is_some_and(|status| status.wanted_copies.is_some()),
        is_founding: began_empty && membership.is_none(),
        draining: status.and_then(|status| status.draining.as_ref()),
        halted: halted(address, pods),
        has_majority: active.is_some_and(|it| 2 * ready_members(address, pods) > it.members.len()),
        shards: BTreeMap::new(),
        claims: claims.iter().map(|(&ordinal, claim)| (ordinal, claim.going)).collect(),
    }
}

/// What halted shards have said, by pod. A pod that is ready or gone is halted no longer.
fn halted(address: &MulticastAddress, pods: &[Pod]) -> BTreeMap<String, String> {
    let mut said = address.status.as_ref().map(|status| status.halted.clone()).unwrap_or_default();
    said.retain(|name, _| pods.iter().any(|pod| pod.name_any() == *name && !is_ready(pod)));
    said
}

/// How many members of the view in force have a pod that is ready.
pub fn ready_members(address: &MulticastAddress, pods: &[Pod]) -> usize {
    let view = address.status.as_ref().and_then(|status| status.view());
    let members = view.into_iter().flat_map(|view| &view.members);
    let names = members.map(|member| names::pod(address.name(), member.ordinal));
    names.filter(|name| pods.iter().any(|pod| pod.name_any() == *name && is_ready(pod))).count()
}

/// The shards by ordinal, or `None` until Kubernetes has caught up with the StatefulSet.
pub fn shards(
    set: &StatefulSet,
    pods: &[Pod],
    claims: &BTreeMap<u32, Claim>,
    settle_time: Duration,
    now: SystemTime,
) -> Option<BTreeMap<u32, Shard>> {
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
            settles_in: ready_since(pod)
                .and_then(|since| (since + settle_time).duration_since(now).ok()),
            outdated: pod.labels().get("controller-revision-hash") != Some(revision)
                || claims
                    .get(&ordinal)
                    .is_some_and(|claim| volumes::awaits_restart(claim, pod, now)),
            has_other_image: image(&pod.spec) != image(&set.spec.as_ref()?.template.spec),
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

fn ready_since(pod: &Pod) -> Option<SystemTime> {
    let ready = pod.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == "Ready");
    Some(ready.filter(|_| is_ready(pod))?.last_transition_time.as_ref()?.0.into())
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

fn image(pod: &Option<PodSpec>) -> Option<&str> {
    let mut containers = pod.as_ref()?.containers.iter();
    containers.find(|container| container.name == desired::BROKER)?.image.as_deref()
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
