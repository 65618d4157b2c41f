//! What failures and long life cost.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use topicmesh_load::{Endpoint, Load, Workload, client::QueueKind};
use topicmesh_testbed::{Client, Cluster, Process::Broker, Signal, Topic, probe, wait_for};

use super::{Case, Figures, failover};
use crate::{
    figure::{Figure, Unit, grouped, median},
    subject::{Subject, finish},
    table::Rival,
};

pub const CASES: &[Case] = &[
    // No other case here may have a rival, since RabbitMQ comes out of this one a node short.
    Case { starts: 3, ..Case::new("failover", 3, failover::killed).beside(&[Rival::QUORUM]) },
    Case { starts: 3, ..Case::new("failover", 3, failover::killed_leader) },
    Case { starts: 3, ..Case::new("failover", 3, failover::silent) },
    Case { starts: 3, ..Case::new("failover", 3, failover::silent_leader) },
    Case::new("failover-queues", 3, |subject| failover::many_queues(subject, 1000)),
    Case::new("failover-queues", 3, |subject| failover::many_queues(subject, 10_000)),
    Case::new("failover-queues", 3, |subject| failover::many_queues(subject, 100_000)),
    Case::new("paused", 3, paused),
    Case::new("pinned", 3, pinned),
    Case::new("restart", 1, restart),
    Case::new("restarts", 1, restarts),
];

fn paused(subject: &mut Subject) -> Figures {
    let mut workload =
        Workload { messages: Some(subject.scaled(1_000_000)), ..subject.workload()? };
    workload.publish_to.truncate(2);
    workload.consume_from.truncate(2);
    let (before, third) = (median_rate(&workload)?, subject.server.pids(2)?[0]);
    probe::signal(third, Signal::STOP)?;
    let during = median_rate(&workload);
    probe::signal(third, Signal::CONT)?;
    Ok(vec![
        Figure::new("deliveries through 2 of 3 shards", before, Unit::PerSecond),
        Figure::new("the same while the third is paused", during?, Unit::PerSecond),
    ])
}

fn median_rate(workload: &Workload) -> anyhow::Result<f64> {
    let runs = (0..3).map(|_| finish(Load::start(workload.clone())?));
    let runs = runs.collect::<anyhow::Result<Vec<_>>>()?;
    Ok(median(runs, |report| report.deliveries_per_second).deliveries_per_second)
}

fn pinned(subject: &mut Subject) -> Figures {
    const SIZE_BYTES: u64 = 10_000;
    const STILL: Duration = Duration::from_secs(3);
    let messages = subject.scaled(5_000_000_000) / SIZE_BYTES;
    let workload = subject.workload()?;
    let (endpoint, key) = (workload.publish_to[0].clone(), workload.name.clone());

    // A second consumer of the load's own queue takes one message, and never acks it.
    let topic = Topic::new(&key);
    let mut hoarder = topic.connect(&endpoint)?;
    hoarder.bind(&workload.queue(0), QueueKind::Durable)?;
    hoarder.publish(1)?;
    hoarder.consume(&workload.queue(0), 1)?;
    let held = hoarder.receive()?.id;

    let (queue, size_bytes) = (workload.queue(0), SIZE_BYTES as usize);
    let traffic = Workload { size_bytes, messages: Some(messages), keep_queues: true, ..workload };
    finish(Load::start(traffic)?)?;
    let cluster = subject.server.cluster()?;
    let (mut least, mut since) = (u64::MAX, Instant::now());
    let used = wait_for("the disk use to settle", || {
        let used = (0..3).map(|shard| probe::disk_bytes(&cluster.shard_dir(shard))).max()?;
        if used < least {
            (least, since) = (used, Instant::now());
        }
        (since.elapsed() > STILL).then_some(used)
    })?;

    hoarder.close()?;
    let mut consumer = topic.connect(&cluster.endpoints()?[1])?;
    consumer.consume(&queue, 1)?;
    ensure!(consumer.receive()?.id == held, "the unacked message was not kept");
    let megabytes = grouped(messages * SIZE_BYTES / 1_000_000);
    let label =
        format!("disk on the fullest of 3 shards: one unacked message, then {megabytes} MB");
    Ok(vec![Figure::size(label, used)])
}

