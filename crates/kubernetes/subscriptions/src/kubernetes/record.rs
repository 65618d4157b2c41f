//! How a subscription is written in a `DurableSubscription`.

use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};
use topicmesh_proto::v1::{AddressRef, Subscription};
use topicmesh_resources::{
    DurableSubscription, MulticastAddress, Stored, SubscriptionSpec, merge_patch,
    names::{ADDRESS_LABEL, LAST_APPLIED_ANNOTATION},
};

use super::{claim, hash};
use crate::{arguments, key::QueueKey, merge};

pub type StoredSubscription = Stored<DurableSubscription>;

/// A message may quote the spec, and has to fit in an Event.
pub const MESSAGE_CHARS: usize = 900;

/// A mirror is in no Git repository, and to delete it is to delete its queue's messages.
const NEVER_PRUNED: [(&str, &str); 3] = [
    ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

pub fn address_of(resource: &DurableSubscription) -> AddressRef {
    AddressRef {
        namespace: resource.namespace().unwrap_or_default(),
        name: resource.spec.address.clone(),
    }
}

pub fn read(stored: &StoredSubscription) -> Subscription {
    let resource = &stored.resource;
    let claim = claim::read(resource).ok().flatten();
    let id = claim.unwrap_or_else(|| hash(&resource.uid().unwrap_or_default()).max(1));
    let mut subscription =
        Subscription { claimed: claim.is_some(), ..arguments::subscription(resource, id) };
    if !is_applied(resource) {
        subscription.applied.clear();
    }
    if let Some(why) = invalidity(stored) {
        subscription.problems.push(merge::not_in_force(resource.name(), &why));
        subscription.partial = true;
    }
    subscription
}

/// What is wrong with the resource that the API server did not catch. What a client declared has
/// been checked by a shard.
pub fn invalidity(stored: &StoredSubscription) -> Option<String> {
    let resource = &stored.resource;
    let broken_rule = || is_applied(resource).then(|| resource.validate().err()).flatten();
    let unreadable = stored.unreadable.clone().or_else(|| claim::read(resource).err());
    let why = unreadable.or_else(|| Some(broken_rule()?.to_string()))?;
    Some(why.chars().take(MESSAGE_CHARS).collect())
}

/// False for a resource from [`declared`], until somebody applies over it or gives it bindings.
fn is_applied(resource: &DurableSubscription) -> bool {
    let mut managers = resource.managed_fields().iter();
    resource.name() != declared_name(&resource.spec.address, &QueueKey::of_resource(resource))
        || !resource.spec.bindings.is_empty()
        || resource.annotations().contains_key(LAST_APPLIED_ANNOTATION)
        || managers.any(|manager| manager.operation.as_deref() == Some("Apply"))
}

/// The merge patch that makes the resource stand for `queue`, unless it does already.
pub fn claiming_patch(stored: &StoredSubscription, queue: &Subscription) -> Option<Value> {
    let resource = &stored.resource;
    if claim::read(resource) == Ok(Some(queue.id)) {
        return None;
    }
    let mut patch = json!({"metadata": {
        "resourceVersion": resource.resource_version(),
        "annotations": {claim::ANNOTATION: claim::text(resource.name(), queue.id)},
    }});
    if !is_applied(resource) {
        // It mirrored an earlier queue of this name, which may have had other arguments.
        patch["spec"] = merge_patch(&resource.spec, &spec(&resource.spec.address, queue));
    }
    Some(patch)
}

/// The resource for a queue that a client declared. It goes when its address does.
pub fn declared(
    address: &AddressRef,
    address_uid: &str,
    new: &Subscription,
) -> DurableSubscription {
    let name = declared_name(&address.name, &QueueKey::of(new));
    let mut owner = MulticastAddress::new(&address.name, Default::default());
    owner.metadata.uid = Some(address_uid.to_owned());
    let annotations = NEVER_PRUNED.into_iter().map(|(name, value)| (name.into(), value.into()));
    DurableSubscription {
        metadata: ObjectMeta {
            labels: Some([(ADDRESS_LABEL.to_owned(), address.name.clone())].into()),
            annotations: Some(
                annotations
                    .chain([(claim::ANNOTATION.to_owned(), claim::text(&name, new.id))])
                    .collect(),
            ),
            owner_references: Some(owner.owner_ref(&()).into_iter().collect()),
            name: Some(name),
            ..ObjectMeta::default()
        },
        spec: spec(&address.name, new),
        status: None,
    }
}

fn spec(address: &str, queue: &Subscription) -> SubscriptionSpec {
    SubscriptionSpec {
        address: address.to_owned(),
        virtual_host: Some(queue.virtual_host.clone()).filter(|name| !name.is_empty()),
        queue: Some(queue.name.clone()),
        durable: queue.durable,
        auto_delete: queue.auto_delete,
        arguments: arguments::to_spec(&queue.arguments),
        bindings: Vec::new(),
    }
}

/// The same on every replica, so that the API server lets only one creation of a queue win.
pub fn declared_name(address: &str, queue: &QueueKey) -> String {
    let QueueKey { virtual_host, name } = queue;
    let lower = format!("{virtual_host} {name}").to_ascii_lowercase();
    let words = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut readable = [address].into_iter().chain(words).collect::<Vec<_>>().join("-");
    readable.truncate(100);
    // An address's name has no colon, so no two keys give one text.
    let scope = if virtual_host.is_empty() {
        String::new()
    } else {
        format!(":{}:{virtual_host}", virtual_host.len())
    };
    let suffix = hash(&format!("{address}{scope}/{name}")) >> 16;
    format!("{}-{suffix:012x}", readable.trim_end_matches('-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(queue: &str) -> (Subscription, StoredSubscription) {
        let new = Subscription { name: queue.into(), id: 7, claimed: true, ..Default::default() };
        let address = AddressRef { namespace: "shop".into(), name: "prices".into() };
        let resource = declared(&address, "uid", &new);
        (new, Stored { resource, unreadable: None })
    }

    #[test]
    fn any_queue_name_gets_a_valid_resource_of_its_own() {
        let long = "a-".repeat(127);
        let queues = ["orders", "Orders", "orders.", "../x", "日本語", "\0", &long];
        let mut names = std::collections::BTreeSet::new();
        for queue in queues {
            let (new, stored) = stored(queue);
            stored.resource.validate().unwrap();
            assert_eq!(read(&stored), new);
            assert!(names.insert(stored.name_any()));
        }
    }

    #[test]
    fn a_copied_resource_does_not_inherit_the_claim() {
        let (new, mut stored) = stored("orders");
        stored.resource.metadata.name = Some("copy".into());
        let copy = read(&stored);
        assert_ne!(copy.id, new.id);
        assert!(!copy.claimed);
    }

    #[test]
    fn a_claim_of_version_1_counts_and_an_unknown_one_is_a_problem() {
        let (new, mut stored) = stored("orders");
        let mut read_with = |version: u32| {
            let (resource, home) = (stored.name_any(), json!({"ordinal": 2, "volume": "ff"}));
            let claim = json!({"version": version, "resource": resource, "id": "7", "epoch": 3, "home": home});
            stored.annotations_mut().insert(claim::ANNOTATION.into(), claim.to_string());
            read(&stored)
        };
        assert_eq!(read_with(1), new);
        let newer = read_with(3);
        assert!(newer.partial && !newer.claimed && newer.id != new.id);
        assert!(newer.problems[0].contains("is not a claim of version 1 or 2"));
    }

    #[test]
    fn a_later_queue_of_the_same_name_changes_a_mirrors_spec_and_never_an_applied_one() {
        let (old, mut stored) = stored("orders");
        assert_eq!(claiming_patch(&stored, &old), None);

        stored.resource.spec.arguments.insert("x-message-ttl".into(), json!(5));
        let new = Subscription { id: 8, durable: true, ..old };
        let patch = claiming_patch(&stored, &new).unwrap();
        assert_eq!(patch["spec"], json!({"durable": true, "arguments": null}));

        stored.annotations_mut().insert(LAST_APPLIED_ANNOTATION.into(), "{}".into());
        assert_eq!(claiming_patch(&stored, &new).unwrap().get("spec"), None);
    }
}
