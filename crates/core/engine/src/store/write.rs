//! Writing this shard's origin.
//!
//! Publishes gather in the open batch, which the shard seals once a turn. Everything else is written
//! as a whole batch, after the publishes that came before it, and is in the tables at once: before
//! it is on disk.

use std::{mem, sync::Arc};

use topicmesh_log::{Batch, Origin};
use topicmesh_proto::{
    records::{Checkpoint, Declared, Flushed, Progress, Seen, Started, Unbind, control::Kind},
    v1::Members,
};

use super::{Draft, Store};
use crate::{Message, Position, QueueId, position::Vector, record::flags, router::EdgeId};

/// The open batch of this shard's origin, and what the origin has said so far.
pub(super) struct Journal {
    pub open: Draft,
    /// How far this origin's records say that the shard has applied, and fsynced, each origin.
    seen: Vector,
    held: Vector,
    /// Another origin's unbind, or witnessed batch, has been applied since the last `Seen`.
    pub owes_witness: bool,
    /// Bindings that other shards have ended, and that this origin has yet to end too.
    pub echoes: Vec<EdgeId>,
}

impl Journal {
    pub fn new(origin: Origin) -> Self {
        Self {
            open: Draft::new(Position { origin, offset: 0 }),
            seen: Vector::default(),
            held: Vector::default(),
            owes_witness: false,
            echoes: Vec::new(),
        }
    }
}

impl Store {
    /// Adds a message to the open batch.
    #[inline]
    pub fn publish(&mut self, message: &Message<'_>) {
        self.journal.open.push_message(message);
    }

    /// The size of the open batch.
    #[inline]
    pub fn open_bytes(&self) -> usize {
        self.journal.open.size_bytes()
    }

    /// Ends the open batch. It is applied as the events are polled.
    pub fn seal(&mut self) {
        if !self.journal.open.is_empty() {
            let batch = self.journal.open.finish(self.next_clock(), self.now.wall_ms());
            self.append_own(batch);
        }
    }

    /// Starts a batch, which must be [written](Self::write) before anything else is.
    pub fn draft(&mut self) -> Draft {
        self.seal();
        self.apply_backlog();
        Draft::new(self.next_position())
    }

    pub fn write(&mut self, mut draft: Draft) {
        if draft.is_empty() {
            return;
        }
        assert_eq!(draft.first(), self.next_position(), "another batch has taken a draft's place");
        let batch = draft.finish(self.next_clock(), self.now.wall_ms());
        self.journal.open.restart_at(draft.first());
        self.append_own(batch);
        self.apply_backlog();
    }

    /// Writes control records as one batch.
    pub fn write_records(&mut self, flags: u8, records: impl IntoIterator<Item = Kind>) {
        let mut draft = self.draft();
        records.into_iter().for_each(|record| draft.push_control(flags, record));
        self.write(draft);
    }

    /// Writes a change of topology. Its bindings start at what this shard has applied.
    pub fn write_topology(&mut self, records: impl IntoIterator<Item = Kind>) {
        self.write_seen(flags::SIGNIFICANT | flags::AWAITED, records);
    }

    /// Writes a `Seen`, which says what this shard has applied, and then the records. Gives the
    /// position of the `Seen`.
    pub fn write_seen(&mut self, flags: u8, records: impl IntoIterator<Item = Kind>) -> Position {
        let mut draft = self.draft();
        let position = draft.first();
        draft.push_control(flags, self.seen());
        records.into_iter().for_each(|record| draft.push_control(flags, record));
        self.write(draft);
        position
    }

    /// Writes what this shard has applied and fsynced, with its queues' checkpoints. With neither
    /// checkpoints nor news it writes nothing, so that an idle address is silent.
    pub fn write_progress(&mut self, checkpoints: Vec<Checkpoint>) {
        if !checkpoints.is_empty() || self.has_news() {
            let flags = if checkpoints.is_empty() { 0 } else { flags::SIGNIFICANT };
            let held = self.journal.held.catch_up(self.log.synced_ends());
            let progress = Progress { volume: self.me.volume, held, checkpoints };
            self.write_seen(flags, [Kind::Progress(progress)]);
        }
    }

    /// Writes that this shard begins to serve. `is_first` is for the first time in this run, and
    /// `flushes` empties the last values.
    pub fn write_start(&mut self, members: Members, is_first: bool, flushes: bool) {
        let mut draft = self.draft();
        if is_first {
            let volume = self.me.volume;
            let retired = self.tables.writers.open_origins(volume).map(|origin| origin.0).collect();
            draft.push_control(flags::SIGNIFICANT, Kind::Started(Started { volume, retired }));
        }
        draft.push_control(flags::SIGNIFICANT, Kind::Members(members));
        // A rebuild may have changed the tables, so this says all that is applied, not what is new.
        (self.journal.seen, self.journal.held) = Default::default();
        self.journal.owes_witness = true;
        draft.push_control(flags::SIGNIFICANT, self.seen());
        if flushes {
            draft.push_control(flags::SIGNIFICANT, Kind::Flushed(Flushed { key: None }));
        }
        self.write(draft);
    }

    /// Tells a queue's home that is out of reach, by way of the log, that the queue was declared.
    pub fn write_declared(&mut self, queue: QueueId, passive: bool) {
        let declared = Some(Declared { queue: queue.0, passive });
        self.write_records(flags::SIGNIFICANT, [Kind::Seen(Seen { declared, ..Seen::default() })]);
    }

    /// Writes that the unbinds and witnessed batches of other shards, which have just been applied,
    /// hold for what is published here from now on.
    pub fn witness(&mut self) {
        if !self.is_serving {
            return;
        }
        if !self.journal.echoes.is_empty() {
            let bindings = self.journal.echoes.drain(..).map(Into::into).collect();
            self.write_records(flags::SIGNIFICANT, [Kind::Unbind(Unbind { bindings })]);
        }
        if self.journal.owes_witness {
            self.write_seen(0, []);
        }
    }

    fn seen(&mut self) -> Kind {
        let applied = self.journal.seen.catch_up(&self.tables.applied.0);
        let unbinds = mem::take(&mut self.journal.owes_witness);
        Kind::Seen(Seen { applied, unbinds, declared: None })
    }

    fn has_news(&self) -> bool {
        self.tables.significant.0.iter().any(|(&origin, &end)| {
            let synced = self.log.synced_end(origin);
            end > self.journal.seen.end(origin) || end.min(synced) > self.journal.held.end(origin)
        })
    }

    /// Later than every batch that is applied here, whatever the other shards' clocks say.
    fn next_clock(&self) -> u64 {
        self.now.wall_us.max(self.tables.clock + 1)
    }

    fn append_own(&mut self, batch: Batch) {
        self.confirms.add(&batch, self.now);
        self.append(Arc::new(batch));
    }
}
