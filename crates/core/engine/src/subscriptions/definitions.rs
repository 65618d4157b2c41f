//! Doing what the address's spec asks for: virtual hosts, exchanges with their bindings, and
//! policies.
//!
//! A virtual host or an exchange that leaves the spec stays, since messages depend on it, and
//! clients may delete it from then on. A policy or a binding that leaves the spec goes.

use std::{collections::BTreeSet, sync::Arc};

use topicmesh_proto::{
    records::{Exchange, VirtualHost, control::Kind},
    v1::{Definitions, DesiredExchange, DesiredPolicy},
};

use crate::{
    Policy, Refusal, RefusalKind, Vhost, VhostId,
    base::Base,
    desired_exchange,
    policy::Compiled,
    router::Node,
    topology::{
        bindings::{self, To},
        edits, exchanges, policies, removals, vhosts,
    },
};

const MAX_PROBLEMS: usize = 20;

/// Gives what cannot be done, in plain words. Policies come before the exchanges that they apply
/// to.
pub(super) fn follow(wanted: &Definitions, base: &mut Base) -> Vec<String> {
    let mut problems = Vec::new();
    let mut note = |field: &str, index: usize, result: Result<(), Refusal>| {
        problems.extend(
            result.err().map(|why| format!("spec.{field}[{index}] is not in force: {why}")),
        );
    };
    for (index, name) in wanted.virtual_hosts.iter().enumerate() {
        note("virtualHosts", index, declare_vhost(name, base));
    }
    for (index, policy) in wanted.policies.iter().enumerate() {
        note("policies", index, set_policy(policy, base));
    }
    let declared: Vec<_> = wanted.exchanges.iter().map(|it| declare_exchange(it, base)).collect();
    for (index, (exchange, declared)) in wanted.exchanges.iter().zip(declared).enumerate() {
        note("exchanges", index, declared.and(manage_bindings(exchange, base)));
    }
    release_the_rest(wanted, base);
    problems.truncate(MAX_PROBLEMS);
    problems
}

fn vhost(listed: &str, base: &Base) -> Result<Vhost, Refusal> {
    vhosts::named(Vhost::from_listed(listed), base.tables()).cloned()
}

fn declare_vhost(name: &str, base: &mut Base) -> Result<(), Refusal> {
    let id = match base.tables().vhosts.named(name).map(|vhost| vhost.id) {
        Some(id) if id == VhostId::ROOT || base.tables().vhosts.is_applied(id) => return Ok(()),
        Some(id) => id.0,
        None => vhosts::check_new(name, base).map(|()| base.store.random_id())?,
    };
    base.store.write_topology([Kind::VirtualHost(VirtualHost {
        id,
        name: name.into(),
        applied: true,
    })]);
    Ok(())
}

fn set_policy(wanted: &DesiredPolicy, base: &mut Base) -> Result<(), Refusal> {
    let vhost = vhost(&wanted.virtual_host, base)?.id;
    let policy = wanted.policy.as_ref().map(Policy::from_proto).unwrap_or_default();
    if !base
        .tables()
        .policies
        .get(vhost, &policy.name)
        .is_some_and(|old| old.is_applied && old.policy == policy)
    {
        policies::check_room(vhost, &policy, base)?;
        policies::set(vhost, &Arc::new(Compiled::new(policy, true)?), base);
    }
    Ok(())
}

fn declare_exchange(wanted: &DesiredExchange, base: &mut Base) -> Result<(), Refusal> {
    let (vhost, declaration) = (vhost(&wanted.virtual_host, base)?, desired_exchange(wanted));
    let new = Exchange { applied: true, ..exchanges::read(&declaration, &vhost)? };
    let Ok(current) = exchanges::named(&vhost, &new.name, base.tables()).cloned() else {
        exchanges::check_new(&new, base)?;
        edits::declare_exchange(new, base);
        return Ok(());
    };
    exchanges::check_same_exchange(&exchanges::declaration(&current), &declaration, &vhost.name)?;
    if !current.applied && !base.tables().exchanges.is_predeclared(&current.name) {
        base.store.write_topology([Kind::Exchange(Exchange { applied: true, ..current })]);
    }
    Ok(())
}

