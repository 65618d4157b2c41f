//! Finds an address's shards, ready or not.
//!
//! A shard is dropped only on positive evidence that it is gone. A source that fails, stalls or
//! has not finished answering leaves what is known in place.

mod dns;
mod pods;

use std::{
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

pub use dns::{Resolver, SystemResolver};
pub use pods::{Kubernetes, Periods};
use tokio::sync::watch;
use topicmesh_net::{Peer, Peers, run_dir};
use topicmesh_resources::names::{GRPC_PORT, RELAY_PORT};

const RUN_DIR_PERIOD: Duration = Duration::from_millis(50);

/// Follows the run directory if there is one, and otherwise the Kubernetes cluster that this
/// process runs in. Needs a tokio runtime, and stops once the receiver is dropped.
pub fn start(name: &str, namespace: &str, run_dir: Option<&Path>) -> watch::Receiver<Peers> {
    if let Some(dir) = run_dir {
        let dir = dir.to_owned();
        return spawn(run_dir::peers(&dir), |peers| follow_run_dir(dir, peers));
    }
    // Never a kubeconfig: its cluster would not be the one whose pods we can reach.
    let client = kube::Config::incluster()
        .map_err(anyhow::Error::from)
        .and_then(|config| Ok(kube::Client::try_from(config)?))
        .inspect_err(|error| tracing::warn!("finding peers by DNS alone: {error:#}"));
    let (name, namespace) = (name.to_owned(), namespace.to_owned());
    Kubernetes { client: client.ok(), name, namespace, periods: Periods::default() }
        .start(SystemResolver)
}

async fn follow_run_dir(dir: PathBuf, peers: watch::Sender<Peers>) {
    loop {
        tokio::time::sleep(RUN_DIR_PERIOD).await;
        let found = run_dir::peers(&dir);
        update(&peers, |peers| *peers = found);
    }
}

fn spawn<F>(first: Peers, follow: impl FnOnce(watch::Sender<Peers>) -> F) -> watch::Receiver<Peers>
where
    F: Future<Output = ()> + Send + 'static,
{
    let (sender, receiver) = watch::channel(first);
    let following = follow(sender.clone());
    tokio::spawn(async move {
        tokio::select! {
            () = following => {}
            () = sender.closed() => {}
        }
    });
    receiver
}

/// Wakes receivers only for a real change.
fn update(peers: &watch::Sender<Peers>, change: impl FnOnce(&mut Peers)) {
    peers.send_if_modified(|peers| {
        let before = peers.clone();
        change(peers);
        *peers != before
    });
}

fn pod_at(ip: IpAddr) -> Peer {
    let at = |port| SocketAddr::new(ip, port).to_string();
    Peer { relay: at(RELAY_PORT), grpc: at(GRPC_PORT) }
}
