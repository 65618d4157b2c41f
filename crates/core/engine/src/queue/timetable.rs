//! Messages in the order of a time that each is given, in 8 bytes for a run of them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque},
};

use crate::{
    Position,
    position::{PositionSet, Span},
};

/// Entries are kept by blocks of positions. So an entry need not have its whole position, and
/// putting one in its place moves little.
const OFFSET_BITS: u32 = 12;
const LENGTH_BITS: u32 = 10;
const BLOCK: u64 = 1 << OFFSET_BITS;
const LONGEST: u64 = 1 << LENGTH_BITS;
/// In the year 2109.
const LATEST_MS: u64 = u64::MAX >> (OFFSET_BITS + LENGTH_BITS);
const BLOCK_BYTES: u64 = 200;

#[derive(Debug, Default)]
pub(super) struct Timetable {
    positions: PositionSet,
    len: u64,
    /// By their first position, each in order. An entry may outlast its messages.
    blocks: BTreeMap<Position, VecDeque<Entry>>,
    /// The first time of each block.
    heads: BTreeSet<(u64, Position)>,
    entries: u64,
}

/// A time, an offset within its block, and a length less one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry(u64);

impl Entry {
    fn new(time_ms: u64, span: Span) -> Self {
        Self((time_ms << OFFSET_BITS | (span.start % BLOCK)) << LENGTH_BITS | (span.len() - 1))
    }

    fn time_ms(self) -> u64 {
        self.0 >> (OFFSET_BITS + LENGTH_BITS)
    }

    fn span(self, block: Position) -> Span {
        let start = block.offset + (self.0 >> LENGTH_BITS) % BLOCK;
        Span { origin: block.origin, start, end: start + self.0 % LONGEST + 1 }
    }
}

impl Timetable {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn positions(&self) -> &PositionSet {
        &self.positions
    }

    pub fn memory_bytes(&self) -> u64 {
        self.entries * size_of::<Entry>() as u64 * 9 / 8 + self.blocks.len() as u64 * BLOCK_BYTES
    }

    pub fn insert(&mut self, time_ms: u64, mut span: Span) {
        self.len += self.positions.insert(span);
        while span.len() > 0 {
            let part = span.take(LONGEST.min(BLOCK - span.start % BLOCK));
            self.insert_entry(time_ms.min(LATEST_MS), part);
            span.start = part.end;
        }
    }

    fn insert_entry(&mut self, time_ms: u64, span: Span) {
        let block = Position { origin: span.origin, offset: span.start - span.start % BLOCK };
        let (entries, entry) = (self.blocks.entry(block).or_default(), Entry::new(time_ms, span));
        let index = entries.partition_point(|&other| other < entry);
        if let Some(before) = index.checked_sub(1).map(|index| &mut entries[index])
            && let joined = (Span { end: span.end, ..before.span(block) })
            && (before.time_ms(), before.span(block).end) == (time_ms, span.start)
            && joined.len() <= LONGEST
        {
            *before = Entry::new(time_ms, joined);
            return;
        }
        if index == 0 {
            entries.front().inspect(|head| _ = self.heads.remove(&(head.time_ms(), block)));
            self.heads.insert((time_ms, block));
        }
        if entries.len() == entries.capacity() {
            // Millions may wait, so doubling would waste too much.
            entries.reserve_exact(entries.len() / 8 + 1);
        }
        entries.insert(index, entry);
        self.entries += 1;
    }

    pub fn remove(&mut self, span: Span) {
        self.len -= self.positions.remove(span);
        if self.len == 0 {
            *self = Self::default();
        } else if self.entries > 2 * self.len + BLOCK {
            self.drop_idle_entries();
        }
    }

    fn drop_idle_entries(&mut self) {
        self.blocks.retain(|&block, entries| {
            entries.retain(|entry| self.positions.count(entry.span(block)) > 0);
            entries.shrink_to_fit();
            !entries.is_empty()
        });
        self.heads = self.blocks.iter().map(|(&at, entries)| (entries[0].time_ms(), at)).collect();
        self.entries = self.blocks.values().map(|entries| entries.len() as u64).sum();
    }

