//! The labels, ports and object names that components use to find each other on Kubernetes.

/// On everything that belongs to an address, with the address's name as its value.
pub const ADDRESS_LABEL: &str = "topicmesh.io/address";
/// With the value `true` on an address, makes the operator leave its objects alone.
pub const PAUSED_ANNOTATION: &str = "topicmesh.io/paused";

pub const AMQP_PORT: u16 = 5672;
pub const AMQPS_PORT: u16 = 5671;
pub const RELAY_PORT: u16 = 5673;
pub const GRPC_PORT: u16 = 5674;
pub const HTTP_PORT: u16 = 8080;
pub const HTTPS_PORT: u16 = 8443;
pub const FORWARDER_HTTP_PORT: u16 = 8081;

/// The user whose password the operator generates. It has every right.
pub const GENERATED_USER: &str = "admin";
/// The user that forwarders log in as, on the relay port.
pub const FORWARDER_USER: &str = "forwarder";

/// The label selector that finds an address's pods and claims.
pub fn selector(address: &str) -> String {
    format!("{ADDRESS_LABEL}={address}")
}

/// The pod of one shard.
pub fn pod(address: &str, ordinal: u32) -> String {
    format!("{address}-{ordinal}")
}

/// The inverse of [`pod`].
pub fn ordinal_of_pod(address: &str, pod: &str) -> Option<u32> {
    pod.strip_prefix(address)?.strip_prefix('-')?.parse().ok()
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
