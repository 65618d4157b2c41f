//! The clients. Each kind gives a line about what it has done, or fails.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use topicmesh_load::{
    Load, Protocol, Report, Workload,
    client::{Connection, Endpoint, Envelope, QueueKind},
};

use crate::{SHARDS, STORAGE_BYTES};

/// Publishers and competing consumers on every shard, from start to end.
pub fn steady(endpoints: &[Endpoint], end: Instant) -> anyhow::Result<String> {
    let load = Load::start(Workload {
        subscriptions: 3,
        consumers: 2,
        size_bytes: 1024,
        rate: Some(300.0),
        duration: Some(end.saturating_duration_since(Instant::now())),
        ..reconnecting(endpoints)
    })?;
    let Report { confirmed, deliveries, reconnects, verdict, .. } = finish(load)?;
    Ok(format!(
        "steady: {confirmed} confirmed, {deliveries} delivered, {reconnects} reconnects; {verdict}"
    ))
}

/// By turns: a backlog that fills the disks, the largest messages, AMQP 1.0, and a burst.
pub fn rounds(endpoints: &[Endpoint], end: Instant) -> anyhow::Result<String> {
    let (mut rounds, mut confirmed, mut size_bytes) = (0, 0, 0);
    while Instant::now() < end {
        let sized = |size_bytes: usize, total_bytes: u64, rate| Workload {
            size_bytes,
            messages: Some(total_bytes / size_bytes as u64),
            rate: Some(rate),
            window: ((1 << 20) / size_bytes).clamp(1, 1000),
            prefetch: 10,
            ack_every: 1,
            ..reconnecting(endpoints)
        };
        let workload = match rounds % 4 {
            0 => Workload { held: 1, ..sized(64 << 10, STORAGE_BYTES * 3 / 2, 200.0) },
            1 => sized(16 << 20, 2 * STORAGE_BYTES, 1.0),
            2 => Workload { protocol: Protocol::Amqp10, ..sized(4096, 20 << 20, 300.0) },
            _ => Workload {
                subscriptions: 5,
                prefetch: 1000,
                ack_every: 100,
                ..sized(256, 20 << 20, 50_000.0)
            },
        };
        let (is_held, each_bytes) = (workload.held > 0, workload.size_bytes as u64);
        let mut load = Load::start(workload)?;
        if is_held {
            load.wait_until(|now| now.confirmed * each_bytes >= STORAGE_BYTES / 2)?;
            // The publishers are blocked, and the faults go on.
            std::thread::sleep(Duration::from_secs(10));
            load.release();
        }
        let report = finish(load).with_context(|| format!("round {rounds}"))?;
        (rounds, confirmed) = (rounds + 1, confirmed + report.confirmed);
        size_bytes += report.confirmed * each_bytes;
    }
    Ok(format!("rounds: {rounds}, with {confirmed} confirmed, {} MiB; none lost", size_bytes >> 20))
}

/// Clients that make an exclusive queue, get a message, and vanish without settling it.
pub fn churn(endpoints: &[Endpoint], end: Instant) -> anyhow::Result<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut served, mut failed) = (0, 0);
    for endpoint in endpoints.iter().cycle().take_while(|_| Instant::now() < end) {
        let visit = async { tokio::time::timeout(Duration::from_secs(5), visit(endpoint)).await? };
        *if runtime.block_on(visit).is_ok() { &mut served } else { &mut failed } += 1;
        std::thread::sleep(Duration::from_millis(50));
    }
    ensure!(served > 4 * failed, "of the passing clients {served} were served, and {failed} not");
    Ok(format!("passing clients: {served} served, {failed} met a fault"))
}

async fn visit(endpoint: &Endpoint) -> anyhow::Result<()> {
    let (mut connection, name) =
        (Connection::open(endpoint, 0).await?, format!("passing-{:016x}", fastrand::u64(..)));
    connection.declare(&name, QueueKind::Exclusive, &[]).await?;
    connection.bind(&name, "amq.topic", &name).await?;
    connection.consume(&name, 1, &[]).await?;
    connection.publish(&Envelope::new("amq.topic", &name, name.len()), name.as_bytes());
    connection.event().await?;
    Ok(())
}

fn reconnecting(endpoints: &[Endpoint]) -> Workload {
    Workload { publishers: SHARDS, reconnect: true, ..Workload::new(endpoints.to_vec()) }
}

fn finish(load: Load) -> anyhow::Result<Report> {
    let report = load.finish()?;
    ensure!(report.verdict.is_at_least_once(), "{report}");
    Ok(report)
}
