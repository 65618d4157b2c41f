//! `x-expires`, auto-delete and conditional deletes take only what is unused on every shard, and
//! no dead letter that must be kept.

use topicmesh_engine::{
    Binding, ConsumeOptions, ConsumerId, Destination, ExchangeDeclaration, Outcome,
    QueueDeclaration, RefusalKind, Reply, Request, Value, WhenFull,
};
use topicmesh_sim::Script;

use crate::{binding, declare, reject_next, table, to_exchange, to_queue};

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

fn declare_exchange(script: &mut Script, ordinal: u32, auto_delete: bool) {
    let (name, kind) = ("events".into(), "fanout".into());
    let exchange = ExchangeDeclaration { name, kind, auto_delete, ..Default::default() };
    script.request(ordinal, Request::DeclareExchange(exchange));
}

fn consume(script: &mut Script, ordinal: u32) -> ConsumerId {
    let request = Request::Consume { queue: "jobs".into(), options: ConsumeOptions::default() };
    let Reply::Consumer(id) = script.request(ordinal, request) else { panic!("no consumer") };
    id
}

fn delete(if_unused: bool, if_empty: bool) -> Request {
    Request::DeleteQueue { name: "jobs".into(), if_unused, if_empty }
}

fn isolate(script: &mut Script, ordinal: u32) {
    (0..3).filter(|&other| other != ordinal).for_each(|other| script.cut(ordinal, other));
}

fn heal(script: &mut Script) {
    script.mend();
    script.await_all();
    script.pass(1000);
}

fn exists(script: &mut Script, ordinal: u32) -> bool {
    script.shard(ordinal).declaration("jobs").is_some()
}

fn rows(script: &mut Script) -> usize {
    script.shard(1).dead_letters("jobs", None).count()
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
        if !has_service {
            (1..3).for_each(|ordinal| script.cut(ordinal, Script::REGISTRY));
        }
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
    isolate(&mut script, 0);
    script.pass(LONG_MS);
    heal(&mut script);
    assert_eq!(script.shard(1).queue("jobs").map(|queue| queue.consumers), Some(1));
}

#[test]
fn a_consumer_keeps_its_queue_though_its_shard_reaches_neither_the_home_nor_the_service() {
    let mut script = Script::start(3, Script::config(2));
    declare_auto_delete(&mut script, 0, &[]);
    consume(&mut script, 2);
    script.cut(2, 0);
    script.cut(2, Script::REGISTRY);
    script.pass(LONG_MS);
    heal(&mut script);
    assert_eq!(script.shard(0).queue("jobs").map(|queue| queue.consumers), Some(1));
}

#[test]
fn a_queue_stays_while_a_shard_that_no_other_reaches_has_taken_it_over() {
    let mut script = Script::start(3, Script::config(1));
    declare_auto_delete(&mut script, 0, &[]);
    consume(&mut script, 2);
    isolate(&mut script, 2);
    script.pass(LONG_MS);
    heal(&mut script);
    assert!(exists(&mut script, 0));
}

