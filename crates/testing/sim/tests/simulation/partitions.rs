//! What becomes of a shard that is cut off, and of what its clients did meanwhile.

use topicmesh_engine::{Outcome, Reply, Request, Transaction, Value};
use topicmesh_sim::Script;

use crate::{binding, consume, declare, heal, is_granted, text, to_exchange, to_queue};

#[test]
fn a_shard_that_is_cut_off_closes_its_clients_and_the_others_go_on() {
    for (shards, copies, has_service) in [(3, 1, true), (3, 2, false), (2, 1, true), (5, 1, false)]
    {
        let mut script = Script::start(shards, Script::config(copies));
        script.registry().is_down = !has_service;
        script.cut_off(0);
        let receipt = script.send(0, to_queue("nobody", "unconfirmed"));
        let cut_ms = script.now_ms();
        script.until("the closing", |script| {
            assert!(script.closings(0) > 0 || script.shard(0).confirmed() <= receipt);
            script.closings(0) > 0
        });
        assert!(script.now_ms() < cut_ms + 4000 && !script.is_serving(0));
        script.publish(1, to_queue("nobody", "confirmed")).unwrap();
        assert_eq!(script.closings(1), 0);
        heal(&mut script);
    }
}

#[test]
fn a_void_message_is_published_again_flagged_whatever_its_shards_clock_says() {
    for skew_ms in [-60_000, 0, 60_000] {
        let mut script = Script::start(3, Script::config(2));
        declare(&mut script, 0, "jobs", &[]);
        script.set_skew(0, skew_ms);
        script.set_forwarding(0, false);
        script.cut_off(0);
        script.send(0, to_queue("jobs", "void"));
        script.await_members(&[1, 2]);
        assert!(script.take_all(1, "jobs").is_empty());

        script.set_forwarding(0, true);
        heal(&mut script);
        script.publish(0, to_queue("jobs", "new")).unwrap();
        assert_eq!(script.take_flagged(1, "jobs"), [("void".into(), true), ("new".into(), false)]);
        assert_eq!(script.shard(0).status().counters.republished, 1);
    }
}

#[test]
fn a_void_message_is_still_flagged_after_it_has_expired_into_an_exchange() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 1, "jobs", &[]);
    let delay = [
        ("x-message-ttl", Value::Integer(100)),
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text("jobs")),
    ];
    declare(&mut script, 1, "delay", &delay);
    script.set_forwarding(0, false);
    script.cut_off(0);
    script.send(0, to_queue("delay", "void"));
    script.await_members(&[1, 2]);

    script.set_forwarding(0, true);
    heal(&mut script);
    assert_eq!(script.take_flagged(1, "jobs"), [("void".into(), true)]);
}

#[test]
fn no_delete_unbind_ack_or_commit_of_a_shard_that_is_cut_off_takes_effect() {
    // It is the queues' home, and in one of the runs also the leader.
    for cut_off in 0..3 {
        let mut script = Script::start(3, Script::config(2));
        ["jobs", "results"].iter().for_each(|queue| declare(&mut script, cut_off, queue, &[]));
        script.request(cut_off, Request::Bind(binding("amq.fanout", "jobs")));
        let [acked, committed] = ["acked", "committed"].map(|body| {
            script.publish(cut_off, to_queue("jobs", body)).unwrap();
            let get = Request::Get { queue: "jobs".into(), no_ack: false, getter: None };
            let Reply::Got { getter, run, .. } = script.request(cut_off, get) else { panic!() };
            (getter, run.claim)
        });
        script.await_all();

        script.cut_off(cut_off);
        script.shard(cut_off).settle(acked.0, acked.1, Outcome::Ack);
        let mut transaction = Transaction::default();
        transaction.publish(&to_queue("results", "result"));
        transaction.settle(committed.0, committed.1, Outcome::Ack);
        script.begin(cut_off, Request::Commit(transaction));
        script.begin(cut_off, Request::Unbind(binding("amq.fanout", "jobs")));
        script.pass(500);
        let name = "results".into();
        script.begin(cut_off, Request::DeleteQueue { name, if_unused: false, if_empty: false });
        script.throughout(10_000, |script| !is_granted(script));

        heal(&mut script);
        script.publish(cut_off, to_exchange("amq.fanout", "bound")).unwrap();
        assert_eq!(script.take_all(cut_off, "jobs"), ["acked", "committed", "bound"]);
        assert!(script.take_all(cut_off, "results").is_empty());
    }
}

