//! Taking each id once.
//!
//! A retry may enter through any shard, so it is the queue's home that knows it for one. Three
//! rules make that safe when shards fail:
//!
//! - A message is sent only once a committed checkpoint has its id. So no consumer gets a copy that
//!   the next home could know nothing of.
//! - A repeat stays pending until the first copy is confirmed, and takes its place if that is lost.
//! - A message that a full queue turns away leaves no id.

use std::collections::{BTreeMap, VecDeque};

use topicmesh_proto::records::IdBlock;

use super::{Context, Queue};
use crate::{
    Position,
    ids::{Id, Ids, ids_in},
    position::{PositionSet, Span},
};

/// Ids are forgotten a block at a time.
const BLOCK_IDS: usize = 4096;
const BLOCK_MS: u64 = 50;

#[derive(Debug, Default)]
pub(super) struct Repeats {
    ids: Ids,
    /// The block that is being filled, and the times of its first message and of its latest.
    open: Vec<u8>,
    open_ms: (u64, u64),
    /// The low bits of each id's number.
    numbers: BTreeMap<Id, u32>,
    /// The messages of the newest ids, each run with the number of its first.
    unconfirmed: VecDeque<(u64, Span)>,
}

impl Repeats {
    pub fn resume(ids: Ids) -> Self {
        let numbers = ids.blocks().iter().flat_map(ids_in).map(|(id, number)| (id, number as u32));
        Self { numbers: numbers.collect(), ids, ..Self::default() }
    }

    /// As of the last [`seal`](Self::seal).
    pub fn ids(&self) -> &Ids {
        &self.ids
    }

    /// `None` for a new id. Otherwise its first copy, unless that is known to be confirmed.
    pub fn find(&self, id: Id) -> Option<Option<Position>> {
        let first = self.ids.first();
        let number = first + u64::from(self.numbers.get(&id)?.wrapping_sub(first as u32));
        let index = self.unconfirmed.partition_point(|&(start, _)| start <= number).checked_sub(1);
        let run = index.map(|index| self.unconfirmed[index]);
        Some(
            run.map(|(start, span)| Position {
                offset: span.start + number - start,
                ..span.first()
            }),
        )
    }

    pub fn remember(&mut self, id: Id, time_ms: u64) -> u64 {
        if self.open.len() >= BLOCK_IDS * size_of::<Id>() || time_ms >= self.open_ms.0 + BLOCK_MS {
            self.seal();
        }
        if self.open.is_empty() {
            self.open_ms = (time_ms, time_ms);
        }
        let number = self.ids.end() + (self.open.len() / size_of::<Id>()) as u64;
        self.open.extend(id.to_bytes());
        self.open_ms.1 = self.open_ms.1.max(time_ms);
        self.numbers.insert(id, number as u32);
        number
    }

    /// As [`remember`](Self::remember), for a message that may yet be lost.
    fn remember_first(&mut self, id: Id, position: Position, time_ms: u64) {
        let number = self.remember(id, time_ms);
        match self.unconfirmed.back_mut() {
            Some((_, span)) if span.past() == position => span.end += 1,
            _ => self.unconfirmed.push_back((number, position.span())),
        }
    }

    /// The id of a message that is `lost` must not keep its retry out.
    pub fn confirm(&mut self, is_final: impl Fn(Position) -> bool, lost: &PositionSet) {
        let last = |span: Span| Position { offset: span.end - 1, ..span.first() };
        while let Some((first, span)) = self.unconfirmed.pop_front_if(|it| is_final(last(it.1))) {
            for gone in lost.spans_within(span) {
                let start = (first + gone.start - span.start) as u32;
                self.numbers
                    .retain(|_, number| u64::from(number.wrapping_sub(start)) >= gone.len());
            }
        }
    }

    pub fn seal(&mut self) {
        if !self.open.is_empty() {
            let hashes = std::mem::take(&mut self.open).into_boxed_slice().into();
            self.ids.push(IdBlock { first: self.ids.end(), time_ms: self.open_ms.1, hashes });
        }
    }

