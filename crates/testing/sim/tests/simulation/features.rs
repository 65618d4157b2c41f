//! Routing, groups and last values, when records come late or twice.

use topicmesh_engine::{
    Binding, ClientId, Config, ExchangeDeclaration, LastValueConfig, Message, QueueDeclaration,
    Reply, Request, VhostId,
};
use topicmesh_sim::Script;

use crate::{binding, declare, evict_shard_1, piece, price, table, text, to_exchange};

#[test]
fn an_alternate_exchange_gets_a_message_though_its_queues_home_hears_late_of_an_unbind() {
    let unbind = Request::Unbind(binding("main", "first"));
    let delete = Request::DeleteQueue { name: "first".into(), if_unused: false, if_empty: false };
    for change in [unbind, delete] {
        let mut script = Script::start(3, Script::config(2));
        let exchange = ExchangeDeclaration {
            name: "main".into(),
            kind: "fanout".into(),
            durable: true,
            auto_delete: false,
            internal: false,
            arguments: table(&[("alternate-exchange", text("amq.fanout"))]),
        };
        script.request(0, Request::DeclareExchange(exchange));
        for (home, queue, exchange) in [(2, "first", "main"), (1, "rest", "amq.fanout")] {
            declare(&mut script, home, queue, &[]);
            script.request(home, Request::Bind(binding(exchange, queue)));
        }

        script.cut(1, 2);
        script.begin(2, change);
        script.until("the change", |script| {
            script.shard(0).bindings(VhostId::ROOT, "first").is_empty()
        });
        script.publish(0, to_exchange("main", "stray")).unwrap();
        script.pass(100);
        script.mend();
        script.await_all();
        assert_eq!(script.take_all(1, "rest"), ["stray"]);
    }
}

#[test]
fn a_group_whose_id_is_used_again_is_not_taken_for_a_repeat_after_a_crash() {
    let mut script = Script::start(1, Script::config(1));
    declare(&mut script, 0, "jobs", &[("x-group-mode", text("complete"))]);
    script.publish(0, piece("job", 1, "old 1")).unwrap();
    script.publish(0, piece("job", 2, "old 2")).unwrap();
    let get = Request::Get { queue: "jobs".into(), no_ack: false, getter: None };
    script.request(0, get);
    // It was sent, so for all that the new home knows, it was acked just before.
    script.crash(0);
    script.publish(0, piece("job", 1, "new 1")).unwrap();
    script.publish(0, piece("job", 2, "new 2")).unwrap();
    assert_eq!(script.take_all(0, "jobs"), ["old 1", "old 2", "new 1", "new 2"]);
}

#[test]
fn an_evicted_shard_does_not_bring_back_a_last_value_that_was_removed() {
    let last_value = Some(LastValueConfig::default());
    let config = Config { last_value, max_lag_bytes: 64 << 10, ..Script::config(1) };
    let mut script = Script::start(2, config);
    script.publish(1, price("eur", true)).unwrap();
    script.await_all();
    script.cut_off(1);
    script.publish(0, price("eur", false)).unwrap();
    evict_shard_1(&mut script);
    script.pass(10_000);
    script.mend();
    script.await_all();
    assert_eq!(
        [0, 1].map(|shard| script.shard(shard).last_value(VhostId::ROOT, b"eur")),
        [None, None]
    );
}

#[test]
fn a_new_binding_hears_of_a_removal_that_crossed_it() {
    let last_value = Some(LastValueConfig::default());
    let mut script = Script::start(3, Config { last_value, ..Script::config(2) });
    let leader = script.leader();
    script.publish(leader, price("eur", true)).unwrap();
    let queue = QueueDeclaration { name: "watcher".into(), ..Default::default() };
    script.request(leader, Request::DeclareQueue(queue));

    let everything = Binding { key: "#".into(), ..binding("prices", "watcher") };
    script.begin(leader, Request::Bind(everything));
    script.until("the binding", |script| {
        !script.shard(leader).bindings(VhostId::ROOT, "watcher").is_empty()
    });
    let removal = Message { body: b"gone", ..price("eur", false) };
    script.publish((leader + 1) % 3, removal).unwrap();
    assert_eq!(script.take_all(leader, "watcher"), ["1.08", "gone"]);
}

#[test]
fn a_pattern_gets_all_its_values_and_no_others_from_a_large_cache_after_a_restart() {
    let config = Config {
        last_value: Some(LastValueConfig::default()),
        storage_bytes: 64 << 20,
        ..Script::config(1)
    };
    let mut script = Script::start(1, config);
    let keys: Vec<_> = (0..20_000).map(|number| format!("fx.{}.{number}", number % 3)).collect();
    for key in &keys {
        let message =
            Message { routing_key: key.as_bytes(), body: key.as_bytes(), ..price(key, true) };
        script.shard(0).publish(ClientId(1), &message, false).unwrap();
    }
    script.restart(0);

    for (name, pattern, expected) in [("one", "*.*.19999", 1), ("third", "fx.2.#", 6666)] {
        let queue = QueueDeclaration { name: name.into(), ..Default::default() };
        script.request(0, Request::DeclareQueue(queue));
        script
            .request(0, Request::Bind(Binding { key: pattern.into(), ..binding("prices", name) }));
        let counts = script.request(0, Request::InspectQueue { name: name.into() });
        assert_eq!(counts, Reply::Queue { messages: expected, consumers: 0 });
    }
}

#[test]
fn a_restored_shard_with_a_slow_clock_writes_a_key_that_was_removed_since_its_backup() {
    let last_value = Some(LastValueConfig::default());
    let mut script = Script::start(2, Config { last_value, ..Script::config(1) });
    let backup = script.backup(1);
    script.publish(0, price("eur", false)).unwrap();
    script.pass(5000);

    script.restore(1, backup);
    script.set_skew(1, -60_000);
    script.revive(1);
    script.publish(1, price("eur", true)).unwrap();
    script.await_all();
    assert!((0..2).all(|shard| script.shard(shard).last_value(VhostId::ROOT, b"eur").is_some()));
}
