//! Doing what the resources that somebody applied ask for: a queue, and its bindings.

use std::collections::BTreeSet;

use topicmesh_proto::{
    records::{Applied, control::Kind},
    v1::Subscription,
};

use super::listing::{Listed, Listing};
use crate::{
    QueueId, Refusal, RefusalKind, Vhost,
    base::Base,
    desired_queue,
    router::Node,
    rules::Rules,
    tables::queues::record,
    topology::{
        bindings::{self, To},
        choose_home, exchanges, queues, removals, vhosts,
    },
};

/// False for a resource that only mirrors a queue.
pub(super) fn asks_for_something(listed: &Subscription) -> bool {
    !listed.applied.is_empty() || !listed.bindings.is_empty()
}

/// Follows a listed queue, and notes what cannot be done.
pub(super) fn follow_listed(id: QueueId, listing: &mut Listing, base: &mut Base) {
    let Some(Listed { subscription, followed_at }) = listing.queues.get_mut(&id).map(Box::as_mut)
    else {
        return;
    };
    let (before, result) = (base.tables().topology, follow(subscription, base));
    let after = base.tables().topology;
    followed_at.take_if(|_| before != after);
    followed_at.get_or_insert(after);
    match result {
        Ok(()) => listing.problems.remove(&id),
        Err(refusal) => listing.problems.insert(id, refusal.text),
    };
}

fn follow(listed: &Subscription, base: &mut Base) -> Result<(), Refusal> {
    let queues = &base.tables().queues;
    let entry = match queues.get(QueueId(listed.id)) {
        Some(entry) if entry.resources.is_empty() && entry.wanted.is_empty() => {
            Some(entry).filter(|_| asks_for_something(listed))
        }
        Some(entry) => Some(entry),
        // A mirror creates no queue, and neither does the resource of one that was just deleted.
        None if listed.applied.is_empty() || queues.released.contains(&QueueId(listed.id)) => None,
        None => match queues.named(vhost(listed, base)?.id, &listed.name) {
            Some(entry) if entry.owner.is_some() => return Err(locked(&listed.name)),
            Some(entry) => Some(entry),
            // A queue that was made from it would keep the wrong arguments for good.
            None if listed.partial => None,
            None => create(listed, base).map(|id| base.queue(id))?,
        },
    };
    let Some(entry) = entry else { return Ok(()) };
    let same = match listed.partial {
        true => Ok(()),
        false => {
            queues::check_same_queue(&entry.declaration, &desired_queue(listed), &entry.vhost.name)
        }
    };
    let mut bindings = listed.bindings.clone();
    let kept = entry.wanted.iter().filter(|it| listed.partial && !listed.bindings.contains(it));
    bindings.extend(kept.cloned());
    let (id, resources) = (entry.id, listed.applied.clone());
    if (&entry.resources, &entry.wanted) != (&resources, &bindings) {
        base.store.write_topology([Kind::Applied(Applied { queue: id.0, resources, bindings })]);
    }
    manage_bindings(id, listed.partial, base).and(same)
}

fn vhost<'a>(listed: &Subscription, base: &'a Base) -> Result<&'a Vhost, Refusal> {
    vhosts::named(Vhost::from_listed(&listed.virtual_host), base.tables())
}

fn create(listed: &Subscription, base: &mut Base) -> Result<QueueId, Refusal> {
    let (id, declaration) = (QueueId(listed.id), desired_queue(listed));
    let vhost = vhost(listed, base)?;
    Rules::check(&declaration, &vhost.name)?;
    queues::check_room(&declaration, vhost, base)?;
    let queue = record(id, vhost.id, &declaration, choose_home(id, base), None);
    base.store.write_topology([Kind::Queue(queue)]);
    Ok(id)
}

fn locked(name: &str) -> Refusal {
    RefusalKind::Locked.because(format!(
        "a connection has an exclusive queue called '{name}'; close it, or name another queue"
    ))
}

/// Makes the bindings that the resources ask for. Unless that `is_partial`, it removes those that they
/// no longer do.
fn manage_bindings(id: QueueId, is_partial: bool, base: &mut Base) -> Result<(), Refusal> {
    let tables = base.tables();
    let (mut kept, mut records, mut result) = (BTreeSet::new(), Vec::new(), Ok(()));
    let Some(entry) = base.queue(id) else { return Ok(()) };
    for wanted in &entry.wanted {
        let source = exchanges::check_not_default(&wanted.exchange)
            .and_then(|()| exchanges::named(&entry.vhost, &wanted.exchange, tables));
        result = result.and(source.and_then(|source| {
            let bind = bindings::managed(source, To::Queue(entry), wanted, base);
            let equal = tables.router.equal_to(&bind);
            if equal.is_empty() {
                bindings::check_new(&bind, base)?;
                records.push(Kind::Bind(bind));
            }
            kept.extend(equal);
            Ok(())
        }));
    }
    let bound = tables.router.bound_into(Node::Queue(id));
    let unwanted = bound.filter(|(edge, bind)| bind.managed && !kept.contains(edge) && !is_partial);
    let unwanted = unwanted.map(|(edge, _)| edge).collect();
    base.store.write_topology(records);
    removals::unbind(unwanted, base);
    result
}
