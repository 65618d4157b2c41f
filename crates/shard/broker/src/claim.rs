//! Which PersistentVolumeClaim the volume came by.
//!
//! A volume that is restored from a snapshot looks like the member that it once was, but lacks what
//! that member has promised since. Only its claim's UID, which is new, gives it away.

use std::{
    fs::{self, File},
    io,
    path::Path,
    time::Duration,
};

use anyhow::Context;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Api, Client, Config};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use topicmesh_net::run_dir;

use crate::Args;

const FILE: &str = "claim.json";
const VERSION: u32 = 1;
const DEADLINE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(500);

/// A pod keeps its claim for life, so this lets a container restart while the API is down.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Note {
    version: u32,
    pod_uid: String,
    claim: u64,
}

/// The engine's `Config::claim`, which is 0 outside Kubernetes. It waits for the API if it must.
pub async fn identify(args: &Args) -> u64 {
    let (Some(name), Some(pod_uid)) = (&args.claim, &args.pod_uid) else { return 0 };
    let namespace = args.address.namespace_or_default();
    recall_or_ask(&args.data_dir, pod_uid, || read_uid(namespace, name)).await
}

async fn recall_or_ask<F: Future<Output = anyhow::Result<String>>>(
    dir: &Path,
    pod_uid: &str,
    mut ask: impl FnMut() -> F,
) -> u64 {
    // A note that cannot be read only costs a call.
    let note = fs::read(dir.join(FILE)).ok().and_then(|json| serde_json::from_slice(&json).ok());
    if let Some(Note { version: VERSION, pod_uid: noted, claim }) = note
        && noted == pod_uid
    {
        return claim;
    }
    let mut last_problem = String::new();
    let claim = loop {
        match ask().await.map_err(|error| format!("{error:#}")) {
            Ok(uid) => break hash(&uid),
            Err(problem) if problem == last_problem => {}
            Err(problem) => {
                tracing::warn!(problem, "cannot start before the volume's claim is read; retrying");
                last_problem = problem;
            }
        }
        sleep(RETRY).await;
    };
    if let Err(error) = keep(dir, &Note { version: VERSION, pod_uid: pod_uid.to_owned(), claim }) {
        tracing::warn!(%error, "cannot write {FILE}, so a restart will need the Kubernetes API");
    }
    claim
}

async fn read_uid(namespace: &str, name: &str) -> anyhow::Result<String> {
    // Never a kubeconfig: its cluster need not be the one that this pod runs in.
    let client = Client::try_from(Config::incluster()?)?;
    let claims = Api::<PersistentVolumeClaim>::namespaced(client, namespace);
    let claim = timeout(DEADLINE, claims.get_metadata(name)).await;
    claim.context("the Kubernetes API does not answer")??.metadata.uid.context("it has no UID")
}

/// Volumes store it, so it must never change. It is never 0.
fn hash(uid: &str) -> u64 {
    let digest = digest(&SHA256, uid.as_bytes());
    u64::from_be_bytes(*digest.as_ref().first_chunk().expect("a digest has 32 bytes")).max(1)
}

/// It is synced, since a pod also outlives its node's loss of power.
fn keep(dir: &Path, note: &Note) -> io::Result<()> {
    run_dir::publish(dir, FILE, note)?;
    File::open(dir.join(FILE))?.sync_all()?;
    File::open(dir)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use anyhow::anyhow;

    use super::*;

    /// The API gives these answers in turn, and must be asked for each.
    async fn start(dir: &Path, pod_uid: &str, answers: &[Option<&str>]) -> u64 {
        let mut answers = answers.iter();
        let ask = || {
            let answer = answers.next().expect("the API is not asked again");
            ready(answer.map(str::to_owned).ok_or_else(|| anyhow!("the API is down")))
        };
        let claim = recall_or_ask(dir, pod_uid, ask).await;
        assert_eq!(answers.len(), 0);
        claim
    }

    #[tokio::test]
    async fn only_a_new_pod_or_a_damaged_note_needs_the_api() {
        let volume = tempfile::tempdir().unwrap();
        let dir = volume.path();
        let first = start(dir, "pod-1", &[None, Some("abc")]).await;
        assert_eq!(first, 0xba78_16bf_8f01_cfea);
        assert_eq!(start(dir, "pod-1", &[]).await, first);
        assert_eq!(start(dir, "pod-2", &[Some("abc")]).await, first);

        let restored = start(dir, "pod-3", &[Some("restored")]).await;
        assert_ne!(restored, first);
        fs::write(dir.join(FILE), "{").unwrap();
        assert_eq!(start(dir, "pod-3", &[Some("restored")]).await, restored);
    }
}
