//! Bringing the log and the subscription service back in line, and telling it how queues are doing.
//! Nothing is ever deleted because the other side lacks it.

use std::{collections::BTreeSet, mem};

use topicmesh_proto::{
    records::{Bind, Unbind, control::Kind},
    v1::{DesiredBinding, ReportRequest, Subscription, SubscriptionReport},
};

use super::{
    Shard,
    queues::check_same,
    registry::{Listed, Subject},
};
use crate::{
    Binding, Destination, Phase, QueueId, Refusal, RegistryRequest, queue::Policy, router::Node,
    tables::queues::declaration, value,
};

const INTERVAL_MS: u64 = 500;
/// A difference that is younger than this is most likely a change on its way.
const GRACE_MS: u64 = 2000;
const REPORT_MS: u64 = 5000;

impl Shard {
    pub(super) fn reconcile(&mut self) {
        if self.now.steady_ms < self.registry.reconcile_ms {
            return;
        }
        self.registry.reconcile_ms = self.now.steady_ms + INTERVAL_MS;
        self.evict_laggard();
        self.delete_stranded_queues();
        self.adopt_idle_queues();
        self.merge_namesakes();
        let is_known = |id: &QueueId| self.tables.queues.get(*id).is_some();
        let doomed: Vec<_> = self.registry.doomed.extract_if(.., is_known).collect();
        doomed.into_iter().for_each(|id| self.delete_queue(id));
        if self.registry.is_current {
            let mut listed = mem::take(&mut self.registry.listed);
            self.registry.problems.clear();
            listed.values_mut().for_each(|listed| self.follow(listed));
            self.registry.listed = listed;
            self.register_unlisted();
        }
    }

    fn follow(&mut self, Listed { subscription, since_ms, is_settled }: &mut Listed) {
        let (id, is_old) = (QueueId(subscription.id), *since_ms + GRACE_MS <= self.now.steady_ms);
        let result = match self.tables.queues.get(id) {
            Some(entry) if !self.is_home_of(entry) => return,
            Some(entry) if is_old && subscription.epoch < entry.epoch => {
                return self.claim(entry.subscription());
            }
            Some(_) if *is_settled => return,
            Some(entry) => {
                let same = check_same(&entry.declaration, &declaration(subscription, false));
                *is_settled = same.is_ok() && subscription.bindings.is_empty();
                self.manage_bindings(id, subscription).and(same)
            }
            None if !self.is_chosen_for(id) => return,
            None if self.tables.is_deleted(id) => {
                return self.unregister(subscription.name.clone(), id);
            }
            // Its creator was lost before its record got out. The listing may be stale, so ask.
            None if subscription.epoch > 0 && is_old => {
                return self.claim(Subscription {
                    epoch: 0,
                    home: Some(self.me),
                    ..subscription.clone()
                });
            }
            // A queue that has the name already takes the resource over.
            None if subscription.epoch > 0
                || self.tables.queues.named(&subscription.name).is_some() =>
            {
                return;
            }
            None => Policy::check(&declaration(subscription, false))
                .map(|_| self.claim_applied(subscription)),
        };
        if let Err(problem) = result {
            self.registry.problems.insert(id, problem.text);
        }
    }

    /// Makes the bindings that the resource asks for, and removes those that it no longer does.
    fn manage_bindings(&mut self, id: QueueId, subscription: &Subscription) -> Result<(), Refusal> {
        let (mut kept, mut added, mut result) = (BTreeSet::new(), Vec::new(), Ok(()));
        for DesiredBinding { exchange, routing_key, arguments } in &subscription.bindings {
            let binding = Binding {
                source: exchange.clone(),
                destination: Destination::Queue(subscription.name.clone()),
                key: routing_key.clone(),
                arguments: value::table_from_proto(arguments),
            };
            result = result.and(self.resolve(&binding, None).and_then(|bind| {
                let bind = Bind { managed: true, to_queue: id.0, ..bind };
                let equal = self.tables.router.equal_to(&bind);
                if equal.is_empty() {
                    self.check_bind(&binding, &bind)?;
                    added.push(Kind::Bind(bind));
                }
                kept.extend(equal);
                Ok(())
            }));
        }
        let unwanted = self
            .tables
            .router
            .bound_into(Node::Queue(id))
            .filter(|(edge, bind)| bind.managed && !kept.contains(edge));
        let bindings: Vec<_> = unwanted.map(|(edge, _)| edge.into()).collect();
        added.extend((!bindings.is_empty()).then_some(Kind::Unbind(Unbind { bindings })));
        if !added.is_empty() {
            self.write_topology(added);
        }
        result
    }

    fn register_unlisted(&mut self) {
        let before = mem::take(&mut self.registry.unlisted);
        let is_unlisted = |id| !self.registry.listed.contains_key(&id);
        let unlisted = self.tables.queues.iter().filter(|entry| {
            entry.owner.is_none() && self.is_home_of(entry) && is_unlisted(entry.id)
        });
        for subscription in unlisted.map(|entry| entry.subscription()).collect::<Vec<_>>() {
            let id = QueueId(subscription.id);
            let mut since_ms = before.get(&id).copied().unwrap_or(self.now.steady_ms);
            if since_ms + GRACE_MS <= self.now.steady_ms {
                tracing::warn!(
                    queue = subscription.name,
                    "the subscription service does not know this queue; registering it again"
                );
                since_ms = self.now.steady_ms;
                self.claim(subscription);
            }
            self.registry.unlisted.insert(id, since_ms);
        }
    }

    pub(super) fn report(&mut self) {
        let is_leaving = self.life.phase == Phase::Draining;
        let draining = self.life.waiting_for.clone().filter(|_| is_leaving).unwrap_or_default();
        if !self.registry.is_current
            || self.now.steady_ms < self.registry.report_checked_ms + INTERVAL_MS
        {
            return;
        }
        self.registry.report_checked_ms = self.now.steady_ms;
        let ids = self.homes.live.keys().chain(self.registry.problems.keys()).copied();
        let ids: BTreeSet<_> = ids.filter(|id| self.registry.listed.contains_key(id)).collect();
        self.registry.reported.retain(|id, _| ids.contains(id));
        // A first report makes a resource ready, so it does not wait for the next round.
        let is_due = self.registry.report_ms + REPORT_MS <= self.now.steady_ms
            || draining != self.registry.reported_draining;
        let reports = ids
            .into_iter()
            .filter(|id| is_due || !self.registry.reported.contains_key(id))
            .map(|id| self.report_on(id));
        let is_news = |report: &SubscriptionReport| {
            self.registry.reported.get(&QueueId(report.id)) != Some(report)
        };
        let subscriptions: Vec<_> = reports.filter(is_news).collect();
        if is_due {
            self.registry.report_ms = self.now.steady_ms;
        }
        if subscriptions.is_empty()
            && draining == self.registry.reported_draining
            && (draining.is_empty() || !is_due)
        {
            return;
        }
        let request = ReportRequest {
            address: None,
            ordinal: self.me.ordinal,
            draining: draining.clone(),
            subscriptions: subscriptions.clone(),
        };
        if self.call(Subject::Report, RegistryRequest::Report(request), None) {
            self.registry.reported_draining = draining;
            self.registry
                .reported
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
