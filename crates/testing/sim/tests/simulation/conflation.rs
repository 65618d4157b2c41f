//! Queues that hold only the latest value of each key, and the marks by which a board loads.

use topicmesh_engine::{
    Binding, Config, ConsumeOptions, ConsumerId, Kept, LastValueConfig, Message, Outcome, Reply,
    Request, Value,
};
use topicmesh_sim::Script;

use crate::{binding, consume, declare, jobs, price, receive};

const CONFLATE: (&str, Value) = ("x-conflate", Value::Boolean(true));

fn caching() -> Script {
    let last_value = Some(LastValueConfig::default());
    Script::start(3, Config { last_value, ..Script::config(2) })
}

/// The first letter is the key.
fn put(script: &mut Script, values: &[&str]) {
    for value in values {
        script.publish(1, Message { body: value.as_bytes(), ..price(&value[..1], true) }).unwrap();
    }
}

fn bind(script: &mut Script, more: &[(&str, Value)]) {
    declare(script, 0, "jobs", &[&[CONFLATE], more].concat());
    script.request(0, Request::Bind(Binding { key: "#".into(), ..binding("prices", "jobs") }));
}

fn loaded(values: &[&str]) -> Vec<(String, Option<Kept>)> {
    let mark = |index| Some(if index + 1 == values.len() { Kept::Last } else { Kept::More });
    values.iter().enumerate().map(|(index, value)| (value.to_string(), mark(index))).collect()
}

fn consume_singly(script: &mut Script, ordinal: u32) -> ConsumerId {
    let options = ConsumeOptions { prefetch: 1, ..ConsumeOptions::default() };
    match script.request(ordinal, Request::Consume { queue: "jobs".into(), options }) {
        Reply::Consumer(id) => id,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_new_value_takes_the_place_of_the_one_that_waits() {
    let limits = [("x-max-length-bytes", 1000), ("x-max-priority", 2)];
    for more in [vec![]].into_iter().chain(limits.map(|(name, n)| vec![(name, Value::Integer(n))]))
    {
        let mut script = caching();
        bind(&mut script, &more);
        put(&mut script, &["a1", "b1", "c1", "a2", "b2", "a3"]);
        script.pass(500);
        assert_eq!(jobs(&mut script, 2).backlog, 3);
        assert_eq!(script.take_all(2, "jobs"), ["a3", "b2", "c1"], "{more:?}");
    }
}

#[test]
fn a_board_has_loaded_only_once_it_has_the_values_that_replaced_kept_ones() {
    let mut script = caching();
    put(&mut script, &["a1", "b1", "c1"]);
    bind(&mut script, &[]);
    let id = consume_singly(&mut script, 2);
    script.pass(500);
    put(&mut script, &["c2", "d1"]);
    script.pass(500);
    let expected = [loaded(&["a1", "b1", "c2"]), vec![("d1".into(), None)]].concat();
    assert_eq!(receive(&mut script, 2, id, 2000), expected);
}

#[test]
fn a_board_that_starts_again_gets_the_current_values_also_from_a_new_home() {
    let mut script = caching();
    put(&mut script, &["a1", "b1"]);
    bind(&mut script, &[]);
    let id = consume(&mut script, 2);
    assert_eq!(receive(&mut script, 2, id, 1000), loaded(&["a1", "b1"]));
    script.shard(2).release(id);
    put(&mut script, &["b2", "b3"]);
    script.kill(0);
    script.await_members(&[1, 2]);
    let id = consume(&mut script, 1);
    assert_eq!(receive(&mut script, 1, id, 2000), loaded(&["a1", "b3"]));
}

#[test]
fn a_value_that_its_earlier_self_still_holds_comes_too() {
    let mut script = caching();
    put(&mut script, &["a1"]);
    bind(&mut script, &[]);
    let (old, mut held) = (consume_singly(&mut script, 1), None);
    script.until("a delivery", |script| {
        held = script.shard(1).next_run(old, 1, 1);
        held.is_some()
    });
    let new = consume(&mut script, 2);
    script.request(1, Request::Cancel(old));
    script.shard(1).settle(old, held.unwrap().claim, Outcome::Ack);
    assert_eq!(receive(&mut script, 2, new, 1000), loaded(&["a1"]));
}

#[test]
fn a_new_home_drops_what_was_superseded_while_there_was_none() {
    let mut script = caching();
    bind(&mut script, &[]);
    put(&mut script, &["a1", "b1"]);
    script.pass(500);
    script.kill(0);
    put(&mut script, &["a2", "a3"]);
    script.await_members(&[1, 2]);
    let count = script.request(1, Request::InspectQueue { name: "jobs".into() });
    assert_eq!(count, Reply::Queue { messages: 2, consumers: 0 });
}
