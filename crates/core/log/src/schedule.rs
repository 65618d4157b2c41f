//! Which reads are waited for and under way, and what has been read lately.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{
    ReadDone, ReadId, ReadJob,
    index::{Extent, Key},
};

/// More would not make a volume faster, and each holds a buffer.
const MAX_RUNNING: usize = 4;
/// How many extents are taken to stay in the system's page cache once read, and for how many
/// [rounds](Schedule::age).
const MAX_WARM: usize = 8192;
const WARM_ROUNDS: u64 = 60;

/// An extent is in at most one job that somebody waits for, which bounds the queue.
#[derive(Debug, Default)]
pub(crate) struct Schedule {
    queued: VecDeque<ReadJob>,
    /// The size of each.
    running: BTreeMap<ReadId, u64>,
    awaited: BTreeMap<Key, ReadId>,
    last_id: u64,
    /// The jobs up to this one may find batches that have since been dropped.
    outdated: ReadId,
    warm: BTreeSet<Key>,
    /// With the round in which each was read.
    warm_order: VecDeque<(Key, u64)>,
    round: u64,
}

impl Schedule {
    pub fn next_id(&mut self) -> ReadId {
        self.last_id += 1;
        ReadId(self.last_id)
    }

    /// Jobs must come in the order of their ids.
    pub fn add(&mut self, job: ReadJob) {
        if job.sieve.is_none() {
            self.awaited.extend(job.extents.iter().map(|extent| (extent.key(), job.id)));
        }
        self.queued.push_back(job);
    }

    pub fn job_for(&self, extent: &Extent) -> Option<ReadId> {
        self.awaited.get(&extent.key()).copied()
    }

    pub fn has(&self, id: ReadId) -> bool {
        self.running.contains_key(&id) || self.queued.front().is_some_and(|next| next.id <= id)
    }

    /// The next job, if it fits within `limit_bytes` beside those that run, or none does.
    pub fn start(&mut self, limit_bytes: u64) -> Option<ReadJob> {
        let running_bytes: u64 = self.running.values().sum();
        let mut job = self.queued.pop_front_if(|job| {
            self.running.is_empty()
                || self.running.len() < MAX_RUNNING && running_bytes + job.length <= limit_bytes
        })?;
        self.running.insert(job.id, job.length);
        job.buffer.reserve_exact(job.length as usize);
        Some(job)
    }

    /// Gives whether what the job has found may be used.
    pub fn finish(&mut self, done: &ReadDone) -> bool {
        self.running.remove(&done.id);
        for extent in done.extents.iter().filter(|_| !done.is_sifted) {
            self.awaited.remove(&extent.key());
            self.note_warm(extent);
        }
        self.outdated < done.id
    }

    pub fn outdate_all(&mut self) {
        self.outdated = ReadId(self.last_id);
    }

    pub fn is_warm(&self, extent: &Extent) -> bool {
        self.warm.contains(&extent.key())
    }

    pub fn note_warm(&mut self, extent: &Extent) {
        if self.warm.insert(extent.key()) {
            self.warm_order.push_back((extent.key(), self.round));
            self.cool();
        }
    }

    /// Begins the next round.
    pub fn age(&mut self) {
        self.round += 1;
        self.cool();
    }

    fn cool(&mut self) {
        while let Some((key, _)) = self.warm_order.pop_front_if(|(_, round)| {
            self.warm.len() > MAX_WARM || *round + WARM_ROUNDS <= self.round
        }) {
            self.warm.remove(&key);
        }
    }
}
