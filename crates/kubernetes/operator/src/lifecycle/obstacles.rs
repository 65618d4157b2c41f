//! Why a shard will not come back by itself, where its pod does not say. These are asked only about
//! shards that are not ready.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Event, Node, Pod},
};
use kube::ResourceExt;
use topicmesh_resources::{MulticastAddress, names};

use super::{Progress, observed};
use crate::{cluster::Cluster, error::Error};

pub async fn find(
    cluster: &Cluster,
    address: &MulticastAddress,
    set: &StatefulSet,
    pods: &[Pod],
) -> Result<Option<Progress>, Error> {
    for pod in pods.iter().filter(|pod| !observed::is_ready(pod)) {
        if let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref())
            && cluster.node(node).await?.as_ref().is_none_or(is_down)
        {
            return Ok(Some(on_dead_node(pod, node, is_spare(address, pods))));
        }
    }
    let replicas = set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0) as u32;
    let wanted = (0..replicas).map(|ordinal| names::pod(&set.name_any(), ordinal));
    let missing: Vec<_> =
        wanted.filter(|name| pods.iter().all(|pod| pod.name_any() != *name)).collect();
    if missing.is_empty() {
        return Ok(None);
    }
    // A quota or a policy that refuses a pod shows only in the StatefulSet's Events.
    let events =
        cluster.find(&format!("involvedObject.uid={}", set.uid().unwrap_or_default())).await?;
    Ok(missing.iter().find_map(|pod| refusal(pod, &events)))
}

fn is_down(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    !conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

/// Whether shards that are ready have all that was confirmed, so that an absent one's volume can
/// go.
fn is_spare(address: &MulticastAddress, pods: &[Pod]) -> bool {
    let view = address.status.as_ref().and_then(|status| status.view());
    view.is_some_and(|view| {
        view.copies >= 2 && observed::ready_members(address, pods) >= view.quorum()
    })
}

/// A plain delete would wait for the node's word for ever. A forced one is safe even if the broker
/// still runs, since it confirms nothing outside the view.
fn on_dead_node(pod: &Pod, node: &str, is_spare: bool) -> Progress {
    let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
    let volume = match is_spare {
        true => format!(
            "if its volume cannot leave the node, first `kubectl delete pvc data-{name} \
             --namespace {namespace} --wait=false`"
        ),
        false => "keep its volume, which may have the only copy of some messages".to_owned(),
    };
    let message = format!(
        "{name} is on the node {node}, which is down. Unless that is coming back, run `kubectl delete \
         pod {name} --namespace {namespace} --force`; {volume}"
    );
    Progress::stuck("NodeDown", message)
}

/// If the last attempt to make the pod has failed.
fn refusal(pod: &str, events: &[Event]) -> Option<Progress> {
    let has_failed = |event: &Event| event.reason.as_deref() == Some("FailedCreate");
    let about = format!("Pod {pod} in ");
    let attempts =
        events.iter().filter(|it| it.message.as_ref().is_some_and(|it| it.contains(&about)));
    let last = attempts
        .max_by_key(|it| (&it.last_timestamp, has_failed(it)))
        .filter(|it| has_failed(it))?;
    let why = last.message.as_deref()?.split_once("error: ")?.1;
    (!why.contains("already exists") && !why.contains("being deleted")).then(|| {
        Progress::stuck(
            "Refused",
            format!("Kubernetes refuses {pod}: {why}; change the spec, or what refuses it"),
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_volume_may_go_only_while_enough_other_copies_are_in_reach() {
        let is_spare_with = |copies: u32, ready: u32| {
            let members: Vec<_> = (0..3).map(|it| json!({"ordinal": it, "volume": "1"})).collect();
            let view = json!({"id": "1", "lineage": "1", "epoch": 1, "follows": "0", "leader": 0, "format": 2, "places": 3, "members": members, "copies": copies});
            let mut address = MulticastAddress::new("prices", Default::default());
            address.status = from_value(
                json!({"membership": {"version": "1", "members": members, "active": view}}),
            )
            .unwrap();
            let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
            let pod = |it| {
                from_value(
                    json!({"metadata": {"name": names::pod("prices", it)}, "status": status}),
                )
                .unwrap()
            };
            is_spare(&address, &(0..ready).map(pod).collect::<Vec<_>>())
        };
        assert_eq!(
            [(2, 2), (2, 1), (1, 2)].map(|(copies, ready)| is_spare_with(copies, ready)),
            [true, false, false]
        );
    }
}
