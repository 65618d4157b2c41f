//! Histories that break simpler rules for changing the view.

use topicmesh_engine::{Blocked, Request, VhostId};
use topicmesh_sim::Script;

use crate::{await_halt, binding, declare, heal, to_exchange, to_queue};

fn with_audit(shards: u32, copies: u32) -> Script {
    let mut script = Script::start(shards, Script::config(copies));
    declare(&mut script, 0, "audit", &[]);
    script.await_all();
    script
}

fn is_proposed(script: &mut Script, ordinals: &[u32]) -> bool {
    let proposed = script.registry().views().proposed.as_ref();
    proposed.is_some_and(|view| view.members.iter().map(|it| &it.ordinal).eq(ordinals))
}

#[test]
fn the_three_of_five_that_confirmed_a_message_leave_one_after_another() {
    let mut script = with_audit(5, 2);
    [0, 2].into_iter().for_each(|other| script.cut(1, other));
    script.publish(1, to_queue("audit", "confirmed")).unwrap();
    [3, 4].into_iter().for_each(|ordinal| script.kill(ordinal));
    script.mend();
    script.await_members(&[0, 1, 2]);
    script.kill(1);
    assert_eq!(script.take_all(2, "audit"), ["confirmed"]);
}

#[test]
fn a_shard_joins_while_a_partition_forms_and_only_one_side_confirms() {
    // The partition comes at each stage of the join.
    for delay_ms in (0..1500).step_by(50) {
        let mut script = with_audit(3, 2);
        script.scale(4);
        script.pass(delay_ms);
        [(0, 2), (0, 3), (1, 2), (1, 3)]
            .into_iter()
            .for_each(|(one, other)| script.cut(one, other));
        let sent =
            [0, 2].map(|side| (side, script.send(side, to_queue("audit", &side.to_string()))));
        script.pass(15_000);
        let confirmed: Vec<_> = sent
            .into_iter()
            .filter(|&(side, receipt)| {
                script.closings(side) == 0 && receipt < script.shard(side).confirmed()
            })
            .collect();
        assert_eq!(confirmed.len(), 1, "with the partition after {delay_ms} ms");

        heal(&mut script);
        let mut bodies = script.take_all(3, "audit");
        bodies.sort();
        assert_eq!(bodies, ["0", "2"]);
    }
}

#[test]
fn a_proposed_member_dies_and_the_return_of_the_shard_that_was_leaving_ends_the_wait() {
    let mut script = with_audit(3, 2);
    script.cut(0, 2);
    script.cut(1, 2);
    script.publish(0, to_queue("audit", "confirmed")).unwrap();
    script.kill(0);
    script.mend();
    script.until("the proposal", |script| is_proposed(script, &[1, 2]));
    script.kill(1);
    script.throughout(10_000, |script| script.members() == [0, 1, 2]);

    script.revive(0);
    script.until("shard 2 to serve", |script| script.is_serving(2));
    assert_eq!(script.take_all(2, "audit"), ["confirmed"]);
}

#[test]
fn a_member_that_has_promised_and_lost_power_acks_nothing_more_of_the_departing_shard() {
    let mut script = with_audit(3, 2);
    script.cut_off(0);
    script.until("the proposal", |script| is_proposed(script, &[1, 2]));
    // Shard 1 learns nothing of the swap that its promise allows.
    let writes = script.disk(1).writes();
    script.until("its promise", |script| script.disk(1).writes() > writes);
    script.cut_power(1);
    script.mend();
    script.cut(0, 2);
    script.cut(1, 2);
    (0..2).for_each(|ordinal| script.cut(ordinal, Script::REGISTRY));
    script.launch(1);
    script.throughout(10_000, |script| !script.is_serving(1));

    heal(&mut script);
    script.publish(0, to_queue("audit", "later")).unwrap();
    assert_eq!(script.take_all(1, "audit"), ["later"]);
}

