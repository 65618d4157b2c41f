//! Setting and deleting policies.

use topicmesh_proto::{
    peer::edit::Kind,
    records::{PolicyDeleted, PolicySet},
};

use super::attempt::{Attempt, Outcome};
use crate::{Policy, Reply, topology::policies};

pub(super) fn set(policy: &Policy, cx: &mut Attempt<'_>) -> Outcome {
    let (vhost, tables) = (cx.vhost, cx.base.tables());
    let old = tables.policies.get(vhost.id, &policy.name);
    if old.is_some_and(|old| old.policy == *policy) {
        return Ok(cx.unchanged());
    }
    policy.check()?;
    policies::check_not_applied(vhost, &policy.name, tables)?;
    policies::check_room(vhost.id, policy, cx.base)?;
    let reply = Reply::Count(old.is_none().into());
    let set = PolicySet { vhost: vhost.id.0, policy: Some(policy.to_proto()), applied: false };
    Ok(cx.edit(Kind::SetPolicy(set), true, reply))
}

pub(super) fn delete(name: &str, cx: &mut Attempt<'_>) -> Outcome {
    if cx.base.tables().policies.get(cx.vhost.id, name).is_none() {
        return Ok(cx.unchanged());
    }
    policies::check_not_applied(cx.vhost, name, cx.base.tables())?;
    let deleted = PolicyDeleted { vhost: cx.vhost.id.0, name: name.into() };
    Ok(cx.edit(Kind::DeletePolicy(deleted), true, Reply::Count(1)))
}
