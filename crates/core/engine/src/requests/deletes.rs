//! Deleting a queue or an exchange.

use topicmesh_proto::peer::{Count, DeleteExchange, DeleteQueue, ask, edit::Kind};

use super::{
    attempt::{Attempt, Outcome, Step},
    wait::Wait,
};
use crate::{
    Refusal, RefusalKind, Reply,
    topology::{exchanges, queues},
};

/// How long a conditional delete waits for the home to hear from every member.
const PATIENCE_MS: u64 = 20_000;

pub(super) fn delete_queue(
    name: &str,
    if_unused: bool,
    if_empty: bool,
    cx: &mut Attempt<'_>,
) -> Outcome {
    if let Some((_, messages)) = cx.notes.going.filter(|&(id, _)| cx.base.queue(id).is_none()) {
        let wait = Wait::InForce { topology: cx.base.tables().topology, durable: true };
        return Ok(Step::ReplyAfter(wait, Reply::Count(messages)));
    }
    let id = match cx.usable_queue(name) {
        Err(Refusal { kind: RefusalKind::NotFound, .. }) => {
            return Ok(Step::ReplyAfter(Wait::absence(cx.base), Reply::Count(0)));
        }
        entry => entry?.id,
    };
    // The home's answer may be overtaken by the delete that it has begun, so the count comes first.
    let is_counted = if_empty || cx.notes.going.is_some_and(|(counted, _)| counted == id);
    let Some(answer) = cx.answer_of(id) else {
        let if_unused = if_unused && is_counted;
        return cx
            .ask_home(id, ask::Kind::Count(Count { if_unused, if_empty, ..Count::default() }));
    };
    let refuse = |why: &str| {
        RefusalKind::PreconditionFailed.because(format!("queue '{name}' in {} {why}", cx.vhost))
    };
    if if_empty && answer.messages > 0 {
        Err(refuse("not empty"))
    } else if if_empty && answer.delayed > 0 {
        Err(refuse(&format!(
            "not empty: it has messages that are not due yet ({})",
            answer.delayed
        )))
    } else if if_unused && answer.consumers > 0 {
        Err(refuse("in use"))
    } else if if_empty && answer.dead_letters > 0 {
        Err(refuse(&format!(
            "not empty: it has dead letters ({}); redrive or purge them, or delete it without if-empty",
            answer.dead_letters
        )))
    } else if answer.refused && cx.has_waited(PATIENCE_MS) {
        Err(RefusalKind::Unavailable.because(format!(
            "too few shards answer to tell whether queue '{name}' is empty or unused, so it was kept; \
             try again, or delete it without a condition"
        )))
    } else if if_unused || if_empty {
        cx.notes.going = (!answer.refused).then_some((id, answer.messages + answer.delayed));
        Ok(if is_counted { cx.await_news() } else { Step::RetryAfter(Wait::Nothing) })
    } else {
        let delete = DeleteQueue { queue: id.0, epoch: 0, discards: false };
        let durable = !queues::is_exclusive(id, cx.base);
        Ok(cx.edit(
            Kind::DeleteQueue(delete),
            durable,
            Reply::Count(answer.messages + answer.delayed),
        ))
    }
}

pub(super) fn delete_exchange(name: &str, if_unused: bool, cx: &mut Attempt<'_>) -> Outcome {
    exchanges::check_not_default(name)?;
    let (vhost, tables) = (cx.vhost, cx.base.tables());
    if name.starts_with("amq.") || name == cx.base.config.name {
        let text = format!("deletion of system exchange '{name}' in {vhost} not allowed");
        Err(RefusalKind::AccessRefused.because(text))
    } else if exchanges::named(vhost, name, tables).is_err() {
        Ok(Step::ReplyAfter(Wait::absence(cx.base), Reply::Done))
    } else if exchanges::named(vhost, name, tables)?.applied {
        let text = format!(
            "exchange '{name}' in {vhost} belongs to spec.exchanges; remove it there first"
        );
        Err(RefusalKind::AccessRefused.because(text))
    } else if if_unused && exchanges::is_source(vhost.id, name, tables) {
        let text = format!("exchange '{name}' in {vhost} in use");
        Err(RefusalKind::PreconditionFailed.because(text))
    } else {
        let delete = DeleteExchange { vhost: vhost.id.0, name: name.into(), if_unused };
        Ok(cx.edit(Kind::DeleteExchange(delete), true, Reply::Done))
    }
}
