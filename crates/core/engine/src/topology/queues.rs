//! Finding a queue, whether another may be declared, and what keeps it from going.

use std::borrow::Cow;

use super::equivalence::check_equivalent;
use crate::tables::queues::cost;
use crate::{
    QueueDeclaration, QueueId, Refusal, RefusalKind, Value, Vhost, WhenFull,
    base::Base,
    rules::Rules,
    rules::{KNOWN_ARGUMENTS, comparable},
    tables::QueueEntry,
};

/// For a queue that does not exist yet.
pub(crate) fn check_room(
    queue: &QueueDeclaration,
    vhost: &Vhost,
    base: &Base,
) -> Result<(), Refusal> {
    let name = &queue.name;
    if base.config.last_value.is_none()
        && Rules::read(&queue.arguments).is_ok_and(|it| it.conflates)
    {
        return Err(RefusalKind::PreconditionFailed.because(format!("invalid arg 'x-conflate' for queue '{name}' in {vhost}: the address keeps no last values, \
             so messages have no key; set spec.lastValue, as in {{keyFrom: RoutingKey}}")));
    }
    match base.config.max_queues {
        limit if base.tables().queues.len() < limit => {
            super::memory::check(cost(queue), || format!("declare queue '{name}'"), base)
        }
        limit => Err(RefusalKind::PreconditionFailed.because(format!(
            "cannot declare queue '{name}': queue limit in {vhost} ({limit}) is reached; delete \
             some, or raise limits.maxQueues"
        ))),
    }
}

/// An exclusive queue whose shard is out of reach counts as gone.
pub(crate) fn named<'a>(
    vhost: &Vhost,
    name: &str,
    base: &'a Base,
) -> Result<&'a QueueEntry, Refusal> {
    let is_alive =
        |entry: &&QueueEntry| entry.owner.is_none() || base.cluster.home_of(entry).is_some();
    let entry = base.tables().queues.named(vhost.id, name).filter(is_alive);
    entry.ok_or_else(|| RefusalKind::NotFound.because(format!("no queue '{name}' in {vhost}")))
}

pub(crate) fn is_exclusive(id: QueueId, base: &Base) -> bool {
    base.queue(id).is_some_and(|entry| entry.owner.is_some())
}

/// A queue's unsettled messages that are due, and its consumers, as of its last checkpoint.
pub(crate) fn saved_counts(id: QueueId, base: &Base) -> (u64, u32) {
    base.tables().checkpoints.get(id).map_or((0, 0), |saved| {
        (
            saved.pending.len() - saved.marks.delayed.len(),
            base.home_of(id).map_or(0, |_| saved.state.consumers),
        )
    })
}

/// The dead letters for which `if-empty` is refused. A queue that is meant to go with its consumer
/// may take along those that it would take along then: clients that reject a message to discard it
/// also tidy up with `if-empty`.
pub(crate) fn rows_against_deletion(id: QueueId, base: &Base) -> u64 {
    let is_temporary =
        base.queue(id).is_some_and(|entry| entry.owner.is_some() || entry.rules.auto_delete);
    match is_temporary && !has_lasting_dead_letters(id, base) {
        true => 0,
        false => base.tables().dead_letters.count(id),
    }
}

/// Whether the queue has rows that `deadLetters.whenFull` would never drop.
pub(crate) fn has_lasting_dead_letters(id: QueueId, base: &Base) -> bool {
    let table = &base.tables().dead_letters;
    let keeps_all = base.queue(id).is_some_and(|entry| entry.rules.at_least_once);
    match base.config.dead_letters.when_full {
        WhenFull::DropRejected if !keeps_all => table.count(id) > table.count_discards(id),
        WhenFull::DropRejected | WhenFull::BlockPublishers => table.count(id) > 0,
        WhenFull::DropOldest => false,
    }
}

/// Whether a queue may be declared again like this. One that was applied matches a declare that
/// names no type, since on RabbitMQ it may have had its type from its virtual host.
pub(crate) fn check_same(entry: &QueueEntry, received: &QueueDeclaration) -> Result<(), Refusal> {
    const TYPE: &str = "x-queue-type";
    let mut current = Cow::Borrowed(&entry.declaration);
    if !entry.resources.is_empty() && !received.arguments.contains_key(TYPE) {
        current.to_mut().arguments.remove(TYPE);
    }
    check_same_queue(&current, received, &entry.vhost.name)
}

/// Whether two declares mean the same queue, in the virtual host of this name.
pub fn check_same_queue(
    current: &QueueDeclaration,
    received: &QueueDeclaration,
    vhost: &str,
) -> Result<(), Refusal> {
    let check = |name: &str, of: &dyn Fn(&QueueDeclaration) -> Option<Value>| {
        check_equivalent(name, "queue", &current.name, vhost, of(received), of(current))
    };
    if !current.exclusive {
        check("durable", &|queue| Some(Value::Boolean(queue.durable)))?;
    }
    check("auto_delete", &|queue| Some(Value::Boolean(queue.auto_delete)))?;
    KNOWN_ARGUMENTS
        .iter()
        .try_for_each(|name| check(name, &|queue| comparable(&queue.arguments, name)))
}
