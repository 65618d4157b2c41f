//! Rewinding a queue, and telling beforehand what that would bring.

use topicmesh_proto::{
    peer::{ask, edit},
    records::Replay,
};

use super::attempt::{Attempt, Outcome, Step};
use crate::{
    QueueId, Refusal, RefusalKind, Reply, Rewind,
    router::Node,
    topology::{bindings, queues, replays},
};

pub(super) fn rewind(rewind: &Rewind, cx: &mut Attempt<'_>) -> Outcome {
    let terms = terms(rewind, cx)?;
    Ok(cx.edit(edit::Kind::Rewind(terms), true, Reply::Done))
}

pub(super) fn forecast(rewind: &Rewind, cx: &mut Attempt<'_>) -> Outcome {
    let terms = terms(rewind, cx)?;
    let queue = QueueId(terms.queue);
    match cx.answer_of(queue) {
        Some(answer) => Ok(Step::Reply(Reply::Forecast {
            messages: answer.messages,
            is_exact: !answer.refused,
        })),
        None => cx.ask_home(queue, ask::Kind::Forecast(terms)),
    }
}

/// Only the request's bindings count, since the user's rights have been checked for those.
fn terms(Rewind { queue, to, bindings }: &Rewind, cx: &Attempt<'_>) -> Result<Replay, Refusal> {
    let (id, base) = (queues::named(cx.vhost, queue, cx.base)?.id, &*cx.base);
    replays::check_retention(base).map_err(|why| {
        RefusalKind::PreconditionFailed.because(format!("cannot rewind queue '{queue}': {why}"))
    })?;
    let is_meant = |bind| bindings::describe(bind, base).is_none_or(|it| bindings.contains(&it));
    let edges = base.tables().router.bound_into(Node::Queue(id)).filter(|(_, bind)| is_meant(bind));
    Ok(Replay {
        queue: id.0,
        since_ms: replays::since_ms(*to, base),
        bindings: edges.map(|(edge, _)| edge.into()).collect(),
        is_rewind: true,
    })
}
