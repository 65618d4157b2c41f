//! Declaring, inspecting, purging and deleting queues.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use topicmesh_log::Origin;
use topicmesh_proto::{
    peer::{Count, Purge, ask},
    records::{Bind, Queue, QueueDeleted, control::Kind},
    v1::Subscription,
};

use super::{
    exchanges::check_equivalent,
    requests::{Attempt, Notes, Step, Wait},
};
use crate::{
    ClientId, QueueDeclaration, QueueId, Refusal, RefusalKind, Reply, Value,
    policy::{KNOWN_ARGUMENTS, Policy, comparable},
    request::REPLY_QUEUE_PREFIX,
    router::Node,
    shard::Shard,
    tables::{QueueEntry, queues::subscription},
};

/// How long a declare waits for a home before it answers with the last checkpoint's counts.
const COUNT_PATIENCE_MS: u64 = 2000;

/// Which client has each of this shard's exclusive queues.
#[derive(Default)]
pub(crate) struct Owners {
    clients: BTreeMap<QueueId, ClientId>,
    queues: BTreeSet<(ClientId, QueueId)>,
}

impl Owners {
    pub fn of(&self, client: ClientId) -> Vec<QueueId> {
        let owned = self.queues.range((client, QueueId(0))..=(client, QueueId(u64::MAX)));
        owned.map(|&(_, queue)| queue).collect()
    }

    pub fn all(&self) -> Vec<QueueId> {
        self.clients.keys().copied().collect()
    }

    fn insert(&mut self, queue: QueueId, client: ClientId) {
        self.clients.insert(queue, client);
        self.queues.insert((client, queue));
    }

    pub fn remove(&mut self, queue: QueueId) {
        self.clients.remove(&queue).inspect(|&client| _ = self.queues.remove(&(client, queue)));
    }
}

impl Shard {
    pub(crate) fn declare_queue(
        &mut self,
        declaration: &QueueDeclaration,
        notes: &mut Notes,
    ) -> Attempt {
        Policy::check(declaration)?;
        let Some(entry) = self.tables.queues.named(&declaration.name) else {
            return self.create_queue(declaration, notes);
        };
        let (id, is_exclusive) = (entry.id, entry.owner.is_some());
        if is_exclusive && self.home_of(id).is_none() {
            // Its shard is gone, and this is most likely its client, coming back.
            self.delete_queue(id);
            return self.declare_queue(declaration, notes);
        }
        if is_exclusive != declaration.exclusive || self.check_lock(entry, notes.client).is_err() {
            // Two shards gave out the name at once, and the other was first.
            if let Some(rival) = notes.created.filter(|_| declaration.exclusive) {
                self.delete_queue(rival);
            }
            return Err(locked(&declaration.name));
        }
        check_same(&entry.declaration, declaration)?;
        let empty = Reply::Queue { messages: 0, consumers: 0 };
        match notes.created == Some(id) {
            true if !is_exclusive => Ok(Step::ReplyAfter(self.stored(), empty)),
            true if notes.attempts == 2 => {
                Ok(Step::RetryAfter(Wait::Barrier(self.peers.barrier())))
            }
            true => Ok(Step::Reply(empty)),
            false if is_exclusive || self.is_durable(entry.position) => self.count(id, true, notes),
            false => Ok(Step::RetryAfter(Wait::Durable(entry.position))),
        }
    }

    fn create_queue(&mut self, declaration: &QueueDeclaration, notes: &mut Notes) -> Attempt {
        if self.tables.queues.len() >= self.config.max_queues {
            return Err(RefusalKind::PreconditionFailed.because(format!(
                "cannot declare queue '{}': queue limit in vhost '/' ({}) is reached; delete some, or raise limits.maxQueues",
                declaration.name, self.config.max_queues
            )));
        }
        let unused = notes.created.filter(|&id| !self.tables.is_deleted(id));
        let id = *notes.created.insert(unused.unwrap_or_else(|| QueueId(self.random.u64(1..))));
        let subscription = subscription(id, declaration, self.me, 1);
        if !declaration.exclusive {
            self.register(subscription);
            return Ok(self.await_news());
        }
        self.requests.owners.insert(id, notes.client);
        self.write_queue(subscription, Some(self.origin));
        // It ends with this process, so the peers need to see it but not to store it.
        let wait = self.spread(false);
        Ok(match declaration.has_made_up_name() {
            true => Step::ReplyAfter(wait, Reply::Queue { messages: 0, consumers: 0 }),
            false => Step::RetryAfter(wait),
        })
    }

    /// Writes a queue's record, and for a new one its place in the default exchange.
    pub(crate) fn write_queue(&mut self, subscription: Subscription, owner: Option<Origin>) {
        let to_queue = subscription.id;
        let is_bound = self
            .tables
            .router
            .edges_into(Node::Queue(QueueId(to_queue)), Some(""))
            .next()
            .is_some();
        let bind = Bind { key: subscription.name.clone(), to_queue, ..Bind::default() };
        let subscription = Some(Subscription { bindings: Vec::new(), ..subscription });
        let queue = Queue { subscription, owner: owner.unwrap_or_default().0 };
        self.write_topology(
            [Kind::Queue(queue)].into_iter().chain((!is_bound).then_some(Kind::Bind(bind))),
        );
    }

