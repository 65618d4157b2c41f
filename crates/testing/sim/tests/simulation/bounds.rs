//! What must not grow with what clients do.

use topicmesh_engine::{
    ClientId, Config, ExchangeDeclaration, LastValueConfig, Request, Value, VhostId,
};
use topicmesh_sim::Script;

use crate::{binding, declare, piece, price, text, to_queue};
use topicmesh_engine::Blocked;
use topicmesh_engine::{Binding, QueueDeclaration};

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
    let oldest =
        script.shard(0).dead_letters(VhostId::ROOT, "jobs", None).next().expect("a dead letter");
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

#[test]
fn what_the_tables_have_no_memory_for_is_refused_until_something_goes() {
    let mut script = Script::start(2, Config { table_bytes: 50_000, ..Script::config(2) });
    declare(&mut script, 0, "jobs", &[]);
    let bind = |number: u32| {
        Request::Bind(Binding { key: format!("a.{number}"), ..binding("amq.topic", "jobs") })
    };
    let queue = QueueDeclaration { name: "more".into(), ..Default::default() };
    let exchange =
        ExchangeDeclaration { name: "more".into(), kind: "topic".into(), ..Default::default() };
    let requests = [bind(1000), Request::DeclareQueue(queue), Request::DeclareExchange(exchange)];
    let count = (0..1000).take_while(|&number| script.try_request(1, bind(number)).is_ok()).count();
    assert!((20..100).contains(&count), "{count} were taken");
    for request in requests.clone() {
        let refusal = script.try_request(1, request).unwrap_err();
        assert!(refusal.text.contains("resources.limits.memory"), "{refusal:?}");
    }
    script.request(0, bind(0));
    script.request(
        0,
        Request::DeleteQueue { name: "jobs".into(), if_unused: false, if_empty: false },
    );
    declare(&mut script, 0, "jobs", &[]);
    requests.into_iter().for_each(|request| _ = script.request(1, request));
}

#[test]
fn backlogs_that_outgrow_memory_block_publishers_until_they_are_consumed() {
    let mut script = Script::start(2, Config { table_bytes: 20_000, ..Script::config(2) });
    declare(&mut script, 0, "offline", &[]);
    let mut count = 0;
    script.until("the block", |script| {
        if !script.shard(1).congested() {
            // Every other message, so that they make no run.
            for queue in ["offline", "nobody"].repeat(10) {
                script.send(1, to_queue(queue, ""));
            }
            count += 10;
        }
        script.shard(1).blocked() == Some(Blocked::Memory)
    });
    assert_eq!(script.take_all(0, "offline").len(), count);
    script.until("the room", |script| !script.shard(1).congested());
}
