//! Telling the subscription service how this shard's queues are doing, and what its drain waits for.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_proto::v1::{ReportRequest, SubscriptionReport};

use super::Listing;
use crate::{QueueId, base::Base};

const CHECK_MS: u64 = 500;
const REPORT_MS: u64 = 5000;

/// What the service was last told.
#[derive(Default)]
pub(super) struct Reports {
    sent: BTreeMap<QueueId, SubscriptionReport>,
    draining: String,
    /// The last report failed, so the service may believe anything.
    has_failed: bool,
    sent_ms: u64,
    checked_ms: u64,
}

impl Reports {
    pub fn failed(&mut self) {
        self.sent.clear();
        self.has_failed = true;
    }

    /// Has the queue reported on again, without waiting for the next round.
    pub fn forget(&mut self, queue: QueueId) {
        self.sent.remove(&queue);
    }

    pub fn send(
        &mut self,
        listing: &Listing,
        live: impl Iterator<Item = QueueId>,
        counts: impl Fn(QueueId, &Base) -> (u64, u32),
        draining: &str,
        base: &mut Base,
    ) {
        let now_ms = base.now.steady_ms;
        if !base.cluster.registry().is_current() || now_ms < self.checked_ms + CHECK_MS {
            return;
        }
        self.checked_ms = now_ms;
        let is_followed = |id: &_| listing.queues.get(id).is_some_and(|listed| listed.is_followed);
        let troubled = listing.problems.keys().copied().filter(|&id| listing.get(id).is_some());
        let ids: BTreeSet<_> = live.filter(is_followed).chain(troubled).collect();
        self.sent.retain(|id, _| ids.contains(id));
        let is_drain_news = self.has_failed || draining != self.draining;
        let is_due = self.sent_ms + REPORT_MS <= now_ms || is_drain_news;
        let report_on = |id: QueueId| {
            let (backlog, consumers) = counts(id, base);
            SubscriptionReport {
                name: listing.queues[&id].subscription.name.clone(),
                id: id.0,
                backlog,
                consumers,
                dead_letters: base.tables().dead_letters.count(id),
                problem: listing.problems.get(&id).cloned().unwrap_or_default(),
            }
        };
        // A first report makes a resource ready, so it does not wait for the next round.
        let reports =
            ids.into_iter().filter(|id| is_due || !self.sent.contains_key(id)).map(report_on);
        let news: Vec<_> =
            reports.filter(|report| self.sent.get(&QueueId(report.id)) != Some(report)).collect();
        if is_due {
            self.sent_ms = now_ms;
        }
        if news.is_empty() && !is_drain_news && (draining.is_empty() || !is_due) {
            return;
        }
        let request = ReportRequest {
            address: None,
            ordinal: base.config.ordinal,
            draining: draining.into(),
            subscriptions: news.clone(),
        };
        if base.cluster.registry_mut().report(request, base.now, &mut base.outbox) {
            (self.draining, self.has_failed) = (draining.into(), false);
            self.sent.extend(news.into_iter().map(|report| (QueueId(report.id), report)));
        }
    }
}
