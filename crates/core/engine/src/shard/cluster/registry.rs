//! Talking to the subscription service. Shards act on the log alone; the service only decides who
//! may write what there.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_proto::v1::{
    ClaimRequest, CreateRequest, DeleteRequest, Members, Subscription, SwapMembersRequest,
    WatchEvent,
};

use crate::{CallId, Effect, Now, QueueId, RegistryReply, RegistryRequest, shard::Shard};

const MAX_CALLS: usize = 32;
const RETRY_MS: u64 = 250;
const MAX_DOOMED: usize = 100_000;

#[derive(Default)]
pub(crate) struct Registry {
    /// How many shards there should be. A parked address keeps its last count.
    pub places: Option<u32>,
    pub members: Option<Members>,
    pub listed: BTreeMap<QueueId, Listed>,
    /// `listed` is whole and is being kept current.
    pub is_current: bool,
    /// Queues whose resource was deleted on purpose.
    pub doomed: BTreeSet<QueueId>,
    /// This shard's queues that are not listed, and since when.
    pub unlisted: BTreeMap<QueueId, u64>,
    /// Queues whose name has just passed to a resource without a claim, as in a rename. Their homes
    /// register them at once, since until then the deletion of that resource would delete nothing.
    pub inherited: BTreeSet<QueueId>,
    pub problems: BTreeMap<QueueId, String>,

    pub reconcile_ms: u64,

    calls: BTreeMap<CallId, Call>,
    /// No call is made on these subjects before then: one is under way, or has just failed.
    busy: BTreeMap<Subject, u64>,
}

pub(crate) struct Listed {
    pub subscription: Subscription,
    pub since_ms: u64,
    /// The resource asks for nothing that its home could have to do later.
    pub needs_nothing: bool,
    /// Its bindings are made or refused. A report would say that it is ready, so none goes before.
    pub is_followed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Members,
    Report,
    Queue(String),
}

#[derive(Clone)]
struct Call {
    subject: Subject,
    /// The queue as it should be, if the service turns out not to know it.
    fallback: Option<Subscription>,
    is_create: bool,
    /// The queue of which this shard asks to be the first home.
    founds: Option<QueueId>,
}

impl Registry {
    pub fn may_swap(&self, now: Now) -> bool {
        self.members.is_some() && self.is_free(&Subject::Members, now)
    }

    pub fn may_list(&self, queue: QueueId) -> bool {
        !self.is_current || self.listed.contains_key(&queue)
    }

    pub fn is_founding(&self, queue: QueueId) -> bool {
        self.calls.values().any(|call| call.founds == Some(queue))
    }

    fn is_free(&self, subject: &Subject, now: Now) -> bool {
        self.busy.get(subject).is_none_or(|&until_ms| until_ms <= now.steady_ms)
    }

    pub fn hear_members(&mut self, members: Members) {
        if self.members.as_ref().is_none_or(|known| known.version < members.version) {
            self.members = Some(members);
        }
    }
}

impl Shard {
    /// An event of the one `Watch` that the shell keeps open.
    pub fn registry_event(&mut self, event: WatchEvent) {
        let registry = &mut self.registry;
        let members = event.members.unwrap_or_default();
        if event.reset {
            (registry.listed, registry.is_current) = (BTreeMap::new(), false);
        }
        if event.reset || members.version == 0 {
            registry.members = None;
        }
        registry.hear_members(members);
        let is_change = registry.is_current;
        registry.is_current |= event.complete;
        registry.places = Some(event.seats).filter(|&places| places > 0).or(registry.places);
        for id in event.missing.iter().chain(&event.deleted) {
            registry.listed.remove(&QueueId(*id));
        }
        let is_news = |&id: &QueueId| !self.tables.is_deleted(id);
        let doomed: Vec<_> = event.deleted.into_iter().map(QueueId).filter(is_news).collect();
        let is_applied = |changed: &Subscription| {
            changed.epoch == 0 || !changed.bindings.is_empty() || !changed.applied.is_empty()
        };
        if !doomed.is_empty() || event.changed.iter().any(is_applied) {
            registry.reconcile_ms = 0;
        }
        if registry.doomed.len() > MAX_DOOMED {
            registry.doomed.clear();
        }
        registry.doomed.extend(doomed);
        for subscription in event.changed {
            let id = QueueId(subscription.id);
            let (since_ms, is_followed) = (self.now.steady_ms, !is_applied(&subscription));
            if !is_followed {
                // A new resource gets its status from a report, even if the figures are the same.
                self.reports.forget(id);
            }
            if is_change && subscription.epoch == 0 {
                let namesake = self.tables.queues.named(&subscription.name);
                registry.inherited.extend(namesake.map(|entry| entry.id));
            }
            registry
                .listed
                .insert(id, Listed { subscription, since_ms, needs_nothing: false, is_followed });
        }
        self.update_confirmed();
        self.has_work = true;
    }

    /// The `Watch` has ended. The next one starts with a whole listing.
    pub fn registry_lost(&mut self) {
        self.registry.is_current = false;
    }

