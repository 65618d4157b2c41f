//! `topicmesh up`: an address's components as child processes.

mod child;
mod cluster_file;
mod data_dir;
mod login;
mod plan;
mod readiness;
mod supervisor;

use std::{
    env,
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
};

use anyhow::Context;
use data_dir::DataDir;
pub use data_dir::{address_in, shard_dir, shards_in};
pub use login::Login;
use plan::Plan;
use supervisor::Supervisor;
use topicmesh_net::shutdown_signal;
use topicmesh_resources::{Manifest, ROOT_VHOST, crd};

use crate::{logging, validate};

pub const EXAMPLES: &str = "\
The login is guest:guest, unless RABBITMQ_DEFAULT_USER and RABBITMQ_DEFAULT_PASS name another.
Without a file, RABBITMQ_DEFAULT_VHOST adds a virtual host.

Examples:
  topicmesh up
  topicmesh up deploy/examples/prices.yaml
  topicmesh up deploy/examples/orders.yaml --data-dir orders --port 5682";

pub const DEFAULT_DATA_DIR: &str = ".topicmesh";

#[derive(clap::Args)]
#[group(id = "up")]
pub struct Args {
    /// A manifest with one MulticastAddress, and any DurableSubscriptions [default: one shard]
    file: Option<PathBuf>,
    /// Where messages and subscriptions are kept between runs
    #[arg(long, default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
    /// The AMQP port of shard 0; shard i listens on this plus i, and for HTTP 10,000 higher. With 0
    /// the system picks them
    #[arg(long, default_value_t = 5672)]
    port: u16,
    /// Where clients reach AMQP and HTTP. Any but loopback needs RABBITMQ_DEFAULT_USER and _PASS
    #[arg(long, default_value_t = IpAddr::from(Ipv4Addr::LOCALHOST), value_name = "IP")]
    bind: IpAddr,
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

pub async fn run(mut args: Args, logging: &logging::Args) -> anyhow::Result<()> {
    let interrupted = shutdown_signal()?;
    let chosen = Login::chosen()?;
    if chosen.is_none() && !args.bind.is_loopback() {
        let variables = login::VARIABLES.join(" and ");
        tracing::warn!(
            "listening on loopback only, since everybody knows guest's password; set {variables} \
             to listen on {}",
            args.bind
        );
        args.bind = Ipv4Addr::LOCALHOST.into();
    }
    let login = chosen.unwrap_or_else(Login::guest);
    let manifest = args.file.as_deref().map_or_else(one_shard, validate::load)?;
    let address = manifest
        .address()
        .with_context(|| args.file.clone().unwrap_or_default().display().to_string())?;
    let dir = DataDir::open(&args.data_dir, address)?;
    let plan = Plan::new(&args, address, &dir, &login, logging).await?;
    dir.prepare(&manifest, address, &login)?;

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

/// What runs when no file is given.
fn one_shard() -> anyhow::Result<Manifest> {
    const VARIABLE: &str = "RABBITMQ_DEFAULT_VHOST";
    let vhost = env::var(VARIABLE).ok().filter(|name| !name.is_empty() && name != ROOT_VHOST);
    let address = serde_json::json!({
        "apiVersion": crd::API_VERSION,
        "kind": "MulticastAddress",
        "metadata": {"name": "topicmesh"},
        "spec": {"shards": 1, "virtualHosts": vhost.as_slice()},
    });
    Manifest::parse(address.to_string().as_bytes()).and_then(validate::check).context(VARIABLE)
}
