//! Deleting a queue or an exchange. A delete with a condition goes ahead only after a roll call.

use topicmesh_proto::peer::{Count, ask};

use super::{
    attempt::{Attempt, Outcome, Step},
    wait::Wait,
};
use crate::{
    Refusal, RefusalKind, Reply,
    cluster::{FRESH_MS, Need},
    topology::{exchanges, queues},
};

/// How long a conditional delete goes on calling the roll.
const PATIENCE_MS: u64 = 20_000;

/// A plain count is enough to refuse. To go ahead takes a second one, for which the home calls the roll.
pub(super) fn delete_queue(
    name: &str,
    if_unused: bool,
    if_empty: bool,
    cx: &mut Attempt<'_>,
) -> Outcome {
    let id = match cx.usable_queue(name) {
        Err(Refusal { kind: RefusalKind::NotFound, .. }) => {
            return Ok(Step::Reply(Reply::Count(0)));
        }
        entry => entry?.id,
    };
    let (is_shared, recounted_ms) =
        (!queues::is_exclusive(id, cx.base), cx.notes.recounted_ms.take());
    let Some(answer) = cx.answer_of(id) else {
        return cx.ask_home(id, ask::Kind::Count(Count::default()));
    };
    let refuse = |why: &str| {
        RefusalKind::PreconditionFailed.because(format!("queue '{name}' in vhost '/' {why}"))
    };
    let rows = answer.dead_letters.max(queues::rows_against_deletion(id, cx.base));
    if if_empty && answer.messages > 0 {
        return Err(refuse("not empty"));
    } else if if_unused && answer.consumers > 0 {
        return Err(refuse("in use"));
    } else if if_empty && rows > 0 {
        return Err(refuse(&format!(
            "not empty: it has dead letters ({rows}); redrive or purge them, or delete it \
             without if-empty"
        )));
    }
    let now_ms = cx.base.now.steady_ms;
    let is_fresh = recounted_ms.is_some_and(|at_ms| now_ms < at_ms + FRESH_MS);
    if (if_empty || if_unused && is_shared) && (answer.refused || !is_fresh) {
        if cx.has_waited(PATIENCE_MS) {
            return Err(too_few_answer("queue", name));
        } else if answer.refused {
            return Ok(cx.await_news());
        }
        cx.notes.recounted_ms = Some(now_ms);
        return cx
            .ask_home(id, ask::Kind::Count(Count { if_unused, if_empty, ..Count::default() }));
    }
    match if_empty {
        true => cx.topology.discard_queue(id, cx.base),
        false => cx.topology.delete_queue(id, cx.base),
    }
    Ok(Step::ReplyAfter(cx.spread_after_exchanges(is_shared), Reply::Count(answer.messages)))
}

pub(super) fn delete_exchange(name: &str, if_unused: bool, cx: &mut Attempt<'_>) -> Outcome {
    exchanges::check_not_default(name)?;
    let has_every_copy = |ticket| cx.base.cluster.roll_calls().has_every_copy(ticket, cx.base.now);
    if name.starts_with("amq.") || name == cx.base.config.name {
        let text = format!("deletion of system exchange '{name}' in vhost '/' not allowed");
        return Err(RefusalKind::AccessRefused.because(text));
    } else if exchanges::named(name, cx.base.tables()).is_err() {
        return Ok(Step::Reply(Reply::Done));
    } else if if_unused && exchanges::is_source(name, cx.base.tables()) {
        let text = format!("exchange '{name}' in vhost '/' in use");
        return Err(RefusalKind::PreconditionFailed.because(text));
    } else if if_unused && !cx.notes.ticket.is_some_and(has_every_copy) {
        if cx.has_waited(PATIENCE_MS) {
            return Err(too_few_answer("exchange", name));
        }
        cx.notes.ticket = cx.base.cluster.call_roll(Need::EveryCopy);
        let wait = cx.notes.ticket.map(Wait::RollCall);
        return Ok(wait.map_or_else(|| cx.await_news(), Step::RetryAfter));
    }
    cx.topology.delete_exchange(name, cx.base);
    Ok(Step::ReplyAfter(cx.spread_after_exchanges(true), Reply::Done))
}

fn too_few_answer(kind: &str, name: &str) -> Refusal {
    RefusalKind::Unavailable.because(format!(
        "too few shards answer to tell whether {kind} '{name}' is empty or unused, so it was kept; \
         try again through another shard, or delete it without a condition"
    ))
}
