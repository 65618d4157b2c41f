//! Which dead letters are dropped so that publishers need not wait, and which never are.

use topicmesh_engine::{Blocked, Outcome, Reply, Request, Value, VhostId, WhenFull};
use topicmesh_sim::Script;

use crate::{declare, piece, reject_next, text, to_queue};

/// Of these, 400 are three times what a script's disk takes.
fn large(number: usize) -> String {
    format!("{number:<12288}")
}

fn bodies(script: &mut Script, queue: &str) -> Vec<String> {
    let shard = script.shard(0);
    let ids: Vec<_> = shard.dead_letters(VhostId::ROOT, queue, None).map(|row| row.id).collect();
    let body = |id| shard.read(id).expect("a row has its message").message().body.to_vec();
    ids.into_iter().map(body).map(|body| String::from_utf8_lossy(&body).trim().into()).collect()
}

fn dropped(script: &mut Script, shards: u32) -> u64 {
    (0..shards).map(|ordinal| script.shard(ordinal).status().counters.dropped_dead_letters).sum()
}

/// Publishes to `work`, and has each message `end`, until publishers are blocked. Gives how many.
fn flood(script: &mut Script, end: impl Fn(&mut Script)) -> usize {
    let is_blocked = |script: &mut Script| script.shard(0).blocked().is_some();
    let mut count = 0;
    while count < 400 && !is_blocked(script) {
        script.publish(0, to_queue("work", &large(count))).unwrap();
        end(script);
        count += 1;
    }
    count
}

fn reject(script: &mut Script) {
    reject_next(script, 0, "work");
}

fn requeue(script: &mut Script, queue: &str) {
    let get = Request::Get { queue: queue.into(), no_ack: false, getter: None };
    let Reply::Got { getter, run, .. } = script.request(0, get) else { panic!("{queue} is empty") };
    script.shard(0).settle(getter, run.claim, Outcome::Requeue);
    script.pass(100);
}

fn expiring_to_nowhere(ttl_ms: i64) -> Vec<(&'static str, Value)> {
    vec![("x-message-ttl", Value::Integer(ttl_ms)), ("x-dead-letter-exchange", text("nowhere"))]
}

#[test]
fn the_oldest_discards_give_way_before_the_disk_blocks_anybody() {
    for expires in [false, true] {
        let mut script = Script::start(3, Script::config(2));
        declare(&mut script, 1, "failing", &[("x-delivery-limit", Value::Integer(0))]);
        script.publish(0, to_queue("failing", "poison")).unwrap();
        requeue(&mut script, "failing");
        declare(&mut script, 1, "work", &if expires { expiring_to_nowhere(1) } else { Vec::new() });

        let end = |script: &mut Script| if expires { script.pass(100) } else { reject(script) };
        assert_eq!(flood(&mut script, end), 400);
        script.pass(3000);
        let kept = bodies(&mut script, "work");
        assert!(kept.len() > 50, "only {} rows were kept, where 130 would fit", kept.len());
        assert_eq!(kept, (400 - kept.len()..400).map(|n| n.to_string()).collect::<Vec<_>>());
        assert_eq!(dropped(&mut script, 3), 400 - kept.len() as u64);
        assert_eq!(bodies(&mut script, "failing"), ["poison"]);
    }
}

#[test]
fn rows_that_must_be_kept_fill_the_disk_and_all_stay() {
    let at_least_once = ("x-dead-letter-strategy", text("at-least-once"));
    let cases: [(_, _, fn(&mut Script)); 5] = [
        (WhenFull::BlockPublishers, Vec::new(), reject),
        (WhenFull::DropOldest, Vec::new(), reject),
        (WhenFull::DropRejected, vec![at_least_once.clone()], reject),
        (WhenFull::DropRejected, [expiring_to_nowhere(1), vec![at_least_once]].concat(), |it| {
            it.pass(100)
        }),
        (WhenFull::DropRejected, vec![("x-delivery-limit", Value::Integer(0))], |script| {
            requeue(script, "work")
        }),
    ];
    for (when_full, arguments, end) in cases {
        let mut config = Script::config(1);
        config.dead_letters.when_full = when_full;
        let mut script = Script::start(1, config);
        declare(&mut script, 0, "work", &arguments);
        let count = flood(&mut script, end);
        script.pass(5000);
        assert!(matches!(script.shard(0).blocked(), Some(Blocked::Disk { .. })), "{arguments:?}");
        assert_eq!(bodies(&mut script, "work").len(), count, "{arguments:?}");
    }
}

#[test]
fn a_backlog_that_filled_the_disk_frees_it_when_it_expires_to_nowhere() {
    let mut script = Script::start(2, Script::config(2));
    declare(&mut script, 0, "work", &expiring_to_nowhere(20_000));
    assert!(flood(&mut script, |script| script.pass(20)) < 400, "the backlog fills the disk");
    script.until("room", |script| script.shard(0).blocked().is_none());
    assert!(dropped(&mut script, 2) > 0);
}

#[test]
fn a_rejected_group_gives_way_whole_and_one_that_timed_out_stays() {
    let mut config = Script::config(2);
    config.dead_letters.max_rows = 4;
    let mut script = Script::start(2, config);
    let arguments = [("x-group-mode", text("complete")), ("x-group-timeout", Value::Integer(1000))];
    declare(&mut script, 1, "jobs", &arguments);
    script.publish(0, piece("late", 1, "late")).unwrap();
    script.pass(2000);
    for (group, pieces) in [("a", ["a1", "a2"]), ("b", ["b1", "b2"])] {
        script.publish(0, piece(group, 1, pieces[0])).unwrap();
        script.publish(0, piece(group, 2, pieces[1])).unwrap();
        reject_next(&mut script, 0, "jobs");
    }
    script.pass(500);
    assert_eq!(bodies(&mut script, "jobs"), ["late", "b1", "b2"]);
}
