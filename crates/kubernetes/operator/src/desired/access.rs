//! What a shard may do in the Kubernetes API: find its peers and its claim, and nothing else.

use serde_json::{Value, json};
use topicmesh_resources::MulticastAddress;

use super::{claim_name, metadata};

pub fn service_account(address: &MulticastAddress) -> Value {
    json!({"metadata": metadata(address, &account_name(address))})
}

pub fn role(address: &MulticastAddress, shards: u32) -> Value {
    // A rule without names would cover every claim in the namespace.
    let claims: Vec<_> = (0..shards.max(1)).map(|i| claim_name(address.name(), i)).collect();
    json!({
        "metadata": metadata(address, &account_name(address)),
        "rules": [
            {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]},
            {
                "apiGroups": [""],
                "resources": ["persistentvolumeclaims"],
                "resourceNames": claims,
                "verbs": ["get"],
            },
        ],
    })
}

pub fn role_binding(address: &MulticastAddress) -> Value {
    let name = account_name(address);
    json!({
        "metadata": metadata(address, &name),
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name}],
    })
}

pub(super) fn account_name(address: &MulticastAddress) -> String {
    format!("{}-shard", address.name())
}
