//! Between a resource's spec and the protocol's subscription.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value as Json, json};
use topicmesh_proto::v1::{DesiredBinding, Subscription, Value, value::Kind};
use topicmesh_resources::{Arguments, DurableSubscription};

/// What a resource asks for, before any shard has claimed it.
pub fn subscription(resource: &DurableSubscription, id: u64) -> Subscription {
    let spec = &resource.spec;
    let bindings = spec.bindings.iter().map(|binding| DesiredBinding {
        exchange: binding.exchange.clone().unwrap_or_else(|| spec.address.clone()),
        routing_key: binding.routing_key.clone(),
        arguments: from_spec(&binding.arguments),
    });
    Subscription {
        name: resource.queue().to_owned(),
        id,
        durable: spec.durable,
        auto_delete: spec.auto_delete,
        arguments: from_spec(&spec.arguments),
        bindings: bindings.collect(),
        applied: vec![resource.name().to_owned()],
        ..Subscription::default()
    }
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
