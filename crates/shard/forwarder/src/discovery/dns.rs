//! The fallback: the names that the headless Service gives each shard.

use std::net::IpAddr;

use tokio::sync::watch;
use topicmesh_net::Peers;
use topicmesh_resources::names;

use super::{pod_at, update};

/// How many ordinals past the highest known one are tried, since a pod that is being replaced has
/// no name for a while.
const LOOK_AHEAD: u32 = 3;

pub trait Resolver: Send + Sync + 'static {
    fn resolve(&self, host: &str) -> impl Future<Output = Option<IpAddr>> + Send;
}

/// The system's resolver, with its own timeouts and the pod's search domains.
pub struct SystemResolver;

impl Resolver for SystemResolver {
    async fn resolve(&self, host: &str) -> Option<IpAddr> {
        Some(tokio::net::lookup_host((host, 0)).await.ok()?.next()?.ip())
    }
}

/// Adds and moves shards, and removes none: a missing name looks the same as a broken resolver.
pub(super) async fn probe(
    name: &str,
    namespace: &str,
    resolver: &impl Resolver,
    peers: &watch::Sender<Peers>,
) {
    let service = names::peers_service(name);
    for ordinal in 0.. {
        let known = peers.borrow().last_key_value().map_or(0, |(highest, _)| highest + 1);
        if ordinal >= known + LOOK_AHEAD {
            break;
        }
        let host = format!("{}.{service}.{namespace}.svc", names::pod(name, ordinal));
        if let Some(ip) = resolver.resolve(&host).await {
            update(peers, |peers| drop(peers.insert(ordinal, pod_at(ip))));
        }
    }
}
