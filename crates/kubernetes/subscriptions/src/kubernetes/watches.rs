//! Follows addresses and subscriptions in the Kubernetes API, into the index.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    fmt::Debug,
    pin::pin,
    sync::atomic::Ordering,
    time::Duration,
};

use futures::{Stream, StreamExt};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::ObjectMeta,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout};
use topicmesh_proto::v1::{AddressRef, Subscription};
use topicmesh_resources::{
    DurableSubscription, MulticastAddress, Stored, names::RECOVER_ANNOTATION,
};

use super::{
    KubernetesStore,
    deletion::Surroundings,
    index::LiveAddress,
    record::{self, StoredSubscription},
    views,
};
use crate::{
    arguments,
    feed::{Removal, Shards},
    key::QueueKey,
};

/// `kubectl delete -f` may reach a subscription just before its address, and a rename may delete
/// the old resource just before it applies the new one. Neither is a reason to drop messages.
const DELETION_GRACE: Duration = Duration::from_secs(5);
const JUDGING_DEADLINE: Duration = Duration::from_secs(5);
/// Also how long a watch can stall without being noticed.
const WATCH_SECONDS: u32 = 30;

/// A subscription that was deleted, for a reason that is yet to be judged.
struct Departure {
    address: AddressRef,
    address_uid: Option<String>,
    queue: QueueKey,
    id: u64,
    metadata: ObjectMeta,
    due: Instant,
}