#[test]
fn of_two_single_active_consumers_that_overlap_only_the_acks_of_one_count() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "jobs", &[("x-single-active-consumer", Value::Boolean(true))]);
    let (active, standby) = (consume(&mut script, 0), consume(&mut script, 1));
    script.publish(0, to_queue("jobs", "job")).unwrap();
    script.pass(500);
    assert!(script.shard(1).next_run(standby, 1, usize::MAX).is_none());

    script.cut_off(0);
    let run = script.shard(0).next_run(active, 1, usize::MAX).unwrap();
    script.shard(0).settle(active, run.claim, Outcome::Ack);
    script.until("the closing", |script| script.closings(0) > 0);
    script.pass(2000);
    let run = script.shard(1).next_run(standby, 1, usize::MAX).expect("the standby takes over");
    assert!(run.redelivered);

    heal(&mut script);
    script.shard(1).release(standby);
    // As the close of a channel does.
    script.request(1, Request::Flush);
    assert_eq!(script.take_all(2, "jobs"), ["job"]);
}

#[test]
fn a_publisher_that_moves_keeps_its_order_though_the_home_hears_its_new_shard_first() {
    let mut script = Script::start(5, Script::config(2));
    declare(&mut script, 0, "jobs", &[]);
    let consumer = consume(&mut script, 0);
    [0, 2].into_iter().for_each(|other| script.cut(1, other));
    script.publish(1, to_queue("jobs", "first")).unwrap();
    script.request(2, Request::CatchUp);
    script.publish(2, to_queue("jobs", "second")).unwrap();

    let mut bodies = Vec::new();
    script.until("both messages", |script| {
        let run = script.shard(0).next_run(consumer, 1, usize::MAX);
        bodies.extend(run.map(|run| run.messages().next().unwrap().body.to_vec()));
        bodies.len() == 2
    });
    assert_eq!(bodies, [&b"first"[..], b"second"]);
}

#[test]
fn without_the_service_and_a_shard_only_that_shards_queues_and_new_ones_wait() {
    for dead in 0..3 {
        let (mut script, alive) = (Script::start(3, Script::config(2)), (dead + 1) % 3);
        declare(&mut script, alive, "audit", &[]);
        declare(&mut script, dead, "stranded", &[]);
        script.request(alive, Request::Bind(binding("amq.fanout", "audit")));
        script.registry().is_down = true;
        script.kill(dead);
        script.pass(5000);

        declare(&mut script, alive, "audit", &[]);
        script.request(alive, Request::Bind(binding("amq.fanout", "audit")));
        script.publish(alive, to_exchange("amq.fanout", "delivered")).unwrap();
        script.publish(alive, to_queue("stranded", "kept")).unwrap();
        assert_eq!(script.take_all(alive, "audit"), ["delivered"]);
        script.registry().is_down = false;
        assert_eq!(script.take_all(alive, "stranded"), ["kept"]);
    }
}

#[test]
fn a_shard_does_not_serve_beside_one_that_has_promised_to_go_on_without_it() {
    let mut script = Script::start(3, Script::config(2));
    script.set_forwarding(0, false);
    script.await_members(&[1, 2]);
    // Before any shard has heard that the view is active.
    script.registry().is_down = true;
    script.kill(1);
    script.pass(7000);
    assert!(!script.is_serving(0) && !script.is_serving(2));
}

#[test]
fn a_lone_member_that_is_cut_off_as_another_joins_closes_its_clients() {
    let mut script = Script::start(1, Script::config(1));
    script.scale(2);
    script.until("the new view", |script| script.members() == [0, 1]);
    script.cut_off(0);
    let cut_ms = script.now_ms();
    script.pass(500);
    assert_eq!(script.shard(0).status().view.map(|view| view.members.len()), Some(1));
    script.until("the closing", |script| script.closings(0) > 0);
    assert!(script.now_ms() < cut_ms + 7000);
    heal(&mut script);
}

#[test]
fn a_lone_member_that_is_sealed_collects_nothing_for_acks_that_may_be_void() {
    let mut script = Script::start(1, Script::config(1));
    declare(&mut script, 0, "jobs", &[]);
    let (consumer, body) = (consume(&mut script, 0), ".".repeat(4096));
    (0..30).for_each(|_| script.publish(0, to_queue("jobs", &body)).unwrap());
    script.pass(1000);
    let runs: Vec<_> =
        std::iter::from_fn(|| script.shard(0).next_run(consumer, 100, usize::MAX)).collect();
    assert_eq!(runs.len(), 30);

    script.scale(2);
    script.until("the new view", |script| script.members() == [0, 1]);
    script.cut_off(0);
    runs.iter().for_each(|run| script.shard(0).settle(consumer, run.claim, Outcome::Ack));
    script.await_members(&[1]);
    heal(&mut script);
    assert_eq!(script.take_all(0, "jobs").len(), 30);
}
