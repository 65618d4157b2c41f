//! A shard with a new volume serves only once it has all that the address holds.

use topicmesh_sim::Script;

use topicmesh_engine::VhostId;

use crate::{await_halt, declare, lose_volume, to_queue};

const BACKLOG: usize = 200;

/// With a backlog.
fn with_backlog() -> Script {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "audit", &[]);
    let filler = ".".repeat(4096);
    (0..BACKLOG).for_each(|_| script.publish(0, to_queue("audit", &filler)).unwrap());
    script.await_all();
    script
}

/// Gives shard 1 a new volume, and returns when it has begun to copy the backlog.
fn half_copied() -> Script {
    let mut script = with_backlog();
    script.kill(1);
    script.await_members(&[0, 2]);
    lose_volume(&mut script, 1);
    script.until("the first records", |script| {
        script.shard(1).queue(VhostId::ROOT, "audit").is_some()
    });
    script
}

fn assert_waits(script: &mut Script) {
    script.throughout(10_000, |script| !script.is_serving(1));
}

fn assert_has_all(script: &mut Script) {
    script.until("the shard to serve", |script| script.is_serving(1));
    assert!(script.shard(1).status().disk_used_bytes > BACKLOG as u64 * 4096);
}

#[test]
fn a_new_volume_waits_while_its_peers_are_paused() {
    let mut script = half_copied();
    [0, 2].into_iter().for_each(|ordinal| script.set_paused(ordinal, true));
    assert_waits(&mut script);
    [0, 2].into_iter().for_each(|ordinal| script.set_paused(ordinal, false));
    assert_has_all(&mut script);
}

#[test]
fn a_new_volume_finishes_from_another_member_when_one_dies() {
    for dead in [0, 2] {
        let mut script = half_copied();
        script.kill(dead);
        assert_has_all(&mut script);
    }
}

#[test]
fn two_new_volumes_do_not_take_each_other_for_the_whole() {
    let mut script = with_backlog();
    script.kill(0);
    [1, 2].into_iter().for_each(|ordinal| lose_volume(&mut script, ordinal));
    assert_waits(&mut script);
    script.launch(0);
    assert_waits(&mut script);
    let plan = await_halt(&mut script, 0);
    script.recover(0, &plan.name()).unwrap();
    assert_has_all(&mut script);
}
