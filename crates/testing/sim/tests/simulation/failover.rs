//! What a subscription gets again, and what it still gets, when shards die or are out of reach.

use topicmesh_engine::{Config, ConsumeOptions, Effect, Phase, Reply, Request};
use topicmesh_sim::{FakeDisk, Script};

use crate::{binding, declare, evict_shard_1, piece, to_exchange, to_queue};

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
    let backlog = |script: &mut Script| script.shard(2).queue("audit").unwrap().backlog;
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
    script.set_forwarding(1, false);
    script.revive(0);
    script.set_forwarding(1, true);
    script.await_all();
    assert_eq!(script.take_flagged(0, "audit"), [("sent".into(), true)]);
}

#[test]
fn a_new_volume_that_has_only_begun_to_copy_does_not_serve_alone() {
    let mut script = Script::start(2, Script::config(1));
    declare(&mut script, 0, "audit", &[]);
    let filler = ".".repeat(4096);
    (0..100).for_each(|_| script.publish(0, to_queue("audit", &filler)).unwrap());
    script.await_all();
    script.restore(1, FakeDisk::new(4 << 20));
    script.launch(1);
    script.set_forwarding(0, false);
    script.pass(500);
    script.set_forwarding(0, true);
    script.until("its first records", |script| script.shard(1).queue("audit").is_some());
    script.kill(0);
    script.pass(10_000);
    assert_ne!(script.shard(1).phase(), Phase::Serving);

    script.revive(0);
    script.await_all();
}

#[test]
fn a_draining_shard_that_is_no_member_any_more_stays_until_another_has_its_messages() {
    let mut script = Script::start(2, Script::config(1));
    declare(&mut script, 0, "audit", &[]);
    script.cut(0, 1);
    script.until("the link to end", |script| !script.shard(1).status().peers[0].linked);
    script.publish(1, to_queue("audit", "only here")).unwrap();
    script.scale(1);
    script.pass(3000);
    script.forget_member(1);
    script.pass(3000);

    script.mend();
    script.pass(3000);
    assert_eq!(script.take_all(0, "audit"), ["only here"]);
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
    script.cut(0, 1);
    script.revive(1);
    assert!(script.take_all(1, "audit").is_empty());
    script.mend();
    script.await_all();
    assert_eq!(script.take_all(0, "audit"), ["owed"]);
}

/// Shard 0 sends a message that only it has, and dies. `meanwhile` runs after the takeover.
fn flags_of_a_late_tail(meanwhile: impl FnOnce(&mut Script)) -> Vec<(String, bool)> {
    let mut script = Script::start(3, Script::config(1));
    declare(&mut script, 0, "audit", &[]);
    script.set_forwarding(0, false);
    script.set_skew(0, 60_000);
    script.publish(0, to_queue("audit", "sent")).unwrap();
    let get = Request::Get { queue: "audit".into(), no_ack: false, getter: None };
    assert!(matches!(script.request(0, get), Reply::Got { .. }));
    script.kill(0);
    assert!(script.take_all(1, "audit").is_empty());
    meanwhile(&mut script);

    script.set_forwarding(0, true);
    script.revive(0);
    script.await_all();
    script.publish(0, to_queue("audit", "new")).unwrap();
    script.take_flagged(1, "audit")
}

#[test]
fn what_a_dead_home_sent_is_flagged_though_its_clock_was_ahead() {
    let flags = flags_of_a_late_tail(|_| {});
    assert_eq!(flags, [("sent".into(), true), ("new".into(), false)]);
}

#[test]
fn what_a_dead_home_sent_is_flagged_though_the_next_has_handed_over_since() {
    let flags = flags_of_a_late_tail(|script| {
        script.restart(1);
        assert_eq!(script.shard(2).queue("audit").unwrap().home, 2);
    });
    assert_eq!(flags, [("sent".into(), true), ("new".into(), false)]);
}

#[test]
fn what_a_consumer_holds_goes_to_no_other_after_a_takeover() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "jobs", &[]);
    let mut consume = |ordinal, body: Option<&str>| {
        let options = ConsumeOptions { prefetch: 1, ..ConsumeOptions::default() };
        let request = Request::Consume { queue: "jobs".into(), options };
        let Reply::Consumer(id) = script.request(ordinal, request) else { panic!("no consumer") };
        if let Some(body) = body {
            script.publish(0, piece("job", 1, body)).unwrap();
            script.until("the piece", |script| script.shard(ordinal).next_run(id, 1, 1).is_some());
        }
        id
    };
    let (_holder, idle) = (consume(1, Some("held")), consume(2, None));
    script.pass(3000);

    // Shard 2 gets the queue, and shard 1 hears of that from its log, which is slow to come.
    script.set_forwarding(2, false);
    script.kill(0);
    script.cut(1, Script::REGISTRY);
    script.until("the takeover", |script| script.shard(2).queue("jobs").unwrap().home == 2);
    script.pass(300);
    script.set_forwarding(2, true);
    script.pass(2000);
    assert!(script.shard(2).next_run(idle, 1, 1).is_none());
    assert_eq!(script.shard(2).queue("jobs").unwrap().consumers, 2);
}

