//! Writing this shard's origin.
//!
//! Publishes gather in the open batch, which the shard seals once a turn. Everything else is written
//! as a whole batch, after the publishes that came before it, and is in the tables at once: before
//! it is on disk.

use std::{mem, sync::Arc};

use prost::Message as _;
use topicmesh_log::{Batch, Origin};
use topicmesh_proto::records::{Checkpoint, Flushed, Preface, Progress, Started, control::Kind};

use super::{Draft, Store};
use crate::{Message, Position, position::Vector, record::flags};

/// The open batch of this shard's origin, and what its next preface will say.
pub(super) struct Journal {
    pub open: Draft,
    /// Of the view that this shard is in.
    pub epoch: u64,
    /// How far other origins have been applied, where that has changed since the last batch.
    pub unsaid: Vector,
    /// The last change of topology in this origin, and where it ends.
    last_topology: (u64, u64),
}

impl Journal {
    pub fn new(origin: Origin) -> Self {
        let open = Draft::new(Position { origin, offset: 0 });
        Self { open, epoch: 0, unsaid: Vector::default(), last_topology: (0, 0) }
    }
}

impl Store {
    /// Adds a message to the open batch.
    #[inline]
    pub fn publish(&mut self, message: &Message<'_>) {
        self.journal.open.push_message(message);
    }

    pub fn hurry(&mut self) {
        self.journal.open.add_flags(flags::PROMPT);
    }

    /// The size of the open batch.
    #[inline]
    pub fn open_bytes(&self) -> usize {
        self.journal.open.size_bytes()
    }

    /// Ends the open batch. It is applied as the events are polled.
    pub fn seal(&mut self) {
        if !self.journal.open.is_empty() {
            let (preface, clock) = (self.preface(self.tables.topology), self.next_clock());
            self.journal.open.add_flags(flags::PUBLISHED);
            let batch = self.journal.open.finish(clock, self.now.wall_ms(), &preface);
            self.append_own(batch);
        }
    }

    /// Starts a batch, which must be [written](Self::write) before anything else is.
    pub fn draft(&mut self) -> Draft {
        self.seal();
        self.apply_backlog();
        Draft::new(self.next_position())
    }

    pub fn write(&mut self, draft: Draft) {
        self.write_as(draft, self.tables.topology, self.next_clock());
    }

    /// Writes control records as one batch.
    pub fn write_records(&mut self, flags: u8, records: impl IntoIterator<Item = Kind>) {
        let draft = self.draft_of(flags, records);
        self.write(draft);
    }

    /// Writes the next change of topology, which only the leader may.
    pub fn write_topology(&mut self, records: impl IntoIterator<Item = Kind>) {
        let draft = self.draft_of(flags::SIGNIFICANT | flags::AWAITED, records);
        if !draft.is_empty() {
            self.write_as(draft, self.tables.topology + 1, self.next_clock());
            self.journal.last_topology = (self.tables.topology, self.next_position().offset);
        }
    }

    /// Where this change of topology ends, if it is the last in this origin.
    pub fn topology_end(&self, topology: u64) -> Option<u64> {
        let (last, end) = self.journal.last_topology;
        (last == topology).then_some(end)
    }

    /// Writes how far this shard has routed, with its queues' checkpoints and the `settled` topology.
    /// With neither checkpoints nor news it writes nothing, so that an idle address is silent.
    pub fn write_progress(&mut self, checkpoints: Vec<Checkpoint>, settled: u64) {
        let frontier = self.tables.writers.get(self.origin).filter(|it| !it.has_lost_records);
        let has_news = frontier.is_some_and(|it| !it.frontier.covers(&self.tables.significant.0));
        if !checkpoints.is_empty() || has_news || settled > self.tables.settled {
            let flags = if checkpoints.is_empty() { 0 } else { flags::SIGNIFICANT };
            self.write_records(flags, [Kind::Progress(Progress { checkpoints, settled })]);
        }
    }

    /// Begins the origin, unless it has begun. `flushes` empties the last values.
    pub fn write_start(&mut self, flushes: bool) {
        if self.next_position().offset == 0 {
            self.say_all();
            let started = Kind::Started(Started { ordinal: self.me.ordinal });
            let vhosts = self.tables.vhosts.iter().filter(|_| flushes);
            let flushed: Vec<_> =
                vhosts.map(|it| Kind::Flushed(Flushed { key: None, vhost: it.id.0 })).collect();
            self.write_records(flags::SIGNIFICANT, [started].into_iter().chain(flushed));
        }
    }

    /// Publishes the messages of a void batch again. They keep its clock, so that a last value does
    /// not replace a later one. Gives how many they are.
    pub fn repeat(&mut self, void: &Batch) -> u64 {
        let (mut draft, clock) = (self.draft(), void.header().clock);
        let is_superseded = |message: &Message<'_>| {
            let values = self.tables.last_values.of(message.vhost);
            message.last_value.is_some_and(|value| values.may_be_later(value.key, clock))
        };
        let messages = (0..void.len()).filter_map(|index| Message::decode(void.record(index)));
        messages.filter(|it| !is_superseded(it)).for_each(|message| draft.push_message(&message));
        draft.add_flags(flags::PUBLISHED | flags::REPEATED);
        let count = draft.next_position().offset - draft.first().offset;
        self.write_as(draft, self.tables.topology, clock);
        count
    }

    /// Has the next preface name all that is applied, and not only what is new.
    pub(super) fn say_all(&mut self) {
        self.journal.unsaid.clone_from(&self.tables.applied);
    }

    fn draft_of(&mut self, flags: u8, records: impl IntoIterator<Item = Kind>) -> Draft {
        let mut draft = self.draft();
        records.into_iter().for_each(|record| draft.push_control(flags, record));
        draft
    }

    fn write_as(&mut self, mut draft: Draft, topology: u64, clock: u64) {
        if draft.is_empty() {
            return;
        }
        assert_eq!(draft.first(), self.next_position(), "another batch has taken a draft's place");
        let batch = draft.finish(clock, self.now.wall_ms(), &self.preface(topology));
        self.journal.open.restart_at(draft.first());
        self.append_own(batch);
        self.apply_backlog();
    }

    fn preface(&mut self, topology: u64) -> Vec<u8> {
        let after = mem::take(&mut self.journal.unsaid).to_proto();
        Preface { epoch: self.journal.epoch, topology, after }.encode_to_vec()
    }

    /// Later than every batch that is applied here, whatever the other shards' clocks say.
    fn next_clock(&self) -> u64 {
        self.now.wall_us.max(self.tables.clock + 1)
    }

    fn append_own(&mut self, batch: Batch) {
        self.confirms.add(&batch, self.now);
        let batch = Arc::new(batch);
        if self.config.traces && batch.header().flags & flags::PUBLISHED != 0 {
            self.sealed.push(batch.clone());
        }
        self.append(batch);
    }
}
