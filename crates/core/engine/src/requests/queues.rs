//! Declaring, inspecting and purging queues.

use std::mem;

use topicmesh_proto::peer::{Count, Purge, ask};

use super::{
    attempt::{Attempt, Outcome, Step},
    owners::locked,
    wait::Wait,
};
use crate::{
    QueueDeclaration, QueueId, RefusalKind, Reply, policy::Policy, request::REPLY_QUEUE_PREFIX,
    tables::queues::subscription, topology::queues,
};

/// How long a declare waits for a home before it answers with the last checkpoint's counts.
const COUNT_PATIENCE_MS: u64 = 2000;

const EMPTY: Reply = Reply::Queue { messages: 0, consumers: 0 };

pub(super) fn declare(
    declaration: &QueueDeclaration,
    random: &mut fastrand::Rng,
    cx: &mut Attempt<'_>,
) -> Outcome {
    Policy::check(declaration)?;
    let Some(entry) = cx.base.tables().queues.named(&declaration.name) else {
        return create(declaration, random, cx);
    };
    let (id, is_exclusive) = (entry.id, entry.owner.is_some());
    if is_exclusive && cx.base.home_of(id).is_none() {
        // Its shard is gone, and this is most likely its client, coming back.
        cx.topology.delete_queue(id, cx.base);
        return declare(declaration, random, cx);
    }
    if is_exclusive != declaration.exclusive || cx.owners.check(entry, cx.notes.client).is_err() {
        // Two shards gave out the name at once, and the other was first.
        if let Some(rival) = cx.notes.created.filter(|_| declaration.exclusive) {
            cx.topology.delete_queue(rival, cx.base);
        }
        return Err(locked(&declaration.name));
    }
    queues::check_same(&entry.declaration, declaration)?;
    match cx.notes.created == Some(id) {
        true if !is_exclusive => Ok(Step::ReplyAfter(Wait::stored(cx.base), EMPTY)),
        // The peers have seen it. Now to see whether one of them gave out the name too.
        true if cx.notes.attempts == 2 => {
            Ok(Step::RetryAfter(Wait::Barrier(cx.base.cluster.peers_mut().barrier())))
        }
        true => Ok(Step::Reply(EMPTY)),
        false if is_exclusive || cx.base.is_durable(entry.position) => count(id, true, cx),
        false => Ok(Step::RetryAfter(Wait::Durable(entry.position))),
    }
}

pub(super) fn inspect(name: &str, cx: &mut Attempt<'_>) -> Outcome {
    // Whoever was asked to reply may check that the caller is still there.
    let entry = match name.starts_with(REPLY_QUEUE_PREFIX) {
        true => queues::named(name, cx.base)?,
        false => cx.usable_queue(name)?,
    };
    count(entry.id, false, cx)
}

pub(super) fn purge(name: &str, cx: &mut Attempt<'_>) -> Outcome {
    let id = cx.usable_queue(name)?.id;
    match cx.answer_of(id) {
        Some(answer) => Ok(Step::Reply(Reply::Count(answer.messages))),
        None => cx.ask_home(id, ask::Kind::Purge(Purge {})),
    }
}

fn create(
    declaration: &QueueDeclaration,
    random: &mut fastrand::Rng,
    cx: &mut Attempt<'_>,
) -> Outcome {
    let base = &mut *cx.base;
    if base.tables().queues.len() >= base.config.max_queues {
        return Err(RefusalKind::PreconditionFailed.because(format!(
            "cannot declare queue '{}': queue limit in vhost '/' ({}) is reached; delete some, or raise limits.maxQueues",
            declaration.name, base.config.max_queues
        )));
    }
    let unused = cx.notes.created.filter(|&id| !base.tables().is_deleted(id));
    let id = *cx.notes.created.insert(unused.unwrap_or_else(|| QueueId(random.u64(1..))));
    let subscription = subscription(id, declaration, base.cluster.me(), 1);
    if !declaration.exclusive {
        base.cluster.registry_mut().create(subscription, None, base.now, &mut base.outbox);
        return Ok(cx.await_news());
    }
    cx.owners.insert(id, cx.notes.client);
    queues::write(subscription, Some(base.store.origin()), &mut base.store);
    // It ends with this process, so the peers need to see it but not to store it.
    let wait = Wait::spread(false, base);
    Ok(match declaration.has_made_up_name() {
        true => Step::ReplyAfter(wait, EMPTY),
        false => Step::RetryAfter(wait),
    })
}

/// Counts a queue's messages and consumers, which is a use of it. A declare that is not passive
/// also `revives` it.
fn count(id: QueueId, revive: bool, cx: &mut Attempt<'_>) -> Outcome {
    let is_homeless = cx.base.home_of(id).is_none();
    let policy = cx.base.queue(id).map(|entry| &entry.policy);
    let matters = policy.is_some_and(|it| it.expires_ms.is_some() || revive && it.auto_delete);
    if is_homeless && matters && !mem::replace(&mut cx.notes.has_written, true) {
        cx.base.store.write_declared(id, !revive);
        return Ok(Step::RetryAfter(Wait::synced(cx.base)));
    }
    let (messages, consumers) = match cx.answer_of(id) {
        Some(answer) => (answer.messages, answer.consumers),
        None if is_homeless && cx.has_waited(COUNT_PATIENCE_MS) => {
            queues::saved_counts(id, cx.base)
        }
        None => {
            let count = Count { renew: true, revive, ..Count::default() };
            return cx.ask_home(id, ask::Kind::Count(count));
        }
    };
    Ok(Step::Reply(Reply::Queue { messages, consumers }))
}
