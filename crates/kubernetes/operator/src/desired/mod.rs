//! The objects that an address should own. No client, clock or randomness, so a snapshot tests it.

mod access;
mod network;
mod shards;

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::{Value, json};
use topicmesh_resources::{
    MulticastAddress,
    crd::API_VERSION,
    names::{ADDRESS_LABEL, SHARD_LABELS},
};

pub use self::{
    access::{role, role_binding, service_account},
    network::{
        client_service, dns_names, endpoint, management_endpoint, network_policy, peer_service,
    },
    shards::{BROKER, Setting, claim_name, disruption_budget, stateful_set},
};
use crate::secrets::Data;

pub fn internal_secret_name(address: &MulticastAddress) -> String {
    format!("{}-internal", address.name())
}

pub fn secret(address: &MulticastAddress, name: &str, data: &Data) -> Value {
    json!({"metadata": metadata(address, name), "data": data})
}

pub fn owner_reference(address: &MulticastAddress) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": "MulticastAddress",
        "name": address.name(),
        "uid": address.uid(),
    })
}

fn metadata(address: &MulticastAddress, name: &str) -> Value {
    let mut owner = owner_reference(address);
    owner["controller"] = true.into();
    json!({"name": name, "labels": labels(address, &BTreeMap::new()), "ownerReferences": [owner]})
}

/// The user's labels, and ours over them.
fn labels(address: &MulticastAddress, extra: &BTreeMap<String, String>) -> Value {
    let mut labels = json!(extra);
    labels[ADDRESS_LABEL] = address.name().into();
    labels["app.kubernetes.io/name"] = "topicmesh".into();
    SHARD_LABELS.into_iter().for_each(|(name, value)| labels[name] = value.into());
    labels
}

pub fn shard_selector(address: &MulticastAddress) -> Value {
    let labels = SHARD_LABELS.into_iter().chain([(ADDRESS_LABEL, address.name())]);
    json!({"matchLabels": labels.collect::<BTreeMap<_, _>>()})
}

/// Leaves out the fields that are null, which server-side apply would take as ours.
fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

#[cfg(test)]
mod tests {
    use topicmesh_resources::{ByteSize, Manifest, to_yaml};

    use super::*;
    use crate::Args;

    fn address(spec: &str) -> MulticastAddress {
        let text = format!(
            "apiVersion: {API_VERSION}\nkind: MulticastAddress\n\
             metadata: {{name: prices, namespace: shop, uid: '1'}}\nspec: {spec}"
        );
        Manifest::parse(text.as_bytes()).unwrap().addresses.remove(0)
    }

    fn shards(address: &MulticastAddress) -> Value {
        let args = Args {
            image_pull_secrets: Vec::new(),
            authority_overlap: std::time::Duration::ZERO,
            image: "topicmesh:1".into(),
            image_pull_policy: "IfNotPresent".into(),
            namespace: "topicmesh".into(),
            identity: String::new(),
            certificate_lifetime: std::time::Duration::ZERO,
            http: None,
        };
        stateful_set(
            address,
            &args,
            address.spec.shards,
            Setting { disk_budget: ByteSize::mebibytes(1024), group: None },
        )
    }

    #[test]
    fn an_address_owns_these_objects() {
        let address = address("{shards: 3, networkPolicy: {}}");
        let role = |address: &_| role(address, 3);
        let small =
            [client_service, peer_service, service_account, role, role_binding, disruption_budget];
        let objects = small.map(|build| build(&address)).into_iter();
        let objects: Vec<_> =
            objects.chain(network_policy(&address)).chain([shards(&address)]).collect();
        insta::assert_snapshot!(to_yaml(&objects));
    }

    #[test]
    fn scaling_and_access_changes_restart_no_pod() {
        let template = |spec| shards(&address(spec))["spec"]["template"].clone();
        let changed = "{shards: 5, tls: {secretName: a}, service: {type: NodePort}, \
                       users: [{name: ada, passwordSecretRef: {name: a}}]}";
        assert_eq!(template("{shards: 3}"), template(changed));
    }

    #[test]
    fn a_service_that_reaches_outside_the_cluster_offers_plaintext_only_if_told_to() {
        for (spec, expected) in [
            ("{}", &[5672, 5671, 15672, 15671][..]),
            ("{service: {type: NodePort}}", &[5671, 15671]),
            ("{service: {type: LoadBalancer}}", &[5671, 15671]),
            ("{service: {type: LoadBalancer}, tls: {allowPlaintext: true}}", &[5672, 5671, 15671]),
            ("{tls: {allowPlaintext: false}}", &[5671, 15671]),
        ] {
            let service = client_service(&address(spec));
            let ports = service["spec"]["ports"].as_array().unwrap().iter();
            let ports: Value = ports.map(|port| port["port"].clone()).collect();
            assert_eq!(ports, json!(expected), "{spec}");
            assert_eq!(endpoint(&address(spec)).2, expected[0], "{spec}");
        }
    }

    #[test]
    fn a_users_text_neither_expands_nor_replaces_our_labels() {
        let spec = "{lastValue: {keyHeader: $(HOME)}, pods: {labels: {topicmesh.io/address: x}}}";
        let template = &shards(&address(spec))["spec"]["template"];
        assert_eq!(template["metadata"]["labels"][ADDRESS_LABEL], "prices");
        assert!(template.to_string().contains("$$(HOME)"));
    }
}
