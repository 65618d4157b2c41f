//! Loads manifests as people save them, for the commands that work without an API server.

use std::{fs, io, path::Path};

use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use crate::schema_check::closest;
use crate::{
    DurableSubscription, MulticastAddress, SecretKeyRef, crd, resources, schema_check, yaml,
};

/// The resources in a file, each of them valid.
#[derive(Clone, Debug, Default)]
pub struct Manifest {
    pub addresses: Vec<MulticastAddress>,
    pub subscriptions: Vec<DurableSubscription>,
    /// Documents of other kinds, as `Kind/name`.
    pub others: Vec<String>,
    secrets: Secrets,
}

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("cannot be read: {0}")]
    Read(io::Error),
    #[error("is not UTF-8 or UTF-16 text; save it as UTF-8")]
    Encoding,
    #[error("is not valid YAML or JSON: {0}")]
    Syntax(String),
    #[error("{resource}: {problem}")]
    Invalid { resource: String, problem: String },
    #[error(
        "holds no MulticastAddress or DurableSubscription with apiVersion {}",
        crd::API_VERSION
    )]
    Empty,
    #[error("holds no MulticastAddress; add one")]
    NoAddress,
    #[error("holds several addresses ({0}); put the one to run in a file of its own")]
    SeveralAddresses(String),
}

impl ManifestError {
    pub fn in_subscription(subscription: &DurableSubscription, problem: String) -> Self {
        Self::Invalid { resource: format!("DurableSubscription/{}", subscription.name()), problem }
    }
}

impl Manifest {
    /// Errors leave out the path, and read well after it.
    pub fn load(path: &Path) -> Result<Self, ManifestError> {
        Self::parse(&fs::read(path).map_err(ManifestError::Read)?)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, ManifestError> {
        let text = decode(bytes).ok_or(ManifestError::Encoding)?;
        let mut manifest = Self::default();
        for (i, document) in (1..).zip(yaml::documents(&text).map_err(ManifestError::Syntax)?) {
            manifest.add(document, i)?;
        }
        if manifest.addresses.is_empty() && manifest.subscriptions.is_empty() {
            return Err(ManifestError::Empty);
        }
        for subscription in &manifest.subscriptions {
            let invalid = |problem| ManifestError::in_subscription(subscription, problem);
            manifest.check_against_address(subscription).map_err(invalid)?;
        }
        Ok(manifest)
    }

    /// The file's only address.
    pub fn address(&self) -> Result<&MulticastAddress, ManifestError> {
        match &self.addresses[..] {
            [] => Err(ManifestError::NoAddress),
            [address] => Ok(address),
            all => {
                let names: Vec<_> = all.iter().map(MulticastAddress::name).collect();
                Err(ManifestError::SeveralAddresses(names.join(", ")))
            }
        }
    }

    /// A user's password, if the file also holds the Secret.
    pub fn password(&self, reference: &SecretKeyRef) -> Option<Vec<u8>> {
        let name = Some(&reference.name);
        let secret = self.secrets.0.iter().find(|secret| secret.metadata.name.as_ref() == name)?;
        match secret.string_data.as_ref().and_then(|data| data.get(&reference.key)) {
            Some(text) => Some(text.clone().into_bytes()),
            None => Some(secret.data.as_ref()?.get(&reference.key)?.0.clone()),
        }
    }

    /// The addresses and subscriptions, with their defaults filled in.
    pub fn to_yaml(&self) -> String {
        let addresses = self.addresses.iter().map(|a| yaml::to_yaml(&a.resolved()));
        let subscriptions = self.subscriptions.iter().map(|s| yaml::to_yaml(&s.resolved()));
        addresses.chain(subscriptions).collect::<Vec<_>>().join("---\n")
    }

    /// A file without addresses is taken to be for addresses that exist already.
    fn check_against_address(&self, subscription: &DurableSubscription) -> Result<(), String> {
        let (spec, namespace) = (&subscription.spec, &subscription.metadata.namespace);
        let named = || self.addresses.iter().filter(|address| address.name() == spec.address);
        // One without a namespace gets the one that it is applied to.
        let is_beside = |address: &&MulticastAddress| {
            let theirs = &address.metadata.namespace;
            namespace.is_none() || theirs.is_none() || theirs == namespace
        };
        let Some(address) = named().find(is_beside) else {
            let names: Vec<_> = self.addresses.iter().map(MulticastAddress::name).collect();
            return match named().next() {
                _ if names.is_empty() => Ok(()),
                Some(address) => Err(format!(
                    "metadata.namespace must be that of its address, which is {}",
                    address.namespace_or_default()
                )),
                None => Err(format!(
                    "spec.address is {:?}, but this file defines only {}; correct it, or put a \
                     subscription to another address in a file of its own",
                    spec.address,
                    names.join(", ")
                )),
            };
        };
        let vhost = subscription.virtual_host();
        if !address.spec.has_virtual_host(vhost) {
            return Err(format!(
                "spec.virtualHost is {vhost:?}, which {} lacks; add it to its spec.virtualHosts",
                spec.address
            ));
        }
        let refuses_durable = address.spec.last_value.as_ref().is_some_and(|it| !it.allow_durable);
        let mut exchanges = spec.bindings.iter().map(|binding| binding.exchange.as_ref());
        if refuses_durable
            && spec.durable
            && exchanges.any(|it| it.is_none_or(|it| *it == spec.address))
        {
            return Err(format!(
                "it is durable, and {} keeps last values, so its bindings would be refused; \
                 set spec.durable to false, or the address's lastValue.allowDurable to true",
                spec.address
            ));
        }
        Ok(())
    }

    fn add(&mut self, mut document: Value, number: usize) -> Result<(), ManifestError> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (kind, name) = (text(&document["kind"]), text(&document["metadata"]["name"]));
        if document.is_null() {
            return Ok(());
        }
        if kind.ends_with("List")
            && let Value::Array(items) = &mut document["items"]
        {
            return items.drain(..).try_for_each(|item| self.add(item, number));
        }
        let resource = if kind.is_empty() || name.is_empty() {
            format!("document {number}")
        } else {
            format!("{kind}/{name}")
        };
        self.add_resource(document, &kind, &resource)
            .map_err(|problem| ManifestError::Invalid { resource, problem })
    }

