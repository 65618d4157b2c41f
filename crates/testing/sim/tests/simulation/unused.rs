//! `x-expires`, auto-delete and conditional deletes take only what is unused on every shard, and
//! no dead letter that must be kept.

use topicmesh_engine::{Outcome, QueueDeclaration, Reply, Request, Value, VhostId, WhenFull};
use topicmesh_sim::Script;

use crate::{
    binding, consume, declare, declare_exchange, heal, is_granted, reject_next, table, to_exchange,
    to_queue,
};

/// Longer than any wait before a lapse.
const LONG_MS: u64 = 40_000;
const EXPIRES: (&str, Value) = ("x-expires", Value::Integer(6000));
/// A message that comes back is a dead letter of the broker's making.
const NO_RETURNS: (&str, Value) = ("x-delivery-limit", Value::Integer(0));

fn declare_auto_delete(script: &mut Script, ordinal: u32, arguments: &[(&str, Value)]) {
    let (name, arguments) = ("jobs".into(), table(arguments));
    let queue = QueueDeclaration { name, auto_delete: true, arguments, ..Default::default() };
    script.request(ordinal, Request::DeclareQueue(queue));
}

fn delete(if_unused: bool, if_empty: bool) -> Request {
    Request::DeleteQueue { name: "jobs".into(), if_unused, if_empty }
}

fn exists(script: &mut Script, ordinal: u32) -> bool {
    script.shard(ordinal).declaration(VhostId::ROOT, "jobs").is_some()
}

fn rows(script: &mut Script) -> usize {
    script.shard(1).dead_letters(VhostId::ROOT, "jobs", None).count()
}

/// Has a message come back, which makes it a dead letter in a queue with [`NO_RETURNS`].
fn fail_one(script: &mut Script) {
    script.publish(1, to_queue("jobs", "poison")).unwrap();
    let get = Request::Get { queue: "jobs".into(), no_ack: false, getter: None };
    let Reply::Got { getter, run, .. } = script.request(1, get) else { panic!("no message") };
    script.shard(1).settle(getter, run.claim, Outcome::Requeue);
}

#[test]
fn a_home_that_wakes_does_not_expire_a_queue_that_was_declared_meanwhile() {
    // Without the subscription service, no other shard can become the home.
    for has_service in [true, false] {
        let mut script = Script::start(3, Script::config(2));
        declare(&mut script, 0, "jobs", &[EXPIRES]);
        script.registry().is_down = !has_service;
        script.set_paused(0, true);
        script.publish(1, to_queue("jobs", "job")).unwrap();
        for _ in 0..4 {
            script.pass(2000);
            declare(&mut script, 1, "jobs", &[EXPIRES]);
        }
        script.set_paused(0, false);
        script.pass(2000);
        assert_eq!(script.take_all(1, "jobs"), ["job"]);
    }
}

#[test]
fn a_home_that_is_cut_off_does_not_expire_a_queue_that_has_a_consumer_elsewhere() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "jobs", &[EXPIRES]);
    consume(&mut script, 1);
    script.isolate(0);
    script.pass(LONG_MS);
    heal(&mut script);
    assert_eq!(script.shard(1).queue(VhostId::ROOT, "jobs").map(|queue| queue.consumers), Some(1));
}

#[test]
fn a_consumer_keeps_its_queue_while_its_shard_is_in_the_view_and_cannot_reach_the_home() {
    let mut script = Script::start(3, Script::config(2));
    declare_auto_delete(&mut script, 0, &[]);
    consume(&mut script, 2);
    script.cut(2, 0);
    script.registry().is_down = true;
    script.pass(LONG_MS);
    heal(&mut script);
    assert_eq!(script.shard(0).queue(VhostId::ROOT, "jobs").map(|queue| queue.consumers), Some(1));
}

#[test]
fn the_last_consumer_on_a_home_that_is_cut_off_does_not_take_the_queue_from_another() {
    let mut script = Script::start(3, Script::config(2));
    declare_auto_delete(&mut script, 0, &[]);
    let first = consume(&mut script, 0);
    script.isolate(0);
    let asked =
        script.begin(1, Request::Consume { queue: "jobs".into(), options: Default::default() });
    script.begin(0, Request::Cancel(first));
    let Ok(Reply::Consumer(second)) = script.answer(asked) else { panic!("no consumer") };
    script.pass(LONG_MS);
    heal(&mut script);
    assert!(exists(&mut script, 0));

    script.request(1, Request::Cancel(second));
    assert!(!exists(&mut script, 1));
}

