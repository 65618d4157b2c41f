//! Keeping the log and the subscription service in line, and doing what `DurableSubscription`s ask.
//! Nothing is ever deleted because the other side lacks it.

mod applied;
mod listing;
mod reconcile;
mod replies;
mod report;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use topicmesh_proto::v1::{Subscription, WatchEvent};

pub(crate) use self::{applied::guard_applied, listing::Listing};
use self::{listing::Listed, report::Reports};
use crate::{
    QueueId, RegistryReply,
    base::Base,
    cluster::{Call, Subject},
    topology::Topology,
};

const INTERVAL_MS: u64 = 500;
const MAX_DOOMED: usize = 100_000;

#[derive(Default)]
pub(crate) struct Subscriptions {
    listing: Listing,
    /// Queues whose resource was deleted on purpose.
    doomed: BTreeSet<QueueId>,
    /// This shard's queues that are not listed, and since when.
    unlisted: BTreeMap<QueueId, u64>,
    /// Queues whose name has just passed to a resource without a claim, as in a rename. Their homes
    /// register them at once, since until then the deletion of that resource would delete nothing.
    inherited: BTreeSet<QueueId>,
    reports: Reports,
    due_ms: u64,
}

impl Subscriptions {
    pub fn listing(&self) -> &Listing {
        &self.listing
    }

    /// How many of this shard's queues the service does not list.
    pub fn unlisted(&self) -> usize {
        self.unlisted.len()
    }

    /// Has the next round of [`reconcile`](Self::reconcile) begin with the next tick.
    pub fn hurry(&mut self) {
        self.due_ms = 0;
    }

    /// Gives whether a round is due, and if so counts it as begun.
    pub fn begin_round(&mut self, base: &mut Base) -> bool {
        let has_calls_to_make = base.cluster.registry_mut().take_overflow();
        let is_due = has_calls_to_make || self.due_ms <= base.now.steady_ms;
        if is_due {
            self.due_ms = base.now.steady_ms + INTERVAL_MS;
        }
        is_due
    }

    pub fn hear_watch(&mut self, event: WatchEvent, base: &mut Base) {
        let is_change = base.cluster.registry().is_current() && !event.reset;
        base.cluster.registry_mut().hear_watch(&event);
        if event.reset {
            self.listing.queues.clear();
        }
        for id in event.missing.iter().chain(&event.deleted) {
            self.listing.queues.remove(&QueueId(*id));
        }
        if self.doomed.len() > MAX_DOOMED {
            self.doomed.clear();
        }
        for id in event.deleted.into_iter().map(QueueId) {
            if !base.tables().is_deleted(id) {
                self.doomed.insert(id);
                self.hurry();
            }
        }
        for subscription in event.changed {
            if is_change && subscription.epoch == 0 {
                let namesake = base.tables().queues.named(&subscription.name);
                self.inherited.extend(namesake.map(|entry| entry.id));
            }
            self.list(subscription, base.now.steady_ms);
        }
    }

    pub fn hear_reply(&mut self, call: Call, reply: RegistryReply, base: &mut Base) {
        match reply {
            RegistryReply::Failed => {
                if call.subject == Subject::Report {
                    self.reports.failed();
                }
                base.cluster.registry_mut().pause(call.subject, base.now);
            }
            RegistryReply::Members(members) => base.cluster.registry_mut().set_members(members),
            RegistryReply::Subscription(stored) if base.cluster.is_serving() => {
                if replies::hear_stored(call, stored, base).has_bindings_to_make {
                    self.hurry();
                }
            }
            RegistryReply::Subscription(_) | RegistryReply::Done => {}
        }
    }

    pub fn reconcile(&mut self, base: &mut Base, topology: &mut Topology) {
        let doomed: Vec<_> = self.doomed.extract_if(.., |&id| base.queue(id).is_some()).collect();
        doomed.into_iter().for_each(|id| topology.delete_queue(id, base));
        if base.cluster.registry().is_current() {
            reconcile::follow_all(&mut self.listing, base);
            let inherited = mem::take(&mut self.inherited);
            self.unlisted =
                reconcile::register_unlisted(&self.listing, &self.unlisted, &inherited, base);
        }
    }

    /// Reports on the queues that `live` here, with their `counts` of messages and consumers, and
    /// on what this shard's drain waits for, if it is `draining`.
    pub fn report(
        &mut self,
        live: impl Iterator<Item = QueueId>,
        counts: impl Fn(QueueId, &Base) -> (u64, u32),
        draining: &str,
        base: &mut Base,
    ) {
        self.reports.send(&self.listing, live, counts, draining, base);
    }

    fn list(&mut self, subscription: Subscription, since_ms: u64) {
        let id = QueueId(subscription.id);
        let was_applied = subscription.epoch == 0
            || !subscription.bindings.is_empty()
            || !subscription.applied.is_empty();
        if was_applied {
            // A new resource gets its status from a report, even if the figures are the same.
            self.reports.forget(id);
            self.hurry();
        }
        let listed =
            Listed { subscription, since_ms, needs_nothing: false, is_followed: !was_applied };
        self.listing.queues.insert(id, listed);
    }
}
