//! Processes are killed and paused under load, and nothing confirmed is lost.

use std::fs;

use topicmesh_load::Workload;
use topicmesh_testbed::{
    Process::{Broker, Forwarder, Registry},
    Setup, Signal, Topic, wait_for, wait_until,
};

use crate::{Result, assert_audit_is_whole, keeps_flowing, shards, start, steady};

#[test]
fn killed_brokers_lose_nothing_and_flag_what_they_repeat() -> Result {
    let cluster = shards(3).start()?;
    let mut load = start(steady(cluster.endpoints()?))?;
    for shard in [0, 1, 2, 0] {
        cluster.kill(Broker(shard))?;
        keeps_flowing(&mut load)?;
        cluster.wait_ready(shard)?;
    }
    for role in 0..2 {
        cluster.kill(Broker(cluster.leader_and_follower()?[role]))?;
        keeps_flowing(&mut load)?;
    }
    let report = load.finish()?;
    assert!(report.verdict.is_at_least_once() && report.reconnects > 0, "{report}");
    Ok(())
}

#[test]
fn killed_and_paused_forwarders_never_show() -> Result {
    let cluster = shards(3).start()?;
    let mut load = start(Workload { reconnect: false, ..steady(cluster.endpoints()?) })?;
    for shard in 0..3 {
        cluster.kill(Forwarder(shard))?;
        keeps_flowing(&mut load)?;
        cluster.wait_whole()?;
        cluster.signal(Forwarder(shard), Signal::STOP)?;
        keeps_flowing(&mut load)?;
        cluster.signal(Forwarder(shard), Signal::CONT)?;
    }
    let report = load.finish()?;
    assert!(report.verdict.is_exactly_once() && report.confirmed == report.sent, "{report}");
    Ok(())
}

#[test]
fn clients_go_on_and_reconnect_while_the_subscription_service_is_away() -> Result {
    let cluster = shards(3).start()?;
    let endpoints = cluster.endpoints()?;
    let topic = Topic::new("offline");
    let subscription = topic.connect(&endpoints[0])?.subscribe("audit")?;
    let mut load = start(Workload { reconnect: false, ..steady(cluster.endpoints()?) })?;

    cluster.signal(Registry, Signal::STOP)?;
    for endpoint in &endpoints {
        keeps_flowing(&mut load)?;
        topic.connect(endpoint)?.publish(100)?;
        // Applications declare and bind again each time they connect.
        let mut consumer = topic.connect(endpoint)?;
        consumer.bind("audit", topicmesh_load::client::QueueKind::Durable)?;
        consumer.consume("audit", 10)?;
        consumer.take(subscription, 100)?;
        consumer.close()?;
    }
    cluster.kill(Registry)?;
    keeps_flowing(&mut load)?;

    let report = load.finish()?;
    assert!(report.verdict.is_exactly_once(), "{report}");
    assert!(topic.verdict().is_exactly_once(), "{}", topic.verdict());
    Ok(())
}

#[test]
fn a_paused_leader_or_follower_leaves_the_view_and_loses_nothing_when_it_wakes() -> Result {
    let cluster = shards(3).start()?;
    let mut load = start(steady(cluster.endpoints()?))?;
    for role in 0..2 {
        let paused = cluster.leader_and_follower()?[role];
        cluster.signal(Broker(paused), Signal::STOP)?;
        wait_until("a view without it", || {
            let view = cluster.status((paused + 1) % 3).ok().and_then(|status| status.view);
            view.is_some_and(|view| !view.members.contains(&(paused as u32)))
        })?;
        keeps_flowing(&mut load)?;
        cluster.signal(Broker(paused), Signal::CONT)?;
        cluster.wait_whole()?;
        keeps_flowing(&mut load)?;
    }
    let report = load.finish()?;
    assert!(report.verdict.is_at_least_once() && report.reconnects > 0, "{report}");
    Ok(())
}

