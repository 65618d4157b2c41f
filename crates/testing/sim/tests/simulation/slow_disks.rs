//! What is only on the disk is read in the background, and no more of it than is needed.

use topicmesh_engine::{Config, Message, Outcome, Reply, Request, Value, VhostId};
use topicmesh_sim::Script;

use crate::{consume, declare, lose_volume, piece, text, to_queue};
use topicmesh_engine::Backoff;

const COUNT: usize = 2000;
const BODY_BYTES: usize = 500;

/// Three shards whose caches hold a small part of [`COUNT`] messages.
fn start() -> Script {
    Script::start(
        3,
        Config { storage_bytes: 4 << 20, memory_bytes: 256 << 10, ..Script::config(2) },
    )
}

fn body(number: usize) -> String {
    format!("{number:0BODY_BYTES$}")
}

/// Has each message published through the next shard, and leaves them on the disks alone.
fn fill(script: &mut Script, publish: impl Fn(&mut Script, u32, usize)) {
    for number in 0..COUNT {
        let ordinal = (number / 10 % 3) as u32;
        publish(script, ordinal, number);
        if number % 10 == 9 {
            script.until("the confirms", |script| {
                script.shard(ordinal).confirmed() == script.shard(ordinal).issued()
            });
            script.pass(50);
        }
    }
    (0..500).for_each(|number| _ = script.send(0, to_queue("nobody", &body(number))));
    script.pass(10_000);
    for ordinal in 0..3 {
        script.disk(ordinal).drop_page_cache();
        script.set_read_ms(ordinal, 20);
    }
}

fn fill_jobs(script: &mut Script) {
    fill(script, |script, ordinal, number| {
        _ = script.send(ordinal, to_queue("jobs", &body(number)))
    });
}

fn take(script: &mut Script, ordinal: u32, count: usize, outcome: Outcome) -> Vec<usize> {
    let (consumer, mut taken) = (consume(script, ordinal), Vec::new());
    script.until("every message", |script| {
        while let Some(run) = script.shard(ordinal).next_run(consumer, 100, usize::MAX) {
            let numbers =
                run.messages().map(|it| String::from_utf8_lossy(it.body).parse::<usize>());
            taken.extend(numbers.map(Result::unwrap));
            script.shard(ordinal).settle(consumer, run.claim, outcome);
        }
        taken.len() >= count
    });
    taken
}

#[track_caller]
fn assert_read_in_the_background(script: &Script) {
    let misses = [0, 1, 2].map(|ordinal| script.disk(ordinal).misses());
    assert!(misses.iter().any(|it| it.bytes > 100_000), "little was read: {misses:?}");
    assert!(misses.iter().all(|it| it.blocking_reads == 0), "a shard waited: {misses:?}");
}

#[test]
fn a_backlog_is_delivered_in_order_while_no_turn_waits_for_the_disk() {
    let mut script = start();
    declare(&mut script, 0, "jobs", &[]);
    fill_jobs(&mut script);
    assert_eq!(take(&mut script, 1, COUNT, Outcome::Ack), Vec::from_iter(0..COUNT));
    assert_read_in_the_background(&script);
}

#[test]
fn a_get_finds_a_message_that_is_only_on_the_disk() {
    let mut script = start();
    declare(&mut script, 0, "jobs", &[]);
    fill_jobs(&mut script);
    assert_eq!(script.take_all(2, "jobs"), Vec::from_iter((0..COUNT).map(body)));
    assert_read_in_the_background(&script);
}

#[test]
fn a_queue_is_counted_and_fetched_from_while_a_consumer_waits_for_the_disk() {
    let mut script = start();
    declare(&mut script, 0, "jobs", &[]);
    fill_jobs(&mut script);
    script.set_read_ms(0, 1000);
    consume(&mut script, 0);
    let counts = script.request(1, Request::InspectQueue { name: "jobs".into() });
    assert!(matches!(counts, Reply::Queue { messages, .. } if messages > COUNT as u64 / 2));
    let got = script.request(1, Request::Get { queue: "jobs".into(), no_ack: true, getter: None });
    assert!(matches!(got, Reply::Got { remaining, .. } if remaining > COUNT as u64 / 2), "{got:?}");
}

#[test]
fn live_messages_pass_while_a_read_hangs() {
    let mut script = start();
    declare(&mut script, 0, "jobs", &[]);
    declare(&mut script, 0, "live", &[]);
    fill_jobs(&mut script);
    script.set_read_ms(0, 1_000_000);
    let consumer = consume(&mut script, 0);
    script.publish(0, to_queue("live", "now")).unwrap();
    assert_eq!(script.take_all(0, "live"), ["now"]);
    assert!(script.shard(0).next_run(consumer, 1, usize::MAX).is_none());
}

#[test]
fn compaction_reads_in_the_background_and_keeps_what_is_needed() {
    let mut script = start();
    declare(&mut script, 0, "jobs", &[]);
    declare(&mut script, 0, "bulk", &[]);
    fill(&mut script, |script, ordinal, number| {
        script
            .send(ordinal, to_queue(if number % 20 == 0 { "jobs" } else { "bulk" }, &body(number)));
    });
    script.request(0, Request::PurgeQueue { name: "bulk".into() });
    script.until("the disk", |script| (0..3).all(|it| script.disk(it).used_bytes() < 400_000));
    assert_read_in_the_background(&script);
    let kept = take(&mut script, 1, COUNT / 20, Outcome::Ack);
    assert_eq!(kept, Vec::from_iter((0..COUNT).step_by(20)));
}

