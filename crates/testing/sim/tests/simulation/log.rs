//! The log by itself, on a fake disk.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use topicmesh_log::{BatchBuilder, Disk, Header, Limits, Log, Lookup, Needs, Origin, Writer};
use topicmesh_sim::FakeDisk;

fn open(disk: &Arc<FakeDisk>) -> Log {
    Log::open(disk.clone(), Limits { segment_bytes: 4096, cache_bytes: 0 }).unwrap().0
}

fn sync(log: &mut Log, disk: &Arc<FakeDisk>) {
    let job = log.poll_job().unwrap();
    log.written(Writer::new(disk.clone()).run(job).unwrap());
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

    let mut log = open(&disk);
    log.snapshot(Bytes::new());
    let mut builder = BatchBuilder::default();
    [&b"a binding"[..], b"a message"]
        .iter()
        .for_each(|record| builder.push(|out| out.extend(*record)));
    let batch = Arc::new(builder.finish(Header { origin: Origin(1), end: 2, ..Header::default() }));
    log.append(batch.clone());
    sync(&mut log, &disk);
    log.seal_segment();
    log.collect(&(Arc::new(Second) as Arc<dyn Needs>), true);
    while let Some(job) = log.poll_read() {
        log.finish_read(job.run());
    }
    sync(&mut log, &disk);
    assert!(log.poll_read().is_none() && log.freed_bytes() > 0);

    // The power fails before the next snapshot, and the first segment's mark was never synced.
    disk.write("000000000000.log", batch.bytes().len() as u64, &[vec![0; 100].into()]).unwrap();
    assert!(
        matches!(open(&disk).read_blocking(Origin(1), 0), Lookup::Found(batch) if batch.is_whole())
    );
}

#[test]
fn the_last_synced_note_outlasts_a_power_loss_with_or_without_a_snapshot() {
    for (seed, is_in_snapshot) in (0..10).zip([false, true].into_iter().cycle()) {
        let disk = Arc::new(FakeDisk::new(1 << 20));
        let mut log = open(&disk);
        log.snapshot(Bytes::new());
        ["first", "second"].into_iter().for_each(|note| log.set_note(note.into()));
        if is_in_snapshot {
            log.snapshot(Bytes::new());
        }
        sync(&mut log, &disk);

        disk.lose_power(&mut fastrand::Rng::with_seed(seed));
        assert_eq!(open(&disk).note(), "second");
    }
}

#[test]
fn what_is_truncated_stays_gone_and_its_offsets_can_be_fetched_again() {
    let disk = Arc::new(FakeDisk::new(1 << 20));
    let append = |log: &mut Log, first, record: &[u8]| {
        let mut builder = BatchBuilder::default();
        builder.push(|out| out.extend(record));
        let header = Header { origin: Origin(1), first, end: first + 1, ..Header::default() };
        log.append(Arc::new(builder.finish(header)));
    };
    let mut log = open(&disk);
    log.snapshot(Bytes::new());
    (0..5).for_each(|first| append(&mut log, first, b"old"));
    sync(&mut log, &disk);
    log.truncate(Origin(1), 2);
    log.snapshot(Bytes::new());
    append(&mut log, 2, b"new");
    sync(&mut log, &disk);

    let mut log = open(&disk);
    let records = (0..5).map_while(|offset| match log.read_blocking(Origin(1), offset) {
        Lookup::Found(batch) => Some(batch.record(0).to_vec()),
        _ => None,
    });
    assert_eq!(records.collect::<Vec<_>>(), [b"old", b"old", b"new"]);
}
