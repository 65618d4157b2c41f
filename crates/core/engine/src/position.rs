//! Positions, and the two ways to name many of them: a prefix of each origin, or any set.

use std::{collections::BTreeMap, fmt, ops::RangeInclusive, str::FromStr};

use litemap::{Entry, LiteMap};
use roaring::RoaringBitmap;
use topicmesh_log::Origin;
use topicmesh_proto::records;

pub(crate) use topicmesh_proto::peer::Span as WireSpan;

/// A record's name, the same on every shard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub origin: Origin,
    pub offset: u64,
}

impl Position {
    pub(crate) const MAX: Self = Self { origin: Origin(u64::MAX), offset: u64::MAX };

    pub(crate) fn span(self) -> Span {
        Span { origin: self.origin, start: self.offset, end: self.offset + 1 }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}-{}", self.origin, self.offset)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a message id; ids look like 01a2b3c4d5e6f708-42")]
pub struct BadPosition(String);

impl FromStr for Position {
    type Err = BadPosition;

    fn from_str(text: &str) -> Result<Self, BadPosition> {
        let parse = |(origin, offset): (&str, &str)| {
            let origin = Origin(u64::from_str_radix(origin, 16).ok()?);
            Some(Self { origin, offset: offset.parse().ok().filter(|&offset| offset < u64::MAX)? })
        };
        text.split_once('-').and_then(parse).ok_or_else(|| BadPosition(text.to_owned()))
    }
}

impl From<records::Position> for Position {
    fn from(position: records::Position) -> Self {
        Self { origin: Origin(position.origin), offset: position.offset }
    }
}

impl From<Position> for records::Position {
    fn from(position: Position) -> Self {
        Self { origin: position.origin.0, offset: position.offset }
    }
}

/// Consecutive positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub origin: Origin,
    pub start: u64,
    pub end: u64,
}

impl Span {
    pub fn len(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub fn first(self) -> Position {
        Position { origin: self.origin, offset: self.start }
    }

    pub fn past(self) -> Position {
        Position { origin: self.origin, offset: self.end }
    }

    pub fn contains(self, position: Position) -> bool {
        (self.first()..self.past()).contains(&position)
    }

    pub fn take(self, count: u64) -> Self {
        Self { end: self.start + count.min(self.len()), ..self }
    }

    pub fn positions(self) -> impl Iterator<Item = Position> {
        (self.start..self.end).map(move |offset| Position { origin: self.origin, offset })
    }

    /// Splits it where the upper 32 bits change.
    fn parts(self) -> impl Iterator<Item = (Key, RangeInclusive<u32>)> {
        let last = self.end.saturating_sub(1);
        let highs = (self.start >> 32..=last >> 32).filter(move |_| self.start < self.end);
        highs.map(move |high| {
            let low = self.start.max(high << 32) as u32..=last.min(high << 32 | 0xFFFF_FFFF) as u32;
            ((self.origin, high as u32), low)
        })
    }
}

impl From<Span> for WireSpan {
    fn from(span: Span) -> Self {
        Self { origin: span.origin.0, start: span.start, end: span.end }
    }
}

impl From<WireSpan> for Span {
    fn from(span: WireSpan) -> Self {
        Self { origin: Origin(span.origin), start: span.start, end: span.end.max(span.start) }
    }
}

/// A prefix of each origin.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Vector(pub BTreeMap<Origin, u64>);

impl Vector {
    pub fn end(&self, origin: Origin) -> u64 {
        self.0.get(&origin).copied().unwrap_or(0)
    }

    pub fn contains(&self, position: Position) -> bool {
        position.offset < self.end(position.origin)
    }

    pub fn covers(&self, other: &BTreeMap<Origin, u64>) -> bool {
        other.iter().all(|(&origin, &end)| end <= self.end(origin))
    }

    pub fn raise(&mut self, origin: Origin, end: u64) {
        if end > 0 {
            let entry = self.0.entry(origin).or_default();
            *entry = end.max(*entry);
        }
    }