    /// No message has an earlier time.
    pub fn next_ms(&self) -> Option<u64> {
        self.heads.first().map(|&(time_ms, _)| time_ms)
    }

    /// The messages that come first, with their time.
    pub fn first(&mut self) -> Option<(u64, Span)> {
        loop {
            let &(time_ms, block) = self.heads.first()?;
            let entries = self.blocks.get_mut(&block).expect("a head has its block");
            if let Some(span) = self.positions.spans_within(entries[0].span(block)).next() {
                return Some((time_ms, span));
            }
            self.heads.pop_first();
            self.entries -= 1;
            entries.pop_front();
            match entries.front() {
                Some(next) => _ = self.heads.insert((next.time_ms(), block)),
                None => _ = self.blocks.remove(&block),
            }
        }
    }

    /// In order, each with its time.
    pub fn iter(&self) -> impl Iterator<Item = (u64, Span)> {
        let mut unopened = self.heads.iter().peekable();
        let mut open = BinaryHeap::<Reverse<(u64, Position, usize)>>::new();
        let entries = std::iter::from_fn(move || {
            let next = open.peek().map(|&Reverse((time_ms, block, _))| (time_ms, block));
            let opened = unopened.next_if(|&&head| next.is_none_or(|next| head < next));
            open.extend(opened.map(|&(time_ms, block)| Reverse((time_ms, block, 0))));
            let Reverse((time_ms, block, index)) = open.pop()?;
            let entries = &self.blocks[&block];
            let following = entries.get(index + 1);
            open.extend(following.map(|entry| Reverse((entry.time_ms(), block, index + 1))));
            Some((time_ms, entries[index].span(block)))
        });
        entries.flat_map(|(time_ms, span)| {
            self.positions.spans_within(span).map(move |span| (time_ms, span))
        })
    }
}

#[cfg(test)]
mod tests {
    use topicmesh_log::Origin;

    use super::*;

    fn flat(runs: impl Iterator<Item = (u64, Span)>) -> Vec<(u64, Position)> {
        runs.flat_map(|(time_ms, span)| span.positions().map(move |at| (time_ms, at))).collect()
    }

    #[test]
    fn it_gives_the_order_of_a_sorted_list() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut table, mut model, mut ends) = (Timetable::default(), BTreeMap::new(), [0; 3]);
            for _ in 0..3000 {
                let index = random.usize(..3);
                let (origin, end) = (Origin(index as u64), &mut ends[index]);
                let len = if random.u8(..200) == 0 { random.u64(1..3000) } else { 1 };
                let (span, time_ms) =
                    (Span { origin, start: *end, end: *end + len }, random.u64(..9));
                *end += len + random.u64(..2);
                table.insert(time_ms, span);
                model.extend(span.positions().map(|at| (at, time_ms)));
                let start = random.u64(..*end);
                let gone = Span { origin, start, end: start + random.u64(..5) };
                table.remove(gone);
                gone.positions().for_each(|at| _ = model.remove(&at));
            }
            let mut sorted: Vec<_> = model.into_iter().map(|(at, time_ms)| (time_ms, at)).collect();
            sorted.sort();
            assert_eq!(flat(table.iter()), sorted, "seed {seed}");
            let taken =
                std::iter::from_fn(|| table.first().inspect(|&(_, span)| table.remove(span)));
            assert_eq!(flat(taken), sorted, "seed {seed}");
        }
    }

    #[test]
    fn entries_do_not_pile_up_behind_one_that_stays() {
        let (mut table, at) =
            (Timetable::default(), |offset| Position { origin: Origin(1), offset });
        table.insert(0, at(0).span());
        for offset in 1..100_000 {
            table.insert(offset, at(offset).span());
            table.remove(at(offset).span());
        }
        assert!(table.memory_bytes() < 50_000, "{}", table.memory_bytes());
        assert_eq!(table.first(), Some((0, at(0).span())));
    }
}
