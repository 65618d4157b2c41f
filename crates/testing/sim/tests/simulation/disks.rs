//! Disks that cannot be read, are short of room, or must be copied.

use topicmesh_engine::{Config, Outcome, QueueDeclaration, Reply, Request, Transaction};
use topicmesh_sim::{FakeDisk, Script};

use crate::{declare, evict_shard_1, heal, lose_volume, to_queue};
use topicmesh_engine::{Admission, Blocked};

/// With a backlog for the queue `audit` that has outgrown the cache, and its bodies.
fn with_cold_backlog(shards: u32) -> (Script, Vec<String>) {
    let mut script =
        Script::start(shards, Config { memory_bytes: 12 << 10, ..Script::config(shards) });
    declare(&mut script, 0, "audit", &[]);
    let bodies: Vec<_> = (0..20).map(|number| format!("{number:1000}")).collect();
    bodies.iter().for_each(|body| script.publish(0, to_queue("audit", body)).unwrap());
    (script, bodies)
}

/// With little cache, and little patience for an absent shard.
fn small(copies: u32) -> Config {
    Config { max_lag_bytes: 64 << 10, memory_bytes: 12 << 10, ..Script::config(copies) }
}

/// Has a [small] shard write so much that what it wrote before must be read from its disk.
fn flush_cache(script: &mut Script, ordinal: u32) {
    for _ in 0..5 {
        script.pass(200);
        script.send(ordinal, to_queue("nobody", &".".repeat(4096)));
    }
    script.pass(200);
}

#[test]
fn a_read_error_that_passes_loses_nothing() {
    let (mut script, bodies) = with_cold_backlog(1);
    script.disk(0).fail_reads(".log");
    assert!(script.take_all(0, "audit").is_empty());
    script.pass(20_000);
    script.disk(0).heal();
    // Until the reads are tried again.
    script.pass(1000);
    assert_eq!(script.take_all(0, "audit"), bodies);
    assert_eq!(script.shard(0).status().counters.lost_records, 0);
}

#[test]
fn what_stays_unreadable_is_fetched_from_a_peer() {
    let (mut script, bodies) = with_cold_backlog(2);
    script.disk(0).fail_reads(".log");
    assert!(script.take_all(0, "audit").is_empty());
    script.until("the damage", |script| script.shard(0).status().counters.damaged > 0);
    script.disk(0).heal();
    script.until("the repair", |script| script.shard(0).status().missing_records == 0);
    assert_eq!(script.take_all(0, "audit"), bodies);
}

#[test]
fn one_readable_copy_of_the_snapshot_is_enough() {
    for copy in ["snapshot.a", "snapshot.b"] {
        let (mut script, bodies) = with_cold_backlog(1);
        script.disk(0).fail_reads(copy);
        script.crash(0);
        assert_eq!(script.take_all(0, "audit"), bodies);
    }
}

#[test]
fn a_message_larger_than_the_free_space_stops_no_shard() {
    let mut script = Script::start(2, Script::config(1));
    declare(&mut script, 0, "audit", &[]);
    script.disk(1).crowd(Some(500_000));
    script.pass(2000);
    let large = ".".repeat(600_000);
    for ordinal in 0..2 {
        assert_eq!(
            script.shard(ordinal).admission(large.len()),
            Admission::Blocked(Blocked::Disk { ordinal: 1 })
        );
    }

    // As if the volume had been filled just after it was let through.

    script.send(0, to_queue("audit", &large));
    script.pass(2000);
    script.disk(1).crowd(None);
    script.await_all();
    assert_eq!(script.take_all(1, "audit"), [large]);
}

#[test]
fn a_shard_with_no_room_to_hear_that_its_backlog_is_consumed_frees_its_disk() {
    let mut script = Script::start(2, Script::config(1));
    declare(&mut script, 0, "audit", &[]);
    let filler = ".".repeat(4096);
    (0..200).for_each(|_| script.publish(0, to_queue("audit", &filler)).unwrap());
    script.await_all();
    script.disk(1).crowd(Some(75_000));
    script.until("the full disk", |script| script.shard(1).blocked().is_some());

    assert_eq!(script.take_all(0, "audit").len(), 200);
    script.until("the room", |script| script.disk(1).used_bytes() < 300_000);
    script.await_all();
}

#[test]
fn a_member_with_no_room_stays_whole_for_the_loss_of_the_only_other() {
    let mut script = Script::start(2, Script::config(2));
    declare(&mut script, 0, "audit", &[]);
    script.publish(0, to_queue("audit", "confirmed")).unwrap();
    script.registry().is_down = true;
    script.disk(1).crowd(Some(75_000));
    script.until("the full disk", |script| script.shard(1).blocked().is_some());
    script.send(0, to_queue("audit", "only on shard 0"));
    script.pass(10_000);

    lose_volume(&mut script, 0);
    script.disk(1).crowd(None);
    script.until("the room", |script| script.shard(1).blocked().is_none());
    script.registry().is_down = false;
    script.await_all();
    assert_eq!(script.take_all(1, "audit"), ["confirmed"]);
    assert_eq!(script.shard(1).status().counters.lost_records, 0);
}

