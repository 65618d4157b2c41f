//! Declaring, inspecting and purging queues.

use std::mem;

use topicmesh_proto::{
    peer::{Count, Purge, ask, edit},
    records::{Declared, control},
};

use super::{
    attempt::{Attempt, Outcome, Step},
    owners::locked,
    wait::Wait,
};
use crate::{
    QueueDeclaration, QueueId, Reply, record::flags, request::REPLY_QUEUE_PREFIX, rules::Rules,
    tables::queues::record, topology::queues,
};

/// How long a declare waits for a home before it answers with the last checkpoint's counts.
const COUNT_PATIENCE_MS: u64 = 2000;

/// How long a declare waits for an exclusive queue to go whose shard is out of reach.
const STRANDED_PATIENCE_MS: u64 = 10_000;
const EMPTY: Reply = Reply::Queue { messages: 0, consumers: 0 };

pub(super) fn declare(declaration: &QueueDeclaration, cx: &mut Attempt<'_>) -> Outcome {
    Rules::check(declaration, &cx.vhost.name)?;
    let Some(entry) = cx.base.tables().queues.named(cx.vhost.id, &declaration.name) else {
        return create(declaration, cx);
    };
    let (id, is_exclusive) = (entry.id, entry.owner.is_some());
    let in_force = Wait::InForce { topology: entry.since, durable: !is_exclusive };
    match cx.notes.created.take() {
        Some(created) if created == id => return Ok(Step::ReplyAfter(in_force, EMPTY)),
        created => created.into_iter().for_each(|unused| cx.owners.remove(unused)),
    }
    let is_going = is_exclusive && (cx.base.home_of(id).is_none() || cx.owners.is_orphan(id));
    if is_going && !cx.has_waited(STRANDED_PATIENCE_MS) {
        // This is most likely its client, coming back.
        return Ok(cx.await_news());
    } else if is_exclusive != declaration.exclusive
        || cx.owners.check(entry, cx.notes.client).is_err()
    {
        return Err(locked(entry));
    }
    queues::check_same(entry, declaration)?;
    match in_force.is_over(cx.signals, cx.consumers, cx.base) {
        true => count(id, true, cx),
        false => Ok(Step::RetryAfter(in_force)),
    }
}

pub(super) fn inspect(name: &str, cx: &mut Attempt<'_>) -> Outcome {
    // Whoever was asked to reply may check that the caller is still there.
    let entry = match name.starts_with(REPLY_QUEUE_PREFIX) {
        true => queues::named(cx.vhost, name, cx.base)?,
        false => cx.usable_queue(name)?,
    };
    count(entry.id, false, cx)
}

pub(super) fn purge(name: &str, delayed: bool, cx: &mut Attempt<'_>) -> Outcome {
    let id = cx.usable_queue(name)?.id;
    match cx.answer_of(id) {
        Some(answer) => Ok(Step::Reply(Reply::Count(answer.messages))),
        None => cx.ask_home(id, ask::Kind::Purge(Purge { delayed })),
    }
}

fn create(declaration: &QueueDeclaration, cx: &mut Attempt<'_>) -> Outcome {
    queues::check_room(declaration, cx.vhost, cx.base)?;
    // An earlier attempt's edit may yet turn out to have been made.
    let id = *cx.notes.created.get_or_insert_with(|| QueueId(cx.base.store.random_id()));
    let owner = declaration.exclusive.then(|| cx.base.store.origin());
    if declaration.exclusive {
        cx.owners.insert(id, cx.notes.client);
    }
    let queue = record(id, cx.vhost.id, declaration, cx.base.cluster.me(), owner);
    Ok(cx.edit(edit::Kind::DeclareQueue(queue), !declaration.exclusive, EMPTY))
}

/// Counts a queue's messages and consumers, which is a use of it. A declare that is not passive
/// also `revives` it.
fn count(id: QueueId, revive: bool, cx: &mut Attempt<'_>) -> Outcome {
    let is_homeless = cx.base.home_of(id).is_none();
    let rules = cx.base.queue(id).map(|entry| &entry.rules);
    let matters = rules.is_some_and(|it| it.expires_ms.is_some() || revive && it.auto_delete);
    if is_homeless && matters && !mem::replace(&mut cx.notes.has_written, true) {
        // The home, or the next, hears of it by way of the log.
        let declared = Declared { queue: id.0, passive: !revive };
        cx.base.store.write_records(flags::SIGNIFICANT, [control::Kind::Declared(declared)]);
        return Ok(Step::RetryAfter(Wait::Committed(cx.base.store.next_position().offset)));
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
