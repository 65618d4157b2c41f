//! What waits for more messages to share its cost, and what does not.

use topicmesh_engine::{Config, Outcome, Pace};
use topicmesh_sim::Script;

use crate::{consume, declare, to_queue};

/// Far longer than anything else takes, and shorter than a peer's patience.
const WAIT_MS: u64 = 1000;

/// An address that has just fsynced, so that the next fsync may wait.
fn start() -> Script {
    let pace = Pace { pack_us: 0, sync_us: WAIT_MS * 1000, bytes: 10_000 };
    let mut script = Script::start(3, Config { pace, ..Script::config(2) });
    script.pass(2 * WAIT_MS);
    script.publish(0, to_queue("nobody", "first")).unwrap();
    script
}

#[test]
fn a_small_fsync_waits_and_so_do_packs_for_peers_that_only_store_them() {
    let mut script = start();

    let forwarded_bytes = |script: &mut Script| script.shard(0).status().counters.forwarded_bytes;
    // Between two reports of progress, each of which ends a wait.
    script.pass(330);
    let before = forwarded_bytes(&mut script);
    let receipt = script.send(0, to_queue("nobody", "second"));
    script.shard(0).finish_turn();
    assert!(script.shard(0).wait_us().is_some());
    script.throughout(10, |script| forwarded_bytes(script) == before);
    script.until("the confirm", |script| receipt < script.shard(0).confirmed());
}

#[test]
fn a_publisher_that_may_be_waiting_is_confirmed_without_a_wait_on_any_shard() {
    let mut script = start();
    for _ in 0..20 {
        let receipt = script.send(0, to_queue("nobody", "next"));
        script.shard(0).hurry();
        script.until("the confirm", |script| {
            assert!((0..3).all(|ordinal| script.shard(ordinal).wait_us().is_none()));
            receipt < script.shard(0).confirmed()
        });
    }
}

#[test]
fn a_delivery_on_another_shard_does_not_wait_for_the_fsync() {
    let mut script = start();
    declare(&mut script, 1, "jobs", &[]);
    let consumer = consume(&mut script, 1);
    script.pass(2 * WAIT_MS);
    script.publish(0, to_queue("nobody", "again")).unwrap();
    let receipt = script.send(0, to_queue("jobs", "job"));
    script.until("the delivery", |script| {
        let run = script.shard(1).next_run(consumer, 1, usize::MAX);
        run.map(|run| script.shard(1).settle(consumer, run.claim, Outcome::Ack)).is_some()
    });
    assert!(script.shard(0).confirmed() <= receipt);
}