#[test]
fn five_shards_lose_leader_after_leader_down_to_two() -> Result {
    let cluster = Setup { restart: false, ..shards(5) }.start()?;
    let mut load = start(steady(cluster.endpoints()?))?;
    let mut alive = vec![0, 1, 2, 3, 4];
    while alive.len() > 2 {
        let view = wait_for("a view of those that live", || {
            cluster.status(alive[0] as usize).ok()?.view.filter(|view| view.members == alive)
        })?;
        cluster.kill(Broker(view.leader as usize))?;
        alive.retain(|&shard| shard != view.leader);
        keeps_flowing(&mut load)?;
    }
    let report = load.finish()?;
    assert!(report.verdict.is_at_least_once(), "{report}");
    Ok(())
}

#[test]
fn subscriptions_outlive_a_shard_that_is_gone_for_good() -> Result {
    let cluster = Setup { restart: false, ..shards(3) }.start()?;
    let topic = Topic::new("offline");
    let mut client = topic.connect(&cluster.endpoints()?[0])?;
    let offline = client.subscribe("audit")?;
    let mut load = start(steady(cluster.endpoints()?))?;
    client.publish(1000)?;

    cluster.kill(Broker(0))?;
    cluster.kill(Forwarder(0))?;
    fs::remove_dir_all(cluster.shard_dir(0))?;
    keeps_flowing(&mut load)?;

    assert_audit_is_whole(&topic, offline, &cluster.endpoints()?[2])?;
    let report = load.finish()?;
    assert!(report.verdict.is_at_least_once(), "{report}");
    Ok(())
}

#[test]
fn every_shard_in_turn_is_rebuilt_from_an_empty_directory() -> Result {
    let cluster = shards(3).start()?;
    let topic = Topic::new("offline");
    let mut client = topic.connect(&cluster.endpoints()?[0])?;
    let offline = client.subscribe("audit")?;
    client.publish(1000)?;
    let mut load = start(steady(cluster.endpoints()?))?;

    for shard in 0..3 {
        cluster.signal(Broker(shard), Signal::STOP)?;
        fs::rename(cluster.shard_dir(shard), cluster.dir().join(format!("lost-{shard}")))?;
        cluster.kill(Broker(shard))?;
        cluster.wait_ready(shard)?;
        keeps_flowing(&mut load)?;
    }

    // No disk that first held these messages is left.
    assert_audit_is_whole(&topic, offline, &cluster.endpoints()?[1])?;
    let report = load.finish()?;
    assert!(report.verdict.is_at_least_once(), "{report}");
    Ok(())
}

/// Runs more rounds, or another seed, with `CHAOS_ROUNDS` and `CHAOS_SEED`.
#[test]
fn several_failures_at_once_lose_nothing() -> Result {
    let setting =
        |name, default| std::env::var(name).map_or(Ok(default), |text| text.parse::<u64>());
    let mut random = fastrand::Rng::with_seed(setting("CHAOS_SEED", 1)?);
    let cluster = shards(3).start()?;
    let mut load = start(Workload { consumers: 2, ..steady(cluster.endpoints()?) })?;
    let mut processes: Vec<_> = (0..3).flat_map(|i| [Broker(i), Forwarder(i)]).collect();
    processes.push(Registry);

    for _ in 0..setting("CHAOS_ROUNDS", 5)? {
        random.shuffle(&mut processes);
        let (paused, killed) = (processes[0], &processes[1..random.usize(2..5)]);
        eprintln!("pausing {paused:?} and killing {killed:?}");
        cluster.signal(paused, Signal::STOP)?;
        killed.iter().try_for_each(|&process| cluster.kill(process))?;
        cluster.signal(paused, Signal::CONT)?;
        keeps_flowing(&mut load)?;
    }
    let report = load.finish()?;
    assert!(report.verdict.is_at_least_once(), "{report}");
    Ok(())
}
