//! The address's status, and the Events that go with its changes.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::events::{Event, EventType};
use topicmesh_resources::{AddressStatus, DefinitionsStatus, MulticastAddress, condition, names};

use crate::{
    desired,
    lifecycle::{NEEDS_RECOVERY, Outlook, Progress, State, Step, observed},
};

/// The most that an Event can hold.
const NOTE_BYTES: usize = 1024;

/// What the subscription service has written stays as it is, unless it is out of date.
pub fn desired(
    address: &MulticastAddress,
    pods: &[Pod],
    state: &State,
    progress: &Progress,
) -> AddressStatus {
    let before = address.status.clone().unwrap_or_default();
    let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    let ready = pods.iter().filter(|pod| observed::is_ready(pod)).count();
    let generation = address.metadata.generation;
    let condition = |kind, holds, why| {
        condition(&before.conditions, kind, holds, why, generation, Timestamp::now())
    };
    let (is_available, availability, need) = availability(address, pods, state, progress);
    let mirroring = match &before.unmirrored {
        Some(why) => ("MirrorRefused", why.as_str()),
        None => ("Mirrored", "no queue is known to lack its DurableSubscription"),
    };
    let definitions = match before
        .definitions
        .as_ref()
        .filter(|it| Some(it.generation) == generation)
    {
        None => (false, ("Pending", "waiting for the shards' leader to follow the spec")),
        Some(DefinitionsStatus { problem: Some(why), .. }) => (false, ("Refused", why.as_str())),
        Some(_) => (true, ("Applied", "the virtual hosts, exchanges and policies are in force")),
    };
    let definitions = address
        .spec
        .has_definitions()
        .then(|| condition("DefinitionsApplied", definitions.0, definitions.1));
    // Flux stops waiting for a resource that has it.
    let is_stuck = progress.outlook == Outlook::Stuck;
    let stalled =
        is_stuck.then(|| condition("Stalled", true, (progress.reason, &progress.message)));
    let (scheme, host, port) = desired::endpoint(address);
    AddressStatus {
        observed_generation: generation,
        conditions: [
            condition("Ready", progress.is_settled(), (progress.reason, &progress.message)),
            condition("Available", is_available, (availability, &need)),
            condition("Mirrored", before.unmirrored.is_none(), mirroring),
        ]
        .into_iter()
        .chain(definitions)
        .chain(stalled)
        .collect(),
        endpoint: Some(format!("{scheme}://{host}:{port}")),
        shards: Some(count(pods.len())),
        ready_shards: Some(count(ready)),
        copies: Some(before.view().map_or(state.wanted_copies, |view| view.copies)),
        wanted_copies: Some(state.wanted_copies),
        selector: Some(names::shard_selector(address.name())),
        target_members: match progress.step {
            Some(Step::SetTargetMembers(target_members)) => Some(target_members),
            _ => before.target_members,
        },
        founding: state.is_founding,
        // A shard that has left is stopped before it can take back its last words.
        draining: before.draining.clone().filter(|_| !progress.is_settled()),
        halted: state.halted.clone(),
        ..before.clone()
    }
}

/// Whether messages can be confirmed, with a reason and a message.
fn availability(
    address: &MulticastAddress,
    pods: &[Pod],
    state: &State,
    progress: &Progress,
) -> (bool, &'static str, String) {
    let (have, need, which) = match address.status.as_ref().and_then(AddressStatus::view) {
        Some(view) => {
            let which = format!("of the {} members of view {}", view.members.len(), view.epoch);
            (observed::ready_members(address, pods), view.quorum(), which)
        }
        // They are of an older release, or have yet to put back the view that they serve in.
        None => {
            let ready = pods.iter().filter(|pod| observed::is_ready(pod)).count();
            (ready, state.wanted_copies as usize, "shards".to_owned())
        }
    };
    let message = format!("{have} {which} are ready, and a confirm needs {need}");
    match progress.reason {
        _ if have >= need => (true, "Confirming", message),
        NEEDS_RECOVERY => (false, NEEDS_RECOVERY, progress.message.clone()),
        _ => (false, "TooFewShards", message),
    }
}

