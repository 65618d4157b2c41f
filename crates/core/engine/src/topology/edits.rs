//! Making the changes that shards ask of the leader.
//!
//! The asker has checked its edit, but against tables that may have been older. So the leader refuses
//! one that no longer fits, without saying why: the asker will see that for itself, and tell its client.

use topicmesh_proto::{
    peer::{DeleteExchange, DeleteQueue, Edit, EditReply, edit::Kind, peer_message},
    records::{Bind, Exchange, PolicySet, Queue, VirtualHost, control},
};

use super::{
    bindings::{self, To},
    exchanges, policies, queues, removals, vhosts,
};
use crate::{
    QueueId, Vhost, VhostId,
    base::Base,
    policy::Subject,
    router::Node,
    tables::{self, queues::declaration},
};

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
        Kind::DeclareExchange(exchange) => {
            require(
                exchanges::named(&vhost(exchange.vhost, base)?, &exchange.name, base.tables())
                    .is_err(),
            )?;
            exchanges::check_new(&exchange, base).ok()?;
            declare_exchange(exchange, base);
        }
        Kind::DeleteExchange(DeleteExchange { vhost, name, if_unused }) => {
            let (vhost, tables) = (VhostId(vhost), base.tables());
            require(!(if_unused && exchanges::is_source(vhost, &name, tables)))?;
            if let Some(exchange) = tables.exchanges.get(vhost, name.as_bytes()) {
                require(!exchange.applied)?;
                removals::delete_exchange(vhost, name, base);
            }
        }
        Kind::DeclareVirtualHost(vhost) => declare_vhost(vhost, base)?,
        Kind::DeleteVirtualHost(deleted) => {
            if let Some(vhost) = vhost(deleted.vhost, base) {
                vhosts::check_deletable(&vhost, base.tables()).ok()?;
                removals::delete_vhost(vhost.id, base);
            }
        }
        Kind::SetPolicy(set) => set_policy(&set, base)?,
        Kind::DeletePolicy(deleted) => {
            let vhost = vhost(deleted.vhost, base)?;
            policies::check_not_applied(&vhost, &deleted.name, base.tables()).ok()?;
            policies::delete(vhost.id, deleted.name, base);
        }
        Kind::Bind(bind) => make_binding(bind, base)?,
        Kind::Rewind(terms) => {
            require(base.queue(QueueId(terms.queue)).is_some())?;
            super::replays::check_retention(base).ok()?;
            base.store.write_topology([control::Kind::Rewound(terms)]);
        }
        Kind::Unbind(bind) => removals::unbind(base.tables().router.routing_as(&bind), base),
    }
    Some(())
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn named_by(DeleteQueue { queue, epoch, .. }: DeleteQueue, base: &Base) -> Option<QueueId> {
    base.queue(QueueId(queue)).filter(|entry| [0, entry.epoch].contains(&epoch)).map(|it| it.id)
}

fn vhost(id: u64, base: &Base) -> Option<Vhost> {
    base.tables().vhosts.get(VhostId(id)).cloned()
}

fn declare_vhost(vhost: VirtualHost, base: &mut Base) -> Option<()> {
    if base.tables().vhosts.named(&vhost.name).is_none() {
        vhosts::check_new(&vhost.name, base).ok()?;
        base.store.write_topology([control::Kind::VirtualHost(vhost)]);
    }
    Some(())
}

fn set_policy(set: &PolicySet, base: &mut Base) -> Option<()> {
    let (vhost, new) = (vhost(set.vhost, base)?, tables::policies::compile(set).ok()?);
    policies::check_not_applied(&vhost, &new.policy.name, base.tables()).ok()?;
    policies::check_room(vhost.id, &new.policy, base).ok()?;
    policies::set(vhost.id, &new, base);
    Some(())
}

fn declare_queue(queue: Queue, base: &mut Base) -> Option<()> {
    let vhost = vhost(queue.vhost, base)?;
    require(base.tables().queues.named(vhost.id, &queue.name).is_none())?;
    queues::check_room(&declaration(&queue), &vhost, base).ok()?;
    base.store.write_topology([control::Kind::Queue(queue)]);
    Some(())
}

/// What resources bind to the exchange is in force with it, or it could miss a confirmed message.
pub(crate) fn declare_exchange(exchange: Exchange, base: &mut Base) {
    let (vhost, tables) = (VhostId(exchange.vhost), base.tables());
    let policy = tables.policies.choose(vhost, Subject::Exchange(&exchange.name));
    let mut binds =
        Vec::from_iter(exchanges::way_to_alternate(vhost, &exchange, policy.map(AsRef::as_ref)));
    for entry in tables.queues.wanting(vhost, &exchange.name) {
        let wanted = entry.wanted.iter().filter(|wanted| wanted.exchange == exchange.name);
        let wanted =
            wanted.map(|wanted| bindings::managed(&exchange, To::Queue(entry), wanted, base));
        binds.extend(wanted.filter(|bind| bindings::check_new(bind, base).is_ok()));
    }
    let binds = binds.into_iter().map(control::Kind::Bind);
    base.store.write_topology([control::Kind::Exchange(exchange)].into_iter().chain(binds));
}

fn make_binding(bind: Bind, base: &mut Base) -> Option<()> {
    let tables = base.tables();
    let vhost = vhost(bind.vhost, base)?;
    require(
        exchanges::named(&vhost, &bind.source, tables)
            .is_ok_and(|source| source.kind == bind.matcher),
    )?;
    require(match Node::of(&bind) {
        Node::Queue(id) => tables.queues.get(id).is_some(),
        Node::Exchange(_, name) => exchanges::named(&vhost, &name, tables).is_ok(),
    })?;
    if tables.router.equal_to(&bind).is_empty() {
        bindings::check_new(&bind, base).ok()?;
        base.store.write_topology([control::Kind::Bind(bind)]);
    }
    Some(())
}
