//! What must not grow with what clients do.

use topicmesh_engine::{ClientId, Config, ExchangeDeclaration, LastValueConfig, Request, Value};
use topicmesh_sim::Script;

use crate::{binding, declare, piece, price, text, to_queue};

#[test]
fn a_dead_letter_that_would_loop_is_stored_once_for_all_the_other_queues() {
    let mut script = Script::start(2, Script::config(2));
    let expiring =
        [("x-message-ttl", Value::Integer(10)), ("x-dead-letter-exchange", text("amq.fanout"))];
    declare(&mut script, 0, "looping", &expiring);
    script.request(0, Request::Bind(binding("amq.fanout", "looping")));
    let others: Vec<_> = (0..10).map(|number| format!("other-{number}")).collect();
    for queue in &others {
        declare(&mut script, 1, queue, &[]);
        script.request(1, Request::Bind(binding("amq.fanout", queue)));
    }

    let body = ".".repeat(20_000);
    script.publish(0, to_queue("looping", &body)).unwrap();
    script.pass(1000);
    for queue in &others {
        assert_eq!(script.take_all(0, queue), [body.as_str()]);
    }
    assert!(script.take_all(0, "looping").is_empty());
    assert!(script.shard(0).status().counters.forwarded_bytes < 3 * body.len() as u64);
}

#[test]
fn a_full_last_value_cache_refuses_new_keys_and_takes_updates() {
    let last_value = Some(LastValueConfig::default());
    let mut script = Script::start(1, Config { last_value, key_bytes: 4096, ..Script::config(1) });
    let refusal = (0..100).find_map(|key| script.publish(0, price(&key.to_string(), true)).err());
    assert!(refusal.expect("the cache is bounded").text.contains("memory limit"));
    script.publish(0, price("0", true)).unwrap();

    script.request(0, Request::RemoveLastValues { key: None });
    script.publish(0, price("new", true)).unwrap();
}

#[test]
fn deleted_exchanges_do_not_count_toward_the_limit() {
    let mut script = Script::start(1, Config { max_queues: 2, ..Script::config(1) });
    for name in ["a", "b", "c"].map(String::from) {
        let exchange =
            ExchangeDeclaration { name: name.clone(), kind: "topic".into(), ..Default::default() };
        assert!(script.try_request(0, Request::DeclareExchange(exchange)).is_ok());
        script.request(0, Request::DeleteExchange { name, if_unused: false });
    }
}

#[test]
fn open_groups_past_their_memory_become_dead_letters_oldest_first() {
    let mut script = Script::start(1, Config { key_bytes: 4096, ..Script::config(1) });
    declare(&mut script, 0, "jobs", &[("x-group-mode", text("complete"))]);
    for group in 0..30 {
        script.publish(0, piece(&group.to_string(), 1, &group.to_string())).unwrap();
    }
    let oldest = script.shard(0).dead_letters("jobs", None).next().expect("a dead letter");
    assert!(oldest.detail.contains("too many groups"), "{oldest:?}");
    assert_eq!(script.shard(0).read(oldest.id).unwrap().message().body, b"0");

    script.publish(0, piece("29", 2, "last")).unwrap();
    assert_eq!(script.take_all(0, "jobs"), ["29", "last"]);
}

#[test]
fn a_burst_after_a_quiet_time_is_not_reported_as_a_blockage() {
    let mut script = Script::start(1, Script::config(1));
    script.pass(5000);
    let (shard, body) = (script.shard(0), ".".repeat(1000));
    while !shard.congested() {
        shard.publish(ClientId(1), &to_queue("nobody", &body), false).unwrap();
    }
    assert_eq!(shard.blocked(), None);
}
