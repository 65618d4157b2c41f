use std::ops::Range;

use roaring::RoaringTreemap;

/// A set of sequence numbers in which adding the next one costs a comparison.
#[derive(Debug, Default)]
pub(super) struct Sequences {
    /// The highest members, which are consecutive.
    run: Range<u64>,
    below: RoaringTreemap,
}

impl Sequences {
    /// Returns whether the number is new.
    pub(super) fn insert(&mut self, sequence: u64) -> bool {
        if sequence < self.run.end {
            return sequence < self.run.start && self.below.insert(sequence);
        }
        if sequence > self.run.end {
            self.below.insert_range(self.run.clone());
            self.run.start = sequence;
        }
        self.run.end = sequence + 1;
        true
    }

    pub(super) fn to_bitmap(&self) -> RoaringTreemap {
        let mut all = self.below.clone();
        all.insert_range(self.run.clone());
        all
    }

    pub(super) fn subtract_from(&self, bitmap: &mut RoaringTreemap) {
        bitmap.remove_range(self.run.clone());
        *bitmap -= &self.below;
    }

    #[cfg(test)]
    pub(super) fn size_bytes(&self) -> usize {
        self.below.serialized_size()
    }
}
