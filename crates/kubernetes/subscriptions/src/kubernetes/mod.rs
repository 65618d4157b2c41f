//! The store on Kubernetes: a `DurableSubscription` for each queue, and the members in the
//! address's status.
//!
//! Watches are served from an index of what this replica has seen. Every decision is made on a
//! fresh read and written on condition of its `resourceVersion`, so any number of replicas agree.

mod deletion;
mod index;
mod record;
mod status;
mod watches;

use std::sync::{
    Arc, Mutex, MutexGuard,
    atomic::{AtomicBool, Ordering},
};

use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::json;
use tonic::Status;
use topicmesh_proto::v1::{
    AddressRef, ClaimRequest, Members, ReportRequest, Subscription, WatchEvent,
};
use topicmesh_resources::{Draining, MulticastAddress, Stored};

use self::{
    index::{Index, LiveAddress, Queue},
    record::StoredSubscription,
};
use crate::{
    feed::Changes,
    store::{self, Store},
};

#[derive(Clone)]
pub struct KubernetesStore(Arc<Shared>);

struct Shared {
    client: Client,
    index: Mutex<Index>,
    addresses_listed: AtomicBool,
    subscriptions_listed: AtomicBool,
}

impl KubernetesStore {
    pub fn new(client: Client) -> Self {
        Self(Arc::new(Shared {
            client,
            index: Mutex::default(),
            addresses_listed: AtomicBool::new(false),
            subscriptions_listed: AtomicBool::new(false),
        }))
    }

    /// Keeps the index and the statuses current.
    pub async fn run(&self) -> anyhow::Result<()> {
        tokio::select! {
            () = self.follow_addresses() => {}
            () = self.follow_subscriptions() => {}
            () = self.write_statuses() => {}
        }
        anyhow::bail!("a watch on the Kubernetes API ended")
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.0.index.lock().expect("the index does not panic")
    }

    fn addresses(&self, address: &AddressRef) -> Api<Stored<MulticastAddress>> {
        Api::namespaced(self.0.client.clone(), &address.namespace)
    }

    fn subscriptions(&self, address: &AddressRef) -> Api<StoredSubscription> {
        Api::namespaced(self.0.client.clone(), &address.namespace)
    }

    /// Until both lists are in, the index would pass for an address without subscriptions.
    fn live(&self, key: &AddressRef) -> Result<LiveAddress, Status> {
        if !self.is_ready() {
            return Err(Status::unavailable("waiting for the Kubernetes API"));
        }
        let live = self.index().get(key).and_then(|address| address.live.clone());
        live.filter(|live| live.target_members.is_some()).ok_or_else(|| {
            let AddressRef { namespace, name } = key;
            Status::unavailable(format!("the address {namespace}/{name} is not set up, or is gone"))
        })
    }

    /// A fresh read of the resource that holds a queue's claim.
    async fn holder(
        &self,
        address: &AddressRef,
        queue: &str,
    ) -> Result<Option<StoredSubscription>, Status> {
        self.live(address)?;
        let mut names: Vec<_> = self.index().queue(address, queue).map_or_else(Vec::new, |known| {
            known.resources.iter().map(|resource| resource.name.clone()).collect()
        });
        // The other replica may have created it a moment ago.
        let declared = record::declared_name(&address.name, queue);
        if !names.contains(&declared) {
            names.push(declared);
        }
        let mut unclaimed = None;
        for name in names {
            let found = self.subscriptions(address).get_opt(&name).await.map_err(unavailable)?;
            let names_it = |Stored { resource, .. }: &StoredSubscription| {
                resource.spec.address == address.name && resource.queue() == queue
            };
            let Some(resource) = found.filter(names_it) else { continue };
            let Subscription { epoch, partial, .. } = record::read(&resource);
            if epoch > 0 {
                return Ok(Some(resource));
            } else if !partial {
                unclaimed.get_or_insert(resource);
            }
        }
        Ok(unclaimed)
    }

    /// Writes the claim that `decide` asks for, if any. `None` if another writer came first.
    async fn update(
        &self,
        address: &AddressRef,
        resource: &StoredSubscription,
        decide: impl FnOnce(&Subscription) -> Option<Subscription>,
    ) -> Result<Option<Subscription>, Status> {
        let (name, mut stored) = (resource.name_any(), record::read(resource));
        if let Some(new) = decide(&stored) {
            let patch = Patch::Merge(json!({"metadata": {
                "resourceVersion": resource.resource_version(),
                "annotations": {record::CLAIM_ANNOTATION: record::claim(&name, &new)},
            }}));
            let api = self.subscriptions(address);
            if won(api.patch(&name, &PatchParams::default(), &patch).await)?.is_none() {
                return Ok(None);
            }
            stored = new;
        }
        let mut index = self.index();
        let merged = index.queue(address, &stored.name).map(|queue| queue.merged_into(&stored));
        Ok(Some(merged.unwrap_or(stored)))
    }

    /// Whether the queue with this id was deleted, or may turn out to have been.
    fn is_going(&self, key: &AddressRef, queue: &Subscription) -> bool {
        self.index().get(key).is_some_and(|address| {
            let is_departing = |known: &Queue| {
                known.resources.iter().any(|r| r.departing && r.subscription.id == queue.id)
                    && !known.has_heir(queue.id)
            };
            address.feed.was_deleted(queue.id)
                || address.queues.get(&queue.name).is_some_and(is_departing)
        })
    }
}

