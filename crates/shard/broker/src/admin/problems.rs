//! What is wrong, in words for somebody on call: the cause, and what to do.

use std::time::{Duration, SystemTime};

use topicmesh_admin::{Consumer, HALTED, ShardReport, View};
use topicmesh_engine::{PeerInfo, Phase, QueueInfo, Shard, Status, Value};

use super::Fault;
use crate::Broker;

const DISK_WARNING_PERCENT: u64 = 80;
const LAG_WARNING_BYTES: u64 = 64 << 20;
const SKEW_WARNING_MS: u64 = 1000;
const EXPIRY_WARNING: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// A backlog whose oldest message is younger than this is only traffic under way.
const BEHIND_MS: u64 = 10_000;
const SUBSCRIPTIONS_NAMED: usize = 20;

/// Merges what the shards say, so that each cause is named once.
pub fn of_address(
    reports: &[(u32, Result<ShardReport, Fault>)],
    view: Option<&View>,
    copies: u32,
    wanted_copies: u32,
) -> Vec<String> {
    let is_member = |shard: &u32| view.is_none_or(|view| view.members.contains(shard));
    let answering = reports.iter().filter(|(shard, report)| is_member(shard) && report.is_ok());
    let (answering, mut problems) = (answering.count(), Vec::new());
    if answering < copies as usize {
        problems.push(format!(
            "confirms wait: they need {copies} shards, and only {answering} can be reached"
        ));
    }
    if copies < wanted_copies {
        problems.push(format!(
            "messages are confirmed on {copies} of the {wanted_copies} shards that `copies` asks \
             for, until more have joined the view; see what those wait for"
        ));
    }
    let serves = |report: &ShardReport| report.phase == Phase::Serving.name();
    let is_down = !reports.iter().any(|(_, report)| report.as_ref().is_ok_and(serves));
    for (shard, report) in reports {
        let found = match report {
            Ok(report) => report.problems.clone(),
            Err(fault) => vec![format!("{}; check its pod", fault.text)],
        };
        for mut problem in found {
            // While others serve, a shard that finds itself halted is only cut off.
            if is_down && let Some(why) = problem.strip_prefix(&format!("shard {shard} {HALTED}")) {
                problem = format!("the address {HALTED}{why}");
            }
            // That a silent shard is out of sync is no news, and nor that all are while none serves.
            let mut implied = reports.iter().filter(|(_, report)| is_down || report.is_err());
            let is_implied = implied.any(|(other, _)| problem == out_of_sync(*other, *shard));
            if !is_implied && !problems.contains(&problem) {
                problems.push(problem);
            }
        }
    }
    problems
}

/// Those that concern the whole address are worded alike on every shard, so they can be merged.
pub fn of_shard(
    broker: &Broker,
    status: &Status,
    connections: usize,
    unreadiness: Option<String>,
) -> Vec<String> {
    let shard = broker.identity.ordinal;
    let percent = status.disk_used_bytes * 100 / broker.limits.engine.storage_bytes.max(1);
    let (missing, lost) = (status.missing_records, status.counters.lost_records);
    let own = [
        unreadiness.map(|why| format!("shard {shard} {why}")),
        status.blocked.map(|why| format!("publishers are blocked: {why}")),
        (percent >= DISK_WARNING_PERCENT).then(|| {
            format!(
                "shard {shard} has used {percent}% of its disk; \
                 consume or purge a backlog, or raise storage.size"
            )
        }),
        (connections >= broker.limits.max_connections).then(|| {
            format!("shard {shard} refuses new clients; add shards, or raise limits.maxConnections")
        }),
        (missing > 0)
            .then(|| format!("shard {shard} is fetching {missing} missing records from its peers")),
        (lost > 0).then(|| {
            format!("shard {shard} lost {lost} damaged records that no peer had; check its volume")
        }),
        (status.shortened_windows > 0).then(|| format!(
                "memory has cut short the deduplication window of {} of the queues, so late repeats \
                 get in; raise resources.limits.memory, or lower x-cache-ttl", status.shortened_windows)),
(!broker.registry.is_connected()).then(|| {
            format!(
                "shard {shard} cannot reach the subscription service, \
                 so the view cannot change, and a lost shard's queues would wait; check its pods"
            )
        }),
    ];
    let expiring = broker.identity.certificates().filter_map(|(purpose, tls)| {
        let left = tls.expires().duration_since(SystemTime::now()).unwrap_or_default();
        (left < EXPIRY_WARNING).then(|| {
            let hours = left.as_secs() / 3600;
            format!("the '{purpose}' certificate has {hours} hours left; check what renews it")
        })
    });
    let peers = status.peers.iter().filter_map(|peer| of_peer(shard, peer));
    own.into_iter().flatten().chain(expiring).chain(peers).collect()
}

