//! The broker under measurement, and the ways of measuring that cases share.

use std::time::Duration;

use anyhow::{Context, ensure};
use topicmesh_load::{Endpoint, Load, QueueType, Report, Workload};
use topicmesh_testbed::{Cluster, Group, Process, RabbitMq, probe};

use crate::{
    figure::{Figure, Unit, median, rounded},
    jetstream::JetStream,
    machine::Machine,
};
use topicmesh_load::client::{Connection, Envelope, Event};

pub const BODY_BYTES: usize = 256;

pub enum Server {
    Topicmesh(Cluster),
    RabbitMq(RabbitMq),
    JetStream(JetStream),
}

impl Server {
    pub fn nodes(&self) -> usize {
        self.endpoints().map_or(0, |endpoints| endpoints.len())
    }

    pub fn endpoints(&self) -> anyhow::Result<Vec<Endpoint>> {
        match self {
            Self::Topicmesh(cluster) => cluster.endpoints(),
            Self::RabbitMq(rabbit) => rabbit.endpoints(),
            Self::JetStream(nats) => nats.endpoints(),
        }
    }

    /// A node's processes: the broker, and for topicmesh its forwarder.
    pub fn pids(&self, node: usize) -> anyhow::Result<Vec<u32>> {
        match self {
            Self::Topicmesh(cluster) => Ok(vec![
                cluster.pid(Process::Broker(node))?,
                cluster.pid(Process::Forwarder(node))?,
            ]),
            Self::RabbitMq(rabbit) => Ok(vec![rabbit.pids()[node]]),
            Self::JetStream(nats) => Ok(vec![nats.pids[node]]),
        }
    }

    pub fn resident_bytes(&self, node: usize) -> anyhow::Result<u64> {
        self.pids(node)?.into_iter().map(probe::resident_bytes).sum()
    }

    pub fn cluster(&mut self) -> anyhow::Result<&mut Cluster> {
        match self {
            Self::Topicmesh(cluster) => Ok(cluster),
            _ => anyhow::bail!("this case is for topicmesh only"),
        }
    }

    pub fn group(&mut self) -> &mut Group {
        match self {
            Self::Topicmesh(cluster) => &mut cluster.group,
            Self::RabbitMq(rabbit) => &mut rabbit.group,
            Self::JetStream(nats) => &mut nats.group,
        }
    }

    /// On queues of its own.
    fn run(&self, workload: &Workload, messages: u64) -> anyhow::Result<Report> {
        let name = format!("bench-{:08x}", fastrand::u32(..));
        let workload = Workload { name, messages: Some(messages), ..workload.clone() };
        match self {
            Self::JetStream(nats) => nats.run(workload),
            _ => finish(Load::start(workload)?),
        }
    }

    fn cpu_time(&self) -> anyhow::Result<Duration> {
        let pids = (0..self.nodes()).map(|node| self.pids(node));
        pids.collect::<Result<Vec<_>, _>>()?.concat().into_iter().map(probe::cpu_time).sum()
    }
}

pub struct Subject<'a> {
    pub server: &'a mut Server,
    pub queue_type: QueueType,
    pub machine: &'a Machine,
    pub quick: bool,
}

