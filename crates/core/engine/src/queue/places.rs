//! The invariant that every pending message is in exactly one place.

use super::{Groups, Queue, lane::Lane};
use crate::position::{PositionSet, Span};

impl Queue {
    /// A message in no place would never be delivered, and one in two would be delivered twice.
    /// This looks at every message.
    pub fn check_places(&self) {
        let mut placed = PositionSet::default();
        let mut place = |span: Span| {
            assert_eq!(placed.insert(span), span.len(), "{span:?} is in two places");
        };
        self.set_aside().flat_map(PositionSet::spans).for_each(&mut place);
        if self.is_disordered {
            // The other places are about to be worked out again, from these.
            return assert_eq!(
                placed.without(&self.pending),
                PositionSet::default(),
                "not pending"
            );
        }
        let mut lanes: Vec<&Lane> = self.ready.lanes().iter().chain([&self.unsorted]).collect();
        match &self.groups {
            Groups::Sticky(sticky) => lanes.extend(sticky.parked_lanes()),
            Groups::Complete(complete) => complete.waiting().for_each(|piece| place(piece.span())),
        }
        lanes.into_iter().flat_map(|lane| lane.positions().spans()).for_each(place);
        assert_eq!(placed, self.pending, "the messages in some place are not the pending ones");
    }
}
