//! What a subscription gets again, and what it still gets, when shards die or are out of reach.

use topicmesh_engine::{Config, ConsumeOptions, Phase, Reply, Request, VhostId};
use topicmesh_sim::Script;

use crate::{binding, declare, evict_shard_1, lose_volume, piece, to_exchange, to_queue};

#[test]
fn only_what_was_acked_since_the_last_checkpoint_comes_again() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "audit", &[]);
    script.publish(1, to_queue("audit", "acked")).unwrap();
    script.pass(500);
    assert_eq!(script.take_all(0, "audit"), ["acked"]);
    script.pass(300);
    script.publish(1, to_queue("audit", "waiting")).unwrap();

    script.kill(0);
    assert_eq!(script.take_flagged(2, "audit"), [("waiting".into(), true)]);
}

#[test]
fn the_tail_of_a_dead_shard_reaches_the_shard_that_missed_it() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 2, "audit", &[]);
    script.cut(0, 2);
    script.publish(0, to_queue("audit", "tail")).unwrap();
    script.kill(0);
    let backlog =
        |script: &mut Script| script.shard(2).queue(VhostId::ROOT, "audit").unwrap().backlog;
    assert_eq!(backlog(&mut script), 0);

    script.until("the relay", |script| backlog(script) > 0);
    assert_eq!(script.take_all(2, "audit"), ["tail"]);
}

#[test]
fn a_home_that_is_restored_from_before_its_queue_flags_what_it_repeats() {
    let mut script = Script::start(2, Script::config(1));
    let backup = script.backup(0);
    declare(&mut script, 0, "audit", &[]);
    script.publish(0, to_queue("audit", "sent")).unwrap();
    let get = Request::Get { queue: "audit".into(), no_ack: false, getter: None };
    assert!(matches!(script.request(0, get), Reply::Got { .. }));
    script.await_all();

    script.restore(0, backup);
    script.revive(0);
    script.await_all();
    assert_eq!(script.take_flagged(0, "audit"), [("sent".into(), true)]);
}

#[test]
fn a_restored_shard_that_takes_a_queue_over_loses_nothing_of_bindings_that_it_never_knew() {
    let mut script = Script::start(2, Script::config(1));
    declare(&mut script, 0, "audit", &[]);
    script.await_all();
    let backup = script.backup(1);
    script.request(0, Request::Bind(binding("amq.fanout", "audit")));
    script.publish(0, to_exchange("amq.fanout", "owed")).unwrap();
    script.request(0, Request::Unbind(binding("amq.fanout", "audit")));
    script.pass(3000);
    script.request(0, Request::Compact);

    script.restore(1, backup);
    script.revive(1);
    script.await_all();
    script.kill(0);
    assert_eq!(script.take_all(1, "audit"), ["owed"]);
}

#[test]
fn an_evicted_shard_whose_donor_dies_does_not_serve_alone() {
    for restarts in [false, true] {
        let config = Config { max_lag_bytes: 64 << 10, ..Script::config(1) };
        let mut script = Script::start(2, config);
        declare(&mut script, 0, "audit", &[]);
        script.kill(1);
        evict_shard_1(&mut script);
        script.publish(0, to_queue("audit", "meanwhile")).unwrap();
        script.launch(1);
        script.until("the rejoin", |script| script.shard(1).phase() == Phase::Rebuilding);
        script.kill(0);
        if restarts {
            script.pass(100);
            script.kill(1);
            script.launch(1);
        }
        script.pass(10_000);
        assert_ne!(script.shard(1).phase(), Phase::Serving);

        script.revive(0);
        script.await_all();
        assert_eq!(script.take_all(1, "audit"), ["meanwhile"]);
    }
}

#[test]
fn a_handover_is_not_trusted_if_its_home_has_served_again_since() {
    let mut script = Script::start(2, Script::config(1));
    declare(&mut script, 0, "audit", &[]);
    script.publish(0, to_queue("audit", "sent")).unwrap();
    script.registry().is_down = true;
    script.restart(0);
    let get = Request::Get { queue: "audit".into(), no_ack: false, getter: None };
    assert!(matches!(script.request(0, get), Reply::Got { .. }));
    script.kill(0);
    script.registry().is_down = false;
    assert_eq!(script.take_flagged(1, "audit"), [("sent".into(), true)]);
}

#[test]
fn an_empty_shard_founds_nothing_in_a_wiped_service_and_those_with_the_data_serve() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "audit", &[]);
    [0, 2].into_iter().for_each(|ordinal| script.kill(ordinal));
    script.isolate(1);
    script.wipe_registry();
    lose_volume(&mut script, 1);
    script.throughout(10_000, |script| script.registry().views().proposed.is_none());
    script.launch(0);
    script.revive(2);
    script.until("shard 0 to serve", |script| script.is_serving(0));
    script.publish(0, to_queue("audit", "still")).unwrap();
    assert_eq!(script.take_all(2, "audit"), ["still"]);
}

#[test]
fn what_a_consumer_holds_goes_to_no_other_after_a_takeover() {
    for (holding, idling) in [(1, 2), (2, 1)] {
        let mut script = Script::start(3, Script::config(2));
        declare(&mut script, 0, "jobs", &[]);
        let consume = |script: &mut Script, ordinal| {
            let options = ConsumeOptions { prefetch: 1, ..ConsumeOptions::default() };
            match script.request(ordinal, Request::Consume { queue: "jobs".into(), options }) {
                Reply::Consumer(id) => id,
                reply => panic!("{reply:?}"),
            }
        };
        let holder = consume(&mut script, holding);
        script.publish(0, piece("job", 1, "held")).unwrap();
        script.until("the piece", |script| script.shard(holding).next_run(holder, 1, 1).is_some());
        let idle = consume(&mut script, idling);
        script.pass(3000);

        // One of the two hears of the new home later than the other.
        script.set_forwarding(idling, false);
        script.kill(0);
        script.pass(800);
        script.set_forwarding(idling, true);
        script.throughout(3000, |script| script.shard(idling).next_run(idle, 1, 1).is_none());
        assert_eq!(script.shard(idling).queue(VhostId::ROOT, "jobs").unwrap().consumers, 2);
    }
}
