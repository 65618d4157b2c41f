//! Binding and unbinding.

use topicmesh_proto::{peer::edit::Kind, records::Bind};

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
        return Ok(Step::ReplyAfter(Wait::InForce { topology: edge.since, durable }, Reply::Done));
    }
    bindings::check_new(&bind, cx.base)?;
    Ok(cx.edit(Kind::Bind(bind), durable, Reply::Done))
}

pub(super) fn unbind(binding: &Binding, cx: &mut Attempt<'_>) -> Outcome {
    let bind = match resolve(binding, cx) {
        Err(Refusal { kind: RefusalKind::NotFound, .. }) => None,
        bind => Some(bind?).filter(|bind| !cx.base.tables().router.equal_to(bind).is_empty()),
    };
    let Some(bind) = bind else { return Ok(Step::ReplyAfter(Wait::absence(cx.base), Reply::Done)) };
    let durable = !is_exclusive(QueueId(bind.to_queue), cx.base);
    Ok(cx.edit(Kind::Unbind(bind), durable, Reply::Done))
}

fn resolve(binding: &Binding, cx: &Attempt<'_>) -> Result<Bind, Refusal> {
    bindings::resolve(cx.vhost, binding, cx.base, |entry| cx.owners.check(entry, cx.notes.client))
}
