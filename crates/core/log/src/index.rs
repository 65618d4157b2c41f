//! Where each origin's batches lie, and which are missing.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use crate::{Batch, Origin};

/// The index has one entry for about this much of a segment, however small the batches are, so that
/// a long backlog costs little memory. It is also what one read fetches.
pub(crate) const EXTENT_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub segment: u64,
    pub at: u64,
}

/// An origin, and the first offset of an extent or a hole.
pub(crate) type Key = (Origin, u64);

/// A stretch of one segment that has all that is left of a range of one origin. Batches of other
/// origins may lie in between.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub(crate) struct Extent {
    #[prost(fixed64, tag = "1")]
    pub origin: u64,
    #[prost(uint64, tag = "2")]
    pub first: u64,
    #[prost(uint64, tag = "3")]
    pub end: u64,
    #[prost(uint64, tag = "4")]
    pub segment: u64,
    #[prost(uint64, tag = "5")]
    pub start_at: u64,
    #[prost(uint64, tag = "6")]
    pub end_at: u64,
    /// Of its own batches.
    #[prost(uint64, tag = "7")]
    pub size_bytes: u64,
    #[prost(uint64, tag = "8")]
    pub records: u64,
    /// The [largest share](Batch::largest_share) of any record; 0 in a snapshot of version 1.
    #[prost(uint64, tag = "9")]
    pub largest_bytes: u64,
    /// The latest time of its batches; 0 in a snapshot of version 1.
    #[prost(uint64, tag = "10")]
    pub latest_ms: u64,
}

impl Extent {
    pub fn key(&self) -> Key {
        (Origin(self.origin), self.first)
    }

    pub fn start(&self) -> Place {
        Place { segment: self.segment, at: self.start_at }
    }

    pub fn largest_record_bytes(&self) -> u64 {
        if self.largest_bytes == 0 { self.size_bytes } else { self.largest_bytes }
    }

    /// Whether these batches of its range are all that it has.
    pub fn is_all_in<'a>(&self, batches: impl Iterator<Item = &'a Arc<Batch>>) -> bool {
        batches.map(|batch| batch.bytes().len() as u64).sum::<u64>() >= self.size_bytes
    }
}

/// Every offset below an origin's end is in an extent, is missing, or has been collected.
#[derive(Debug, Default)]
pub(crate) struct Index {
    extents: BTreeMap<Key, Extent>,
    by_segment: BTreeSet<(u64, Key)>,
    /// Those that may have fewer needed records than at their last census.
    pub changed_segments: BTreeSet<u64>,
    /// From the first offset of each missing range to its end.
    pub missing: BTreeMap<(Origin, u64), u64>,
    pub ends: BTreeMap<Origin, u64>,
    /// From here up, no record of the origin has been collected.
    pub collected: BTreeMap<Origin, u64>,
}

impl Index {
    pub fn end(&self, origin: Origin) -> u64 {
        self.ends.get(&origin).copied().unwrap_or(0)
    }

    /// Whether a batch of this range is the origin's next, or fills what is missing.
    pub fn wants(&self, origin: Origin, range: &Range<u64>) -> bool {
        range.start == self.end(origin)
            || self
                .missing_from(origin, range.start)
                .is_some_and(|hole| hole.start <= range.start && range.end <= hole.end)
    }

    pub fn insert(&mut self, batch: &Batch, place: Place) {
        let header = batch.header();
        let size_bytes = batch.bytes().len() as u64;
        let end_at = place.at + size_bytes;
        self.fill_hole(header.origin, header.range());
        raise(&mut self.ends, header.origin, header.end);

        let previous = self.extents.range_mut(..(header.origin, header.first)).next_back();
        if let Some((_, extent)) = previous
            && extent.origin == header.origin.0
            && extent.segment == place.segment
            && extent.end_at <= place.at
            && end_at - extent.start_at <= EXTENT_BYTES
            && self.missing.range((header.origin, extent.end)..(header.origin, header.end)).count()
                == 0
        {
            extent.largest_bytes = extent.largest_record_bytes().max(batch.largest_share());
            extent.latest_ms = extent.latest_ms.max(header.time_ms);
            extent.end = header.end;
            extent.end_at = end_at;
            extent.size_bytes += size_bytes;
            extent.records += batch.len() as u64;
            return;
        }
        let extent = Extent {
            origin: header.origin.0,
            first: header.first,
            end: header.end,
            segment: place.segment,
            start_at: place.at,
            end_at,
            size_bytes,
            records: batch.len() as u64,
            largest_bytes: batch.largest_share(),
            latest_ms: header.time_ms,
        };
        self.put(extent);
    }

    pub fn put(&mut self, extent: Extent) {
        self.get(extent.key()).inspect(|old| self.remove(old));
        self.extents.insert(extent.key(), extent);
        self.by_segment.insert((extent.segment, extent.key()));
    }

    pub fn remove(&mut self, extent: &Extent) {
        self.extents.remove(&extent.key());
        self.by_segment.remove(&(extent.segment, extent.key()));
        self.changed_segments.insert(extent.segment);
    }

    pub fn get(&self, key: Key) -> Option<Extent> {
        self.extents.get(&key).copied()
    }

    pub fn extents(&self) -> impl Iterator<Item = &Extent> {
        self.extents.values()
    }

    pub fn extents_in(&self, segment: u64) -> impl Iterator<Item = &Extent> {
        let keys = self.by_segment.range((segment, Key::default())..(segment + 1, Key::default()));
        keys.map(|(_, key)| &self.extents[key])
    }

    /// The origin's extents before this one, the nearest first.
    pub fn extents_before(&self, key: Key) -> impl Iterator<Item = &Extent> {
        self.extents.range((key.0, 0)..key).rev().map(|(_, extent)| extent)
    }

    /// The origin's extents that end after `offset`, in order.
    pub fn extents_from(&self, origin: Origin, offset: u64) -> impl Iterator<Item = &Extent> {
        let covering = self.extents.range((origin, 0)..=(origin, offset)).next_back();
        let first =
            covering.filter(|(_, extent)| extent.end > offset).map_or(offset, |(key, _)| key.1);
        self.extents.range((origin, first)..=(origin, u64::MAX)).map(|(_, extent)| extent)
    }

    /// The first missing range that ends after `offset`.
    pub fn missing_from(&self, origin: Origin, offset: u64) -> Option<Range<u64>> {
        let covering = self.missing.range((origin, 0)..=(origin, offset)).next_back();
        covering
            .filter(|&(_, &end)| end > offset)
            .or_else(|| self.missing.range((origin, offset)..=(origin, u64::MAX)).next())
            .map(|(&(_, first), &end)| first..end)
    }

    /// Moves an origin's end up to `end`. What lies between is missing.
    pub fn expect(&mut self, origin: Origin, end: u64) {
        let first = self.end(origin);
        if first < end {
            self.missing.insert((origin, first), end);
            self.ends.insert(origin, end);
        }
    }

    /// Stops counting a range as missing.
    pub fn fill_hole(&mut self, origin: Origin, range: Range<u64>) {
        while let Some(hole) = self.missing_from(origin, range.start)
            && hole.start < range.end
            && !range.is_empty()
        {
            self.missing.remove(&(origin, hole.start));
            for rest in [hole.start..range.start, range.end..hole.end] {
                if !rest.is_empty() {
                    self.missing.insert((origin, rest.start), rest.end);
                }
            }
        }
    }
}

pub(crate) fn raise(offsets: &mut BTreeMap<Origin, u64>, origin: Origin, offset: u64) {
    let entry = offsets.entry(origin).or_default();
    *entry = offset.max(*entry);
}
