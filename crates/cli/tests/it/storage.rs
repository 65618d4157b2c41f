//! Disks that tear, rot, fill up and go back in time.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    process::Command,
    time::{Duration, Instant},
};

use serde_json::json;
use topicmesh_load::{Load, Workload};
use topicmesh_testbed::{
    Cluster,
    Process::{Broker, Forwarder},
    Setup, Topic, probe, wait_until,
};

use crate::{Result, assert_audit_is_whole, output, shards, topicmesh};

#[test]
fn a_torn_tail_survives_a_restart_more_messages_and_another_restart() -> Result {
    let mut cluster = shards(1).start()?;
    let endpoint = cluster.endpoints()?.remove(0);
    let topic = Topic::new("torn");
    let subscription = topic.connect(&endpoint)?.subscribe("audit")?;

    // A write that got as far as part of a header, or part of a batch, and perhaps no padding.
    for (round, (torn_bytes, padded)) in
        [(20, true), (70, true), (70, false)].into_iter().enumerate()
    {
        topic.connect(&endpoint)?.publish(1000)?;
        cluster.crash()?;
        let segment = probe::segments(&cluster.shard_dir(0)).pop().expect("a segment");
        let written = probe::written_bytes(&segment)?;
        // The last record may end in zeros of its own.
        let end = written.len() as u64 + 8;
        let file = File::options().write(true).open(segment)?;
        file.write_all_at(&written[..torn_bytes], end)?;
        if !padded {
            file.set_len(end + torn_bytes as u64)?;
        }
        cluster.up()?;
        wait_until("the warning", || {
            cluster.group.log().matches("cut short").count() == round + 1
        })?;
    }
    topic.connect(&endpoint)?.publish(1000)?;
    cluster.crash()?;
    cluster.up()?;
    assert_audit_is_whole(&topic, subscription, &endpoint)
}

#[test]
fn a_damaged_batch_is_reported_and_fetched_from_a_peer() -> Result {
    let mut cluster = shards(3).start()?;
    let endpoints = cluster.endpoints()?;
    let topic = Topic::new("rotting");
    let mut publisher = topic.connect(&endpoints[0])?;
    let subscription = publisher.subscribe("audit")?;
    (0..10).try_for_each(|_| publisher.publish(100))?;
    cluster.wait_level()?;
    cluster.interrupt()?;

    let segment = probe::segments(&cluster.shard_dir(1)).remove(0);
    let written = probe::written_bytes(&segment)?;
    let keys = written.windows(7).enumerate().filter(|(_, bytes)| bytes == b"rotting");
    let at = keys.map(|(at, _)| at as u64).nth(500).expect("the messages are in this segment");
    File::options().write(true).open(segment)?.write_all_at(b"R", at)?;

    cluster.up()?;
    assert_audit_is_whole(&topic, subscription, &endpoints[1])?;
    assert!(cluster.group.log().contains("damaged"));
    Ok(())
}

#[test]
fn a_shard_restored_from_an_old_backup_catches_up_and_reuses_no_position() -> Result {
    let mut cluster = shards(3).start()?;
    let endpoints = cluster.endpoints()?;
    let topic = Topic::new("restored");
    let subscription = topic.connect(&endpoints[0])?.subscribe("audit")?;
    let publish = || endpoints.iter().try_for_each(|to| topic.connect(to)?.publish(100));
    let backup = cluster.dir().join("backup");

    publish()?;
    cluster.crash()?;
    output(Command::new("cp").arg("-a").arg(cluster.shard_dir(0)).arg(&backup))?;
    cluster.up()?;
    publish()?;
    cluster.crash()?;
    fs::remove_dir_all(cluster.shard_dir(0))?;
    fs::rename(backup, cluster.shard_dir(0))?;
    cluster.up()?;
    cluster.wait_level()?;
    publish()?;
    assert_audit_is_whole(&topic, subscription, &endpoints[0])
}

#[test]
fn what_the_subscription_service_has_forgotten_is_mirrored_again() -> Result {
    let mut cluster = shards(3).start()?;
    let endpoints = cluster.endpoints()?;
    let topic = Topic::new("forgotten");
    let mut publisher = topic.connect(&endpoints[0])?;
    let subscription = publisher.subscribe("audit")?;
    publisher.publish(1000)?;
    cluster.interrupt()?;

    let file = cluster.data_dir().join("subscriptions.journal");
    fs::remove_file(&file)?;
    cluster.up()?;
    wait_until("the mirror", || {
        fs::read(&file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains("audit"))
    })?;
    assert_audit_is_whole(&topic, subscription, &endpoints[1])
}