#[test]
fn a_shard_that_is_copied_reads_for_its_peer_in_the_background() {
    let mut script = start();
    declare(&mut script, 0, "jobs", &[]);
    fill_jobs(&mut script);
    lose_volume(&mut script, 2);
    script.await_all();
    assert_read_in_the_background(&script);
    assert_eq!(take(&mut script, 2, COUNT, Outcome::Ack), Vec::from_iter(0..COUNT));
}

#[test]
fn old_messages_expire_into_another_queue_in_order() {
    let mut script = start();
    declare(&mut script, 1, "jobs", &[]);
    let ttl = ("x-message-ttl", Value::Integer(60_000));
    let way = [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("jobs"))];
    declare(&mut script, 0, "delay", &[[ttl].as_slice(), &way].concat());
    fill(&mut script, |script, ordinal, number| {
        _ = script.send(ordinal, to_queue("delay", &body(number)))
    });
    assert_eq!(take(&mut script, 1, COUNT, Outcome::Ack), Vec::from_iter(0..COUNT));
    assert_read_in_the_background(&script);
}

#[test]
fn whole_groups_fail_and_are_redriven_from_the_disk() {
    let mut script = start();
    declare(&mut script, 0, "jobs", &[("x-group-mode", text("complete"))]);
    fill(&mut script, |script, ordinal, number| {
        let group = (number / 2).to_string();
        script.send(ordinal, piece(&group, 1 + number as i64 % 2, &body(number)));
    });
    let consumer = consume(&mut script, 1);
    script.until("the rows", |script| {
        while let Some(run) = script.shard(1).next_run(consumer, 1, usize::MAX) {
            script.shard(1).settle(consumer, run.claim, Outcome::Reject);
        }
        script.shard(2).status().dead_letters == COUNT as u64
    });
    script.shard(1).release(consumer);
    while script.shard(2).status().dead_letters > 0 {
        let ids =
            script.shard(2).dead_letters(VhostId::ROOT, "jobs", None).map(|row| row.id).collect();
        script.request(2, Request::Redrive { queue: "jobs".into(), ids, to: None });
    }
    let mut taken = take(&mut script, 1, COUNT, Outcome::Ack);
    taken.sort_unstable();
    assert_eq!(taken, Vec::from_iter(0..COUNT));
    assert_read_in_the_background(&script);
}

#[test]
fn a_priority_queues_new_home_sends_the_most_urgent_without_reading_the_backlog() {
    const URGENT: usize = COUNT / 2;
    let mut script = start();
    declare(&mut script, 0, "jobs", &[("x-max-priority", Value::Integer(9))]);
    fill(&mut script, |script, ordinal, number| {
        let priority = if number == URGENT { 9 } else { (number % 3) as u8 };
        script.send(ordinal, Message { priority, ..to_queue("jobs", &body(number)) });
    });
    script.kill(0);
    let got = script.request(1, Request::Get { queue: "jobs".into(), no_ack: true, getter: None });
    let Reply::Got { run, .. } = got else { panic!("the queue is empty") };
    assert_eq!(run.messages().next().unwrap().body, body(URGENT).as_bytes());
    let read_bytes = script.disk(1).misses().bytes + script.disk(2).misses().bytes;
    assert!(read_bytes < (COUNT * BODY_BYTES / 4) as u64, "{read_bytes} bytes were read");

    let mut rest: Vec<_> = (0..COUNT).filter(|&number| number != URGENT).collect();
    rest.sort_by_key(|number| std::cmp::Reverse(number % 3));
    assert_eq!(take(&mut script, 2, COUNT - 1, Outcome::Ack), rest);
}

#[test]
fn an_offline_queue_with_a_ttl_does_not_read_its_head_for_each_arrival() {
    let mut script = start();
    declare(&mut script, 0, "jobs", &[("x-message-ttl", Value::Integer(3_600_000))]);
    fill_jobs(&mut script);
    script.publish(0, to_queue("jobs", "one more")).unwrap();
    script.pass(100);
    assert_eq!(script.disk(0).misses().bytes, 0);
}

#[test]
fn two_messages_that_each_fill_the_cache_do_not_push_each_other_out_for_ever() {
    let mut config = Config { storage_bytes: 4 << 20, memory_bytes: 48 << 10, ..Script::config(1) };
    config.dead_letters.backoff = Backoff { free_returns: 0, initial_ms: 100_000, max_ms: 100_000 };
    let mut script = Script::start(1, config);
    declare(&mut script, 0, "jobs", &[("x-message-ttl", Value::Integer(3_600_000))]);
    for (queue, letter) in [("jobs", "a"), ("jobs", "b"), ("nobody", "c")] {
        script.publish(0, to_queue(queue, &letter.repeat(500_000))).unwrap();
    }
    let get = || Request::Get { queue: "jobs".into(), no_ack: false, getter: None };
    let Reply::Got { getter, run, .. } = script.request(0, get()) else { panic!("it is empty") };
    script.shard(0).settle(getter, run.claim, Outcome::Requeue);
    let Reply::Got { run, .. } = script.request(0, get()) else { panic!("it is empty") };
    assert_eq!(run.messages().next().unwrap().body[0], b'b');
}
