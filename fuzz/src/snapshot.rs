//! The input is the contents of a snapshot, behind a checksum that is right. A shard must refuse
//! it or run on it.

use std::sync::Arc;

use topicmesh_engine::{Config, Effect, Now, Shard, VhostId};
use topicmesh_log::{Disk, Writer};
use topicmesh_properties::Amqp091Dialect;
use topicmesh_sim::{FakeDisk, Plan, World};

const HEAD_BYTES: usize = 16;

pub fn check(contents: &[u8]) {
    let mut hasher = crc32fast::Hasher::new_with_initial(1);
    hasher.update(contents);
    let file = [&b"topicmsh"[..], &1u32.to_le_bytes(), &hasher.finalize().to_le_bytes(), contents]
        .concat();
    let disk = Arc::new(FakeDisk::new(1 << 20));
    disk.create("snapshot.a", 0)
        .and_then(|()| disk.write("snapshot.a", 0, &[file.into()]))
        .expect("the disk has room");

    let config = Config { storage_bytes: 1 << 20, ..Config::new("prices") };
    let now = |steady_ms| Now { wall_us: 1_800_000_000_000_000 + steady_ms * 1000, steady_ms };
    let Ok(mut shard) = Shard::open(config, disk.clone(), Box::new(Amqp091Dialect), 1, now(0))
    else {
        return;
    };
    for turn in 0..8 {
        shard.set_time(now(turn * 700));
        shard.finish_turn();
        while let Some(effect) = shard.poll_effect() {
            match effect {
                Effect::Write(job) => {
                    let Ok(written) = Writer::new(disk.clone()).run(job) else { return };
                    shard.written(written);
                }
                Effect::Read(job) => shard.read_done(job.run()),
                _ => {}
            }
        }
    }
    let queues = shard.queues(VhostId::ROOT, None, usize::MAX);
    assert_eq!(queues.len(), shard.status().queues);
}

/// What a shard has saved in the middle of a simulated run, for the fuzzer to start from.
pub fn sound_snapshot(seed: u64) -> Vec<u8> {
    let disk =
        World::new(Plan { faults: Vec::new(), busy_ms: 2000, ..Plan::from_seed(seed) }).busy_disk();
    disk.size("snapshot.a")
        .and_then(|size_bytes| disk.read("snapshot.a", HEAD_BYTES as u64, size_bytes as usize))
        .expect("a shard that has started has a snapshot")
}