    pub fn registry_replied(&mut self, id: CallId, reply: RegistryReply) {
        let Some(call) = self.registry.calls.get(&id).cloned() else { return };
        self.registry.busy.retain(|subject, &mut until_ms| {
            *subject != call.subject && until_ms > self.now.steady_ms
        });
        match reply {
            RegistryReply::Failed => {
                if call.subject == Subject::Report {
                    self.reports.failed();
                }
                self.registry.busy.insert(call.subject, self.now.steady_ms + RETRY_MS);
            }
            RegistryReply::Members(members) => self.registry.members = Some(members),
            RegistryReply::Subscription(stored) if self.is_serving() => {
                self.hear_stored(call, stored)
            }
            RegistryReply::Subscription(_) | RegistryReply::Done => {}
        }
        self.registry.calls.remove(&id);
        self.requests.nudge();
        self.has_work = true;
    }

    /// Acts on what the service has under a queue's name.
    fn hear_stored(&mut self, call: Call, stored: Option<Subscription>) {
        let wanted =
            call.fallback.filter(|wanted| self.tables.queues.get(QueueId(wanted.id)).is_some());
        match (stored, wanted) {
            (Some(stored), _) if self.tables.is_deleted(QueueId(stored.id)) => {
                self.unregister(stored.name, QueueId(stored.id))
            }
            (Some(stored), Some(wanted)) if stored.id != wanted.id && stored.epoch > 0 => {
                // Another queue has the name. Ours is kept, and must do without the service.
                self.learn(stored);
                self.learn(wanted);
            }
            (Some(stored), _) if stored.epoch > 0 => self.learn(stored),
            (_, Some(wanted)) if !call.is_create => self.create(wanted.clone(), Some(wanted)),
            (Some(applied), None) => self.claim_applied(&applied),
            _ => _ = self.registry.busy.insert(call.subject, self.now.steady_ms + RETRY_MS),
        }
    }

    /// Copies a decision of the service into the log, unless it is there.
    fn learn(&mut self, stored: Subscription) {
        let entry = self.tables.queues.get(QueueId(stored.id));
        if stored.home.is_some()
            && entry
                .is_none_or(|entry| (entry.epoch, Some(entry.home)) < (stored.epoch, stored.home))
        {
            self.counters.takeovers += u64::from(entry.is_some() && stored.home == Some(self.me));
            if !stored.bindings.is_empty() {
                self.registry.reconcile_ms = 0;
            }
            self.write_queue(Subscription { problems: Vec::new(), partial: false, ..stored }, None);
        }
    }

    pub(crate) fn swap_members(&mut self, members: Members) {
        let Some(stored) = &self.registry.members else { return };
        let request = SwapMembersRequest {
            address: None,
            expected_version: stored.version,
            members: Some(members),
        };
        self.call(Subject::Members, RegistryRequest::SwapMembers(request), None);
    }

    /// Asks for a name. Whichever queue has it afterwards appears in the tables.
    pub(crate) fn register(&mut self, subscription: Subscription) {
        self.create(subscription, None);
    }

    fn create(&mut self, subscription: Subscription, fallback: Option<Subscription>) {
        let subject = Subject::Queue(subscription.name.clone());
        self.call(
            subject,
            RegistryRequest::Create(CreateRequest {
                address: None,
                subscription: Some(subscription),
            }),
            fallback,
        );
    }

    /// Asks for a queue to have this home and epoch. With epoch 0 it only reads.
    pub(crate) fn claim(&mut self, wanted: Subscription) {
        let Subscription { id, home, epoch, .. } = wanted;
        let request = ClaimRequest { address: None, name: wanted.name.clone(), id, home, epoch };
        self.call(
            Subject::Queue(wanted.name.clone()),
            RegistryRequest::Claim(request),
            Some(wanted),
        );
    }

    /// Becomes the first home of a resource that a user applied.
    pub(crate) fn claim_applied(&mut self, applied: &Subscription) {
        self.claim(Subscription { home: Some(self.me), epoch: 1, ..applied.clone() });
    }

    pub(crate) fn unregister(&mut self, name: String, id: QueueId) {
        let request = DeleteRequest { address: None, name: name.clone(), id: id.0 };
        self.call(Subject::Queue(name), RegistryRequest::Delete(request), None);
    }

    /// Does nothing if the subject is busy: every caller tries again while it has a reason to.
    pub(crate) fn call(
        &mut self,
        subject: Subject,
        request: RegistryRequest,
        fallback: Option<Subscription>,
    ) -> bool {
        if self.registry.calls.len() >= MAX_CALLS && matches!(subject, Subject::Queue(_)) {
            self.registry.reconcile_ms = 0;
            return false;
        } else if !self.registry.is_free(&subject, self.now) {
            return false;
        }
        let (call, is_create) =
            (CallId(self.next_id()), matches!(request, RegistryRequest::Create(_)));
        self.registry.busy.insert(subject.clone(), u64::MAX);
        let founds = match &request {
            RegistryRequest::Create(create) => create.subscription.as_ref().map(|new| new.id),
            RegistryRequest::Claim(claim) => (claim.epoch == 1).then_some(claim.id),
            _ => None,
        };
        self.registry
            .calls
            .insert(call, Call { subject, fallback, is_create, founds: founds.map(QueueId) });
        self.effects.push_back(Effect::Registry { call, request });
        true
    }
}
