//! Checks the exchanges and policies of an address's spec by the engine's rules.

use std::collections::BTreeSet;

use topicmesh_engine::{
    Policy, Refusal, ReplayFrom, check_desired_binding, check_exchange, desired_exchange,
};
use topicmesh_resources::{ExchangeSpec, ManifestError, MulticastAddress, PolicySpec};
use topicmesh_subscriptions::{desired_policy, exchange};

use super::subscriptions::{check_binding, ignored};

pub const EXCHANGE_ARGUMENTS: [&str; 4] =
    ["alternate-exchange", "hash-header", "hash-property", "x-delayed-type"];

pub fn check(address: &MulticastAddress) -> Result<(), ManifestError> {
    check_all(address).map_err(|problem| ManifestError::Invalid {
        resource: format!("MulticastAddress/{}", address.name()),
        problem,
    })
}

/// What is accepted, but does nothing.
pub fn remarks(address: &MulticastAddress) -> impl Iterator<Item = String> {
    address.spec.policies.iter().enumerate().filter_map(|(i, spec)| {
        let keys = policy(spec).keys_without_effect().join(", ");
        (!keys.is_empty()).then(|| {
            format!("spec.policies[{i}]: without effect, since they only tune RabbitMQ: {keys}")
        })
    })
}

/// The type of an exchange that every virtual host has.
pub fn predeclared(name: &str, address: &str) -> Option<&'static str> {
    match name {
        "amq.direct" => Some("direct"),
        "amq.fanout" => Some("fanout"),
        "amq.headers" | "amq.match" => Some("headers"),
        _ => (name == "amq.topic" || name == address).then_some("topic"),
    }
}

/// The type by which an exchange routes, if it exists before any client connects.
pub fn kind_of<'a>(address: &'a MulticastAddress, vhost: &str, name: &str) -> Option<&'a str> {
    let listed =
        || address.spec.exchanges.iter().find(|it| it.name == name && it.virtual_host == vhost);
    predeclared(name, address.name()).or_else(|| Some(listed()?.routing_kind()))
}

pub fn policy(spec: &PolicySpec) -> Policy {
    Policy::from_proto(&desired_policy(spec))
}

/// Leaves its bindings aside.
pub fn check_declaration(spec: &ExchangeSpec, address: &str) -> Result<(), String> {
    check_exchange(&desired_exchange(&exchange(spec, address)), &spec.virtual_host)
        .map_err(|refusal| refusal.text)?;
    let is_plain = spec.durable && !spec.auto_delete && !spec.internal && spec.arguments.is_empty();
    match predeclared(&spec.name, address) {
        Some(kind) if kind != spec.kind || !is_plain => Err(format!(
            "every virtual host has {:?} already, as a durable {kind} exchange without arguments",
            spec.name
        )),
        None if spec.name.starts_with("amq.") => {
            Err("names that start with amq. are reserved".into())
        }
        _ => Ok(()),
    }
}

fn check_all(address: &MulticastAddress) -> Result<(), String> {
    let spec = &address.spec;
    let mut seen = BTreeSet::new();
    if let Some(name) =
        spec.virtual_hosts.iter().find(|name| name.len() > 255 || !seen.insert(*name))
    {
        return Err(format!(
            "spec.virtualHosts: {name:?} must be there once, and have at most 255 bytes"
        ));
    }
    check_names(
        address,
        "exchanges",
        spec.exchanges.iter().map(|it| (&it.virtual_host, &it.name)),
    )?;
    check_names(address, "policies", spec.policies.iter().map(|it| (&it.virtual_host, &it.name)))?;
    for (i, spec) in spec.policies.iter().enumerate() {
        policy(spec).check().map_err(at(&format!("spec.policies[{i}]")))?;
    }
    spec.exchanges
        .iter()
        .enumerate()
        .try_for_each(|(i, it)| check_listed(it, address, &format!("spec.exchanges[{i}]")))
}

fn check_names<'a>(
    address: &MulticastAddress,
    field: &str,
    names: impl Iterator<Item = (&'a String, &'a String)>,
) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for (i, (vhost, name)) in names.enumerate() {
        if !address.spec.has_virtual_host(vhost) {
            return Err(format!(
                "spec.{field}[{i}].virtualHost is {vhost:?}; add it to spec.virtualHosts"
            ));
        } else if name.len() > 255 {
            return Err(format!("spec.{field}[{i}].name is over 255 bytes long; shorten it"));
        } else if !seen.insert((vhost, name)) {
            return Err(format!(
                "spec.{field}[{i}]: {name:?} is listed twice; remove or rename one"
            ));
        }
    }
    Ok(())
}

fn check_listed(spec: &ExchangeSpec, address: &MulticastAddress, path: &str) -> Result<(), String> {
    check_declaration(spec, address.name()).map_err(|why| format!("{path}: {why}"))?;
    if let Some(name) =
        spec.arguments.keys().find(|name| !EXCHANGE_ARGUMENTS.contains(&name.as_str()))
    {
        return Err(ignored(path, name, &EXCHANGE_ARGUMENTS));
    }
    for (i, (binding, desired)) in
        spec.bindings.iter().zip(exchange(spec, address.name()).bindings).enumerate()
    {
        let path = format!("{path}.bindings[{i}]");
        let Some(kind) = kind_of(address, &spec.virtual_host, &desired.exchange) else {
            return Err(format!(
                "{path}.exchange is {:?}; add it to spec.exchanges, in the same virtual host",
                desired.exchange
            ));
        };
        check_desired_binding(&desired).map_err(at(&path))?;
        if binding.arguments.contains_key(ReplayFrom::ARGUMENT) {
            return Err(format!(
                "{path}: only a queue's binding can have {}",
                ReplayFrom::ARGUMENT
            ));
        }
        check_binding(binding, address.name(), Some(kind), &path)?;
    }
    Ok(())
}

fn at(path: &str) -> impl Fn(Refusal) -> String {
    move |refusal| format!("{path}: {}", refusal.text)
}
