//! Telling the subscription service what people should see: how the queues are doing, and what keeps
//! this shard or the address from going on.

use std::collections::BTreeMap;

use topicmesh_proto::v1::{ReportRequest, SubscriptionReport};

use super::{Listing, listing::Listed};
use crate::{
    QueueId, RegistryRequest, base::Base, cluster::Subject, topology::queues::saved_counts,
};
use prost::Message;
use std::collections::BTreeSet;

const CHECK_MS: u64 = 250;
const REPORT_MS: u64 = 5000;
/// Of the queues in one report, so that it stays far below gRPC's limit of 4 MiB.
const MAX_BYTES: usize = 512 << 10;

/// What a shard has to say of itself, in plain words.
#[derive(Default)]
pub(crate) struct Remarks {
    pub draining: String,
    pub halted: String,
}

/// What the service was last told.
#[derive(Default)]
pub(super) struct Reports {
    queues: BTreeMap<QueueId, SubscriptionReport>,
    /// Those whose report may have changed. `None` if any may have.
    stale: Option<BTreeSet<QueueId>>,
    /// The last report, without its queues.
    last: Option<ReportRequest>,
    due_ms: u64,
    checked_ms: u64,
}

impl Reports {
    /// Has the queue reported on again, without waiting for the next round.
    pub fn forget(&mut self, queue: QueueId) {
        self.queues.remove(&queue);
    }

    pub fn note(&mut self, queue: QueueId) {
        self.stale.iter_mut().for_each(|stale| _ = stale.insert(queue));
    }

    /// The service may be another, which has not heard what this shard has said of itself.
    pub fn repeat_last(&mut self) {
        self.last = None;
    }

    pub fn note_all(&mut self) {
        self.stale = None;
    }

    pub fn send(
        &mut self,
        listing: &Listing,
        remarks: Remarks,
        unmirrored: String,
        base: &mut Base,
    ) {
        let (now_ms, registry) = (base.now.steady_ms, base.cluster.registry());
        if !registry.is_current() {
            self.note_all();
        }
        if now_ms < self.checked_ms + CHECK_MS
            || !(registry.is_current() && registry.is_free(&Subject::Report, base.now))
        {
            return;
        }
        let is_leader = base.cluster.is_serving() && base.cluster.membership().is_leader();
        let (Remarks { draining, halted }, ordinal) = (remarks, base.config.ordinal);
        let followed = listing
            .followed
            .as_ref()
            .filter(|it| is_leader && it.topology <= base.cluster.in_force().settled);
        let plain = ReportRequest {
            followed: followed.map_or(0, |it| it.generation),
            unfollowed: followed.map(|it| it.problems.join("; ")).unwrap_or_default(),
            ordinal,
            draining,
            halted,
            unmirrored,
            is_leader,
            ..Default::default()
        };
        let is_due = self.due_ms <= now_ms;
        let news = match is_leader {
            true => self.news(is_due, listing, base),
            false => {
                (self.queues, self.stale) = Default::default();
                Vec::new()
            }
        };
        self.checked_ms = now_ms;
        if is_due && news.iter().map(Message::encoded_len).sum::<usize>() < MAX_BYTES {
            self.due_ms = now_ms + REPORT_MS;
        }
        let has_text = [&plain.draining, &plain.halted, &plain.unmirrored, &plain.unfollowed]
            .iter()
            .any(|it| !it.is_empty());
        if !news.is_empty() || self.last.as_ref() != Some(&plain) || is_due && has_text {
            self.queues.extend(news.iter().map(|report| (QueueId(report.id), report.clone())));
            let request = ReportRequest { subscriptions: news, ..self.last.insert(plain).clone() };
            let (subject, request) = (Subject::Report, RegistryRequest::Report(request));
            base.cluster.registry_mut().call(subject, request, base.now, &mut base.outbox);
        }
    }

    /// A first report makes a resource ready, so that does not wait until a round `is_due`.
    fn news(&mut self, is_due: bool, listing: &Listing, base: &Base) -> Vec<SubscriptionReport> {
        let stale = self.stale.get_or_insert_with(|| {
            listing.queues.keys().chain(self.queues.keys()).copied().collect()
        });
        let (mut news, mut size_bytes) = (Vec::new(), 0);
        stale.retain(|&id| {
            let Some(listed) = listing.queues.get(&id) else {
                self.queues.remove(&id);
                return false;
            };
            if size_bytes >= MAX_BYTES || !is_due && self.queues.contains_key(&id) {
                return true;
            }
            let Some(report) = report_on(id, listed, listing, base) else {
                return base.queue(id).is_some();
            };
            if self.queues.get(&id) != Some(&report) {
                size_bytes += report.encoded_len();
                news.push(report);
            }
            false
        });
        news
    }
}

/// `None` until what the resource asks for is in force, or has been refused.
fn report_on(
    id: QueueId,
    listed: &Listed,
    listing: &Listing,
    base: &Base,
) -> Option<SubscriptionReport> {
    let (entry, problem) = (base.queue(id), listing.problems.get(&id));
    let is_in_force = listed.followed_at? <= base.cluster.in_force().settled && entry.is_some();
    let (backlog, consumers) = saved_counts(id, base);
    (is_in_force || problem.is_some()).then(|| SubscriptionReport {
        name: listed.subscription.name.clone(),
        virtual_host: listed.subscription.virtual_host.clone(),
        id: id.0,
        backlog,
        consumers,
        dead_letters: base.tables().dead_letters.count(id),
        problem: problem.cloned().unwrap_or_default(),
        home: entry.map(|entry| entry.home.ordinal),
    })
}