    fn add_resource(&mut self, document: Value, kind: &str, label: &str) -> Result<(), String> {
        let in_our_group = document["apiVersion"].as_str().unwrap_or("").starts_with("topicmesh.");
        match kind {
            "MulticastAddress" => {
                let address: MulticastAddress = typed(document, &crd::address())?;
                let spec = &address.spec;
                for (path, set) in [
                    ("spec.resources", &spec.resources),
                    ("spec.forwarderResources", &spec.forwarder_resources),
                ] {
                    set.iter().try_for_each(|set| resources::check(set, path))?;
                }
                address.validate().map_err(|e| e.to_string())?;
                check_unique(self.addresses.iter().map(|a| &a.metadata), &address.metadata)?;
                self.addresses.push(address);
            }
            "DurableSubscription" => {
                let new: DurableSubscription = typed(document, &crd::subscription())?;
                new.validate().map_err(|e| e.to_string())?;
                check_unique(self.subscriptions.iter().map(|s| &s.metadata), &new.metadata)?;
                self.subscriptions.push(new);
            }
            "" => return Err("has no kind, so it is not a Kubernetes resource".into()),
            _ if in_our_group => {
                return Err(format!("kind is {kind}; use MulticastAddress or DurableSubscription"));
            }
            _ => {
                if kind == "Secret" {
                    self.secrets.0.extend(serde_json::from_value(document).ok());
                }
                self.others.push(label.to_owned());
            }
        }
        Ok(())
    }
}

/// Kept out of `Debug` output.
#[derive(Clone, Default)]
struct Secrets(Vec<Secret>);

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} secrets", self.0.len())
    }
}

fn typed<K: DeserializeOwned>(mut document: Value, crd: &Value) -> Result<K, String> {
    if document["apiVersion"] != crd::API_VERSION {
        let found = &document["apiVersion"];
        return Err(format!("apiVersion is {found}; use {}", crd::API_VERSION));
    }
    let mut schema = crd::schema(crd).clone();
    schema["properties"]["apiVersion"] = json!({});
    schema["properties"]["kind"] = json!({});
    schema["properties"]["metadata"] = json!(schemars::schema_for!(ObjectMeta));
    // Present in what `kubectl get` prints, and ignored by `kubectl apply` too.
    document["status"] = Value::Null;
    // A missing spec is explained below, once a misspelt one has been ruled out.
    schema["required"] = Value::Null;
    schema_check::check(&mut document, &schema, "")?;
    if document["metadata"]["name"].is_null() {
        return Err("metadata.name is missing".into());
    }
    if document["spec"].is_null() {
        return Err("spec is missing or empty; `spec: {}` is the least".into());
    }
    serde_path_to_error::deserialize(document).map_err(|e| format!("{}: {}", e.path(), e.inner()))
}

fn check_unique<'a>(
    mut earlier: impl Iterator<Item = &'a ObjectMeta>,
    new: &ObjectMeta,
) -> Result<(), String> {
    if earlier.any(|old| (&old.namespace, &old.name) == (&new.namespace, &new.name)) {
        return Err("appears twice; remove or rename one".into());
    }
    Ok(())
}

/// The text of a file. PowerShell's `>` writes UTF-16.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).ok(),
    }
}
