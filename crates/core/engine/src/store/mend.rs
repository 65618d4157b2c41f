//! The changes to the log and the tables that a repair, a rebuild or a migration makes.

use std::sync::Arc;

use topicmesh_log::{Batch, BatchBuilder, Header, Lookup};
use topicmesh_proto::{
    records::{Lost, control::Kind},
    version1,
};

use super::Store;
use crate::{
    Position,
    position::{Span, Vector},
    record::{encode_control, flags},
    tables::Tables,
};

impl Store {
    /// Whether the tables are a peer's, and the records that they name are not all here yet.
    pub fn is_copying(&self) -> bool {
        self.is_copying
    }

    /// How far half a copy has each origin without a hole. That covers all it had before, but the void.
    pub fn copied(&self) -> Option<Vector> {
        let mut copied = self.is_copying.then(|| Vector(self.log.ends().clone()))?;
        self.log.missing().for_each(|(origin, hole)| copied.lower(origin, hole.start));
        Some(copied)
    }

    /// Whether the log has every record that the tables may name, so that it can be copied.
    pub fn is_whole(&self) -> bool {
        !self.is_copying && self.log.missing().next().is_none() && self.old_tables.is_none()
    }

    /// The latest epoch whose records are here. Half a copy counts for what the shard had before: its
    /// tables may have a redrive's settlement and not its messages, so a recovery prefers whole ones.
    pub fn era(&self) -> u64 {
        if self.is_copying { self.own_era } else { self.tables.era }
    }

    /// The tables of format 1, until the volume is converted.
    pub fn old_tables(&self) -> Option<&version1::Tables> {
        self.old_tables.as_deref()
    }

    /// For members that the log has, and the old snapshot did not.
    pub fn set_old_members(&mut self, members: version1::Members) {
        self.old_tables.iter_mut().for_each(|old| old.members = Some(members.clone()));
    }

    /// Whether this is the old volume that gathers the records of all.
    pub fn is_converting(&self) -> bool {
        self.is_converting
    }

    /// Counts what the log lacks of these records as missing, to have it fetched.
    pub fn begin_conversion(&mut self, union: &Vector) {
        self.is_converting = true;
        self.expect(union);
    }

    /// Takes the tables that the whole log has been converted to. Its records cannot be applied
    /// again, so they count as collected, and other shards copy the tables.
    pub fn end_conversion(&mut self, tables: Tables) {
        tables
            .applied
            .0
            .iter()
            .for_each(|(&origin, &end)| self.log.inner.mark_collected(origin, end));
        (self.tables, self.old_tables, self.is_converting) = (tables, None, false);
        self.snapshot();
    }

    /// For old tables or records that make no sense. The shard halts, and has changed nothing.
    pub fn refuse_old_tables(&mut self) {
        self.meet_unknown(Position::default());
    }

    /// The batches past `valid` that this shard's clients published.
    pub fn published_past(&mut self, valid: &Vector) -> Vec<Arc<Batch>> {
        let mut published = Vec::new();
        for origin in self.log.ends().keys().copied().collect::<Vec<_>>() {
            let writer = self.tables.writers.get(origin);
            let mut offset = valid.end(origin);
            while writer.is_some_and(|writer| writer.ordinal == self.me.ordinal) {
                offset = match self.log.inner.read_blocking(origin, offset) {
                    Lookup::Found(batch) => {
                        let Header { end, flags, .. } = *batch.header();
                        published.extend((flags & flags::PUBLISHED != 0).then_some(batch));
                        end
                    }
                    Lookup::Missing(hole) => hole.end,
                    Lookup::Reading(_) | Lookup::End => break,
                };
            }
        }
        published
    }

    /// Drops all that lies past `valid`. The log must be synced, and a [copy](Self::begin_copy) must follow.
    pub fn drop_void(&mut self, valid: &Vector) {
        for origin in self.log.ends().keys().copied().collect::<Vec<_>>() {
            self.log.inner.truncate(origin, valid.end(origin));
        }
    }

    /// Tries again the reads that have failed, and gives whether any is no longer waited for.
    pub fn retry_reads(&mut self, patience: u32) -> bool {
        let has_changed = self.log.inner.retry_reads(patience);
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
                // One of format 1 has no preface. No shard may pull it, since none could apply it.
                if !batch.is_whole() || batch.preface().is_empty() {
                    self.log.inner.mark_collected(hole.origin, header.end.min(collected));
                }
                self.append(Arc::new(batch));
            }
        }
        self.log.inner.forget(hole.origin, hole.start..hole.end.min(collected));
    }

    /// Closes a hole that no shard can fill. Below `first_lost` it counts as collected, and from
    /// there on it gets records that say that it is lost.
    pub fn give_up(&mut self, hole: Span, first_lost: u64) {
        let applied = self.tables.applied.end(hole.origin).clamp(hole.start, hole.end);
        self.tables.lost.insert(Span { end: applied, ..hole });
        self.log.inner.forget(hole.origin, hole.start..first_lost);
        self.stand_in(Span { start: first_lost, end: applied, ..hole });
        self.stand_in(Span { start: applied, ..hole });
    }

    /// Takes a peer's tables. What only this log holds is applied on top, as the events are polled.
    pub fn begin_copy(&mut self, mut tables: Tables) {
        tables.clock = tables.clock.max(self.tables.clock);
        self.own_era = self.era().max(1).min(tables.era);
        // As on the shard that has converted, what is here of format 1 counts as collected.
        for (origin, end) in
            self.old_tables.as_ref().map(|_| self.log.ends().clone()).unwrap_or_default()
        {
            self.log.inner.mark_collected(origin, end.min(tables.applied.end(origin)));
        }
        self.expect(&tables.applied);
        (self.tables, self.old_tables, self.is_copying) = (tables, None, true);
        self.is_converting = false;
        self.say_all();
        self.restart_collection();
        self.space.note_rebuild(self.now);
        self.apply_all_origins();
    }

    pub fn end_copy(&mut self) {
        (self.is_copying, self.fallback) = (false, None);
        self.snapshot();
    }

    fn expect(&mut self, records: &Vector) {
        records.0.iter().for_each(|(&origin, &end)| self.log.inner.expect(origin, end));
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
