//! Calls to the subscription service, and what it has said of the views and of the address.

use std::collections::BTreeMap;

use topicmesh_proto::v1::{Views, WatchEvent};

use super::Cluster;
use crate::{CallId, Effect, Now, RegistryRequest, outbox::Outbox, store::Store};

/// How many calls may be under way before those about queues must wait.
const MAX_CALLS: usize = 32;

#[derive(Default)]
pub(crate) struct Registry {
    /// How many shards there should be. A parked address keeps its last count.
    places: Option<u32>,
    /// `None` while the service is out of reach.
    views: Option<Views>,
    is_parked: bool,
    /// The name of the view that the address's owner says to recover from.
    recover: String,
    /// The service has listed every queue, and is reporting each change.
    is_current: bool,
    calls: BTreeMap<CallId, Subject>,
    /// No call is made on these subjects before then: one is under way, or has just been made.
    busy: BTreeMap<Subject, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Views,
    Report,
    /// By the names of its virtual host and itself.
    Queue(String, String),
}

impl Registry {
    pub fn is_current(&self) -> bool {
        self.is_current
    }

    pub fn is_parked(&self) -> bool {
        self.is_parked
    }

    pub fn places(&self) -> Option<u32> {
        self.places
    }

    pub fn views(&self) -> Option<&Views> {
        self.views.as_ref()
    }

    pub fn recover(&self) -> &str {
        &self.recover
    }

    pub fn lose_watch(&mut self) {
        (self.is_current, self.views) = (false, None);
    }

    /// How many more calls about queues may be made for now.
    pub fn room(&self) -> usize {
        MAX_CALLS.saturating_sub(self.calls.len())
    }

    pub fn is_free(&self, subject: &Subject, now: Now) -> bool {
        self.busy.get(subject).is_none_or(|&until_ms| until_ms <= now.steady_ms)
    }

    /// Does nothing if the subject is busy: every caller tries again while it has a reason to.
    /// Gives whether the call was made.
    pub fn call(
        &mut self,
        subject: Subject,
        request: RegistryRequest,
        now: Now,
        outbox: &mut Outbox,
    ) -> bool {
        if !self.is_free(&subject, now) {
            return false;
        }
        let call = CallId(outbox.next_id());
        self.busy.insert(subject.clone(), u64::MAX);
        self.calls.insert(call, subject);
        outbox.push(Effect::Registry { call, request });
        true
    }

    /// Ends a call that has been answered, and gives its subject.
    pub fn answered(&mut self, id: CallId) -> Option<Subject> {
        self.calls.remove(&id).inspect(|subject| _ = self.busy.remove(subject))
    }

    /// Leaves a subject alone for a while.
    pub fn pause(&mut self, subject: Subject, until_ms: u64) {
        self.busy.insert(subject, until_ms);
    }

    pub fn end_pauses(&mut self, now: Now) {
        self.busy.retain(|_, until_ms| *until_ms > now.steady_ms);
    }
}

impl Cluster {
    pub fn hear_watch(&mut self, event: &WatchEvent, store: &mut Store) {
        let registry = &mut self.registry;
        registry.is_current = registry.is_current && !event.reset || event.complete;
        registry.places = Some(event.target_members).filter(|&it| it > 0).or(registry.places);
        registry.is_parked = event.parked;
        registry.recover.clone_from(&event.recover);
        if event.reset {
            registry.views = None;
        }
        event.views.iter().for_each(|views| self.take_views(views.clone(), store));
    }

    /// For what a swap has left in the service.
    pub fn hear_views(&mut self, views: Views, store: &mut Store) {
        if self.registry.views.is_some() {
            self.take_views(views, store);
        }
    }

    fn take_views(&mut self, views: Views, store: &mut Store) {
        /// Replies and events overtake each other by far fewer swaps. A store that was lost and
        /// begun again is at any distance.
        const MAX_OVERTAKEN: u64 = 1 << 20;
        let is_overtaken =
            |known: &Views| known.version.wrapping_sub(views.version) < MAX_OVERTAKEN;
        if !self.registry.views.as_ref().is_some_and(is_overtaken) {
            views.active.iter().for_each(|view| self.hear_view(view, true, store));
            views.proposed.iter().for_each(|proposal| self.hear_proposal(proposal, store));
            self.registry.views = Some(views);
        }
    }
}
