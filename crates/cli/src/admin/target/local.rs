//! An address that `topicmesh up` runs.

use std::{fs, io, path::Path, sync::Arc};

use anyhow::{Context, bail, ensure};
use tokio::net::TcpStream;
use topicmesh_admin::{Connector, Io};

use super::{Found, Login, Shard};
use crate::up::{self, CLUSTER_FILE, Cluster, GUEST};

pub fn find(dir: &Path, name: Option<&str>, login: Option<Login>) -> anyhow::Result<Found> {
    let (path, shown) = (dir.join(CLUSTER_FILE), dir.display());
    let remedy = format!("start it with `topicmesh up FILE --data-dir {shown}`");
    let cluster: Cluster = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("no address is ready in {shown}; {remedy}, or correct --data-dir")
        }
        read => read
            .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
            .with_context(|| format!("cannot read {}", path.display()))?,
    };
    if let Some(name) = name {
        ensure!(holds(dir, name), "{shown} does not hold the address {name}; leave out the name");
    }
    // The port of a shard that is dead may be someone else's by now.
    let running = (0..).zip(cluster.shards).filter(|(_, shard)| shard.broker_pid.is_some());
    let shards = running.map(|(ordinal, shard)| Shard {
        ordinal,
        connector: direct(shard.http.trim_start_matches("http://").to_owned()),
        url: Some(shard.http),
    });
    let login = login.unwrap_or_else(|| Login { user: GUEST.into(), password: GUEST.into() });
    Ok(Found { shards: shards.collect(), login, remedy })
}

pub fn holds(dir: &Path, name: &str) -> bool {
    up::address_in(dir).is_some_and(|held| held == name)
}

fn direct(host_and_port: String) -> Connector {
    Arc::new(move || {
        let host_and_port = host_and_port.clone();
        Box::pin(async move {
            let stream = TcpStream::connect(host_and_port).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Io>)
        })
    })
}
