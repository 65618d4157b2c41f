//! Queues that somebody applied as a `DurableSubscription`, which belong to that resource and not
//! to the clients that use them. The log says which they are, so that a shard also knows it while
//! the subscription service is down.

use topicmesh_proto::v1::DesiredBinding;

use super::Listing;
use crate::{
    Binding, Destination, Refusal, RefusalKind, Request,
    tables::{QueueEntry, Tables},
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

fn check_deletable(queue: &str, listing: &Listing, tables: &Tables) -> Result<(), Refusal> {
    let Some((_, resources)) = applied_queue(queue, listing, tables) else { return Ok(()) };
    Err(RefusalKind::AccessRefused.because(format!(
        "queue '{queue}' in vhost '/' belongs to DurableSubscription {resources}; \
         deleting it takes the admin right on the queue"
    )))
}

/// Refuses if a resource asks for the binding. The leader would make it again, but the
/// queue would miss what was published in between.
fn check_unbindable(binding: &Binding, listing: &Listing, tables: &Tables) -> Result<(), Refusal> {
    let Destination::Queue(queue) = &binding.destination else { return Ok(()) };
    let Some((entry, resources)) = applied_queue(queue, listing, tables) else { return Ok(()) };
    let given = DesiredBinding {
        exchange: binding.source.clone(),
        routing_key: binding.key.clone(),
        arguments: value::table_to_proto(&binding.arguments),
    };
    let listed = listing.get(entry.id).map(|listed| &listed.bindings);
    if !listed.into_iter().chain([&entry.wanted]).any(|wanted| wanted.contains(&given)) {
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
    let resources = listed.into_iter().chain([&entry.resources]).find(|all| !all.is_empty())?;
    Some((entry, resources.join(", ")))
}
