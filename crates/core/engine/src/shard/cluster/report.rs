//! Telling the subscription service how this shard's queues are doing, and what its drain waits for.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_proto::v1::{ReportRequest, SubscriptionReport};

use super::registry::Subject;
use crate::{Phase, QueueId, RegistryRequest, shard::Shard};

const CHECK_MS: u64 = 500;
const REPORT_MS: u64 = 5000;

/// What the service was last told.
#[derive(Default)]
pub(crate) struct Reports {
    sent: BTreeMap<QueueId, SubscriptionReport>,
    draining: String,
    /// The last report failed, so the service may believe anything.
    is_unverified: bool,
    sent_ms: u64,
    checked_ms: u64,
}

impl Reports {
    pub fn failed(&mut self) {
        self.sent.clear();
        self.is_unverified = true;
    }

    /// Has the queue reported on again, without waiting for the next round.
    pub fn forget(&mut self, queue: QueueId) {
        self.sent.remove(&queue);
    }
}

impl Shard {
    pub(crate) fn report(&mut self) {
        let is_leaving = self.life.phase == Phase::Draining;
        let draining = self.life.waiting_for.clone().filter(|_| is_leaving).unwrap_or_default();
        if !self.registry.is_current || self.now.steady_ms < self.reports.checked_ms + CHECK_MS {
            return;
        }
        self.reports.checked_ms = self.now.steady_ms;
        let is_followed =
            |id: &&QueueId| self.registry.listed.get(id).is_some_and(|listed| listed.is_followed);
        let ids = self
            .homes
            .live
            .keys()
            .filter(is_followed)
            .chain(self.registry.problems.keys())
            .copied();
        let ids: BTreeSet<_> = ids.filter(|id| self.registry.listed.contains_key(id)).collect();
        self.reports.sent.retain(|id, _| ids.contains(id));
        let is_drain_news = self.reports.is_unverified || draining != self.reports.draining;
        // A first report makes a resource ready, so it does not wait for the next round.
        let is_due = self.reports.sent_ms + REPORT_MS <= self.now.steady_ms || is_drain_news;
        let reports = ids
            .into_iter()
            .filter(|id| is_due || !self.reports.sent.contains_key(id))
            .map(|id| self.report_on(id));
        let is_news = |report: &SubscriptionReport| {
            self.reports.sent.get(&QueueId(report.id)) != Some(report)
        };
        let subscriptions: Vec<_> = reports.filter(is_news).collect();
        if is_due {
            self.reports.sent_ms = self.now.steady_ms;
        }
        if subscriptions.is_empty() && !is_drain_news && (draining.is_empty() || !is_due) {
            return;
        }
        let request = ReportRequest {
            address: None,
            ordinal: self.me.ordinal,
            draining: draining.clone(),
            subscriptions: subscriptions.clone(),
        };
        if self.call(Subject::Report, RegistryRequest::Report(request), None) {
            (self.reports.draining, self.reports.is_unverified) = (draining, false);
            self.reports
                .sent
                .extend(subscriptions.into_iter().map(|report| (QueueId(report.id), report)));
        }
    }

    fn report_on(&self, id: QueueId) -> SubscriptionReport {
        let (backlog, consumers) = self.backlog(id);
        SubscriptionReport {
            name: self.registry.listed[&id].subscription.name.clone(),
            id: id.0,
            backlog,
            consumers,
            dead_letters: self.tables.dead_letters.count(id),
            problem: self.registry.problems.get(&id).cloned().unwrap_or_default(),
        }
    }
}
