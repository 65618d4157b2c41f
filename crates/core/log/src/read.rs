//! Finding batches in memory, and having the others read from the disk.

use std::{ops::Range, sync::Arc};

use crate::{
    Batch, Log, Origin, ReadDone, ReadId, ReadJob,
    index::{Extent, Place},
};

/// The most that is read ahead of a reader that goes through an origin in order.
const WINDOW_BYTES: u64 = 1 << 20;
/// A reader counts as such if one of this many extents before its own was read lately.
const NEAR_EXTENTS: usize = 8;

/// What comes next in an origin, passing over what has been collected.
#[derive(Debug)]
pub enum Lookup {
    Found(Arc<Batch>),
    /// It is on the disk. Look again once this read is [finished](Log::finish_read).
    Reading(ReadId),
    /// This range cannot be read now. It may start after the offset that was asked for.
    Missing(Range<u64>),
    End,
}

impl Log {
    /// The first batch that ends after `offset`. It never waits for the disk.
    #[inline]
    pub fn read(&mut self, origin: Origin, offset: u64) -> Lookup {
        self.look_up(origin, offset).unwrap_or_else(|extent| match self.is_unreadable(&extent) {
            true => Lookup::Missing(extent.first..extent.end),
            false => Lookup::Reading(self.want(extent)),
        })
    }

    /// As [`read`](Self::read), but it waits for the disk. That is for when no client is served, or
    /// the records are [warm](Self::warm).
    pub fn read_blocking(&mut self, origin: Origin, offset: u64) -> Lookup {
        loop {
            let extent = match self.look_up(origin, offset) {
                Ok(lookup) => return lookup,
                Err(extent) => extent,
            };
            match self.load(&extent) {
                Ok(Some(batches)) => {
                    self.schedule.note_warm(&extent);
                    self.cold.insert(vec![(extent, batches)], self.limits.cold_bytes());
                }
                Ok(None) => {}
                Err(error) => {
                    self.note_failure(&extent, &error);
                    return Lookup::Missing(extent.first..extent.end);
                }
            }
        }
    }

    /// Has the records that are stored along with this one read, unless they were lately. The
    /// system then has them in memory, though this log may not. Gives the offset after those
    /// records, and the read if one is needed.
    pub fn warm(&mut self, origin: Origin, offset: u64) -> (u64, Option<ReadId>) {
        match self.look_up(origin, offset) {
            Ok(Lookup::Found(batch)) => {
                // Later batches of its extent are as recent, or were read with it.
                let extent = self.index.extents_from(origin, offset).next();
                (extent.map_or(0, |extent| extent.end).max(batch.header().end), None)
            }
            Ok(Lookup::Missing(hole)) => (hole.end.max(offset + 1), None),
            Ok(Lookup::Reading(_) | Lookup::End) => (u64::MAX, None),
            Err(extent) if self.schedule.is_warm(&extent) || self.is_unreadable(&extent) => {
                (extent.end, None)
            }
            Err(extent) => (extent.end, Some(self.want(extent))),
        }
    }

    /// The first offset and the size of the records that are stored, and read, along with this one.
    pub fn stretch(&self, origin: Origin, offset: u64) -> Option<(u64, u64)> {
        let extent = self.index.extents_from(origin, offset).next()?;
        (extent.first <= offset).then_some((extent.first, extent.size_bytes))
    }

    /// The next read to run. Together, those under way take half the cache for what is read.
    pub fn poll_read(&mut self) -> Option<ReadJob> {
        self.advance_compaction();
        self.schedule.start(self.limits.cold_bytes() / 2)
    }

    pub fn is_reading(&self, id: ReadId) -> bool {
        self.schedule.has(id)
    }

