//! Reads resources as the API server holds them, which is not always as our types can.

use std::{borrow::Cow, collections::BTreeMap};

use kube::{Resource, api::ObjectMeta};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::{Value, json, value::RawValue};

/// A resource without the fields that cannot be read. One such field would otherwise fail the
/// whole list or watch that the resource comes in, and so harm everybody else's.
///
/// kube's `DeserializeGuard` will not do: it parses the whole object first, and fails on one that
/// is nested too deeply.
#[derive(Clone, Debug)]
pub struct Stored<K> {
    pub resource: K,
    /// What is wrong with the first field of the spec that was left out.
    pub unreadable: Option<String>,
}

/// Raw values are passed over without recursion, however deep they are.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Sections<'a> {
    #[serde(borrow)]
    metadata: BTreeMap<String, &'a RawValue>,
    spec: BTreeMap<String, &'a RawValue>,
    status: BTreeMap<String, &'a RawValue>,
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Stored<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        match serde_json::from_str(raw.get()) {
            Ok(resource) => Ok(Self { resource, unreadable: None }),
            Err(_) => Self::field_by_field(raw.get()).map_err(D::Error::custom),
        }
    }
}

impl<K: DeserializeOwned> Stored<K> {
    fn field_by_field(text: &str) -> serde_json::Result<Self> {
        let Sections { metadata, spec, status } = serde_json::from_str(text)?;
        // A subscription's address is the one field that either kind cannot do without.
        let mut kept = json!({"metadata": {}, "spec": {"address": ""}, "status": {}});
        let mut unreadable = None;
        for (section, fields) in [("metadata", metadata), ("spec", spec), ("status", status)] {
            for (name, raw) in fields {
                match Self::with_field(&kept, section, &name, raw) {
                    Ok(more) => kept = more,
                    Err(problem) if section == "spec" => _ = unreadable.get_or_insert(problem),
                    Err(_) => {}
                }
            }
        }
        Ok(Self { resource: serde_json::from_value(kept)?, unreadable })
    }

    fn with_field(
        kept: &Value,
        section: &str,
        name: &str,
        raw: &RawValue,
    ) -> Result<Value, String> {
        let mut more = kept.clone();
        more[section][name] = serde_json::from_str(raw.get())
            .map_err(|_| format!("{section}.{name} is nested too deeply to be read; flatten it"))?;
        let Err(error) = serde_path_to_error::deserialize::<_, K>(&more) else { return Ok(more) };
        // Kubernetes' own types have 32-bit numbers that the API server does not check in a CRD.
        let cause = error.inner().to_string();
        let cause = cause.replace("expected i32", "expected a whole number up to 2147483647");
        Err(format!("{} cannot be read: {cause}", error.path()))
    }
}

impl<K: Resource> Resource for Stored<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic)
    }

    fn group(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::group(dynamic)
    }

    fn version(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::version(dynamic)
    }

    fn plural(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic)
    }

    fn meta(&self) -> &ObjectMeta {
        self.resource.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.resource.meta_mut()
    }
}
