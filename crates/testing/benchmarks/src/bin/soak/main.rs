//! `make soak`: mixed traffic on small volumes, with kills and pauses, under the history checker. It
//! fails if anything is lost, or if memory, disk or open files go on growing.

mod faults;
mod gauges;
mod traffic;

use std::{
    env,
    thread::{self, ScopedJoinHandle},
    time::{Duration, Instant},
};

use anyhow::anyhow;
use clap::Parser;
use serde_json::json;
use topicmesh_testbed::{Cluster, Setup};

const SHARDS: usize = 3;
const STORAGE_BYTES: u64 = 128 << 20;
const MEMORY_BYTES: u64 = 256 << 20;

/// Soaks the topicmesh binary beside this one, with its data under TMPDIR.
#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(2..=1440))]
    minutes: u64,
    /// Decides the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let spec = json!({
        "shards": SHARDS,
        "storage": { "size": STORAGE_BYTES.to_string() },
        "resources": { "limits": { "memory": MEMORY_BYTES.to_string() } },
    });
    let setup = Setup::new(env::current_exe()?.with_file_name("topicmesh"), SHARDS);
    let mut cluster = Setup { spec, cores: Some(2), ..setup }.start()?;
    let result = soak(&cluster, &args);
    cluster.group.show_log(result.is_err());
    result
}

fn soak(cluster: &Cluster, args: &Args) -> anyhow::Result<()> {
    let end = Instant::now() + Duration::from_secs(60 * args.minutes);
    let endpoints = cluster.endpoints()?;
    let (steady, rounds, churn, faults, gauges) = thread::scope(|scope| {
        let steady = scope.spawn(|| traffic::steady(&endpoints, end));
        let rounds = scope.spawn(|| traffic::rounds(&endpoints, end));
        let churn = scope.spawn(|| traffic::churn(&endpoints, end));
        let faults = scope.spawn(|| faults::strike(cluster, args.seed, end));
        let gauges = gauges::watch(cluster, end);
        (join(steady), join(rounds), join(churn), join(faults), gauges)
    });
    let gauges = gauges?;
    println!("{gauges}");
    let failures = [steady, rounds, churn, faults].into_iter().filter_map(|result| {
        result
            .map(|summary| println!("{summary}"))
            .inspect_err(|error| println!("FAILED: {error:#}"))
            .err()
    });
    anyhow::ensure!(failures.count() == 0, "the soak has failed");
    gauges.check_flat()?;
    println!("{}", gauges::at_rest(cluster)?);
    Ok(())
}

fn join(thread: ScopedJoinHandle<'_, anyhow::Result<String>>) -> anyhow::Result<String> {
    thread.join().map_err(|_| anyhow!("a thread panicked"))?
}