    pub fn finish_read(&mut self, done: ReadDone) {
        let (is_usable, id, is_sifted) = (self.schedule.finish(&done), done.id, done.is_sifted);
        let mut sound = Vec::new();
        let mut contents = done.contents.map(Vec::into_iter);
        for extent in done.extents.into_iter().filter(|_| is_usable) {
            let contents = contents.as_mut().map(|all| all.next().flatten());
            let current = self.index.get(extent.key()).filter(|it| it.start() == extent.start());
            match (current, contents) {
                (None, _) => {}
                (Some(_), Err(error)) => self.note_failure(&extent, error),
                (Some(current), Ok(None)) => self.mend(&current),
                (Some(_), Ok(Some(contents))) => {
                    self.note_success(&extent);
                    sound.push((extent, contents));
                }
            }
        }
        if is_sifted {
            self.take_sifted(id, sound);
        } else {
            let sound = sound.into_iter().map(|(extent, contents)| (extent, contents.batches));
            self.cold.insert(sound.collect(), self.limits.cold_bytes());
        }
    }

    /// The error is the extent that must be read first.
    #[inline]
    fn look_up(&self, origin: Origin, mut offset: u64) -> Result<Lookup, Extent> {
        loop {
            if let Some(batch) = self.cache.get(origin, offset) {
                return Ok(Lookup::Found(batch.clone()));
            }
            let extent = self.index.extents_from(origin, offset).next();
            if let Some(hole) = self.index.missing_from(origin, offset)
                && extent.is_none_or(|extent| hole.start < extent.first)
            {
                return Ok(Lookup::Missing(hole));
            }
            let Some(extent) = extent else { return Ok(Lookup::End) };
            if offset < extent.first {
                offset = extent.first;
                continue;
            }
            let batches = self.cold.get(extent, offset).ok_or(*extent)?;
            match batches.get(batches.partition_point(|batch| batch.header().end <= offset)) {
                Some(batch) => return Ok(Lookup::Found(batch.clone())),
                None => offset = extent.end,
            }
        }
    }

    /// Has an extent read, with those that follow it if somebody seems to read them in order.
    pub(crate) fn want(&mut self, extent: Extent) -> ReadId {
        if let Some(id) = self.schedule.job_for(&extent) {
            return id;
        }
        let origin = Origin(extent.origin);
        let mut earlier = self.index.extents_before(extent.key()).take(NEAR_EXTENTS);
        let is_in_order = earlier.any(|it| self.schedule.is_warm(it));
        // One that is read again was pushed out by other readers' windows, so this one goes without.
        let window_bytes =
            if is_in_order && !self.schedule.is_warm(&extent) { self.window_bytes() } else { 0 };
        let is_ahead = |next: &&Extent| {
            next.segment == extent.segment
                && next.start_at >= extent.start_at
                && next.end_at - extent.start_at <= window_bytes
                && self.schedule.job_for(next).is_none()
                && !self.is_unreadable(next)
                && self.look_up(origin, next.first).is_err()
        };
        let ahead = self.index.extents_from(origin, extent.end).take_while(is_ahead).copied();
        let job = self.job([extent].into_iter().chain(ahead).collect());
        let id = self.schedule.next_id();
        self.schedule.add(ReadJob { id, ..job });
        id
    }

    pub(crate) fn window_bytes(&self) -> u64 {
        WINDOW_BYTES.min(self.limits.cold_bytes() / 8)
    }

    /// For extents of one segment, of which the first starts first. It has no id yet.
    pub(crate) fn job(&self, extents: Vec<Extent>) -> ReadJob {
        let start = extents[0].start();
        let end_of = |extent: &Extent| Place { at: extent.end_at, ..start };
        let end = extents.iter().map(end_of).fold(start, Place::max).min(self.synced_head);
        let unsynced = extents.iter().filter(|extent| end_of(extent) > self.synced_head);
        ReadJob {
            id: ReadId::default(),
            disk: self.disk.clone(),
            start,
            length: if end > start { end.at - start.at } else { 0 },
            unsynced: unsynced.flat_map(|extent| self.cached(extent)).collect(),
            sieve: None,
            buffer: Vec::new(),
            extents,
        }
    }

    pub(crate) fn cached(&self, extent: &Extent) -> impl Iterator<Item = Arc<Batch>> {
        self.cache.within(Origin(extent.origin), extent.first..extent.end).cloned()
    }
}
