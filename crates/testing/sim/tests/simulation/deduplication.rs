//! A queue that takes each id once: for how long, at what cost, and through which failures.

use topicmesh_engine::{Config, Message, Request, Value, VhostId};
use topicmesh_sim::Script;

use crate::{consume, declare, heal, jobs, receive, reject_next, text, to_queue};

const ONCE: (&str, Value) = ("x-message-deduplication", Value::Boolean(true));

fn order(id: &str) -> Message<'_> {
    Message { properties: id.as_bytes(), ..to_queue("jobs", id) }
}

fn with_jobs(more: &[(&str, Value)]) -> Script {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "jobs", &[&[ONCE], more].concat());
    script
}

#[test]
fn an_id_is_taken_once_in_its_window_through_any_shard() {
    let mut script = with_jobs(&[("x-cache-ttl", Value::Integer(5000))]);
    (0..3).for_each(|ordinal| script.publish(ordinal, order("a")).unwrap());
    assert_eq!(script.take_all(1, "jobs"), ["a"]);
    script.pass(3500);
    script.publish(2, order("a")).unwrap();
    assert!(script.take_all(1, "jobs").is_empty());
    script.pass(1500);
    script.publish(2, order("a")).unwrap();
    assert_eq!(script.take_all(1, "jobs"), ["a"]);
    script.pass(7000);
    assert_eq!(script.shard(1).status().id_bytes, 0);
}

#[test]
fn the_ids_outlast_their_messages_their_home_and_a_power_cut() {
    let mut script = with_jobs(&[]);
    script.publish(1, order("a")).unwrap();
    assert_eq!(script.take_all(1, "jobs"), ["a"]);
    script.pass(1000);
    (0..3).for_each(|ordinal| _ = script.request(ordinal, Request::Compact));
    script.kill(0);
    script.await_members(&[1, 2]);
    script.publish(2, order("a")).unwrap();
    (1..3).for_each(|ordinal| script.cut_power(ordinal));
    (0..3).for_each(|ordinal| script.launch(ordinal));
    script.await_all();
    script.publish(0, order("a")).unwrap();
    assert!(script.take_all(0, "jobs").is_empty());
}

#[test]
fn a_home_that_is_cut_off_sends_no_copy_that_the_next_home_would_not_know() {
    let mut script = with_jobs(&[]);
    let id = consume(&mut script, 0);
    script.pass(500);
    script.isolate(0);
    script.send(0, order("a"));
    assert_eq!(receive(&mut script, 0, id, 2000), []);
    script.await_members(&[1, 2]);
    script.publish(1, order("a")).unwrap();
    heal(&mut script);
    assert_eq!(script.take_all(1, "jobs"), ["a"]);
}

#[test]
fn a_new_home_sends_no_flagged_copy_before_the_next_could_know_its_id() {
    let mut script = with_jobs(&[]);
    let consumers = [1, 2].map(|ordinal| consume(&mut script, ordinal));
    script.pass(500);
    script.kill(0);
    script.send(1, order("a"));
    script.until("a delivery", |script| {
        (1..).zip(consumers).any(|(ordinal, id)| script.shard(ordinal).next_run(id, 1, 1).is_some())
    });
    // The other shard has stored the id by now. It needs a moment to apply it, with no more news.
    script.cut(1, 2);
    script.pass(200);
    assert!((1..3).all(|ordinal| script.shard(ordinal).status().id_bytes > 0));
}

#[test]
fn a_repeat_is_kept_until_the_first_copy_has_all_its_copies() {
    let mut script = Script::start(3, Script::config(3));
    declare(&mut script, 0, "jobs", &[ONCE]);
    script.kill(2);
    script.await_members(&[0, 1]);
    let receipts = [0, 1].map(|ordinal| script.send(ordinal, order("a")));
    script.until("the repeat", |script| script.shard(0).status().counters.deduplicated == 1);
    script.pass(1000);
    assert!(receipts[1] >= script.shard(1).confirmed());
    assert_eq!(script.shard(1).backlog(VhostId::ROOT, "jobs", None, 9).len(), 2);
    script.revive(2);
    script.until("it to go", |script| jobs(script, 1).backlog == 1);
}

#[test]
fn a_retry_that_waits_longer_than_the_window_for_a_home_is_still_a_repeat() {
    let mut script = with_jobs(&[("x-cache-ttl", Value::Integer(5000))]);
    script.publish(1, order("a")).unwrap();
    script.pass(500);
    (1..3).for_each(|ordinal| script.cut(ordinal, Script::REGISTRY));
    script.kill(0);
    script.publish(2, order("a")).unwrap();
    script.pass(20_000);
    script.mend();
    script.await_members(&[1, 2]);
    assert_eq!(script.take_all(1, "jobs"), ["a"]);
}

#[test]
fn a_message_that_a_full_queue_turns_away_may_be_sent_again() {
    let full = [("x-max-length", Value::Integer(1)), ("x-overflow", text("reject-publish"))];
    let mut script = with_jobs(&full);
    script.publish(1, order("a")).unwrap();
    script.publish(1, order("b")).unwrap();
    script.pass(500);
    assert_eq!(script.take_all(1, "jobs"), ["a"]);
    script.publish(1, order("b")).unwrap();
    assert_eq!(script.take_all(1, "jobs"), ["b"]);
}

#[test]
fn a_redrive_is_no_repeat() {
    let mut script = with_jobs(&[]);
    script.publish(1, order("a")).unwrap();
    reject_next(&mut script, 0, "jobs");
    let ids = script.shard(0).dead_letters(VhostId::ROOT, "jobs", None).map(|row| row.id).collect();
    script.request(0, Request::Redrive { queue: "jobs".into(), ids, to: None });
    assert_eq!(script.take_all(1, "jobs"), ["a"]);
}

#[test]
fn when_memory_ends_the_window_the_oldest_go_and_every_shard_says_so() {
    let mut script = Script::start(3, Config { table_bytes: 256 << 10, ..Script::config(2) });
    declare(&mut script, 0, "idle", &[ONCE]);
    declare(&mut script, 1, "jobs", &[ONCE]);
    for queue in ["idle", "jobs"] {
        for round in 0..30 {
            for id in (0..100).map(|index| format!("{round}.{index}")) {
                script.send(2, Message { routing_key: queue.as_bytes(), ..order(&id) });
            }
            script.pass(200);
        }
    }
    script.pass(500);
    let status = script.shard(2).status();
    assert!((90 << 10..=128 << 10).contains(&status.id_bytes), "{}", status.id_bytes);
    assert_eq!(status.shortened_windows, 2);
    assert!(jobs(&mut script, 2).shortened_window_ms.is_some_and(|window_ms| window_ms < 3000));
    script.request(1, Request::PurgeQueue { name: "jobs".into() });
    ["29.99", "0.0"].into_iter().for_each(|id| script.publish(0, order(id)).unwrap());
    assert_eq!(script.take_all(1, "jobs"), ["0.0"]);
    assert!(script.shard(1).status().counters.forgotten_ids > 2000);
}
