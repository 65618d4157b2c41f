//! Reads and writes objects in one namespace.

use std::{collections::HashMap, sync::Mutex};

use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams,
        Preconditions,
    },
};
use ring::digest::{Context, SHA256};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use topicmesh_resources::names::ADDRESS_LABEL;

use crate::error::Error;

const FIELD_MANAGER: &str = "topicmesh-operator";
const SECRET_VERSION_ANNOTATION: &str = "topicmesh.io/secret-version";

pub trait Kind: Resource<DynamicType = ()> + DeserializeOwned {}

impl<K: Resource<DynamicType = ()> + DeserializeOwned> Kind for K {}

pub type Fingerprint = [u8; 32];

pub struct Cluster {
    client: Client,
    namespace: String,
    /// By object, what was last applied and the version that came of it. While both are unchanged
    /// another apply would change nothing, so a settled address causes no writes.
    applied: Mutex<HashMap<String, Fingerprint>>,
}

impl Cluster {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { client, namespace: namespace.to_owned(), applied: Mutex::default() }
    }

    pub async fn get<K: Kind>(&self, name: &str) -> Result<Option<K>, Error> {
        self.api::<K>().get_opt(name).await?.map(typed).transpose()
    }

    pub async fn list<K: Kind>(&self, labels: &str) -> Result<Vec<K>, Error> {
        let list = self.api::<K>().list(&ListParams::default().labels(labels)).await?;
        list.into_iter().map(typed).collect()
    }

    pub async fn find<K: Kind>(&self, fields: &str) -> Result<Vec<K>, Error> {
        let list = self.api::<K>().list(&ListParams::default().fields(fields)).await?;
        list.into_iter().map(typed).collect()
    }

    pub async fn node(&self, name: &str) -> Result<Option<Node>, Error> {
        Ok(Api::all(self.client.clone()).get_opt(name).await?)
    }

    /// The first of the groups that OpenShift has given the namespace, as in `1000680000/10000`.
    pub async fn assigned_group(&self) -> Result<Option<u32>, Error> {
        let namespace =
            Api::<Namespace>::all(self.client.clone()).get_metadata(&self.namespace).await?;
        let range = |name| namespace.annotations().get(&format!("openshift.io/sa.scc.{name}"));
        let range = range("supplemental-groups").or_else(|| range("uid-range"));
        Ok(range.and_then(|range| range.split(['/', '-']).next()?.parse().ok()))
    }

    /// Makes the object so, by server-side apply. `desired` needs no `apiVersion` or `kind`.
    pub async fn apply<K: Kind>(&self, mut desired: Value) -> Result<K, Error> {
        desired["apiVersion"] = json!(K::api_version(&()));
        desired["kind"] = json!(K::kind(&()));
        typed(self.apply_untyped(&self.api::<K>(), &desired).await?)
    }

    /// Deletes an address's object that is no longer wanted, if there is one.
    pub async fn prune<K: Kind>(&self, name: &str, address: &str) -> Result<(), Error> {
        match self.get::<K>(name).await? {
            Some(object) if belongs_to(object.meta(), address) => {
                self.delete(&object, DeleteParams::default()).await
            }
            _ => Ok(()),
        }
    }

    /// Deletes this very object, and never a successor of the same name.
    pub async fn delete<K: Kind>(&self, object: &K, params: DeleteParams) -> Result<(), Error> {
        let (name, kind) = (object.name_any(), K::kind(&()));
        tracing::info!(%kind, name, "deleting");
        let same =
            Preconditions { uid: object.uid(), ..params.preconditions.clone().unwrap_or_default() };
        self.api::<K>().delete(&name, &params.preconditions(same)).await?;
        Ok(())
    }

    pub async fn merge<K: Kind>(&self, object: &K, patch: Value) -> Result<(), Error> {
        self.api::<K>().patch(&object.name_any(), &params(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    /// Fails with [`Error::Outdated`] if the object has changed since it was read.
    pub async fn merge_status<K: Kind>(&self, object: &K, status: Value) -> Result<(), Error> {
        let version = object.resource_version();
        let patch =
            Patch::Merge(json!({"metadata": {"resourceVersion": version}, "status": status}));
        self.api::<K>().patch_status(&object.name_any(), &params(), &patch).await?;
        Ok(())
    }

    /// The kubelet refreshes a mounted Secret about once a minute, but at once when the pod changes.
    pub async fn refresh_mounts(&self, pods: &[Pod], secret: &ObjectMeta) -> Result<(), Error> {
        let version = secret.resource_version.as_ref();
        let patch = json!({"metadata": {"annotations": {SECRET_VERSION_ANNOTATION: version}}});
        for pod in pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
            if pod.annotations().get(SECRET_VERSION_ANNOTATION) != version {
                self.merge(pod, patch.clone()).await?;
            }
        }
        Ok(())
    }

    fn api<K: Kind>(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, &ApiResource::erase::<K>(&()))
    }

    async fn apply_untyped(
        &self,
        api: &Api<DynamicObject>,
        desired: &Value,
    ) -> Result<DynamicObject, Error> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (kind, name) = (text(&desired["kind"]), text(&desired["metadata"]["name"]));
        let (key, body) = (format!("{kind}/{name}"), desired.to_string());
        let outcome = |live: &DynamicObject| {
            fingerprint(&[body.as_bytes(), live.resource_version().unwrap_or_default().as_bytes()])
        };
        let applied = || self.applied.lock().expect("no panic under the lock");

        if let Some(live) = api.get_opt(&name).await? {
            let address = desired["metadata"]["labels"][ADDRESS_LABEL].as_str();
            if address.is_some_and(|address| !belongs_to(&live.metadata, address)) {
                return Err(Error::NameTaken { kind, name });
            }
            if applied().get(&key) == Some(&outcome(&live)) {
                return Ok(live);
            }
        }
        let live = api.patch(&name, &params().force(), &Patch::Apply(desired)).await?;
        applied().insert(key, outcome(&live));
        Ok(live)
    }
}

pub fn fingerprint(parts: &[&[u8]]) -> Fingerprint {
    let mut digest = Context::new(&SHA256);
    for part in parts {
        digest.update(&part.len().to_le_bytes());
        digest.update(part);
    }
    digest.finish().as_ref().try_into().expect("a digest has 32 bytes")
}

/// Either mark will do, so that the loss of one is repaired like any other drift.
pub fn belongs_to(object: &ObjectMeta, address: &str) -> bool {
    let mut owners = object.owner_references.iter().flatten();
    owners.any(|owner| owner.kind == "MulticastAddress" && owner.name == address)
        || object
            .labels
            .iter()
            .any(|labels| labels.get(ADDRESS_LABEL).is_some_and(|a| a == address))
}

fn params() -> PatchParams {
    PatchParams::apply(FIELD_MANAGER)
}

fn typed<K: Kind>(object: DynamicObject) -> Result<K, Error> {
    Ok(serde_json::from_value(serde_json::to_value(object)?)?)
}
