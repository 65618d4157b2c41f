//! A disk must not fill with what nobody needs, and one that is full must drain.

use topicmesh_engine::{Blocked, Config, Outcome, Reply, Request, Value, VhostId, WhenFull};
use topicmesh_sim::Script;

use crate::{consume, declare, text, to_queue};

const WAIT_MS: i64 = 60_000;

/// Three shards with the queues `jobs` and `first`, of which `first` has filled the disks. Also gives
/// how many messages that took.
fn filled(arguments: &[(&str, Value)]) -> (Script, u64) {
    let mut config: Config = Script::config(2);
    config.dead_letters.when_full = WhenFull::BlockPublishers;
    let mut script = Script::start(3, config);
    declare(&mut script, 1, "jobs", &[]);
    declare(&mut script, 0, "first", arguments);
    let (body, mut count) = (".".repeat(4096), 0);
    script.until("the full disk", |script| {
        // Through every shard at once, and as far ahead of the confirms as is allowed.
        for ordinal in 0..3 {
            while !script.shard(ordinal).congested() {
                script.send(ordinal, to_queue("first", &body));
                script.shard(ordinal).finish_turn();
                count += 1;
            }
        }
        (0..3).all(|it| matches!(script.shard(it).blocked(), Some(Blocked::Disk { .. })))
    });
    script.pass(2000);
    (script, count)
}

fn into_jobs() -> Vec<(&'static str, Value)> {
    vec![("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("jobs"))]
}

fn reject_all(script: &mut Script, count: u64) {
    let mut known = None;
    for _ in 0..count {
        let get = Request::Get { queue: "first".into(), no_ack: false, getter: known };
        let Reply::Got { getter, run, .. } = script.request(2, get) else { panic!("it is empty") };
        script.shard(2).settle(getter, run.claim, Outcome::Reject);
        known = Some(getter);
    }
}

#[track_caller]
fn assert_drains_through_jobs(script: &mut Script, count: u64) {
    let (consumer, mut acked) = (consume(script, 2), 0);
    script.until("every message", |script| {
        while let Some(run) = script.shard(2).next_run(consumer, 100, usize::MAX) {
            acked += run.claim.len();
            script.shard(2).settle(consumer, run.claim, Outcome::Ack);
        }
        acked == count
    });
    script.until("the room", |script| script.shard(0).blocked().is_none());
}

#[test]
fn a_delay_queue_that_fills_the_disk_drains_to_the_consumer_behind_it() {
    let ttl = ("x-message-ttl", Value::Integer(WAIT_MS));
    let (mut script, count) = filled(&[into_jobs(), vec![ttl]].concat());
    assert_drains_through_jobs(&mut script, count);
}

#[test]
fn a_backlog_that_fills_the_disk_can_be_rejected_into_another_queue() {
    let (mut script, count) = filled(&into_jobs());
    reject_all(&mut script, count);
    assert_drains_through_jobs(&mut script, count);
}

#[test]
fn dead_letters_that_fill_the_disk_can_be_redriven() {
    let (mut script, count) = filled(&[]);
    reject_all(&mut script, count);
    script.until("the rows", |script| script.shard(1).status().dead_letters == count);
    while script.shard(1).status().dead_letters > 0 {
        let ids =
            script.shard(1).dead_letters(VhostId::ROOT, "first", None).map(|row| row.id).collect();
        script.request(1, Request::Redrive { queue: "first".into(), ids, to: Some("jobs".into()) });
    }
    assert_drains_through_jobs(&mut script, count);
}

#[test]
fn a_backlog_of_most_messages_and_few_bytes_does_not_fill_the_disk() {
    let mut script = Script::start(2, Script::config(2));
    declare(&mut script, 0, "offline", &[]);
    let large = ".".repeat(8000);
    // Twice what the disk takes.
    for _ in 0..500 {
        (0..8).for_each(|_| _ = script.send(0, to_queue("offline", "small")));
        script.publish(0, to_queue("nobody", &large)).unwrap();
        script.pass(100);
        assert_eq!(script.shard(0).blocked(), None);
    }
    assert_eq!(script.shard(0).queue(VhostId::ROOT, "offline").unwrap().backlog, 4000);
}

#[test]
fn volumes_that_something_else_has_all_but_filled_drain() {
    for is_service_down in [false, true] {
        let (mut script, count) = filled(&[]);
        script.registry().is_down = is_service_down;
        // About one segment, and the snapshots.
        (0..3).for_each(|ordinal| script.disk(ordinal).crowd(Some(50_000)));
        script.pass(10_000);
        let leader = script.leader();
        assert_eq!(script.take_all(leader, "first").len() as u64, count);
        script.until("the room", |script| {
            (0..3).all(|it| script.is_serving(it) && script.shard(it).blocked().is_none())
        });
        script.publish(0, to_queue("jobs", "again")).unwrap();
    }
}

#[test]
fn a_queue_that_has_rested_gives_its_disk_back_when_it_is_consumed_or_deleted() {
    let mut script = Script::start(2, Script::config(2));
    let body = ".".repeat(4096);
    for queue in ["jobs", "doomed"] {
        declare(&mut script, 0, queue, &[]);
        (0..150).for_each(|_| script.publish(0, to_queue(queue, &body)).unwrap());
    }
    for _ in 0..100 {
        script.publish(1, to_queue("nobody", "trickle")).unwrap();
        script.pass(100);
    }
    let is_within =
        |script: &mut Script, limit| (0..2).all(|it| script.disk(it).used_bytes() < limit);
    assert_eq!(script.take_all(1, "jobs").len(), 150);
    script.until("half of the disk", |script| is_within(script, 800_000));
    let delete = Request::DeleteQueue { name: "doomed".into(), if_unused: false, if_empty: false };
    script.request(1, delete);
    script.until("the rest", |script| is_within(script, 100_000));
}
