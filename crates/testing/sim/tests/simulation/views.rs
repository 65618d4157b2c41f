//! What a change of view costs, and how soon it comes.

use topicmesh_engine::{Config, Value, VhostId};
use topicmesh_sim::Script;

use crate::{consume, declare, text, to_queue};

#[test]
fn a_failover_is_two_swaps_however_many_queues_move() {
    for (dead, count) in [(0, 1), (0, 300), (2, 300)] {
        let mut script = Script::start(3, Config { storage_bytes: 16 << 20, ..Script::config(2) });
        (0..count).for_each(|number| declare(&mut script, dead, &number.to_string(), &[]));
        script.until("the mirrors", |script| script.registry().mirror_writes() == count);
        let swaps = script.registry().view_writes();
        script.kill(dead);
        script.pass(10_000);

        assert_eq!(script.registry().view_writes() - swaps, 2);
        assert_eq!(script.registry().mirror_writes(), count);
        let queues = script.shard(1).queues(VhostId::ROOT, None, usize::MAX);
        let on_one = queues.iter().filter(|queue| queue.home == 1).count() as u64;
        assert!(queues.iter().all(|queue| queue.home != dead));
        assert!(on_one.abs_diff(count - on_one) <= count / 4 + 1, "{on_one} of {count} on one");
    }
}

#[test]
fn traffic_resumes_within_half_a_second_of_a_kill_and_four_of_silence() {
    for (lost, is_silent) in (0..3).flat_map(|lost| [(lost, false), (lost, true)]) {
        let (mut script, alive) = (Script::start(3, Script::config(2)), (lost + 1) % 3);
        declare(&mut script, lost, "jobs", &[]);
        let consumer = consume(&mut script, alive);
        let lost_ms = script.now_ms();
        if is_silent {
            script.set_paused(lost, true)
        } else {
            script.kill(lost)
        }
        script.publish(alive, to_queue("jobs", "job")).unwrap();
        script.until("the job", |script| script.shard(alive).next_run(consumer, 1, 1).is_some());
        let took_ms = script.now_ms() - lost_ms;
        assert!(took_ms < if is_silent { 4000 } else { 500 }, "{took_ms} ms without shard {lost}");
    }
}

#[test]
fn a_delay_queue_moves_at_once_though_it_has_no_consumer() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 1, "jobs", &[]);
    let arguments = [
        ("x-message-ttl", Value::Integer(1000)),
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text("jobs")),
    ];
    declare(&mut script, 0, "delay", &arguments);
    script.publish(1, to_queue("delay", "job")).unwrap();
    script.kill(0);
    script.pass(1500);
    assert_eq!(script.shard(1).queue(VhostId::ROOT, "jobs").unwrap().backlog, 1);
}

#[test]
fn parking_changes_no_view() {
    let mut script = Script::start(3, Script::config(2));
    let swaps = script.registry().view_writes();
    script.registry().set_parked(true);
    script.pass(100);
    for ordinal in (0..3).rev() {
        script.shard(ordinal).stop();
        script.until("the stop", |script| !script.is_running(ordinal));
        script.kill(ordinal);
    }
    script.registry().set_parked(false);
    (0..3).for_each(|ordinal| script.launch(ordinal));
    script.await_all();
    assert_eq!(script.registry().view_writes(), swaps);
}

#[test]
fn the_status_shows_the_view_in_force_while_a_scale_up_is_stuck() {
    let mut script = Script::start(1, Script::config(1));
    script.scale(3);
    script.kill(2);
    script.cut_off(1);
    script.pass(10_000);
    let view = script.shard(0).status().view.unwrap();
    assert_eq!((view.members, view.copies), (vec![0], 1));
    script.publish(0, to_queue("nobody", "confirmed")).unwrap();

    script.mend();
    script.launch(2);
    script.await_all();
    assert_eq!(script.shard(0).status().view.unwrap().members, [0, 1, 2]);
}

#[test]
fn a_shard_that_drains_while_it_is_out_of_the_view_leaves_no_confirmed_message_behind() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 2, "audit", &[]);
    script.cut(0, 2);
    script.publish(2, to_queue("audit", "confirmed")).unwrap();
    script.cut_off(2);
    script.scale(2);
    script.await_members(&[0, 1]);
    script.mend();
    script.until("the shard to leave", |script| !script.is_running(2));
    assert_eq!(script.take_all(0, "audit"), ["confirmed"]);
}

#[test]
fn a_shard_that_is_scaled_away_stays_if_another_is_lost_as_it_leaves() {
    let mut script = Script::start(3, Script::config(2));
    script.cut(0, Script::REGISTRY);
    script.cut(1, Script::REGISTRY);
    script.scale(2);
    script.until("its wish to leave", |script| {
        script.shard(2).status().waiting_for.as_deref() == Some("a view without it")
    });
    script.kill(1);
    script.mend();
    script.await_members(&[0, 2]);
    script.throughout(5000, |script| script.members() == [0, 2]);
}

#[test]
fn a_joiner_is_freed_from_a_proposal_that_only_it_has_heard_of() {
    let mut script = Script::start(1, Script::config(1));
    script.scale(2);
    script.until("the proposal", |script| script.registry().views().proposed.is_some());
    script.cut_power(0);
    script.pass(500);
    script.kill(1);
    script.wipe_registry();
    script.launch(0);
    script.launch(1);
    script.await_all();
    assert_eq!(script.members(), [0, 1]);
}

#[test]
fn a_shard_that_restarts_as_it_is_proposed_out_does_not_serve_just_to_close_its_clients() {
    for down_ms in (100..260).step_by(5) {
        let mut script = Script::start(3, Script::config(2));
        script.kill(1);
        script.pass(down_ms);
        script.revive(1);
        script.throughout(1000, |script| script.is_serving(1));
    }
}