    pub(crate) fn inspect_queue(&mut self, name: &str, notes: &mut Notes) -> Attempt {
        // Whoever was asked to reply may check that the caller is still there.
        let entry = match name.starts_with(REPLY_QUEUE_PREFIX) {
            true => self.queue_named(name)?,
            false => self.usable_queue(name, notes.client)?,
        };
        self.count(entry.id, false, notes)
    }

    fn count(&mut self, id: QueueId, revive: bool, notes: &mut Notes) -> Attempt {
        let is_homeless = self.home_of(id).is_none();
        let policy = self.tables.queues.get(id).map(|entry| &entry.policy);
        let matters = policy.is_some_and(|it| it.expires_ms.is_some() || revive && it.auto_delete);
        if is_homeless && matters && !mem::replace(&mut notes.has_written, true) {
            self.write_declared(id, !revive);
            return Ok(Step::RetryAfter(Wait::Synced(self.all_written())));
        }
        let (messages, consumers) = match notes.answer_of(id) {
            Some(answer) => (answer.messages, answer.consumers),
            None if is_homeless && self.has_waited(notes, COUNT_PATIENCE_MS) => self.backlog(id),
            None => {
                let count = Count { renew: true, revive, ..Count::default() };
                return self.ask_home(id, ask::Kind::Count(count), notes);
            }
        };
        Ok(Step::Reply(Reply::Queue { messages, consumers }))
    }

    pub(crate) fn purge_queue(&mut self, name: &str, notes: &mut Notes) -> Attempt {
        let id = self.usable_queue(name, notes.client)?.id;
        match notes.answer_of(id) {
            Some(answer) => Ok(Step::Reply(Reply::Count(answer.messages))),
            None => self.ask_home(id, ask::Kind::Purge(Purge {}), notes),
        }
    }

    pub(crate) fn delete_queue(&mut self, id: QueueId) {
        let Some(entry) = self.tables.queues.get(id) else { return };
        let registered = entry.owner.is_none().then(|| entry.name().to_owned());
        let sources =
            self.tables.router.bound_into(Node::Queue(id)).map(|(_, bind)| bind.source.clone());
        let sources = sources.collect();
        if registered.is_none() {
            self.count_dropped_rows(id);
        }
        self.write_topology([Kind::QueueDeleted(QueueDeleted { queue: id.0 })]);
        self.review_exchanges(sources);
        if let Some(name) = registered {
            self.unregister(name, id);
        }
        self.has_work = true;
    }

    pub(crate) fn is_exclusive(&self, id: QueueId) -> bool {
        self.tables.queues.get(id).is_some_and(|entry| entry.owner.is_some())
    }

    pub(crate) fn queue_named(&self, name: &str) -> Result<&QueueEntry, Refusal> {
        let is_alive =
            |entry: &&QueueEntry| entry.owner.is_none() || self.home_of(entry.id).is_some();
        let entry = self.tables.queues.named(name).filter(is_alive);
        entry
            .ok_or_else(|| RefusalKind::NotFound.because(format!("no queue '{name}' in vhost '/'")))
    }

    pub(crate) fn usable_queue(
        &self,
        name: &str,
        client: ClientId,
    ) -> Result<&QueueEntry, Refusal> {
        self.queue_named(name).and_then(|entry| self.check_lock(entry, client).map(|()| entry))
    }

    fn check_lock(&self, entry: &QueueEntry, client: ClientId) -> Result<(), Refusal> {
        let is_open =
            entry.owner.is_none() || self.requests.owners.clients.get(&entry.id) == Some(&client);
        if is_open { Ok(()) } else { Err(locked(entry.name())) }
    }
}

fn locked(name: &str) -> Refusal {
    RefusalKind::Locked.because(format!(
        "cannot obtain exclusive access to locked queue '{name}' in vhost '/'. It belongs to another \
         connection, or was first declared with another value of 'exclusive'"
    ))
}

pub(crate) fn check_same(
    current: &QueueDeclaration,
    received: &QueueDeclaration,
) -> Result<(), Refusal> {
    let check = |name: &str, of: &dyn Fn(&QueueDeclaration) -> Option<Value>| {
        check_equivalent(name, "queue", &current.name, of(received), of(current))
    };
    if !current.exclusive {
        check("durable", &|queue| Some(Value::Boolean(queue.durable)))?;
    }
    check("auto_delete", &|queue| Some(Value::Boolean(queue.auto_delete)))?;
    KNOWN_ARGUMENTS
        .iter()
        .try_for_each(|name| check(name, &|queue| comparable(&queue.arguments, name)))
}
