//! The binary as users run it: real processes on loopback, judged by the history checker.

mod bench;
mod bridge;
mod chaos;
mod delivery;
mod fe2o3;
mod formats;
mod lapin_client;
mod partitions;
mod pitfalls;
mod stock;
mod storage;
mod up;
mod upgrades;
mod validate;
mod workers;

use std::process::{Command, Output};

use topicmesh_load::{Endpoint, Load, Workload};
use topicmesh_testbed::{DEADLINE, Setup, Topic};

const PROGRAM: &str = env!("CARGO_BIN_EXE_topicmesh");

type Result<T = ()> = anyhow::Result<T>;

fn shards(count: usize) -> Setup {
    Setup::new(PROGRAM, count)
}

fn topicmesh(arguments: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(arguments);
    command
}

/// Runs a command that must succeed, and returns what it printed.
fn output(command: &mut Command) -> Result<String> {
    let Output { status, stdout, stderr } = command.output()?;
    anyhow::ensure!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
    Ok(String::from_utf8(stdout)?)
}

/// Runs a command that must fail, with a message that has all of `words`.
#[track_caller]
fn assert_refused(command: &mut Command, words: &[&str]) {
    let Output { status, stderr, .. } = command.output().expect("the program runs");
    let message = String::from_utf8_lossy(&stderr);
    assert_eq!(status.code(), Some(1), "{message}");
    for word in words {
        assert!(message.contains(word), "{word:?} is not in: {message}");
    }
}

/// A publisher and a subscription on each of three shards, whose clients reconnect.
fn steady(endpoints: Vec<Endpoint>) -> Workload {
    Workload {
        publishers: 3,
        subscriptions: 3,
        rate: Some(1500.0),
        reconnect: true,
        ..Workload::new(endpoints)
    }
}

/// Starts a load, and waits until it flows.
fn start(workload: Workload) -> Result<Load> {
    let mut load = Load::start(workload)?;
    keeps_flowing(&mut load)?;
    Ok(load)
}

/// Waits until more is confirmed, and every subscription has had more deliveries.
fn keeps_flowing(load: &mut Load) -> Result {
    const MORE: u64 = 200;
    let before = load.progress();
    load.wait_until(|now| {
        let mut delivered = now.delivered.iter().zip(&before.delivered);
        now.confirmed > before.confirmed + MORE && delivered.all(|(now, then)| *now > then + MORE)
    })
}

/// Takes what the queue `audit` is owed through one shard, and expects each message once.
fn assert_audit_is_whole(topic: &Topic, subscription: usize, through: &Endpoint) -> Result {
    let mut consumer = topic.connect(through)?;
    consumer.consume("audit", 100)?;
    consumer.take_all(subscription)?;
    // A repeat of the last messages would come before this one.
    topic.connect(through)?.publish(1)?;
    consumer.take_all(subscription)?;
    assert!(topic.verdict().is_exactly_once(), "{}", topic.verdict());
    consumer.close()
}

/// Runs lapin's part of a test.
fn block_on<T>(task: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { tokio::time::timeout(DEADLINE, task).await? })
}
