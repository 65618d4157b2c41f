//! Checks a manifest's subscriptions by the engine's rules, and for arguments that it would ignore.
//! A client may pass such arguments for the sake of another broker. In a manifest they are slips.

use std::collections::BTreeMap;

use topicmesh_engine::{
    KNOWN_ARGUMENTS, ReplayFrom, Table, check_desired_binding, check_queue, desired_queue,
};
use topicmesh_resources::{
    Binding, DurableSubscription, Manifest, ManifestError, MulticastAddress, manifest::closest,
};

use super::definitions::{kind_of, predeclared};

/// They tune RabbitMQ's storage and replication, so a queue behaves the same without them. They turn
/// up in the resources of queues that clients have declared.
const HARMLESS_ARGUMENTS: [&str; 8] = [
    "x-ha-policy",
    "x-max-in-memory-bytes",
    "x-max-in-memory-length",
    "x-queue-leader-locator",
    "x-queue-master-locator",
    "x-queue-version",
    "x-quorum-initial-group-size",
    "x-quorum-target-group-size",
];
const SELECTOR: &str = "x-selector";
const MATCH: &str = "x-match";

pub fn check(manifest: &Manifest) -> Result<(), ManifestError> {
    let mut firsts = BTreeMap::new();
    for resource in &manifest.subscriptions {
        let queue = (
            &resource.metadata.namespace,
            &resource.spec.address,
            resource.virtual_host(),
            resource.queue(),
        );
        let first = *firsts.entry(queue).or_insert(resource);
        let address = manifest.addresses.iter().find(|it| it.name() == resource.spec.address);
        check_one(resource, address)
            .and_then(|()| check_agreement(resource, first))
            .map_err(|problem| ManifestError::in_subscription(resource, problem))?;
    }
    Ok(())
}

/// Whether a queue may have the argument in a manifest.
pub fn is_known(name: &str) -> bool {
    KNOWN_ARGUMENTS.contains(&name) || HARMLESS_ARGUMENTS.contains(&name)
}

/// The queue's flags and arguments, by the engine's rules.
pub fn check_declaration(resource: &DurableSubscription) -> Result<(), String> {
    let queue = desired_queue(&topicmesh_subscriptions::subscription(resource, 0));
    check_queue(&queue, resource.virtual_host()).map_err(|refusal| refusal.text)
}

fn check_one(
    resource: &DurableSubscription,
    address: Option<&MulticastAddress>,
) -> Result<(), String> {
    let wanted = topicmesh_subscriptions::subscription(resource, 0);
    check_declaration(resource).map_err(|why| format!("spec: {why}"))?;

    if let Some(name) = resource.spec.arguments.keys().find(|name| !is_known(name.as_str())) {
        return Err(ignored("spec", name, &KNOWN_ARGUMENTS));
    }
    for (i, (binding, desired)) in resource.spec.bindings.iter().zip(&wanted.bindings).enumerate() {
        let path = format!("spec.bindings[{i}]");
        check_desired_binding(desired).map_err(|refusal| format!("{path}: {}", refusal.text))?;
        if binding.arguments.contains_key(ReplayFrom::ARGUMENT)
            && address.is_some_and(|it| it.spec.retention.is_none())
        {
            return Err(format!(
                "{path}: {} needs spec.retention on the address, as in {{maxAge: 24h}}",
                ReplayFrom::ARGUMENT
            ));
        }
        let source = address
            .and_then(|address| kind_of(address, resource.virtual_host(), &desired.exchange));
        check_binding(binding, &resource.spec.address, source, &path)?;
    }
    Ok(())
}

/// `kind` is that of the binding's exchange, if the manifest tells.
pub fn check_binding(
    binding: &Binding,
    address: &str,
    kind: Option<&str>,
    path: &str,
) -> Result<(), String> {
    let kind =
        kind.or_else(|| predeclared(binding.exchange.as_deref().unwrap_or(address), address));
    topicmesh_engine::check_binding(kind.unwrap_or_default(), &binding.routing_key, &Table::new())
        .map_err(|refusal| format!("{path}: {}", refusal.text))?;
    // Any other exchange is declared by a client, and may be one that matches on headers.
    let goes_by_key = kind.is_some_and(|kind| kind != "headers");
    let known: &[&str] = if goes_by_key {
        &[SELECTOR, ReplayFrom::ARGUMENT]
    } else {
        &[SELECTOR, ReplayFrom::ARGUMENT, MATCH]
    };
    let mode = binding.arguments.get(MATCH).and_then(|mode| mode.as_str()).unwrap_or_default();
    let is_header =
        |name: &str| !goes_by_key && (mode.ends_with("with-x") || !name.starts_with("x-"));
    for (name, value) in &binding.arguments {
        if !known.contains(&name.as_str()) && !is_header(name) {
            return Err(ignored(path, name, known));
        } else if value.is_null() {
            return Err(format!(
                "{path}.arguments.{name} is empty, so Kubernetes would drop it; give it a value, \
                 or write {{amqpNull: true}} to ask only that the header be there"
            ));
        }
    }
    Ok(())
}

/// Several resources may name one queue, which can have only one set of flags and arguments.
fn check_agreement(
    resource: &DurableSubscription,
    first: &DurableSubscription,
) -> Result<(), String> {
    let [ours, theirs] =
        [resource, first].map(|it| (it.spec.durable, it.spec.auto_delete, &it.spec.arguments));
    if ours == theirs {
        return Ok(());
    }
    Err(format!(
        "it names the same queue as DurableSubscription/{}; give both the same durable, \
         autoDelete and arguments, or change spec.queue",
        first.name()
    ))
}

pub fn ignored(path: &str, name: &str, known: &[&str]) -> String {
    let remedy = match closest(name, known.iter().copied()) {
        Some(close) => format!("did you mean {close}?"),
        None => format!("remove it; the arguments here are {}", known.join(", ")),
    };
    format!("{path}.arguments.{name} would have no effect; {remedy}")
}
