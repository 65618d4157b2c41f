//! Asks a broker whether it serves clients, as Kubernetes would.

use std::{io, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use topicmesh_admin::{HALTED, OPENING};

const DEADLINE: Duration = Duration::from_secs(1);

pub enum Readiness {
    Ready,
    /// It has yet to take part, so the others may wrongly think its volume lost.
    Absent,
    /// It may get there by itself.
    NotYet,
    /// It will not, for this reason.
    Halted(String),
}

/// `url` is the broker's `http://host:port`, or empty if it does not listen yet.
pub async fn probe(url: &str) -> Readiness {
    let Some(address) = url.strip_prefix("http://") else { return Readiness::Absent };
    let Ok(Ok(response)) = timeout(DEADLINE, get(address)).await else { return Readiness::Absent };
    match response.split_once(HALTED) {
        _ if response.split(' ').nth(1) == Some("200") => Readiness::Ready,
        Some((_, why)) => Readiness::Halted(why.trim_end().to_owned()),
        None if response.contains(OPENING) => Readiness::Absent,
        None => Readiness::NotYet,
    }
}

async fn get(address: &str) -> io::Result<String> {
    let (mut socket, mut response) = (TcpStream::connect(address).await?, String::new());
    socket.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").await?;
    socket.read_to_string(&mut response).await?;
    Ok(response)
}
