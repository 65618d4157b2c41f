use std::{net::SocketAddr, path::PathBuf};

use anyhow::bail;
use serde_json::Value;
use topicmesh_resources::MulticastAddress;

/// Runs one shard's broker.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "broker")]
pub struct Args {
    /// The MulticastAddress, as JSON
    #[arg(long, env = "TOPICMESH_ADDRESS", value_name = "JSON", value_parser = parse_address)]
    pub address: Box<MulticastAddress>,
    /// Which shard this is
    #[arg(long, env = "TOPICMESH_ORDINAL")]
    pub ordinal: u32,
    /// Holds the shard's log
    #[arg(long, env = "TOPICMESH_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Holds `users.json`, and `token`, the address's internal secret
    #[arg(long, env = "TOPICMESH_SECRETS_DIR", value_name = "DIR")]
    pub secrets_dir: PathBuf,
    /// Where to listen for clients without TLS
    #[arg(long, env = "TOPICMESH_AMQP", value_name = "IP:PORT", required_unless_present = "amqps")]
    pub amqp: Option<SocketAddr>,
    /// Where to listen for clients with TLS
    #[arg(long, env = "TOPICMESH_AMQPS", value_name = "IP:PORT", requires = "client_tls_dir")]
    pub amqps: Option<SocketAddr>,
    /// Where to listen for forwarders
    #[arg(long, env = "TOPICMESH_RELAY", value_name = "IP:PORT")]
    pub relay: SocketAddr,
    /// Where to listen for the other brokers
    #[arg(long, env = "TOPICMESH_GRPC", value_name = "IP:PORT")]
    pub grpc: SocketAddr,
    /// Where to serve probes, metrics, the admin routes and the console
    #[arg(long, env = "TOPICMESH_HTTP", value_name = "IP:PORT")]
    pub http: SocketAddr,
    /// Where to serve the same with TLS. With this and no --amqp, --http takes logins only from
    /// localhost
    #[arg(long, env = "TOPICMESH_HTTPS", value_name = "IP:PORT", requires = "client_tls_dir")]
    pub https: Option<SocketAddr>,

    /// Holds ca.crt, tls.crt and tls.key, for mutual TLS with the other components
    #[arg(long, env = "TOPICMESH_TLS_DIR", value_name = "DIR")]
    pub tls_dir: Option<PathBuf>,
    /// Holds the tls.crt and tls.key that clients are shown
    #[arg(long, env = "TOPICMESH_CLIENT_TLS_DIR", value_name = "DIR")]
    pub client_tls_dir: Option<PathBuf>,
    /// The subscription service, as in https://topicmesh-registry.topicmesh.svc:5674
    #[arg(long, env = "TOPICMESH_REGISTRY", value_name = "URL")]
    pub registry: Option<String>,
    /// Find the other components in this directory, and not in Kubernetes
    #[arg(long, env = "TOPICMESH_RUN_DIR", value_name = "DIR")]
    pub run_dir: Option<PathBuf>,
    /// The container's memory limit, which the caches and buffers are sized from
    #[arg(long, env = "TOPICMESH_MEMORY_LIMIT", value_name = "BYTES")]
    pub memory_limit: Option<u64>,
    /// How many processor cores to use [default: the container's CPU limit, or else the machine's]
    #[arg(long, env = "TOPICMESH_CORES", value_name = "COUNT")]
    pub cores: Option<std::num::NonZeroUsize>,
    /// The PersistentVolumeClaim that holds --data-dir. A volume that is restored under a new claim
    /// is then known for a new one
    #[arg(long, env = "TOPICMESH_CLAIM", value_name = "NAME", requires = "pod_uid")]
    pub claim: Option<String>,
    /// This pod's UID. While it stays the same, the claim is not looked up again
    #[arg(long, env = "TOPICMESH_POD_UID", value_name = "UID")]
    pub pod_uid: Option<String>,
}

/// A setting of a later release is an error: a shard that ignored it would behave unlike its peers.
fn parse_address(json: &str) -> anyhow::Result<Box<MulticastAddress>> {
    const REMEDY: &str = "run the operator's own image, or take the setting out of the address";
    let given: Value = serde_json::from_str(json)?;
    let address: Box<MulticastAddress> = match serde_json::from_str(json) {
        Ok(address) => address,
        Err(error) => bail!("this release cannot read it: {error}; {REMEDY}"),
    };
    match unknown_field("spec", &given["spec"], &serde_json::to_value(&address.spec)?) {
        Some(path) => bail!("this release does not know {path}; {REMEDY}"),
        None => Ok(address),
    }
}

/// The path of a field that is set in `given`, and was lost in reading it.
fn unknown_field(path: &str, given: &Value, read: &Value) -> Option<String> {
    let first_of = |(step, given, read): (String, &Value, &Value)| {
        unknown_field(&format!("{path}{step}"), given, read)
    };
    match given {
        Value::Null => None,
        Value::Array(items) if items.is_empty() => None,
        _ if read.is_null() => Some(path.to_owned()),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (format!(".{name}"), field, &read[name]))
            .find_map(first_of),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(i, item)| (format!("[{i}]"), item, &read[i]))
            .find_map(first_of),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(spec: Value) -> Result<Box<MulticastAddress>, String> {
        let address = json!({ "metadata": { "name": "prices" }, "spec": spec });
        parse_address(&address.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn what_the_operator_passes_is_understood() {
        let address = parse(json!({ "lastValue": {}, "deadLetters": { "backoff": {} } })).unwrap();
        parse_address(&address.broker_json()).unwrap();
    }

    #[test]
    fn a_later_releases_setting_is_refused_by_name_unless_it_is_unset() {
        for (spec, name) in [
            (json!({ "mirrors": {} }), "spec.mirrors"),
            (json!({ "lastValue": { "hashed": false } }), "spec.lastValue.hashed"),
            (json!({ "deadLetters": { "whenFull": "DropNewest" } }), "DropNewest"),
        ] {
            let error = parse(spec).unwrap_err();
            assert!(error.contains(name), "{error}");
        }
        parse(json!({ "mirrors": null, "rules": [] })).unwrap();
    }
}
