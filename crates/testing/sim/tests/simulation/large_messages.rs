//! Messages that take a quarter of a volume must only ever make their publishers wait.

use topicmesh_engine::{Admission, Blocked, Outcome, RefusalKind, Request, Transaction, Value};
use topicmesh_sim::Script;

use crate::{consume, declare, text, to_queue};

const SHARDS: u32 = 5;

fn largest() -> String {
    ".".repeat(Script::config(2).largest_write_bytes() as usize)
}

/// Offers a message through every shard at once, as often as is `left`. Gives whether all must wait
/// for room.
fn offer(script: &mut Script, queue: &str, left: &mut [u64]) -> bool {
    let (body, mut is_blocked) = (largest(), true);
    for (ordinal, left) in (0..).zip(left).filter(|(_, left)| **left > 0) {
        let admission = script.shard(ordinal).admission(body.len());
        is_blocked &= matches!(admission, Admission::Blocked(Blocked::Disk { .. }));
        if admission == Admission::Now {
            script.send(ordinal, to_queue(queue, &body));
            *left -= 1;
        }
    }
    is_blocked
}

/// Goes on offering, until all are published and have been acked from `jobs`.
#[track_caller]
fn assert_all_pass(script: &mut Script, queue: &str, mut left: [u64; SHARDS as usize], total: u64) {
    let (consumer, mut acked) = (consume(script, 1), 0);
    script.until("every message", |script| {
        offer(script, queue, &mut left);
        while let Some(run) = script.shard(1).next_run(consumer, 1, usize::MAX) {
            acked += run.claim.len();
            script.shard(1).settle(consumer, run.claim, Outcome::Ack);
        }
        acked == total
    });
    for ordinal in 0..SHARDS {
        let counters = script.shard(ordinal).status().counters;
        assert_eq!((script.closings(ordinal), counters.evictions, counters.rebuilds), (0, 0, 0));
    }
}

#[test]
fn the_largest_messages_through_every_shard_at_once_block_and_then_flow() {
    let (mut script, mut left) = (Script::start(SHARDS, Script::config(2)), [2; SHARDS as usize]);
    declare(&mut script, 0, "jobs", &[]);
    script.until("the block", |script| offer(script, "jobs", &mut left));
    script.throughout(10_000, |script| offer(script, "jobs", &mut left));
    // Those who send little are not held up by them.
    script.until("room", |script| !script.shard(2).congested());
    script.publish(2, to_queue("nobody", "small")).unwrap();
    assert_all_pass(&mut script, "jobs", left, 2 * u64::from(SHARDS));
}

#[test]
fn the_largest_messages_leave_a_delay_queue_on_a_disk_that_small_ones_have_filled() {
    let mut script = Script::start(SHARDS, Script::config(2));
    declare(&mut script, 1, "jobs", &[]);
    declare(&mut script, 2, "offline", &[]);
    let ttl = ("x-message-ttl", Value::Integer(30_000));
    let way = [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("jobs"))];
    declare(&mut script, 0, "delay", &[[ttl].as_slice(), &way].concat());
    let mut left = [1, 0, 0, 0, 0];
    script.until("the large one", |script| offer(script, "delay", &mut left));
    let small = ".".repeat(2000);
    script.until("the full disk", |script| {
        for ordinal in 0..SHARDS {
            if !script.shard(ordinal).congested() {
                script.send(ordinal, to_queue("offline", &small));
            }
        }
        (0..SHARDS).all(|ordinal| script.shard(ordinal).blocked().is_some())
    });
    assert_all_pass(&mut script, "delay", left, 1);
}

#[test]
fn a_shard_that_dies_in_its_turn_holds_up_no_other() {
    let (mut script, size_bytes) = (Script::start(3, Script::config(2)), largest().len());
    script.until("the turn", |script| script.shard(0).admission(size_bytes) == Admission::Now);
    script.throughout(2000, |script| {
        [0, 1].map(|it| script.shard(it).admission(size_bytes)) == [Admission::Now, Admission::Soon]
    });
    script.kill(0);
    script.until("the next", |script| script.shard(1).admission(size_bytes) == Admission::Now);
}

#[test]
fn a_commit_that_could_never_fit_is_refused_and_a_large_one_waits_its_turn() {
    let mut script = Script::start(3, Script::config(2));
    declare(&mut script, 0, "jobs", &[]);
    let commit = |count| {
        let mut transaction = Transaction::default();
        (0..count).for_each(|_| transaction.publish(&to_queue("jobs", &largest()[..100_000])));
        Request::Commit(transaction)
    };
    let refusal = script.try_request(1, commit(6)).unwrap_err();
    assert!(
        refusal.kind == RefusalKind::PreconditionFailed && refusal.text.contains("storage.size")
    );
    script.request(1, commit(5));
    assert_eq!(script.take_all(2, "jobs").len(), 5);
}
