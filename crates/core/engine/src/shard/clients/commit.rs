//! Committing a transaction.

use std::collections::BTreeMap;

use topicmesh_proto::{
    peer::{Answer, Count, ask},
    records::control::Kind,
};

use super::requests::{Attempt, Notes, Step, Wait};
use crate::{
    Message, Outcome, QueueId, Refusal, RefusalKind, Reply, Transaction,
    consumer::{Consumer, Settles},
    delivery::Settlement,
    position::PositionSet,
    record::flags,
    room::{Bulk, Room},
    shard::Shard,
    tables::dead_letters::selection,
};

/// What a commit has for a queue that may refuse it.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    first: Bulk,
    all: Bulk,
}

impl Shard {
    /// A commit cannot be refused in part, so each queue that refuses publishes when it is full is
    /// asked first, one in each attempt. A home that is out of reach holds up no commit.
    pub(super) fn commit(&mut self, transaction: &Transaction, notes: &mut Notes) -> Attempt {
        if notes.attempts == 1 && self.tables.queues.any_refuses() {
            notes.limited = self.limited_queues(transaction);
        }
        let asked = notes.attempts as usize - 1;
        if let Some(&(queue, share)) = notes.limited[..asked].last()
            && let Some(counts) = notes.answer_of(queue)
        {
            self.check_length(queue, share, &counts)?;
        }
        let Some(&(queue, _)) = notes.limited.get(asked) else {
            self.check_room(transaction.size_bytes())?;
            self.check_uninterrupted(transaction)?;
            return Ok(self.write_commit(transaction, &notes.limited));
        };
        let count = ask::Kind::Count(Count::default());
        let wait = self.home_of(queue).map(|home| self.ask_and_wait(queue, home, false, count));
        Ok(Step::RetryAfter(wait.unwrap_or(Wait::NextTurn)))
    }

    /// The acks of a group that was lost would not count, and its result would be made twice.
    fn check_uninterrupted(&self, transaction: &Transaction) -> Result<(), Refusal> {
        let consumers = transaction.settlements.iter().map(|(id, ..)| self.consumers.all.get(id));
        match consumers.flatten().any(Consumer::is_interrupted) {
            true => Err(Refusal::interrupted()),
            false => Ok(()),
        }
    }

    fn limited_queues(&mut self, transaction: &Transaction) -> Vec<(QueueId, Share)> {
        let mut shares = BTreeMap::new();
        for message in transaction.messages.iter().filter_map(|record| Message::decode(record)) {
            self.route_next(&message);
            let new = Share { first: Bulk::default().with(&message), all: Bulk::default() };
            for &queue in self.routes.queues.iter() {
                let share = shares.entry(queue).or_insert(new);
                share.all = share.all.with(&message);
            }
        }
        let refuses = |id| self.tables.queues.get(id).is_some_and(|entry| entry.policy.refuses());
        shares.into_iter().filter(|&(queue, _)| refuses(queue)).collect()
    }

    fn check_length(&self, queue: QueueId, share: Share, counts: &Answer) -> Result<(), Refusal> {
        // Consumers may take messages as fast as they come, so then room for one is enough.
        let bulk = if counts.consumers > 0 { share.first } else { share.all };
        match self.tables.queues.get(queue) {
            Some(entry) if Room::of(&entry.policy, counts).less(bulk).is_none() => {
                Err(RefusalKind::PreconditionFailed.because(format!(
                    "queue '{}' in vhost '/' has no room under its length limit, so nothing was \
                     committed; try again later, or commit less at once",
                    entry.name()
                )))
            }
            _ => Ok(()),
        }
    }

    /// The acks go in the batch with the publishes, and the homes learn of them from the log. A
    /// `limited` queue gets such a record even without acks, which tells it that this is a commit.
    fn write_commit(&mut self, transaction: &Transaction, limited: &[(QueueId, Share)]) -> Step {
        let mut acked: BTreeMap<_, _> =
            limited.iter().map(|&(queue, _)| (queue, PositionSet::default())).collect();
        for &(id, claim, outcome) in &transaction.settlements {
            let Some((consumer, told)) = self.consumers.touch(id) else { continue };
            let mut acks = Settles::default();
            consumer.settle(
                claim,
                Settlement::Outcome(outcome),
                if outcome == Outcome::Ack { &mut acks } else { told },
            );
            for span in acks.list.into_iter().filter_map(|ack| ack.span) {
                acked.entry(consumer.queue).or_default().insert(span.into());
            }
            self.settled(id, claim, outcome);
        }
        self.seal();
        let first = self.next_position();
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
