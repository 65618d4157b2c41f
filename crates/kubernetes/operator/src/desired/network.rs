//! How clients and peers reach the shards.

use serde_json::{Value, json};
use topicmesh_resources::{
    MulticastAddress, ServiceType,
    names::{
        self, AMQP_PORT, AMQPS_PORT, FORWARDER_HTTP_PORT, GRPC_PORT, HTTP_PORT, HTTPS_PORT,
        MANAGEMENT_PORT, MANAGEMENT_TLS_PORT, RELAY_PORT,
    },
};

use super::{labels, metadata, shard_selector};

pub(super) const SHARD_PORTS: [(&str, u16); 3] =
    [("relay", RELAY_PORT), ("grpc", GRPC_PORT), ("http", HTTP_PORT)];
pub(super) const ADMIN_TLS_PORT: (&str, u16) = ("https", HTTPS_PORT);

/// The scheme, host and port that clients in the cluster use.
pub fn endpoint(address: &MulticastAddress) -> (&'static str, String, u16) {
    let (scheme, port) = client_ports(address.spec.service_offers_plaintext())[0];
    (scheme, format!("{}.{}.svc", address.name(), address.namespace_or_default()), port)
}

/// The scheme and port of the management API on that host.
pub fn management_endpoint(address: &MulticastAddress) -> (&'static str, u16) {
    management_ports(address)[0]
}

/// RabbitMQ's numbers, which tools assume. The plain port also has the metrics for anybody, so it
/// never leaves the cluster.
fn management_ports(address: &MulticastAddress) -> &'static [(&'static str, u16)] {
    let spec = &address.spec;
    match spec.service.kind == ServiceType::ClusterIP && spec.shards_take_plaintext() {
        true => &[("http", MANAGEMENT_PORT), ("https", MANAGEMENT_TLS_PORT)],
        false => &[("https", MANAGEMENT_TLS_PORT)],
    }
}

/// The names under which clients reach the Service, or one shard.
pub fn dns_names(address: &MulticastAddress) -> Vec<String> {
    let (name, namespace) = (address.name(), address.namespace_or_default());
    let shard = format!("*.{}", names::peers_service(name));
    let suffixes = ["", ".svc", ".svc.cluster.local"];
    let qualified =
        [name, &shard].map(|host| suffixes.map(|end| format!("{host}.{namespace}{end}")));
    qualified.into_iter().flatten().chain([name.to_owned()]).collect()
}

pub fn client_service(address: &MulticastAddress) -> Value {
    let wanted = &address.spec.service;
    let amqp_ports = client_ports(address.spec.service_offers_plaintext());
    let mut metadata = metadata(address, address.name());
    metadata["labels"] = labels(address, &wanted.labels);
    metadata["annotations"] = json!(wanted.annotations);
    json!({
        "metadata": metadata,
        "spec": {
            "type": wanted.kind,
            "ipFamilyPolicy": "PreferDualStack",
            "selector": shard_selector(address)["matchLabels"],
            "ports": service_ports(&[amqp_ports, management_ports(address)].concat()),
        },
    })
}

pub fn peer_service(address: &MulticastAddress) -> Value {
    json!({
        "metadata": metadata(address, &names::peers_service(address.name())),
        "spec": {
            "clusterIP": "None",
            // A new shard must reach its peers, and be reached, to become ready.
            "publishNotReadyAddresses": true,
            "selector": shard_selector(address)["matchLabels"],
            "ports": service_ports(&[&SHARD_PORTS[..], &[ADMIN_TLS_PORT]].concat()),
        },
    })
}

pub fn network_policy(address: &MulticastAddress) -> Option<Value> {
    let policy = address.spec.network_policy.as_ref()?;
    let rule = |from: Value, ports: &[u16]| {
        // In a NetworkPolicy an empty list would admit everybody.
        let from = if from == json!([]) { json!([{"podSelector": {}}]) } else { from };
        let ports: Vec<_> = ports.iter().map(|port| json!({"port": port})).collect();
        json!({"from": from, "ports": ports})
    };
    Some(json!({
        "metadata": metadata(address, address.name()),
        "spec": {
            "podSelector": shard_selector(address),
            "policyTypes": ["Ingress"],
            "ingress": [
                rule(json!([{"podSelector": shard_selector(address)}]), &[RELAY_PORT, GRPC_PORT]),
                rule(json!(policy.clients), &[AMQP_PORT, AMQPS_PORT]),
                rule(json!(policy.monitoring), &[HTTP_PORT, HTTPS_PORT, FORWARDER_HTTP_PORT]),
            ],
        },
    }))
}

pub(super) fn client_ports(with_plaintext: bool) -> &'static [(&'static str, u16)] {
    if with_plaintext {
        &[("amqp", AMQP_PORT), ("amqps", AMQPS_PORT)]
    } else {
        &[("amqps", AMQPS_PORT)]
    }
}

fn service_ports(ports: &[(&str, u16)]) -> Value {
    // Without it a mesh goes by the name, and would take `grpc` for HTTP/2 in the clear.
    let protocol = |name| match name {
        "amqp" => "tcp",
        "http" | "https" => name,
        _ => "tls",
    };
    let port = |&(name, port)| json!({"name": name, "port": port, "targetPort": name, "appProtocol": protocol(name)});
    ports.iter().map::<Value, _>(port).collect()
}
