//! Queues and bindings that somebody applied in a resource, which belong to that resource and not
//! to the clients that use them. The log says which they are, so that a shard also knows it while
//! the subscription service is down.

use topicmesh_proto::v1::DesiredBinding;

use super::Listing;
use crate::{
    Binding, Destination, Refusal, RefusalKind, Request, Vhost,
    router::Node,
    tables::{QueueEntry, Tables},
    value,
};

/// Refuses a request that would undo what somebody applied.
pub(crate) fn guard_applied(
    vhost: &Vhost,
    request: &Request,
    listing: &Listing,
    tables: &Tables,
) -> Result<(), Refusal> {
    match request {
        Request::DeleteQueue { name, .. } => check_deletable(vhost, name, listing, tables),
        Request::Unbind(binding) => check_unbindable(vhost, binding, listing, tables),
        _ => Ok(()),
    }
}

fn check_deletable(
    vhost: &Vhost,
    queue: &str,
    listing: &Listing,
    tables: &Tables,
) -> Result<(), Refusal> {
    let Some((_, resources)) = applied_queue(vhost, queue, listing, tables) else { return Ok(()) };
    Err(RefusalKind::AccessRefused.because(format!(
        "queue '{queue}' in {vhost} belongs to DurableSubscription {resources}; \
         deleting it takes the admin right on the queue"
    )))
}

/// Refuses if a resource asks for the binding. The leader would make it again, but the
/// queue would miss what was published in between.
fn check_unbindable(
    vhost: &Vhost,
    binding: &Binding,
    listing: &Listing,
    tables: &Tables,
) -> Result<(), Refusal> {
    let given = DesiredBinding {
        exchange: binding.source.clone(),
        routing_key: binding.key.clone(),
        arguments: value::table_to_proto(&binding.arguments),
    };
    let queue = match &binding.destination {
        Destination::Queue(queue) => queue,
        Destination::Exchange(name) => {
            return check_not_in_spec(vhost, name, &given, listing, tables);
        }
    };
    let Some((entry, resources)) = applied_queue(vhost, queue, listing, tables) else {
        return Ok(());
    };
    let listed = listing.get(entry.id).map(|listed| &listed.bindings);
    if !listed.into_iter().chain([&entry.wanted]).any(|wanted| wanted.contains(&given)) {
        return Ok(());
    }
    Err(RefusalKind::AccessRefused.because(format!(
        "this binding of queue '{queue}' in {vhost} belongs to DurableSubscription \
         {resources}; remove it there"
    )))
}

/// For a binding that leads to an exchange. One that a client had made first is known only to the
/// listing.
fn check_not_in_spec(
    vhost: &Vhost,
    name: &str,
    given: &DesiredBinding,
    listing: &Listing,
    tables: &Tables,
) -> Result<(), Refusal> {
    let mut listed = listing.definitions.iter().flat_map(|it| &it.exchanges);
    let mut bound =
        tables.router.edges_into(Node::Exchange(vhost.id, name.into()), Some(&given.exchange));
    let is_in_spec = listed.any(|it| {
        it.name == name
            && Vhost::from_listed(&it.virtual_host) == &*vhost.name
            && it.bindings.contains(given)
    }) || bound.any(|(id, edge)| {
        edge.bind.managed
            && (&edge.bind.key, &edge.bind.arguments) == (&given.routing_key, &given.arguments)
            && tables.router.end_of(id).is_none()
    });
    if !is_in_spec {
        return Ok(());
    }
    Err(RefusalKind::AccessRefused.because(format!(
        "this binding of exchange '{name}' in {vhost} belongs to spec.exchanges; remove it there"
    )))
}

/// The queue with the names of its resources, if it has any. The listing is ahead of the log
/// when one has just been applied.
fn applied_queue<'a>(
    vhost: &Vhost,
    name: &str,
    listing: &Listing,
    tables: &'a Tables,
) -> Option<(&'a QueueEntry, String)> {
    let entry = tables.queues.named(vhost.id, name)?;
    let listed = listing.get(entry.id).map(|listed| &listed.applied);
    let resources = listed.into_iter().chain([&entry.resources]).find(|all| !all.is_empty())?;
    Some((entry, resources.join(", ")))
}
