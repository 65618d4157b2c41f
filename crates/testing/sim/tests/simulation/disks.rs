//! Disks that cannot be read, are short of room, or must be copied.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use topicmesh_engine::{ClientId, Config, Outcome, QueueDeclaration, Reply, Request, Transaction};
use topicmesh_log::{BatchBuilder, Disk, Header, Limits, Log, Lookup, Needs, Origin, Writer};
use topicmesh_sim::{FakeDisk, Script};

use crate::{declare, evict_shard_1, reject_next, to_queue};

/// With a backlog for the queue `audit` that has outgrown the cache, and its bodies.
fn with_cold_backlog(shards: u32) -> (Script, Vec<String>) {
    let mut script =
        Script::start(shards, Config { memory_bytes: 12 << 10, ..Script::config(shards) });
    declare(&mut script, 0, "audit", &[]);
    let bodies: Vec<_> = (0..20).map(|number| format!("{number:1000}")).collect();
    bodies.iter().for_each(|body| script.publish(0, to_queue("audit", body)).unwrap());
    (script, bodies)
}

#[test]
fn a_read_error_that_passes_loses_nothing() {
    let (mut script, bodies) = with_cold_backlog(1);
    script.disk(0).fail_reads(".log");
    assert!(script.take_all(0, "audit").is_empty());
    script.pass(20_000);
    script.disk(0).heal();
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
    let refusal = script.publish(1, to_queue("audit", &large)).unwrap_err();
    assert!(refusal.text.contains("storage.size"), "{refusal}");

    script.publish(0, to_queue("audit", &large)).unwrap();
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
    script.disk(1).crowd(Some(150_000));
    script.until("the full disk", |script| !script.shard(1).accepts_packs());

    assert_eq!(script.take_all(0, "audit").len(), 200);
    script.until("the room", |script| script.disk(1).used_bytes() < 300_000);
    script.await_all();
}

