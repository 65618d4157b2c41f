//! The I/O shell around a [`Shard`](topicmesh_engine::Shard).
//!
//! One task, the host, owns the shard and every AMQP socket, and runs them in turns, so a message
//! meets no lock, channel or task switch. Other threads write and read the log, and take over sockets
//! that have much to move. Everything else (handshakes, logins, gRPC, HTTP) is a task beside the host,
//! and reaches it by a handle.

mod accept;
mod accounts;
mod admin;
mod args;
mod claim;
mod clock;
mod connections;
mod failed_logins;
mod host;
mod http;
mod identity;
mod limits;
mod listeners;
mod memory;
mod metrics;
mod peers;
mod pool;
mod protocol;
mod registry;
mod storage;

use std::sync::Arc;

use tokio::{sync::watch, task::JoinSet};
use topicmesh_engine::Config;
use topicmesh_net::{Peers, shutdown_signal};

pub use crate::args::Args;
use crate::{
    accounts::Accounts,
    clock::Clock,
    connections::Connections,
    host::{Handle, Host},
    identity::Identity,
    limits::Limits,
    listeners::Listeners,
    peers::Neighbours,
    pool::Pool,
    registry::Registry,
};

/// What the tasks around the host share.
struct Broker {
    identity: Identity,
    limits: Limits,
    accounts: Accounts,
    neighbours: Neighbours,
    registry: Registry,
    pool: Pool,
    /// Those for clients, each with the name of its protocol.
    ports: Vec<(&'static str, std::net::SocketAddr)>,
    host: Handle,
}

/// Runs a shard until SIGTERM or SIGINT. `peers` says where the address's shards are.
///
/// It is made for a current-thread runtime, where waking the host costs no system call.
pub async fn run(args: Args, peers: watch::Receiver<Peers>) -> anyhow::Result<()> {
    let mut shutdown = Box::pin(shutdown_signal()?);
    let (handle, errands) = Handle::new();
    let listeners = Listeners::bind(&args)?;
    let broker = Arc::new(Broker {
        identity: Identity::load(&args)?,
        limits: Limits::new(&args),
        accounts: Accounts::open(&args.secrets_dir, args.address.name())?,
        neighbours: Neighbours::new(peers),
        registry: Registry::new(&args)?,
        pool: Pool::start(args.cores)?,
        ports: listeners.client_ports()?,
        host: handle,
    });
    listeners.announce(&args)?;
    let Listeners { amqp, amqps, relay, grpc, http, https } = listeners;

    // Probes are answered from the start, since recovering a large log can take a while.
    let mut tasks = JoinSet::new();
    let allows_plaintext = amqp.is_some() || https.is_none();
    tasks.spawn(http::serve(http, https, allows_plaintext, broker.clone()));
    let clock = Clock::start();
    let open = async {
        let config = Config { claim: claim::identify(&args).await, ..broker.limits.engine.clone() };
        storage::open(&args.data_dir, config, protocol::dialect(), clock).await
    };
    let (shard, disk) = tokio::select! {
        opened = open => opened?,
        () = &mut shutdown => return Ok(()),
    };
    let disk = storage::DiskWork::start(disk, broker.host.clone())?;
    let host = Host::new(shard, Connections::new(broker.clone()), disk, broker.clone(), clock);
    let host = tokio::spawn(host.run(errands));

    tasks.spawn(accept::clients(amqp, amqps, broker.clone()));
    tasks.spawn(accept::forwarders(relay, broker.clone()));
    tasks.spawn(peers::serve(grpc, broker.clone()));
    tasks.spawn(peers::dial_lower(broker.clone()));
    tasks.spawn(registry::follow(broker.clone()));
    tasks.spawn(async move {
        shutdown.await;
        broker.host.tell(Host::stop).await;
        std::future::pending().await
    });
    tokio::select! {
        result = host => result?,
        Some(result) = tasks.join_next() => result?,
    }
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