// The loops end when a write wins or is no longer needed, or else at the service's deadline.
impl Store for KubernetesStore {
    fn is_ready(&self) -> bool {
        self.0.addresses_listed.load(Ordering::Relaxed)
            && self.0.subscriptions_listed.load(Ordering::Relaxed)
    }

    fn watch(&self, key: &AddressRef) -> Result<(Vec<WatchEvent>, Changes), Status> {
        self.live(key)?;
        let mut index = self.index();
        let address = index.get(key).filter(|address| address.live.is_some());
        Ok(address.ok_or_else(|| Status::unavailable("the address is gone"))?.feed.watch())
    }

    async fn swap_members(
        &self,
        address: &AddressRef,
        expected_version: u64,
        members: Members,
    ) -> Result<Members, Status> {
        let api = self.addresses(address);
        loop {
            self.live(address)?;
            let current = api.get(&address.name).await.map_err(unavailable)?;
            let status = current.resource.status.as_ref();
            let stored = record::members_to_proto(status.and_then(|s| s.membership.as_ref()));
            if stored.version != expected_version {
                return Ok(stored);
            }
            let patch = Patch::Merge(json!({
                "metadata": {"resourceVersion": current.resource_version()},
                "status": {"membership": record::members_from_proto(&members)},
            }));
            if won(api.patch_status(&address.name, &PatchParams::default(), &patch).await)?
                .is_some()
            {
                return Ok(members);
            }
        }
    }

    async fn create(
        &self,
        address: &AddressRef,
        new: Subscription,
    ) -> Result<Option<Subscription>, Status> {
        loop {
            let holder = self.holder(address, &new.name).await?;
            let is_going = self.is_going(address, &new);
            let stored = match holder {
                Some(resource) => {
                    let decide = |old: &_| store::adopted(old, &new).filter(|_| !is_going);
                    self.update(address, &resource, decide).await?
                }
                None if is_going => return Ok(None),
                None => {
                    let resource = record::declared(address, &self.live(address)?.uid, &new);
                    let api = Api::namespaced(self.0.client.clone(), &address.namespace);
                    let created = won(api.create(&PostParams::default(), &resource).await)?;
                    created.map(|resource| record::read(&Stored { resource, unreadable: None }))
                }
            };
            if stored.is_some() {
                return Ok(stored);
            }
        }
    }

    async fn claim(
        &self,
        address: &AddressRef,
        claim: ClaimRequest,
    ) -> Result<Option<Subscription>, Status> {
        while let Some(resource) = self.holder(address, &claim.name).await? {
            let stored = self.update(address, &resource, |old| store::claimed(old, &claim)).await?;
            if stored.is_some() {
                return Ok(stored);
            }
        }
        Ok(None)
    }

    async fn delete(&self, address: &AddressRef, name: String, id: u64) -> Result<(), Status> {
        while let Some(resource) = self.holder(address, &name).await?
            && record::read(&resource).id == id
        {
            let same = Preconditions { uid: resource.uid(), resource_version: None };
            let params = DeleteParams::default().preconditions(same);
            if won(self.subscriptions(address).delete(&resource.name_any(), &params).await)?
                .is_some()
            {
                break;
            }
        }
        Ok(())
    }

    async fn report(&self, address: &AddressRef, report: ReportRequest) -> Result<(), Status> {
        let known = self.live(address)?.draining;
        for figures in report.subscriptions {
            let (mut index, name) = (self.index(), figures.name.clone());
            if let Some(queue) = index.queue(address, &name) {
                queue.report = Some(figures);
                index.stale_status.insert((address.clone(), name));
            }
        }
        let draining = (!report.draining.is_empty()).then(|| Draining {
            ordinal: report.ordinal,
            waiting_for: report.draining.chars().take(500).collect(),
        });
        let is_about_us = known.as_ref().is_some_and(|known| known.ordinal == report.ordinal);
        if draining != known && (draining.is_some() || is_about_us) {
            let patch = Patch::Merge(json!({"status": {"draining": draining}}));
            let api = self.addresses(address);
            won(api.patch_status(&address.name, &PatchParams::default(), &patch).await)?;
        }
        Ok(())
    }
}

/// `None` if the object changed, appeared or went since it was read.
fn won<T>(result: kube::Result<T>) -> Result<Option<T>, Status> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(kube::Error::Api(status)) if status.code == 409 || names_a_missing_object(&status) => {
            Ok(None)
        }
        Err(error) => Err(unavailable(error)),
    }
}

/// As opposed to a missing CRD, which trying again at once would not cure.
fn names_a_missing_object(status: &kube::core::Status) -> bool {
    status.code == 404 && status.details.as_ref().is_some_and(|details| !details.name.is_empty())
}

fn unavailable(error: kube::Error) -> Status {
    match error {
        kube::Error::Api(status) => Status::unavailable(format!("Kubernetes: {}", status.message)),
        other => Status::unavailable(format!("cannot reach Kubernetes: {other}")),
    }
}
