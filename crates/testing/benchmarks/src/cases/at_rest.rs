//! What queues cost while nothing happens in them.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use topicmesh_load::{
    Load, Workload,
    client::{Connection, QueueKind},
};
use topicmesh_testbed::{Process::Broker, probe, wait_until};

use super::{Case, Figures};
use crate::{
    figure::{Figure, grouped},
    subject::{Subject, block_on, finish, publish_all},
};

pub const CASES: &[Case] = &[
    Case::new("offline", 1, |subject| offline(subject, 0, 0)),
    Case::new("offline", 1, |subject| offline(subject, 1000, 10)),
    Case::new("offline", 1, |subject| offline(subject, 10_000, 10)),
    Case::new("offline", 1, |subject| offline(subject, 10_000, 100)),
    // One is left for the trickle, under the default limit.
    Case::new("offline", 1, |subject| offline(subject, 99_999, 10)),
];

/// Each queue has messages of its own, which are spread over the whole log.
fn offline(subject: &mut Subject, queues: u64, backlog: u64) -> Figures {
    const CLIENTS: u64 = 100;
    let (queues, endpoint) = (subject.scaled(queues), subject.server.endpoints()?.remove(0));
    let name = |number: u64| format!("offline-{}", number % queues);
    let declare = async |first| {
        let mut connection = Connection::open(&endpoint, 0).await?;
        for number in (first..queues).step_by(CLIENTS as usize) {
            connection.declare(&name(number), QueueKind::Durable, &[]).await?;
        }
        anyhow::Ok(connection.close().await?)
    };
    block_on(try_join_all((0..CLIENTS).map(declare)))?;
    publish_all(&endpoint, "", (0..queues * backlog).map(name))?;
    let cluster = subject.server.cluster()?;
    wait_until("the mirrors", || {
        cluster.metric(Broker(0), "topicmesh_broker_unregistered_queues") == Some(0.0)
    })?;

    let (pid, period) = (cluster.pid(Broker(0))?, 4 * subject.period());
    let trickle = |duration| {
        anyhow::Ok(Workload { rate: Some(100.0), duration: Some(duration), ..subject.workload()? })
    };
    // The reports to the subscription service settle meanwhile.
    finish(Load::start(trickle(period + Duration::from_millis(queues / 10))?)?)?;
    let (before, started) = (probe::cpu_time(pid)?, Instant::now());
    let report = finish(Load::start(trickle(period)?)?)?;
    let cpu = (probe::cpu_time(pid)? - before).div_f64(started.elapsed().as_secs_f64());

    let label = format!("{} queues of {backlog} messages", grouped(queues));
    let details = vec![
        ("p99", Figure::time("", Duration::from_secs_f64(report.delivery_latency.p99_ms / 1e3))),
        ("the broker's peak memory", Figure::size("", probe::peak_resident_bytes(pid)?)),
    ];
    let details = details.into_iter().map(|(heading, it)| (heading, it.unit.show(it.value)));
    Ok(vec![Figure { details: details.collect(), ..Figure::time(label, cpu) }])
}
