//! The CustomResourceDefinitions: the schema derived from the types, and the CEL rules.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{DurableSubscription, MulticastAddress};

pub const API_VERSION: &str = "topicmesh.io/v1alpha1";

/// Fields of an address that hold Kubernetes' own types, which Kubernetes documents.
pub const KUBERNETES_FIELDS: [&str; 8] = [
    "spec.resources",
    "spec.forwarderResources",
    "spec.networkPolicy.clients",
    "spec.networkPolicy.monitoring",
    "spec.pods.affinity",
    "spec.pods.tolerations",
    "spec.pods.topologySpreadConstraints",
    "spec.pods.imagePullSecrets",
];

/// A field, a CEL rule on it, and what to say when the rule fails. [`MulticastAddress::validate`]
/// makes the same checks where there is no API server.
type Rule = (&'static str, &'static str, &'static str);

const ADDRESS_RULES: &[Rule] = &[
    (
        "",
        "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,50}[a-z0-9])?$') \
         && !self.metadata.name.endsWith('-peers')",
        "the name is also a Service's, so use up to 52 lower-case letters, digits and dashes, \
         start with a letter, and do not end in -peers",
    ),
    (
        "spec",
        "!has(self.copies) || self.shards == 0 || self.copies <= self.shards",
        "copies is more than shards, so no publish could be confirmed; lower copies or raise shards",
    ),
    (
        "spec",
        "!has(self.limits.maxLag) || (quantity(string(self.limits.maxLag)).compareTo(quantity('1Mi')) >= 0 \
         && quantity(string(self.limits.maxLag)).compareTo(quantity(string(self.storage.size))) <= 0)",
        "limits.maxLag must be from 1Mi to storage.size",
    ),
    (
        "spec",
        "quantity(string(self.limits.maxMessageSize)).asApproximateFloat() * 4.0 \
         <= quantity(string(self.storage.size)).asApproximateFloat()",
        "limits.maxMessageSize is more than a quarter of storage.size; lower it, or raise storage.size",
    ),
    (
        "spec.limits.consumerTimeout",
        "self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$') && duration(self) >= duration('1s')",
        "must be at least 1s, with a unit, as in 30m or 2h; leave it out for no limit",
    ),
    (
        "spec.storage.size",
        "quantity(string(self)).compareTo(quantity('64Mi')) >= 0 \
         && quantity(string(self)).compareTo(quantity('1Pi')) <= 0",
        "must be from 64Mi to 1Pi",
    ),
    (
        "",
        "!has(oldSelf.status) || !has(oldSelf.status.volumeSize) \
         || quantity(string(self.spec.storage.size)).compareTo(quantity(string(oldSelf.spec.storage.size))) >= 0 \
         || quantity(string(self.spec.storage.size)).compareTo(quantity(string(oldSelf.status.volumeSize))) >= 0",
        "Kubernetes cannot shrink a volume; keep storage.size at status.volumeSize or more, or \
         move to a new address",
    ),
    (
        "spec.storage",
        // The API server cannot bound the cost of comparing optionals, and would refuse the CRD.
        "has(self.storageClassName) == has(oldSelf.storageClassName) \
         && (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)",
        "Kubernetes cannot change a volume's storageClassName; keep it, or move to a new address",
    ),
    (
        "spec.limits.maxMessageSize",
        "quantity(string(self)).compareTo(quantity('1Ki')) >= 0 \
         && quantity(string(self)).compareTo(quantity('128Mi')) <= 0",
        "must be from 1Ki to 128Mi",
    ),
    (
        "spec.deadLetters.backoff",
        "self.initialMs <= self.maxMs",
        "initialMs is more than maxMs; lower initialMs or raise maxMs",
    ),
    (
        "spec.lastValue",
        "self.keyHeader != self.retainHeader",
        "keyHeader and retainHeader must name different headers",
    ),
    (
        "spec.retention.maxAge",
        "self.matches('^([0-9]{1,9}d)?([0-9]{1,9}h)?([0-9]{1,9}m)?([0-9]{1,9}s)?$') \
         && self.matches('[1-9]')",
        "must be whole days, hours, minutes and seconds, in that order and above 0, as in 24h or \
         7d12h",
    ),
    (
        "spec.retention.maxSize",
        "quantity(string(self)).compareTo(quantity('1Mi')) >= 0 \
         && quantity(string(self)).compareTo(quantity('1Pi')) <= 0",
        "must be from 1Mi to 1Pi",
    ),
    (
        "spec.users",
        "self.all(user, !(user.name in ['admin', 'forwarder']))",
        "the names admin and forwarder are taken; choose another",
    ),
];

const SUBSCRIPTION_RULES: &[Rule] = &[(
    "spec",
    "self.address == oldSelf.address && has(self.queue) == has(oldSelf.queue) \
     && (!has(self.queue) || self.queue == oldSelf.queue) \
     && (has(self.virtualHost) ? self.virtualHost : '/') \
     == (has(oldSelf.virtualHost) ? oldSelf.virtualHost : '/')",
    "address, virtualHost and queue cannot be changed; apply another DurableSubscription",
)];

pub fn address() -> Value {
    let mut crd = definition::<MulticastAddress>(ADDRESS_RULES);
    for path in KUBERNETES_FIELDS {
        children(field(&mut crd, path)).for_each(drop_descriptions);
    }
    crd
}

pub fn subscription() -> Value {
    definition::<DurableSubscription>(SUBSCRIPTION_RULES)
}

/// The schema of a whole resource, within its definition.
pub fn schema(crd: &Value) -> &Value {
    &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

fn definition<K: CustomResourceExt>(rules: &[Rule]) -> Value {
    let mut crd = json!(K::crd());
    tidy(field(&mut crd, ""));
    children(field(&mut crd, "status.conditions")).for_each(drop_descriptions);
    // Flux would take a resource without a status for one that is healthy.
    field(&mut crd, "status")["default"] = json!({"observedGeneration": -1});
    for (path, rule, message) in rules {
        let rule = json!({"rule": rule, "message": message});
        match &mut field(&mut crd, path)["x-kubernetes-validations"] {
            Value::Array(rules) => rules.push(rule),
            none => *none = json!([rule]),
        }
    }
    crd
}

fn field<'a>(crd: &'a mut Value, path: &str) -> &'a mut Value {
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    path.split_terminator('.').fold(root, |schema, name| &mut schema["properties"][name])
}

