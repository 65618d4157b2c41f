//! Delayed delivery: when a message comes, in what order, and what it costs until then.

use topicmesh_engine::{Due, Message, Reply, Request, Value};
use topicmesh_sim::Script;

use crate::{consume, declare, jobs, receive, to_queue};

const YEAR_MS: u64 = 365 * 86_400_000;

fn after(delay_ms: u64, body: &str) -> Message<'_> {
    Message { delay: Some(Due::AfterMs(delay_ms).into()), ..to_queue("jobs", body) }
}

fn with_jobs(arguments: &[(&str, Value)]) -> Script {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "jobs", arguments);
    script
}

/// When a consumer on the queue's home gets its first message.
fn arrival_ms(script: &mut Script, id: topicmesh_engine::ConsumerId) -> u64 {
    script.until("a delivery", |script| script.shard(0).next_run(id, 1, 1).is_some());
    script.now_ms()
}

#[test]
fn a_message_is_never_early_and_hardly_late_whatever_its_writers_clock_says() {
    for skew_ms in [0, -30_000, 30_000] {
        let mut script = with_jobs(&[]);
        script.set_skew(1, skew_ms);
        let id = consume(&mut script, 0);
        script.pass(1000);
        let sent_ms = script.now_ms();
        script.send(1, after(5000, "later"));
        let took_ms = arrival_ms(&mut script, id) - sent_ms;
        // The simulated network and disks take up to 100 ms themselves.
        assert!((5000..5250).contains(&took_ms), "{took_ms} ms, with a skew of {skew_ms}");
    }
}

#[test]
fn a_fast_clock_does_not_prolong_a_delay_that_began_while_the_home_was_away() {
    let mut script = with_jobs(&[]);
    script.set_skew(1, 60_000);
    script.kill(0);
    script.await_members(&[1, 2]);
    script.publish(1, after(20_000, "later")).unwrap();
    script.revive(0);
    script.kill(1);
    script.await_members(&[0, 2]);
    script.launch(1);
    script.await_all();
    script.kill(2);
    script.await_members(&[0, 1]);
    script.pass(20_000);
    assert_eq!(script.take_all(0, "jobs"), ["later"]);
}

#[test]
fn a_clock_that_is_set_forward_makes_it_due() {
    let mut script = with_jobs(&[]);
    let id = consume(&mut script, 0);
    script.publish(0, after(YEAR_MS, "later")).unwrap();
    script.pass(1000);
    let set_ms = script.now_ms();
    script.set_skew(0, YEAR_MS as i64);
    assert!(arrival_ms(&mut script, id) - set_ms < 250);
}

#[test]
fn those_that_nobody_takes_wait_in_the_order_in_which_they_became_due() {
    for arguments in [vec![], vec![("x-max-priority", Value::Integer(3))]] {
        let mut script = with_jobs(&arguments);
        for (delay_ms, body) in [(3000, "fourth"), (1000, "second"), (0, "first")] {
            script.publish(1, after(delay_ms, body)).unwrap();
        }
        script.pass(2000);
        script.publish(2, to_queue("jobs", "third")).unwrap();
        script.pass(2000);
        assert_eq!(script.take_all(1, "jobs"), ["first", "second", "third", "fourth"]);
    }
}

#[test]
fn a_ttl_starts_when_it_is_due() {
    let mut script = with_jobs(&[("x-message-ttl", Value::Integer(2000))]);
    script.publish(0, after(5000, "taken")).unwrap();
    script.publish(0, after(7000, "left")).unwrap();
    script.pass(6000);
    assert_eq!(script.take_all(0, "jobs"), ["taken"]);
    script.until("it to be due", |script| jobs(script, 0).backlog == 1);
    script.throughout(1800, |script| jobs(script, 0).backlog == 1);
    script.pass(400);
    assert_eq!(jobs(&mut script, 0).backlog, 0);
}

#[test]
fn no_length_limit_counts_or_drops_it_before_then() {
    let mut script = with_jobs(&[("x-max-length", Value::Integer(1))]);
    for message in [after(3000, "later"), to_queue("jobs", "old"), to_queue("jobs", "new")] {
        script.publish(0, message).unwrap();
    }
    assert_eq!(script.take_all(0, "jobs"), ["new"]);
    script.pass(3200);
    assert_eq!(script.take_all(0, "jobs"), ["later"]);
}

#[test]
fn a_new_home_goes_on_waiting_and_serves_the_rest() {
    let mut script = with_jobs(&[]);
    let sent_ms = script.now_ms();
    script.publish(1, after(20_000, "in a checkpoint")).unwrap();
    script.pass(1000);
    script.publish(1, after(20_000, "past it")).unwrap();
    script.publish(1, to_queue("jobs", "now")).unwrap();
    script.kill(0);
    script.await_members(&[1, 2]);
    assert_eq!(script.take_all(1, "jobs"), ["now"]);
    let id = consume(&mut script, 2);
    script.pass(500);
    let left_ms = sent_ms + 19_990 - script.now_ms();
    assert_eq!(jobs(&mut script, 2).delayed, 2);
    assert_eq!(receive(&mut script, 2, id, left_ms), []);
    assert_eq!(receive(&mut script, 2, id, 2000).len(), 2);
}

#[test]
fn a_year_of_waiting_pins_no_other_disk_and_writes_nothing() {
    let (mut script, filler) = (with_jobs(&[]), ".".repeat(4096));
    for round in 0..1000 {
        script.publish(0, to_queue("nobody", &filler)).unwrap();
        if round % 50 == 0 {
            script.publish(0, after(YEAR_MS, "next year")).unwrap();
        }
    }
    script.pass(15_000);
    let writes = script.disk(0).writes();
    script.pass(30_000);
    assert_eq!((script.disk(0).writes(), jobs(&mut script, 1).delayed), (writes, 20));
    assert!(script.disk(0).used_bytes() < 200 << 10, "{}", script.disk(0).used_bytes());
}

#[test]
fn each_purge_takes_only_its_own_and_an_empty_queue_has_neither() {
    let mut script = with_jobs(&[]);
    let name = || "jobs".to_owned();
    script.publish(1, after(YEAR_MS, "later")).unwrap();
    script.publish(1, to_queue("jobs", "now")).unwrap();
    assert_eq!(script.request(1, Request::PurgeQueue { name: name() }), Reply::Count(1));
    let delete = Request::DeleteQueue { name: name(), if_unused: false, if_empty: true };
    assert!(script.try_request(1, delete).unwrap_err().text.contains("not due yet"));
    script.publish(1, to_queue("jobs", "now")).unwrap();
    assert_eq!(script.request(1, Request::PurgeDelayed { name: name() }), Reply::Count(1));
    assert_eq!(script.take_all(1, "jobs"), ["now"]);
}