#[test]
fn a_donor_may_be_silent_while_it_prepares_its_tables() {
    let mut script = Script::start(2, Config { max_lag_bytes: 64 << 10, ..Script::config(1) });
    script.cut_off(1);
    evict_shard_1(&mut script);
    script.mend();
    let awaits_tables = |script: &mut Script| {
        script.shard(1).status().waiting_for.is_some_and(|what| what.contains("the tables"))
    };
    script.until("the request for the tables", awaits_tables);
    script.set_paused(0, true);
    script.pass(5000);
    assert!(awaits_tables(&mut script));
    script.until("the end of its patience", |script| !awaits_tables(script));
    script.set_paused(0, false);
    script.await_all();
}

#[test]
fn a_shard_rejoins_though_one_of_its_void_messages_is_damaged() {
    for is_evicted in [false, true] {
        let mut script = Script::start(2, small(1));
        declare(&mut script, 1, "audit", &[]);
        script.set_forwarding(1, false);
        script.cut_off(1);
        script.send(1, to_queue("audit", "rotten"));
        flush_cache(&mut script, 1);
        script.send(1, to_queue("audit", "sound"));
        script.await_members(&[0]);
        script.disk(1).damage(b"rotten");
        if is_evicted {
            evict_shard_1(&mut script);
        }

        script.set_forwarding(1, true);
        heal(&mut script);
        assert_eq!(script.take_all(0, "audit"), ["sound"]);
    }
}

#[test]
fn what_only_an_evicted_shard_holds_is_not_given_up() {
    let mut script = Script::start(2, small(1));
    declare(&mut script, 0, "audit", &[]);
    script.publish(0, to_queue("audit", "rotten")).unwrap();
    script.await_all();
    script.kill(1);
    evict_shard_1(&mut script);
    script.disk(0).damage(b"rotten");
    script.kill(0);
    script.revive(0);
    assert!(script.take_all(0, "audit").is_empty());
    script.pass(5000);

    script.revive(1);
    assert_eq!(script.take_all(0, "audit"), ["rotten"]);
}

#[test]
fn a_commit_that_is_damaged_before_it_is_copied_gives_its_message_back() {
    let mut script = Script::start(2, small(2));
    declare(&mut script, 1, "jobs", &[]);
    script.publish(1, to_queue("jobs", "job")).unwrap();
    let get = Request::Get { queue: "jobs".into(), no_ack: false, getter: None };
    let Reply::Got { getter, run, .. } = script.request(1, get) else { panic!("no job") };
    script.await_all();
    script.set_forwarding(1, false);
    script.cut(0, 1);

    let mut transaction = Transaction::default();
    transaction.publish(&to_queue("jobs", "rotten"));
    transaction.settle(getter, run.claim, Outcome::Ack);
    script.begin(1, Request::Commit(transaction));
    flush_cache(&mut script, 1);
    script.disk(1).damage(b"rotten");
    script.set_forwarding(1, true);
    script.mend();
    script.await_all();
    assert_eq!(script.take_all(0, "jobs"), ["job"]);
}

#[test]
fn an_evicted_shards_checkpoint_of_a_forgotten_queue_pins_no_disk() {
    let mut script = Script::start(2, Config { max_lag_bytes: 64 << 10, ..Script::config(1) });
    let queue = QueueDeclaration { name: "own".into(), exclusive: true, ..Default::default() };
    script.request(1, Request::DeclareQueue(queue));
    script.cut_off(1);
    script.send(1, to_queue("own", "late"));
    script.pass(500);
    script.kill(1);
    evict_shard_1(&mut script);
    script.pass(10_000);
    script.mend();
    script.revive(1);
    script.await_all();

    let filler = ".".repeat(4096);
    for _ in 0..150 {
        script.publish(0, to_queue("nobody", &filler)).unwrap();
        script.pass(50);
    }
    script.until("the disk to be given back", |script| script.disk(0).used_bytes() < 300_000);
}

#[test]
fn a_commit_whose_only_copy_is_damaged_gives_its_message_back_in_a_view_of_one() {
    let mut script = Script::start(2, small(2));
    declare(&mut script, 0, "jobs", &[]);
    script.publish(0, to_queue("jobs", "job")).unwrap();
    let get = Request::Get { queue: "jobs".into(), no_ack: false, getter: None };
    let Reply::Got { getter, run, .. } = script.request(0, get) else { panic!("no job") };
    script.await_all();

    let mut transaction = Transaction::default();
    transaction.publish(&to_queue("jobs", "rotten"));
    transaction.settle(getter, run.claim, Outcome::Ack);
    script.set_paused(1, true);
    script.begin(0, Request::Commit(transaction));
    script.pass(100);
    script.restore(1, FakeDisk::new(4 << 20));
    script.set_paused(1, false);
    script.await_members(&[0]);
    flush_cache(&mut script, 0);
    script.disk(0).damage(b"rotten");
    script.revive(1);
    assert_eq!(script.take_flagged(1, "jobs"), [("job".into(), true)]);
}

#[test]
fn one_of_two_survives_damage_to_a_record_that_the_other_has_collected() {
    for is_alone_by_then in [false, true] {
        let mut script = Script::start(2, Script::config(2));
        declare(&mut script, 0, "rotten", &[]);
        script.pass(1000);
        script.request(1, Request::Compact);
        script.cut_off(1);
        script.send(1, to_queue("nobody", "void"));
        if is_alone_by_then {
            script.await_members(&[0]);
        }
        script.kill(0);
        script.disk(0).damage(b"rotten");
        script.launch(0);
        script.pass(4000);

        heal(&mut script);
        script.publish(1, to_queue("rotten", "still here")).unwrap();
        assert_eq!(script.take_all(0, "rotten"), ["still here"]);
    }
}
