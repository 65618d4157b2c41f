//! Which processes make up an address, and their command lines.

use std::{
    fmt, io,
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use tokio::net::TcpSocket;
use topicmesh_net::bind;
use topicmesh_resources::{MulticastAddress, memory};

use super::{Args, DataDir, Login};
use crate::logging;

const ANY_PORT: &str = "127.0.0.1:0";
/// As RabbitMQ has 15672 beside 5672.
const HTTP_OFFSET: u16 = 10_000;
/// The children of an `up` that was just killed need a moment to let go of their ports.
const BUSY_PORT_GRACE: Duration = Duration::from_secs(1);
/// Environment twins of flags that we leave out on purpose.
const UNWANTED_SETTINGS: [&str; 7] = [
    "TOPICMESH_AMQPS",
    "TOPICMESH_CLAIM",
    "TOPICMESH_CLIENT_TLS_DIR",
    "TOPICMESH_HTTPS",
    "TOPICMESH_LOCAL",
    "TOPICMESH_REGISTRY",
    "TOPICMESH_TLS_DIR",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Registry,
    Broker(u32),
    Forwarder(u32),
}

impl Role {
    /// The file in the run directory in which the process publishes its ports.
    pub fn run_file(self) -> String {
        match self {
            Self::Broker(ordinal) => format!("shard-{ordinal}.json"),
            _ => format!("{self}.json"),
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registry => write!(f, "registry"),
            Self::Broker(ordinal) => write!(f, "broker-{ordinal}"),
            Self::Forwarder(ordinal) => write!(f, "forwarder-{ordinal}"),
        }
    }
}

pub struct Plan<'a> {
    pub address: &'a MulticastAddress,
    pub dir: &'a DataDir,
    pub login: &'a Login,
    /// By ordinal. They stay the same when a broker restarts.
    pub ports: Vec<ClientPorts>,
    args: &'a Args,
    logging: &'a logging::Args,
    program: PathBuf,
    /// While a broker is starting or down, these keep the system from giving its ports to others.
    _held: Vec<TcpSocket>,
}

pub struct ClientPorts {
    pub amqp: SocketAddr,
    pub amqps: Option<SocketAddr>,

    http: SocketAddr,
}

impl<'a> Plan<'a> {
    /// Fails if a port is busy.
    pub async fn new(
        args: &'a Args,
        address: &'a MulticastAddress,
        dir: &'a DataDir,
        login: &'a Login,
        logging: &'a logging::Args,
    ) -> anyhow::Result<Self> {
        let (mut ports, mut held) = (Vec::new(), Vec::new());
        for ordinal in 0..address.spec.shards {
            let port = if args.port == 0 { 0 } else { u32::from(args.port) + ordinal };
            let port = port
                .try_into()
                .ok()
                .context("the last shard's port is past 65535; lower --port")?;
            let amqp = reserve((args.bind, port).into(), ordinal, &mut held).await?;
            let amqps = match args.client_tls_dir {
                Some(_) => Some(reserve((args.bind, 0).into(), ordinal, &mut held).await?),
                None => None,
            };
            ports.push(ClientPorts { amqp, amqps, http: (args.bind, 0).into() });
        }
        for (ports, ordinal) in ports.iter_mut().zip(0..) {
            let usual = ports.amqp.port().checked_add(HTTP_OFFSET).filter(|_| args.port != 0);
            ports.http = match usual.map(|port| bind((args.bind, port).into())) {
                Some(Ok(socket)) => held.push_mut(socket).local_addr()?,
                _ => reserve(ports.http, ordinal, &mut held).await?,
            };
        }
        let program = std::env::current_exe().context("cannot find this program's own file")?;
        // Only Linux lets a broker listen on a port that is bound here.
        held.retain(|_| cfg!(target_os = "linux"));
        Ok(Self { address, dir, login, ports, args, logging, program, _held: held })
    }

    pub fn roles(&self) -> impl Iterator<Item = Role> + use<> {
        let shards = 0..self.address.spec.shards;
        [Role::Registry]
            .into_iter()
            .chain(shards.flat_map(|i| [Role::Broker(i), Role::Forwarder(i)]))
    }

    fn cores_per_broker(&self) -> usize {
        let share = || {
            std::thread::available_parallelism().map_or(1, usize::from)
                / self.address.spec.shards as usize
        };
        self.args.cores.map_or_else(share, usize::from).max(1)
    }

    pub fn command(&self, role: Role) -> Command {
        let mut command = Command::new(&self.program);
        // In a group of its own a child does not get the terminal's Ctrl-C, so we choose the order.
        command.process_group(0).stdin(Stdio::piped()).args(["run", "--exit-with-stdin"]);
        command.envs(self.logging.for_child(&role.to_string()));
        command.envs([memory::ALLOCATOR_SETTING]);
        for name in UNWANTED_SETTINGS {
            command.env_remove(name);
        }
        match role {
            Role::Registry => {
                command.args(["registry", "--grpc", ANY_PORT]);
                command.arg("--seats").arg(self.address.spec.shards.to_string());
                command.arg("--file").arg(self.dir.subscriptions());
                command.arg("--apply").arg(self.dir.manifest());
            }
            Role::Broker(ordinal) => {
                let ports = &self.ports[ordinal as usize];
                command.args(["broker", "--ordinal", &ordinal.to_string()]);
                command.arg("--data-dir").arg(self.dir.shard(ordinal));
                command.args(["--address", &self.address.broker_json()]);
                command.args(["--amqp", &ports.amqp.to_string()]);
                command.args(["--cores", &self.cores_per_broker().to_string()]);
                if let Some(bytes) = self.address.spec.memory_limit_bytes() {
                    command.args(["--memory-limit", &bytes.to_string()]);
                }
                command.envs(self.address.spec.tracing.iter().flat_map(|it| it.environment()));
                command.args(["--relay", ANY_PORT, "--grpc", ANY_PORT]);
                command.args(["--http", &ports.http.to_string()]);
                if let (Some(amqps), Some(dir)) = (ports.amqps, &self.args.client_tls_dir) {
                    command.args(["--amqps", &amqps.to_string()]).arg("--client-tls-dir").arg(dir);
                }
            }
            Role::Forwarder(ordinal) => {
                command.envs([memory::FORWARDER_ALLOCATOR_SETTING]);
                command.args(["forwarder", "--ordinal", &ordinal.to_string(), "--http", ANY_PORT]);
                command.args(["--name", self.address.name()]);
                command.args(["--namespace", self.address.namespace_or_default()]);
            }
        }
        command.arg("--secrets-dir").arg(self.dir.secrets()).arg("--run-dir").arg(self.dir.run());
        command
    }
}

/// Proves a port free, and binds it without listening.
async fn reserve(
    at: SocketAddr,
    shard: u32,
    held: &mut Vec<TcpSocket>,
) -> anyhow::Result<SocketAddr> {
    let (started, port) = (Instant::now(), at.port());
    loop {
        match bind(at) {
            Ok(socket) => return Ok(held.push_mut(socket).local_addr()?),
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                bail!(
                    "shard {shard} cannot listen on {at}: {error}; choose another --port or --bind"
                )
            }
            Err(_) if started.elapsed() > BUSY_PORT_GRACE => bail!(
                "port {port}, which shard {shard} needs, is in use; \
                 stop what listens there, or choose another --port"
            ),
            Err(_) => tokio::time::sleep(BUSY_PORT_GRACE / 20).await,
        }
    }
}
