//! Binding and unbinding.

use topicmesh_proto::records::{Bind, control::Kind};

use super::{
    attempt::{Attempt, Outcome, Step},
    renewals::Renewals,
    wait::Wait,
};
use crate::{
    Binding, QueueId, Refusal, RefusalKind, Reply,
    topology::{bindings, queues::is_exclusive},
};

pub(super) fn bind(binding: &Binding, renewals: &mut Renewals, cx: &mut Attempt<'_>) -> Outcome {
    let bind = resolve(binding, cx)?;
    let durable = !is_exclusive(QueueId(bind.to_queue), cx.base);
    let equal = cx.base.tables().router.equal_to(&bind);
    if let Some(&edge) = equal.first() {
        if durable && !cx.base.cluster.membership().sees_everyone() {
            return Ok(renewals.repeat_bind(bind, equal, cx));
        }
        let wait = if durable { Wait::Durable(edge) } else { Wait::Nothing };
        return Ok(Step::ReplyAfter(wait, Reply::Done));
    }
    bindings::check_new(binding, &bind, cx.base)?;
    // So that a binding which is made while a member is away needs no renewal.
    renewals.note_parting(cx.base);
    cx.base.store.write_topology([Kind::Bind(bind)]);
    Ok(Step::ReplyAfter(Wait::spread(durable, cx.base), Reply::Done))
}

pub(super) fn unbind(binding: &Binding, cx: &mut Attempt<'_>) -> Outcome {
    let bind = match resolve(binding, cx) {
        Err(Refusal { kind: RefusalKind::NotFound, .. }) => return Ok(Step::Reply(Reply::Done)),
        bind => bind?,
    };
    let equal = cx.base.tables().router.equal_to(&bind);
    if equal.is_empty() {
        return Ok(Step::Reply(Reply::Done));
    }
    cx.topology.unbind(equal, cx.base);
    let durable = !is_exclusive(QueueId(bind.to_queue), cx.base);
    Ok(Step::ReplyAfter(cx.spread_after_exchanges(durable), Reply::Done))
}

fn resolve(binding: &Binding, cx: &Attempt<'_>) -> Result<Bind, Refusal> {
    bindings::resolve(binding, cx.base, |entry| cx.owners.check(entry, cx.notes.client))
}