/// Shard 2 makes the changes out of the home's reach. The home hears of them only after a message
/// has been consumed whose shard knew of them.
fn repeats_after_late(changes: &[Request]) -> Vec<(String, bool)> {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "audit", &[]);
    script.request(0, Request::Bind(binding("amq.fanout", "audit")));
    script.pass(500);
    script.cut(0, 2);
    changes.iter().for_each(|change| _ = script.request(2, change.clone()));
    script.publish(1, to_exchange("amq.fanout", "once")).unwrap();
    assert_eq!(script.take_all(0, "audit"), ["once"]);

    script.mend();
    script.await_all();
    script.take_flagged(0, "audit")
}

#[test]
fn a_binding_that_is_renewed_out_of_the_homes_reach_repeats_nothing() {
    assert_eq!(repeats_after_late(&[Request::Bind(binding("amq.fanout", "audit"))]), []);
}

#[test]
fn a_binding_that_is_ended_and_made_again_out_of_the_homes_reach_flags_what_it_repeats() {
    let changes = [Request::Unbind, Request::Bind].map(|to| to(binding("amq.fanout", "audit")));
    assert_eq!(repeats_after_late(&changes), [("once".into(), true)]);
}

/// It would evict the other in turn, and then neither could copy the other.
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
    script.cut(1, Script::REGISTRY);
    script.restart(0);
    script.set_forwarding(0, false);
    let get = Request::Get { queue: "audit".into(), no_ack: false, getter: None };
    assert!(matches!(script.request(0, get), Reply::Got { .. }));
    script.kill(0);
    script.mend();
    assert_eq!(script.take_flagged(1, "audit"), [("sent".into(), true)]);
}

#[test]
fn shards_with_the_data_serve_though_an_empty_one_out_of_reach_has_founded_the_address_anew() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "audit", &[]);
    script.restore(1, FakeDisk::new(4 << 20));
    for other in [0, 2] {
        script.kill(other);
        script.cut(1, other);
    }
    script.wipe_registry();
    script.revive(1);
    script.launch(0);
    script.launch(2);
    script.pass(10_000);
    script.publish(0, to_queue("audit", "still")).unwrap();
    assert_eq!(script.take_all(2, "audit"), ["still"]);
}

/// The shard that is away may have unbound it, and then only the repeat keeps the queue bound.
#[test]
fn a_repeated_bind_that_cannot_be_copied_is_on_disk_before_it_is_answered() {
    let mut script = Script::start(2, Script::config(2));
    declare(&mut script, 0, "audit", &[]);
    let bind = Request::Bind(binding("amq.fanout", "audit"));
    script.request(0, bind.clone());
    script.kill(1);
    script.pass(5000);
    script.begin(0, bind);
    let shard = script.shard(0);
    shard.finish_turn();
    let is_reply = |effect: &Effect| matches!(effect, Effect::Client { .. });
    let effects: Vec<_> = std::iter::from_fn(|| shard.poll_effect()).collect();
    assert!(!effects.iter().any(is_reply));
    assert!(effects.iter().any(|effect| matches!(effect, Effect::Write(_))));
}

/// It would count itself among those that remain, and leave fewer members than `copies`.
#[test]
fn a_shard_that_has_just_lost_its_membership_evicts_nobody() {
    let evictions = |script: &mut Script| script.shard(1).status().counters.evictions;
    // Shard 2 must fall behind between two of the looks that shard 1 takes, every 500 ms.
    let lagging = (0..500).step_by(100).find_map(|delay_ms| {
        let mut script = Script::start(3, Config { max_lag_bytes: 8 << 10, ..Script::config(2) });
        script.kill(2);
        script.cut(0, Script::REGISTRY);
        script.pass(delay_ms);
        script.publish(1, to_queue("nobody", &".".repeat(32 << 10))).unwrap();
        script.pass(250);
        (evictions(&mut script) == 0).then_some(script)
    });
    let mut script = lagging.expect("some delay fits");

    script.set_paused(1, true);
    script.forget_member(1);
    script.pass(600);
    script.set_paused(1, false);
    script.until("it to stop serving", |script| script.shard(1).phase() != Phase::Serving);
    assert_eq!(evictions(&mut script), 0);
}
