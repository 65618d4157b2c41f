//! An address that `topicmesh up` runs.

use std::{path::Path, sync::Arc};

use anyhow::ensure;
use tokio::net::TcpStream;
use topicmesh_admin::{Connector, Io};

use super::{Found, Login, Shard};
use crate::up;

pub fn find(dir: &Path, name: Option<&str>, login: Option<Login>) -> anyhow::Result<Found> {
    let (running, shown) = (up::shards_in(dir), dir.display());
    let remedy = format!("start it with `topicmesh up FILE --data-dir {shown}`");
    ensure!(!running.is_empty(), "no address is ready in {shown}; {remedy}, or correct --data-dir");
    if let Some(name) = name {
        ensure!(holds(dir, name), "{shown} does not hold the address {name}; leave out the name");
    }
    let shards = running.into_iter().map(|(ordinal, addresses)| Shard {
        ordinal,
        url: Some(format!("http://{}", addresses.http)),
        connector: direct(addresses.http),
    });
    let login = login.map_or_else(|| Login::saved_in(dir), Ok)?;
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
