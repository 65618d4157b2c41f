//! This shard's log, and the tables that are built from it. Nothing else writes either.
//!
//! The store calls no other part. What they must know of a record waits here as an [`Event`], until
//! the shard takes it with [`Store::poll_event`] and hands it on.

mod apply;
mod clocks;
mod collect;
mod confirms;
mod draft;
mod events;
mod excess;
mod fallback;
mod floor;
mod mend;
mod open;
mod reader;
mod retention;
mod routing;
mod space;
mod write;

use std::sync::Arc;

use bytes::Bytes;
use topicmesh_log::{Batch, Job, Log, Origin, Written};
use topicmesh_proto::{records, v1::Member, version1};

pub use self::open::OpenError;
use self::{
    apply::Backlog, collect::Collector, confirms::Confirms, events::Events, routing::Routing,
    space::Space, write::Journal,
};
pub(crate) use self::{
    clocks::Clocks,
    draft::Draft,
    events::Event,
    excess::Excess,
    floor::InUse,
    reader::{Fetched, Reader},
    routing::Destinations,
};
use crate::{Config, Dialect, Now, Position, pace::SyncPace, record::flags, tables::Tables};
use topicmesh_log::{ReadDone, ReadJob};

pub(crate) struct Store {
    pace: SyncPace,
    config: Arc<Config>,
    dialect: Box<dyn Dialect>,
    now: Now,
    me: Member,
    claim: u64,
    origin: Origin,
    /// For the ids of origins, views and queues.
    random: fastrand::Rng,
    log: Reader,
    tables: Tables,
    /// Until a volume of format 1 is converted. Nothing is applied meanwhile.
    old_tables: Option<Box<version1::Tables>>,
    is_converting: bool,
    clocks: Clocks,
    journal: Journal,
    routing: Routing,
    backlog: Backlog,
    events: Events,
    confirms: Confirms,
    space: Space,
    collector: Collector,
    retention: retention::Retention,
    is_serving: bool,
    /// Batches of publishes that are yet to be traced.
    pub sealed: Vec<Arc<topicmesh_log::Batch>>,
    /// The tables are a peer's, and the records that they name are not all here yet.
    is_copying: bool,
    /// While it is, the era of the tables that it had.
    own_era: u64,
    fallback: Option<records::Fallback>,
}

/// All that can be read, borrowed at once.
pub(crate) struct Reads<'a> {
    pub log: &'a mut Reader,
    pub tables: &'a Tables,
    pub clocks: &'a Clocks,
    pub dialect: &'a dyn Dialect,
}

impl Store {
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn me(&self) -> Member {
        self.me
    }

    /// The origin that this shard writes now.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    #[inline]
    pub fn tables(&self) -> &Tables {
        &self.tables
    }

    #[inline]
    pub fn log(&self) -> &Log {
        &self.log
    }

    #[inline]
    pub fn reads(&mut self) -> Reads<'_> {
        let Self { log, tables, clocks, dialect, .. } = self;
        Reads { log, tables, clocks, dialect: &**dialect }
    }

    #[inline]
    pub fn confirms(&self) -> &Confirms {
        &self.confirms
    }

    /// Where the next record of this shard goes.
    #[inline]
    pub fn next_position(&self) -> Position {
        self.journal.open.next_position()
    }

    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    /// Never 0.
    pub fn random_id(&mut self) -> u64 {
        self.random.u64(1..)
    }

    /// Of the view in which what follows is written.
    pub fn set_epoch(&mut self, epoch: u64) {
        self.journal.epoch = epoch;
    }

    /// Stores a note after all that is written. It is on disk once the log has synced as far as
    /// the result.
    pub fn set_note(&mut self, note: Bytes) -> u64 {
        self.seal();
        self.log.inner.set_note(note);
        self.log.appended()
    }

    pub fn set_serving(&mut self, is_serving: bool) {
        self.is_serving = is_serving;
    }

    /// How far the slowest peer's clock is behind this shard's.
    pub fn set_slowest_peer_ms(&mut self, behind_ms: i64) {
        self.clocks.slowest_peer_ms = behind_ms;
    }

    /// This shard's origin is confirmed up to `end`.
    pub fn confirm(&mut self, end: u64) {
        assert!(end <= self.log.synced_end(self.origin), "a confirm is ahead of this shard's disk");
        self.confirms.raise(end, self.now);
    }

    /// Adds a batch that the log wants. It is applied as the events are polled.
    pub fn append(&mut self, batch: Arc<Batch>) {
        let (header, size_bytes) = (*batch.header(), batch.bytes().len() as u64);
        // What a starting shard catches up on is old by any clock.
        if self.is_serving && header.first == self.log.end(header.origin) {
            self.clocks.note(&header, self.now);
        } else {
            self.clocks.note_late(self.now);
        }
        self.log.inner.append(batch);
        if header.flags & (flags::PUBLISHED | flags::PROMPT) == flags::PUBLISHED {
            self.pace.note_publishes(size_bytes, self.now);
        }
        self.backlog.add(header.origin);
        if self.space.note_growth(size_bytes, &self.config) {
            self.check_disk();
        }
    }

    pub fn poll_job(&mut self) -> Option<Job> {
        if self.sync_wait_us().is_some() {
            self.pace.note_wait();
            return None;
        }
        let job = self.log.inner.poll_job()?;
        self.pace.note_start(self.log.appended(), self.config.pace.sync_us, self.now);
        Some(job)
    }

    pub fn sync_wait_us(&self) -> Option<u64> {
        self.pace.wait_us(self.log.appended(), self.config.pace, self.now)
    }

    pub fn poll_read(&mut self) -> Option<ReadJob> {
        self.log.inner.poll_read()
    }

    pub fn finish_read(&mut self, done: ReadDone) {
        self.log.inner.finish_read(done);
    }

    pub fn written(&mut self, written: Written) {
        self.log.inner.written(written);
    }
}
