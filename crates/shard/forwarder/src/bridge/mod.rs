//! The forwarder beside any broker: copies what is published on one exchange to other brokers.

mod broker;
mod mark;
mod replace;
mod topology;

use std::{convert::Infallible, fs, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use broker::Broker;
use futures::future::join_all;
use lapin::types::{FieldTable, ShortString};
use replace::Replacement;
use topicmesh_net::shutdown_signal;
use topology::Topology;

use crate::{
    envelope::Envelope,
    link::{Deadlines, LinkError, keep_up, step},
    metrics::{LinkMetrics, Metrics},
    relay::Relay,
};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Declaring a replicated queue can take seconds.
const DEADLINES: Deadlines =
    Deadlines { answer: Duration::from_secs(30), confirm: Duration::from_secs(60) };

#[derive(Debug, Clone, clap::Args)]
#[group(id = "bridge")]
pub struct Args {
    /// The broker to take messages from
    #[arg(long, env = "TOPICMESH_FROM", hide_env_values = true, value_name = "URL")]
    pub from: String,
    /// A broker to copy them to; repeat for more. Its queue on the source is named after LABEL,
    /// or else after its host, port and virtual host
    #[arg(
        long,
        env = "TOPICMESH_TO",
        hide_env_values = true,
        required = true,
        value_delimiter = ' ',
        value_name = "[LABEL=]URL"
    )]
    pub to: Vec<String>,
    /// The exchange to copy, which must exist on the source
    #[arg(long, env = "TOPICMESH_EXCHANGE")]
    pub exchange: String,
    /// The exchange to publish to, which must exist on the targets [default: the same]
    #[arg(long, env = "TOPICMESH_TO_EXCHANGE", value_name = "EXCHANGE")]
    pub to_exchange: Option<String>,
    /// A binding key that selects what to copy; repeat for more
    #[arg(long, env = "TOPICMESH_PATTERN", default_value = "#")]
    pub pattern: Vec<String>,
    /// Starts the names of the queues and exchanges that this makes on the source
    #[arg(long, env = "TOPICMESH_PREFIX", default_value = "topicmesh")]
    pub prefix: String,
    /// The type of those queues
    #[arg(long, env = "TOPICMESH_QUEUE_TYPE", value_enum, default_value_t = QueueType::Quorum)]
    pub queue_type: QueueType,
    /// Messages in flight to each target, which bounds memory
    #[arg(long, env = "TOPICMESH_PREFETCH", default_value_t = 256)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub prefetch: u16,
    /// Keep another user's user-id property, which the targets must allow
    #[arg(long, env = "TOPICMESH_KEEP_USER_ID")]
    pub keep_user_id: bool,
    /// Certificate authorities to trust for amqps:// URLs, in PEM
    #[arg(long, env = "TOPICMESH_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// Where to serve /metrics and /livez
    #[arg(long, env = "TOPICMESH_HTTP", value_name = "IP:PORT")]
    pub http: Option<SocketAddr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum QueueType {
    /// Fsyncs before the publisher's confirm
    Quorum,
    /// The broker's default durable queue
    Classic,
}

/// Forwards until SIGTERM or SIGINT.
pub async fn run(args: Args) -> anyhow::Result<()> {
    let shutdown = shutdown_signal()?;
    let bridge = Bridge::new(args)?;
    let metrics = Metrics::default();
    if let Some(address) = bridge.args.http {
        metrics.serve(address).await?;
    }
    let links = bridge.targets.iter().map(async |target| {
        let metrics = metrics.link(target.label.clone());
        keep_up(&metrics, LONGEST_PAUSE, || bridge.attempt(target, &metrics)).await
    });
    tokio::select! {
        _ = join_all(links) => Ok(()),
        () = shutdown => Ok(()),
    }
}

struct Bridge {
    args: Args,
    source: Broker,
    targets: Vec<Broker>,
    topology: Topology,
    to_exchange: ShortString,
}

impl Bridge {
    fn new(args: Args) -> anyhow::Result<Self> {
        let read = |path: &PathBuf| {
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let authorities = args.ca_file.as_ref().map(read).transpose()?;
        let source = Broker::parse(&args.from, authorities.clone()).context("--from")?;
        let to_exchange = args.to_exchange.as_ref().unwrap_or(&args.exchange);
        let mut targets = Vec::<Broker>::new();
        for text in &args.to {
            let target = Broker::parse(text, authorities.clone()).context("--to")?;
            ensure!(
                !target.is_same_as(&source) || *to_exchange != args.exchange,
                "--to {} is the source itself; list only the other brokers",
                target.label
            );
            ensure!(
                targets
                    .iter()
                    .all(|other| other.label != target.label && !other.is_same_as(&target)),
                "--to {} is given twice; remove one",
                target.label
            );
            targets.push(target);
        }
        let topology = Topology::new(&args, &targets)?;
        Ok(Self { to_exchange: topology::name(to_exchange)?, source, targets, topology, args })
    }

    async fn attempt(&self, to: &Broker, metrics: &LinkMetrics) -> Result<Infallible, LinkError> {
        // The source comes first, so that messages collect for a target that is down.
        let source = self.source.open(DEADLINES.answer).await?;
        let declare = self.topology.declare(&source);
        step("declaring the queues on the source", DEADLINES.answer, declare).await?;
        let mut target = to.open_as_target(DEADLINES.answer).await?;
        if self.topology.may_be_unsound(&source) {
            Replacement { bridge: self, source: &source, to, metrics }.run(&mut target).await?;
        }

        let relay = Relay {
            source: &source,
            target: &target,
            exchange: self.to_exchange.clone(),
            // On a topic, having no subscriber is no failure.
            mandatory: false,
            prefetch: self.args.prefetch,
            deadlines: DEADLINES,
            metrics,
        };
        let pass_envelope =
            || self.readdress(source.tap.delivered(), to).map(|marked| target.tap.stage(marked));
        let queue = self.topology.queues(to).queue.clone();
        relay.run(queue, FieldTable::default(), pass_envelope).await
    }

    fn readdress(&self, envelope: Envelope, to: &Broker) -> Result<Envelope, LinkError> {
        let login = (!self.args.keep_user_id).then(|| to.user());
        let properties = mark::mark(&envelope.properties, self.to_exchange.as_str(), login)?;
        Ok(Envelope { properties, ..envelope })
    }
}
