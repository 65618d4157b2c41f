//! NATS JetStream as a rival, from the `nats-server` on the path.

mod client;

use std::{net::TcpStream, process::Command, time::Duration};

use anyhow::{Context, ensure};
use async_nats::jetstream::{self, consumer, stream};
use tempfile::TempDir;
use topicmesh_load::{Endpoint, Load, Report, Workload};
use topicmesh_testbed::{Group, free_ports, wait_for, wait_until};

use self::client::NatsClient;
use crate::subject::{block_on, finish};

const PROGRAM: &str = "nats-server";
const REMEDY: &str = "install Debian's nats-server, or leave the rivals out with --alone";
/// Node i's port for routes is its client port plus this.
const ROUTE_OFFSET: u16 = 8;

/// A cluster on loopback with the default settings, under which it acks a message before any fsync.
pub struct JetStream {
    pub group: Group,
    pub pids: Vec<u32>,
    port: u16,
    _dir: TempDir,
}

impl JetStream {
    pub fn version() -> anyhow::Result<String> {
        let output = Command::new(PROGRAM).arg("--version").output();
        let output = output.with_context(|| format!("cannot run {PROGRAM}; {REMEDY}"))?;
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    pub fn start(nodes: usize) -> anyhow::Result<Self> {
        ensure!(nodes > 1, "JetStream is measured only as a cluster");
        let dir = tempfile::Builder::new().prefix("jetstream-").tempdir()?;
        let (mut group, port) = (Group::new(&dir.path().join("nats.log"))?, free_ports());
        let ports = port..port + nodes as u16;
        let route = |port| format!("nats://127.0.0.1:{}", port + ROUTE_OFFSET);
        let routes = ports.clone().map(route).collect::<Vec<_>>().join(",");
        let mut pids = Vec::new();
        for port in ports.clone() {
            let name = port.to_string();
            let mut command = Command::new(PROGRAM);
            command.args(["--jetstream", "--addr", "127.0.0.1", "--port", &name, "--name", &name]);
            command.args(["--cluster_name", "bench", "--cluster", &route(port)]);
            command.args(["--routes", &routes, "--store_dir"]).arg(dir.path().join(&name));
            pids.push(group.spawn(&mut command).context(REMEDY)?.id());
        }
        for port in ports {
            wait_until(PROGRAM, || TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        }
        let this = Self { group, pids, port, _dir: dir };
        let probe = Workload::new(this.endpoints()?);
        wait_for("JetStream to elect its leaders", || this.declare(&probe).ok())?;
        this.delete(&probe)?;
        Ok(this)
    }

    /// Only their ports matter.
    pub fn endpoints(&self) -> anyhow::Result<Vec<Endpoint>> {
        let url = |node| format!("amqp://127.0.0.1:{}", usize::from(self.port) + node);
        (0..self.pids.len()).map(|node| url(node).parse()).collect()
    }

    pub fn run(&self, workload: Workload) -> anyhow::Result<Report> {
        self.declare(&workload)?;
        let report = finish(Load::start_with::<NatsClient>(workload.clone())?)?;
        self.delete(&workload)?;
        Ok(report)
    }

    /// One stream on disk with a replica on each node, and a durable consumer for each subscription.
    /// The settings are its fastest: consumers are pushed to, one ack covers all before it, and the
    /// stream keeps what is acked, which saves it the deleting.
    fn declare(&self, workload: &Workload) -> anyhow::Result<()> {
        block_on(async {
            let config = stream::Config {
                name: workload.name.clone(),
                subjects: vec![workload.name.clone()],
                num_replicas: self.pids.len(),
                ..Default::default()
            };
            let stream = self.context().await?.create_stream(config).await?;
            for queue in (0..workload.subscriptions).map(|index| workload.queue(index)) {
                let config = consumer::push::Config {
                    deliver_subject: queue.clone(),
                    durable_name: Some(queue),
                    ack_policy: consumer::AckPolicy::All,
                    max_ack_pending: workload.prefetch.into(),
                    ..Default::default()
                };
                stream.create_consumer(config).await?;
            }
            Ok(())
        })
    }

    fn delete(&self, workload: &Workload) -> anyhow::Result<()> {
        block_on(async { Ok(self.context().await?.delete_stream(&workload.name).await.map(drop)?) })
    }

    async fn context(&self) -> anyhow::Result<jetstream::Context> {
        let mut context = jetstream::new(client::connect(self.port).await?);
        context.set_timeout(Duration::from_secs(10));
        Ok(context)
    }
}
