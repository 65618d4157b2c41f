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
mod leaving;
mod limits;
mod listeners;
mod memory;
mod metrics;
mod peers;
mod pool;
mod protocol;
mod registry;
mod restore;
mod storage;
mod tickets;
mod traces;

use std::sync::Arc;

use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;
use topicmesh_engine::Config;
use topicmesh_net::{Peers, shutdown_signal};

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
pub use crate::{
    args::Args,
    restore::{incoming, is_unopened_backup, unpack},
};

/// What the tasks around the host share.
struct Broker {
    identity: Identity,
    limits: Limits,
    accounts: Accounts,
    tickets: tickets::Tickets,
    neighbours: Neighbours,
    registry: Registry,
    pool: Pool,
    /// Those for clients, each with the name of its protocol.
    ports: Vec<(&'static str, std::net::SocketAddr)>,
    host: Handle,
    data_dir: std::path::PathBuf,
    /// The shard has handed everything over, and takes no more connections.
    stopped: CancellationToken,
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
        tickets: Default::default(),
        data_dir: args.data_dir.clone(),
        stopped: CancellationToken::new(),
    });
    listeners.announce(&args)?;
    let Listeners { amqp, amqps, relay, grpc, http, https } = listeners;

    // Probes are answered from the start, since recovering a large log can take a while.
    let mut tasks = JoinSet::new();
    let allows_plaintext = amqp.is_some() || https.is_none();
    tasks.spawn(http::serve(http, https, allows_plaintext, broker.clone()));
    let clock = Clock::start();
    let exporter = traces::Exporter::from_environment(&broker);
    let open = async {
        let is_restored = restore::settle(&args.data_dir, args.address.name()).await?;
        let (claim, traces) = (claim::identify(&args).await, exporter.is_some());
        let config = Config { claim, is_restored, traces, ..broker.limits.engine.clone() };
        let opened = storage::open(&args.data_dir, config, protocol::dialect(), clock).await?;
        restore::finish(&args.data_dir).map(|()| opened)
    };
    let (shard, disk) = tokio::select! {
        opened = open => opened?,
        () = &mut shutdown => return Ok(()),
    };
    let disk = storage::DiskWork::start(disk, broker.host.clone())?;
    let (tracer, exporting) = exporter.map(traces::Exporter::start).unzip();
    let connections = Connections::new(broker.clone());
    let host = Host::new(shard, connections, disk, broker.clone(), clock, tracer);
    let host = tokio::spawn(host.run(errands));

    tasks.spawn(accept::clients(amqp, amqps, broker.clone()));
    tasks.spawn(accept::forwarders(relay, broker.clone()));
    tasks.spawn(peers::serve(grpc, broker.clone()));
    tasks.spawn(peers::dial_lower(broker.clone()));
    tasks.spawn(registry::follow(broker.clone()));
    tasks.spawn(leaving::after(shutdown, args.secrets_dir.clone(), broker));
    tokio::select! {
    result = host => result??,
    Some(result) = tasks.join_next() => result??,
    }
    if let Some(exporting) = exporting {
        exporting.finish().await;
    }
    restore::start_again_if_due(&args.data_dir).await
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
