//! A pod can use only the pull secrets of its own namespace, so the installation's are copied
//! there.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;

use crate::{cluster::Cluster, error::Error};

const COPY_LABEL: &str = "topicmesh.io/copy-of";

/// A Secret of that name that somebody else has made is left as it is, and is used.
pub async fn copy(names: &[String], home: &Cluster, to: &Cluster) -> Result<(), Error> {
    for name in names {
        let (original, there) = tokio::try_join!(home.get::<Secret>(name), to.get::<Secret>(name))?;
        let is_ours = there.is_none_or(|it| it.labels().contains_key(COPY_LABEL));
        if let Some(Secret { type_, data, metadata, .. }) = original.filter(|_| is_ours) {
            let metadata = json!({"name": name, "labels": {COPY_LABEL: metadata.namespace}});
            to.apply::<Secret>(json!({"metadata": metadata, "type": type_, "data": data})).await?;
        }
    }
    Ok(())
}
