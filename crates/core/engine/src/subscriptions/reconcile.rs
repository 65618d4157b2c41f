//! One round of comparing the service's listing with the tables, and mending what differs.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_proto::{
    records::{Bind, Unbind, control::Kind},
    v1::{DesiredBinding, Subscription},
};

use super::{
    applied::record_applied,
    listing::{Listed, Listing},
    replies::{claim, claim_here, unregister},
};
use crate::{
    Binding, Destination, QueueId, Refusal, RefusalKind,
    base::Base,
    policy::Policy,
    router::Node,
    tables::queues::declaration,
    topology::{bindings, queues},
    value,
};

/// A difference that is younger than this is most likely a change on its way.
const GRACE_MS: u64 = 2000;

/// Does this shard's part for each listed queue, and notes what it cannot.
pub(super) fn follow_all(listing: &mut Listing, base: &mut Base) {
    let problem = |(&id, listed)| Some((id, follow(listed, base).err()?.text));
    listing.problems = listing.queues.iter_mut().filter_map(problem).collect();
}

/// Tells the service again of this shard's queues that it has not listed for a while, and of those
/// that are `inherited`. Gives all that are unlisted, and since when.
pub(super) fn register_unlisted(
    listing: &Listing,
    before: &BTreeMap<QueueId, u64>,
    inherited: &BTreeSet<QueueId>,
    base: &mut Base,
) -> BTreeMap<QueueId, u64> {
    let unlisted = base.tables().queues.iter().filter(|entry| {
        entry.owner.is_none() && base.cluster.is_home_of(entry) && listing.get(entry.id).is_none()
    });
    let mut after = BTreeMap::new();
    for subscription in unlisted.map(|entry| entry.subscription()).collect::<Vec<_>>() {
        let id = QueueId(subscription.id);
        let mut since_ms = before.get(&id).copied().unwrap_or(base.now.steady_ms);
        if since_ms + GRACE_MS <= base.now.steady_ms {
            tracing::warn!(
                queue = subscription.name,
                "the subscription service does not know this queue; registering it again"
            );
            since_ms = base.now.steady_ms;
            claim(subscription, base);
        } else if inherited.contains(&id) {
            claim(subscription, base);
        }
        after.insert(id, since_ms);
    }
    after
}

fn follow(listed: &mut Listed, base: &mut Base) -> Result<(), Refusal> {
    let (wanted, id) = (&listed.subscription, QueueId(listed.subscription.id));
    let is_old = listed.since_ms + GRACE_MS <= base.now.steady_ms;
    record_applied(wanted, is_old, base);
    match base.queue(id) {
        Some(entry) if !base.cluster.is_home_of(entry) => {}
        Some(entry) if is_old && wanted.epoch < entry.epoch => claim(entry.subscription(), base),
        Some(_) if listed.needs_nothing => {}
        Some(entry) => {
            let same = match wanted.partial {
                true => Ok(()),
                false => queues::check_same(&entry.declaration, &declaration(wanted, false)),
            };
            listed.is_followed = true;
            listed.needs_nothing = same.is_ok() && wanted.bindings.is_empty();
            manage_bindings(id, wanted, base).and(same)?;
        }
        None if base.cluster.membership().is_chosen_for(id) => {
            follow_unknown(wanted, is_old, base)?
        }
        None => {}
    }
    Ok(())
}

/// For a queue that the service lists and the log does not have.
fn follow_unknown(listed: &Subscription, is_old: bool, base: &mut Base) -> Result<(), Refusal> {
    if base.tables().is_deleted(QueueId(listed.id)) {
        unregister(listed, base);
    } else if listed.partial {
        // A queue that was made from it would keep the wrong arguments for good.
        return Ok(());
    } else if listed.epoch > 0 && is_old {
        // Its creator was lost before its record got out. The listing may be stale, so ask.
        claim_here(listed, 0, base);
    } else if listed.epoch == 0 {
        // A user applied it.
        match base.tables().queues.named(&listed.name).map(|entry| entry.owner) {
            None => {
                Policy::check(&declaration(listed, false))?;
                claim_here(listed, 1, base);
            }
            // That queue is not listed, so its home registers it, under this resource.
            Some(None) => {}
            Some(Some(_)) => {
                return Err(RefusalKind::Locked.because(format!(
                    "a connection has an exclusive queue called '{}'; close it, or name another queue",
                    listed.name
                )));
            }
        }
    }
    Ok(())
}

/// Makes the bindings that the resource asks for, and removes those that it no longer does.
fn manage_bindings(id: QueueId, wanted: &Subscription, base: &mut Base) -> Result<(), Refusal> {
    let router = &base.tables().router;
    let (mut kept, mut records, mut result) = (BTreeSet::new(), Vec::new(), Ok(()));
    for DesiredBinding { exchange, routing_key, arguments } in &wanted.bindings {
        let binding = Binding {
            source: exchange.clone(),
            destination: Destination::Queue(wanted.name.clone()),
            key: routing_key.clone(),
            arguments: value::table_from_proto(arguments),
        };
        result = result.and(bindings::resolve(&binding, base, |_| Ok(())).and_then(|bind| {
            let bind = Bind { managed: true, to_queue: id.0, ..bind };
            let equal = router.equal_to(&bind);
            if equal.is_empty() {
                bindings::check_new(&binding, &bind, base)?;
                records.push(Kind::Bind(bind));
            }
            kept.extend(equal);
            Ok(())
        }));
    }
    let unwanted = router
        .bound_into(Node::Queue(id))
        .filter(|(edge, bind)| bind.managed && !kept.contains(edge) && !wanted.partial);
    let bindings: Vec<_> = unwanted.map(|(edge, _)| edge.into()).collect();
    records.extend((!bindings.is_empty()).then_some(Kind::Unbind(Unbind { bindings })));
    if !records.is_empty() {
        base.store.write_topology(records);
    }
    result
}
