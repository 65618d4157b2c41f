//! Where the processes under `topicmesh up` say which ports the system gave them, and how far
//! they have started.

use std::{collections::BTreeMap, fs, io, path::Path};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Peer, Peers};

const REGISTRY_FILE: &str = "registry.json";
const APPLIED_FILE: &str = "registry.applied.json";

/// A broker's listeners, each as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardAddresses {
    /// Absent when the plain port is turned off.
    pub amqp: Option<String>,
    pub relay: String,
    pub grpc: String,
    pub http: String,
}

#[derive(Serialize, Deserialize)]
struct RegistryAddresses {
    grpc: String,
}

pub fn publish_shard(dir: &Path, ordinal: u32, addresses: &ShardAddresses) -> io::Result<()> {
    let ShardAddresses { amqp, relay, grpc, http } = addresses;
    let addresses = ShardAddresses {
        amqp: amqp.as_deref().map(reachable),
        relay: reachable(relay),
        grpc: reachable(grpc),
        http: reachable(http),
    };
    publish(dir, &shard_file(ordinal), &addresses)
}

/// Where this machine reaches a listener, which may be on all of its addresses.
pub fn reachable(listener: &str) -> String {
    let port = listener.strip_prefix("0.0.0.0:").or(listener.strip_prefix("[::]:"));
    port.map_or(listener.into(), |port| format!("127.0.0.1:{port}"))
}

/// `None` until the shard has published its addresses.
pub fn shard(dir: &Path, ordinal: u32) -> Option<ShardAddresses> {
    read(dir, &shard_file(ordinal))
}

pub fn publish_registry(dir: &Path, grpc: &str) -> io::Result<()> {
    publish(dir, REGISTRY_FILE, &RegistryAddresses { grpc: grpc.to_owned() })
}

/// The subscription service's `host:port`, once it has published it.
pub fn registry(dir: &Path) -> Option<String> {
    read::<RegistryAddresses>(dir, REGISTRY_FILE).map(|addresses| addresses.grpc)
}

/// Says that each of the manifest's subscriptions is in force, or was refused.
pub fn publish_applied(dir: &Path) -> io::Result<()> {
    publish(dir, APPLIED_FILE, &true)
}

pub fn is_applied(dir: &Path) -> bool {
    dir.join(APPLIED_FILE).exists()
}

/// Every shard that has published its addresses.
pub fn shards(dir: &Path) -> BTreeMap<u32, ShardAddresses> {
    let published = |entry: io::Result<fs::DirEntry>| {
        let name = entry.ok()?.file_name();
        let ordinal = name.to_str()?.strip_prefix("shard-")?.strip_suffix(".json")?.parse().ok()?;
        Some((ordinal, shard(dir, ordinal)?))
    };
    fs::read_dir(dir).into_iter().flatten().filter_map(published).collect()
}

pub fn peers(dir: &Path) -> Peers {
    let peer = |(ordinal, ShardAddresses { relay, grpc, .. })| (ordinal, Peer { relay, grpc });
    shards(dir).into_iter().map(peer).collect()
}

/// Replaces `dir/name` by a rename, so that a reader never sees half of it.
pub fn publish(dir: &Path, name: &str, value: &impl Serialize) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let draft = dir.join(format!(".{name}.new"));
    fs::write(&draft, serde_json::to_vec_pretty(value)?)?;
    fs::rename(draft, dir.join(name))
}

fn read<T: DeserializeOwned>(dir: &Path, name: &str) -> Option<T> {
    serde_json::from_slice(&fs::read(dir.join(name)).ok()?).ok()
}

fn shard_file(ordinal: u32) -> String {
    format!("shard-{ordinal}.json")
}
