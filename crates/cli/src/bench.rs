//! `topicmesh bench`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use topicmesh_load::{Endpoint, Load, Protocol, QueueType, Report, Workload};

use crate::process;

pub const EXAMPLES: &str = "\
Examples:
  topicmesh bench amqp://localhost:5672 amqp://localhost:5673 --subscriptions 4
  topicmesh bench amqp://localhost:5672 --rate 2000 --duration 30s -o json";

const DEFAULT_DURATION: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[group(id = "bench")]
pub struct Args {
    /// Brokers or shards, as amqp[s]://user:password@host:port/vhost. Clients are spread over them
    #[arg(required = true, value_name = "URL", value_delimiter = ' ')]
    #[arg(env = "TOPICMESH_URL", hide_env_values = true)]
    urls: Vec<String>,
    /// Consume from here, and use the other URLs only to publish; repeat for more
    #[arg(long, value_name = "URL")]
    consume_from: Vec<String>,
    /// A topic exchange that exists
    #[arg(long, default_value = "amq.topic")]
    exchange: String,
    /// Publishing connections
    #[arg(long, default_value_t = 1, value_name = "N")]
    publishers: usize,
    /// Queues, each of which gets every message. They are deleted at the end
    #[arg(long, default_value_t = 1, value_name = "N")]
    subscriptions: usize,
    /// Consuming connections that share each subscription
    #[arg(long, default_value_t = 1, value_name = "N")]
    consumers: usize,
    /// durable, exclusive, or RabbitMQ's quorum or stream
    #[arg(long, default_value = "durable", value_name = "TYPE")]
    queue_type: QueueType,
    /// What publishers and consumers speak: 0-9-1 or 1.0. Queues are declared over 0-9-1
    #[arg(long, default_value = "0-9-1", value_name = "VERSION")]
    protocol: Protocol,
    /// Bytes in a body, from 16 up
    #[arg(long, default_value_t = 256, value_name = "BYTES")]
    size: usize,
    /// Unconfirmed messages that each publisher may have
    #[arg(long, default_value_t = 1000, value_name = "N")]
    window: usize,
    /// Unacked deliveries that each consumer may have; 0 is no limit
    #[arg(long, default_value_t = 1000, value_name = "N")]
    prefetch: u16,
    /// Deliveries that one ack covers [default: a tenth of the prefetch]
    #[arg(long, value_name = "N")]
    ack_every: Option<u16>,
    /// Messages a second in all; latency then counts from when each was due [default: flat out]
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// Publish this many messages in all
    #[arg(long, value_name = "N")]
    messages: Option<u64>,
    /// Publish for this long, as in 30s or 5m [default: 10s, unless --messages is given]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Give up once nothing has happened for this long
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "30s")]
    patience: Duration,
    /// After an error, go on through the next URL, and allow flagged redeliveries
    #[arg(long)]
    reconnect: bool,
    /// Certificate authorities to trust for amqps:// URLs, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// How to print the report
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let report = measure(args.workload()?)?;
    process::print(&match args.output {
        Output::Text => format!("{report}\n"),
        Output::Json => serde_json::to_string_pretty(&report)? + "\n",
    })?;
    let verdict = &report.verdict;
    let kept = if args.reconnect { verdict.is_at_least_once() } else { verdict.is_exactly_once() };
    ensure!(kept, "the broker did not deliver each confirmed message once and in order");
    ensure!(report.nacked == 0, "the broker refused {} messages", report.nacked);
    Ok(())
}

/// Ctrl-C ends publishing early, so that there is still a report and no queue is left behind.
/// A second one exits at once.
fn measure(workload: Workload) -> anyhow::Result<Report> {
    let load = Load::start(workload)?;
    let stop_publishing = load.stopper();
    std::thread::spawn(move || {
        process::block_on(async {
            topicmesh_net::shutdown_signal()?.await;
            eprintln!("finishing; interrupt again to leave at once");
            stop_publishing();
            topicmesh_net::shutdown_signal()?.await;
            std::process::exit(130)
        })
    });
    load.finish()
}

impl Args {
    fn workload(&self) -> anyhow::Result<Workload> {
        let mut workload = Workload::new(self.endpoints(&self.urls)?);
        if !self.consume_from.is_empty() {
            workload.consume_from = self.endpoints(&self.consume_from)?;
        }
        let tenth = if self.prefetch == 0 { workload.ack_every } else { self.prefetch / 10 };
        Ok(Workload {
            exchange: self.exchange.clone(),
            queue_type: self.queue_type,
            protocol: self.protocol,
            publishers: self.publishers,
            subscriptions: self.subscriptions,
            consumers: self.consumers,
            size_bytes: self.size,
            window: self.window,
            prefetch: self.prefetch,
            ack_every: self.ack_every.unwrap_or(tenth.max(1)),
            rate: self.rate,
            messages: self.messages,
            duration: self.duration.or(self.messages.is_none().then_some(DEFAULT_DURATION)),
            reconnect: self.reconnect,
            patience: self.patience,
            ..workload
        })
    }

    fn endpoints(&self, urls: &[String]) -> anyhow::Result<Vec<Endpoint>> {
        let endpoint = |url: &String| {
            let endpoint: Endpoint = url.parse()?;
            self.ca_file.iter().try_fold(endpoint, |endpoint, file| endpoint.trusting(file))
        };
        urls.iter().map(endpoint).collect()
    }
}

fn duration(text: &str) -> anyhow::Result<Duration> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|time| time.try_into().ok());
    parsed.context("expected a time such as 500ms, 30s or 5m")
}
