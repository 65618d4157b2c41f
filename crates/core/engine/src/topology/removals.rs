//! Removing queues, exchanges and bindings. Any of that may leave an auto-delete exchange unused.

use std::collections::BTreeSet;

use topicmesh_proto::records::{
    Bind, ExchangeDeleted, QueueDeleted, Unbind, VirtualHostDeleted, control::Kind,
};

use super::{exchanges, queues};
use crate::{
    QueueId, VhostId,
    base::Base,
    router::{EdgeId, Node},
    tables::Tables,
};

pub(crate) fn unbind(bindings: Vec<EdgeId>, base: &mut Base) {
    let mut removal = Removal::default();
    removal.unbind(bindings, base.tables());
    removal.write(base);
}

pub(super) fn delete_exchange(vhost: VhostId, name: String, base: &mut Base) {
    let mut removal = Removal::default();
    removal.delete_exchange(vhost, name, base.tables());
    removal.write(base);
}

/// With all that is in it.
pub(super) fn delete_vhost(vhost: VhostId, base: &mut Base) {
    let (mut removal, tables) = (Removal::default(), base.tables());
    tables.queues.after(vhost, None).for_each(|entry| removal.delete_queue(entry.id, tables));
    for exchange in tables.exchanges.declared_in(vhost) {
        removal.delete_exchange(vhost, exchange.name.clone(), tables);
    }
    let rest = tables.exchanges.of(vhost).flat_map(|it| tables.router.bound_from(vhost, &it.name));
    removal.unbind(rest.map(|(id, _)| id).collect(), tables);
    removal.records.push(Kind::VirtualHostDeleted(VirtualHostDeleted { vhost: vhost.0 }));
    removal.write(base);
}

/// With `discards`, nobody has asked in so many words for their dead letters to go.
pub(crate) fn delete_queues(ids: &[QueueId], discards: bool, base: &mut Base) {
    let mut removal = Removal::default();
    for &id in ids {
        if discards || queues::is_exclusive(id, base) {
            count_dropped_rows(id, base);
        }
        removal.delete_queue(id, base.tables());
    }
    removal.write(base);
}

/// One batch, so that no crash leaves an auto-delete exchange behind without its last binding.
#[derive(Default)]
struct Removal {
    records: Vec<Kind>,
    ended: BTreeSet<EdgeId>,
    deleted: BTreeSet<(VhostId, String)>,
    /// Exchanges that have lost a binding, and are yet to be looked at.
    sources: BTreeSet<(VhostId, String)>,
}

impl Removal {
    fn end(&mut self, edge: EdgeId, bind: &Bind) {
        self.ended.insert(edge);
        self.sources.insert((VhostId(bind.vhost), bind.source.clone()));
    }

    fn delete_queue(&mut self, id: QueueId, tables: &Tables) {
        self.records.push(Kind::QueueDeleted(QueueDeleted { queue: id.0 }));
        tables.router.bound_into(Node::Queue(id)).for_each(|(edge, bind)| self.end(edge, bind));
    }

    fn unbind(&mut self, mut bindings: Vec<EdgeId>, tables: &Tables) {
        bindings.retain(|id| !self.ended.contains(id));
        for (id, edge) in bindings.iter().filter_map(|&id| Some((id, tables.router.edge(id)?))) {
            self.end(id, &edge.bind);
        }
        if !bindings.is_empty() {
            let bindings = bindings.into_iter().map(Into::into).collect();
            self.records.push(Kind::Unbind(Unbind { bindings }));
        }
    }

    fn delete_exchange(&mut self, vhost: VhostId, name: String, tables: &Tables) {
        // An exchange that names this one as its alternate goes on doing so.
        let incoming = tables.router.bound_into(Node::Exchange(vhost, name.clone()));
        let incoming = incoming.filter(|(_, bind)| exchanges::is_binding(bind));
        let bindings =
            tables.router.bound_from(vhost, &name).chain(incoming).map(|(id, _)| id).collect();
        self.records
            .push(Kind::ExchangeDeleted(ExchangeDeleted { vhost: vhost.0, name: name.clone() }));
        self.deleted.insert((vhost, name));
        self.unbind(bindings, tables);
    }

    /// Also deletes the auto-delete exchanges that lose their last binding.
    fn write(mut self, base: &mut Base) {
        let tables = base.tables();
        while let Some((vhost, name)) = self.sources.pop_first() {
            let stays = |(id, bind)| exchanges::is_binding(bind) && !self.ended.contains(&id);
            if tables
                .exchanges
                .get(vhost, name.as_bytes())
                .is_some_and(|it| it.auto_delete && !it.applied)
                && !self.deleted.contains(&(vhost, name.clone()))
                && !tables.router.bound_from(vhost, &name).any(stays)
            {
                self.delete_exchange(vhost, name, tables);
            }
        }
        base.store.write_topology(self.records);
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
