//! The headline workloads.

use topicmesh_load::Workload;

use super::{Case, Figures};
use crate::{subject::Subject, table::Rival};

const RABBITS: &[Rival] = &[Rival::QUORUM, Rival::CLASSIC, Rival::STREAM];
const ALL: &[Rival] = &[Rival::JetStream, Rival::QUORUM, Rival::CLASSIC, Rival::STREAM];

pub const CASES: &[Case] = &[
    Case::new("single", 1, single).beside(RABBITS),
    Case::new("fanout", 1, fanout).beside(RABBITS),
    Case::new("across", 3, across).beside(&[Rival::JetStream, Rival::QUORUM]),
    Case::new("mesh", 3, mesh).beside(ALL),
];

fn single(subject: &mut Subject) -> Figures {
    Ok(vec![subject.rate("1 shard, 1 publisher, 1 subscription, 256 B", subject.workload()?)?])
}

fn fanout(subject: &mut Subject) -> Figures {
    let workload = Workload { subscriptions: 50, ..subject.workload()? };
    Ok(vec![subject.rate("1 shard, 1 publisher, 50 subscriptions, 256 B", workload)?])
}

fn across(subject: &mut Subject) -> Figures {
    Ok(vec![subject.rate("3 shards, from one to another, 256 B", subject.crossing_workload()?)?])
}

fn mesh(subject: &mut Subject) -> Figures {
    let workload =
        Workload { publishers: 3, subscriptions: 12, size_bytes: 1024, ..subject.workload()? };
    Ok(vec![subject.rate("3 shards, 3 publishers, 12 subscriptions, 1 KiB", workload)?])
}
