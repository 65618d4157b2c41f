//! The subscription service: what it stores, and how it answers.

use std::{collections::BTreeMap, mem};

use topicmesh_engine::{RegistryReply, RegistryRequest};
use topicmesh_proto::v1::{RemoveRequest, ReportRequest, Subscription, View, Views, WatchEvent};

#[derive(Default)]
pub struct FakeRegistry {
    pub is_down: bool,
    /// Every mirror fails with this, as under a quota.
    pub mirror_error: Option<String>,
    target_members: u32,
    parked: bool,
    recover: String,
    views: Views,
    subscriptions: BTreeMap<String, Subscription>,
    deleted: Vec<u64>,
    reports: BTreeMap<u32, ReportRequest>,
    view_writes: u64,
    mirror_writes: u64,
    /// For the watchers.
    news: Vec<WatchEvent>,
    /// For the checkers.
    activated: Vec<View>,
}

/// What people see of it, and do to it.
impl FakeRegistry {
    pub fn views(&self) -> &Views {
        &self.views
    }

    /// How many swaps have been stored.
    pub fn view_writes(&self) -> u64 {
        self.view_writes
    }

    /// How many mirrors have been made, changed or removed.
    pub fn mirror_writes(&self) -> u64 {
        self.mirror_writes
    }

    pub fn subscription(&self, queue: &str) -> Option<&Subscription> {
        self.subscriptions.get(queue)
    }

    pub fn last_report(&self, ordinal: u32) -> Option<&ReportRequest> {
        self.reports.get(&ordinal)
    }

    /// Somebody applies a `DurableSubscription`.
    pub fn apply(&mut self, subscription: Subscription) {
        self.subscriptions.insert(subscription.name.clone(), subscription.clone());
        self.announce(WatchEvent { changed: vec![subscription], ..WatchEvent::default() });
    }

    pub fn set_parked(&mut self, parked: bool) {
        self.parked = parked;
        self.announce(WatchEvent::default());
    }

    pub(crate) fn annotate_recover(&mut self, view: String) {
        self.recover = view;
        self.announce(WatchEvent::default());
    }

    pub(crate) fn target_members(&self) -> u32 {
        self.target_members
    }

    pub(crate) fn set_target_members(&mut self, target_members: u32) {
        self.target_members = target_members;
        self.announce(WatchEvent::default());
    }

    /// Whether the active view or the proposal has a member in this place.
    pub(crate) fn lists(&self, ordinal: u32) -> bool {
        let views = self.views.active.iter().chain(&self.views.proposed);
        views.flat_map(|view| &view.members).any(|member| member.ordinal == ordinal)
    }

    /// Starts a new store, whose versions count from a number that no other store has had.
    pub(crate) fn wipe(&mut self, version: u64) {
        let missing = mem::take(&mut self.subscriptions).into_values().map(|it| it.id).collect();
        self.views = Views { version, ..Views::default() };
        self.deleted.clear();
        self.announce(WatchEvent { missing, ..WatchEvent::default() });
    }

    pub(crate) fn take_activated(&mut self) -> Vec<View> {
        mem::take(&mut self.activated)
    }
}

/// What shards see of it.
impl FakeRegistry {
    pub(crate) fn answer(&mut self, request: RegistryRequest) -> RegistryReply {
        match request {
            RegistryRequest::SwapViews(swap) => self.swap(swap.views.unwrap_or_default()),
            RegistryRequest::Mirror(mirror) => self.mirror(mirror.subscription.unwrap_or_default()),
            RegistryRequest::Remove(remove) => self.remove(remove),
            RegistryRequest::Report(report) => {
                self.reports.insert(report.ordinal, report);
                RegistryReply::Done
            }
        }
    }

    fn swap(&mut self, views: Views) -> RegistryReply {
        if views.version == self.views.version {
            if views.active != self.views.active {
                self.activated.extend(views.active.clone());
            }
            self.views = Views { version: views.version.wrapping_add(1), ..views };
            self.view_writes += 1;
            self.announce(WatchEvent::default());
        }
        RegistryReply::Views(self.views.clone())
    }

    fn mirror(&mut self, queue: Subscription) -> RegistryReply {
        if let Some(error) = &self.mirror_error {
            return RegistryReply::Failed(error.clone());
        }
        let stored = self.subscriptions.get(&queue.name);
        let missing = stored.map(|it| it.id).filter(|&id| id != queue.id).into_iter().collect();
        let applied = stored.filter(|it| !it.applied.is_empty()).cloned();
        let new = Subscription { id: queue.id, claimed: true, ..applied.unwrap_or(queue) };
        if stored != Some(&new) && !self.deleted.contains(&new.id) {
            self.subscriptions.insert(new.name.clone(), new.clone());
            self.mirror_writes += 1;
            self.announce(WatchEvent { changed: vec![new], missing, ..WatchEvent::default() });
        }
        RegistryReply::Done
    }

    fn remove(&mut self, request: RemoveRequest) -> RegistryReply {
        let RemoveRequest { name, id, view, .. } = request;
        if self.views.active.as_ref().is_none_or(|active| active.id != view) {
            return RegistryReply::Failed("another view is active".into());
        } else if self.subscriptions.get(&name).is_some_and(|stored| stored.id == id) {
            self.subscriptions.remove(&name);
            self.deleted.push(id);
            self.mirror_writes += 1;
            self.announce(WatchEvent { deleted: vec![id], ..WatchEvent::default() });
        }
        RegistryReply::Done
    }

    /// The first event of a watch.
    pub(crate) fn listing(&self) -> WatchEvent {
        self.stamp(WatchEvent {
            reset: true,
            complete: true,
            changed: self.subscriptions.values().cloned().collect(),
            deleted: self.deleted.clone(),
            ..WatchEvent::default()
        })
    }

    pub(crate) fn take_news(&mut self) -> Vec<WatchEvent> {
        mem::take(&mut self.news)
    }

    fn announce(&mut self, event: WatchEvent) {
        self.news.push(self.stamp(event));
    }

    fn stamp(&self, event: WatchEvent) -> WatchEvent {
        WatchEvent {
            target_members: self.target_members,
            parked: self.parked,
            recover: self.recover.clone(),
            views: Some(self.views.clone()),
            ..event
        }
    }
}
