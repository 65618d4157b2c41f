//! Two queues can come to have one name, if the subscription service loses its data while the
//! shards cannot reach each other. The older keeps the name, and gets all that the younger has.

use topicmesh_proto::records::{AddDeadLetters, Bind, Unbind, control::Kind};

use super::{deaths, residents::Residents};
use crate::{
    QueueId, base::Base, record::flags, router::Node, tables::dead_letters::selection,
    topology::Topology,
};

/// Takes the next step of merging a queue that may dispatch into its `heir`.
pub(super) fn merge(
    id: QueueId,
    heir: QueueId,
    residents: &mut Residents,
    topology: &mut Topology,
    base: &mut Base,
) {
    move_bindings(id, heir, base);
    residents.act(id, base, |queue, cx| queue.surrender(cx));
    let queue = residents.touch(id).expect("it has just acted");
    deaths::write(id, queue, base);

    // Messages can arrive through an ended binding until the collector has forgotten it.
    let router = &base.tables().router;
    let is_bound =
        router.edges_into(Node::Queue(id), None).any(|(_, it)| !it.bind.source.is_empty());
    if !is_bound && queue.backlog() == 0 {
        move_dead_letters(id, heir, base);
        topology.delete_queue(id, base);
    }
}

fn move_bindings(id: QueueId, heir: QueueId, base: &mut Base) {
    let router = &base.tables().router;
    let own = || router.bound_into(Node::Queue(id)).filter(|(_, bind)| !bind.source.is_empty());
    let bindings: Vec<_> = own().map(|(edge, _)| edge.into()).collect();
    let copies = own().map(|(_, bind)| Bind { to_queue: heir.0, ..bind.clone() });
    let copies: Vec<_> =
        copies.filter(|copy| router.equal_to(copy).is_empty()).map(Kind::Bind).collect();
    if !bindings.is_empty() {
        let queue = base.queue(id).map(|entry| entry.name());
        tracing::warn!(queue, "merging two queues that have one name");
        base.store.write_topology(copies.into_iter().chain([Kind::Unbind(Unbind { bindings })]));
    }
}

fn move_dead_letters(id: QueueId, heir: QueueId, base: &mut Base) {
    let table = &base.tables().dead_letters;
    let rows = table.list(id, None).filter(|row| !table.was_removed(heir, row.id));
    let rows = rows.map(|row| AddDeadLetters {
        messages: Some(selection(heir, &[row.id.span()].into_iter().collect())),
        reason: row.reason.to_string(),
        detail: row.detail.to_string(),
        deliveries: row.deliveries,
        whole: false,
        time_ms: row.time_ms,
    });
    let records: Vec<_> = rows.map(Kind::AddDeadLetters).collect();
    base.store.write_records(flags::SIGNIFICANT, records);
}
