//! Today's tables, from those of format 1.

use std::{collections::BTreeMap, sync::Arc};

use topicmesh_log::Origin;
use topicmesh_proto::{
    records::{Applied, Bind, Checkpoint, Exchange, Queue, QueueState},
    version1,
};

use super::{backlog::Backlog, replay::Old};
use crate::{
    QueueId, VhostId,
    position::Malformed,
    router::Edge,
    rules::Rules,
    tables::{Tables, dead_letters::selected},
    value,
};

pub(super) fn build(
    mut old: Old,
    mut backlogs: BTreeMap<QueueId, Backlog>,
    address: &str,
) -> Result<Tables, Malformed> {
    let mut tables = Tables::new(address);
    (tables.applied, tables.significant) = (old.applied.clone(), old.applied.clone());
    tables.clock = old.clock;
    *tables.last_values.of_mut(VhostId::ROOT) = std::mem::take(&mut old.last_values);
    for (_, exchange) in old.exchanges.values().filter(|(_, exchange)| !exchange.deleted) {
        let version1::Exchange { name, kind, durable, auto_delete, internal, arguments, .. } =
            exchange.clone();
        tables.exchanges.declare(
            Exchange {
                name,
                kind,
                durable,
                auto_delete,
                internal,
                arguments,
                ..Exchange::default()
            },
            0,
        );
    }
    tables.queues.released.clone_from(&old.deleted);
    let heirs = declare_queues(&old, &mut tables)?;
    for (id, heir) in heirs.iter().filter(|(id, heir)| id != heir) {
        let Backlog { pending, sent, .. } = backlogs.remove(id).unwrap_or_default();
        backlogs
            .entry(*heir)
            .and_modify(|it| _ = (it.pending.add_all(&pending), it.sent.add_all(&sent)));
    }
    let frontier = Arc::new(old.applied.clone());
    for (id, backlog) in backlogs {
        tables.checkpoints.apply(Origin::default(), &frontier, checkpoint(id, &backlog, &old))?;
    }
    for (&id, (bind, _)) in old.bindings.iter().filter(|(id, _)| !old.unbinds.contains_key(id)) {
        let heir = heirs.get(&QueueId(bind.to_queue)).map(|heir| heir.0);
        let bind = Bind { to_queue: heir.unwrap_or(0), ..bind.clone() };
        let leads_somewhere = heir.is_some() || old.bindings[&id].0.to_queue == 0;
        if leads_somewhere && tables.router.equal_to(&bind).is_empty() {
            // After every old message, so that a last value among them can still be sent for it.
            tables.router.insert(id, Edge { bind, since: 1 });
        }
    }
    (tables.topology, tables.settled) = (1, 1);
    for added in &old.dead_letters {
        let (queue, positions) = selected(added.messages.as_ref().ok_or(Malformed)?)?;
        heirs.get(&queue).inspect(|&&heir| tables.dead_letters.add(heir, &positions, added));
    }
    for removal in &old.removals {
        let (queue, positions) = selected(removal)?;
        heirs.get(&queue).inspect(|&&heir| tables.dead_letters.remove(heir, &positions));
    }
    Ok(tables)
}

/// Two queues could have one name, and then the older gets all that the younger has. Gives what each
/// has become.
fn declare_queues(old: &Old, tables: &mut Tables) -> Result<BTreeMap<QueueId, QueueId>, Malformed> {
    let mut queues: Vec<_> =
        old.queues.iter().filter(|(id, _)| !old.deleted.contains(id)).collect();
    queues.sort_by_key(|&(id, (clock, _))| (clock, id));
    let mut heirs = BTreeMap::new();
    for (&id, (_, queue)) in queues {
        let version1::Subscription {
            name, durable, auto_delete, mut arguments, home, epoch, ..
        } = queue.clone();
        // The first release ignored some arguments, whatever their values, that now mean something.
        while Rules::fault(&value::table_from_proto(&arguments))
            .is_some_and(|name| arguments.remove(&name).is_some())
        {}
        let older = tables.queues.named(VhostId::ROOT, &name).map(|older| older.id);
        heirs.insert(id, older.unwrap_or(id));
        if older.is_none() {
            let record =
                Queue { id: id.0, name, durable, auto_delete, arguments, home, ..Queue::default() };
            tables.declare_queue(&record, epoch, 0)?;
            let resources = queue.applied.clone();
            tables.queues.set_applied(Applied { queue: id.0, resources, bindings: Vec::new() });
        }
    }
    Ok(heirs)
}

fn checkpoint(id: QueueId, backlog: &Backlog, old: &Old) -> Checkpoint {
    let state = old.checkpoints.get(&id).map(|saved| saved.state.clone()).unwrap_or_default();
    Checkpoint {
        queue: id.0,
        full: true,
        last: true,
        added: backlog.pending.to_proto(),
        sent: backlog.sent.to_proto(),
        window: Some(0),
        state: Some(QueueState {
            returns: state.returns,
            has_had_consumer: state.has_had_consumer,
            filling: backlog.is_filling,
            ..QueueState::default()
        }),
        ..Checkpoint::default()
    }
}
