//! What this replica has seen of the Kubernetes API, arranged by address and queue. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use jiff::Timestamp;
use kube::ResourceExt;
use topicmesh_proto::v1::{AddressRef, Subscription, SubscriptionReport};
use topicmesh_resources::{AddressStatus, SubscriptionStatus};

use super::record::{self, StoredSubscription};
use crate::{
    feed::{Feed, Removal, Shards},
    key::QueueKey,
    merge,
};

#[derive(Default)]
pub struct Index {
    addresses: HashMap<AddressRef, Address>,
    /// The queues whose resources may need a new status.
    pub stale_status: HashSet<(AddressRef, QueueKey)>,
}

#[derive(Default)]
pub struct Address {
    /// Absent when subscriptions name an address that does not exist, or is being deleted.
    pub live: Option<LiveAddress>,
    pub feed: Feed,
    pub queues: BTreeMap<QueueKey, Queue>,
}

#[derive(Clone)]
pub struct LiveAddress {
    pub uid: String,
    pub status: Arc<AddressStatus>,
}

/// Usually one resource. There are two when somebody applies one for a queue that a client has
/// declared, or renames one: the first holds the claim, all add their bindings, and the queue
/// lives until the last has gone.
#[derive(Default)]
pub struct Queue {
    pub resources: Vec<Resource>,
    /// What the leader has said that is not in the status yet.
    pub report: Option<SubscriptionReport>,
    pub figures_written: Option<Instant>,
}

/// The parts of a `DurableSubscription` that the service needs.
pub struct Resource {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub generation: Option<i64>,
    pub created: Option<Timestamp>,
    pub subscription: Subscription,
    /// What is wrong with its spec.
    pub invalidity: Option<String>,
    pub status: SubscriptionStatus,
    /// Deleted, though shards are not told until it is known why.
    pub departing: bool,
}

impl Index {
    pub fn get(&mut self, address: &AddressRef) -> Option<&mut Address> {
        self.addresses.get_mut(address)
    }

    pub fn queue(&mut self, address: &AddressRef, queue: &QueueKey) -> Option<&mut Queue> {
        self.get(address)?.queues.get_mut(queue)
    }

    /// `shards` is absent until the operator has seen the address.
    pub fn put_address(&mut self, key: &AddressRef, live: LiveAddress, shards: Option<Shards>) {
        let address = self.addresses.entry(key.clone()).or_default();
        if address.live.as_ref().is_none_or(|old| old.uid != live.uid) {
            address.feed.start_over();
            self.stale_status.extend(address.queues.keys().map(|q| (key.clone(), q.clone())));
        }
        match shards {
            Some(shards) => address.feed.set_shards(shards),
            None => address.feed.interrupt(),
        }
        address.live = Some(live);
    }

    pub fn remove_address(&mut self, key: &AddressRef) {
        let Some(address) = self.addresses.get_mut(key) else { return };
        address.live = None;
        address.feed.interrupt();
        self.stale_status.extend(address.queues.keys().map(|q| (key.clone(), q.clone())));
        if address.queues.is_empty() {
            self.addresses.remove(key);
        }
    }

    /// After a new list of addresses, which says nothing about those that went in the meantime.
    pub fn retain_addresses(&mut self, listed: &HashSet<AddressRef>) {
        let gone: Vec<_> = self.addresses.keys().filter(|k| !listed.contains(k)).cloned().collect();
        gone.iter().for_each(|key| self.remove_address(key));
    }

    pub fn put_resource(&mut self, stored: &StoredSubscription) {
        let object = &stored.resource;
        let (key, queue_name) = (record::address_of(object), &QueueKey::of_resource(object));
        let resource = Resource {
            name: object.name().to_owned(),
            uid: object.uid().unwrap_or_default(),
            version: object.resource_version().unwrap_or_default(),
            generation: object.metadata.generation,
            created: object.creation_timestamp().map(|time| time.0),
            subscription: record::read(stored),
            invalidity: record::invalidity(stored),
            status: object.status.clone().unwrap_or_default(),
            departing: false,
        };
        let address = self.addresses.entry(key.clone()).or_default();
        let Queue { resources, report, .. } =
            address.queues.entry(queue_name.to_owned()).or_default();
        if !resource.subscription.applied.is_empty()
            && resources.iter().all(|old| old.uid != resource.uid)
        {
            // It says nothing of the new resource's bindings. The leader is about to send another.
            *report = None;
        }
        resources.retain(|old| old.name != resource.name);
        resources.reserve_exact(1);
        resources.push(resource);
        let declared = record::declared_name(&key.name, queue_name);
        resources.sort_by_cached_key(|r| {
            let is_unclaimed = !r.subscription.claimed;
            let is_useless = is_unclaimed && r.subscription.partial;
            (is_unclaimed, is_useless, r.name != declared, r.created, r.name.clone())
        });
        self.publish(&key, queue_name);
    }

    pub fn remove_resource(
        &mut self,
        key: &AddressRef,
        name: &QueueKey,
        uid: &str,
        removal: Removal,
    ) {
        let Some(address) = self.addresses.get_mut(key) else { return };
        let Some(queue) = address.queues.get_mut(name) else { return };
        let Some(position) = queue.resources.iter().position(|r| r.uid == uid) else { return };
        let id = queue.resources.remove(position).subscription.id;
        // Only the loss of the claim ends a queue, and not if another resource carries it on.
        if position == 0 && queue.resources.iter().all(|other| other.subscription.id != id) {
            // The leader mirrors a lost queue again, which writes its claim into the heir.
            address.feed.remove(name, if queue.has_heir(id) { Removal::Lost } else { removal });
        }
        if !queue.resources.is_empty() {
            return self.publish(key, name);
        }
        address.queues.remove(name);
        if address.live.is_none() && address.queues.is_empty() {
            self.addresses.remove(key);
        }
    }

