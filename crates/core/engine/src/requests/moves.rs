//! Moving messages from one queue to another.
//!
//! The request takes them as a consumer would, so no other can have them meanwhile. It then writes
//! their copies and its acks in one batch. What it has taken and not moved goes back with its
//! consumer.

use topicmesh_proto::{
    peer::{Answer, Count, Take, ask},
    records::control::Kind,
};

use super::{
    attempt::{Attempt, Outcome, Step},
    consuming::{own_consumer, wait_for},
    dead_letters::ROOM_PATIENCE_MS,
    wait::{Goal, Wait},
};
use crate::{
    Admission, ConsumeOptions, ConsumerId, Message, Position, QueueId, Refusal, RefusalKind, Reply,
    Run, admission,
    ask::PATIENCE_MS,
    consumer::{Consumer, RunLimits, State},
    position::PositionSet,
    record::flags,
    room::{Bulk, Room},
    rules::GroupMode,
    tables::dead_letters::selection,
};

const MOVE_BYTES: usize = 8 << 20;

pub(super) fn move_messages(
    name: &str,
    ids: &[Position],
    to: &str,
    cx: &mut Attempt<'_>,
) -> Outcome {
    let (queue, target) = check(name, to, cx)?;
    if cx.notes.room.is_none_or(|(measured, _)| measured != target) {
        let rules = cx.base.queue(target).expect("found above").rules.clone();
        let counts = match cx.answer_of(target) {
            None if rules.max_length.or(rules.max_bytes).is_some() => {
                return cx.ask_home(target, ask::Kind::Count(Count::default()));
            }
            counts => counts.unwrap_or_default(),
        };
        cx.notes.room = Some((target, Room::of(&rules, &counts)));
    }
    let earlier = cx.notes.consumer;
    let id = own_consumer(queue, ConsumeOptions::default(), State::Getter, cx);
    if earlier != Some(id) {
        cx.notes.taken.clear();
    }
    take_runs(id, cx);
    if !cx.notes.taken.is_empty() {
        return write(id, target, to, cx);
    } else if cx.notes.is_full {
        return Err(RefusalKind::PreconditionFailed.because(format!(
            "queue '{to}' in {} has no room under its length limit, so the rest stay; \
             consume from it and try again, or move them to a larger queue",
            cx.vhost
        )));
    } else if cx.consumers.get(id).is_some_and(Consumer::has_mail) && !cx.has_waited(PATIENCE_MS) {
        cx.consumers.stall(id);
        return Ok(Step::RetryAfter(wait_for(id, Goal::Woken, PATIENCE_MS, cx)));
    }
    match cx.answer_of(queue) {
        Some(Answer { refused: true, .. }) => Ok(Step::Reply(Reply::Count(0))),
        _ => {
            let positions: PositionSet = ids.iter().map(|id| id.span()).collect();
            let spans = positions.spans().map(Into::into).collect();
            cx.ask_home(queue, ask::Kind::Take(Take { consumer: id.0, spans }))
        }
    }
}

/// Gives the two queues.
fn check(name: &str, to: &str, cx: &Attempt<'_>) -> Result<(QueueId, QueueId), Refusal> {
    let (queue, target) = (cx.usable_queue(name)?, cx.usable_queue(to)?);
    let why = if queue.id == target.id {
        "is where the messages are; name another to move them to"
    } else if queue.rules.group_mode == GroupMode::Complete {
        "keeps groups whole, so single messages cannot be moved from it; consume them"
    } else {
        return Ok((queue.id, target.id));
    };
    Err(RefusalKind::PreconditionFailed.because(format!("queue '{name}' in {} {why}", cx.vhost)))
}

fn size_bytes(runs: &[Run]) -> usize {
    runs.iter().flat_map(Run::sizes).sum()
}

/// Takes what the home has sent, as far as one batch and the other queue have room for it.
fn take_runs(id: ConsumerId, cx: &mut Attempt<'_>) {
    let (notes, most_bytes) = (&mut *cx.notes, cx.base.config.move_bytes(MOVE_BYTES));
    let mut taken_bytes = size_bytes(&notes.taken);
    while taken_bytes < most_bytes
        && !notes.is_full
        && let Some(run) = cx.consumers.next_run(id, RunLimits::ONE, &mut cx.base.read_only())
    {
        let (_, room) = notes.room.as_mut().expect("it is measured first");
        match room.less(run.messages().fold(Bulk::default(), |bulk, message| bulk.with(&message))) {
            Some(left) => {
                (*room, taken_bytes) = (left, taken_bytes + run.sizes().sum::<usize>());
                notes.taken.push(run);
            }
            None => notes.is_full = true,
        }
    }
}

fn write(id: ConsumerId, target: QueueId, to: &str, cx: &mut Attempt<'_>) -> Outcome {
    if !cx.base.cluster.membership().can_confirm() {
        return Ok(Step::RetryAfter(Wait::Copies));
    }
    match admission::of_move(size_bytes(&cx.notes.taken), cx.base) {
        Admission::Now => {}
        Admission::Blocked(why) if cx.has_waited(ROOM_PATIENCE_MS) => {
            return Err(RefusalKind::Unavailable.because(why.to_string()));
        }
        _ => return Ok(cx.await_news()),
    }
    let (mut draft, mut moved, mut source) = (cx.base.store.draft(), PositionSet::default(), None);
    for run in std::mem::take(&mut cx.notes.taken) {
        let Some((queue, spans)) = cx.consumers.commit_ack(id, run.claim, &mut cx.base.outbox)
        else {
            continue;
        };
        spans.for_each(|span| _ = moved.insert(span));
        source = Some(queue);
        for message in run.messages() {
            // Back in the queue where it died, it has the exchange and key that it came there with.
            let death = cx
                .base
                .store
                .reads()
                .dialect
                .last_death(&message)
                .filter(|death| death.queue == to);
            let published_to = death.and_then(|death| death.published_to);
            let own = (message.exchange, message.routing_key);
            let (exchange, routing_key) =
                published_to.as_ref().map_or(own, |(exchange, key)| (exchange, key));
            draft.push_message(&Message {
                exchange,
                routing_key,
                target: Some(target),
                last_value: None,
                delay: None,
                hops: 0,
                ..message
            });
        }
    }
    source.inspect(|&queue| {
        draft.push_control(
            flags::SIGNIFICANT | flags::AWAITED,
            Kind::Settled(selection(queue, &moved)),
        )
    });
    cx.base.store.write(draft);
    Ok(Step::ReplyAfter(Wait::stored(cx.base), Reply::Count(moved.len())))
}
