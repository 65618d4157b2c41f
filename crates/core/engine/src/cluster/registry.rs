//! Calls to the subscription service, and what it has said of the members. Shards act on the log
//! alone; the service only decides who may write what there.

use std::{collections::BTreeMap, mem};

use topicmesh_proto::v1::{
    ClaimRequest, CreateRequest, DeleteRequest, Members, ReportRequest, Subscription,
    SwapMembersRequest, WatchEvent,
};

use crate::{CallId, Effect, Now, QueueId, RegistryRequest, outbox::Outbox};

/// How many calls may be under way before those about queues must wait.
const MAX_CALLS: usize = 32;
const RETRY_MS: u64 = 250;

#[derive(Default)]
pub(crate) struct Registry {
    /// How many shards there should be. A parked address keeps its last count.
    places: Option<u32>,
    members: Option<Members>,
    /// The service has listed every queue, and is reporting each change.
    is_current: bool,
    calls: BTreeMap<CallId, Call>,
    /// No call is made on these subjects before then: one is under way, or has just failed.
    busy: BTreeMap<Subject, u64>,
    /// A call was not made because too many were under way.
    has_overflowed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Members,
    Report,
    Queue(String),
}

#[derive(Clone)]
pub(crate) struct Call {
    pub subject: Subject,
    /// The queue as it should be, if the service turns out not to know it.
    pub fallback: Option<Subscription>,
    pub is_create: bool,
    /// The queue of which this shard asks to be the first home.
    founds: Option<QueueId>,
}

impl Registry {
    pub fn is_current(&self) -> bool {
        self.is_current
    }

    pub fn is_founding(&self, queue: QueueId) -> bool {
        self.calls.values().any(|call| call.founds == Some(queue))
    }

    /// Whether a call has been left out, since this was last asked, because too many were under way.
    pub fn take_overflow(&mut self) -> bool {
        mem::take(&mut self.has_overflowed)
    }

    pub fn hear_watch(&mut self, event: &WatchEvent) {
        let members = event.members.clone().unwrap_or_default();
        if event.reset || members.version == 0 {
            self.members = None;
        }
        self.hear_members(members);
        self.is_current = self.is_current && !event.reset || event.complete;
        self.places = Some(event.target_members).filter(|&places| places > 0).or(self.places);
    }

    pub fn lose_watch(&mut self) {
        self.is_current = false;
    }

    /// For members that may be older than those known.
    pub fn hear_members(&mut self, members: Members) {
        if self.members.as_ref().is_none_or(|known| known.version < members.version) {
            self.members = Some(members);
        }
    }

    /// For the members that a swap has left in the service, however old.
    pub fn set_members(&mut self, members: Members) {
        self.members = Some(members);
    }

    /// Frees the subject of a call that is answered. The call counts as under way until
    /// [`end_call`](Self::end_call).
    pub fn answered(&mut self, id: CallId, now: Now) -> Option<Call> {
        let call = self.calls.get(&id)?;
        self.busy.retain(|subject, until_ms| *subject != call.subject && *until_ms > now.steady_ms);
        Some(call.clone())
    }

    pub fn end_call(&mut self, id: CallId) {
        self.calls.remove(&id);
    }

    /// Leaves a subject alone for a moment.
    pub fn pause(&mut self, subject: Subject, now: Now) {
        self.busy.insert(subject, now.steady_ms + RETRY_MS);
    }

    /// Asks for a name. Whichever queue has it afterwards appears in the tables.
    pub fn create(
        &mut self,
        queue: Subscription,
        fallback: Option<Subscription>,
        now: Now,
        outbox: &mut Outbox,
    ) {
        let subject = Subject::Queue(queue.name.clone());
        let request = CreateRequest { address: None, subscription: Some(queue) };
        self.call(subject, RegistryRequest::Create(request), fallback, now, outbox);
    }

    /// Asks for a queue to have this home and epoch. With epoch 0 it only reads.
    pub fn claim(&mut self, wanted: Subscription, now: Now, outbox: &mut Outbox) {
        let Subscription { id, home, epoch, .. } = wanted;
        let subject = Subject::Queue(wanted.name.clone());
        let request = ClaimRequest { address: None, name: wanted.name.clone(), id, home, epoch };
        self.call(subject, RegistryRequest::Claim(request), Some(wanted), now, outbox);
    }

    pub fn unregister(&mut self, name: String, id: QueueId, now: Now, outbox: &mut Outbox) {
        let request = DeleteRequest { address: None, name: name.clone(), id: id.0 };
        self.call(Subject::Queue(name), RegistryRequest::Delete(request), None, now, outbox);
    }

    /// Gives whether it was sent.
    pub fn report(&mut self, request: ReportRequest, now: Now, outbox: &mut Outbox) -> bool {
        self.call(Subject::Report, RegistryRequest::Report(request), None, now, outbox)
    }

    pub(super) fn places(&self) -> Option<u32> {
        self.places
    }

    pub(super) fn members(&self) -> Option<&Members> {
        self.members.as_ref()
    }

    pub(super) fn may_swap(&self, now: Now) -> bool {
        self.members.is_some() && self.is_free(&Subject::Members, now)
    }

    pub(super) fn swap_members(&mut self, members: Members, now: Now, outbox: &mut Outbox) {
        let Some(&Members { version: expected_version, .. }) = self.members() else { return };
        let request =
            SwapMembersRequest { address: None, expected_version, members: Some(members) };
        self.call(Subject::Members, RegistryRequest::SwapMembers(request), None, now, outbox);
    }

    fn is_free(&self, subject: &Subject, now: Now) -> bool {
        self.busy.get(subject).is_none_or(|&until_ms| until_ms <= now.steady_ms)
    }

    /// Does nothing if the subject is busy: every caller tries again while it has a reason to.
    fn call(
        &mut self,
        subject: Subject,
        request: RegistryRequest,
        fallback: Option<Subscription>,
        now: Now,
        outbox: &mut Outbox,
    ) -> bool {
        if self.calls.len() >= MAX_CALLS && matches!(subject, Subject::Queue(_)) {
            self.has_overflowed = true;
            return false;
        } else if !self.is_free(&subject, now) {
            return false;
        }
        let founds = match &request {
            RegistryRequest::Create(create) => create.subscription.as_ref().map(|new| new.id),
            RegistryRequest::Claim(claim) => (claim.epoch == 1).then_some(claim.id),
            _ => None,
        };
        let (call, is_create) =
            (CallId(outbox.next_id()), matches!(request, RegistryRequest::Create(_)));
        self.busy.insert(subject.clone(), u64::MAX);
        self.calls.insert(call, Call { subject, fallback, is_create, founds: founds.map(QueueId) });
        outbox.push(Effect::Registry { call, request });
        true
    }
}
