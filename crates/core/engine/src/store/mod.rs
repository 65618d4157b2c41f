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
mod floor;
mod mend;
mod open;
mod reader;
mod routing;
mod space;
mod write;

use std::sync::Arc;

use topicmesh_log::{Batch, Job, Log, Origin, Written};
use topicmesh_proto::v1::Member;

pub use self::open::OpenError;
use self::{
    apply::Backlog, collect::Collector, confirms::Confirms, events::Events, routing::Routing,
    space::Space, write::Journal,
};
pub(crate) use self::{
    clocks::Clocks,
    draft::Draft,
    events::Event,
    floor::InUse,
    reader::{Fetched, Reader},
    routing::Destinations,
};
use crate::{Config, Dialect, Now, Position, tables::Tables};

pub(crate) struct Store {
    config: Arc<Config>,
    dialect: Box<dyn Dialect>,
    now: Now,
    me: Member,
    origin: Origin,
    log: Reader,
    tables: Tables,
    clocks: Clocks,
    journal: Journal,
    routing: Routing,
    backlog: Backlog,
    events: Events,
    confirms: Confirms,
    space: Space,
    collector: Collector,
    is_serving: bool,
    /// The tables are a peer's, and the records that they name are not all here yet.
    is_copying: bool,
}

/// All that can be read, borrowed at once.
pub(crate) struct Reads<'a> {
    pub log: &'a mut Reader,
    pub tables: &'a Tables,
    pub clocks: &'a Clocks,
    pub dialect: &'a dyn Dialect,
}

impl Store {
    pub fn me(&self) -> Member {
        self.me
    }

    /// The origin that this run of the shard writes.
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

    pub fn set_serving(&mut self, is_serving: bool) {
        self.is_serving = is_serving;
    }

    /// How far the slowest peer's clock is behind this shard's.
    pub fn set_slowest_peer_ms(&mut self, behind_ms: i64) {
        self.clocks.slowest_peer_ms = behind_ms;
    }

    /// This shard's origin is on `copies` disks up to `end`.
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
        }
        self.log.0.append(batch);
        self.backlog.add(header.origin);
        if self.space.note_growth(size_bytes, &self.config) {
            self.check_disk();
        }
    }

    pub fn poll_job(&mut self) -> Option<Job> {
        self.log.0.poll_job()
    }

    pub fn written(&mut self, written: Written) {
        self.log.0.written(written);
    }
}
