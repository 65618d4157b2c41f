//! Real servers on loopback, for tests and benchmarks. Each has its own ports and temporary
//! directory, and ends with the process that started it, however that ends.

mod client;
mod cluster;
mod group;
mod network;
mod pods;
pub mod probe;
mod rabbitmq;
mod slow_disk;
mod tls;

use std::{
    net::{Ipv4Addr, TcpListener},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

pub use client::{Client, Received, Topic};
pub use cluster::{Cluster, Process, Setup};
pub use group::Group;
pub use network::{Network, Node};
pub use pods::Pods;
pub use rabbitmq::RabbitMq;
pub use rustix::process::Signal;
pub use slow_disk::drop_page_cache;
pub use tls::write_certificates;

/// Generous, since it matters only when something is broken or the machine is very busy.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until `attempt` gives a value.
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> anyhow::Result<T> {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return Ok(value);
        }
        anyhow::ensure!(started.elapsed() < DEADLINE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Polls until `condition` holds.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) -> anyhow::Result<()> {
    wait_for(what, || condition().then_some(()))
}

/// The first of sixteen free ports in a row. They are below the range that the system hands out,
/// so they stay free while a server restarts.
pub fn free_ports() -> u16 {
    const COUNT: u16 = 16;
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..).into());
    loop {
        // Ten thousand higher, where `up` puts the HTTP ports, is neither in this range nor the
        // system's.
        let first = 12_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 600) as u16 * COUNT;
        if (first..first + COUNT).all(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        {
            return first;
        }
    }
}
