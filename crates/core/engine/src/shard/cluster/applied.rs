//! Queues that somebody applied as a `DurableSubscription`, which belong to that resource and not
//! to the clients that use them. The log says which they are, so that a shard also knows it while
//! the subscription service is down.

use topicmesh_proto::v1::{DesiredBinding, Subscription};

use crate::{
    Binding, Destination, QueueId, Refusal, RefusalKind, Request, router::Node, shard::Shard,
    tables::QueueEntry, value,
};

impl Shard {
    /// Refuses a request that would undo what somebody applied.
    pub(crate) fn guard_applied(&self, request: &Request) -> Result<(), Refusal> {
        match request {
            Request::DeleteQueue { name, .. } => self.check_deletable(name),
            Request::Unbind(binding) => self.check_unbindable(binding),
            _ => Ok(()),
        }
    }

    fn check_deletable(&self, queue: &str) -> Result<(), Refusal> {
        let Some((_, resources)) = self.applied_queue(queue) else { return Ok(()) };
        Err(RefusalKind::AccessRefused.because(format!(
            "queue '{queue}' in vhost '/' belongs to DurableSubscription {resources}; \
             deleting it takes the admin right on the queue"
        )))
    }

    /// Refuses if a resource asks for the binding. The queue's home would make it again, but the
    /// queue would miss what was published in between.
    fn check_unbindable(&self, binding: &Binding) -> Result<(), Refusal> {
        let Destination::Queue(queue) = &binding.destination else { return Ok(()) };
        let Some((entry, resources)) = self.applied_queue(queue) else { return Ok(()) };
        let given = DesiredBinding {
            exchange: binding.source.clone(),
            routing_key: binding.key.clone(),
            arguments: value::table_to_proto(&binding.arguments),
        };
        let is_managed = self.tables.router.bound_into(Node::Queue(entry.id)).any(|(_, bind)| {
            bind.managed
                && (&bind.source, &bind.key, &bind.arguments)
                    == (&given.exchange, &given.routing_key, &given.arguments)
        });
        // A binding that a client made before the resource asked for it is not marked as managed.
        if !is_managed && !self.listing(entry.id).is_some_and(|l| l.bindings.contains(&given)) {
            return Ok(());
        }
        Err(RefusalKind::AccessRefused.because(format!(
            "this binding of queue '{queue}' in vhost '/' belongs to DurableSubscription \
             {resources}; remove it there"
        )))
    }

    /// Why resources are not in force, as far as this shard knows. Some causes are known only to
    /// the queue's home.
    pub fn subscription_problems(&self) -> impl Iterator<Item = String> {
        let listed = self.registry.listed.iter().map(|(id, listed)| (id, &listed.subscription));
        listed.filter(|(_, listed)| !listed.applied.is_empty()).flat_map(|(id, listed)| {
            let own = self.registry.problems.get(id).map(|problem| {
                let resources = listed.applied.join(", ");
                format!("DurableSubscription {resources} is not in force: {problem}")
            });
            listed.problems.iter().cloned().chain(own)
        })
    }

    /// Copies into the log which resources the service lists as applied for a queue.
    pub(super) fn record_applied(&mut self, listed: &Subscription, is_old: bool) {
        let entry = self.tables.queues.get(QueueId(listed.id));
        let Some(entry) = entry.filter(|entry| entry.applied != listed.applied) else { return };
        // Only the home writes changes, so that two shards with different listings do not keep
        // undoing each other. But any shard makes up for a first record that does not come: the
        // home may be away, or a release that lacks this field may have written our snapshot.
        let is_overdue = is_old && entry.applied_version == 0 && entry.applied.is_empty();
        if self.is_home_of(entry) || is_overdue {
            let (applied, applied_version) = (listed.applied.clone(), entry.applied_version + 1);
            self.write_queue(
                Subscription { applied, applied_version, ..entry.subscription() },
                None,
            );
        }
    }

    /// The queue with the names of its resources, if it has any. The listing is ahead of the log
    /// when one has just been applied.
    fn applied_queue(&self, name: &str) -> Option<(&QueueEntry, String)> {
        let entry = self.tables.queues.named(name)?;
        let listed = self.listing(entry.id).map(|listed| &listed.applied);
        let resources = listed.into_iter().chain([&entry.applied]).find(|all| !all.is_empty())?;
        Some((entry, resources.join(", ")))
    }

    fn listing(&self, id: QueueId) -> Option<&Subscription> {
        self.registry.listed.get(&id).map(|listed| &listed.subscription)
    }
}