#[test]
fn a_full_disk_blocks_publishers_until_the_backlog_is_consumed() -> Result {
    const SIZE_BYTES: u64 = 64 << 20;
    let spec = json!({ "shards": 3, "storage": { "size": SIZE_BYTES.to_string() } });
    let cluster = Setup { spec, ..shards(3) }.start()?;
    let mut load = Load::start(Workload { held: 1, ..bulk(&cluster, 2 * SIZE_BYTES)? })?;
    wait_until("the publishers to be blocked", || {
        cluster.status(0).is_ok_and(|status| format!("{status:?}").contains("low on disk"))
    })?;
    load.wait_until(|now| now.confirmed > 0)?;
    for shard in 0..3 {
        let used = probe::disk_bytes(&cluster.shard_dir(shard));
        assert!(used <= SIZE_BYTES, "shard {shard} takes {} MiB", used >> 20);
    }
    load.release();
    let report = load.finish()?;
    assert!(report.verdict.is_exactly_once() && report.confirmed == report.sent, "{report}");
    Ok(())
}

#[test]
fn after_traffic_ends_relays_empty_disk_is_given_back_and_nothing_is_written() -> Result {
    const QUIET: Duration = Duration::from_secs(4);
    let spec = json!({ "shards": 3, "storage": { "size": "512Mi" } });
    let cluster = Setup { spec, ..shards(3) }.start()?;
    let endpoints = cluster.endpoints()?;
    // One old message must not pin all that comes after it.
    let topic = Topic::new("old");
    let mut publisher = topic.connect(&endpoints[0])?;
    let subscription = publisher.subscribe("audit")?;
    publisher.publish(1)?;

    let report = Load::run(Workload { keep_queues: true, ..bulk(&cluster, 160 << 20)? })?;
    assert!(report.verdict.is_exactly_once(), "{report}");
    cluster.wait_level()?;
    for shard in 0..3 {
        let in_flight =
            || cluster.metric(Forwarder(shard), "topicmesh_forwarder_unconfirmed_bytes");
        wait_until("the relays to empty", || in_flight() == Some(0.0))?;
        let used = || probe::disk_bytes(&cluster.shard_dir(shard));
        wait_until("disk to be given back", || used() < 48 << 20)?;
    }

    let (mut last, mut since) = (Vec::new(), Instant::now());
    wait_until("the writing to stop", || {
        let files = probe::files(&cluster.data_dir()).into_iter();
        let now: Vec<_> = files.map(|(path, metadata)| (path, metadata.modified().ok())).collect();
        if now != last {
            (last, since) = (now, Instant::now());
        }
        since.elapsed() > QUIET
    })?;

    // From the disk, where compaction has moved it.
    cluster.kill(Broker(1))?;
    cluster.wait_ready(1)?;
    assert_audit_is_whole(&topic, subscription, &endpoints[1])
}

#[test]
fn a_shard_whose_disk_hangs_ends_and_its_subscription_moves() -> Result {
    let cluster = Setup { restart: false, ..shards(3) }.start()?;
    let endpoints = cluster.endpoints()?;
    let topic = Topic::new("hung");
    let subscription = topic.connect(&endpoints[0])?.subscribe("audit")?;
    topic.connect(&endpoints[1])?.publish(100)?;

    // Opening a pipe that nobody reads never returns, and a compaction ends with a snapshot.
    output(Command::new("mkfifo").arg(cluster.shard_dir(0).join("snapshot.tmp")))?;
    let mut compact = topicmesh(&["compact", "--data-dir"]);
    compact.arg(cluster.data_dir()).output()?;
    wait_until("the shard to end", || cluster.group.log().contains("the disk has not answered"))?;
    assert_audit_is_whole(&topic, subscription, &endpoints[1])
}

/// Large messages from every shard, which fill a disk at little cost.
fn bulk(cluster: &Cluster, total_bytes: u64) -> Result<Workload> {
    const SIZE_BYTES: usize = 64 << 10;
    Ok(Workload {
        publishers: 3,
        size_bytes: SIZE_BYTES,
        messages: Some(total_bytes / SIZE_BYTES as u64),
        window: 20,
        prefetch: 100,
        ack_every: 10,
        ..Workload::new(cluster.endpoints()?)
    })
}
