//! Which queues there are, and where each is at home.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use topicmesh_log::Origin;
use topicmesh_proto::{
    records::{Applied, PastTtl, Queue, SavedQueue},
    v1::{DesiredBinding, Member},
};

use super::policies::Policies;
use crate::{
    QueueDeclaration, QueueId, Table, Vhost, VhostId,
    policy::{Compiled, Subject},
    position::Malformed,
    rules::Rules,
    value,
};

#[derive(Debug, Default)]
pub(crate) struct Queues {
    entries: BTreeMap<QueueId, Box<QueueEntry>>,
    names: BTreeMap<VhostId, BTreeMap<String, QueueId>>,
    /// Those whose resources ask for bindings.
    wanting: BTreeSet<QueueId>,
    /// Deleted queues whose resources may still be listed, and must not bring them back.
    pub released: BTreeSet<QueueId>,
    refusing: usize,
    /// How many queues each pair of home and owner has.
    places: BTreeMap<(Member, Option<Origin>), usize>,
    memory_bytes: u64,
}

#[derive(Debug)]
pub(crate) struct QueueEntry {
    pub id: QueueId,
    pub vhost: Vhost,
    pub declaration: QueueDeclaration,
    pub policy: Option<Arc<Compiled>>,
    /// Of its own arguments and its policy together.
    pub rules: Arc<Rules>,
    pub home: Member,
    /// Counts its homes.
    pub epoch: u64,
    /// The origin whose client has it exclusively.
    pub owner: Option<Origin>,
    /// The change of topology that declared it.
    pub since: u64,
    /// The `DurableSubscription`s that somebody applied for it, and the bindings that they ask for.
    pub resources: Vec<String>,
    pub wanted: Vec<DesiredBinding>,
}

impl QueueEntry {
    pub fn name(&self) -> &str {
        &self.declaration.name
    }

    pub fn arguments_in_force(&self) -> Table {
        let own = || self.declaration.arguments.clone();
        self.policy.as_ref().map_or_else(own, |it| it.policy.merged_with(&self.declaration))
    }

    fn work_out_rules(&self) -> Result<Rules, Malformed> {
        let rules = Rules::read(&self.arguments_in_force()).map_err(|_| Malformed)?;
        Ok(Rules { auto_delete: self.declaration.auto_delete, ..rules })
    }
}

/// About what a queue with a backlog takes of its home's memory, and any shard may become that. Its
/// name and arguments are also in its mirror, its report and each snapshot.
pub(crate) fn cost(declaration: &QueueDeclaration) -> u64 {
    const QUEUE_BYTES: u64 = 4000;
    let arguments = value::table_to_proto(&declaration.arguments);
    QUEUE_BYTES + 8 * declaration.name.len() as u64 + 2 * value::memory_bytes(&arguments)
}

/// The record that declares a queue.
pub(crate) fn record(
    id: QueueId,
    vhost: VhostId,
    declaration: &QueueDeclaration,
    home: Member,
    owner: Option<Origin>,
) -> Queue {
    Queue {
        id: id.0,
        vhost: vhost.0,
        name: declaration.name.clone(),
        durable: declaration.durable,
        auto_delete: declaration.auto_delete,
        arguments: value::table_to_proto(&declaration.arguments),
        home: Some(home),
        owner: owner.unwrap_or_default().0,
    }
}

pub(crate) fn declaration(queue: &Queue) -> QueueDeclaration {
    QueueDeclaration {
        name: queue.name.clone(),
        durable: queue.durable,
        exclusive: queue.owner != 0,
        auto_delete: queue.auto_delete,
        arguments: value::table_from_proto(&queue.arguments),
    }
}