#[test]
fn queues_lapse_while_one_shard_of_three_is_dead() {
    for (dead, copies) in [(0, 2), (2, 2), (2, 1)] {
        let mut script = Script::start(3, Script::config(copies));
        declare(&mut script, 0, "idle", &[EXPIRES]);
        declare_auto_delete(&mut script, 0, &[]);
        consume(&mut script, dead);
        script.pass(500);
        script.kill(dead);
        script.pass(LONG_MS);
        assert_eq!(script.shard(1).status().queues, 0);
    }
}

#[test]
fn a_lapse_that_must_wait_costs_nothing_and_comes_once_the_shards_meet() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "jobs", &[EXPIRES]);
    (1..3).for_each(|ordinal| script.kill(ordinal));
    script.pass(10_000);
    let (writes, mut deadlines) = (script.disk(0).writes(), Vec::new());
    for _ in 0..10 {
        script.pass(500);
        deadlines.push(script.shard(0).deadline());
    }
    assert!(deadlines.is_sorted_by(|a, b| a < b), "the timer stays in the past: {deadlines:?}");
    assert_eq!(script.disk(0).writes(), writes);
    assert!(exists(&mut script, 0));

    script.revive(1);
    script.until("the lapse", |script| !exists(script, 1));
}

#[test]
fn a_conditional_delete_on_a_shard_that_is_cut_off_has_no_effect() {
    for (if_unused, if_empty) in [(true, false), (false, true)] {
        let mut script = Script::start(3, Script::config(2));
        declare(&mut script, 0, "jobs", &[]);
        script.isolate(0);
        script.begin(0, delete(if_unused, if_empty));
        script.send(1, to_queue("jobs", "job"));
        script.throughout(10_000, |script| !is_granted(script));
        heal(&mut script);
        assert_eq!(
            script.shard(1).queue(VhostId::ROOT, "jobs").map(|queue| queue.backlog),
            Some(1)
        );
    }
}

#[test]
fn if_empty_goes_ahead_while_a_shard_is_dead() {
    for copies in [1, 2] {
        let mut script = Script::start(3, Script::config(copies));
        declare(&mut script, 0, "jobs", &[]);
        script.kill(2);
        script.request(1, delete(false, true));
        assert!(!exists(&mut script, 0));
    }
}

#[test]
fn if_empty_sees_a_confirmed_message_that_is_slow_to_reach_the_home() {
    let mut script = Script::start(3, Script::config(1));
    declare(&mut script, 0, "jobs", &[]);
    script.cut(0, 2);
    script.publish(2, to_queue("jobs", "job")).unwrap();
    let asked = script.begin(1, delete(false, true));
    script.pass(1000);
    script.mend();
    assert!(script.answer(asked).unwrap_err().text.contains("not empty"));
}

#[test]
fn a_shard_that_is_cut_off_deletes_no_exchange_that_has_a_binding_elsewhere() {
    for auto_delete in [true, false] {
        let mut script = Script::start(3, Script::config(2));
        declare_exchange(&mut script, 0, auto_delete);
        declare(&mut script, 1, "jobs", &[]);
        declare(&mut script, 0, "own", &[]);
        script.request(0, Request::Bind(binding("events", "own")));
        script.isolate(0);
        script.begin(0, Request::Unbind(binding("events", "own")));
        if !auto_delete {
            let delete = Request::DeleteExchange { name: "events".into(), if_unused: true };
            script.begin(0, delete);
        }
        script.request(1, Request::Bind(binding("events", "jobs")));
        script.pass(LONG_MS);
        heal(&mut script);
        script.publish(0, to_exchange("events", "event")).unwrap();
        assert_eq!(script.take_all(1, "jobs"), ["event"]);
    }
}

#[test]
fn an_auto_delete_exchange_is_gone_when_the_cancel_that_ends_its_last_queue_is_answered() {
    let mut script = Script::start(3, Script::config(2));
    declare_exchange(&mut script, 0, true);
    declare_auto_delete(&mut script, 0, &[]);
    script.request(0, Request::Bind(binding("events", "jobs")));
    let consumer = consume(&mut script, 1);
    script.request(1, Request::Cancel(consumer));
    assert!(!exists(&mut script, 1));
    assert!(script.try_request(2, Request::InspectExchange { name: "events".into() }).is_err());
}

#[test]
fn if_empty_is_refused_for_a_dead_letter_however_new() {
    for shards in [2, 3] {
        let mut script = Script::start(shards, Script::config(2));
        declare(&mut script, 0, "jobs", &[NO_RETURNS]);
        fail_one(&mut script);
        let refusal = script.try_request(1, delete(false, true)).unwrap_err();
        assert!(refusal.text.contains("dead letters (1)"), "{refusal}");

        script.await_all();
        let ids =
            script.shard(1).dead_letters(VhostId::ROOT, "jobs", None).map(|row| row.id).collect();
        script.request(1, Request::PurgeDeadLetters { queue: "jobs".into(), ids });
        assert_eq!(script.request(1, delete(false, true)), Reply::Count(0));
    }
}

