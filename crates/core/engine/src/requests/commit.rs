//! Committing a transaction.

use std::collections::BTreeMap;

use topicmesh_proto::{
    peer::{Answer, Count, ask},
    records::control::Kind,
};

use super::{
    attempt::{self, Attempt, Share, Step},
    wait::Wait,
};
use crate::{Admission, admission};
use crate::{
    Message, Outcome, QueueId, Refusal, RefusalKind, Reply, Transaction,
    base::Base,
    consumer::Consumer,
    delivery::Settlement,
    position::PositionSet,
    publishers,
    record::flags,
    room::{Bulk, Room},
    store::Store,
    tables::dead_letters::selection,
};

/// A commit cannot be refused in part, so each queue that refuses publishes when it is full is
/// asked first, one in each attempt. A home that is out of reach holds up no commit.
pub(super) fn commit(transaction: &Transaction, cx: &mut Attempt<'_>) -> attempt::Outcome {
    let size_bytes: usize = transaction.messages.iter().map(|record| record.len()).sum();
    if transaction.messages.len() > 1 && size_bytes as u64 > cx.base.config.largest_write_bytes() {
        return Err(RefusalKind::PreconditionFailed.because(format!("the transaction has {size_bytes} bytes, which is more than a quarter of storage.size; commit sooner")));
    }
    if cx.is_first() && cx.base.tables().queues.any_refuses() {
        cx.notes.limited = limited_queues(transaction, &mut cx.base.store);
    }
    let asked = (cx.notes.attempts as usize - 1).min(cx.notes.limited.len());
    if let Some(&(queue, share)) = cx.notes.limited[..asked].last()
        && let Some(counts) = cx.answer_of(queue)
    {
        check_length(queue, share, &counts, cx.base)?;
    }
    if let Some(&(queue, _)) = cx.notes.limited.get(asked) {
        let count = ask::Kind::Count(Count::default());
        let wait = cx.base.home_of(queue).map(|home| cx.ask(queue, home, count));
        return Ok(Step::RetryAfter(wait.unwrap_or(Wait::Nothing)));
    }
    if admission::of_publish(size_bytes, cx.base) != Admission::Now {
        return Ok(cx.await_news());
    }
    // The acks of a group that was lost would not count, and its result would be made twice.
    let is_interrupted = |id| cx.consumers.get(id).is_some_and(Consumer::is_interrupted);
    match transaction.settlements.iter().any(|&(id, ..)| is_interrupted(id)) {
        true => Err(Refusal::interrupted()),
        false => Ok(write(transaction, cx)),
    }
}

fn messages(transaction: &Transaction) -> impl Iterator<Item = Message<'_>> {
    transaction.messages.iter().filter_map(|record| Message::decode(record))
}

fn limited_queues(transaction: &Transaction, store: &mut Store) -> Vec<(QueueId, Share)> {
    let mut shares = BTreeMap::new();
    for message in messages(transaction) {
        let new = Share { first: Bulk::default().with(&message), all: Bulk::default() };
        for &queue in store.route(&message).refusing {
            let share = shares.entry(queue).or_insert(new);
            share.all = share.all.with(&message);
        }
    }
    shares.into_iter().collect()
}

fn check_length(queue: QueueId, share: Share, counts: &Answer, base: &Base) -> Result<(), Refusal> {
    // Consumers may take messages as fast as they come, so then room for one is enough.
    let bulk = if counts.consumers > 0 { share.first } else { share.all };
    match base.queue(queue) {
        Some(entry) if Room::of(&entry.rules, counts).less(bulk).is_none() => {
            Err(RefusalKind::PreconditionFailed.because(format!(
                "queue '{}' in {} has no room under its length limit, so nothing was \
                 committed; try again later, or commit less at once",
                entry.name(),
                entry.vhost
            )))
        }
        _ => Ok(()),
    }
}

/// The acks go in the batch with the publishes, and the homes learn of them from the log. A limited
/// queue gets such a record even without acks, which tells it that this is a commit.
fn write(transaction: &Transaction, cx: &mut Attempt<'_>) -> Step {
    let Base { store, outbox, .. } = &mut *cx.base;
    let limited = cx.notes.limited.iter().map(|&(queue, _)| (queue, PositionSet::default()));
    let mut acked: BTreeMap<_, _> = limited.collect();
    for &(id, claim, outcome) in &transaction.settlements {
        if outcome != Outcome::Ack {
            cx.consumers.settle(id, claim, Settlement::Outcome(outcome), outbox);
        } else if let Some((queue, spans)) = cx.consumers.commit_ack(id, claim, outbox) {
            spans.for_each(|span| _ = acked.entry(queue).or_default().insert(span));
        }
    }
    let mut draft = store.draft();
    for message in messages(transaction) {
        // Only an exchange that was declared since the publish can find fault with the header.
        draft.push_message(&store.delay_by_header(&message, &mut Vec::new()).unwrap_or(message));
        publishers::count(&message, outbox);
    }
    for (queue, positions) in &acked {
        draft.push_control(flags::SIGNIFICANT, Kind::Settled(selection(*queue, positions)));
    }
    let wait = if draft.is_empty() {
        Wait::Nothing
    } else {
        Wait::Confirmed(draft.next_position().offset)
    };
    store.write(draft);
    Step::ReplyAfter(wait, Reply::Done)
}