/// The applied subscriptions that are not in force.
pub fn of_subscriptions(shard: &Shard) -> Vec<String> {
    let mut all = shard.subscription_problems();
    let mut problems: Vec<_> = all.by_ref().take(SUBSCRIPTIONS_NAMED).collect();
    problems.extend(all.next().map(|_| {
        "more DurableSubscriptions are not in force; mend those that are named to see them".into()
    }));
    problems
}

fn out_of_sync(other: u32, shard: u32) -> String {
    format!("shard {other} is out of sync with shard {shard}; check its pod and the network")
}

fn of_peer(shard: u32, peer: &PeerInfo) -> Option<String> {
    let (other, skew_ms) = (peer.ordinal, peer.clock_skew_ms.unsigned_abs());
    Some(if !peer.in_sync {
        out_of_sync(other, shard)
    } else if !peer.linked {
        format!("shard {shard}'s forwarder does not reach shard {other}; see the forwarder's log")
    } else if peer.lag_bytes >= LAG_WARNING_BYTES {
        let lag = peer.lag_bytes >> 20;
        format!("shard {other} is {lag} MiB behind shard {shard}; check its disk and the network")
    } else if skew_ms >= SKEW_WARNING_MS {
        format!(
            "the clocks of shards {shard} and {other} differ by {skew_ms} ms, \
             which upsets TTLs and last values; check the nodes' time service"
        )
    } else {
        return None;
    })
}

pub fn group_mode(queue: &QueueInfo) -> &str {
    match queue.declaration.arguments.get("x-group-mode") {
        Some(Value::Text(mode)) => mode,
        _ => "sticky",
    }
}

/// Why a consumer of whole groups may never finish the one that it has.
pub fn of_reducer(consumer: &Consumer) -> Option<String> {
    let (size, prefetch) = (consumer.stuck_in_group?, consumer.prefetch);
    let who = consumer.connection.as_ref().map_or("a tail".into(), |id| format!("connection {id}"));
    Some(format!(
        "{who} has a prefetch of {prefetch} and a group of {size} pieces, of which it has acknowledged \
         none; if it acknowledges only at the end, raise its prefetch to at least {size}"
    ))
}

/// Why a queue may be behind, or be getting nothing.
pub fn of_queue(queue: &QueueInfo, is_bound: bool, status: &Status) -> Vec<String> {
    let QueueInfo { home, backlog, dead_letters, .. } = *queue;
    let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let age_ms = queue.oldest_ms.map_or(0, |oldest_ms| now_ms.saturating_sub(oldest_ms));
    let group_mode = group_mode(queue);
    let is_stuck = queue.consumers > 0 && age_ms >= BEHIND_MS;
    let is_home_lost = status.peers.iter().any(|peer| peer.ordinal == home && !peer.in_sync);
    let notes = [
        (backlog > 0 && queue.consumers == 0).then(|| {
            format!("it has a backlog of {backlog} and no consumer; start one, or purge it")
        }),
        // Pieces may wait for weeks through no fault of the consumers.
        (is_stuck && group_mode != "complete").then(|| {
            "its consumers are too slow, or do not acknowledge; add consumers, \
             or close the connection of one that holds on to its messages"
                .into()
        }),
        (backlog > 0 && group_mode == "complete").then(|| {
            "pieces wait until their group is complete; see `topicmesh groups list`".into()
        }),
        (backlog > 0 && group_mode == "exclusive").then(|| {
            "a consumer gets no other group until its own is closed; \
             check that publishers close their groups"
                .into()
        }),
        queue
            .is_replaying
            .then(|| "it is being given retained messages, and new ones wait behind those".into()),
        queue.shortened_window_ms.map(|window_ms| {
            format!(
                "for want of memory it remembers ids for only {} s, so a later repeat gets in; \
                 raise resources.limits.memory",
                window_ms / 1000
            )
        }),
        is_home_lost.then(|| {
            format!("its home, shard {home}, is out of sync, so these figures may be out of date")
        }),
        (dead_letters > 0).then(|| {
            format!("{dead_letters} of its messages failed; see `topicmesh dead-letters list`")
        }),
        (!is_bound).then(|| "it has no bindings, so it gets only what is sent to its name".into()),
    ];
    notes.into_iter().flatten().collect()
}
