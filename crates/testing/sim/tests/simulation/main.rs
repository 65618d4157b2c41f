//! The engine and the log in simulation: at random, and in scripted cases.

mod bounds;
mod clocks;
mod conflation;
mod consumers;
mod dead_letters;
mod deduplication;
mod delays;
mod disks;
mod estates;
mod failover;
mod features;
mod formats;
mod full_disks;
mod giving_way;
mod histories;
mod home_changes;
mod large_messages;
mod log;
mod mirrors;
mod new_volumes;
mod pacing;
mod partitions;
mod recovery;
mod repeated_binds;
mod replays;
mod seeds;
mod slow_disks;
mod suspects;
mod topology;
mod turns;
mod unused;
mod views;

use topicmesh_engine::{
    Binding, ClientEvent, ConsumeOptions, ConsumerId, Destination, ExchangeDeclaration, Message,
    Outcome, Piece, QueueDeclaration, RecoveryPlan, Reply, Request, Table, Value,
};
use topicmesh_sim::{FakeDisk, Script};

/// Makes a durable queue that is at home on the shard.
fn declare(script: &mut Script, ordinal: u32, name: &str, arguments: &[(&str, Value)]) {
    let (name, arguments) = (name.into(), table(arguments));
    let queue = QueueDeclaration { name, durable: true, arguments, ..Default::default() };
    script.request(ordinal, Request::DeclareQueue(queue));
}

/// Of the fanout exchange `events`.
fn declare_exchange(script: &mut Script, ordinal: u32, auto_delete: bool) {
    let (name, kind) = ("events".into(), "fanout".into());
    let exchange = ExchangeDeclaration { name, kind, auto_delete, ..Default::default() };
    script.request(ordinal, Request::DeclareExchange(exchange));
}

/// From the queue `jobs`.
fn consume(script: &mut Script, ordinal: u32) -> ConsumerId {
    let request = Request::Consume { queue: "jobs".into(), options: ConsumeOptions::default() };
    let Reply::Consumer(id) = script.request(ordinal, request) else { panic!("no consumer") };
    id
}

/// Has a consumer take and ack all that it is sent in this time. Gives the bodies, each with its
/// mark.
fn receive(
    script: &mut Script,
    ordinal: u32,
    id: ConsumerId,
    duration_ms: u64,
) -> Vec<(String, Option<topicmesh_engine::Kept>)> {
    let (mut received, until_ms) = (Vec::new(), script.now_ms() + duration_ms);
    script.until("the time to pass", |script| {
        while let Some(run) = script.shard(ordinal).next_run(id, 100, 1 << 20) {
            received.extend(
                run.messages().map(|it| (String::from_utf8_lossy(it.body).into(), run.kept)),
            );
            script.shard(ordinal).settle(id, run.claim, Outcome::Ack);
        }
        script.now_ms() >= until_ms
    });
    received
}

/// Of the queue `jobs`, as a shard sees it.
fn jobs(script: &mut Script, ordinal: u32) -> topicmesh_engine::QueueInfo {
    script.shard(ordinal).queue(topicmesh_engine::VhostId::ROOT, "jobs").expect("it is declared")
}

/// Whether any request has been granted since the last answer was waited for.
fn is_granted(script: &mut Script) -> bool {
    script.events().iter().any(|event| matches!(event, ClientEvent::Reply { result: Ok(_), .. }))
}

fn heal(script: &mut Script) {
    script.mend();
    script.await_all();
    script.pass(1000);
}

/// Starts a shard again with an empty volume.
fn lose_volume(script: &mut Script, ordinal: u32) {
    script.restore(ordinal, FakeDisk::new(4 << 20));
    script.launch(ordinal);
}

#[track_caller]
fn await_halt(script: &mut Script, ordinal: u32) -> RecoveryPlan {
    script.until("the halt", |script| script.shard(ordinal).recovery().is_some());
    script.shard(ordinal).recovery().expect("awaited above")
}

fn table(entries: &[(&str, Value)]) -> Table {
    entries.iter().map(|(name, value)| (name.to_string(), value.clone())).collect()
}

fn text(text: &str) -> Value {
    Value::Text(text.into())
}

fn binding(exchange: &str, queue: &str) -> Binding {
    let destination = Destination::Queue(queue.into());
    Binding { source: exchange.into(), destination, key: String::new(), arguments: Table::new() }
}

fn to_queue<'a>(queue: &'a str, body: &'a str) -> Message<'a> {
    Message { routing_key: queue.as_bytes(), body: body.as_bytes(), ..Message::default() }
}

fn to_exchange<'a>(exchange: &'a str, body: &'a str) -> Message<'a> {
    Message { exchange: exchange.as_bytes(), body: body.as_bytes(), ..Message::default() }
}

/// One of the two pieces of a group, for the queue `jobs`.
fn piece<'a>(group: &'a str, sequence: i64, body: &'a str) -> Message<'a> {
    let piece =
        Piece { group: group.as_bytes(), sequence: Some(sequence), size: Some(2), last: false };
    Message { piece: Some(piece), ..to_queue("jobs", body) }
}

fn price(key: &str, retain: bool) -> Message<'_> {
    let last_value = Some(topicmesh_engine::LastValueKey { key: key.as_bytes(), retain });
    Message { last_value, ..to_exchange("prices", "1.08") }
}

fn reject_next(script: &mut Script, ordinal: u32, queue: &str) {
    let get = Request::Get { queue: queue.into(), no_ack: false, getter: None };
    let Reply::Got { getter, run, .. } = script.request(ordinal, get) else {
        panic!("{queue} is empty")
    };
    script.shard(ordinal).settle(getter, run.claim, Outcome::Reject);
    script.pass(100);
}

/// Publishes through shard 0 until it keeps no more log for shard 1, which must be out of reach.
fn evict_shard_1(script: &mut Script) {
    let filler = ".".repeat(4096);
    script.until("the eviction", |script| {
        script.publish(0, to_queue("nobody", &filler)).unwrap();
        script.pass(50);
        script.shard(0).status().counters.evictions > 0
    });
    script.request(0, Request::Compact);
}
