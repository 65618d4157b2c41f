//! Batches of one origin that wait for their turn to be appended.

use std::{collections::VecDeque, sync::Arc};

use topicmesh_log::Batch;

use crate::{
    Position,
    record::{flags, preface},
    store::Store,
};

#[derive(Default)]
pub(super) struct Line {
    /// Each with how far other origins must have come first.
    batches: VecDeque<(Arc<Batch>, Vec<Position>)>,
    size_bytes: usize,
}

impl Line {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Whether its first batch is the one that follows this offset.
    pub fn starts_at(&self, offset: u64) -> bool {
        self.batches.front().is_some_and(|(batch, _)| batch.header().first == offset)
    }

    /// A link that starts again repeats itself, so a batch may be here already.
    pub fn push(&mut self, batch: Arc<Batch>) {
        if self.batches.back().is_none_or(|(last, _)| last.header().end <= batch.header().first) {
            let after = preface(&batch).after.into_iter().map(Into::into).collect();
            self.size_bytes += batch.bytes().len();
            self.batches.push_back((batch, after));
        }
    }

    /// How far an origin must have come before the first batch can be appended, if one has not.
    pub fn awaits(&self, store: &Store) -> Option<Position> {
        let (batch, after) = self.batches.front()?;
        let own = Position { origin: batch.header().origin, offset: batch.header().first };
        after.iter().copied().chain([own]).find(|end| end.offset > store.log().end(end.origin))
    }

    /// Appends as many as it can, and gives how many.
    pub fn admit(&mut self, store: &mut Store) -> usize {
        let mut count = 0;
        while let Some((batch, _)) = self.batches.front().filter(|_| self.awaits(store).is_none()) {
            let (header, size_bytes) = (*batch.header(), batch.bytes().len());
            if header.first == store.log().end(header.origin) && store.log().wants(&header) {
                if !store.has_room_for(batch) {
                    break;
                }
                // What has been published here was checked against the topology as it was.
                if header.flags & flags::AWAITED != 0 {
                    store.seal();
                }
                store.append(batch.clone());
                count += 1;
            }
            self.size_bytes -= size_bytes;
            self.batches.pop_front();
        }
        count
    }
}