#[test]
fn a_donor_may_be_silent_while_it_prepares_its_tables() {
    let mut script = Script::start(2, Config { max_lag_bytes: 64 << 10, ..Script::config(1) });
    script.cut(0, 1);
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
fn an_evicted_shard_rejoins_though_a_record_that_only_it_had_is_damaged() {
    // It looks for the record twice a second, and may give it up before or after it has the tables.
    (0..500).step_by(20).for_each(rejoin_with_damage);
}

fn rejoin_with_damage(delay_ms: u64) {
    let config = Config { max_lag_bytes: 64 << 10, memory_bytes: 12 << 10, ..Script::config(1) };
    let mut script = Script::start(2, config);
    declare(&mut script, 1, "audit", &[]);
    script.cut(0, 1);
    script.until("the link to end", |script| !script.shard(1).status().peers[0].linked);
    script.publish(1, to_queue("audit", "rotten")).unwrap();
    reject_next(&mut script, 1, "audit");
    let row = script.shard(1).dead_letters("audit", None).next().unwrap().id;
    let filler = ".".repeat(4096);
    (0..5).for_each(|_| script.publish(1, to_queue("nobody", &filler)).unwrap());
    script.publish(1, to_queue("audit", "sound")).unwrap();
    script.disk(1).damage(b"rotten");
    assert!(script.shard(1).read(row).is_none());
    assert!(script.shard(1).status().missing_records > 0);
    evict_shard_1(&mut script);
    script.pass(delay_ms);

    script.mend();
    script.await_all();
    script.request(0, Request::Redrive { queue: "audit".into(), ids: vec![row], to: None });
    assert_eq!(script.take_all(0, "audit"), ["sound"]);
    assert_eq!(script.shard(1).status().counters.lost_records, 1);
}

#[test]
fn what_only_an_evicted_shard_holds_is_not_given_up() {
    let config = Config { max_lag_bytes: 64 << 10, memory_bytes: 12 << 10, ..Script::config(1) };
    let mut script = Script::start(2, config);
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
    let mut script = Script::start(2, Config { memory_bytes: 12 << 10, ..Script::config(2) });
    declare(&mut script, 1, "jobs", &[]);
    script.publish(1, to_queue("jobs", "job")).unwrap();
    let get = Request::Get { queue: "jobs".into(), no_ack: false, getter: None };
    let Reply::Got { getter, run, .. } = script.request(1, get) else { panic!("no job") };
    script.await_all();
    script.cut(0, 1);
    script.until("the link to end", |script| !script.shard(1).status().peers[0].linked);

    let mut transaction = Transaction::default();
    transaction.publish(&to_queue("jobs", "rotten"));
    transaction.settle(getter, run.claim, Outcome::Ack);
    script.begin(1, Request::Commit(transaction));
    for _ in 0..5 {
        script
            .shard(1)
            .publish(ClientId(1), &to_queue("nobody", &".".repeat(4096)), false)
            .unwrap();
        script.pass(200);
    }
    script.disk(1).damage(b"rotten");
    script.mend();
    script.await_all();
    assert_eq!(script.take_all(0, "jobs"), ["job"]);
}

#[test]
fn an_evicted_shards_checkpoint_of_a_forgotten_queue_pins_no_disk() {
    let mut script = Script::start(2, Config { max_lag_bytes: 64 << 10, ..Script::config(1) });
    let queue = QueueDeclaration { name: "own".into(), exclusive: true, ..Default::default() };
    script.request(1, Request::DeclareQueue(queue));
    script.cut(0, 1);
    script.publish(1, to_queue("own", "late")).unwrap();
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

fn open(disk: &Arc<FakeDisk>) -> Log {
    Log::open(disk.clone(), Limits { segment_bytes: 4096, cache_bytes: 0 }).unwrap().0
}

#[test]
fn a_batch_inside_a_torn_message_is_not_taken_for_a_record() {
    let batch = |origin, record: &[u8]| {
        let mut builder = BatchBuilder::default();
        builder.push(|out| out.extend(record));
        builder.finish(Header { origin: Origin(origin), end: 1, ..Header::default() })
    };
    let disk = Arc::new(FakeDisk::new(1 << 20));

    let mut log = open(&disk);
    log.snapshot(Bytes::new());
    Writer::new(disk.clone()).run(log.poll_job().unwrap()).unwrap();

    let mut torn = batch(1, batch(2, b"a segment, sent as a message").bytes()).bytes().to_vec();
    torn[..8].fill(0);
    disk.create("000000000000.log", 4096).unwrap();
    disk.write("000000000000.log", 0, &[torn.into()]).unwrap();
    assert!(open(&disk).ends().is_empty());
}

#[test]
fn recovery_from_a_power_loss_needs_room_for_one_commit() {
    const COMMIT_BYTES: usize = 3000;
    for seed in 0..10 {
        let disk = Arc::new(FakeDisk::new(1 << 20));
        let mut log = open(&disk);
        log.snapshot(Bytes::new());
        for first in 0..10 {
            let mut builder = BatchBuilder::default();
            builder.push(|out| out.extend([1; COMMIT_BYTES]));
            let header = Header { origin: Origin(1), first, end: first + 1, ..Header::default() };
            log.append(Arc::new(builder.finish(header)));
        }
        Writer::new(disk.clone()).run(log.poll_job().unwrap()).unwrap();

        disk.lose_power(&mut fastrand::Rng::with_seed(seed));
        let log = open(&disk);
        assert_eq!(log.end(Origin(1)), 10);
        assert!(log.unsynced_bytes() < 2 * COMMIT_BYTES as u64);
    }
}

#[test]
fn a_compacted_copy_does_not_replace_a_batch_whose_mark_was_lost() {
    struct Second;
    impl Needs for Second {
        fn count(&self, _: Origin, range: Range<u64>) -> u64 {
            range.contains(&1).into()
        }

        fn contains(&self, _: Origin, offset: u64) -> bool {
            offset == 1
        }
    }
    let disk = Arc::new(FakeDisk::new(1 << 20));

    let sync = |log: &mut Log| {
        let job = log.poll_job().unwrap();
        log.written(Writer::new(disk.clone()).run(job).unwrap());
    };
    let mut log = open(&disk);
    log.snapshot(Bytes::new());
    let mut builder = BatchBuilder::default();
    [&b"a binding"[..], b"a message"]
        .iter()
        .for_each(|record| builder.push(|out| out.extend(*record)));
    let batch = Arc::new(builder.finish(Header { origin: Origin(1), end: 2, ..Header::default() }));
    log.append(batch.clone());
    sync(&mut log);
    log.seal_segment();
    assert!(log.collect(&Second, true).freed_bytes > 0);
    sync(&mut log);

    // The power fails before the next snapshot, and the first segment's mark was never synced.
    disk.write("000000000000.log", batch.bytes().len() as u64, &[vec![0; 100].into()]).unwrap();
    assert!(matches!(open(&disk).read(Origin(1), 0), Lookup::Found(batch) if batch.is_whole()));
}