fn children(schema: &mut Value) -> impl Iterator<Item = &mut Value> {
    schema.as_object_mut().into_iter().flatten().flat_map(|(key, value)| match key.as_str() {
        "properties" => value.as_object_mut().into_iter().flat_map(|p| p.values_mut()).collect(),
        "items" | "additionalProperties" => vec![value],
        _ => Vec::new(),
    })
}

fn drop_descriptions(schema: &mut Value) {
    if let Some(schema) = schema.as_object_mut() {
        schema.remove("description");
    }
    children(schema).for_each(drop_descriptions);
}

/// Turns what schemars derives into what Kubernetes expects.
fn tidy(schema: &mut Value) {
    let Some(keys) = schema.as_object_mut() else { return };
    // Kubernetes drops a null that is not allowed, so CEL rules need only ask `has`.
    keys.remove("nullable");
    if let Some(Value::Array(choices)) = keys.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    match keys.get("format").and_then(Value::as_str) {
        Some("uint32") => {
            keys.insert("format".into(), "int32".into());
            keys.entry("maximum").or_insert(i32::MAX.into());
        }
        Some("uint64") => drop(keys.insert("format".into(), "int64".into())),
        _ => {}
    }
    for (key, value) in keys {
        match (key.as_str(), &*value) {
            ("minimum" | "maximum", bound) => *value = json!(bound.as_f64().map(|n| n as i64)),
            ("description", Value::String(text)) => *value = text.replace('\n', " ").into(),
            // Each field has its own default, which applies once its parent is there.
            ("default", Value::Object(_)) => *value = json!({}),
            _ => {}
        }
    }
    children(schema).for_each(tidy);
}
