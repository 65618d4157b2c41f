//! The input is a script of appends, syncs, collections, crashes and damage. Whatever it says, a
//! record that was synced and is needed must read back right or be reported missing, and may be
//! missing only after damage.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use fastrand::Rng;
use topicmesh_log::{BatchBuilder, Disk, Header, Limits, Log, Lookup, Needs, Origin, Writer};
use topicmesh_sim::FakeDisk;

const LIMITS: Limits = Limits { segment_bytes: 2048, cache_bytes: 1024 };

struct Trial {
    disk: Arc<FakeDisk>,
    log: Log,
    /// As in a broker, each start has new origins.
    starts: u64,
    needed: Needed,
    synced: BTreeMap<Origin, u64>,
    is_damaged: bool,
}

#[derive(Clone, Default)]
struct Needed(BTreeSet<(Origin, u64)>);

impl Needs for Needed {
    fn count(&self, origin: Origin, range: Range<u64>) -> u64 {
        self.0.range((origin, range.start)..(origin, range.end)).count() as u64
    }

    fn contains(&self, origin: Origin, offset: u64) -> bool {
        self.0.contains(&(origin, offset))
    }
}

fn record(origin: Origin, offset: u64) -> Vec<u8> {
    format!("{origin:?} {offset};").repeat(1 + offset as usize % 7).into()
}

pub fn check(script: &[u8]) {
    let disk = Arc::new(FakeDisk::new(u64::MAX));
    let log = open(&disk);
    let mut trial = Trial {
        disk,
        log,
        starts: 0,
        needed: Needed::default(),
        synced: BTreeMap::new(),
        is_damaged: false,
    };
    for (index, &[verb, number]) in script.as_chunks().0.iter().enumerate().take(200) {
        trial.step(verb, number, &script[2 * index..]);
    }
    trial.verify();
}

fn open(disk: &Arc<FakeDisk>) -> Log {
    disk.heal();
    let (mut log, _) =
        Log::open(disk.clone(), LIMITS).expect("one copy of the snapshot is never damaged");
    log.snapshot(Bytes::new());
    let written = Writer::new(disk.clone()).run(log.poll_job().expect("a snapshot is waiting"));
    log.written(written.expect("the disk is healed"));
    log
}

impl Trial {
    fn step(&mut self, verb: u8, number: u8, rest: &[u8]) {
        let random = &mut Rng::with_seed(number.into());
        match verb % 32 {
            0..=11 => self.append(
                Origin(1 + 2 * self.starts + u64::from(number % 2)),
                1 + u64::from(number / 32),
            ),
            12..=18 => {
                self.write(random);
                self.read(number % 4);
            }
            19..=21 => self.release(number, random),
            22 | 23 => {
                self.log.collect(
                    &(Arc::new(self.needed.clone()) as Arc<dyn Needs>),
                    number.is_multiple_of(2),
                );
                self.read(number / 2 % 4);
            }
            24 | 25 => self.log.snapshot(Bytes::new()),
            26 => self.disk.set_fuse(Some((number % 16).into())),
            27 => self.disk.fail_next_sync(),
            28 => self.restart(random),
            29 => self.verify(),
            30 => {
                self.disk.flip_bit(random);
                self.is_damaged = true;
            }
            _ => self.overwrite(&rest[..rest.len().min(100)], random),
        }
    }

    fn append(&mut self, origin: Origin, count: u64) {
        let (first, mut builder) = (self.log.end(origin), BatchBuilder::default());
        for offset in first..first + count {
            builder.push(|out| out.extend(record(origin, offset)));
            self.needed.0.insert((origin, offset));
        }
        self.log.append(Arc::new(builder.finish(Header {
            origin,
            first,
            end: first + count,
            ..Header::default()
        })));
    }

    fn release(&mut self, kept_share: u8, random: &mut Rng) {
        for (origin, offset) in self.needed.0.extract_if(.., |_| random.u8(..) >= kept_share) {
            self.log.release(origin, offset..offset + 1);
        }
    }

    fn read(&mut self, jobs: u8) {
        for _ in 0..jobs {
            if let Some(job) = self.log.poll_read() {
                self.log.finish_read(job.run());
            }
        }
    }

    fn write(&mut self, random: &mut Rng) {
        match self.log.poll_job().map(|job| Writer::new(self.disk.clone()).run(job)) {
            Some(Ok(written)) => self.log.written(written),
            Some(Err(_)) => self.restart(random),
            None => {}
        }
        self.synced.extend(self.log.synced_ends());
    }

    fn restart(&mut self, random: &mut Rng) {
        if random.bool() {
            self.disk.lose_power(random);
        }
        self.log = open(&self.disk);
        self.starts += 1;
        for (&origin, &end) in &self.synced {
            assert!(
                self.log.end(origin) >= end || self.is_damaged,
                "{origin:?} was synced up to {end}"
            );
        }
        self.needed.0.retain(|&(origin, offset)| offset < self.log.end(origin));
        self.synced.clone_from(self.log.synced_ends());
    }

    fn overwrite(&mut self, bytes: &[u8], random: &mut Rng) {
        let names = self.disk.list().unwrap_or_default();
        if let Some(name) =
            random.choice(names.iter().filter(|name| name.ends_with(".log")).collect::<Vec<_>>())
        {
            _ = self.disk.write(
                name,
                random.u64(..LIMITS.segment_bytes),
                &[Bytes::copy_from_slice(bytes)],
            );
            self.is_damaged = true;
        }
    }

    fn verify(&mut self) {
        for (origin, offset) in self.needed.0.clone() {
            let mut lookup = self.log.read(origin, offset);
            while let Lookup::Reading(_) = lookup {
                self.read(1);
                lookup = self.log.read(origin, offset);
            }
            match lookup {
                Lookup::Found(batch) => {
                    let found = batch.index_of(offset).map(|index| batch.record(index));
                    assert_eq!(found, Some(&record(origin, offset)[..]), "{origin:?} {offset}");
                }
                Lookup::Missing(range) => assert!(
                    self.is_damaged && range.contains(&offset),
                    "{origin:?} {offset} in {range:?}"
                ),
                Lookup::Reading(_) | Lookup::End => {
                    panic!("{origin:?} {offset} was skipped in silence")
                }
            }
        }
    }
}
