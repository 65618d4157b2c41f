//! Making the changes that shards ask of the leader.
//!
//! The asker has checked its edit, but against tables that may have been older. So the leader refuses
//! one that no longer fits, without saying why: the asker will see that for itself, and tell its client.

use topicmesh_proto::{
    peer::{DeleteExchange, DeleteQueue, Edit, EditReply, edit::Kind, peer_message},
    records::{Bind, Exchange, Queue, control},
};

use super::{bindings, exchanges, queues, removals};
use crate::tables::queues::declaration;
use crate::{QueueId, base::Base, router::Node};

pub(crate) fn hear(from: u32, Edit { id, kind }: Edit, base: &mut Base) {
    let asker = base.cluster.peers().at(from).map_or(base.cluster.me(), |peer| peer.member());
    let may_ask = base.cluster.is_leading() && base.cluster.membership().contains(asker);
    let done = may_ask && kind.and_then(|kind| make(kind, base)).is_some();
    let reply = EditReply { id, done, topology: base.tables().topology };
    base.outbox.send(from, peer_message::Kind::EditReply(reply));
}

/// `None` if it is refused. To remove what is not there is no error.
fn make(edit: Kind, base: &mut Base) -> Option<()> {
    match edit {
        Kind::DeclareQueue(queue) => declare_queue(queue, base)?,
        Kind::DeleteQueue(delete) if base.queue(QueueId(delete.queue)).is_none() => {}
        Kind::DeleteQueue(delete) => {
            removals::delete_queues(&[named_by(delete, base)?], delete.discards, base)
        }
        Kind::RetireQueue(retire) => {
            // What is sent to the queue by name still reaches it, as does what a resource binds it to.
            let bound = base.tables().router.bound_into(Node::Queue(named_by(retire, base)?));
            let of_clients = bound.filter(|(_, bind)| !(bind.source.is_empty() || bind.managed));
            removals::unbind(of_clients.map(|(edge, _)| edge).collect(), base);
        }
        Kind::DeclareExchange(exchange) => declare_exchange(exchange, base)?,
        Kind::DeleteExchange(DeleteExchange { name, if_unused }) => {
            require(!(if_unused && exchanges::is_source(&name, base.tables())))?;
            if exchanges::named(&name, base.tables()).is_ok() {
                removals::delete_exchange(&name, base);
            }
        }
        Kind::Bind(bind) => make_binding(bind, base)?,
        Kind::Unbind(bind) => removals::unbind(base.tables().router.equal_to(&bind), base),
    }
    Some(())
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn named_by(DeleteQueue { queue, epoch, .. }: DeleteQueue, base: &Base) -> Option<QueueId> {
    base.queue(QueueId(queue)).filter(|entry| [0, entry.epoch].contains(&epoch)).map(|it| it.id)
}

fn declare_queue(queue: Queue, base: &mut Base) -> Option<()> {
    require(base.tables().queues.named(&queue.name).is_none())?;
    queues::check_room(&declaration(&queue), base).ok()?;
    base.store.write_topology([control::Kind::Queue(queue)]);
    Some(())
}

/// What resources bind to the exchange is in force with it, or it could miss a confirmed message.
fn declare_exchange(exchange: Exchange, base: &mut Base) -> Option<()> {
    require(exchanges::named(&exchange.name, base.tables()).is_err())?;
    exchanges::check_room(&exchange, base).ok()?;
    let mut binds = Vec::from_iter(exchanges::way_to_alternate(&exchange));
    for entry in base.tables().queues.wanting(&exchange.name) {
        let wanted = entry.wanted.iter().filter(|wanted| wanted.exchange == exchange.name);
        let wanted = wanted.map(|wanted| bindings::managed(entry.id, wanted, &exchange, base));
        binds.extend(wanted.filter(|bind| bindings::check_new(bind, base).is_ok()));
    }
    let binds = binds.into_iter().map(control::Kind::Bind);
    base.store.write_topology([control::Kind::Exchange(exchange)].into_iter().chain(binds));
    Some(())
}

fn make_binding(bind: Bind, base: &mut Base) -> Option<()> {
    let tables = base.tables();
    require(
        exchanges::named(&bind.source, tables).is_ok_and(|source| source.kind == bind.matcher),
    )?;
    require(match Node::of(&bind) {
        Node::Queue(id) => tables.queues.get(id).is_some(),
        Node::Exchange(name) => exchanges::named(&name, tables).is_ok(),
    })?;
    if tables.router.equal_to(&bind).is_empty() {
        bindings::check_new(&bind, base).ok()?;
        base.store.write_topology([control::Kind::Bind(bind)]);
    }
    Some(())
}
