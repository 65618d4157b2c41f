//! The subscription service: a compare-and-swap store for an address's views, and the go-between
//! of its queues and their `DurableSubscription`s. `proto/registry.proto` is the contract.
//!
//! On Kubernetes it keeps no state of its own. Under `topicmesh up` it keeps a file.

mod arguments;
mod feed;
mod file;
mod key;
mod kubernetes;
mod merge;
mod metrics;
mod service;
mod store;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::Context;
pub use arguments::{desired_policy, exchange, subscription};
pub use key::QueueKey;
pub use kubernetes::record::declared_name;
pub use topicmesh_net::monitor;
use topicmesh_net::{
    Tls, Token,
    grpc::{self, Credentials},
    run_dir, shutdown_signal,
};
use topicmesh_proto::v1::registry_server::RegistryServer;
use topicmesh_resources::Manifest;

use crate::{
    file::FileStore, kubernetes::KubernetesStore, metrics::Metrics, service::Service, store::Store,
};

/// Runs the subscription service.
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Where to listen for shards.
    #[arg(long, env = "TOPICMESH_GRPC", default_value = "[::]:5674")]
    pub grpc: SocketAddr,
    /// Where to serve probes and metrics.
    #[arg(long, env = "TOPICMESH_HTTP")]
    pub http: Option<SocketAddr>,
    /// A directory with ca.crt, tls.crt and tls.key, for mutual TLS.
    #[arg(long, env = "TOPICMESH_TLS_DIR", required_unless_present = "file")]
    pub tls_dir: Option<PathBuf>,
    /// Keep one address in this file, in place of all addresses in the Kubernetes API.
    #[arg(long, env = "TOPICMESH_FILE", requires_all = ["target_members", "secrets_dir"])]
    pub file: Option<PathBuf>,
    /// How many shards the file's address should have.
    #[arg(long = "seats", env = "TOPICMESH_SEATS", value_name = "COUNT", requires = "file")]
    pub target_members: Option<u32>,
    /// A manifest whose DurableSubscriptions to add to the file.
    #[arg(long, env = "TOPICMESH_APPLY", requires = "file")]
    pub apply: Option<PathBuf>,
    /// A directory with the token that shards must show.
    #[arg(long, env = "TOPICMESH_SECRETS_DIR", requires = "file", conflicts_with = "tls_dir")]
    pub secrets_dir: Option<PathBuf>,
    /// Where to publish the port that the system picked.
    #[arg(long, env = "TOPICMESH_RUN_DIR")]
    pub run_dir: Option<PathBuf>,
}

/// Serves until SIGTERM or SIGINT.
pub async fn run(args: Args) -> anyhow::Result<()> {
    let shutdown = shutdown_signal()?;
    tokio::select! {
        result = open_and_serve(&args) => result,
        // Every answered call is already stored, and shards repeat the others.
        () = shutdown => Ok(()),
    }
}

async fn open_and_serve(args: &Args) -> anyhow::Result<()> {
    let credentials = match (&args.tls_dir, &args.secrets_dir) {
        (Some(dir), _) => Credentials::Tls(Tls::mutual(dir)?),
        (None, Some(dir)) => Credentials::Token(Token::open(dir)?),
        (None, None) => anyhow::bail!("shards must prove who they are; pass --tls-dir"),
    };
    if let Some(path) = &args.file {
        let target_members = args.target_members.context("--file needs --seats")?;
        let load =
            |path: &PathBuf| Manifest::load(path).with_context(|| path.display().to_string());
        let manifest = args.apply.as_ref().map(load).transpose()?;
        let store = FileStore::open(path, target_members, manifest.as_ref())?;
        return serve(args, credentials, store.clone(), keep_file(args, &store)).await;
    }
    let client = kube::Client::try_default().await.context("cannot reach Kubernetes")?;
    let store = KubernetesStore::new(client);
    serve(args, credentials, store.clone(), store.run()).await
}

/// Tells `up` when the manifest is in force, and ends when the file cannot be written.
async fn keep_file(args: &Args, store: &FileStore) -> anyhow::Result<()> {
    tokio::select! {
        () = store.applied() => {}
        error = store.failure() => return Err(error),
    }
    if let Some(dir) = &args.run_dir {
        run_dir::publish_applied(dir)
            .with_context(|| format!("cannot write to {}", dir.display()))?;
    }
    Err(store.failure().await)
}

/// Serves `store` for as long as its `upkeep` runs.
async fn serve(
    args: &Args,
    credentials: Credentials,
    store: impl Store,
    upkeep: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let listener = topicmesh_net::listen(args.grpc)
        .with_context(|| format!("cannot listen on {}", args.grpc))?;
    let address = listener.local_addr()?;
    if let Some(dir) = &args.run_dir {
        run_dir::publish_registry(dir, &address.to_string())
            .with_context(|| format!("cannot write to {}", dir.display()))?;
    }
    tracing::info!(%address, "the subscription service is listening");

    let metrics = Arc::new(Metrics::new(&credentials));
    let service = Service::new(store.clone(), credentials.clone(), metrics.clone());
    let grpc = grpc::server()
        .add_service(RegistryServer::new(service))
        .serve_with_incoming(grpc::incoming(listener, credentials));
    tokio::select! {
        result = grpc => Ok(result?),
        result = upkeep => result,
        result = monitor::serve(args.http, move || store.is_ready(), move || metrics.encode()) => result,
    }
}