impl KubernetesStore {
    pub(super) async fn follow_addresses(&self) {
        let mut events = pin!(events::<Stored<MulticastAddress>>(&self.0.client));
        let mut listed = HashSet::new();
        while let Some(event) = events.next().await {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(address) => drop(listed.insert(self.put_address(address))),
                Event::InitDone => {
                    self.index().retain_addresses(&std::mem::take(&mut listed));
                    self.0.addresses_listed.store(true, Ordering::Relaxed);
                }
                Event::Apply(address) => drop(self.put_address(address)),
                Event::Delete(address) => self.index().remove_address(&key(&address)),
            }
        }
    }

    pub(super) async fn follow_subscriptions(&self) {
        let mut events = pin!(events::<StoredSubscription>(&self.0.client));
        let mut listed = BTreeSet::new();
        let mut departures = VecDeque::<Departure>::new();
        loop {
            let due = departures.front().map(|departure| departure.due);
            let event = tokio::select! {
                Some(event) = events.next() => event,
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                    let count = departures.partition_point(|d| d.due <= Instant::now());
                    self.judge(departures.drain(..count).collect()).await;
                    continue;
                }
                else => return,
            };
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(resource) => {
                    listed.extend(resource.uid());
                    self.put_resource(&resource, &mut departures).await;
                }
                Event::InitDone => {
                    self.index().retain_resources(&std::mem::take(&mut listed));
                    self.0.subscriptions_listed.store(true, Ordering::Relaxed);
                }
                Event::Apply(resource) => self.put_resource(&resource, &mut departures).await,
                Event::Delete(stored) => departures.extend(self.depart(stored.resource)),
            }
        }
    }

    fn put_address(&self, address: Stored<MulticastAddress>) -> AddressRef {
        let key = key(&address);
        let Stored { resource: address, unreadable } = address;
        if address.metadata.deletion_timestamp.is_some() {
            self.index().remove_address(&key);
        } else {
            let status = address.status.clone().unwrap_or_default();
            let shards = status.target_members.map(|target_members| Shards {
                target_members,
                views: views::read(&address),
                parked: views::is_parked(&address),
                recover: address.annotations().get(RECOVER_ANNOTATION).cloned().unwrap_or_default(),
            });
            let live =
                LiveAddress { uid: address.uid().unwrap_or_default(), status: status.into() };
            let mut index = self.index();
            index.put_address(&key, live, shards);
            // What was left out of the spec must not pass for taken out of it.
            if let Some(known) = index.get(&key).filter(|_| unreadable.is_none()) {
                known.feed.set_definitions(arguments::definitions(&address));
            }
        }
        key
    }

    /// Shards must hear how a queue ended before they hear of its successor.
    async fn put_resource(&self, new: &StoredSubscription, departures: &mut VecDeque<Departure>) {
        let (address, queue) =
            (record::address_of(&new.resource), &QueueKey::of_resource(&new.resource));
        let is_known = self.index().queue(&address, queue).is_some_and(|known| {
            known.resources.iter().any(|known| Some(&known.uid) == new.meta().uid.as_ref())
        });
        let is_predecessor = |old: &Departure| old.queue == *queue && old.address == address;
        if is_known || !departures.iter().any(is_predecessor) {
            return self.index().put_resource(new);
        }
        let (before, others) = departures.drain(..).partition::<Vec<_>, _>(is_predecessor);
        *departures = others.into();
        let Subscription { id, claimed, .. } = record::read(new);
        // To delete a resource and apply it again is how a queue gets other arguments.
        let is_rename = !claimed && before.iter().all(|old| old.metadata.name != new.meta().name);
        // If it has the old id, it was restored as it was.
        let (continued, ended) =
            before.into_iter().partition::<Vec<_>, _>(|old| is_rename || old.id == id);
        self.judge(ended).await;
        self.index().put_resource(new);
        continued.iter().for_each(|old| self.remove(old, Removal::Lost));
    }

    fn depart(&self, resource: DurableSubscription) -> Option<Departure> {
        let key = record::address_of(&resource);
        let mut index = self.index();
        let address = index.get(&key)?;
        let resources = &mut address.queues.get_mut(&QueueKey::of_resource(&resource))?.resources;
        let known =
            resources.iter_mut().find(|r| Some(&r.uid) == resource.metadata.uid.as_ref())?;
        known.departing = true;
        Some(Departure {
            address: key,
            address_uid: address.live.as_ref().map(|live| live.uid.clone()),
            queue: QueueKey::of_resource(&resource),
            id: known.subscription.id,
            metadata: ObjectMeta { managed_fields: None, annotations: None, ..resource.metadata },
            due: Instant::now() + DELETION_GRACE,
        })
    }

    /// In doubt, a subscription counts as lost, and the shards bring it back.
    async fn judge(&self, departures: Vec<Departure>) {
        let mut known = HashMap::new();
        for departure in &departures {
            let address = &departure.address;
            if departure.address_uid.is_some() && !known.contains_key(address) {
                let read = timeout(JUDGING_DEADLINE, Surroundings::read(&self.0.client, address));
                let read = async { anyhow::Ok(read.await??) }.await.inspect_err(|error| {
                    tracing::warn!(%error, "cannot tell why subscriptions went; keeping their queues");
                });
                known.insert(address, read.ok());
            }
            let removal =
                known.get(address).and_then(Option::as_ref).map_or(Removal::Lost, |now| {
                    now.judge(&departure.metadata, departure.address_uid.as_deref())
                });
            self.remove(departure, removal);
        }
    }

    fn remove(&self, departure: &Departure, removal: Removal) {
        let Departure { address, queue, metadata, .. } = departure;
        let (namespace, name) = (&address.namespace, &address.name);
        tracing::debug!(
            namespace,
            address = name,
            queue = queue.name,
            ?removal,
            "a subscription went"
        );
        let uid = metadata.uid.as_deref().unwrap_or_default();
        self.index().remove_resource(address, queue, uid, removal);
    }
}

fn key(address: &Stored<MulticastAddress>) -> AddressRef {
    AddressRef { namespace: address.namespace().unwrap_or_default(), name: address.name_any() }
}

fn events<K>(client: &Client) -> impl Stream<Item = Event<K>> + use<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(250);
    watcher::watcher(Api::all(client.clone()), config).default_backoff().filter_map(|event| async {
        event
            .inspect_err(|error| tracing::warn!(%error, kind = %K::kind(&()), "a watch failed"))
            .ok()
    })
}
