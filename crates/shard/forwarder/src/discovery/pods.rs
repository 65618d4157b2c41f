//! Watches an address's pods, and turns to DNS whenever the watch cannot be trusted.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    runtime::watcher::{self, Event, watcher},
};
use tokio::{sync::watch, time::sleep};
use topicmesh_net::{Peer, Peers};
use topicmesh_resources::names;

use super::{Resolver, dns, pod_at, spawn, update};

pub struct Kubernetes {
    /// Without one, only DNS is used.
    pub client: Option<Client>,
    pub name: String,
    pub namespace: String,
    pub periods: Periods,
}

#[derive(Debug, Clone, Copy)]
pub struct Periods {
    /// A stalled watch looks like a quiet one, so each is replaced after this long.
    pub relist: Duration,
    /// The pause after a failed watch, and before each round of DNS look-ups.
    pub retry: Duration,
}

impl Default for Periods {
    fn default() -> Self {
        Self { relist: Duration::from_secs(30), retry: Duration::from_secs(1) }
    }
}

impl Kubernetes {
    pub fn start(self, resolver: impl Resolver) -> watch::Receiver<Peers> {
        spawn(Peers::new(), |peers| async move {
            let trusted = watch::Sender::new(false);
            tokio::join!(self.follow_api(&peers, &trusted), async {
                let mut trusted = trusted.subscribe();
                loop {
                    // Neither wait can fail, since the sender outlives this loop.
                    let _ = trusted.wait_for(|trusted| !trusted).await;
                    tokio::select! {
                        biased;
                        _ = trusted.wait_for(|trusted| *trusted) => {}
                        () = self.follow_dns(&resolver, &peers) => {}
                    }
                }
            });
        })
    }

    async fn follow_dns(&self, resolver: &impl Resolver, peers: &watch::Sender<Peers>) {
        loop {
            sleep(self.periods.retry).await;
            dns::probe(&self.name, &self.namespace, resolver, peers).await;
        }
    }

    async fn follow_api(&self, peers: &watch::Sender<Peers>, trusted: &watch::Sender<bool>) {
        let Some(client) = &self.client else { return };
        let pods = Api::namespaced(client.clone(), &self.namespace);
        let mut warned = false;
        loop {
            let watch = self.watch(pods.clone(), peers, trusted);
            let ended = tokio::time::timeout(self.periods.relist, watch).await;
            let was_trusted = trusted.send_replace(false);
            let problem = match ended {
                Ok(error) => error.to_string(),
                Err(_) if was_trusted => continue,
                Err(_) => "the API server did not list them".to_owned(),
            };
            if was_trusted || !warned {
                tracing::warn!("cannot watch the pods, so using DNS meanwhile: {problem}");
                warned = true;
            }
            sleep(self.periods.retry).await;
        }
    }

    async fn watch(
        &self,
        pods: Api<Pod>,
        peers: &watch::Sender<Peers>,
        trusted: &watch::Sender<bool>,
    ) -> watcher::Error {
        let config = watcher::Config::default().labels(&names::shard_selector(&self.name));
        let mut events = pin!(watcher(pods, config));
        let mut listed = Peers::new();
        loop {
            match events.next().await.expect("a watcher never ends") {
                Err(error) => return error,
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(pod)) => listed.extend(self.shard(&pod)),
                Ok(Event::InitDone) => {
                    // This process runs in one of the pods, so an empty list is out of date.
                    if !listed.is_empty() {
                        update(peers, |peers| peers.clone_from(&listed));
                        trusted.send_replace(true);
                    }
                }
                Ok(Event::Apply(pod)) => update(peers, |peers| peers.extend(self.shard(&pod))),
                Ok(Event::Delete(pod)) => {
                    let gone = self.ordinal(&pod);
                    update(peers, |peers| peers.retain(|ordinal, _| Some(*ordinal) != gone));
                }
            }
        }
    }

    fn shard(&self, pod: &Pod) -> Option<(u32, Peer)> {
        let ip = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
        Some((self.ordinal(pod)?, pod_at(ip)))
    }

    fn ordinal(&self, pod: &Pod) -> Option<u32> {
        names::ordinal_of_shard(&self.name, &pod.metadata)
    }
}
