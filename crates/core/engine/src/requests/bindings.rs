//! Binding and unbinding.

use topicmesh_proto::{
    peer::{Count, ask, edit::Kind},
    records::Bind,
};

use super::{
    attempt::{Attempt, Outcome, Step},
    wait::Wait,
};
use crate::{
    Binding, QueueId, Refusal, RefusalKind, Reply,
    topology::{bindings, queues::is_exclusive},
};

pub(super) fn bind(binding: &Binding, cx: &mut Attempt<'_>) -> Outcome {
    let (bind, router) = (resolve(binding, cx)?, &cx.base.tables().router);
    let durable = !is_exclusive(QueueId(bind.to_queue), cx.base);
    if let Some(edge) = router.equal_to(&bind).first().and_then(|&id| router.edge(id)) {
        let (queue, in_force) =
            (QueueId(bind.to_queue), Wait::InForce { topology: edge.since, durable });
        let conflates = cx.base.queue(queue).is_some_and(|entry| entry.rules.conflates);
        return Ok(match cx.base.home_of(queue).filter(|_| conflates && cx.is_first()) {
            Some(home) => {
                let refill = Count { refill: true, ..Count::default() };
                Step::RetryAfter(cx.ask(queue, home, ask::Kind::Count(refill)))
            }
            None => Step::ReplyAfter(in_force, Reply::Done),
        });
    }
    bindings::check_new(&bind, cx.base)?;
    Ok(cx.edit(Kind::Bind(bind), durable, Reply::Done))
}

pub(super) fn unbind(binding: &Binding, cx: &mut Attempt<'_>) -> Outcome {
    let bind = match resolve(binding, cx) {
        Err(Refusal { kind: RefusalKind::NotFound, .. }) => None,
        bind => Some(bind?).filter(|bind| !cx.base.tables().router.routing_as(bind).is_empty()),
    };
    let Some(bind) = bind else { return Ok(Step::ReplyAfter(Wait::absence(cx.base), Reply::Done)) };
    let durable = !is_exclusive(QueueId(bind.to_queue), cx.base);
    Ok(cx.edit(Kind::Unbind(bind), durable, Reply::Done))
}

fn resolve(binding: &Binding, cx: &Attempt<'_>) -> Result<Bind, Refusal> {
    bindings::resolve(cx.vhost, binding, cx.base, |entry| cx.owners.check(entry, cx.notes.client))
}
