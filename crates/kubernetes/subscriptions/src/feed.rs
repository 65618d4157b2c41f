//! One address's state as shards see it, and the stream of its changes.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use futures::{Stream, stream};
use prost::Message;
use tokio::sync::broadcast;
use tonic::Status;
use topicmesh_proto::v1::{Definitions, Subscription, Views, WatchEvent};

use crate::key::QueueKey;

/// A watcher that falls further behind gets a new listing.
const BUFFERED_CHANGES: usize = 1024;
/// A shard that was away while more queues than this were deleted mirrors the oldest again.
const REMEMBERED_DELETIONS: usize = 4096;
/// Well below gRPC's limit of 4 MiB for a message.
const EVENT_BYTES: usize = 1 << 20;

pub type Changes = broadcast::Receiver<Arc<WatchEvent>>;

#[derive(Default)]
pub struct Feed {
    shards: Shards,
    definitions: Option<Definitions>,
    subscriptions: BTreeMap<QueueKey, Subscription>,
    deleted: VecDeque<u64>,
    /// Absent until somebody watches, so that a parked address costs no buffer.
    watchers: Option<broadcast::Sender<Arc<WatchEvent>>>,
}

/// What every event says about the shards.
#[derive(Clone, Default, PartialEq)]
pub struct Shards {
    pub target_members: u32,
    pub views: Views,
    pub parked: bool,
    pub recover: String,
}

/// Why a subscription is no longer stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// Shards delete the queue and its messages.
    OnPurpose,
    /// Shards keep the queue, and mirror it again.
    Lost,
}

impl Feed {
    pub fn views(&self) -> &Views {
        &self.shards.views
    }

    pub fn get(&self, key: &QueueKey) -> Option<&Subscription> {
        self.subscriptions.get(key)
    }

    pub fn subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.subscriptions.values()
    }

    pub fn was_deleted(&self, id: u64) -> bool {
        self.deleted.contains(&id)
    }

    pub fn set_shards(&mut self, shards: Shards) {
        if shards != self.shards {
            // A new lineage may come of a backup that was restored precisely to undo a deletion.
            let lineage = |it: &Shards| it.views.active.as_ref().map(|view| view.lineage);
            if lineage(&self.shards).is_some_and(|old| Some(old) != lineage(&shards)) {
                self.deleted.clear();
            }
            self.shards = shards;
            self.send(self.event());
        }
    }

    pub fn set_definitions(&mut self, new: Definitions) {
        if self.definitions.as_ref() != Some(&new) {
            self.definitions = Some(new);
            self.send(WatchEvent { definitions: self.definitions.clone(), ..self.event() });
        }
    }

    pub fn set_views(&mut self, views: Views) {
        self.set_shards(Shards { views, ..self.shards.clone() });
    }

    pub fn put(&mut self, new: Subscription) {
        let old = self.subscriptions.insert(QueueKey::of(&new), new.clone());
        if old.as_ref() != Some(&new) {
            self.deleted.retain(|&id| id != new.id);
            let missing = old.map(|old| old.id).filter(|&id| id != new.id).into_iter().collect();
            self.send(WatchEvent { changed: vec![new], missing, ..self.event() });
        }
    }

    pub fn remove(&mut self, key: &QueueKey, removal: Removal) {
        let Some(Subscription { id, .. }) = self.subscriptions.remove(key) else { return };
        let mut event = self.event();
        match removal {
            Removal::Lost => event.missing.push(id),
            Removal::OnPurpose => {
                event.deleted.push(id);
                if self.deleted.len() == REMEMBERED_DELETIONS {
                    self.deleted.pop_front();
                }
                self.deleted.push_back(id);
            }
        }
        self.send(event);
    }

    /// Makes every watcher ask for a new listing.
    pub fn interrupt(&mut self) {
        self.watchers = None;
    }

    /// For a new address of the same name. Its volumes may come from a backup that was restored
    /// precisely to undo one of the old address's deletions.
    pub fn start_over(&mut self) {
        self.deleted.clear();
        self.definitions = None;
        self.interrupt();
    }

    pub fn watch(&mut self) -> (Vec<WatchEvent>, Changes) {
        let mut listing = Vec::new();
        let mut event =
            WatchEvent { reset: true, definitions: self.definitions.clone(), ..self.event() };
        let mut bytes = 0;
        for subscription in self.subscriptions.values() {
            if bytes > EVENT_BYTES {
                listing.push(std::mem::replace(&mut event, self.event()));
                bytes = 0;
            }
            bytes += subscription.encoded_len();
            event.changed.push(subscription.clone());
        }
        let deleted = self.deleted.iter().copied().collect();
        listing.push(WatchEvent { complete: true, deleted, ..event });
        let watchers =
            self.watchers.get_or_insert_with(|| broadcast::Sender::new(BUFFERED_CHANGES));
        (listing, watchers.subscribe())
    }

    fn event(&self) -> WatchEvent {
        let Shards { target_members, views, parked, recover } = self.shards.clone();
        WatchEvent { target_members, views: Some(views), parked, recover, ..Default::default() }
    }

    fn send(&mut self, event: WatchEvent) {
        self.watchers.take_if(|watchers| watchers.send(Arc::new(event)).is_err());
    }
}

/// A listing, then changes, then a new listing whenever changes were missed. It ends with the
/// first error of `list`.
pub fn follow(
    list: impl Fn() -> Result<(Vec<WatchEvent>, Changes), Status>,
) -> Result<impl Stream<Item = Result<WatchEvent, Status>>, Status> {
    let (listing, changes) = list()?;
    Ok(stream::try_unfold(
        (list, listing.into_iter(), changes),
        |(list, mut listing, mut changes)| async move {
            let event = loop {
                if let Some(event) = listing.next() {
                    break event;
                }
                if let Ok(event) = changes.recv().await {
                    break Arc::unwrap_or_clone(event);
                }
                let fresh = list()?;
                (listing, changes) = (fresh.0.into_iter(), fresh.1);
            };
            Ok(Some((event, (list, listing, changes))))
        },
    ))
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, sync::Mutex};

    use futures::TryStreamExt;

    use super::*;

    fn queue(id: u64) -> Subscription {
        Subscription { name: format!("{id:0>255}"), id, ..Default::default() }
    }

    #[tokio::test]
    async fn a_slow_watcher_gets_a_new_listing_in_pieces_and_misses_no_deletion() {
        let feed = Mutex::new(Feed::default());
        let mut events = pin!(follow(|| Ok(feed.lock().unwrap().watch())).unwrap());
        assert!(events.try_next().await.unwrap().unwrap().complete);

        (1..=5000).for_each(|id| feed.lock().unwrap().put(queue(id)));
        feed.lock().unwrap().remove(&QueueKey::of(&queue(1)), Removal::OnPurpose);
        feed.lock().unwrap().remove(&QueueKey::of(&queue(2)), Removal::Lost);

        let first = events.try_next().await.unwrap().unwrap();
        let last = events.try_next().await.unwrap().unwrap();
        assert!(first.reset && !first.complete && last.complete && !last.reset);
        assert_eq!(first.changed.len() + last.changed.len(), 4998);
        assert_eq!(last.deleted, [1]);
    }
}