#[test]
fn the_last_consumer_on_a_home_that_is_cut_off_does_not_take_the_queue_from_another() {
    let mut script = Script::start(3, Script::config(2));
    declare_auto_delete(&mut script, 0, &[]);
    let first = consume(&mut script, 0);
    isolate(&mut script, 0);
    let second = consume(&mut script, 1);
    script.request(0, Request::Cancel(first));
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
fn a_conditional_delete_on_a_shard_that_is_cut_off_is_refused() {
    for (if_unused, if_empty) in [(true, false), (false, true)] {
        let mut script = Script::start(3, Script::config(2));
        declare(&mut script, 0, "jobs", &[]);
        isolate(&mut script, 0);
        script.publish(1, to_queue("jobs", "job")).unwrap();
        consume(&mut script, 1);
        let refusal = script.try_request(0, delete(if_unused, if_empty)).unwrap_err();
        assert_eq!(refusal.kind, RefusalKind::Unavailable);
        assert!(refusal.text.contains("too few shards answer"), "{refusal}");
        heal(&mut script);
        assert_eq!(script.shard(1).queue("jobs").map(|queue| queue.backlog), Some(1));
    }
}

#[test]
fn if_empty_goes_ahead_only_when_the_absent_shards_can_have_no_message_to_themselves() {
    for (copies, is_granted) in [(2, true), (1, false)] {
        let mut script = Script::start(3, Script::config(copies));
        declare(&mut script, 0, "jobs", &[]);
        script.kill(2);
        assert_eq!(script.try_request(1, delete(false, true)).is_ok(), is_granted);
        assert_eq!(exists(&mut script, 0), !is_granted);
    }
}

#[test]
fn if_empty_sees_a_confirmed_message_that_is_slow_to_reach_the_home() {
    let mut script = Script::start(3, Script::config(1));
    declare(&mut script, 0, "jobs", &[]);
    script.set_forwarding(2, false);
    script.publish(2, to_queue("jobs", "job")).unwrap();
    let asked = script.begin(1, delete(false, true));
    script.pass(10_000);
    script.set_forwarding(2, true);
    assert!(script.answer(asked).unwrap_err().text.contains("not empty"));
}

#[test]
fn a_shard_that_is_cut_off_deletes_no_exchange_that_has_a_binding_elsewhere() {
    for auto_delete in [true, false] {
        let mut script = Script::start(3, Script::config(2));
        declare_exchange(&mut script, 0, auto_delete);
        declare(&mut script, 1, "jobs", &[]);
        let own = QueueDeclaration { name: "own".into(), exclusive: true, ..Default::default() };
        script.request(0, Request::DeclareQueue(own));
        script.request(0, Request::Bind(binding("events", "own")));
        isolate(&mut script, 0);
        script.request(1, Request::Bind(binding("events", "jobs")));

        script.request(0, Request::Unbind(binding("events", "own")));
        if !auto_delete {
            let delete = Request::DeleteExchange { name: "events".into(), if_unused: true };
            script.begin(0, delete);
        }
        script.pass(LONG_MS);
        heal(&mut script);
        script.publish(0, to_exchange("events", "event")).unwrap();
        assert_eq!(script.take_all(1, "jobs"), ["event"]);
    }
}

#[test]
fn an_auto_delete_exchange_that_had_to_wait_goes_unless_it_was_declared_again() {
    for is_declared_again in [false, true] {
        let mut script = Script::start(3, Script::config(2));
        declare_exchange(&mut script, 0, true);
        let onward = Binding {
            destination: Destination::Exchange("amq.fanout".into()),
            ..binding("events", "")
        };
        script.request(0, Request::Bind(onward.clone()));
        // Shards 0 and 2 hear of each other only through shard 1.
        script.cut(0, 2);
        script.request(0, Request::Unbind(onward));
        if is_declared_again {
            declare_exchange(&mut script, 1, true);
        }
        heal(&mut script);
        assert_eq!(script.shard(2).has_exchange("events"), is_declared_again);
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
        let ids = script.shard(1).dead_letters("jobs", None).map(|row| row.id).collect();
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
    assert_eq!((rows(&mut script), script.shard(0).queue("jobs").unwrap().backlog), (1, 0));
    assert_eq!(script.shard(1).check_publish(&to_exchange("amq.fanout", "news"), true), Ok(true));
    // Its sender is told that it was routed, so it must not vanish.
    script.publish(1, to_queue("jobs", "by name")).unwrap();
    script.pass(LONG_MS);
    assert_eq!(script.shard(0).queue("jobs").unwrap().backlog, 1);

    let ids = script.shard(1).dead_letters("jobs", None).map(|row| row.id).collect();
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

    let ids = script.shard(1).dead_letters("jobs", None).map(|row| row.id).collect();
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
