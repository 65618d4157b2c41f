//! What exists once for all addresses: the authority, and the subscription service's certificate.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::{Pod, Secret};
use serde_json::json;
use topicmesh_resources::names::GRPC_PORT;

use crate::{
    Args,
    cluster::Cluster,
    error::Error,
    pki::{Authority, Usage},
    rotation::Rotation,
    secrets::Data,
};

/// The authority that is wanted. To delete or replace it starts a rotation.
const AUTHORITY_SECRET: &str = "topicmesh-ca";
const ROTATION_SECRET: &str = "topicmesh-ca-in-use";
const REGISTRY_SECRET: &str = "topicmesh-registry-tls";
const REGISTRY_PODS: &str = "app.kubernetes.io/name=topicmesh,app.kubernetes.io/component=registry";

pub fn registry_url(args: &Args) -> String {
    format!("https://{}:{GRPC_PORT}", registry_host(args))
}

/// Returns the authority, and the time until something here must be renewed.
pub async fn reconcile(cluster: &Cluster, args: &Args) -> Result<(Authority, Duration), Error> {
    let now = SystemTime::now();
    let stored = cluster.get::<Secret>(AUTHORITY_SECRET).await?;
    let wanted =
        Authority::keep_or_renew(Data::of(stored).pair("tls"), now).map_err(Error::Secret)?;
    let mut data = Data::default();
    data.set_pair("tls", &wanted.signer);
    apply(cluster, AUTHORITY_SECRET, data).await?;
    let rotation = Rotation::read(&Data::of(cluster.get(ROTATION_SECRET).await?), &wanted.signer);
    let rotation = rotation.advance(wanted.signer, args.authority_overlap, now);
    apply(cluster, ROTATION_SECRET, rotation.to_data().map_err(Error::Secret)?).await?;
    let authority = rotation.authority();

    let stored = Data::of(cluster.get(REGISTRY_SECRET).await?).pair("tls");
    let (pair, renew_in) = authority
        .keep_or_issue(
            stored,
            &[registry_host(args)],
            Usage::Server,
            args.certificate_lifetime,
            now,
        )
        .map_err(Error::Secret)?;
    let mut data = Data::default();
    data.set_pair("tls", &pair);
    data.set("ca.crt", &authority.trusted);
    let secret = apply(cluster, REGISTRY_SECRET, data).await?;
    cluster.refresh_mounts(&cluster.list::<Pod>(REGISTRY_PODS).await?, &secret.metadata).await?;
    Ok((authority, renew_in.min(rotation.next_step_in(args.authority_overlap, now))))
}

fn registry_host(args: &Args) -> String {
    format!("topicmesh-registry.{}.svc", args.namespace)
}

async fn apply(cluster: &Cluster, name: &str, data: Data) -> Result<Secret, Error> {
    let metadata = json!({"name": name, "labels": {"app.kubernetes.io/name": "topicmesh"}});
    cluster.apply(json!({"metadata": metadata, "type": "kubernetes.io/tls", "data": data})).await
}
