//! How a subscription is written in a `DurableSubscription`.
//!
//! What the shards decide is in one annotation and not in the status, which could not be written
//! together with a new resource, and which backups leave out.

use kube::{Resource, ResourceExt, api::ObjectMeta};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use topicmesh_proto::v1::{self as proto, AddressRef, Subscription};
use topicmesh_resources::{
    DurableSubscription, Hex, Member, Membership, MulticastAddress, Stored, SubscriptionSpec,
    names::{ADDRESS_LABEL, LAST_APPLIED_ANNOTATION},
};

use crate::{arguments, merge};

pub type StoredSubscription = Stored<DurableSubscription>;

pub const CLAIM_ANNOTATION: &str = "topicmesh.io/claim";
const CLAIM_VERSION: u32 = 1;
/// A message may quote the spec, and has to fit in an Event.
pub const MESSAGE_CHARS: usize = 900;

#[derive(Serialize, Deserialize)]
struct Claim {
    version: u32,
    /// A resource that somebody copied under a new name must not share the original's id.
    resource: String,
    id: Hex,
    epoch: u64,
    home: Option<Member>,
}

pub fn address_of(resource: &DurableSubscription) -> AddressRef {
    AddressRef {
        namespace: resource.namespace().unwrap_or_default(),
        name: resource.spec.address.clone(),
    }
}

pub fn read(stored: &StoredSubscription) -> Subscription {
    let resource = &stored.resource;
    let claim = resource.annotations().get(CLAIM_ANNOTATION);
    let claim = claim.and_then(|text| serde_json::from_str::<Claim>(text).ok());
    let claim =
        claim.filter(|claim| claim.version == CLAIM_VERSION && claim.resource == resource.name());
    let mut subscription = match claim {
        Some(Claim { id, epoch, home, .. }) => Subscription {
            epoch,
            home: home.map(member_to_proto),
            ..arguments::subscription(resource, id.0)
        },
        None => arguments::subscription(resource, hash(&resource.uid().unwrap_or_default()).max(1)),
    };
    if !is_applied(resource) {
        subscription.applied.clear();
    }
    if let Some(why) = invalidity(stored) {
        subscription.problems.push(merge::not_in_force(resource.name(), &why));
        subscription.partial = true;
    }
    subscription
}

/// What is wrong with the spec that the API server did not catch. What a client declared has been
/// checked by a shard.
pub fn invalidity(stored: &StoredSubscription) -> Option<String> {
    let resource = &stored.resource;
    let broken_rule = || is_applied(resource).then(|| resource.validate().err()).flatten();
    let why = stored.unreadable.clone().or_else(|| Some(broken_rule()?.to_string()))?;
    Some(why.chars().take(MESSAGE_CHARS).collect())
}

/// False for a resource from [`declared`], until somebody applies over it or gives it bindings.
fn is_applied(resource: &DurableSubscription) -> bool {
    let mut managers = resource.managed_fields().iter();
    resource.name() != declared_name(&resource.spec.address, resource.queue())
        || !resource.spec.bindings.is_empty()
        || resource.annotations().contains_key(LAST_APPLIED_ANNOTATION)
        || managers.any(|manager| manager.operation.as_deref() == Some("Apply"))
}

/// The value of [`CLAIM_ANNOTATION`].
pub fn claim(resource: &str, subscription: &Subscription) -> String {
    let claim = Claim {
        version: CLAIM_VERSION,
        resource: resource.to_owned(),
        id: Hex(subscription.id),
        epoch: subscription.epoch,
        home: subscription.home.map(member_from_proto),
    };
    serde_json::json!(claim).to_string()
}

/// The resource for a queue that a client declared. It goes when its address does.
pub fn declared(
    address: &AddressRef,
    address_uid: &str,
    new: &Subscription,
) -> DurableSubscription {
    let name = declared_name(&address.name, &new.name);
    let mut owner = MulticastAddress::new(&address.name, Default::default());
    owner.metadata.uid = Some(address_uid.to_owned());
    DurableSubscription {
        metadata: ObjectMeta {
            labels: Some([(ADDRESS_LABEL.to_owned(), address.name.clone())].into()),
            annotations: Some([(CLAIM_ANNOTATION.to_owned(), claim(&name, new))].into()),
            owner_references: Some(owner.owner_ref(&()).into_iter().collect()),
            name: Some(name),
            ..ObjectMeta::default()
        },
        spec: SubscriptionSpec {
            address: address.name.clone(),
            queue: Some(new.name.clone()),
            durable: new.durable,
            auto_delete: new.auto_delete,
            arguments: arguments::to_spec(&new.arguments),
            bindings: Vec::new(),
        },
        status: None,
    }
}

/// The same on every replica, so that the API server lets only one creation of a queue win.
pub fn declared_name(address: &str, queue: &str) -> String {
    let lower = queue.to_ascii_lowercase();
    let words = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut readable = [address].into_iter().chain(words).collect::<Vec<_>>().join("-");
    readable.truncate(100);
    let suffix = hash(&format!("{address}/{queue}")) >> 16;
    format!("{}-{suffix:012x}", readable.trim_end_matches('-'))
}

pub fn members_to_proto(membership: Option<&Membership>) -> proto::Members {
    membership.map_or_else(Default::default, |membership| proto::Members {
        version: membership.version.0,
        members: membership.members.iter().copied().map(member_to_proto).collect(),
    })
}

pub fn members_from_proto(members: &proto::Members) -> Membership {
    Membership {
        version: Hex(members.version),
        members: members.members.iter().copied().map(member_from_proto).collect(),
    }
}

fn member_to_proto(member: Member) -> proto::Member {
    proto::Member { ordinal: member.ordinal, volume: member.volume.0 }
}

fn member_from_proto(member: proto::Member) -> Member {
    Member { ordinal: member.ordinal, volume: Hex(member.volume) }
}

fn hash(text: &str) -> u64 {
    let digest = digest(&SHA256, text.as_bytes());
    u64::from_be_bytes(*digest.as_ref().first_chunk().expect("a digest has 32 bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(queue: &str) -> (Subscription, StoredSubscription) {
        let home = Some(proto::Member { ordinal: 2, volume: u64::MAX });
        let new = Subscription { name: queue.into(), id: 7, epoch: 3, home, ..Default::default() };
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
        assert_eq!((copy.epoch, copy.home), (0, None));
    }
}
