//! The ids that a deduplicating queue remembers, oldest first, as its checkpoints have them.

use std::collections::VecDeque;

use topicmesh_proto::records::{self, IdBlock};
use xxhash_rust::xxh3::xxh3_128;

use crate::{Dialect, Message, Value};

/// On the queue's home an id is in the tables, in the queue, in its index and in a snapshot. Any
/// shard may become that home.
const ID_BYTES: u64 = 96;
const BLOCK_BYTES: u64 = 300;

/// A hash, wide enough that no two ids will ever share one by chance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id(u128);

impl Id {
    /// `None` for a message without one, and for the engine's own copies: a redrive or a retry by
    /// way of a dead-letter exchange is meant to come again.
    pub fn of(message: &Message<'_>, dialect: &dyn Dialect) -> Option<Self> {
        let hash = |id: Option<Value>| match id? {
            Value::Null => None,
            Value::Text(text) => (!text.is_empty()).then(|| xxh3_128(text.as_bytes())),
            Value::Opaque(bytes) => Some(xxh3_128(&bytes)),
            other => Some(xxh3_128(other.to_string().as_bytes())),
        };
        let hash = || {
            hash(dialect.header(message, "x-deduplication-header"))
                .or_else(|| hash(dialect.message_id(message)))
        };
        message.is_original().then(hash)?.map(Self)
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_le_bytes()
    }
}

/// Each id of a block, with its number.
pub(crate) fn ids_in(block: &IdBlock) -> impl Iterator<Item = (Id, u64)> {
    block.hashes.as_chunks().0.iter().map(|&hash| Id(u128::from_le_bytes(hash))).zip(block.first..)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ids {
    blocks: VecDeque<IdBlock>,
    /// The number of the oldest, and that of the next.
    first: u64,
    end: u64,
    /// Ids up to this time were forgotten before their window ended. Otherwise 0.
    pub forgotten_ms: u64,
}

impl Ids {
    pub fn first(&self) -> u64 {
        self.first
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn blocks(&self) -> &VecDeque<IdBlock> {
        &self.blocks
    }

    pub fn memory_bytes(&self) -> u64 {
        (self.end - self.first) * ID_BYTES + self.blocks.len() as u64 * BLOCK_BYTES
    }

    pub fn push(&mut self, block: IdBlock) {
        self.end = block.first + (block.hashes.len() / size_of::<Id>()) as u64;
        self.first = self.blocks.front().unwrap_or(&block).first;
        self.blocks.push_back(block);
    }

    pub fn pop_if(&mut self, may_go: impl FnOnce(&IdBlock) -> bool) -> Option<IdBlock> {
        let block = self.blocks.pop_front_if(|block| may_go(block))?;
        self.first = self.blocks.front().map_or(self.end, |next| next.first);
        Some(block)
    }

    /// What makes `earlier` like these, unless it is already.
    pub fn news_to(&self, earlier: &Self) -> Option<Box<records::Ids>> {
        let Self { first, end, forgotten_ms, .. } = *self;
        let known = self.blocks.partition_point(|block| block.first < earlier.end);
        let blocks = self.blocks.range(known..).cloned().collect();
        ((first, end, forgotten_ms) != (earlier.first, earlier.end, earlier.forgotten_ms))
            .then(|| Box::new(records::Ids { first, blocks, forgotten_ms }))
    }

    pub fn apply(&mut self, records::Ids { first, blocks, forgotten_ms }: records::Ids) {
        while self.pop_if(|block| block.first < first).is_some() {}
        if self.blocks.is_empty() {
            (self.first, self.end) = (first, first);
        }
        let known = self.end;
        blocks.into_iter().filter(|block| block.first >= known).for_each(|block| self.push(block));
        self.forgotten_ms = forgotten_ms;
    }
}
