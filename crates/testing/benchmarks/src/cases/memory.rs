//! Resident memory: of a broker and its forwarder, or of a RabbitMQ node.

use std::{thread, time::Duration};

use anyhow::ensure;
use topicmesh_load::{Load, Workload};
use topicmesh_testbed::{Topic, probe};

use super::{Case, Figures};
use crate::{
    figure::{Figure, grouped},
    subject::{Server, Subject, finish},
    table::Rival,
};

/// Only the first case of each size may have a rival, since RabbitMQ must be unused.
pub const CASES: &[Case] = &[
    Case::new("idle", 3, idle).beside(&[Rival::QUORUM]),
    Case::new("backlog", 1, |subject| backlog(subject, 1_000_000)).beside(&[Rival::QUORUM]),
    Case::new("backlog", 1, |subject| backlog(subject, 10_000_000)),
];

fn idle(subject: &mut Subject) -> Figures {
    const SETTLING: Duration = Duration::from_secs(2);
    // A first login is part of any life, and checking its password takes memory.
    Topic::new("unused").connect(&subject.server.endpoints()?[0])?.close()?;
    thread::sleep(SETTLING);
    let heaps = subject.server.pids(0)?.into_iter().map(probe::anonymous_bytes);
    Ok(vec![
        Figure::size("idle, one of 3 shards", subject.server.resident_bytes(0)?),
        Figure::size("of that, heap and stacks", heaps.sum::<anyhow::Result<_>>()?),
    ])
}

fn backlog(subject: &mut Subject, count: u64) -> Figures {
    let count = subject.scaled(count);
    let workload = Workload { held: 1, messages: Some(count), ..subject.workload()? };
    let (queue, endpoint) = (workload.queue(0), workload.publish_to[0].clone());
    let mut load = Load::start(workload)?;
    load.wait_until(|now| now.confirmed == count)?;
    let label = format!("a backlog of {} × 256 B", grouped(count));
    let figure = Figure::size(label, subject.server.resident_bytes(0)?);
    match subject.server {
        Server::Topicmesh(_) => _ = finish(load)?,
        // Draining it would take another minute.
        _ => {
            let held = Topic::new("unused").connect(&endpoint)?.backlog(&queue)?;
            ensure!(u64::from(held) == count, "the queue holds {held} of {count}");
        }
    }
    Ok(vec![figure])
}
