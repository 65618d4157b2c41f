//! What this machine can do with no broker in the way.

use std::{
    fmt, fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use rustix::fs::{FallocateFlags, fallocate};

use crate::figure::{median, rounded};

pub struct Machine {
    pub loopback_bytes_per_second: f64,
    pub synced_bytes_per_second: f64,
    sync_time: Duration,
    processor: String,
}

impl Machine {
    pub fn measure(quick: bool) -> anyhow::Result<Self> {
        const LARGE_BYTES: usize = 4 << 20;
        let shrink = if quick { 16 } else { 1 };
        let of_three = |run: &dyn Fn() -> anyhow::Result<f64>| {
            anyhow::Ok(median([run()?, run()?, run()?], |value| *value))
        };
        let info = fs::read_to_string("/proc/cpuinfo")?;
        let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let cores = thread::available_parallelism()?;
        Ok(Self {
            loopback_bytes_per_second: of_three(&|| loopback((1 << 30) / shrink))?,
            synced_bytes_per_second: LARGE_BYTES as f64
                / of_three(&|| sync_seconds(LARGE_BYTES, 48 / shrink))?,
            sync_time: Duration::from_secs_f64(of_three(&|| sync_seconds(4096, 100))?),
            processor: format!("{cores} cores, {}", model.map_or("unknown", |(_, name)| name)),
        })
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let loopback = rounded(self.loopback_bytes_per_second / 1e9);
        let synced = rounded(self.synced_bytes_per_second / 1e6);
        let sync_ms = rounded(self.sync_time.as_secs_f64() * 1e3);
        writeln!(f, "| processor | loopback | fsynced, 4 MiB at a time | one fsync of 4 KiB |")?;
        writeln!(f, "|---|--:|--:|--:|")?;
        writeln!(f, "| {} | {loopback} GB/s | {synced} MB/s | {sync_ms} ms |", self.processor)
    }
}

/// Bytes a second through one TCP connection.
fn loopback(total_bytes: usize) -> anyhow::Result<f64> {
    const CHUNK_BYTES: usize = 128 << 10;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut sender = TcpStream::connect(listener.local_addr()?)?;
    let (mut receiver, _) = listener.accept()?;
    let (started, chunks) = (Instant::now(), total_bytes / CHUNK_BYTES);
    let mut chunk = vec![1; CHUNK_BYTES];
    let sent = chunk.clone();
    thread::spawn(move || (0..chunks).try_for_each(|_| sender.write_all(&sent)));
    (0..chunks).try_for_each(|_| receiver.read_exact(&mut chunk))?;
    Ok(total_bytes as f64 / started.elapsed().as_secs_f64())
}

/// The mean time to append to a preallocated file and sync it.
fn sync_seconds(size_bytes: usize, count: usize) -> anyhow::Result<f64> {
    let mut bytes = vec![0; size_bytes];
    fastrand::fill(&mut bytes);
    let mut file = tempfile::tempfile()?;
    fallocate(&file, FallocateFlags::empty(), 0, (size_bytes * count) as u64)?;
    let started = Instant::now();
    (0..count).try_for_each(|_| file.write_all(&bytes).and_then(|()| file.sync_data()))?;
    Ok(started.elapsed().as_secs_f64() / count as f64)
}
