//! The operator: turns each `MulticastAddress` into a StatefulSet and what goes with it.
//!
//! It remembers nothing that matters. Each pass reads the cluster afresh and takes at most one
//! step (`lifecycle`), so it can be killed at any point, and it sets no finalizers, so nothing
//! waits for it once it is uninstalled.

mod cluster;
mod controller;
mod desired;
mod error;
mod installation;
mod leader;
mod lifecycle;
mod metrics;
mod old_defaults;
mod pki;
mod pull_secrets;
mod reconcile;
mod rotation;
mod secrets;
mod status;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use jiff::SignedDuration;
use topicmesh_net::{monitor, shutdown_signal};

use crate::{leader::Election, metrics::Metrics};

/// Runs the Kubernetes operator.
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The image that shards run, unless their address names another.
    #[arg(long, env = "TOPICMESH_IMAGE")]
    pub image: String,
    /// The shards' image pull policy.
    #[arg(
        long,
        env = "TOPICMESH_IMAGE_PULL_POLICY",
        default_value = "IfNotPresent",
        value_parser = ["Always", "IfNotPresent", "Never"]
    )]
    pub image_pull_policy: String,
    /// Secrets in the operator's namespace, which are copied for the shards of addresses that name
    /// none.
    #[arg(long, env = "TOPICMESH_IMAGE_PULL_SECRETS", value_delimiter = ',', value_name = "NAMES")]
    pub image_pull_secrets: Vec<String>,
    /// The namespace of the operator and the subscription service.
    #[arg(long, env = "TOPICMESH_NAMESPACE")]
    pub namespace: String,
    /// This replica's name in the leader election.
    #[arg(long, env = "TOPICMESH_IDENTITY")]
    pub identity: String,
    /// How long issued certificates last. They are renewed when a third of that is left.
    #[arg(
        long,
        env = "TOPICMESH_CERTIFICATE_LIFETIME",
        default_value = "2160h",
        value_parser = |text: &str| time_from(30, text)
    )]
    pub certificate_lifetime: Duration,
    /// How long a new authority is trusted before it signs, and the old one after that.
    #[arg(long, env = "TOPICMESH_AUTHORITY_OVERLAP", default_value = "168h", value_parser = |text: &str| time_from(5, text))]
    pub authority_overlap: Duration,
    /// Where to serve probes and metrics.
    #[arg(long, env = "TOPICMESH_HTTP")]
    pub http: Option<SocketAddr>,
}

/// Runs until SIGTERM or SIGINT, and reconciles whenever this replica is the leader.
pub async fn run(args: Args) -> anyhow::Result<()> {
    let shutdown = shutdown_signal()?;
    let client = kube::Client::try_default().await.context("cannot reach Kubernetes")?;
    let metrics = Arc::new(Metrics::new());
    let election = Arc::new(Election::new(client.clone(), &args.namespace, &args.identity));

    let take_turns = async {
        loop {
            election.acquire().await;
            tracing::info!("this replica is the leader");
            metrics.set_leading(true);
            tokio::select! {
                () = election.hold() => tracing::warn!("the lease is lost; standing by"),
                () = controller::run(client.clone(), args.clone(), metrics.clone()) => {
                    anyhow::bail!("the controller stopped");
                }
            }
            metrics.set_leading(false);
        }
    };
    let (probed, scraped) = (election.clone(), metrics.clone());
    let monitor = monitor::serve(args.http, move || probed.is_in_touch(), move || scraped.encode());
    let result = tokio::select! {
        result = take_turns => result,
        result = monitor => result,
        () = shutdown => Ok(()),
    };
    election.release().await;
    result
}

fn time_from(least_s: u64, text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(least_s)..=Duration::from_hours(365 * 24);
    let lifetime = text.parse::<SignedDuration>().ok().and_then(|time| time.try_into().ok());
    lifetime
        .filter(|lifetime| allowed.contains(lifetime))
        .ok_or_else(|| format!("give a time from {least_s}s to 8760h"))
}
