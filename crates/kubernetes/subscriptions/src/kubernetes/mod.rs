//! The store on Kubernetes: the views in the address's status, and a `DurableSubscription` for
//! each queue.
//!
//! Watches are served from an index of what this replica has seen. Every decision is made on a
//! fresh read and written on condition of its `resourceVersion`, so any number of replicas agree.

mod claim;
mod deletion;
mod index;
mod mirrors;
pub(crate) mod record;
mod remarks;
mod status;
mod views;
mod watches;

use std::{
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use ring::digest::{SHA256, digest};
use tonic::Status;
use topicmesh_proto::v1::{
    AddressRef, RemoveRequest, ReportRequest, Subscription, Views, WatchEvent,
};
use topicmesh_resources::{MulticastAddress, Stored};

use self::{
    index::{Index, LiveAddress},
    record::StoredSubscription,
};
use crate::{feed::Changes, key::QueueKey, store::Store};

/// For a write that no call waits for.
const WRITE_DEADLINE: Duration = Duration::from_secs(5);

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
        live.filter(|live| live.status.target_members.is_some()).ok_or_else(|| not_set_up(key))
    }

    async fn patch_address_status(
        &self,
        key: &AddressRef,
        patch: serde_json::Value,
    ) -> kube::Result<MulticastAddress> {
        let (api, patch) = (self.addresses(key), Patch::Merge(patch));
        Ok(api.patch_status(&key.name, &PatchParams::default(), &patch).await?.resource)
    }
}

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

    /// In the background, since a watch must not wait for the Kubernetes API.
    fn note_release(&self, address: &AddressRef, is_old: bool) {
        let (store, address) = (self.clone(), address.clone());
        tokio::spawn(tokio::time::timeout(WRITE_DEADLINE, async move {
            let written = store.remark(&address, |status| remarks::take_release(status, is_old));
            if let Err(error) = written.await {
                tracing::debug!(error = error.message(), "cannot note a shard's release");
            }
        }));
    }

    async fn swap_views(&self, address: &AddressRef, views: Views) -> Result<Views, Status> {
        // This ends when a write wins or is no longer needed, or else at the service's deadline.
        loop {
            if let Some(stored) = self.try_swap(address, &views).await? {
                return Ok(stored);
            }
        }
    }

    async fn mirror(&self, address: &AddressRef, queue: Subscription) -> Result<(), Status> {
        self.write_mirror(address, &queue).await
    }

    async fn remove(&self, address: &AddressRef, removal: RemoveRequest) -> Result<(), Status> {
        self.remove_mirror(address, &removal).await
    }

    async fn report(&self, address: &AddressRef, mut report: ReportRequest) -> Result<(), Status> {
        self.live(address)?;
        for figures in std::mem::take(&mut report.subscriptions) {
            let (mut index, name) =
                (self.index(), QueueKey::new(&figures.virtual_host, &figures.name));
            if let Some(queue) = index.queue(address, &name) {
                queue.report = Some(figures);
                index.stale_status.insert((address.clone(), name));
            }
        }
        self.remark(address, |status| remarks::take_report(status, &address.name, &report)).await
    }
}

/// The same on every replica and in every release.
fn hash(text: &str) -> u64 {
    let digest = digest(&SHA256, text.as_bytes());
    u64::from_be_bytes(*digest.as_ref().first_chunk().expect("a digest has 32 bytes"))
}

fn not_set_up(AddressRef { namespace, name }: &AddressRef) -> Status {
    Status::unavailable(format!("the address {namespace}/{name} is not set up, or is gone"))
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
