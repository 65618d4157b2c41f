//! How long traffic stops when one of three nodes fails.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::ensure;
use futures::future::try_join_all;
use topicmesh_load::{
    Endpoint,
    QueueType::Quorum,
    client::{Connection, QueueKind},
};
use topicmesh_testbed::{Signal, Topic, probe, wait_for};

use super::Figures;
use crate::{
    figure::{Figure, grouped},
    subject::{Server, Subject, block_on},
};

#[derive(Clone, Copy)]
enum Victim {
    Leader,
    Follower,
}

pub fn killed(subject: &mut Subject) -> Figures {
    failover(subject, Victim::Follower, Signal::KILL, "the home is killed")
}

pub fn killed_leader(subject: &mut Subject) -> Figures {
    failover(subject, Victim::Leader, Signal::KILL, "the home, which is the leader, is killed")
}

pub fn silent(subject: &mut Subject) -> Figures {
    failover(subject, Victim::Follower, Signal::STOP, "the home goes silent")
}

pub fn silent_leader(subject: &mut Subject) -> Figures {
    failover(subject, Victim::Leader, Signal::STOP, "the home, which is the leader, goes silent")
}

/// From the signal until a client that turns to another node at once has had a delivery from the
/// failed node's queue, and another has had a confirm.
fn failover(subject: &Subject, victim: Victim, signal: Signal, what: &str) -> Figures {
    let (pid, [home, other]) = choose(subject, victim)?;
    let queue = subject.workload()?.name;
    let topic = Topic::new(&queue);
    let mut client = topic.connect(&home)?;
    let quorum = (subject.queue_type == Quorum).then_some(("x-queue-type", "quorum"));
    client.bind_with(&queue, QueueKind::Durable, quorum.as_slice())?;
    let subscription = topic.history().subscribe();
    client.publish(1000)?;
    client.consume(&queue, 100)?;
    client.take(subscription, 100)?;

    let started = Instant::now();
    probe::signal(pid, signal)?;
    let mut client = wait_for("a delivery through another node", || {
        let mut client = topic.connect(&other).ok()?;
        client.consume(&queue, 100).and_then(|()| client.take(subscription, 1)).ok()?;
        Some(client)
    })?;
    wait_for("a confirm", || topic.connect(&other).ok()?.publish(1).ok())?;
    let time = started.elapsed();
    client.take_all(subscription)?;
    ensure!(topic.verdict().is_lossless(), "{}", topic.verdict());
    Ok(vec![Figure::time(format!("deliveries and confirms resume after {what}"), time)])
}

/// From the kill until each of the leader's queues has been counted by its new home.
pub fn many_queues(subject: &mut Subject, count: u64) -> Figures {
    let count = subject.scaled(count);
    let (pid, [home, other]) = choose(subject, Victim::Leader)?;
    let topic = Topic::new("moved");
    for_each_queue(&home, count, async |connection, queue| {
        connection.declare(queue, QueueKind::Durable, &[]).await?;
        Ok(connection.bind(queue, "amq.topic", "moved").await?)
    })?;
    topic.connect(&home)?.publish(1)?;
    subject.server.cluster()?.wait_level()?;
    let brokers =
        (0..3).map(|node| Ok(subject.server.pids(node)?[0])).collect::<anyhow::Result<Vec<_>>>()?;
    let cpu = || {
        brokers
            .iter()
            .filter(|&&it| it != pid)
            .map(|&it| probe::cpu_time(it))
            .sum::<anyhow::Result<Duration>>()
    };
    let cpu_before = cpu()?;
    let started = Instant::now();
    probe::signal(pid, Signal::KILL)?;
    for_each_queue(&other, count, async |connection, queue| {
        while connection.declare(queue, QueueKind::Existing, &[]).await? == 0 {}
        Ok(())
    })?;
    let label = format!("{} queues serve again after their home is killed", grouped(count));
    let time = Figure::time(label, started.elapsed());
    let label = format!(
        "the other brokers' processor time for those {}, with counting each",
        grouped(count)
    );
    Ok(vec![time, Figure::time(label, cpu()? - cpu_before)])
}

fn for_each_queue(
    endpoint: &Endpoint,
    count: u64,
    visit: impl AsyncFn(&mut Connection, &str) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    const CLIENTS: u64 = 50;
    let client = async |first| {
        let mut connection = Connection::open(endpoint, 0).await?;
        for queue in (first..count).step_by(CLIENTS as usize) {
            visit(&mut connection, &format!("moved-{queue}")).await?;
        }
        anyhow::Ok(connection.close().await?)
    };
    block_on(try_join_all((0..CLIENTS).map(client))).map(drop)
}

/// Gives the victim's process, its endpoint and another node's.
fn choose(subject: &Subject, victim: Victim) -> anyhow::Result<(u32, [Endpoint; 2])> {
    // Shards that have only just started give each other longer to be heard.
    const SETTLING: Duration = Duration::from_secs(2);
    thread::sleep(SETTLING);
    let node = match &*subject.server {
        Server::Topicmesh(cluster) => cluster.leader_and_follower()?[victim as usize],
        _ => 0,
    };
    let endpoints = subject.server.endpoints()?;
    let both = [node, (node + 1) % endpoints.len()].map(|node| endpoints[node].clone());
    Ok((subject.server.pids(node)?[0], both))
}
