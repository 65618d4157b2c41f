//! The parts of an address's spec that say who may connect, and how.

use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserSpec {
    /// The login name. `admin` and `forwarder` are taken.
    #[schemars(length(min = 1, max = 128))]
    pub name: String,
    /// Where the password is, in the address's namespace.
    pub password_secret_ref: SecretKeyRef,
    /// When present, the Secret holds not the password but its `password_hash` from RabbitMQ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_format: Option<PasswordFormat>,
    /// The exchanges of `/` that the user may publish to. In a pattern, `*` stands for any run of
    /// characters. The default exchange is `amq.default`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 255)))]
    pub publish: Vec<String>,
    /// The queues of `/` that the user may declare, bind and consume from, as patterns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 255)))]
    pub subscribe: Vec<String>,
    /// The queues and exchanges of `/` that the user may administer, as patterns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 255)))]
    pub admin: Vec<String>,
    /// The virtual hosts that the user may connect to, with its rights in each. A user that has
    /// these, and no right in `/`, cannot connect to `/`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub virtual_hosts: Vec<VhostRights>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct VhostRights {
    /// A pattern for the virtual host's name.
    #[schemars(length(min = 1, max = 255))]
    pub name: String,
    /// As the user's own `publish`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 255)))]
    pub publish: Vec<String>,
    /// As the user's own `subscribe`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 255)))]
    pub subscribe: Vec<String>,
    /// As the user's own `admin`. With `*`, the user may also set policies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 255)))]
    pub admin: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PasswordFormat {
    RabbitMQSha256,
    RabbitMQSha512,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key within the Secret.
    #[serde(default = "password_key")]
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

fn password_key() -> String {
    "password".into()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Tls {
    /// A Secret with `tls.crt`, `tls.key` and perhaps `ca.crt`, as cert-manager writes it, to serve
    /// on ports 5671 and 8443. The default is a certificate that the operator issues and renews.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub secret_name: Option<String>,
    /// Whether logins may also cross the network without TLS: AMQP on port 5672, and the admin
    /// routes and the console on 8080. Probes and metrics are on 8080 either way. When absent, they
    /// may inside the cluster, but a Service of type `LoadBalancer` or `NodePort` offers TLS only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_plaintext: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkPolicy {
    /// Who may reach the AMQP ports, as in a NetworkPolicy's `from`. The default is every pod in
    /// the address's namespace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clients: Vec<NetworkPolicyPeer>,
    /// Who may reach the metrics, the console and the admin routes. The default is every pod in the
    /// address's namespace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub monitoring: Vec<NetworkPolicyPeer>,
}
