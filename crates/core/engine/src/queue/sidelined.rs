//! Messages that have left the head of the queue and still wait: for their group's consumer, or for
//! the end of a backoff. Length limits and TTLs apply to them as to the others.

use std::collections::BTreeMap;

use super::lane::{Head, Lane};
use crate::{
    Position,
    position::{PositionSet, Span},
    store::{Fetched, Reader},
};

#[derive(Debug, Default)]
pub(super) struct Sidelined {
    lane: Lane,
    /// Only for a queue that limits the size of its bodies.
    sizes: Option<Sizes>,
}

#[derive(Debug, Default)]
struct Sizes {
    unread: PositionSet,
    each: BTreeMap<Position, u64>,
    total_bytes: u64,
}

impl Sidelined {
    pub fn new(needs_sizes: bool) -> Self {
        Self { lane: Lane::default(), sizes: needs_sizes.then(Sizes::default) }
    }

    pub fn len(&self) -> u64 {
        self.lane.len()
    }

    /// As of the last [`read_sizes`](Self::read_sizes).
    pub fn size_bytes(&self) -> u64 {
        self.sizes.as_ref().map_or(0, |sizes| sizes.total_bytes)
    }

    pub fn first(&mut self, log: &mut Reader) -> Option<Position> {
        self.lane.first(log)
    }

    pub fn head(&mut self, log: &mut Reader) -> Option<Head> {
        self.lane.head(log)
    }

    pub fn insert(&mut self, span: Span) {
        self.lane.insert(span);
        self.sizes.iter_mut().for_each(|sizes| _ = sizes.unread.insert(span));
    }

    pub fn remove(&mut self, span: Span) {
        self.lane.remove(span);
        if let Some(Sizes { unread, each, total_bytes }) = &mut self.sizes {
            unread.remove(span);
            let removed = each.extract_if(span.first()..span.past(), |_, _| true);
            *total_bytes -= removed.map(|(_, size_bytes)| size_bytes).sum::<u64>();
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.sizes.is_some());
    }

    pub fn read_sizes(&mut self, log: &mut Reader) {
        let Some(sizes) = &mut self.sizes else { return };
        while let Some(position) = { sizes.unread.firsts().next() } {
            let fetched = log.fetch(position);
            if matches!(fetched, Fetched::Reading) {
                return;
            }
            sizes.unread.remove(position.span());
            if let Fetched::Here(stored) = fetched {
                let size_bytes = stored.message().body.len() as u64;
                sizes.total_bytes += size_bytes;
                sizes.total_bytes -= sizes.each.insert(position, size_bytes).unwrap_or(0);
            }
        }
    }
}
