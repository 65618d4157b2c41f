//! The address's status, and the Events that go with its changes.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::events::{Event, EventType};
use serde_json::{Value, json};
use topicmesh_resources::{AddressStatus, MulticastAddress, condition, names};

use crate::{
    desired,
    lifecycle::{Outlook, Progress, Step, observed},
};

/// The most that an Event can hold.
const NOTE_BYTES: usize = 1024;

pub fn desired(
    address: &MulticastAddress,
    pods: &[Pod],
    progress: &Progress,
    allow_plaintext_ignored: bool,
) -> AddressStatus {
    let before = address.status.clone().unwrap_or_default();
    let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    let ready = count(pods.iter().filter(|pod| observed::is_ready(pod)).count());
    let copies = address.copies_in_force();
    let generation = address.metadata.generation;
    let condition = |kind, holds, why| {
        condition(&before.conditions, kind, holds, why, generation, Timestamp::now())
    };
    let availability = if ready >= copies { "Confirming" } else { "TooFewShards" };
    let need = format!("{ready} shards are in sync, and a confirm needs {copies}");
    let (scheme, host, port) = desired::endpoint(address);
    AddressStatus {
        observed_generation: generation,
        conditions: vec![
            condition("Ready", progress.is_settled(), (progress.reason, &progress.message)),
            condition("Available", ready >= copies, (availability, &need)),
        ],
        endpoint: Some(format!("{scheme}://{host}:{port}")),
        shards: Some(count(pods.len())),
        ready_shards: Some(ready),
        copies: Some(copies),
        allow_plaintext_ignored: Some(allow_plaintext_ignored),
        selector: Some(names::shard_selector(address.name())),
        target_members: match progress.step {
            Some(Step::SetTargetMembers(target_members)) => Some(target_members),
            _ => before.target_members,
        },
        // A shard that has left is stopped before it can take back its last words.
        draining: before.draining.clone().filter(|_| !progress.is_settled()),
        membership: before.membership.clone(),
    }
}

/// A merge patch, in which only a null removes a field.
pub fn patch(status: &AddressStatus) -> Value {
    let mut patch = json!(status);
    patch["draining"] = json!(status.draining);
    patch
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
        action: progress.step.map_or_else(|| "Reconcile".to_owned(), |step| format!("{step:?}")),
        secondary: None,
    })
}
