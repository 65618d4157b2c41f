//! The store under `topicmesh up`: one address, in one file.

mod journal;
mod version1;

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
    AddressRef, RemoveRequest, ReportRequest, Subscription, Views, WatchEvent,
};
use topicmesh_resources::Manifest;

use self::journal::{Change, Journal};
use crate::{
    arguments,
    feed::{Changes, Feed, Removal, Shards},
    key::QueueKey,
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
    unreported: watch::Sender<Unreported>,
}

/// What the manifest has, and the leader has not reported on.
#[derive(Default)]
struct Unreported {
    definitions: bool,
    queues: BTreeSet<QueueKey>,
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
        // Unless the file has a version, this one is written to it below.
        let views = Views { version: random()?, ..Views::default() };
        feed.set_shards(Shards { target_members, views, ..Shards::default() });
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

    /// Waits until all that the manifest asks for is in force, or was refused.
    pub async fn applied(&self) {
        let mut unreported = self.0.unreported.subscribe();
        unreported
            .wait_for(|it| !it.definitions && it.queues.is_empty())
            .await
            .expect("the store has the sender");
    }

    /// Waits until a write has failed.
    pub async fn failure(&self) -> anyhow::Error {
        anyhow!("cannot write {}: {}", self.0.path.display(), self.0.failure.wait().await)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("the store does not panic")
    }

    /// Stores the change that `decide` asks for, if any. Gives the views as they then are.
    async fn update(
        &self,
        decide: impl FnOnce(&Feed) -> Result<Option<Change>, Status> + Send + 'static,
    ) -> Result<Views, Status> {
        let store = self.clone();
        let unwritable = || Status::unavailable("the registry's file cannot be written");
        let work = move || {
            let State { feed, journal } = &mut *store.state();
            if store.0.failure.initialized() {
                return Err(unwritable());
            }
            if let Some(change) = decide(feed)? {
                if let Err(error) = journal.append(&change, changes(feed)) {
                    store.0.failure.set(error).ok();
                    return Err(unwritable());
                }
                apply(feed, change);
            }
            Ok(feed.views().clone())
        };
        tokio::task::spawn_blocking(work).await.map_err(|_| unwritable())?
    }
}

impl Store for FileStore {
    fn is_ready(&self) -> bool {
        !self.0.failure.initialized()
    }

    fn watch(&self, _: &AddressRef) -> Result<(Vec<WatchEvent>, Changes), Status> {
        Ok(self.state().feed.watch())
    }

    /// `up` runs one release, and the service's log has any refusal.
    fn note_release(&self, _: &AddressRef, _is_old: bool) {}

    async fn swap_views(&self, _: &AddressRef, views: Views) -> Result<Views, Status> {
        self.update(move |feed| Ok(store::swapped(feed.views(), &views).map(set_views))).await
    }

    async fn mirror(&self, _: &AddressRef, queue: Subscription) -> Result<(), Status> {
        self.update(move |feed| Ok(mirrored(feed, queue).map(put))).await.map(drop)
    }

    async fn remove(&self, _: &AddressRef, removal: RemoveRequest) -> Result<(), Status> {
        let RemoveRequest { virtual_host, name, id, view, .. } = removal;
        let key = QueueKey::new(&virtual_host, &name);
        let shared = self.0.clone();
        let decide = move |feed: &Feed| {
            if feed.get(&key).is_none_or(|stored| stored.id != id) {
                return Ok(None);
            }
            store::check_active(feed.views(), view)?;
            if shared.unreported.send_if_modified(|unreported| unreported.queues.remove(&key)) {
                tracing::warn!(
                    queue = name,
                    "this queue of the manifest was deleted; start again to have it back"
                );
            }
            Ok(Some(Change { delete: Some(name), virtual_host, ..Change::default() }))
        };
        self.update(decide).await.map(drop)
    }

    /// There is no status to write to. The admin verbs have the figures and the problems.
    async fn report(&self, _: &AddressRef, report: ReportRequest) -> Result<(), Status> {
        for queue in report.subscriptions.iter().filter(|queue| !queue.problem.is_empty()) {
            tracing::warn!(queue = queue.name, problem = queue.problem, "a spec is not in force");
        }
        if !report.unfollowed.is_empty() {
            tracing::warn!(problem = report.unfollowed, "a spec is not in force");
        }
        self.0.unreported.send_modify(|unreported| {
            unreported.definitions &= report.followed == 0;
            for queue in &report.subscriptions {
                unreported.queues.remove(&QueueKey::new(&queue.virtual_host, &queue.name));
            }
        });
        Ok(())
    }
}

/// What to store for one of the leader's queues, if anything.
fn mirrored(feed: &Feed, queue: Subscription) -> Option<Subscription> {
    let (id, stored) = (queue.id, feed.get(&QueueKey::of(&queue)));
    let new = match stored {
        Some(stored) if stored.id == id || !stored.applied.is_empty() => stored.clone(),
        // The leader's log may know it as applied, but the manifest does not have it.
        _ => Subscription { applied: Vec::new(), ..queue },
    };
    let new = Subscription { id, claimed: true, ..new };
    (stored != Some(&new) && !feed.was_deleted(id)).then_some(new)
}

fn set_views(views: Views) -> Change {
    Change { views: Some(views), ..Change::default() }
}

fn put(subscription: Subscription) -> Change {
    Change { put: Some(subscription), ..Change::default() }
}

fn apply(feed: &mut Feed, change: Change) {
    if let Some(views) = change.views {
        feed.set_views(views);
    }
    if let Some(subscription) = change.put {
        feed.put(subscription);
    }
    if let Some(name) = change.delete {
        feed.remove(&QueueKey::new(&change.virtual_host, &name), Removal::OnPurpose);
    }
}

/// The shortest journal that gives this state.
fn changes(feed: &Feed) -> impl Iterator<Item = Change> {
    std::iter::once(set_views(feed.views().clone())).chain(feed.subscriptions().cloned().map(put))
}

/// Like `kubectl apply`, which deletes no queue that the manifest leaves out.
fn apply_manifest(feed: &mut Feed, manifest: &Manifest) -> anyhow::Result<Unreported> {
    let address = manifest.address()?;
    feed.set_definitions(arguments::definitions(address));
    let mut wanted = BTreeMap::<QueueKey, Subscription>::new();
    for resource in manifest.subscriptions.iter().filter(|s| s.spec.address == address.name()) {
        let new = arguments::subscription(resource, random()?.max(1));
        wanted
            .entry(QueueKey::of(&new))
            .and_modify(|queue| merge::merge(queue, &new))
            .or_insert(new);
    }
    let left_out =
        feed.subscriptions().filter(|stored| !wanted.contains_key(&QueueKey::of(stored)));
    for stored in left_out.cloned().collect::<Vec<_>>() {
        if stored.claimed {
            feed.put(Subscription { applied: Vec::new(), ..stored });
        } else {
            // If it became a queue all the same, the leader mirrors that.
            feed.remove(&QueueKey::of(&stored), Removal::Lost);
        }
    }
    let queues = wanted.keys().cloned().collect();
    for mut new in wanted.into_values() {
        if let Some(stored) = feed.get(&QueueKey::of(&new)) {
            (new.id, new.claimed) = (stored.id, stored.claimed);
        }
        feed.put(new);
    }
    Ok(Unreported { definitions: address.spec.has_definitions(), queues })
}

fn random() -> anyhow::Result<u64> {
    getrandom::u64().map_err(|error| anyhow!("no random numbers: {error}"))
}
