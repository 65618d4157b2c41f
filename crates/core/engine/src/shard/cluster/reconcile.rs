//! Bringing the log and the subscription service back in line.
//! Nothing is ever deleted because the other side lacks it.

use std::{collections::BTreeSet, mem};

use topicmesh_proto::{
    records::{Bind, Unbind, control::Kind},
    v1::{DesiredBinding, Subscription},
};

use super::registry::Listed;
use crate::{
    Binding, Destination, QueueId, Refusal, RefusalKind,
    policy::Policy,
    router::Node,
    shard::{Shard, clients::queues::check_same},
    tables::queues::declaration,
    value,
};

const INTERVAL_MS: u64 = 500;
/// A difference that is younger than this is most likely a change on its way.
const GRACE_MS: u64 = 2000;

impl Shard {
    pub(crate) fn reconcile(&mut self) {
        if self.now.steady_ms < self.registry.reconcile_ms {
            return;
        }
        self.registry.reconcile_ms = self.now.steady_ms + INTERVAL_MS;
        self.evict_laggard();
        self.delete_stranded_queues();
        self.adopt_idle_queues();
        self.merge_namesakes();
        let is_known = |id: &QueueId| self.tables.queues.get(*id).is_some();
        let doomed: Vec<_> = self.registry.doomed.extract_if(.., is_known).collect();
        doomed.into_iter().for_each(|id| self.delete_queue(id));
        if self.registry.is_current {
            let mut listed = mem::take(&mut self.registry.listed);
            self.registry.problems.clear();
            listed.values_mut().for_each(|listed| self.follow(listed));
            self.registry.listed = listed;
            self.register_unlisted();
        }
    }

    fn follow(&mut self, listed: &mut Listed) {
        let id = QueueId(listed.subscription.id);
        let is_old = listed.since_ms + GRACE_MS <= self.now.steady_ms;
        self.record_applied(&listed.subscription, is_old);
        let result = match self.tables.queues.get(id) {
            Some(entry) if !self.is_home_of(entry) => return,
            Some(entry) if is_old && listed.subscription.epoch < entry.epoch => {
                return self.claim(entry.subscription());
            }
            Some(_) if listed.needs_nothing => return,
            Some(entry) => {
                let wanted = &listed.subscription;
                let same = match wanted.partial {
                    true => Ok(()),
                    false => check_same(&entry.declaration, &declaration(wanted, false)),
                };
                listed.is_followed = true;
                listed.needs_nothing = same.is_ok() && wanted.bindings.is_empty();
                self.manage_bindings(id, wanted).and(same)
            }
            None if self.is_chosen_for(id) => self.follow_unknown(&listed.subscription, is_old),
            None => return,
        };
        if let Err(problem) = result {
            self.registry.problems.insert(id, problem.text);
        }
    }

    /// For a queue that the service lists and the log does not have.
    fn follow_unknown(&mut self, listed: &Subscription, is_old: bool) -> Result<(), Refusal> {
        let id = QueueId(listed.id);
        if self.tables.is_deleted(id) {
            self.unregister(listed.name.clone(), id);
        } else if listed.partial {
            // A queue that was made from it would keep the wrong arguments for good.
            return Ok(());
        } else if listed.epoch > 0 && is_old {
            // Its creator was lost before its record got out. The listing may be stale, so ask.
            self.claim(Subscription { epoch: 0, home: Some(self.me), ..listed.clone() });
        } else if listed.epoch == 0 {
            // A user applied it.
            match self.tables.queues.named(&listed.name).map(|entry| entry.owner) {
                None => {
                    Policy::check(&declaration(listed, false))?;
                    self.claim_applied(listed);
                }
                // That queue is not listed, so its home registers it, under this resource.
                Some(None) => {}
                Some(Some(_)) => {
                    return Err(RefusalKind::Locked.because(format!(
                        "a connection has an exclusive queue called '{}'; close it, or name another queue",
                        listed.name
                    )));
                }
            }
        }
        Ok(())
    }

    /// Makes the bindings that the resource asks for, and removes those that it no longer does.
    fn manage_bindings(&mut self, id: QueueId, subscription: &Subscription) -> Result<(), Refusal> {
        let (mut kept, mut added, mut result) = (BTreeSet::new(), Vec::new(), Ok(()));
        for DesiredBinding { exchange, routing_key, arguments } in &subscription.bindings {
            let binding = Binding {
                source: exchange.clone(),
                destination: Destination::Queue(subscription.name.clone()),
                key: routing_key.clone(),
                arguments: value::table_from_proto(arguments),
            };
            result = result.and(self.resolve(&binding, None).and_then(|bind| {
                let bind = Bind { managed: true, to_queue: id.0, ..bind };
                let equal = self.tables.router.equal_to(&bind);
                if equal.is_empty() {
                    self.check_bind(&binding, &bind)?;
                    added.push(Kind::Bind(bind));
                }
                kept.extend(equal);
                Ok(())
            }));
        }
        let unwanted =
            self.tables.router.bound_into(Node::Queue(id)).filter(|(edge, bind)| {
                bind.managed && !kept.contains(edge) && !subscription.partial
            });
        let bindings: Vec<_> = unwanted.map(|(edge, _)| edge.into()).collect();
        added.extend((!bindings.is_empty()).then_some(Kind::Unbind(Unbind { bindings })));
        if !added.is_empty() {
            self.write_topology(added);
        }
        result
    }

    fn register_unlisted(&mut self) {
        let before = mem::take(&mut self.registry.unlisted);
        let inherited = mem::take(&mut self.registry.inherited);
        let is_unlisted = |id| !self.registry.listed.contains_key(&id);
        let unlisted = self.tables.queues.iter().filter(|entry| {
            entry.owner.is_none() && self.is_home_of(entry) && is_unlisted(entry.id)
        });
        for subscription in unlisted.map(|entry| entry.subscription()).collect::<Vec<_>>() {
            let id = QueueId(subscription.id);
            let mut since_ms = before.get(&id).copied().unwrap_or(self.now.steady_ms);
            if since_ms + GRACE_MS <= self.now.steady_ms {
                tracing::warn!(
                    queue = subscription.name,
                    "the subscription service does not know this queue; registering it again"
                );
                since_ms = self.now.steady_ms;
                self.claim(subscription);
            } else if inherited.contains(&id) {
                self.claim(subscription);
            }
            self.registry.unlisted.insert(id, since_ms);
        }
    }
}
