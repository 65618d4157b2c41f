//! Setting and deleting policies. Queues follow them as the record is applied, but an alternate
//! exchange is a binding, so the leader writes those in the same batch.

use std::sync::Arc;

use topicmesh_proto::records::{PolicyDeleted, PolicySet, Unbind, control::Kind};

use super::exchanges;
use crate::{
    Policy, Refusal, RefusalKind, Vhost, VhostId,
    base::Base,
    policy::{Compiled, Subject},
    tables::Tables,
};

/// For a client's change. What the spec lists is changed only there.
pub(crate) fn check_not_applied(vhost: &Vhost, name: &str, tables: &Tables) -> Result<(), Refusal> {
    if !tables.policies.get(vhost.id, name).is_some_and(|it| it.is_applied) {
        return Ok(());
    }
    let text = format!("policy '{name}' in {vhost} belongs to spec.policies; change it there");
    Err(RefusalKind::AccessRefused.because(text))
}

pub(crate) fn check_room(vhost: VhostId, policy: &Policy, base: &Base) -> Result<(), Refusal> {
    let freed_bytes =
        base.tables().policies.get(vhost, &policy.name).map_or(0, |old| old.policy.cost());
    super::memory::check(
        policy.cost().saturating_sub(freed_bytes),
        || format!("set policy '{}'", policy.name),
        base,
    )
}

pub(crate) fn set(vhost: VhostId, new: &Arc<Compiled>, base: &mut Base) {
    let set =
        PolicySet { vhost: vhost.0, policy: Some(new.policy.to_proto()), applied: new.is_applied };
    let alternates = alternates(vhost, &new.policy.name, Some(new), base.tables());
    base.store.write_topology([Kind::PolicySet(set)].into_iter().chain(alternates));
}

pub(crate) fn delete(vhost: VhostId, name: String, base: &mut Base) {
    let alternates = alternates(vhost, &name, None, base.tables());
    let deleted = Kind::PolicyDeleted(PolicyDeleted { vhost: vhost.0, name });
    base.store.write_topology([deleted].into_iter().chain(alternates));
}

/// The records that give each exchange its alternate, once `new` has replaced the policy of this
/// name.
fn alternates(
    vhost: VhostId,
    name: &str,
    new: Option<&Arc<Compiled>>,
    tables: &Tables,
) -> Vec<Kind> {
    let (old, mut records) = (tables.policies.get(vhost, name), Vec::new());
    for exchange in tables.exchanges.of(vhost).filter(|exchange| !exchange.name.is_empty()) {
        let subject = Subject::Exchange(&exchange.name);
        if Compiled::choose(old.into_iter().chain(new), subject).is_none() {
            continue;
        }
        let policies = tables.policies.of(vhost).filter(|it| it.policy.name != name).chain(new);
        let policy = Compiled::choose(policies, subject).map(Arc::as_ref);
        let wanted = exchanges::way_to_alternate(vhost, exchange, policy);
        let current = tables.router.alternate_of(vhost, &exchange.name);
        if current.map(|(_, bind)| bind) != wanted.as_ref() {
            records
                .extend(current.map(|(id, _)| Kind::Unbind(Unbind { bindings: vec![id.into()] })));
            records.extend(wanted.map(Kind::Bind));
        }
    }
    records
}
