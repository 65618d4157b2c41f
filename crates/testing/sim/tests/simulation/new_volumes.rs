//! A shard with a new volume serves only once it has all that the address holds.

use topicmesh_engine::Phase;
use topicmesh_sim::{FakeDisk, Script};

use crate::{declare, to_queue};

const BACKLOG: usize = 200;

/// Gives these shards new volumes, and returns when they have begun to copy a backlog.
fn half_copied(ordinals: &[u32]) -> Script {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "audit", &[]);
    let filler = ".".repeat(4096);
    (0..BACKLOG).for_each(|_| script.publish(0, to_queue("audit", &filler)).unwrap());
    script.await_all();
    (0..3).for_each(|ordinal| script.set_forwarding(ordinal, false));
    for &ordinal in ordinals {
        script.restore(ordinal, FakeDisk::new(4 << 20));
        script.launch(ordinal);
    }
    script.pass(500);
    (0..3).for_each(|ordinal| script.set_forwarding(ordinal, true));
    script.until("the first records", |script| {
        ordinals.iter().all(|&ordinal| script.shard(ordinal).queue("audit").is_some())
    });
    script
}

fn assert_waits(script: &mut Script) {
    for _ in 0..100 {
        script.pass(100);
        assert_ne!(script.shard(1).phase(), Phase::Serving);
    }
}

fn assert_has_all(script: &mut Script) {
    script.until("the shard to serve", |script| script.shard(1).phase() == Phase::Serving);
    assert!(script.shard(1).status().disk_used_bytes > BACKLOG as u64 * 4096);
}

#[test]
fn a_new_volume_waits_while_its_peers_are_paused() {
    let mut script = half_copied(&[1]);
    [0, 2].into_iter().for_each(|ordinal| script.set_paused(ordinal, true));
    assert_waits(&mut script);
    [0, 2].into_iter().for_each(|ordinal| script.set_paused(ordinal, false));
    assert_has_all(&mut script);
}

#[test]
fn a_new_volume_waits_while_its_peers_answer_and_forward_nothing() {
    let mut script = half_copied(&[1]);
    [0, 2].into_iter().for_each(|ordinal| script.set_forwarding(ordinal, false));
    assert_waits(&mut script);
    script.set_forwarding(2, true);
    script.kill(0);
    assert_has_all(&mut script);
}

#[test]
fn two_new_volumes_do_not_take_each_other_for_the_whole() {
    let mut script = half_copied(&[1, 2]);
    script.kill(0);
    assert_waits(&mut script);
    script.launch(0);
    assert_has_all(&mut script);
}