    /// Forgets the ids of the messages that were published up to this time.
    #[inline]
    pub fn expire(&mut self, time_ms: u64) {
        if self.open_ms.1 <= time_ms {
            self.seal();
        }
        while self.forget_oldest(|block| block.time_ms <= time_ms).is_some() {}
        if self.ids.forgotten_ms <= time_ms {
            self.ids.forgotten_ms = 0;
        }
    }

    /// Forgets the oldest ids until the rest fit, and gives how many that was.
    pub fn shrink(&mut self, size_bytes: u64) -> u64 {
        let first = self.ids.first();
        while self.ids.memory_bytes() > size_bytes
            && let Some(time_ms) = self.forget_oldest(|_| true)
        {
            self.ids.forgotten_ms = self.ids.forgotten_ms.max(time_ms);
        }
        self.ids.first() - first
    }

    fn forget_oldest(&mut self, may_go: impl FnOnce(&IdBlock) -> bool) -> Option<u64> {
        let block = self.ids.pop_if(may_go)?;
        for (id, number) in ids_in(&block) {
            // One that was lost may have come again since.
            if let Some(other) = self.numbers.remove(&id).filter(|&other| other != number as u32) {
                self.numbers.insert(id, other);
            }
        }
        Some(block.time_ms)
    }

    /// The earliest time for which [`expire`](Self::expire) would change anything.
    fn oldest_ms(&self) -> Option<u64> {
        let open_ms = (!self.open.is_empty()).then_some(self.open_ms.1);
        let forgotten_ms = Some(self.ids.forgotten_ms).filter(|&time_ms| time_ms > 0);
        forgotten_ms.or(self.ids.blocks().front().map(|block| block.time_ms)).or(open_ms)
    }
}

impl Queue {
    /// Gives whether the message is a repeat, and then deals with it.
    pub(super) fn drop_repeat(
        &mut self,
        id: Id,
        position: Position,
        published_ms: u64,
        cx: &mut Context<'_>,
    ) -> bool {
        let Some((repeats, window_ms)) = self.repeats.as_mut().zip(self.rules.deduplication_ms)
        else {
            return false;
        };
        // By the message's own time, since it may have waited long for a home.
        repeats.expire(published_ms.saturating_sub(window_ms));
        match repeats.find(id) {
            None => return false,
            Some(Some(first)) if cx.tables.lost.contains(first) => return false,
            Some(Some(first)) => {
                _ = self.provisional.entry(first).or_default().insert(position.span())
            }
            Some(None) => self.forget(position.span()),
        }
        cx.counters.deduplicated += 1;
        true
    }

    pub(super) fn take_id(&mut self, id: Id, position: Position, published_ms: u64) {
        self.repeats.iter_mut().for_each(|it| it.remember_first(id, position, published_ms));
    }

    /// All queues' ids share one room. When that is full, each queue is left an equal part.
    pub(super) fn bound_ids(&mut self, cx: &mut Context<'_>) {
        let Some((repeats, window_ms)) = self.repeats.as_mut().zip(self.rules.deduplication_ms)
        else {
            return;
        };
        if self.unchecked.is_empty() {
            repeats.expire(cx.now.wall_ms().saturating_sub(window_ms));
        }
        let others = cx.tables.windows.totals_without(self.id);
        let room_bytes = cx.tables.id_room_bytes(cx.config.table_bytes);
        let share_bytes = room_bytes / (others.in_use as u64 + 1);
        let own_bytes = room_bytes.saturating_sub(others.memory_bytes).max(share_bytes);
        cx.counters.forgotten_ids += repeats.shrink(own_bytes);
    }

    /// When to give back the memory of some ids, in Unix milliseconds. There is no hurry.
    pub(super) fn ids_expire_ms(&self) -> Option<u64> {
        let oldest_ms = self.repeats.as_ref()?.oldest_ms().filter(|_| self.unchecked.is_empty())?;
        Some((oldest_ms + self.rules.deduplication_ms?).next_multiple_of(1000))
    }
}