    pub fn raise_to(&mut self, other: &Self) {
        other.0.iter().for_each(|(&origin, &end)| self.raise(origin, end));
    }

    pub fn lower(&mut self, origin: Origin, end: u64) {
        let before = self.0.remove(&origin).unwrap_or(0);
        self.raise(origin, end.min(before));
    }

    pub fn lower_to(&mut self, other: &Self) {
        self.0.retain(|&origin, end| {
            *end = other.end(origin).min(*end);
            *end > 0
        });
    }

    pub fn merge(&mut self, ends: &[records::Position]) {
        ends.iter().for_each(|end| self.raise(Origin(end.origin), end.offset));
    }

    /// Raises this vector to `target`, and returns the entries that it changed.
    pub fn catch_up(&mut self, target: impl Iterator<Item = Position>) -> Vec<records::Position> {
        let ahead = target.filter(|end| end.offset > self.end(end.origin));
        let changes: Vec<_> = ahead.map(Into::into).collect();
        self.merge(&changes);
        changes
    }

    /// The part of `other` that goes past this vector.
    pub fn lacks(&self, other: &Self) -> Self {
        let ahead = other.0.iter().filter(|&(&origin, &end)| end > self.end(origin));
        Self(ahead.map(|(&origin, &end)| (origin, end)).collect())
    }

    pub fn to_proto(&self) -> Vec<records::Position> {
        ends(&self.0).map(Into::into).collect()
    }

