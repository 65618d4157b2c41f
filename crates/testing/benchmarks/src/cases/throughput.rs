//! The headline workloads.

use topicmesh_load::{
    QueueType::{self, Durable, Quorum, Stream},
    Workload,
};

use super::{Case, Figures};
use crate::subject::Subject;

const ALL: &[QueueType] = &[Quorum, Durable, Stream];

pub const CASES: &[Case] = &[
    Case::new("single", 1, single).beside(ALL),
    Case::new("fanout", 1, fanout).beside(ALL),
    Case::new("mesh", 3, mesh).beside(ALL),
    Case::new("latency", 3, latency).beside(&[Quorum]),
];

fn single(subject: &mut Subject) -> Figures {
    Ok(vec![subject.rate("1 shard, 1 publisher, 1 subscription, 256 B", subject.workload()?)?])
}

fn fanout(subject: &mut Subject) -> Figures {
    let workload = Workload { subscriptions: 50, ..subject.workload()? };
    Ok(vec![subject.rate("1 shard, 1 publisher, 50 subscriptions, 256 B", workload)?])
}

fn mesh(subject: &mut Subject) -> Figures {
    let workload =
        Workload { publishers: 3, subscriptions: 12, size_bytes: 1024, ..subject.workload()? };
    Ok(vec![subject.rate("3 shards, 3 publishers, 12 subscriptions, 1 KiB", workload)?])
}

fn latency(subject: &mut Subject) -> Figures {
    let mut workload = Workload { rate: Some(2000.0), ..subject.workload()? };
    workload.consume_from.rotate_left(1);
    Ok(vec![subject.latency("3 shards, 2,000 a second from one to another: p99", &workload)?])
}
