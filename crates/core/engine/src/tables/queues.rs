//! Which queues there are, and where each is at home.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Bound,
    sync::Arc,
};

use topicmesh_log::Origin;
use topicmesh_proto::{
    records::{Queue, SavedQueue},
    v1::{Member, Subscription},
};

use crate::{Position, QueueDeclaration, QueueId, policy::Policy, position::Malformed, value};

#[derive(Debug, Default)]
pub(crate) struct Queues {
    entries: BTreeMap<QueueId, QueueEntry>,
    /// Two queues can have one name after a partition. The older one has it.
    names: BTreeSet<(String, u64, QueueId)>,
    /// Where each was deleted, so that a record which arrives later cannot bring it back.
    pub deleted: BTreeMap<QueueId, Position>,
    refusing: usize,
}

#[derive(Debug)]
pub(crate) struct QueueEntry {
    pub id: QueueId,
    pub declaration: QueueDeclaration,
    pub policy: Arc<Policy>,
    pub home: Member,
    pub epoch: u64,
    /// The origin whose client has it exclusively.
    pub owner: Option<Origin>,
    /// Of the record that declared it.
    pub position: Position,
    /// The `DurableSubscription`s that somebody applied for it.
    pub applied: Vec<String>,
    /// Rises with each change of `applied`.
    pub applied_version: u64,
    clock: u64,
}

impl QueueEntry {
    pub fn name(&self) -> &str {
        &self.declaration.name
    }

    pub fn subscription(&self) -> Subscription {
        Subscription {
            applied: self.applied.clone(),
            applied_version: self.applied_version,
            ..subscription(self.id, &self.declaration, self.home, self.epoch)
        }
    }
}

pub(crate) fn subscription(
    id: QueueId,
    declaration: &QueueDeclaration,
    home: Member,
    epoch: u64,
) -> Subscription {
    Subscription {
        name: declaration.name.clone(),
        id: id.0,
        durable: declaration.durable,
        auto_delete: declaration.auto_delete,
        arguments: value::table_to_proto(&declaration.arguments),
        home: Some(home),
        epoch,
        ..Subscription::default()
    }
}

pub(crate) fn declaration(subscription: &Subscription, exclusive: bool) -> QueueDeclaration {
    QueueDeclaration {
        name: subscription.name.clone(),
        durable: subscription.durable,
        exclusive,
        auto_delete: subscription.auto_delete,
        arguments: value::table_from_proto(&subscription.arguments),
    }
}

impl Queues {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, id: QueueId) -> Option<&QueueEntry> {
        self.entries.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &QueueEntry> {
        self.entries.values()
    }

    pub fn named(&self, name: &str) -> Option<&QueueEntry> {
        let (found, _, id) = self.names.range((name.to_owned(), 0, QueueId(0))..).next()?;
        self.get(*id).filter(|_| found == name)
    }

    /// The older, shared queue that has this shared queue's name, if there is one.
    pub fn heir_of(&self, id: QueueId) -> Option<QueueId> {
        let entry = self.get(id).filter(|entry| entry.owner.is_none())?;
        let heir = self.named(entry.name())?;
        (heir.id != id && heir.owner.is_none()).then_some(heir.id)
    }

    /// Those whose name an older queue has.
    pub fn shadowed(&self) -> impl Iterator<Item = QueueId> {
        let pairs = self.names.iter().zip(self.names.iter().skip(1));
        pairs.filter(|(older, younger)| older.0 == younger.0).map(|(_, younger)| younger.2)
    }

    /// In order of name.
    pub fn after(&self, name: Option<&str>) -> impl Iterator<Item = &QueueEntry> {
        let past = |name: &str| Bound::Excluded((name.to_owned(), u64::MAX, QueueId(u64::MAX)));
        self.names
            .range((name.map_or(Bound::Unbounded, past), Bound::Unbounded))
            .map(|(_, _, id)| &self.entries[id])
    }

    /// Whether any queue refuses publishes when it is full.
    pub fn any_refuses(&self) -> bool {
        self.refusing > 0
    }

    /// Returns the queue if it is new, or has a new home.
    pub fn apply(
        &mut self,
        position: Position,
        clock: u64,
        queue: Queue,
    ) -> Result<Option<QueueId>, Malformed> {
        let mut subscription = queue.subscription.ok_or(Malformed)?;
        let (applied_version, applied) =
            (subscription.applied_version, mem::take(&mut subscription.applied));
        let (id, epoch) = (QueueId(subscription.id), subscription.epoch);
        let home = subscription.home.ok_or(Malformed)?;
        if self.deleted.contains_key(&id) {
            return Ok(None);
        }
        if let Some(entry) = self.entries.get_mut(&id) {
            // Every shard must come to the same age, whichever record it gets first.
            if clock < entry.clock {
                self.names.remove(&(subscription.name.clone(), entry.clock, id));
                self.names.insert((subscription.name, clock, id));
                (entry.clock, entry.position) = (clock, position);
            }
            if (applied_version, &applied) > (entry.applied_version, &entry.applied) {
                (entry.applied_version, entry.applied) = (applied_version, applied);
            }
            let moved = (epoch, home) > (entry.epoch, entry.home);
            if moved {
                (entry.epoch, entry.home) = (epoch, home);
            }
            return Ok(moved.then_some(id));
        }
        let owner = (queue.owner != 0).then_some(Origin(queue.owner));
        let declaration = declaration(&subscription, owner.is_some());
        let policy = Arc::new(Policy::read(&declaration));
        self.refusing += usize::from(policy.refuses());
        self.names.insert((subscription.name, clock, id));
        self.entries.insert(
            id,
            QueueEntry {
                id,
                declaration,
                policy,
                home,
                epoch,
                owner,
                position,
                applied,
                applied_version,
                clock,
            },
        );
        Ok(Some(id))
    }

    pub fn delete(&mut self, id: QueueId, position: Position) {
        self.deleted.entry(id).or_insert(position);
        if let Some(entry) = self.entries.remove(&id) {
            self.refusing -= usize::from(entry.policy.refuses());
            self.names.remove(&(entry.declaration.name, entry.clock, id));
        }
    }

    pub fn save(&self) -> Vec<SavedQueue> {
        let save = |entry: &QueueEntry| SavedQueue {
            queue: Some(Queue {
                subscription: Some(entry.subscription()),
                owner: entry.owner.unwrap_or_default().0,
            }),
            clock: entry.clock,
            position: Some(entry.position.into()),
        };
        self.iter().map(save).collect()
    }
}
