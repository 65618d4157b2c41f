//! Acting on what the subscription service has under a queue's name, after a create or a claim.

use topicmesh_proto::v1::Subscription;

use crate::{QueueId, base::Base, cluster::Call, topology::queues};

#[derive(Default)]
pub(super) struct Heard {
    /// A queue was written whose resource asks for bindings.
    pub has_bindings_to_make: bool,
}

pub(super) fn hear_stored(call: Call, stored: Option<Subscription>, base: &mut Base) -> Heard {
    let mut heard = Heard::default();
    let wanted = call.fallback.filter(|wanted| base.queue(QueueId(wanted.id)).is_some());
    match (stored, wanted) {
        (Some(stored), _) if base.tables().is_deleted(QueueId(stored.id)) => {
            unregister(&stored, base)
        }
        (Some(stored), Some(wanted)) if stored.id != wanted.id && stored.epoch > 0 => {
            // Another queue has the name. Ours is kept, and must do without the service.
            learn(stored, &mut heard, base);
            learn(wanted, &mut heard, base);
        }
        (Some(stored), _) if stored.epoch > 0 => learn(stored, &mut heard, base),
        (_, Some(wanted)) if !call.is_create => {
            let registry = base.cluster.registry_mut();
            registry.create(wanted.clone(), Some(wanted), base.now, &mut base.outbox);
        }
        (Some(applied), None) => claim_here(&applied, 1, base),
        _ => base.cluster.registry_mut().pause(call.subject, base.now),
    }
    heard
}

/// Asks to be the queue's home in this epoch. The first is 1, and with 0 it only reads.
pub(super) fn claim_here(queue: &Subscription, epoch: u64, base: &mut Base) {
    claim(Subscription { home: Some(base.cluster.me()), epoch, ..queue.clone() }, base);
}

pub(super) fn claim(wanted: Subscription, base: &mut Base) {
    base.cluster.registry_mut().claim(wanted, base.now, &mut base.outbox);
}

pub(super) fn unregister(queue: &Subscription, base: &mut Base) {
    let (name, id) = (queue.name.clone(), QueueId(queue.id));
    base.cluster.registry_mut().unregister(name, id, base.now, &mut base.outbox);
}

/// Copies a decision of the service into the log, unless it is there.
fn learn(stored: Subscription, heard: &mut Heard, base: &mut Base) {
    let known = base.queue(QueueId(stored.id)).map(|entry| (entry.epoch, Some(entry.home)));
    if stored.home.is_some() && known.is_none_or(|known| known < (stored.epoch, stored.home)) {
        let is_takeover = known.is_some() && stored.home == Some(base.cluster.me());
        base.outbox.count().takeovers += u64::from(is_takeover);
        heard.has_bindings_to_make |= !stored.bindings.is_empty();
        let queue = Subscription { problems: Vec::new(), partial: false, ..stored };
        queues::write(queue, None, &mut base.store);
    }
}
