use std::{net::SocketAddr, path::PathBuf};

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
}

fn parse_address(json: &str) -> serde_json::Result<Box<MulticastAddress>> {
    serde_json::from_str(json)
}
