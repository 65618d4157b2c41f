//! Queues that somebody applied as a `DurableSubscription`, which belong to that resource and not
//! to the clients that use them. The log says which they are, so that a shard also knows it while
//! the subscription service is down.

use topicmesh_proto::v1::{DesiredBinding, Subscription};

use super::Listing;
use crate::{
    Binding, Destination, QueueId, Refusal, RefusalKind, Request,
    base::Base,
    router::Node,
    tables::{QueueEntry, Tables},
    topology::queues,
    value,
};

/// Refuses a request that would undo what somebody applied.
pub(crate) fn guard_applied(
    request: &Request,
    listing: &Listing,
    tables: &Tables,
) -> Result<(), Refusal> {
    match request {
        Request::DeleteQueue { name, .. } => check_deletable(name, listing, tables),
        Request::Unbind(binding) => check_unbindable(binding, listing, tables),
        _ => Ok(()),
    }
}

/// Copies into the log which resources the service lists as applied for a queue.
pub(super) fn record_applied(listed: &Subscription, is_old: bool, base: &mut Base) {
    let entry = base.queue(QueueId(listed.id));
    let Some(entry) = entry.filter(|entry| entry.applied != listed.applied) else { return };
    // Only the home writes changes, so that two shards with different listings do not keep
    // undoing each other. But any shard makes up for a first record that does not come: the
    // home may be away, or a release that lacks this field may have written our snapshot.
    let is_overdue = is_old && entry.applied_version == 0 && entry.applied.is_empty();
    if base.cluster.is_home_of(entry) || is_overdue {
        let (applied, applied_version) = (listed.applied.clone(), entry.applied_version + 1);
        let queue = Subscription { applied, applied_version, ..entry.subscription() };
        queues::write(queue, None, &mut base.store);
    }
}

fn check_deletable(queue: &str, listing: &Listing, tables: &Tables) -> Result<(), Refusal> {
    let Some((_, resources)) = applied_queue(queue, listing, tables) else { return Ok(()) };
    Err(RefusalKind::AccessRefused.because(format!(
        "queue '{queue}' in vhost '/' belongs to DurableSubscription {resources}; \
         deleting it takes the admin right on the queue"
    )))
}

/// Refuses if a resource asks for the binding. The queue's home would make it again, but the
/// queue would miss what was published in between.
fn check_unbindable(binding: &Binding, listing: &Listing, tables: &Tables) -> Result<(), Refusal> {
    let Destination::Queue(queue) = &binding.destination else { return Ok(()) };
    let Some((entry, resources)) = applied_queue(queue, listing, tables) else { return Ok(()) };
    let given = DesiredBinding {
        exchange: binding.source.clone(),
        routing_key: binding.key.clone(),
        arguments: value::table_to_proto(&binding.arguments),
    };
    let is_managed = tables.router.bound_into(Node::Queue(entry.id)).any(|(_, bind)| {
        bind.managed
            && (&bind.source, &bind.key, &bind.arguments)
                == (&given.exchange, &given.routing_key, &given.arguments)
    });
    // A binding that a client made before the resource asked for it is not marked as managed.
    if !is_managed && !listing.get(entry.id).is_some_and(|it| it.bindings.contains(&given)) {
        return Ok(());
    }
    Err(RefusalKind::AccessRefused.because(format!(
        "this binding of queue '{queue}' in vhost '/' belongs to DurableSubscription \
         {resources}; remove it there"
    )))
}

/// The queue with the names of its resources, if it has any. The listing is ahead of the log
/// when one has just been applied.
fn applied_queue<'a>(
    name: &str,
    listing: &Listing,
    tables: &'a Tables,
) -> Option<(&'a QueueEntry, String)> {
    let entry = tables.queues.named(name)?;
    let listed = listing.get(entry.id).map(|listed| &listed.applied);
    let resources = listed.into_iter().chain([&entry.applied]).find(|all| !all.is_empty())?;
    Some((entry, resources.join(", ")))
}