impl Queues {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, id: QueueId) -> Option<&QueueEntry> {
        self.entries.get(&id).map(Box::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &QueueEntry> {
        self.entries.values().map(Box::as_ref)
    }

    pub fn named(&self, vhost: VhostId, name: &str) -> Option<&QueueEntry> {
        self.get(*self.names.get(&vhost)?.get(name)?)
    }

    /// In order of name.
    pub fn after(
        &self,
        vhost: VhostId,
        name: Option<&str>,
    ) -> impl Iterator<Item = &QueueEntry> + use<'_> {
        let range = (name.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let names = self.names.get(&vhost).map(|names| names.range::<str, _>(range));
        names.into_iter().flatten().map(|(_, id)| &*self.entries[id])
    }

    /// Those whose resources ask for a binding to this exchange.
    pub fn wanting(&self, vhost: VhostId, exchange: &str) -> impl Iterator<Item = &QueueEntry> {
        let all = self
            .wanting
            .iter()
            .map(|id| &*self.entries[id])
            .filter(move |entry| entry.vhost.id == vhost);
        all.filter(move |entry| entry.wanted.iter().any(|wanted| wanted.exchange == exchange))
    }

    /// Each pair of home and owner that some queue has.
    pub fn places(&self) -> impl Iterator<Item = (Member, Option<Origin>)> {
        self.places.keys().copied()
    }

    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    /// Whether any queue refuses publishes when it is full.
    pub fn any_refuses(&self) -> bool {
        self.refusing > 0
    }

    pub(super) fn declare(
        &mut self,
        queue: &Queue,
        vhost: Vhost,
        epoch: u64,
        since: u64,
        policies: &Policies,
    ) -> Result<(), Malformed> {
        let (id, declaration) = (QueueId(queue.id), declaration(queue));
        let mut entry = QueueEntry {
            id,
            policy: policies.choose(vhost.id, Subject::Queue(&declaration)).cloned(),
            rules: Arc::new(Rules::check(&declaration, &vhost.name).map_err(|_| Malformed)?),
            vhost,
            declaration,
            home: queue.home.ok_or(Malformed)?,
            epoch,
            owner: (queue.owner != 0).then_some(Origin(queue.owner)),
            since,
            resources: Vec::new(),
            wanted: Vec::new(),
        };
        if entry.policy.is_some() {
            entry.rules = Arc::new(entry.work_out_rules()?);
        }
        self.refusing += usize::from(entry.rules.refuses());
        self.names.entry(entry.vhost.id).or_default().insert(queue.name.clone(), id);
        *self.places.entry((entry.home, entry.owner)).or_default() += 1;
        self.memory_bytes += cost(&entry.declaration);
        self.entries.insert(id, Box::new(entry));
        Ok(())
    }

    /// The policy of this name was set or deleted, at the logical clock `clock`. Gives the queues
    /// whose rules change.
    pub(super) fn follow_policy(
        &mut self,
        vhost: VhostId,
        name: &str,
        policies: &Policies,
        clock: u64,
    ) -> Vec<QueueId> {
        let (new, mut changed) = (policies.get(vhost, name), Vec::new());
        for id in self.names.get(&vhost).into_iter().flat_map(BTreeMap::values) {
            let entry = self.entries.get_mut(id).expect("named with its entry");
            let subject = Subject::Queue(&entry.declaration);
            // Unless it was the queue's own, it has only that to beat.
            let policy = match &entry.policy {
                Some(own) if own.policy.name == name => policies.choose(vhost, subject),
                own => Compiled::choose(own.iter().chain(new), subject),
            };
            if policy.map(Arc::as_ptr) == entry.policy.as_ref().map(Arc::as_ptr) {
                continue;
            }
            entry.policy = policy.cloned();
            let mut rules = entry.work_out_rules().expect("the queue and the policy were checked");
            rules.succeed(&entry.rules, clock);
            if rules != *entry.rules {
                self.refusing += usize::from(rules.refuses());
                self.refusing -= usize::from(entry.rules.refuses());
                entry.rules = Arc::new(rules);
                changed.push(*id);
            }
        }
        changed
    }

    /// For a queue that has just been restored.
    pub(super) fn set_past_ttls(&mut self, id: QueueId, past_ttls: Vec<PastTtl>) {
        let rules = self.entries.get_mut(&id).and_then(|entry| Arc::get_mut(&mut entry.rules));
        rules.expect("nothing else has its rules yet").past_ttls = past_ttls;
    }

    pub fn move_to(&mut self, id: QueueId, home: Member) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let before = (entry.home, entry.owner);
        (entry.home, entry.epoch) = (home, entry.epoch + 1);
        *self.places.entry((home, entry.owner)).or_default() += 1;
        self.leave(before);
    }

    fn leave(&mut self, place: (Member, Option<Origin>)) {
        let count = self.places.get_mut(&place).expect("counted with its queue");
        *count -= 1;
        if *count == 0 {
            self.places.remove(&place);
        }
    }

    pub fn set_applied(&mut self, Applied { queue, resources, bindings }: Applied) {
        let Some(entry) = self.entries.get_mut(&QueueId(queue)) else { return };
        self.wanting.remove(&entry.id);
        self.wanting.extend((!bindings.is_empty()).then_some(entry.id));
        (entry.resources, entry.wanted) = (resources, bindings);
    }

    pub fn delete(&mut self, id: QueueId) {
        let Some(entry) = self.entries.remove(&id) else { return };
        self.refusing -= usize::from(entry.rules.refuses());
        let names = self.names.get_mut(&entry.vhost.id).expect("named with its entry");
        names.remove(entry.name());
        if names.is_empty() {
            self.names.remove(&entry.vhost.id);
        }
        self.leave((entry.home, entry.owner));
        self.memory_bytes -= cost(&entry.declaration);
        self.wanting.remove(&id);
        self.released.extend((!entry.resources.is_empty()).then_some(id));
    }

    pub fn save(&self) -> Vec<SavedQueue> {
        let save = |entry: &QueueEntry| SavedQueue {
            queue: Some(record(
                entry.id,
                entry.vhost.id,
                &entry.declaration,
                entry.home,
                entry.owner,
            )),
            epoch: entry.epoch,
            since: entry.since,
            past_ttls: entry.rules.past_ttls.clone(),
            applied: Some(Applied {
                queue: entry.id.0,
                resources: entry.resources.clone(),
                bindings: entry.wanted.clone(),
            }),
        };
        self.iter().map(save).collect()
    }
}
