//! A bind that is repeated while a shard is away is one binding still.

use topicmesh_engine::{
    Binding, ClientId, Config, LastValueConfig, Message, QueueDeclaration, Reply, Request,
};
use topicmesh_sim::Script;

use crate::{binding, price};

fn bind(key: &str) -> Request {
    Request::Bind(Binding { key: key.into(), ..binding("prices", "watch") })
}

/// With the queue `watch` at home on shard 0, and this many last values.
fn with_values(count: usize) -> Script {
    let last_value = Some(LastValueConfig::default());
    let config =
        Config { last_value, max_bindings: 2, storage_bytes: 64 << 20, ..Script::config(2) };
    let mut script = Script::start(3, config);
    for key in (0..count).map(|number| number.to_string()) {
        let message = Message { routing_key: b"fx", ..price(&key, true) };
        script.shard(1).publish(ClientId(1), &message, false).unwrap();
    }
    let queue = QueueDeclaration { name: "watch".into(), ..Default::default() };
    script.request(0, Request::DeclareQueue(queue));
    script.await_all();
    script
}

const ABSENCES: [fn(&mut Script); 4] = [
    |script| script.kill(2),
    |script| script.set_paused(2, true),
    |script| script.cut(0, 2),
    |script| script.set_forwarding(2, false),
];

#[test]
fn a_repeated_bind_counts_once_and_repeats_no_last_value() {
    for go_away in ABSENCES {
        let mut script = with_values(3);
        script.request(0, bind("#"));
        assert_eq!(script.take_all(0, "watch").len(), 3);
        go_away(&mut script);
        for number in 0..20 {
            script.request(number % 2, bind("#"));
        }
        assert_eq!([0, 1].map(|shard| script.shard(shard).status().bindings), [1, 1]);
        script.request(0, bind("fx"));
        assert_eq!(script.take_all(0, "watch"), [""; 0]);
    }
}

#[test]
fn repeated_binds_write_nothing() {
    for go_away in &ABSENCES[..2] {
        let mut script = with_values(0);
        script.request(0, bind("#"));
        go_away(&mut script);
        script.pass(15_000);
        let before = script.disk(0).writes();
        (0..200).for_each(|number| _ = script.request(number % 2, bind("#")));
        assert_eq!(script.disk(0).writes(), before);
    }
}

#[test]
fn a_new_home_sends_the_rest_of_the_last_values_for_a_binding_that_was_repeated() {
    let mut script = with_values(3);
    script.set_paused(0, true);
    script.request(1, bind("#"));
    script.request(1, bind("#"));
    script.kill(0);
    let counts = script.request(1, Request::PurgeQueue { name: "watch".into() });
    assert_eq!(counts, Reply::Count(3));
}
