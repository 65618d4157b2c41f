//! `topicmesh run`: one component in this process.

use std::{io, process, thread};

use topicmesh_forwarder::discovery;

use crate::process::block_on;

#[derive(clap::Args)]
#[group(id = "run")]
pub struct Args {
    #[command(subcommand)]
    component: Component,
    /// Exit as soon as standard input is closed. `up` holds the other end, so that its children
    /// end even if it is killed.
    #[arg(long, hide = true)]
    exit_with_stdin: bool,
}

#[derive(clap::Subcommand)]
enum Component {
    /// A shard's broker, which stores messages and serves clients
    Broker(Box<topicmesh_broker::Args>),
    /// A shard's sidecar, which copies its messages to the other shards
    Forwarder(topicmesh_forwarder::Args),
    /// The Kubernetes operator, which runs each MulticastAddress
    Operator(topicmesh_operator::Args),
    /// The subscription service, which stores each address's view
    Registry(topicmesh_subscriptions::Args),
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if args.exit_with_stdin {
        thread::spawn(|| {
            // An error means the same as the end of the input.
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            process::exit(1);
        });
    }
    match args.component {
        Component::Broker(args) => block_on(async {
            let (name, namespace) = (args.address.name(), args.address.namespace_or_default());
            let peers = discovery::start(name, namespace, args.run_dir.as_deref());
            topicmesh_broker::run(*args, peers).await
        }),
        Component::Forwarder(args) => block_on(topicmesh_forwarder::run(args)),
        Component::Operator(args) => block_on(topicmesh_operator::run(args)),
        Component::Registry(args) => block_on(topicmesh_subscriptions::run(args)),
    }
}
