//! The usual size and ten times that, to show that cost grows no faster than the work.

use std::time::Instant;

use futures::future::try_join_all;
use topicmesh_load::{
    Load, QueueType, Workload,
    client::{Connection, QueueKind},
};

use super::{Case, Figures};
use crate::{
    figure::{Figure, Unit, grouped},
    subject::{Subject, block_on, finish},
};

pub const CASES: &[Case] = &[
    Case::new("connections", 1, |subject| connections(subject, 1000)),
    Case::new("connections", 1, |subject| connections(subject, 10_000)),
    Case::new("subscriptions", 1, |subject| subscriptions(subject, 1000)),
    Case::new("subscriptions", 1, |subject| subscriptions(subject, 10_000)),
    Case::new("bindings", 1, |subject| bindings(subject, 10_000)),
    Case::new("bindings", 1, |subject| bindings(subject, 100_000)),
    Case::new("shards", 3, shards),
    Case::new("shards", 9, shards),
];

/// Each has an exclusive queue, and gets every message.
fn connections(subject: &mut Subject, count: u64) -> Figures {
    let count = subject.scaled(count);
    let what = format!("{} connections", grouped(count));
    let started = Instant::now();
    let load = Load::start(Workload {
        queue_type: QueueType::Exclusive,
        subscriptions: count as usize,
        messages: Some(subject.scaled(4_000_000) / count),
        ..subject.workload()?
    })?;
    let setup = Figure::time(format!("{what}: log in and subscribe"), started.elapsed());
    let rate = finish(load)?.deliveries_per_second;
    let peak = topicmesh_testbed::probe::peak_resident_bytes(subject.server.pids(0)?[0])?;
    Ok(vec![
        setup,
        Figure::size(format!("{what}: the broker's peak memory"), peak),
        Figure::new(format!("{what}: deliveries to all"), rate, Unit::PerSecond),
    ])
}

fn subscriptions(subject: &mut Subject, count: u64) -> Figures {
    let count = subject.scaled(count);
    beside_bystanders(subject, &format!("{} durable subscriptions", grouped(count)), count, 1)
}

fn bindings(subject: &mut Subject, count: u64) -> Figures {
    const QUEUES: u64 = 100;
    let count = subject.scaled(count);
    beside_bystanders(subject, &format!("{} bindings", grouped(count)), QUEUES, count / QUEUES)
}

/// Makes queues whose patterns match nothing, and then runs the standard workload.
fn beside_bystanders(subject: &Subject, what: &str, queues: u64, bindings_each: u64) -> Figures {
    const CLIENTS: u64 = 100;
    let endpoint = subject.server.endpoints()?.remove(0);
    let client = async |first| {
        let mut connection = Connection::open(&endpoint, 0).await?;
        for queue in (first..queues).step_by(CLIENTS as usize) {
            let name = format!("bystander-{queue}");
            connection.declare(&name, QueueKind::Durable, &[]).await?;
            for i in 0..bindings_each {
                let pattern = match (queue + i) % 3 {
                    0 => format!("{name}.{i}"),
                    1 => format!("*.{name}.{i}"),
                    _ => format!("#.{name}.{i}.#"),
                };
                connection.bind(&name, "amq.topic", &pattern).await?;
            }
        }
        anyhow::Ok(connection.close().await?)
    };
    let started = Instant::now();
    block_on(try_join_all((0..CLIENTS).map(client)))?;
    Ok(vec![
        Figure::time(format!("{what}: make them"), started.elapsed()),
        Figure::size(format!("{what}: memory"), subject.server.resident_bytes(0)?),
        subject.rate(&format!("{what}: deliveries to one more"), subject.workload()?)?,
    ])
}

fn shards(subject: &mut Subject) -> Figures {
    let count = subject.server.nodes();
    let what = format!("{count} shards");
    let idle =
        Figure::size(format!("{what}: idle memory of one"), subject.server.resident_bytes(0)?);
    let workload = Workload { publishers: count, subscriptions: 4 * count, ..subject.workload()? };
    let label = format!("{what}: deliveries, a publisher and 4 subscriptions on each");
    Ok(vec![idle, subject.rate(&label, workload)?])
}
