//! The store under `topicmesh up`: one address, in one file.

mod journal;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Context, anyhow};
use tokio::sync::{SetOnce, watch};
use tonic::Status;
use topicmesh_proto::v1::{
    AddressRef, ClaimRequest, Members, ReportRequest, Subscription, WatchEvent,
};
use topicmesh_resources::Manifest;

use self::journal::{Change, Journal};
use crate::{
    arguments,
    feed::{Changes, Feed, Removal},
    merge,
    store::{self, Store},
};

#[derive(Clone)]
pub struct FileStore(Arc<Shared>);

struct Shared {
    path: PathBuf,
    state: Mutex<State>,
    /// After a failed write nobody knows what the file holds, so nothing more is answered.
    failure: SetOnce<io::Error>,
    /// The manifest's queues that no shard has reported on.
    unreported: watch::Sender<BTreeSet<String>>,
}

struct State {
    feed: Feed,
    journal: Journal,
}

impl FileStore {
    pub fn open(
        path: &Path,
        target_members: u32,
        manifest: Option<&Manifest>,
    ) -> anyhow::Result<Self> {
        let mut feed = Feed::default();
        feed.set_shards(target_members, Members::default());
        Journal::read(path)?.into_iter().for_each(|change| apply(&mut feed, change));
        let applied = manifest.map(|manifest| apply_manifest(&mut feed, manifest)).transpose()?;
        let unreported = watch::Sender::new(applied.unwrap_or_default());
        let journal = Journal::create(path, changes(&feed))
            .with_context(|| format!("cannot write {}", path.display()))?;
        let state = Mutex::new(State { feed, journal });
        Ok(Self(Arc::new(Shared {
            path: path.to_owned(),
            state,
            failure: SetOnce::new(),
            unreported,
        })))
    }

    /// Waits until each of the manifest's subscriptions is in force, or was refused.
    pub async fn applied(&self) {
        let mut unreported = self.0.unreported.subscribe();
        unreported.wait_for(BTreeSet::is_empty).await.expect("the store has the sender");
    }

    /// Waits until a write has failed.
    pub async fn failure(&self) -> anyhow::Error {
        anyhow!("cannot write {}: {}", self.0.path.display(), self.0.failure.wait().await)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("the store does not panic")
    }

    /// Stores the change that `decide` asks for, if any, then answers from the new state.
    async fn update<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&Feed) -> Option<Change> + Send + 'static,
        answer: impl FnOnce(&Feed) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let store = self.clone();
        let work = move || {
            let State { feed, journal } = &mut *store.state();
            if store.0.failure.initialized() {
                return None;
            }
            if let Some(change) = decide(feed) {
                let written = journal.append(&change, changes(feed));
                written.map_err(|error| store.0.failure.set(error)).ok()?;
                apply(feed, change);
            }
            Some(answer(feed))
        };
        let answer = tokio::task::spawn_blocking(work).await.ok().flatten();
        answer.ok_or_else(|| Status::unavailable("the registry's file cannot be written"))
    }
}

impl Store for FileStore {
    fn is_ready(&self) -> bool {
        !self.0.failure.initialized()
    }

    fn watch(&self, _: &AddressRef) -> Result<(Vec<WatchEvent>, Changes), Status> {
        Ok(self.state().feed.watch())
    }

    async fn swap_members(
        &self,
        _: &AddressRef,
        expected_version: u64,
        members: Members,
    ) -> Result<Members, Status> {
        let change = Change { members: Some(members), ..Change::default() };
        let decide =
            move |feed: &Feed| (feed.members().version == expected_version).then_some(change);
        self.update(decide, |feed| feed.members().clone()).await
    }

    async fn create(
        &self,
        _: &AddressRef,
        new: Subscription,
    ) -> Result<Option<Subscription>, Status> {
        let name = new.name.clone();
        let decide = move |feed: &Feed| match feed.get(&new.name) {
            _ if feed.was_deleted(new.id) => None,
            Some(stored) => store::adopted(stored, &new).map(put),
            // The shard's log may know it as applied, but the manifest does not have it.
            None => Some(put(Subscription { applied: Vec::new(), ..new })),
        };
        self.update(decide, move |feed| feed.get(&name).cloned()).await
    }

    async fn claim(
        &self,
        _: &AddressRef,
        claim: ClaimRequest,
    ) -> Result<Option<Subscription>, Status> {
        let name = claim.name.clone();
        let decide = move |feed: &Feed| store::claimed(feed.get(&claim.name)?, &claim).map(put);
        self.update(decide, move |feed| feed.get(&name).cloned()).await
    }

    async fn delete(&self, _: &AddressRef, name: String, id: u64) -> Result<(), Status> {
        if self.0.unreported.send_if_modified(|unreported| unreported.remove(&name)) {
            tracing::warn!(
                queue = name,
                "this queue of the manifest was deleted; start again to have it back"
            );
        }
        let decide = move |feed: &Feed| {
            (feed.get(&name)?.id == id).then(|| Change { delete: Some(name), ..Change::default() })
        };
        self.update(decide, |_| ()).await
    }

    /// There is no status to write to. The admin verbs have the figures and the problems.
    async fn report(&self, _: &AddressRef, report: ReportRequest) -> Result<(), Status> {
        for queue in report.subscriptions.iter().filter(|queue| !queue.problem.is_empty()) {
            tracing::warn!(queue = queue.name, problem = queue.problem, "a spec is not in force");
        }
        self.0.unreported.send_modify(|unreported| {
            report.subscriptions.iter().for_each(|queue| _ = unreported.remove(&queue.name));
        });
        Ok(())
    }
}

fn put(subscription: Subscription) -> Change {
    Change { put: Some(subscription), ..Change::default() }
}

fn apply(feed: &mut Feed, change: Change) {
    if let Some(members) = change.members {
        feed.set_members(members);
    }
    if let Some(subscription) = change.put {
        feed.put(subscription);
    }
    if let Some(name) = change.delete {
        feed.remove(&name, Removal::OnPurpose);
    }
}

/// The shortest journal that gives this state.
fn changes(feed: &Feed) -> impl Iterator<Item = Change> {
    let members = Change { members: Some(feed.members().clone()), ..Change::default() };
    std::iter::once(members).chain(feed.subscriptions().cloned().map(put))
}

/// Like `kubectl apply`, which deletes no queue that the manifest leaves out. Gives its queues.
fn apply_manifest(feed: &mut Feed, manifest: &Manifest) -> anyhow::Result<BTreeSet<String>> {
    let address = manifest.address()?.name();
    let mut wanted = BTreeMap::<&str, Subscription>::new();
    for resource in manifest.subscriptions.iter().filter(|s| s.spec.address == address) {
        let id = getrandom::u64().map_err(|e| anyhow!("no random numbers: {e}"))?.max(1);
        let new = arguments::subscription(resource, id);
        wanted.entry(resource.queue()).and_modify(|queue| merge::merge(queue, &new)).or_insert(new);
    }
    let left_out = feed.subscriptions().filter(|stored| !wanted.contains_key(&*stored.name));
    for stored in left_out.cloned().collect::<Vec<_>>() {
        match stored.epoch {
            // It never became a queue.
            0 => feed.remove(&stored.name, Removal::Lost),
            _ => feed.put(Subscription { applied: Vec::new(), ..stored }),
        }
    }
    let queues = wanted.keys().map(|&queue| queue.to_owned()).collect();
    for mut new in wanted.into_values() {
        if let Some(stored) = feed.get(&new.name) {
            (new.id, new.home, new.epoch) = (stored.id, stored.home, stored.epoch);
        }
        feed.put(new);
    }
    Ok(queues)
}
