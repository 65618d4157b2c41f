//! Acks that a home has been told of and may not have written down. They are repeated to the next
//! home, so that the loss of one does not bring back what consumers elsewhere have finished.

use topicmesh_proto::peer::Settle;

use crate::{Now, QueueId, delivery::Settlement, position::PositionSet, tables::Tables};

const PRUNE_MS: u64 = 1000;

#[derive(Default)]
pub(super) struct RecentAcks {
    acked: PositionSet,
    prune_ms: u64,
}

impl RecentAcks {
    pub fn note(&mut self, settles: &[Settle], queue: QueueId, tables: &Tables, now: Now) {
        // A conflating queue takes its values up again for each new consumer, which an old ack
        // would undo.
        if tables.queues.get(queue).is_some_and(|entry| entry.rules.conflates) {
            return;
        }
        if now.steady_ms >= self.prune_ms {
            self.prune_ms = now.steady_ms + PRUNE_MS;
            self.prune(queue, tables);
        }
        let acks = settles.iter().filter(|settle| Settlement::of(settle) == Settlement::ACK);
        acks.filter_map(|ack| ack.span).for_each(|span| _ = self.acked.insert(span.into()));
    }

    /// Those that the queue's checkpoint does not show.
    pub fn unwritten(&mut self, queue: QueueId, tables: &Tables) -> Vec<Settle> {
        self.prune(queue, tables);
        self.acked.spans().map(|span| Settlement::ACK.to_proto(span)).collect()
    }

    fn prune(&mut self, queue: QueueId, tables: &Tables) {
        let Some(saved) = tables.checkpoints.get(queue) else { return };
        let routed = self.acked.within(&saved.frontier(&tables.writers));
        self.acked.remove_all(&routed.without(&saved.pending));
    }
}
