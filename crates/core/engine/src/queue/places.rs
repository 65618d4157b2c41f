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
        self.replays.gated.spans().for_each(&mut place);
        match &self.groups {
            Groups::Sticky(sticky) => lanes.extend(sticky.parked_lanes()),
            Groups::Complete(complete) => complete.waiting().for_each(|piece| place(piece.span())),
        }
        lanes.into_iter().flat_map(|lane| lane.positions().spans()).for_each(place);
        assert_eq!(placed, self.pending, "the messages in some place are not the pending ones");
    }
}

#[cfg(test)]
mod tests {
    use topicmesh_log::Origin;
    use topicmesh_proto::v1::Member;

    use super::*;
    use crate::{
        Now, QueueDeclaration, QueueId, VhostId,
        tables::{Tables, queues::record},
    };

    const MESSAGE: Span = Span { origin: Origin(1), start: 0, end: 1 };

    /// With one message, which is pending and ready.
    fn queue() -> Queue {
        let (id, mut tables) = (QueueId(1), Tables::new("t"));
        let record =
            record(id, VhostId::ROOT, &QueueDeclaration::default(), Member::default(), None);
        tables.declare_queue(&record, 1, 0).unwrap();
        let mut queue = Queue::new(tables.queues.get(id).unwrap(), Now::default());
        queue.pending.insert(MESSAGE);
        queue.ready.lane(0).insert(MESSAGE);
        queue.check_places();
        queue
    }

    #[test]
    #[should_panic(expected = "is in two places")]
    fn a_message_that_is_sent_and_still_ready_is_found() {
        let mut queue = queue();
        queue.out.entry(0).or_default().insert(MESSAGE);
        queue.check_places();
    }

    #[test]
    #[should_panic(expected = "are not the pending ones")]
    fn a_message_in_no_place_is_found() {
        let mut queue = queue();
        queue.ready.lane(0).remove(MESSAGE);
        queue.check_places();
    }
}
