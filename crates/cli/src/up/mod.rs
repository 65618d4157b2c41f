//! `topicmesh up`: an address's components as child processes, on loopback.

mod child;
mod cluster_file;
mod data_dir;
mod plan;
mod readiness;
mod supervisor;

use std::path::PathBuf;

use anyhow::Context;
use data_dir::DataDir;
pub use data_dir::{GUEST, address_in, shards_in};
use plan::Plan;
use supervisor::Supervisor;
use topicmesh_net::shutdown_signal;

use crate::{logging, validate};

pub const EXAMPLES: &str = "\
Examples:
  topicmesh up deploy/examples/prices.yaml
  topicmesh up deploy/examples/orders.yaml --data-dir orders --port 5682";

pub const DEFAULT_DATA_DIR: &str = ".topicmesh";

#[derive(clap::Args)]
#[group(id = "up")]
pub struct Args {
    /// A manifest with one MulticastAddress, and any DurableSubscriptions
    file: PathBuf,
    /// Where messages and subscriptions are kept between runs
    #[arg(long, default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
    /// The AMQP port of shard 0; shard i listens on this plus i. With 0 the system picks them
    #[arg(long, default_value_t = 5672)]
    port: u16,
    /// Leave a process that dies dead
    #[arg(long)]
    no_restart: bool,
    /// Also serve AMQP over TLS, with the tls.crt and tls.key in this directory
    #[arg(long, value_name = "DIR")]
    client_tls_dir: Option<PathBuf>,
    /// How many processor cores each broker uses [default: an equal share of the machine's]
    #[arg(long, env = "TOPICMESH_CORES", value_name = "COUNT")]
    cores: Option<std::num::NonZeroUsize>,
}

pub async fn run(args: Args, logging: &logging::Args) -> anyhow::Result<()> {
    let interrupted = shutdown_signal()?;
    let file = || args.file.display().to_string();
    let manifest = validate::load(&args.file)?;
    let address = manifest.address().with_context(file)?;
    let dir = DataDir::open(&args.data_dir, address)?;
    let plan = Plan::new(&args, address, &dir, logging).await?;
    dir.prepare(&manifest, address)?;

    let mut supervisor = Supervisor::new(&plan, !args.no_restart);
    let result = tokio::select! {
        result = supervisor.run() => result,
        () = interrupted => Ok(()),
    };
    tokio::select! {
        () = supervisor.stop() => {}
        // A second interrupt goes straight on to dropping the children, which kills them.
        () = shutdown_signal()? => {}
    }
    result
}