fn restart(subject: &mut Subject) -> Figures {
    let count = subject.scaled(10_000_000);
    let workload = Workload { held: 1, messages: Some(count), ..subject.workload()? };
    let (queue, mut load) = (workload.queue(0), Load::start(workload)?);
    load.wait_until(|now| now.confirmed == count)?;
    let mut broker = Restarter::new(subject.server.cluster()?)?;
    let (topic, started) = (Topic::new("unused"), Instant::now());
    // The count comes from the home, once it has loaded the queue.
    let backlog = broker.restart(&topic)?.0.backlog(&queue)?;
    let time = started.elapsed();
    ensure!(u64::from(backlog) == count, "the backlog is {backlog}");
    finish(load)?;
    let label = format!("from `kill -9` to a loaded queue, with a backlog of {}", grouped(count));
    Ok(vec![Figure::time(label, time)])
}

/// Each life publishes and consumes a message, so that each leaves an origin behind.
fn restarts(subject: &mut Subject) -> Figures {
    const SAMPLE: u64 = 5;
    let count = subject.scaled(1000);
    let workload = Workload { messages: Some(subject.scaled(1_000_000)), ..subject.workload()? };
    let mut broker = Restarter::new(subject.server.cluster()?)?;
    let topic = Topic::new("restarts");
    let subscription = topic.connect(&broker.endpoint)?.subscribe("audit")?;

    let pass_one = |mut client: Client<'_>| {
        client.publish(1)?;
        client.consume("audit", 1)?;
        client.take_all(subscription)?;
        client.close()
    };
    let mut figures = Vec::new();
    let later = format!("after {} restarts", grouped(count));
    for (when, lives) in [("at first", SAMPLE), (&later, count - SAMPLE)] {
        let mut times = Vec::new();
        for _ in 0..lives {
            let (client, time) = broker.restart(&topic)?;
            times.push(time);
            pass_one(client)?;
        }
        let time = median(times.into_iter().rev().take(SAMPLE as usize), Duration::as_secs_f64);
        let logged = || {
            // Its confirm comes after the checkpoint is written.
            topic.connect(&broker.endpoint)?.publish(1)?;
            let segment =
                probe::segments(&broker.cluster.shard_dir(0)).pop().context("no segment")?;
            anyhow::Ok(probe::written_bytes(&segment)?.len() as u64)
        };
        let first = logged()?;
        pass_one(topic.connect(&broker.endpoint)?)?;
        let next = logged()? - first;
        let rate = median_rate(&workload)?;
        figures.extend([
            Figure::time(format!("{when}: a restart"), time),
            Figure::size(
                format!("{when}: log written by a start, two messages and a checkpoint"),
                first,
            ),
            Figure::size(format!("{when}: and by the next two and their checkpoint"), next),
            Figure::new(format!("{when}: deliveries"), rate, Unit::PerSecond),
        ]);
    }
    ensure!(topic.verdict().lost.count == 1, "all but the last were taken: {}", topic.verdict());
    Ok(figures)
}

/// Restarts a one-shard address's broker itself, without the pause that `up` would make.
struct Restarter<'a> {
    cluster: &'a mut Cluster,
    endpoint: Endpoint,
    command: Command,
    is_ours: bool,
}

impl<'a> Restarter<'a> {
    fn new(cluster: &'a mut Cluster) -> anyhow::Result<Self> {
        let (endpoint, command) = (cluster.endpoints()?.remove(0), cluster.command_of(Broker(0))?);
        Ok(Self { cluster, endpoint, command, is_ours: false })
    }

    /// Gives the first client that gets in, and how long that took.
    fn restart<'t>(&mut self, topic: &'t Topic) -> anyhow::Result<(Client<'t>, Duration)> {
        let started = Instant::now();
        if std::mem::replace(&mut self.is_ours, true) {
            self.cluster.group.latest().kill()?;
            self.cluster.group.latest().wait()?;
        } else {
            self.cluster.kill(Broker(0))?;
        }
        self.cluster.group.spawn(&mut self.command)?;
        let client = wait_for("the broker", || topic.connect(&self.endpoint).ok())?;
        Ok((client, started.elapsed()))
    }
}
