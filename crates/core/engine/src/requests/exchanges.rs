//! Declaring and inspecting exchanges.

use topicmesh_proto::records::{Exchange, control::Kind};

use super::{
    attempt::{Attempt, Outcome, Step},
    wait::Wait,
};
use crate::{ExchangeDeclaration, RefusalKind, Reply, base::Base, topology::exchanges};

pub(super) fn declare(declaration: &ExchangeDeclaration, cx: &mut Attempt<'_>) -> Outcome {
    let (exchange, alternate) = exchanges::read(declaration)?;
    let (name, tables) = (&declaration.name, cx.base.tables());
    if let Some(ticket) = cx.topology.ticket_for(name).filter(|_| cx.is_first()) {
        // It may be gone in a moment, and can then be declared differently.
        return Ok(Step::RetryAfter(Wait::RollCall(ticket)));
    } else if let Ok(current) = exchanges::named(name, tables) {
        exchanges::check_same(current, &exchange)?;
        return Ok(match tables.exchanges.position(name) {
            Some(_) if exchanges::is_unused_auto_delete(name, tables) => {
                declare_unused(current.clone(), cx.base)
            }
            Some(record) => Step::ReplyAfter(Wait::Durable(record), Reply::Done),
            None => Step::Reply(Reply::Done),
        });
    } else if name.starts_with("amq.") {
        let text = format!("exchange name '{name}' contains reserved prefix 'amq.*'");
        return Err(RefusalKind::AccessRefused.because(text));
    } else if tables.exchanges.len() >= cx.base.config.max_queues {
        let limit = cx.base.config.max_queues;
        return Err(RefusalKind::PreconditionFailed.because(format!(
            "cannot declare exchange '{name}': there are {limit}; delete some, or raise limits.maxQueues"
        )));
    }
    let records = [Kind::Exchange(exchange)].into_iter().chain(alternate.map(Kind::Bind));
    cx.base.store.write_topology(records);
    Ok(Step::ReplyAfter(Wait::stored(cx.base), Reply::Done))
}

pub(super) fn inspect(name: &str, cx: &Attempt<'_>) -> Outcome {
    exchanges::check_not_default(name)?;
    exchanges::named(name, cx.base.tables()).map(|_| Step::Reply(Reply::Done))
}

/// An auto-delete exchange without bindings may be about to go, on any shard's word. Its record is
/// written again, which makes it a new one that waits for its first binding.
fn declare_unused(exchange: Exchange, base: &mut Base) -> Step {
    base.store.write_topology([Kind::Exchange(exchange)]);
    // A client must be able to reconnect to what it had, also while there are too few shards.
    let can_confirm = base.cluster.membership().can_confirm();
    Step::ReplyAfter(if can_confirm { Wait::stored(base) } else { Wait::synced(base) }, Reply::Done)
}
