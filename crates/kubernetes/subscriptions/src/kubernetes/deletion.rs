//! Tells a subscription that somebody deleted on purpose from one that went with its address, its
//! namespace or its CRD. Only the first may cost messages. A finalizer would know for certain, but
//! would hang a namespace's deletion once the service is uninstalled.

use std::fmt::Debug;

use k8s_openapi::{
    api::core::v1::Namespace,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, CustomResourceExt, api::ObjectMeta};
use serde::de::DeserializeOwned;
use topicmesh_proto::v1::AddressRef;
use topicmesh_resources::{DurableSubscription, MulticastAddress};

use crate::feed::Removal;

/// Everything whose deletion takes subscriptions along, as read after the subscription went.
pub struct Surroundings {
    address: Option<ObjectMeta>,
    containers: [Option<ObjectMeta>; 3],
}

impl Surroundings {
    pub async fn read(client: &Client, address: &AddressRef) -> kube::Result<Self> {
        let addresses = Api::<MulticastAddress>::namespaced(client.clone(), &address.namespace);
        let namespaces = Api::<Namespace>::all(client.clone());
        let definitions = Api::<CustomResourceDefinition>::all(client.clone());
        let (address, namespace, subscriptions, addresses) = tokio::try_join!(
            metadata(&addresses, &address.name),
            metadata(&namespaces, &address.namespace),
            metadata(&definitions, DurableSubscription::crd_name()),
            metadata(&definitions, MulticastAddress::crd_name()),
        )?;
        Ok(Self { address, containers: [namespace, subscriptions, addresses] })
    }

    /// `address_uid` is the address as it was known when the subscription went.
    pub fn judge(&self, subscription: &ObjectMeta, address_uid: Option<&str>) -> Removal {
        let lives = |object: &&ObjectMeta| object.deletion_timestamp.is_none();
        let Some(address) = self.address.as_ref().filter(lives) else { return Removal::Lost };
        let is_same_address = |uid: &str| address.uid.as_deref() == Some(uid);
        let mut owners = subscription.owner_references.iter().flatten();
        // A container that is younger than what it held was deleted, and made again since.
        let held_it =
            |object: &ObjectMeta| object.creation_timestamp <= subscription.creation_timestamp;
        let on_purpose = address_uid.is_some_and(is_same_address)
            && owners.all(|owner| owner.kind != "MulticastAddress" || is_same_address(&owner.uid))
            && self
                .containers
                .iter()
                .all(|object| object.as_ref().filter(lives).is_some_and(held_it));
        if on_purpose { Removal::OnPurpose } else { Removal::Lost }
    }
}

async fn metadata<K>(api: &Api<K>, name: &str) -> kube::Result<Option<ObjectMeta>>
where
    K: Clone + DeserializeOwned + Debug,
{
    match api.get_metadata(name).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => other.map(|object| Some(object.metadata)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(uid: &str, year: u32) -> ObjectMeta {
        let owner = json!({"apiVersion": "", "kind": "MulticastAddress", "name": "", "uid": "a"});
        let created = format!("{year}-01-01T00:00:00Z");
        let object = json!({"uid": uid, "creationTimestamp": created, "ownerReferences": [owner]});
        serde_json::from_value(object).unwrap()
    }

    fn intact() -> Surroundings {
        let containers = std::array::from_fn(|_| Some(object("", 2020)));
        Surroundings { address: Some(object("a", 2020)), containers }
    }

    #[test]
    fn only_a_deletion_in_intact_surroundings_is_on_purpose() {
        let subscription = object("s", 2021);
        assert_eq!(intact().judge(&subscription, Some("a")), Removal::OnPurpose);
        assert_eq!(intact().judge(&subscription, None), Removal::Lost);

        let deletion_timestamp = object("", 2022).creation_timestamp;
        let terminating = ObjectMeta { deletion_timestamp, ..object("a", 2020) };
        for change in [None, Some(terminating), Some(object("made again", 2022))] {
            for seen in ["a", "made again"] {
                let surroundings = Surroundings { address: change.clone(), ..intact() };
                assert_eq!(surroundings.judge(&subscription, Some(seen)), Removal::Lost);
            }
            for container in 0..3 {
                let mut surroundings = intact();
                surroundings.containers[container] = change.clone();
                assert_eq!(surroundings.judge(&subscription, Some("a")), Removal::Lost);
            }
        }
    }
}
