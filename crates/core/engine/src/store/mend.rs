//! The changes to the log and the tables that a repair or a rebuild makes.

use std::sync::Arc;

use topicmesh_log::{Batch, BatchBuilder, Header};
use topicmesh_proto::{
    records::{Lost, control::Kind},
    v1::Members,
};

use super::Store;
use crate::{
    position::Span,
    record::{encode_control, flags},
    tables::Tables,
};

impl Store {
    /// Whether the tables are a peer's, and the records that they name are not all here yet.
    pub fn is_copying(&self) -> bool {
        self.is_copying
    }

    /// Whether the log has every record that the tables may name, so that it can be copied.
    pub fn is_whole(&self) -> bool {
        !self.is_copying && self.log.missing().next().is_none()
    }

    /// Tries again the reads that have failed, and gives whether any is no longer waited for.
    pub fn retry_reads(&mut self, patience: u32) -> bool {
        let has_changed = self.log.0.retry_reads(patience);
        if has_changed {
            self.apply_all_origins();
        }
        has_changed
    }

    /// Fills a hole with a peer's batches. That peer has collected this origin up to `collected`, so
    /// what the batches leave out below that is needed by nobody.
    pub fn fill(&mut self, hole: Span, batches: Vec<Batch>, collected: u64) {
        for batch in batches {
            let header = *batch.header();
            if header.origin == hole.origin && header.end <= hole.end && self.log.wants(&header) {
                if !batch.is_whole() {
                    self.log.0.mark_collected(hole.origin, header.end.min(collected));
                }
                self.append(Arc::new(batch));
            }
        }
        self.log.0.forget(hole.origin, hole.start..hole.end.min(collected));
    }

    /// Closes a hole that no shard can fill. Below `first_lost` it counts as collected, and from
    /// there on it gets records that say that it is lost.
    pub fn give_up(&mut self, hole: Span, first_lost: u64) {
        let applied = self.tables.applied.end(hole.origin).clamp(hole.start, hole.end);
        self.log.0.forget(hole.origin, hole.start..first_lost);
        self.stand_in(Span { start: first_lost, end: applied, ..hole });
        self.stand_in(Span { start: applied, ..hole });
    }

    /// Takes a peer's tables. What only this log holds is applied on top, as the events are polled.
    pub fn begin_copy(&mut self, mut tables: Tables) {
        tables.clock = tables.clock.max(self.tables.clock);
        tables.applied.0.iter().for_each(|(&origin, &end)| self.log.0.expect(origin, end));
        (self.tables, self.is_copying) = (tables, true);
        self.collector.restart();
        self.space.note_rebuild(self.now);
        self.apply_all_origins();
    }

    pub fn end_copy(&mut self) {
        self.is_copying = false;
        self.snapshot();
    }

    /// Saves members that no record in this log has brought.
    pub fn save_members(&mut self, members: Members) {
        self.tables.members = members;
        self.snapshot();
    }

    fn stand_in(&mut self, Span { origin, start: first, end }: Span) {
        let (clock, time_ms) = (self.tables.clock, self.now.wall_ms());
        let header = Header { origin, first, end, clock, time_ms, flags: flags::SIGNIFICANT };
        if self.log.wants(&header) {
            let mut builder = BatchBuilder::default();
            builder.push(|out| encode_control(Kind::Lost(Lost {}), out));
            self.append(Arc::new(builder.finish(header)));
        }
    }
}
