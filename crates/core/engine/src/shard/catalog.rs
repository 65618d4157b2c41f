//! Which virtual hosts, exchanges, bindings and policies there are. Every shard has the same
//! answer.

use super::Shard;
use crate::{
    Binding, Destination, ExchangeInfo, PolicyInfo, QueueDeclaration, Refusal, Table, Vhost,
    VhostId,
    policy::Subject,
    router::Node,
    topology::{bindings, exchanges, vhosts},
};
use topicmesh_proto::records::Exchange;

impl Shard {
    /// In order of name.
    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.base.tables().vhosts.iter()
    }

    pub fn vhost(&self, name: &str) -> Result<&Vhost, Refusal> {
        vhosts::named(name, self.base.tables())
    }

    /// False once it is deleted.
    pub fn has_vhost(&self, vhost: VhostId) -> bool {
        self.base.tables().vhosts.contains(vhost)
    }

    /// In order of name.
    pub fn policies(&self, vhost: VhostId) -> Vec<PolicyInfo> {
        let all = self.base.tables().policies.of(vhost);
        all.map(|it| PolicyInfo { policy: it.policy.clone(), is_applied: it.is_applied }).collect()
    }

    pub fn has_exchange(&self, vhost: VhostId, name: &str) -> bool {
        self.base.tables().exchanges.get(vhost, name.as_bytes()).is_some()
    }

    pub fn exchange(&self, vhost: VhostId, name: &str) -> Option<ExchangeInfo> {
        Some(
            self.describe_exchange(
                vhost,
                self.base.tables().exchanges.get(vhost, name.as_bytes())?,
            ),
        )
    }

    /// With those that are always there.
    pub fn exchange_names(&self, vhost: VhostId) -> impl Iterator<Item = &str> {
        self.base.tables().exchanges.of(vhost).map(|exchange| exchange.name.as_str())
    }

    fn describe_exchange(&self, vhost: VhostId, exchange: &Exchange) -> ExchangeInfo {
        let policy = self.base.tables().policies.choose(vhost, Subject::Exchange(&exchange.name));
        let policy = policy.filter(|_| !exchange.name.is_empty()).map(|it| it.policy.name.clone());
        ExchangeInfo { declaration: exchanges::declaration(exchange), policy }
    }

    /// How a queue was declared. Unlike [`queue`](Self::queue), it reads nothing from the log.
    pub fn declaration(&self, vhost: VhostId, queue: &str) -> Option<&QueueDeclaration> {
        self.base.tables().queues.named(vhost, queue).map(|entry| &entry.declaration)
    }

    /// A queue's own arguments, with what its policy adds or tightens.
    pub fn arguments_in_force(&self, vhost: VhostId, queue: &str) -> Table {
        self.base
            .tables()
            .queues
            .named(vhost, queue)
            .map(|entry| entry.arguments_in_force())
            .unwrap_or_default()
    }

    /// Those that lead to a queue, without its place in the default exchange.
    pub fn bindings(&self, vhost: VhostId, queue: &str) -> Vec<Binding> {
        self.bindings_into(vhost, &Destination::Queue(queue.into()))
    }

    pub fn bindings_into(&self, vhost: VhostId, destination: &Destination) -> Vec<Binding> {
        let tables = self.base.tables();
        let node = match destination {
            Destination::Queue(name) => {
                tables.queues.named(vhost, name).map(|entry| Node::Queue(entry.id))
            }
            Destination::Exchange(name) => Some(Node::Exchange(vhost, name.clone())),
        };
        let edges = node.into_iter().flat_map(|node| tables.router.bound_into(node));
        let mut bindings: Vec<_> =
            edges.filter_map(|(_, bind)| bindings::describe(bind, &self.base)).collect();
        bindings.sort_by(|a, b| (&a.source, &a.key).cmp(&(&b.source, &b.key)));
        bindings.dedup();
        bindings
    }
}