#[test]
fn a_queue_that_lapses_keeps_the_brokers_dead_letters_and_gives_up_its_bindings() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "jobs", &[EXPIRES, NO_RETURNS]);
    script.request(0, Request::Bind(binding("amq.fanout", "jobs")));
    fail_one(&mut script);
    script.publish(1, to_queue("jobs", "unwanted")).unwrap();
    script.pass(LONG_MS);
    assert_eq!(
        (rows(&mut script), script.shard(0).queue(VhostId::ROOT, "jobs").unwrap().backlog),
        (1, 0)
    );
    assert_eq!(script.shard(1).check_publish(&to_exchange("amq.fanout", "news"), true), Ok(true));
    // Its sender is told that it was routed, so it must not vanish.
    script.publish(1, to_queue("jobs", "by name")).unwrap();
    script.pass(LONG_MS);
    assert_eq!(script.shard(0).queue(VhostId::ROOT, "jobs").unwrap().backlog, 1);

    let ids = script.shard(1).dead_letters(VhostId::ROOT, "jobs", None).map(|row| row.id).collect();
    script.request(1, Request::PurgeDeadLetters { queue: "jobs".into(), ids });
    script.until("the lapse", |script| !exists(script, 1));
}

#[test]
fn what_is_redriven_to_an_abandoned_auto_delete_queue_waits_for_a_consumer() {
    let mut script = Script::start(3, Script::config(2));
    declare_auto_delete(&mut script, 0, &[NO_RETURNS]);
    let consumer = consume(&mut script, 1);
    script.publish(1, to_queue("jobs", "poison")).unwrap();
    script.pass(500);
    let run = script.shard(1).next_run(consumer, 1, usize::MAX).unwrap();
    // The home hears of both at once.
    script.shard(1).settle(consumer, run.claim, Outcome::Requeue);
    script.request(1, Request::Cancel(consumer));
    script.pass(LONG_MS);

    let ids = script.shard(1).dead_letters(VhostId::ROOT, "jobs", None).map(|row| row.id).collect();
    let redrive = Request::Redrive { queue: "jobs".into(), ids, to: None };
    assert_eq!(script.request(1, redrive), Reply::Count(1));
    script.pass(LONG_MS);
    assert_eq!(script.take_all(1, "jobs"), ["poison"]);
}

#[test]
fn rejected_rows_go_with_a_queue_that_lapses_and_are_counted_unless_they_never_give_way() {
    for (when_full, kept) in [(WhenFull::DropRejected, 0), (WhenFull::BlockPublishers, 1)] {
        let mut config = Script::config(2);
        config.dead_letters.when_full = when_full;
        let mut script = Script::start(3, config);
        declare(&mut script, 0, "jobs", &[EXPIRES]);
        script.publish(1, to_queue("jobs", "spam")).unwrap();
        reject_next(&mut script, 1, "jobs");
        assert!(script.try_request(1, delete(false, true)).is_err());
        script.pass(LONG_MS);
        let dropped = script.shard(0).status().counters.dropped_dead_letters;
        assert_eq!((rows(&mut script), dropped), (kept, 1 - kept as u64));
        assert_eq!(exists(&mut script, 1), kept > 0);
    }
}

#[test]
fn a_consume_that_has_waited_long_is_not_granted_for_a_queue_that_is_going() {
    let mut script = Script::start(3, Script::config(2));
    let home = script.leader();
    let queue = QueueDeclaration { name: "jobs".into(), auto_delete: true, ..Default::default() };
    script.request(home, Request::DeclareQueue(queue));
    let last = consume(&mut script, home);
    let other = (home + 1) % 3;
    script.cut(home, other);
    let late = Request::Consume { queue: "jobs".into(), options: Default::default() };
    let late = script.begin(other, late);
    script.begin(home, Request::Cancel(last));
    script.pass(2500);
    script.mend();

    let is_granted = script.answer(late).is_ok();
    script.pass(1000);
    assert_eq!(script.shard(other).declaration(VhostId::ROOT, "jobs").is_some(), is_granted);
}

#[test]
fn if_unused_tells_how_many_messages_went_whether_the_answer_or_the_delete_comes_first() {
    let mut script = Script::start(3, Script::config(2));
    for _ in 0..50 {
        declare(&mut script, 0, "jobs", &[]);
        script.publish(0, to_queue("jobs", "job")).unwrap();
        let delete = Request::DeleteQueue { name: "jobs".into(), if_unused: true, if_empty: false };
        assert_eq!(script.request(1, delete), Reply::Count(1));
    }
}