/// Makes the bindings that lead to the exchange, and removes those that the spec no longer has.
fn manage_bindings(wanted: &DesiredExchange, base: &mut Base) -> Result<(), Refusal> {
    let (vhost, tables) = (vhost(&wanted.virtual_host, base)?, base.tables());
    exchanges::named(&vhost, &wanted.name, tables)?;
    let (mut kept, mut records, mut result) = (BTreeSet::new(), Vec::new(), Ok(()));
    for binding in &wanted.bindings {
        let source = exchanges::check_not_default(&binding.exchange)
            .and_then(|()| exchanges::named(&vhost, &binding.exchange, tables));
        result = result.and(source.and_then(|source| {
            // A client could delete any other, and its next messages would miss the binding.
            if !source.applied && !tables.exchanges.is_predeclared(&source.name) {
                return Err(RefusalKind::PreconditionFailed
                    .because(format!("exchange '{}' must be in spec.exchanges too", source.name)));
            }
            let bind =
                bindings::managed(source, To::Exchange(vhost.id, &wanted.name), binding, base);
            let equal = tables.router.equal_to(&bind);
            if equal.is_empty() && !records.contains(&Kind::Bind(bind.clone())) {
                bindings::check_new(&bind, base)?;
                records.push(Kind::Bind(bind));
            }
            kept.extend(equal);
            Ok(())
        }));
    }
    let bound = tables.router.bound_into(Node::Exchange(vhost.id, wanted.name.clone()));
    let unwanted = bound
        .filter(|(edge, bind)| bind.managed && !kept.contains(edge))
        .map(|(edge, _)| edge)
        .collect();
    base.store.write_topology(records);
    removals::unbind(unwanted, base);
    result
}

fn release_the_rest(wanted: &Definitions, base: &mut Base) {
    let exchanges: BTreeSet<_> = wanted
        .exchanges
        .iter()
        .map(|it| (Vhost::from_listed(&it.virtual_host), &*it.name))
        .collect();
    let policies: BTreeSet<_> = wanted
        .policies
        .iter()
        .filter_map(|it| Some((Vhost::from_listed(&it.virtual_host), &*it.policy.as_ref()?.name)))
        .collect();
    for vhost in base.tables().vhosts.iter().cloned().collect::<Vec<_>>() {
        let tables = base.tables();
        let unlisted: Vec<_> = tables
            .exchanges
            .of(vhost.id)
            .filter(|it| !exchanges.contains(&(&vhost.name, &it.name)))
            .collect();
        let bound = unlisted
            .iter()
            .flat_map(|it| tables.router.bound_into(Node::Exchange(vhost.id, it.name.clone())));
        let unwanted = bound.filter(|(_, bind)| bind.managed).map(|(edge, _)| edge).collect();
        let released = unlisted
            .iter()
            .filter(|it| it.applied)
            .map(|&it| Kind::Exchange(Exchange { applied: false, ..it.clone() }));
        let mut records: Vec<_> = released.collect();
        if tables.vhosts.is_applied(vhost.id)
            && !wanted.virtual_hosts.iter().any(|name| **name == *vhost.name)
        {
            records.push(Kind::VirtualHost(VirtualHost {
                id: vhost.id.0,
                name: vhost.name.to_string(),
                applied: false,
            }));
        }
        let gone = tables
            .policies
            .of(vhost.id)
            .filter(|it| it.is_applied && !policies.contains(&(&vhost.name, &it.policy.name)));
        let gone: Vec<_> = gone.map(|it| it.policy.name.clone()).collect();

        // While they are still applied, no auto-delete exchange goes with these.
        removals::unbind(unwanted, base);
        base.store.write_topology(records);
        gone.into_iter().for_each(|name| policies::delete(vhost.id, name, base));
    }
}
