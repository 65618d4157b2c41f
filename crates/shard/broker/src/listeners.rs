//! The broker's ports.

use std::{io, net::SocketAddr, time::Duration};

use anyhow::Context;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpListener;
use topicmesh_net::run_dir::{self, ShardAddresses};

use crate::Args;

/// Finds a client that has vanished with its heartbeats off in a minute, where Linux takes two hours.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);

pub struct Listeners {
    pub amqp: Option<TcpListener>,
    pub amqps: Option<TcpListener>,
    pub relay: TcpListener,
    pub grpc: TcpListener,
    pub http: TcpListener,
    pub https: Option<TcpListener>,
}

impl Listeners {
    pub fn bind(args: &Args) -> anyhow::Result<Self> {
        let bind = |flag: &str, address| {
            listen(address).with_context(|| format!("cannot listen on {address} (--{flag})"))
        };
        Ok(Self {
            amqp: args.amqp.map(|address| bind("amqp", address)).transpose()?,
            amqps: args.amqps.map(|address| bind("amqps", address)).transpose()?,
            relay: bind("relay", args.relay)?,
            grpc: bind("grpc", args.grpc)?,
            http: bind("http", args.http)?,
            https: args.https.map(|address| bind("https", address)).transpose()?,
        })
    }

    pub fn client_ports(&self) -> io::Result<Vec<(&'static str, SocketAddr)>> {
        let named = [
            ("amqp", self.amqp.as_ref()),
            ("amqp/ssl", self.amqps.as_ref()),
            ("http", Some(&self.http)),
            ("https", self.https.as_ref()),
        ];
        named
            .into_iter()
            .filter_map(|(name, listener)| Some(listener?.local_addr().map(|at| (name, at))))
            .collect()
    }

    /// Says which ports the system picked: in the log, and in the run directory if there is one.
    pub fn announce(&self, args: &Args) -> anyhow::Result<()> {
        let at = |listener: &TcpListener| listener.local_addr().map(|address| address.to_string());
        let addresses = ShardAddresses {
            amqp: self.amqp.as_ref().map(at).transpose()?,
            relay: at(&self.relay)?,
            grpc: at(&self.grpc)?,
            http: at(&self.http)?,
        };
        let amqps = self.amqps.as_ref().map(at).transpose()?;
        let https = self.https.as_ref().map(at).transpose()?;
        tracing::info!(amqp = addresses.amqp, amqps, http = addresses.http, https, "listening");
        let Some(dir) = &args.run_dir else { return Ok(()) };
        run_dir::publish_shard(dir, args.ordinal, &addresses)
            .with_context(|| format!("cannot write to {}", dir.display()))
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = topicmesh_net::listen(address)?;
    // Accepted sockets inherit it.
    SockRef::from(&listener).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(listener)
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn the_system_gives_up_a_vanished_client_within_a_minute() -> io::Result<()> {
        let listener = listen(([127, 0, 0, 1], 0).into())?;
        let _client = TcpStream::connect(listener.local_addr()?).await?;
        let (accepted, _) = listener.accept().await?;
        let socket = SockRef::from(&accepted);
        let probing = socket.tcp_keepalive_interval()? * socket.tcp_keepalive_retries()?;
        assert!(socket.keepalive()?);
        assert!(socket.tcp_keepalive_time()? + probing <= Duration::from_secs(60));
        Ok(())
    }
}
