//! Keeps a `DurableSubscription` for each of the leader's queues, and for no other.
//!
//! The loops end when a write wins or is no longer needed, or else at the service's deadline.

use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use tonic::Status;
use topicmesh_proto::v1::{AddressRef, RemoveRequest, Subscription};
use topicmesh_resources::Stored;

use super::{
    KubernetesStore, claim,
    index::Queue,
    record::{self, StoredSubscription},
    unavailable, views, won,
};
use crate::{key::QueueKey, store};

impl KubernetesStore {
    pub(super) async fn write_mirror(
        &self,
        address: &AddressRef,
        queue: &Subscription,
    ) -> Result<(), Status> {
        let (key, mut is_name_taken) = (&QueueKey::of(queue), false);
        loop {
            let holder = self.holder(address, key, queue.id).await?;
            if self.is_going(address, queue) {
                return Ok(());
            }
            let is_done = match holder {
                Some(resource) => self.claim(address, &resource, queue).await?,
                None if is_name_taken => {
                    return Err(Status::already_exists(format!(
                        "DurableSubscription {} is not valid, or is for another queue; mend or \
                         delete it",
                        record::declared_name(&address.name, key)
                    )));
                }
                None => {
                    let resource = record::declared(address, &self.live(address)?.uid, queue);
                    let api = Api::namespaced(self.0.client.clone(), &address.namespace);
                    is_name_taken =
                        won(api.create(&PostParams::default(), &resource).await)?.is_none();
                    !is_name_taken
                }
            };
            if is_done {
                return Ok(());
            }
        }
    }

    /// The view is checked after the resource is read, and the resource must be unchanged when it
    /// is deleted. So whatever a later leader has mirrored in it is never taken for deleted.
    pub(super) async fn remove_mirror(
        &self,
        address: &AddressRef,
        removal: &RemoveRequest,
    ) -> Result<(), Status> {
        let key = &QueueKey::new(&removal.virtual_host, &removal.name);
        while let Some(resource) = self.holder(address, key, removal.id).await?
            && record::read(&resource).id == removal.id
        {
            store::check_active(&views::read(&self.read_address(address).await?), removal.view)?;
            let unchanged = Preconditions {
                uid: resource.uid(),
                resource_version: resource.resource_version(),
            };
            let params = DeleteParams::default().preconditions(unchanged);
            let api = self.subscriptions(address);
            if won(api.delete(&resource.name_any(), &params).await)?.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// A fresh read of the resource that holds a queue's claim, or would take it.
    async fn holder(
        &self,
        address: &AddressRef,
        queue: &QueueKey,
        queue_id: u64,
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
                resource.spec.address == address.name && QueueKey::of_resource(resource) == *queue
            };
            let Some(resource) = found.filter(names_it) else { continue };
            let Subscription { id, claimed, partial, .. } = record::read(&resource);
            // The queue was made from it. A mirror beside it would keep the queue once it is deleted.
            let is_maker = id == queue_id && claim::read(&resource.resource).is_ok();
            if claimed {
                return Ok(Some(resource));
            } else if !partial || is_maker {
                unclaimed.get_or_insert(resource);
            }
        }
        Ok(unclaimed)
    }

    /// False if another writer came first.
    async fn claim(
        &self,
        address: &AddressRef,
        resource: &StoredSubscription,
        queue: &Subscription,
    ) -> Result<bool, Status> {
        let Some(patch) = record::claiming_patch(resource, queue) else { return Ok(true) };
        let (api, name) = (self.subscriptions(address), resource.name_any());
        Ok(won(api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await)?.is_some())
    }

    /// Whether the queue with this id was deleted, or may turn out to have been.
    fn is_going(&self, key: &AddressRef, queue: &Subscription) -> bool {
        self.index().get(key).is_some_and(|address| {
            let is_departing = |known: &Queue| {
                known.resources.iter().any(|r| r.departing && r.subscription.id == queue.id)
                    && !known.has_heir(queue.id)
            };
            address.feed.was_deleted(queue.id)
                || address.queues.get(&QueueKey::of(queue)).is_some_and(is_departing)
        })
    }
}