#[test]
fn the_one_of_two_that_left_returns_alone_to_a_wiped_service() {
    let mut script = with_audit(2, 1);
    script.kill(1);
    script.publish(0, to_queue("audit", "confirmed alone")).unwrap();
    script.kill(0);
    script.wipe_registry();
    script.launch(1);
    script.throughout(20_000, |script| !script.is_serving(1) && script.members().is_empty());
    assert_eq!(await_halt(&mut script, 1).missing, [0]);

    script.launch(0);
    script.await_all();
    assert_eq!(script.take_all(1, "audit"), ["confirmed alone"]);
}

#[test]
fn a_holder_is_restored_from_a_snapshot_while_the_other_is_briefly_down() {
    let mut script = with_audit(3, 2);
    let backup = script.backup(1);
    script.isolate(2);
    script.publish(0, to_queue("audit", "confirmed")).unwrap();
    script.kill(0);
    script.restore(1, backup);
    script.mend();
    script.launch(1);
    script.throughout(10_000, |script| !script.is_serving(1) && script.members() == [0, 1, 2]);

    script.launch(0);
    script.await_all();
    assert_eq!(script.take_all(1, "audit"), ["confirmed"]);
}

#[test]
fn the_leader_binds_and_a_message_that_depends_on_that_is_confirmed_and_both_shards_leave() {
    let mut script = with_audit(5, 2);
    let leader = script.leader();
    let others: Vec<_> = (0..5).filter(|&ordinal| ordinal != leader).collect();
    let (&publisher, rest) = others.split_last().unwrap();
    script.set_forwarding(leader, false);
    script.begin(leader, Request::Bind(binding("amq.fanout", "audit")));
    script.until("the binding", |script| {
        !script.shard(leader).bindings(VhostId::ROOT, "audit").is_empty()
    });
    rest.iter().for_each(|&other| script.cut(leader, other));
    script.set_forwarding(leader, true);
    script.until("its copy", |script| {
        !script.shard(publisher).bindings(VhostId::ROOT, "audit").is_empty()
    });
    assert!(script.shard(rest[0]).bindings(VhostId::ROOT, "audit").is_empty());
    script.publish(publisher, to_exchange("amq.fanout", "routed")).unwrap();
    [leader, publisher].into_iter().for_each(|ordinal| script.kill(ordinal));

    script.await_members(rest);
    assert_eq!(script.take_all(rest[0], "audit"), ["routed"]);
    assert!(
        rest.iter()
            .all(|&ordinal| script.shard(ordinal).bindings(VhostId::ROOT, "audit").len() == 1)
    );
}

#[test]
fn an_address_that_needs_every_copy_rolls_restarts_without_the_service_and_loses_all_power() {
    let mut script = with_audit(3, 3);
    let mut bodies = Vec::new();
    let mut publish = |script: &mut Script| {
        script.await_all();
        bodies.push(bodies.len().to_string());
        script.publish(bodies.len() as u32 % 3, to_queue("audit", bodies.last().unwrap())).unwrap();
    };
    for ordinal in 0..3 {
        script.restart(ordinal);
        publish(&mut script);
    }
    script.registry().is_down = true;
    script.restart(1);
    publish(&mut script);
    (0..3).for_each(|ordinal| script.cut_power(ordinal));
    (0..3).for_each(|ordinal| script.launch(ordinal));
    publish(&mut script);
    assert_eq!(script.take_all(2, "audit"), bodies);
}

#[test]
fn two_of_three_disks_are_full_and_the_consumer_on_the_third_acks_everything() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 2, "audit", &[]);
    (0..2).for_each(|ordinal| script.disk(ordinal).crowd(Some(1 << 20)));
    let (filler, mut count) = (".".repeat(4096), 0);
    script.until("the full disks", |script| {
        if !script.shard(2).congested() {
            script.send(2, to_queue("audit", &filler));
            count += 1;
        }
        matches!(script.shard(2).blocked(), Some(Blocked::Disk { ordinal: 0 | 1 }))
    });
    script.pass(1000);

    assert_eq!(script.take_all(2, "audit").len(), count);
    script.until("room", |script| (0..3).all(|it| script.shard(it).blocked().is_none()));
    script.publish(0, to_queue("audit", "more")).unwrap();
}