    /// After a new list of resources. Nobody saw why the others went, so they count as lost.
    pub fn retain_resources(&mut self, listed_uids: &BTreeSet<String>) {
        let mut gone = Vec::new();
        for (key, address) in &self.addresses {
            for resource in address.queues.values().flat_map(|queue| &queue.resources) {
                if !resource.departing && !listed_uids.contains(&resource.uid) {
                    let name = QueueKey::of(&resource.subscription);
                    gone.push((key.clone(), name, resource.uid.clone()));
                }
            }
        }
        for (key, name, uid) in gone {
            self.remove_resource(&key, &name, &uid, Removal::Lost);
        }
    }

    fn publish(&mut self, key: &AddressRef, name: &QueueKey) {
        let Some(address) = self.addresses.get_mut(key) else { return };
        if let Some(queue) = address.queues.get(name) {
            address.feed.put(queue.merged());
            self.stale_status.insert((key.clone(), name.to_owned()));
        }
    }
}

impl Queue {
    /// The first resource's queue, with what the others ask for.
    fn merged(&self) -> Subscription {
        let mut merged = self.resources[0].subscription.clone();
        for other in &self.resources[1..] {
            merge::merge(&mut merged, &other.subscription);
            let conflict = self.conflict(other);
            merged.problems.extend(conflict.map(|why| merge::not_in_force(&other.name, &why)));
        }
        merged
    }

    /// Why one of the resources cannot have the flags and arguments that it asks for.
    pub fn conflict(&self, resource: &Resource) -> Option<String> {
        let holder = &self.resources[0];
        merge::conflict(&holder.name, &holder.subscription, &resource.subscription)
    }

    /// Whether a resource that stays has, or can take, the claim of the queue with this id.
    pub fn has_heir(&self, id: u64) -> bool {
        let mut staying = self.resources.iter().filter(|r| !r.departing);
        staying.any(|r| !r.subscription.claimed || r.subscription.id == id)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use topicmesh_resources::Stored;

    use super::*;

    fn key() -> AddressRef {
        AddressRef { namespace: "shop".into(), name: "prices".into() }
    }

    fn orders() -> QueueKey {
        QueueKey::new("/", "orders")
    }

    /// A queue that a client declared with id 7, and then somebody applied with a binding.
    fn declared_then_applied() -> Index {
        let mut index = Index::default();
        let live = LiveAddress { uid: "address".into(), status: Arc::default() };
        index.put_address(&key(), live, Some(Shards::default()));
        let new = Subscription { name: "orders".into(), id: 7, ..Default::default() };
        let mut declared = record::declared(&key(), "address", &new);
        declared.metadata.namespace = Some("shop".into());
        declared.metadata.uid = Some("declared".into());
        index.put_resource(&Stored { resource: declared, unreadable: None });
        let applied = json!({
            "metadata": {"name": "orders", "namespace": "shop", "uid": "applied"},
            "spec": {"address": "prices", "bindings": [{"routingKey": "eu.#"}]},
        });
        index.put_resource(&serde_json::from_value(applied).unwrap());
        index
    }

    #[test]
    fn a_second_resource_adds_its_bindings_and_takes_only_them_away() {
        let mut index = declared_then_applied();
        let queue = index.get(&key()).unwrap().feed.get(&orders()).unwrap();
        assert_eq!((queue.id, queue.bindings[0].exchange.as_str()), (7, "prices"));

        index.remove_resource(&key(), &orders(), "applied", Removal::OnPurpose);
        let queue = index.get(&key()).unwrap().feed.get(&orders()).unwrap();
        assert_eq!((queue.id, queue.bindings.len()), (7, 0));
    }

    #[test]
    fn a_queue_outlives_the_resource_that_held_its_claim_while_another_names_it() {
        let mut index = declared_then_applied();
        let (_, mut changes) = index.get(&key()).unwrap().feed.watch();
        index.remove_resource(&key(), &orders(), "declared", Removal::OnPurpose);
        let event = changes.try_recv().unwrap();
        assert_eq!((&event.missing, &event.deleted), (&vec![7], &vec![]));
        assert_eq!(changes.try_recv().unwrap().changed[0].applied, ["orders"]);
    }

    #[test]
    fn a_new_address_inherits_no_deletions_from_its_namesake() {
        let mut index = declared_then_applied();
        index.queue(&key(), &orders()).unwrap().resources[1].departing = true;
        index.remove_resource(&key(), &orders(), "declared", Removal::OnPurpose);
        assert!(index.get(&key()).unwrap().feed.was_deleted(7));

        index.remove_address(&key());
        let live = LiveAddress { uid: "restored".into(), status: Arc::default() };
        index.put_address(&key(), live, Some(Shards::default()));
        assert!(!index.get(&key()).unwrap().feed.was_deleted(7));
    }

    #[test]
    fn what_vanished_between_two_lists_is_missing_and_not_deleted() {
        let mut index = declared_then_applied();
        let (_, mut changes) = index.get(&key()).unwrap().feed.watch();
        index.retain_resources(&BTreeSet::new());
        let events: Vec<_> = std::iter::from_fn(|| changes.try_recv().ok()).collect();
        assert_eq!(events[0].missing, [7]);
        assert!(events.iter().all(|event| event.deleted.is_empty()));
    }
}