    pub fn from_proto(ends: &[records::Position]) -> Self {
        let mut vector = Self::default();
        vector.merge(ends);
        vector
    }
}

/// The first position that is not included, of each origin.
pub(crate) fn ends(vector: &BTreeMap<Origin, u64>) -> impl Iterator<Item = Position> {
    vector.iter().map(|(&origin, &offset)| Position { origin, offset })
}

/// An origin, and the upper 32 bits of an offset.
type Key = (Origin, u32);

/// Any set of positions, compressed. No bitmap in it is empty. A shard has several for each queue, most with one origin or
/// none, so it is a sorted vector and not a tree.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PositionSet(LiteMap<Key, RoaringBitmap>);

impl PositionSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.0.values().map(RoaringBitmap::len).sum()
    }

    pub fn contains(&self, position: Position) -> bool {
        let key = (position.origin, (position.offset >> 32) as u32);
        self.0.get(&key).is_some_and(|bitmap| bitmap.contains(position.offset as u32))
    }

    pub fn count(&self, span: Span) -> u64 {
        span.parts().filter_map(|(key, low)| Some(self.0.get(&key)?.range_cardinality(low))).sum()
    }

    /// About what it takes in memory. A position that is far from the others costs the most.
    pub fn memory_bytes(&self) -> u64 {
        const CONTAINER_BYTES: u64 = 80;
        let size = |bitmap: &RoaringBitmap| {
            CONTAINER_BYTES * u64::from(bitmap.statistics().n_containers)
                + bitmap.serialized_size() as u64
        };
        self.0.values().map(size).sum()
    }

    pub fn has_one_origin(&self) -> bool {
        let origin = |((origin, _), _): (&Key, _)| *origin;
        self.0.first().map(origin) == self.0.last().map(origin)
    }

    /// Faster than collecting them, which would look each one up.
    pub fn from_sorted(positions: impl Iterator<Item = Position>) -> Self {
        let key = |position: &Position| (position.origin, (position.offset >> 32) as u32);
        let (mut set, mut positions) = (Self::default(), positions.peekable());
        while let Some(part) = positions.peek().map(key) {
            let lows = std::iter::from_fn(|| positions.next_if(|next| key(next) == part));
            let bitmap = RoaringBitmap::from_sorted_iter(lows.map(|low| low.offset as u32));
            set.0.insert(part, bitmap.expect("the positions are sorted"));
        }
        set
    }

    /// Returns how many were new.
    pub fn insert(&mut self, span: Span) -> u64 {
        span.parts().map(|(key, low)| self.0.entry(key).or_default().insert_range(low)).sum()
    }

    /// Returns how many were there.
    pub fn remove(&mut self, span: Span) -> u64 {
        let mut removed = 0;
        for (key, low) in span.parts() {
            if let Entry::Occupied(mut entry) = self.0.entry(key) {
                removed += match low.start() == low.end() {
                    true => entry.get_mut().remove(*low.start()).into(),
                    false => entry.get_mut().remove_range(low),
                };
                if entry.get().is_empty() {
                    entry.remove();
                }
            }
        }
        removed
    }

    pub fn add_all(&mut self, other: &Self) {
        for (&key, bitmap) in &other.0 {
            *self.0.entry(key).or_default() |= bitmap;
        }
    }

    pub fn without(&self, other: &Self) -> Self {
        self.map(|key, bitmap| {
            other.0.get(key).map_or_else(|| bitmap.clone(), |other| bitmap - other)
        })
    }

    pub fn remove_all(&mut self, other: &Self) {
        for (key, bitmap) in &other.0 {
            if let Entry::Occupied(mut entry) = self.0.entry(*key) {
                *entry.get_mut() -= bitmap;
                if entry.get().is_empty() {
                    entry.remove();
                }
            }
        }
    }

    pub fn common(&self, other: &Self) -> Self {
        self.map(|key, bitmap| other.0.get(key).map(|other| bitmap & other).unwrap_or_default())
    }

    pub fn within(&self, vector: &Vector) -> Self {
        self.map(|&(origin, high), bitmap| {
            let mut kept = bitmap.clone();
            if let Ok(end) = u32::try_from(vector.end(origin).saturating_sub(u64::from(high) << 32))
            {
                kept.remove_range(end..);
            }
            kept
        })
    }

    /// The lowest `count` positions of each origin.
    pub fn lowest(&self, count: u64) -> Self {
        let (mut lowest, mut left) = (Self::default(), (Origin::default(), count));
        for (&key, bitmap) in &self.0 {
            if left.0 != key.0 {
                left = (key.0, count);
            }
            let kept: RoaringBitmap =
                match u32::try_from(left.1).ok().and_then(|n| bitmap.select(n)) {
                    Some(end) => {
                        let mut below = RoaringBitmap::new();
                        below.insert_range(bitmap.min().unwrap_or(0)..end);
                        below & bitmap
                    }
                    None => bitmap.clone(),
                };
            left.1 -= kept.len();
            lowest.0.extend((!kept.is_empty()).then_some((key, kept)));
        }
        lowest
    }

    fn map(&self, change: impl Fn(&Key, &RoaringBitmap) -> RoaringBitmap) -> Self {
        let changed = self.0.iter().map(|(key, bitmap)| (*key, change(key, bitmap)));
        Self(changed.filter(|(_, bitmap)| !bitmap.is_empty()).collect())
    }

    /// The lowest position of each origin.
    pub fn firsts(&self) -> impl Iterator<Item = Position> {
        let mut previous = None;
        self.0.iter().filter_map(move |(&(origin, high), bitmap)| {
            let offset = u64::from(high) << 32 | u64::from(bitmap.min()?);
            (previous.replace(origin) != Some(origin)).then_some(Position { origin, offset })
        })
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.0.iter().flat_map(|(&key, bitmap)| runs(key, bitmap.iter()))
    }

    /// Few spans that together include the set, and at most a block of positions after each of it.
    pub fn blocks(&self) -> impl Iterator<Item = Span> {
        const BLOCK: u32 = 1024;
        self.0.iter().flat_map(|(&(origin, high), bitmap)| {
            let next = |low: &u32| bitmap.range(low.checked_add(BLOCK)?..).next();
            std::iter::successors(bitmap.min(), next).map(move |low| {
                let start = u64::from(high) << 32 | u64::from(low);
                Span { origin, start, end: start + u64::from(BLOCK) }
            })
        })
    }

    pub fn spans_within(&self, span: Span) -> impl Iterator<Item = Span> {
        span.parts()
            .filter_map(|(key, low)| Some(runs(key, self.0.get(&key)?.range(low))))
            .flatten()
    }

    pub fn positions(&self) -> impl Iterator<Item = Position> {
        self.spans().flat_map(Span::positions)
    }

    pub fn positions_after(&self, after: Option<Position>) -> impl Iterator<Item = Position> {
        let spans = self.spans().filter_map(move |span| match after {
            Some(after) if span.contains(after) => Some(Span { start: after.offset + 1, ..span }),
            _ => Some(span).filter(|span| Some(span.first()) > after),
        });
        spans.flat_map(Span::positions)
    }

    /// Whether the span's first position is in the set, and the part of it for which that is so.
    pub fn uniform(&self, span: Span) -> (bool, Span) {
        match self.spans_within(span).next() {
            Some(inside) if inside.start == span.start => (true, inside),
            Some(inside) => (false, Span { end: inside.start, ..span }),
            None => (false, span),
        }
    }

    pub fn to_proto(&self) -> Vec<records::Offsets> {
        let encode = |(&(origin, high), bitmap): (&Key, &RoaringBitmap)| {
            let (mut bitmap, mut low) = (bitmap.clone(), Vec::new());
            bitmap.optimize();
            bitmap.serialize_into(&mut low).expect("a vector has room");
            records::Offsets { origin: origin.0, high, low: low.into() }
        };
        self.0.iter().map(encode).collect()
    }

    pub fn from_proto(parts: &[records::Offsets]) -> Result<Self, Malformed> {
        let mut set = Self::default();
        for part in parts {
            let bitmap = RoaringBitmap::deserialize_from(&part.low[..]).map_err(|_| Malformed)?;
            if !bitmap.is_empty() {
                set.0.insert((Origin(part.origin), part.high), bitmap);
            }
        }
        Ok(set)
    }
}