/// An Event for each step, and for each new reason.
pub fn event(address: &MulticastAddress, progress: &Progress) -> Option<Event> {
    let mut before = address.status.iter().flat_map(|status| &status.conditions);
    let is_old = before.any(|old| old.type_ == "Ready" && old.reason == progress.reason);
    let note = &progress.message[..progress.message.floor_char_boundary(NOTE_BYTES)];
    (progress.step.is_some() || !is_old).then(|| Event {
        type_: match progress.outlook {
            Outlook::Settled | Outlook::Underway => EventType::Normal,
            Outlook::Stuck => EventType::Warning,
        },
        reason: progress.reason.to_owned(),
        note: Some(note.to_owned()),
        // The recorder folds Events of one reason and action into the first, whatever their notes.
        action: progress
            .step
            .as_ref()
            .map_or_else(|| "Reconcile".to_owned(), |step| format!("{step:?}")),
        secondary: None,
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};
    use topicmesh_resources::merge_patch;

    use super::*;

    /// An address that should have five shards, and whose view has the first `members`.
    fn address(members: u32, copies: u32) -> MulticastAddress {
        let members: Value = (0..members).map(|i| json!({"ordinal": i, "volume": "1"})).collect();
        let view = json!({
            "id": "1", "lineage": "1", "epoch": 1, "follows": "0", "members": members,
            "leader": 0, "copies": copies, "format": 2, "places": 5,
        });
        let membership = json!({"version": "1", "members": members, "active": view});
        let status = json!({"seats": 5, "membership": membership});
        let address = json!({"metadata": {"name": "a"}, "spec": {"shards": 5}, "status": status});
        serde_json::from_value(address).unwrap()
    }

    fn status(address: &MulticastAddress, ready: &[u32]) -> AddressStatus {
        let pod = |i| {
            let ready =
                json!({"type": "Ready", "status": if ready.contains(&i) { "True" } else { "" }});
            let pod =
                json!({"metadata": {"name": format!("a-{i}")}, "status": {"conditions": [ready]}});
            serde_json::from_value(pod).unwrap()
        };
        let pods: Vec<Pod> = (0..5).map(pod).collect();
        let running = |i| (i, observed::Shard { running: true, ..Default::default() });
        let shards = (0..5).map(running).collect();
        let state = State { shards, ..observed::state(address, &pods, &BTreeMap::new()) };
        desired(address, &pods, &state, &state.next())
    }

    #[test]
    fn a_confirm_needs_a_majority_of_the_view_and_its_copies() {
        for (members, copies, ready, expected) in [
            (1, 1, &[0][..], "Confirming"),
            (1, 2, &[0, 1], "TooFewShards"),
            (5, 2, &[0, 1], "TooFewShards"),
            (5, 2, &[0, 1, 4], "Confirming"),
        ] {
            let status = status(&address(members, copies), ready);
            assert_eq!(status.conditions[1].reason, expected, "{members} {copies} {ready:?}");
            assert_eq!((status.copies, status.wanted_copies), (Some(copies), Some(2)));
        }
    }

    #[test]
    fn a_halt_calls_for_recovery_only_while_no_majority_is_ready() {
        let mut address = address(3, 2);
        address.status.as_mut().unwrap().halted.insert("a-2".into(), "recover".into());
        for (ready, expected, halts) in [
            (&[][..], [NEEDS_RECOVERY, NEEDS_RECOVERY], 1),
            (&[0, 1], ["ShardsNotReady", "Confirming"], 1),
            (&[2], ["ShardsNotReady", "TooFewShards"], 0),
        ] {
            let AddressStatus { conditions, halted, .. } = status(&address, ready);
            assert_eq!([&conditions[0].reason, &conditions[1].reason], expected);
            assert_eq!(halted.len(), halts);
        }
    }

    #[test]
    fn the_operators_patch_never_names_the_views() {
        let address = address(3, 2);
        let patch = merge_patch(address.status.as_ref().unwrap(), &status(&address, &[0]));
        assert!(patch.get("conditions").is_some() && patch.get("membership").is_none());
    }
}
