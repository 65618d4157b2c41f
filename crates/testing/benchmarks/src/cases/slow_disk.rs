//! Live traffic beside work that reads a disk as slow as a cloud volume.

use std::time::Instant;

use topicmesh_load::{
    Load, Workload,
    client::{Connection, Endpoint, Event, QueueKind},
};
use topicmesh_testbed::{drop_page_cache, probe, wait_until};

use super::{Case, Figures};
use crate::{
    figure::{Figure, Unit, grouped},
    subject::{Subject, block_on, finish, p99, publish_all},
};

pub const CASES: &[Case] =
    &[Case { slow_disk: true, starts: 3, ..Case::new("beside-reads", 1, beside_reads) }];

/// The queue `all` keeps the whole backlog on the disk. `reader` and `kept` have one message in 100.
fn beside_reads(subject: &mut Subject) -> Figures {
    let (count, endpoint) = (subject.scaled(2_000_000), subject.server.endpoints()?.remove(0));
    let dir = subject.server.cluster()?.shard_dir(0);
    with_connection(&endpoint, async |connection| {
        for (queue, key) in [("all", "cold.*"), ("reader", "cold.rare"), ("kept", "cold.rare")] {
            connection.declare(queue, QueueKind::Durable, &[]).await?;
            connection.bind(queue, "amq.topic", key).await?;
        }
        Ok(())
    })?;
    let key = |number| if number % 100 == 0 { "cold.rare" } else { "cold.common" }.to_owned();
    publish_all(&endpoint, "amq.topic", (0..count).map(key))?;
    let live = Workload { subscriptions: 3, rate: Some(2000.0), ..subject.workload()? };
    let alone = subject.latency("3 live subscriptions, 2,000 a second: p99", &live)?;

    drop_page_cache(&dir)?;
    let (load, started) = (Load::start(live.clone())?, Instant::now());
    with_connection(&endpoint, async |connection| take(connection, "reader", count / 100).await)?;
    let rate = count as f64 / started.elapsed().as_secs_f64();
    let label = format!("the same while a fourth catches up on 1% of {}", grouped(count));
    let beside_reader = p99(&label, &finish(load)?);

    drop_page_cache(&dir)?;
    let (load, started) = (Load::start(live)?, Instant::now());
    with_connection(&endpoint, async |connection| Ok(connection.delete("all").await?))?;
    wait_until("the compaction", || probe::disk_bytes(&dir) <= 100 << 20)?;
    let compaction = Figure::time("that compaction", started.elapsed());
    let beside_compaction = p99("the same while the other 99% are compacted away", &finish(load)?);
    with_connection(&endpoint, async |connection| take(connection, "kept", count / 100).await)?;

    let rate = Figure::new("messages that the fourth passes over", rate, Unit::PerSecond);
    Ok(vec![alone, beside_reader, beside_compaction, rate, compaction])
}

fn with_connection(
    endpoint: &Endpoint,
    work: impl AsyncFnOnce(&mut Connection) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    block_on(async {
        let mut connection = Connection::open(endpoint, 0).await?;
        work(&mut connection).await?;
        Ok(connection.close().await?)
    })
}

async fn take(connection: &mut Connection, queue: &str, count: u64) -> anyhow::Result<()> {
    connection.consume(queue, 1000, &[]).await?;
    let mut taken = 0;
    while taken < count {
        taken += u64::from(matches!(connection.event().await?, Event::Delivery(_)));
        if taken % 100 == 0 && taken > 0 {
            connection.ack(taken, true);
        }
    }
    Ok(())
}
