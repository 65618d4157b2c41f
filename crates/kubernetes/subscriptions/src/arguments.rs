//! Between the resources' specs and the protocol's messages.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value as Json, json};
use topicmesh_proto::v1::{
    Definitions, DesiredBinding, DesiredExchange, DesiredPolicy, Policy, Subscription, Value,
    value::Kind,
};
use topicmesh_resources::{
    Arguments, Binding, DurableSubscription, ExchangeSpec, MulticastAddress, PolicySpec,
};

use crate::key::listed_vhost;

/// What a resource asks for, before any shard has claimed it.
pub fn subscription(resource: &DurableSubscription, id: u64) -> Subscription {
    let spec = &resource.spec;
    Subscription {
        virtual_host: listed_vhost(resource.virtual_host()),
        name: resource.queue().to_owned(),
        id,
        durable: spec.durable,
        auto_delete: spec.auto_delete,
        arguments: from_spec(&spec.arguments),
        bindings: bindings(&spec.bindings, &spec.address),
        applied: vec![resource.name().to_owned()],
        ..Subscription::default()
    }
}

/// What an address's spec lists.
pub(crate) fn definitions(address: &MulticastAddress) -> Definitions {
    let policy = |spec: &PolicySpec| DesiredPolicy {
        virtual_host: listed_vhost(&spec.virtual_host),
        policy: Some(desired_policy(spec)),
    };
    Definitions {
        generation: address.metadata.generation.map_or(1, |generation| generation.max(1) as u64),
        virtual_hosts: address.spec.virtual_hosts.clone(),
        exchanges: address.spec.exchanges.iter().map(|it| exchange(it, address.name())).collect(),
        policies: address.spec.policies.iter().map(policy).collect(),
    }
}

pub fn exchange(spec: &ExchangeSpec, address: &str) -> DesiredExchange {
    DesiredExchange {
        virtual_host: listed_vhost(&spec.virtual_host),
        name: spec.name.clone(),
        kind: spec.kind.clone(),
        durable: spec.durable,
        auto_delete: spec.auto_delete,
        internal: spec.internal,
        arguments: from_spec(&spec.arguments),
        bindings: bindings(&spec.bindings, address),
    }
}

pub fn desired_policy(spec: &PolicySpec) -> Policy {
    let PolicySpec { name, pattern, apply_to, priority, definition, .. } = spec.clone();
    Policy { name, pattern, apply_to, priority, definition: from_spec(&definition) }
}

fn bindings(specs: &[Binding], address: &str) -> Vec<DesiredBinding> {
    let binding = |spec: &Binding| DesiredBinding {
        exchange: spec.exchange.as_deref().unwrap_or(address).to_owned(),
        routing_key: spec.routing_key.clone(),
        arguments: from_spec(&spec.arguments),
    };
    specs.iter().map(binding).collect()
}

/// Kubernetes turns `1.0` into `1` and drops nulls, and JSON has no bytes. So that a client which
/// declares a queue again finds its own arguments, those three are written as tagged objects.
pub fn to_spec(arguments: &BTreeMap<String, Value>) -> Arguments {
    let json = |value: &Value| match &value.kind {
        Some(Kind::Boolean(flag)) => json!(flag),
        Some(Kind::Integer(number)) => json!(number),
        Some(Kind::Text(text)) => json!(text),
        Some(Kind::Float(number)) => json!({"amqpFloat": number.to_string()}),
        Some(Kind::Opaque(bytes)) => json!({"amqpBytes": BASE64_STANDARD.encode(bytes)}),
        None => json!({"amqpNull": true}),
    };
    arguments.iter().map(|(name, value)| (name.clone(), json(value))).collect()
}

fn from_spec(arguments: &Arguments) -> BTreeMap<String, Value> {
    arguments.iter().map(|(name, json)| (name.clone(), Value { kind: kind(json) })).collect()
}

fn kind(json: &Json) -> Option<Kind> {
    let float = || json["amqpFloat"].as_str()?.parse().ok();
    let bytes = || BASE64_STANDARD.decode(json["amqpBytes"].as_str()?).ok();
    match json {
        Json::Bool(flag) => Some(Kind::Boolean(*flag)),
        Json::Number(n) => n.as_i64().map(Kind::Integer).or(n.as_f64().map(Kind::Float)),
        Json::String(text) => Some(Kind::Text(text.clone())),
        _ if json.is_null() || json["amqpNull"] == true => None,
        _ => Some(float().map_or_else(
            || Kind::Opaque(bytes().unwrap_or_else(|| json.to_string().into()).into()),
            Kind::Float,
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_argument_comes_back_as_it_was() {
        let kinds = [
            None,
            Some(Kind::Boolean(false)),
            Some(Kind::Integer(i64::MIN)),
            Some(Kind::Float(1.0)),
            Some(Kind::Float(f64::INFINITY)),
            Some(Kind::Text("1".into())),
            Some(Kind::Opaque(vec![0, 255].into())),
        ];
        let arguments = (0..).zip(kinds).map(|(i, kind)| (format!("x-{i}"), Value { kind }));
        let arguments: BTreeMap<_, _> = arguments.collect();
        assert_eq!(from_spec(&to_spec(&arguments)), arguments);
    }
}
