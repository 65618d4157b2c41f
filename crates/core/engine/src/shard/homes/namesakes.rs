//! Two queues can come to have one name, if the subscription service loses its data while the
//! shards cannot reach each other. The older keeps the name, and gets all that the younger has.

use topicmesh_proto::records::{AddDeadLetters, Bind, Unbind, control::Kind};

use crate::{QueueId, record::flags, router::Node, shard::Shard, tables::dead_letters::selection};

impl Shard {
    /// The shared queue that has this one's name, if that is another.
    pub(crate) fn heir_of(&self, id: QueueId) -> Option<QueueId> {
        let entry = self.tables.queues.get(id).filter(|entry| entry.owner.is_none())?;
        let heir = self.tables.queues.named(entry.name())?;
        (heir.id != id && heir.owner.is_none()).then_some(heir.id)
    }

    pub(crate) fn merge_namesakes(&mut self) {
        for id in self.tables.queues.shadowed().collect::<Vec<_>>() {
            let Some(heir) = self.heir_of(id) else { continue };
            self.revoke_consumers_of(id);
            if self.may_dispatch(id) {
                self.merge_into(id, heir);
            }
        }
    }

    fn merge_into(&mut self, id: QueueId, heir: QueueId) {
        let router = &self.tables.router;
        let own = || router.bound_into(Node::Queue(id)).filter(|(_, bind)| !bind.source.is_empty());
        let bindings: Vec<_> = own().map(|(edge, _)| edge.into()).collect();
        let copies = own().map(|(_, bind)| Bind { to_queue: heir.0, ..bind.clone() });
        let copies: Vec<_> =
            copies.filter(|copy| router.equal_to(copy).is_empty()).map(Kind::Bind).collect();
        if !bindings.is_empty() {
            tracing::warn!(
                queue = self.tables.queues.get(id).map(|entry| entry.name()),
                "merging two queues that have one name"
            );
            self.write_topology(copies.into_iter().chain([Kind::Unbind(Unbind { bindings })]));
        }
        self.homes.touch(id);
        self.with_queue(id, |queue, cx| queue.surrender(cx));
        self.dead_letter(id);

        // Messages can arrive through an ended binding until the collector has forgotten it.
        let is_bound = self
            .tables
            .router
            .edges_into(Node::Queue(id), None)
            .any(|(_, edge)| !edge.bind.source.is_empty());
        if !is_bound && self.backlog(id).0 == 0 {
            let table = &self.tables.dead_letters;
            let rows = table.list(id, None).filter(|row| !table.was_removed(heir, row.id));
            let rows = rows.map(|row| AddDeadLetters {
                messages: Some(selection(heir, &[row.id.span()].into_iter().collect())),
                reason: row.reason.to_string(),
                detail: row.detail.to_string(),
                deliveries: row.deliveries,
                whole: false,
                time_ms: row.time_ms,
            });
            self.write(flags::SIGNIFICANT, rows.map(Kind::AddDeadLetters).collect::<Vec<_>>());
            self.delete_queue(id);
        }
    }
}
