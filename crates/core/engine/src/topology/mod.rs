//! Changing which queues, exchanges and bindings there are. Clients' requests, lapses and the
//! subscription service's resources all do so through here.

pub(crate) mod bindings;
mod equivalence;
pub(crate) mod exchanges;
pub(crate) mod queues;
mod unused_exchanges;

use topicmesh_proto::records::{Exchange, QueueDeleted, Unbind, control::Kind};

use self::unused_exchanges::UnusedExchanges;
use crate::{
    QueueId,
    base::Base,
    cluster::{Roll, Ticket},
    router::{EdgeId, Node},
    tables::QueueEntry,
};

/// Every removal goes through this, since any may leave an auto-delete exchange without bindings.
#[derive(Default)]
pub(crate) struct Topology {
    unused: UnusedExchanges,
}

impl Topology {
    pub fn unbind(&mut self, bindings: Vec<EdgeId>, base: &mut Base) {
        self.remove(None, bindings, base);
    }

    pub fn delete_exchange(&mut self, name: &str, base: &mut Base) {
        let router = &base.tables().router;
        // An exchange that names this one as its alternate goes on doing so.
        let incoming = router.bound_into(Node::Exchange(name.into()));
        let incoming = incoming.filter(|(_, bind)| exchanges::is_binding(bind));
        let bindings = router.bound_from(name).chain(incoming).map(|(id, _)| id).collect();
        let tombstone = Exchange { name: name.into(), deleted: true, ..Exchange::default() };
        self.remove(Some(tombstone), bindings, base);
    }

    pub fn delete_queue(&mut self, id: QueueId, base: &mut Base) {
        let Some(entry) = base.queue(id) else { return };
        let registered = entry.owner.is_none().then(|| entry.name().to_owned());
        let bound = base.tables().router.bound_into(Node::Queue(id));
        let sources: Vec<_> = bound.map(|(_, bind)| bind.source.clone()).collect();
        if registered.is_none() {
            count_dropped_rows(id, base);
        }
        base.store.write_topology([Kind::QueueDeleted(QueueDeleted { queue: id.0 })]);
        self.unused.review(sources, base);
        if let Some(name) = registered {
            base.cluster.registry_mut().unregister(name, id, base.now, &mut base.outbox);
        }
    }

    /// Deletes a queue, where nobody has asked in so many words for its dead letters to go.
    pub fn discard_queue(&mut self, id: QueueId, base: &mut Base) {
        // Those of an exclusive queue are counted however it ends.
        if !queues::is_exclusive(id, base) {
            count_dropped_rows(id, base);
        }
        self.delete_queue(id, base);
    }

    /// Deletes the exclusive queues of this shard's earlier runs, and of shards that have left.
    pub fn delete_stranded_queues(&mut self, base: &mut Base) {
        let membership = base.cluster.membership();
        let is_stranded = |entry: &&QueueEntry| match entry.owner {
            None => false,
            Some(owner) if entry.home.ordinal == base.config.ordinal => {
                owner != base.store.origin()
            }
            Some(_) => !membership.contains(entry.home) && membership.is_coordinator(),
        };
        let stranded = base.tables().queues.iter().filter(is_stranded).map(|entry| entry.id);
        stranded.collect::<Vec<_>>().into_iter().for_each(|id| self.delete_queue(id, base));
    }

    /// The roll call after which this auto-delete exchange may go.
    pub fn ticket_for(&self, exchange: &str) -> Option<Ticket> {
        self.unused.ticket_for(exchange)
    }

    /// The roll call after which every auto-delete exchange that may go now will have.
    pub fn last_ticket(&self) -> Option<Ticket> {
        self.unused.last_ticket()
    }

    /// Calls the roll for the exchanges that have had to wait until enough shards were in touch.
    pub fn call_for_exchanges(&mut self, base: &mut Base) {
        self.unused.call_roll(base);
    }

    /// Deletes the auto-delete exchanges that a roll call has shown to be unused. `delete_queues`
    /// acts on the same roll call, so the exchanges that it leaves unused need no other.
    pub fn end_roll_call(
        &mut self,
        roll: &Roll,
        base: &mut Base,
        delete_queues: impl FnOnce(&mut Self, &mut Base),
    ) {
        let mut later = self.unused.take_later(roll);
        delete_queues(self, base);
        while let Some(name) = self.unused.next_to_go(roll, &mut later, base) {
            self.delete_exchange(&name, base);
        }
        self.unused = later;
    }

    fn remove(&mut self, tombstone: Option<Exchange>, bindings: Vec<EdgeId>, base: &mut Base) {
        let edges = bindings.iter().filter_map(|&id| base.tables().router.edge(id));
        let sources: Vec<_> = edges.map(|edge| edge.bind.source.clone()).collect();
        let unbind = Unbind { bindings: bindings.into_iter().map(Into::into).collect() };
        base.store.write_topology(
            tombstone.map(Kind::Exchange).into_iter().chain([Kind::Unbind(unbind)]),
        );
        self.unused.review(sources, base);
    }
}

fn count_dropped_rows(id: QueueId, base: &mut Base) {
    let rows = base.tables().dead_letters.count(id);
    if rows > 0 {
        let queue = base.queue(id).map(|entry| entry.name());
        tracing::warn!(queue, rows, "dropping dead letters with their temporary queue");
        base.outbox.count().dropped_dead_letters += rows;
    }
}
