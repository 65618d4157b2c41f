//! Stock RabbitMQ, from the installation that `RABBITMQ_HOME` names.

use std::{
    env, fs,
    net::{Ipv4Addr, TcpStream},
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use tempfile::TempDir;
use topicmesh_load::Endpoint;

use crate::{DEADLINE, Group, Signal, free_ports, probe, wait_until, write_certificates};

/// Erlang needs several seconds of a core for each node.
const START_DEADLINE: Duration = DEADLINE.saturating_mul(4);
const LOOPBACK: &str = "127.0.0.1";
const MOST_NODES: u16 = 7;

/// Some nodes, which listen only on loopback and otherwise have the default settings.
pub struct RabbitMq {
    pub group: Group,
    home: PathBuf,
    /// Node i's AMQP port is this plus i. Those for clustering and Erlang's port mapper follow.
    port: u16,
    pids: Vec<u32>,
    dir: TempDir,
}

impl RabbitMq {
    /// Nodes that know nothing of each other.
    pub fn unclustered(nodes: usize) -> anyhow::Result<Self> {
        Self::start(nodes, String::new())
    }

    pub fn clustered(nodes: usize) -> anyhow::Result<Self> {
        let member = |i| format!("cluster_formation.classic_config.nodes.{i} = {}\n", name(i));
        let members: String = (0..nodes).map(member).collect();
        Self::start(nodes, format!("cluster_formation.peer_discovery_backend = classic\n{members}"))
    }

    pub fn url(&self, node: usize) -> String {
        format!("amqp://guest:guest@{LOOPBACK}:{}", self.port + node as u16)
    }

    pub fn endpoints(&self) -> anyhow::Result<Vec<Endpoint>> {
        (0..self.pids.len()).map(|node| self.url(node).parse()).collect()
    }

    /// Node 0's listener for TLS.
    pub fn tls_endpoint(&self) -> anyhow::Result<Endpoint> {
        let endpoint: Endpoint = format!("amqps://{LOOPBACK}:{}", self.tls_port()).parse()?;
        endpoint.trusting(&self.dir.path().join("ca.crt"))
    }

    pub fn pids(&self) -> &[u32] {
        &self.pids
    }

    /// Sends `kill -9`.
    pub fn kill(&self, node: usize) -> anyhow::Result<()> {
        probe::signal(self.pids[node], Signal::KILL)?;
        wait_until("RabbitMQ to die", || !probe::is_alive(self.pids[node]))
    }

    /// Starts a killed node again, on its data.
    pub fn restart(&mut self, node: usize) -> anyhow::Result<()> {
        self.pids[node] = self.spawn(node)?;
        self.wait_ready(node)
    }

    /// `settings` are added to every node's `rabbitmq.conf`.
    pub fn start(nodes: usize, settings: String) -> anyhow::Result<Self> {
        assert!(nodes <= MOST_NODES.into());
        let home = env::var_os("RABBITMQ_HOME").context(
            "RABBITMQ_HOME is not set; run this through make, or run tests/setup.sh and set it to \
             the full path of target/tools/rabbitmq",
        )?;
        let dir = tempfile::Builder::new().prefix("rabbitmq-").tempdir()?;
        let group = Group::new(&dir.path().join("rabbitmq.log"))?;
        let mut this = Self { group, home: home.into(), port: free_ports(), pids: Vec::new(), dir };

        // Started by us, it ends with the group. Erlang would leave one running as a daemon.
        this.group.spawn(&mut this.command(Path::new("bin/epmd")))?;
        wait_until("epmd", || accepts(this.mapper_port()))?;
        fs::write(this.dir.path().join("plugins"), "[].\n")?;
        for node in 0..nodes {
            let port = this.port + node as u16;
            let mut own = format!(
                "listeners.tcp.1 = {LOOPBACK}:{port}\n\
                 distribution.listener.interface = {LOOPBACK}\n\
                 log.console.level = warning\n"
            );
            if node == 0 {
                own += &this.tls_settings()?;
            }
            fs::write(this.dir.path().join(format!("{node}.conf")), own + &settings)?;
            let pid = this.spawn(node)?;
            this.pids.push(pid);
        }
        (0..nodes).try_for_each(|node| this.wait_ready(node))?;
        Ok(this)
    }

    fn spawn(&mut self, node: usize) -> anyhow::Result<u32> {
        let dir = self.dir.path();
        let mut command = self.command(Path::new("lib/rabbitmq/sbin/rabbitmq-server"));
        command
            .env("RABBITMQ_NODENAME", name(node))
            .env("RABBITMQ_DIST_PORT", (self.port + MOST_NODES + node as u16).to_string())
            .env("RABBITMQ_CONFIG_FILE", dir.join(format!("{node}.conf")))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", dir.join("plugins"))
            .env("RABBITMQ_MNESIA_BASE", dir.join("data"))
            .env("RABBITMQ_LOG_BASE", dir.join("log"))
            .env("RABBITMQ_LOGS", "-")
            .env("RABBITMQ_ERLANG_COOKIE", dir.file_name().context("no directory name")?)
            // Makes the script exec Erlang, so that the id we get is the server's own.
            .env("RUNNING_UNDER_SYSTEMD", "true");
        Ok(self.group.spawn(&mut command)?.id())
    }

    fn command(&self, program: &Path) -> Command {
        let mut path = self.home.join("bin").into_os_string();
        path.push(":");
        path.push(env::var_os("PATH").unwrap_or_default());
        let mut command = Command::new(self.home.join(program));
        command
            .current_dir(self.dir.path())
            .env_remove("RABBITMQ_HOME")
            .env("HOME", self.dir.path())
            .env("PATH", path)
            .env("ERL_EPMD_ADDRESS", LOOPBACK)
            .env("ERL_EPMD_PORT", self.mapper_port().to_string());
        command
    }

    fn tls_settings(&self) -> anyhow::Result<String> {
        write_certificates(self.dir.path(), LOOPBACK)?;
        let (port, dir) = (self.tls_port(), self.dir.path().display());
        Ok(format!(
            "listeners.ssl.1 = {LOOPBACK}:{port}\n\
             ssl_options.certfile = {dir}/tls.crt\n\
             ssl_options.keyfile = {dir}/tls.key\n\
             ssl_options.verify = verify_none\n"
        ))
    }

    fn tls_port(&self) -> u16 {
        self.mapper_port() + 1
    }

    fn mapper_port(&self) -> u16 {
        self.port + 2 * MOST_NODES
    }

    /// The listener is the last thing that a node starts.
    fn wait_ready(&self, node: usize) -> anyhow::Result<()> {
        let started = Instant::now();
        while !accepts(self.port + node as u16) {
            ensure!(probe::is_alive(self.pids[node]), "RabbitMQ node {node} ended as it started");
            ensure!(started.elapsed() < START_DEADLINE, "RabbitMQ node {node} did not start");
            thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }
}

fn name(node: usize) -> String {
    format!("rabbit{node}@localhost")
}

fn accepts(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}
