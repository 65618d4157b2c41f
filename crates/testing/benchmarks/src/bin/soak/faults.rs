//! Kills and pauses, at random.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use topicmesh_testbed::{
    Cluster,
    Process::{self, Broker, Forwarder, Registry},
    Signal,
};

use crate::SHARDS;

/// They are only ever paused. A restart would hide a leak.
pub const SURVIVORS: [Process; 2] = [Broker(0), Forwarder(0)];

pub fn strike(cluster: &Cluster, seed: u64, end: Instant) -> anyhow::Result<String> {
    let (mut random, mut kills, mut pauses) = (fastrand::Rng::with_seed(seed), 0, 0);
    let of_shards = (0..SHARDS).flat_map(|it| [Broker(it), Broker(it), Forwarder(it)]);
    let victims: Vec<_> = of_shards.chain([Registry]).collect();
    loop {
        sleep(Duration::from_millis(random.u64(2000..20_000)));
        if Instant::now() >= end {
            return Ok(format!("faults: {kills} kills, and {pauses} pauses of up to 8 s"));
        }
        let victim = victims[random.usize(..victims.len())];
        if SURVIVORS.contains(&victim) || random.u8(..3) == 0 {
            cluster.signal(victim, Signal::STOP)?;
            sleep(Duration::from_millis(random.u64(100..8000)));
            cluster.signal(victim, Signal::CONT)?;
            pauses += 1;
        } else {
            cluster.kill(victim)?;
            kills += 1;
        }
    }
}
