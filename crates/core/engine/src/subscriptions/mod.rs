//! `DurableSubscription`s, which are an input and a mirror. The log alone says which queues there are.
//!
//! Every shard keeps the service's listing, and only the leader acts on it. Nothing is ever deleted
//! because the listing lacks it.

mod applied;
mod guard;
mod listing;
mod mirror;
mod report;

use std::collections::BTreeSet;

use topicmesh_proto::v1::WatchEvent;

pub(crate) use self::{guard::guard_applied, listing::Listing, report::Remarks};
use self::{mirror::Mirrors, report::Reports};
use crate::{CallId, QueueId, RegistryReply, base::Base, cluster::Subject, topology::removals};

const INTERVAL_MS: u64 = 500;
const RETRY_MS: u64 = 250;
const MAX_DOOMED: usize = 100_000;

#[derive(Default)]
pub(crate) struct Subscriptions {
    listing: Listing,
    /// Queues whose resource was deleted on purpose.
    doomed: BTreeSet<QueueId>,
    mirrors: Mirrors,
    reports: Reports,
    due_ms: u64,
}

impl Subscriptions {
    pub fn listing(&self) -> &Listing {
        &self.listing
    }

    /// How many queues the service does not list, if this shard leads.
    pub fn unmirrored(&self) -> usize {
        self.mirrors.lacking()
    }

    /// Has the next round of [`reconcile`](Self::reconcile) begin with the next tick.
    pub fn hurry(&mut self) {
        self.due_ms = 0;
    }

    /// Gives whether a round is due, and if so counts it as begun.
    pub fn begin_round(&mut self, base: &mut Base) -> bool {
        let is_due = self.due_ms <= base.now.steady_ms;
        if is_due {
            self.due_ms = base.now.steady_ms + INTERVAL_MS;
            base.cluster.registry_mut().end_pauses(base.now);
        }
        is_due
    }

    pub fn hear_watch(&mut self, event: WatchEvent) {
        if event.reset {
            self.listing.queues.clear();
        }
        for id in event.missing.iter().chain(&event.deleted) {
            self.listing.queues.remove(&QueueId(*id));
        }
        if self.doomed.len() > MAX_DOOMED {
            self.doomed.clear();
        }
        if !event.deleted.is_empty() || event.changed.iter().any(applied::asks_for_something) {
            self.hurry();
        }
        self.doomed.extend(event.deleted.into_iter().map(QueueId));
        for subscription in event.changed {
            if applied::asks_for_something(&subscription) {
                // A new resource gets its status from a report, even if the figures are the same.
                self.reports.forget(QueueId(subscription.id));
            }
            self.doomed.remove(&QueueId(subscription.id));
            self.listing.insert(subscription);
        }
    }

    pub fn hear_reply(&mut self, call: CallId, reply: RegistryReply, base: &mut Base) {
        let Some(subject) = base.cluster.registry_mut().answered(call) else { return };
        let pause_ms = match (&subject, reply) {
            (_, RegistryReply::Views(views)) => {
                return base.cluster.hear_views(views, &mut base.store);
            }
            (Subject::Queue(_), reply) => self.mirrors.hear(reply),
            (_, RegistryReply::Done) => return,
            (subject, RegistryReply::Failed(_)) => {
                if *subject == Subject::Report {
                    self.reports = Reports::default();
                }
                RETRY_MS
            }
        };
        base.cluster.registry_mut().pause(subject, base.now.steady_ms + pause_ms);
        self.make_calls(base);
    }

    pub fn reconcile(&mut self, base: &mut Base) {
        if !base.cluster.is_leading() {
            self.doomed.retain(|&id| base.queue(id).is_some());
            (self.mirrors, self.listing.problems) = Default::default();
            return;
        }
        let doomed = std::mem::take(&mut self.doomed).into_iter();
        let doomed: Vec<_> = doomed.filter(|&id| base.queue(id).is_some()).collect();
        removals::delete_queues(&doomed, false, base);
        if base.cluster.registry().is_current() {
            applied::follow_all(&mut self.listing, base);
            self.mirrors.plan(&self.listing, base);
        }
    }

    /// Makes as many of the planned calls as may be under way.
    pub fn make_calls(&mut self, base: &mut Base) {
        self.mirrors.make_calls(base);
    }

    pub fn report(&mut self, remarks: Remarks, base: &mut Base) {
        self.reports.send(&self.listing, remarks, self.mirrors.trouble(), base);
    }
}
