//! Memory, disk and open files over time.

use std::{
    fmt,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use topicmesh_testbed::{Cluster, Process::Broker, probe, wait_until};

use crate::{MEMORY_BYTES, SHARDS, STORAGE_BYTES, faults::SURVIVORS};

const MIB: u64 = 1 << 20;

struct Gauge {
    name: &'static str,
    read: fn(&Cluster) -> anyhow::Result<u64>,
    /// What it is shown in.
    unit: u64,
    /// By how much its mean may rise beyond a quarter, which is noise.
    slack: u64,
    limit: u64,
}

const GAUGES: [Gauge; 5] = [
    Gauge {
        name: "the broker's memory, MiB",
        read: |cluster| probe::resident_bytes(cluster.pid(SURVIVORS[0])?),
        unit: MIB,
        slack: 0,
        limit: MEMORY_BYTES,
    },
    Gauge {
        name: "the forwarder's memory, MiB",
        read: |cluster| probe::resident_bytes(cluster.pid(SURVIVORS[1])?),
        unit: MIB,
        slack: 0,
        limit: MEMORY_BYTES,
    },
    Gauge {
        name: "the fullest volume, MiB",
        read: fullest_volume,
        unit: MIB,
        slack: 8 * MIB,
        limit: STORAGE_BYTES,
    },
    Gauge {
        name: "the broker's open files",
        read: |cluster| probe::open_files(cluster.pid(SURVIVORS[0])?),
        unit: 1,
        slack: 0,
        limit: 1024,
    },
    Gauge {
        name: "the forwarder's open files",
        read: |cluster| probe::open_files(cluster.pid(SURVIVORS[1])?),
        unit: 1,
        slack: 0,
        limit: 1024,
    },
];

/// For each gauge, a reading of each second.
pub struct Readings([Vec<u64>; GAUGES.len()]);

pub fn watch(cluster: &Cluster, end: Instant) -> anyhow::Result<Readings> {
    let mut readings = Readings(Default::default());
    let survivor = cluster.pid(Broker(0))?;
    while Instant::now() < end {
        ensure!(cluster.pid(Broker(0))? == survivor, "a broker has ended that nobody killed");
        for (gauge, readings) in GAUGES.iter().zip(&mut readings.0) {
            readings.push((gauge.read)(cluster).context(gauge.name)?);
        }
        sleep(Duration::from_secs(1));
    }
    Ok(readings)
}

/// Waits until the disks are given back, once all queues are deleted.
pub fn at_rest(cluster: &Cluster) -> anyhow::Result<String> {
    cluster.wait_level()?;
    let is_empty = || fullest_volume(cluster).is_ok_and(|bytes| bytes <= STORAGE_BYTES / 16);
    wait_until("the disks to be given back", is_empty)?;
    let show = |it: &Gauge| anyhow::Ok(format!("{}: {}", it.name, (it.read)(cluster)? / it.unit));
    Ok(format!("at rest: {}", GAUGES.iter().map(show).collect::<Result<Vec<_>, _>>()?.join("; ")))
}

fn fullest_volume(cluster: &Cluster) -> anyhow::Result<u64> {
    (0..SHARDS).map(|it| probe::disk_bytes(&cluster.shard_dir(it))).max().context("no shards")
}

/// The mean and the highest, in each quarter of the time.
fn quarters(readings: &[u64]) -> Vec<(u64, u64)> {
    let summary = |part: &[u64]| {
        (part.iter().sum::<u64>() / part.len() as u64, part.iter().copied().max().unwrap_or(0))
    };
    readings.chunks(readings.len().div_ceil(4)).map(summary).collect()
}

impl Readings {
    /// The first quarter is for warming up.
    pub fn check_flat(&self) -> anyhow::Result<()> {
        for (Gauge { name, slack, limit, .. }, readings) in GAUGES.iter().zip(&self.0) {
            let quarters = quarters(readings);
            let (early, late) = (quarters[1].0, quarters[3].0);
            ensure!(late <= early + early / 4 + slack, "this has grown: {name}");
            ensure!(readings.iter().all(|it| it <= limit), "this has passed its limit: {name}");
        }
        Ok(())
    }
}

impl fmt::Display for Readings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| mean (highest) | first quarter | second | third | last |")?;
        writeln!(f, "|---|--:|--:|--:|--:|")?;
        for (Gauge { name, unit, .. }, readings) in GAUGES.iter().zip(&self.0) {
            let cell = |(mean, most): (u64, u64)| format!(" {} ({}) |", mean / unit, most / unit);
            writeln!(
                f,
                "| {name} |{}",
                quarters(readings).into_iter().map(cell).collect::<String>()
            )?;
        }
        Ok(())
    }
}