impl Subject<'_> {
    /// The standard workload, spread over all nodes.
    pub fn workload(&self) -> anyhow::Result<Workload> {
        Ok(Workload { queue_type: self.queue_type, ..Workload::new(self.server.endpoints()?) })
    }

    /// The same, with the subscriber on another node than the publisher.
    pub fn crossing_workload(&self) -> anyhow::Result<Workload> {
        let mut workload = self.workload()?;
        workload.consume_from.rotate_left(1);
        Ok(workload)
    }

    /// How long one run should take.
    pub fn period(&self) -> Duration {
        Duration::from_millis(if self.quick { 300 } else { 2000 })
    }

    pub fn scaled(&self, size: u64) -> u64 {
        if self.quick { size / 100 } else { size }
    }

    /// The median of three runs.
    pub fn median(&self, run: impl Fn() -> anyhow::Result<Figure>) -> anyhow::Result<Figure> {
        let runs = (0..self.runs()).map(|_| run());
        Ok(median(runs.collect::<Result<Vec<_>, _>>()?, |figure| figure.value))
    }

    /// Deliveries a second at full speed.
    ///
    /// A run has a number of messages and no duration, since publishers can get ahead of their
    /// subscribers by minutes of work. Runs that grow find that number, and warm the server up.
    pub fn rate(&self, label: &str, workload: Workload) -> anyhow::Result<Figure> {
        let fewest = (256 << 10) / workload.size_bytes.max(256) as u64;
        let fewest = fewest.max(10 * workload.publishers.max(workload.consumers) as u64);
        let mut messages = fewest;
        loop {
            let ratio = self.period().as_secs_f64() / self.server.run(&workload, messages)?.seconds;
            messages = fewest.max((messages as f64 * ratio.min(10.0)).ceil() as u64);
            if ratio < 5.0 {
                return self.median(|| self.measured_rate(label, &workload, messages));
            }
        }
    }

    /// Milliseconds from when a message was due to its delivery, at the 99th percentile.
    pub fn latency(&self, label: &str, workload: &Workload) -> anyhow::Result<Figure> {
        let figures = self.steady_runs(workload)?.into_iter().map(|(run, _)| p99(label, &run));
        Ok(median(figures, |figure| figure.value))
    }

    /// Three runs after a warm-up, each with the cores that the server used for it.
    pub fn steady_runs(&self, workload: &Workload) -> anyhow::Result<Vec<(Report, f64)>> {
        let rate = workload.rate.context("latency needs a steady rate")?;
        let messages = (rate * self.period().as_secs_f64()) as u64;
        self.server.run(workload, messages / 4)?;
        let run = |_| {
            let before = self.server.cpu_time()?;
            let report = self.server.run(workload, messages)?;
            let cores = (self.server.cpu_time()? - before).as_secs_f64() / report.seconds;
            Ok((report, cores))
        };
        (0..self.runs()).map(run).collect()
    }

    fn runs(&self) -> usize {
        if self.quick { 1 } else { 3 }
    }

    fn measured_rate(
        &self,
        label: &str,
        workload: &Workload,
        count: u64,
    ) -> anyhow::Result<Figure> {
        let cpu = || anyhow::Ok((self.server.cpu_time()?, probe::cpu_time(std::process::id())?));
        let before = cpu()?;
        let report = self.server.run(workload, count)?;
        let after = cpu()?;

        let micros = |time: Duration| rounded(time.as_secs_f64() * 1e6 / report.deliveries as f64);
        let cpu = format!("{}, {}", micros(after.0 - before.0), micros(after.1 - before.1));
        // A body goes in once, through the forwarder to each other shard, and out to each queue.
        let shards = self.server.nodes();
        let hops = 1 + 2 * (shards - 1) + workload.subscriptions;
        let ingest = (count * workload.size_bytes as u64) as f64 / report.seconds;
        let limits = format!(
            "{:.0}%, {:.0}%",
            100.0 * ingest * hops as f64 / self.machine.loopback_bytes_per_second,
            100.0 * ingest * shards as f64 / self.machine.synced_bytes_per_second,
        );
        Ok(Figure {
            details: vec![("of loopback, disk", limits), ("CPU µs: server, generator", cpu)],
            ..Figure::new(label, report.deliveries_per_second, Unit::PerSecond)
        })
    }
}

pub fn p99(label: &str, report: &Report) -> Figure {
    Figure::new(label, report.delivery_latency.p99_ms, Unit::Milliseconds)
}

/// Waits for the load to end, and fails unless each message came once and in order.
pub fn finish(load: Load) -> anyhow::Result<Report> {
    let report = load.finish()?;
    ensure!(report.verdict.is_exactly_once() && report.confirmed == report.sent, "{report}");
    Ok(report)
}

/// Runs clients that a [`Load`] cannot express.
pub fn block_on<T>(task: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    const DEADLINE: Duration = Duration::from_secs(300);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { tokio::time::timeout(DEADLINE, task).await? })
}

/// Publishes a message of 256 bytes for each routing key, and waits for the confirms.
pub fn publish_all(
    endpoint: &Endpoint,
    exchange: &str,
    keys: impl Iterator<Item = String>,
) -> anyhow::Result<()> {
    block_on(publish_each(endpoint, keys.map(|key| Envelope::new(exchange, &key, BODY_BYTES))))
}

/// As [`publish_all`], for envelopes of [`BODY_BYTES`].
pub async fn publish_each(
    endpoint: &Endpoint,
    envelopes: impl Iterator<Item = Envelope>,
) -> anyhow::Result<()> {
    const WINDOW: u64 = 1000;
    let mut connection = Connection::open(endpoint, 0).await?;
    connection.enable_confirms().await?;
    let (mut envelopes, mut sent, mut confirmed) = (envelopes.peekable(), 0, 0);
    while confirmed < sent || envelopes.peek().is_some() {
        for envelope in envelopes.by_ref().take((confirmed + WINDOW - sent) as usize) {
            connection.publish(&envelope, &[b'.'; BODY_BYTES]);
            sent += 1;
        }
        if let Event::Confirm { tag, stored, .. } = connection.event().await? {
            ensure!(stored, "the broker refused a message");
            confirmed = tag;
        }
    }
    Ok(connection.close().await?)
}
