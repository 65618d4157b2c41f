//! The labels, ports and object names that components use to find each other on Kubernetes.

use kube::api::ObjectMeta;

/// On everything that belongs to an address, with the address's name as its value.
pub const ADDRESS_LABEL: &str = "topicmesh.io/address";
/// With the value `true` on an address, makes the operator leave its objects alone.
pub const PAUSED_ANNOTATION: &str = "topicmesh.io/paused";
/// With a view's name on an address that is halted in it, makes the shards that are left go on.
pub const RECOVER_ANNOTATION: &str = "topicmesh.io/recover";
/// Where a client-side `kubectl apply` keeps the manifest as it was written.
pub const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub const AMQP_PORT: u16 = 5672;
pub const AMQPS_PORT: u16 = 5671;
pub const RELAY_PORT: u16 = 5673;
pub const GRPC_PORT: u16 = 5674;
pub const HTTP_PORT: u16 = 8080;
pub const HTTPS_PORT: u16 = 8443;
pub const FORWARDER_HTTP_PORT: u16 = 8081;
/// On the clients' Service, these lead to the two HTTP ports.
pub const MANAGEMENT_PORT: u16 = 15672;
pub const MANAGEMENT_TLS_PORT: u16 = 15671;

/// Among a shard's secrets: for how many seconds it serves on after it is told to stop.
pub const SETTLE_FILE: &str = "settle-seconds";

/// The user whose password the operator generates. It has every right.
pub const GENERATED_USER: &str = "admin";
/// The user that forwarders log in as, on the relay port.
pub const FORWARDER_USER: &str = "forwarder";

/// On an address's pods, beside [`ADDRESS_LABEL`].
pub const SHARD_LABELS: [(&str, &str); 2] = [
    ("app.kubernetes.io/component", "shard"),
    ("app.kubernetes.io/managed-by", "topicmesh-operator"),
];

/// The label selector that finds an address's claims.
pub fn selector(address: &str) -> String {
    format!("{ADDRESS_LABEL}={address}")
}

/// The label selector that finds an address's shards. The address's label alone will not do, since
/// people also put it on the pods that use the address.
pub fn shard_selector(address: &str) -> String {
    let labels = SHARD_LABELS.map(|(name, value)| format!("{name}={value}"));
    format!("{},{}", selector(address), labels.join(","))
}

/// The pod of one shard.
pub fn pod(address: &str, ordinal: u32) -> String {
    format!("{address}-{ordinal}")
}

/// Which shard a pod is that [`shard_selector`] found. `None` for one that only has the labels.
pub fn ordinal_of_shard(address: &str, pod: &ObjectMeta) -> Option<u32> {
    let name = pod.name.as_deref()?;
    let ordinal = name.rsplit('-').next()?.parse().ok()?;
    // A shard has no owner while its StatefulSet is being replaced.
    let mut owners = pod.owner_references.iter().flatten();
    let is_foreign = owners.any(|owner| {
        owner.controller == Some(true) && (owner.kind != "StatefulSet" || owner.name != address)
    });
    (name == self::pod(address, ordinal) && !is_foreign).then_some(ordinal)
}

/// The Secret that tells applications how to connect.
pub fn credentials_secret(address: &str) -> String {
    format!("{address}-credentials")
}

/// The headless Service that gives each shard a DNS name.
pub fn peers_service(address: &str) -> String {
    format!("{address}-peers")
}

/// The DNS name in the certificate of every shard of an address.
pub fn shard_identity(namespace: &str, address: &str) -> String {
    format!("{address}.{namespace}.shards.topicmesh.io")
}