fn runs((origin, high): Key, mut lows: roaring::bitmap::Iter<'_>) -> impl Iterator<Item = Span> {
    let base = u64::from(high) << 32;
    std::iter::from_fn(move || lows.next_range()).map(move |low| Span {
        origin,
        start: base + u64::from(*low.start()),
        end: base + u64::from(*low.end()) + 1,
    })
}

impl FromIterator<Span> for PositionSet {
    fn from_iter<T: IntoIterator<Item = Span>>(spans: T) -> Self {
        let mut set = Self::default();
        for span in spans {
            set.insert(span);
        }
        set
    }
}

/// Stored bytes that pass their checksum but make no sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_set_agrees_with_a_plain_one_also_across_32_bits() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut set, mut model) = (PositionSet::default(), BTreeSet::new());
        for _ in 0..2000 {
            let start = (1 << 32) - 100 + random.u64(..200);
            let span =
                Span { origin: Origin(random.u64(1..3)), start, end: start + random.u64(..20) };
            let present =
                span.positions().filter(|position| model.contains(position)).count() as u64;
            assert_eq!(set.count(span), present);
            let (inside, part) = set.uniform(span);
            assert!(part.positions().all(|position| model.contains(&position) == inside));
            if random.bool() {
                set.insert(span);
                model.extend(span.positions());
            } else {
                assert_eq!(set.remove(span), present);
                model.retain(|position| !(span.first()..span.past()).contains(position));
            }
            let cut = Vector([(span.origin, start)].into());
            assert!(
                set.within(&cut)
                    .positions()
                    .eq(model.iter().copied().filter(|&at| cut.contains(at)))
            );
            assert!(
                PositionSet::from_proto(&set.to_proto())
                    .unwrap()
                    .positions()
                    .eq(model.iter().copied())
            );
        }
    }

    #[test]
    fn an_id_reads_back_as_it_was_printed() {
        let position = Position { origin: Origin(0xAB), offset: 42 };
        assert_eq!(position.to_string().parse(), Ok(position));
        assert!("42".parse::<Position>().is_err());
    }
}
