//! One shard's machine: its disk, its clock, and the process that may be running on it.

use std::{io, sync::Arc};

use fastrand::Rng;
use topicmesh_engine::{
    Config, Counters, DeadLettered, Death, Dialect, Message, Now, OpenError, Phase, Shard, Value,
};
use topicmesh_log::{Job, Writer};

use crate::{FakeDisk, Plan};
use topicmesh_log::ReadJob;

const EPOCH_US: u64 = 1_800_000_000_000_000;

/// A disk, under the claim that it was provisioned for.
pub(crate) struct Volume {
    pub disk: Arc<FakeDisk>,
    claim: u64,
}

impl Volume {
    /// Under a new claim, as a backup is when it is restored.
    pub fn claim(disk: FakeDisk, random: &mut Rng) -> Self {
        Self { disk: Arc::new(disk), claim: random.u64(1..) }
    }

    pub fn empty(plan: &Plan, random: &mut Rng) -> Self {
        // The volume has a little more than the log may use, as a real one has for its own needs.
        let disk = FakeDisk::new(plan.config.storage_bytes * 9 / 8);
        disk.plant(plan.bug);
        Self::claim(disk, random)
    }
}

pub(crate) struct Node {
    pub ordinal: u32,
    pub volume: Volume,
    pub shard: Option<Shard>,
    /// Counts the times that the forwarders' connections were closed.
    pub connections: u64,
    /// Counts the times that the clients' connections were closed.
    pub sittings: u64,
    pub has_forwarder: bool,
    pub is_paused: bool,
    /// A pack or an fsync waits for more, so a turn is due at each step.
    pub awaits_alarm: bool,
    pub skew_ms: i64,
    /// When the process is started, if none is running.
    pub start_ms: u64,
    /// The power fails along with the next write that does.
    pub is_doomed: bool,
    /// Of the processes that have ended.
    pub counters: Vec<Counters>,
    job: Option<(u64, Job)>,
    reads: Vec<(u64, ReadJob)>,
    /// How long each read takes, in place of a random time.
    pub read_ms: Option<u64>,
    writer: Writer,
}

impl Node {
    pub fn new(ordinal: u32, volume: Volume, start_ms: u64) -> Self {
        Self {
            ordinal,
            writer: Writer::new(volume.disk.clone()),
            volume,
            shard: None,
            connections: 0,
            sittings: 0,
            has_forwarder: true,
            is_paused: false,
            awaits_alarm: false,
            skew_ms: 0,
            start_ms,
            is_doomed: false,
            counters: Vec::new(),
            job: None,
            reads: Vec::new(),
            read_ms: None,
        }
    }

    pub fn now(&self, now_ms: u64) -> Now {
        Now {
            wall_us: (EPOCH_US + now_ms * 1000).saturating_add_signed(self.skew_ms * 1000),
            steady_ms: now_ms,
        }
    }

    pub fn awake(&mut self) -> Option<&mut Shard> {
        self.shard.as_mut().filter(|_| !self.is_paused)
    }

    pub fn is_awake(&self) -> bool {
        self.shard.is_some() && !self.is_paused
    }

    /// Whether it has clients, though it may be paused.
    pub fn is_serving(&self) -> bool {
        self.shard.as_ref().is_some_and(|shard| shard.phase() == Phase::Serving)
    }

    pub fn start(&mut self, plan: &Plan, now_ms: u64, random: &mut Rng) -> Result<(), OpenError> {
        let config = Config {
            ordinal: self.ordinal,
            claim: self.volume.claim,
            checks_invariants: true,
            ..plan.config.clone()
        };
        self.writer = Writer::new(self.volume.disk.clone());
        self.shard = Some(Shard::open(
            config,
            self.volume.disk.clone(),
            Box::new(NoHeaders),
            random.u64(..),
            self.now(now_ms),
        )?);
        Ok(())
    }

    pub fn end(&mut self) {
        self.counters.extend(self.shard.take().map(|shard| shard.status().counters));
        (self.job, self.is_paused) = (None, false);
        self.reads.clear();
        self.connections += 1;
        self.sittings += 1;
        self.volume.disk.set_fuse(None);
    }

    pub fn begin_write(&mut self, job: Job, now_ms: u64, random: &mut Rng) {
        let takes_ms = if random.u8(..50) == 0 { random.u64(..100) } else { random.u64(..15) };
        assert!(self.job.replace((now_ms + takes_ms, job)).is_none(), "there is one job at a time");
    }

    pub fn begin_read(&mut self, job: ReadJob, now_ms: u64, random: &mut Rng) {
        let takes_ms = if random.u8(..50) == 0 { random.u64(..200) } else { random.u64(..10) };
        self.reads.push((now_ms + self.read_ms.unwrap_or(takes_ms), job));
    }

    pub fn finish_reads(&mut self, now_ms: u64) {
        let Some(shard) = &mut self.shard else { return };
        for (_, job) in self.reads.extract_if(.., |(due_ms, _)| *due_ms <= now_ms) {
            shard.read_done(self.volume.disk.in_background(|| job.run()));
        }
    }

    pub fn finish_write(&mut self, now_ms: u64) -> io::Result<()> {
        if let (Some(shard), Some((_, job))) =
            (&mut self.shard, self.job.take_if(|(due_ms, _)| *due_ms <= now_ms))
        {
            shard.written(self.writer.run(job)?);
        }
        Ok(())
    }
}

/// A simulated message's properties are its id, if it has one.
struct NoHeaders;

impl Dialect for NoHeaders {
    fn header(&self, _: &Message<'_>, _: &str) -> Option<Value> {
        None
    }

    fn message_id(&self, message: &Message<'_>) -> Option<Value> {
        Some(Value::Text(String::from_utf8_lossy(message.properties).into()))
    }

    fn dead_letter(&self, _: &Message<'_>, death: &Death<'_>) -> DeadLettered {
        DeadLettered { properties: Vec::new(), visited: vec![death.queue.into()] }
    }
}
