//! Committing a transaction.

use std::collections::BTreeMap;

use topicmesh_proto::records::control::Kind;

use super::requests::{Step, Wait};
use crate::{
    Message, Outcome, Position, QueueId, Reply, Transaction, consumer::Settles,
    position::PositionSet, record::flags, shard::Shard, tables::dead_letters::selection,
};

impl Shard {
    /// The acks go in the batch with the publishes, and the homes learn of them from the log.
    pub(crate) fn commit(&mut self, transaction: &Transaction) -> Step {
        let mut acked = BTreeMap::<QueueId, PositionSet>::new();
        for &(id, claim, outcome) in &transaction.settlements {
            let Some((consumer, told)) = self.consumers.touch(id) else { continue };
            let mut acks = Settles::default();
            consumer.settle(
                claim,
                outcome.into(),
                if outcome == Outcome::Ack { &mut acks } else { told },
            );
            for span in acks.0.into_iter().filter_map(|ack| ack.span) {
                acked.entry(consumer.queue).or_default().insert(span.into());
            }
            self.settled(id, claim, outcome);
        }
        self.seal();
        let first = Position { origin: self.origin, offset: self.journal.next_offset() };
        transaction
            .messages
            .iter()
            .filter_map(|record| Message::decode(record))
            .for_each(|message| self.push_published(&message));
        for (queue, positions) in &acked {
            self.journal
                .push_control(flags::SIGNIFICANT, Kind::Settled(selection(*queue, positions)));
        }
        if self.journal.next_offset() == first.offset {
            return Step::Reply(Reply::Done);
        }
        self.seal();
        Step::ReplyAfter(Wait::Durable(first), Reply::Done)
    }
}
