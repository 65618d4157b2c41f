//! An address under `topicmesh up`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use topicmesh_admin::{AddressStatus, ShardReport};
use topicmesh_load::Endpoint;

use crate::{Group, Signal, free_ports, probe, wait_for, wait_until, write_certificates};

/// What to run. The address is called `prices`.
#[derive(Debug, Clone)]
pub struct Setup {
    pub program: PathBuf,
    pub spec: Value,
    /// More documents for the manifest, in YAML.
    pub documents: String,
    pub restart: bool,
    /// Makes the cluster's endpoints use TLS.
    pub tls: bool,
    /// Adds 2 ms to each sync, and 5 ms to each read that misses the page cache.
    pub slow_disk: bool,
    /// For each broker. With more than one it has workers.
    pub cores: Option<usize>,
}

impl Setup {
    pub fn new(program: impl Into<PathBuf>, shards: usize) -> Self {
        let spec = json!({ "shards": shards });
        Self {
            program: program.into(),
            spec,
            documents: String::new(),
            restart: true,
            tls: false,
            slow_disk: false,
            cores: None,
        }
    }

    pub fn start(self) -> anyhow::Result<Cluster> {
        let dir = tempfile::Builder::new().prefix("topicmesh-").tempdir()?;
        if self.tls {
            write_certificates(&dir.path().join("tls"), "127.0.0.1")?;
        }
        let group = Group::new(&dir.path().join("up.log"))?;
        let mut cluster = Cluster { group, setup: self, port: free_ports(), dir };
        cluster.up()?;
        Ok(cluster)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Process {
    Broker(usize),
    Forwarder(usize),
    Registry,
}

pub struct Cluster {
    pub group: Group,
    pub setup: Setup,
    /// Shard 0's.
    pub port: u16,
    dir: TempDir,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClusterFile {
    shards: Vec<Shard>,
    registry_pid: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Shard {
    amqp: String,
    amqps: Option<String>,
    http: String,
    broker_pid: Option<u32>,
    forwarder_pid: Option<u32>,
}

impl Cluster {
    /// Starts `up` with the current setup, on whatever data is there, and waits until it is ready.
    pub fn up(&mut self) -> anyhow::Result<()> {
        let mut command = self.command()?;
        let file = self.data_dir().join("cluster.json");
        // Left behind if the last `up` was killed.
        let _ = fs::remove_file(&file);
        let up = self.group.spawn(&mut command)?;
        wait_until("the address", || file.exists() || !matches!(up.try_wait(), Ok(None)))?;
        ensure!(file.exists(), "`up` ended before the address was ready");
        Ok(())
    }

    /// Writes the manifest, and returns the command that would run it.
    pub fn command(&self) -> anyhow::Result<Command> {
        let address = json!({
            "apiVersion": "topicmesh.io/v1alpha1",
            "kind": "MulticastAddress",
            "metadata": { "name": "prices" },
            "spec": self.setup.spec,
        });
        let manifest = self.dir.path().join("prices.yaml");
        fs::write(&manifest, format!("---\n{address}\n---\n{}", self.setup.documents))?;
        let mut command = Command::new(&self.setup.program);
        command.arg("up").arg(manifest).arg("--data-dir").arg(self.data_dir());
        command.args(["--port", &self.port.to_string()]);
        command.args(self.setup.cores.map(|cores| format!("--cores={cores}")));
        if self.setup.slow_disk {
            command.env("LD_PRELOAD", crate::slow_disk::build(self.dir.path())?);
        }
        if !self.setup.restart {
            command.arg("--no-restart");
        }
        if self.setup.tls {
            command.arg("--client-tls-dir").arg(self.dir.path().join("tls"));
        }
        Ok(command)
    }

    /// Presses Ctrl-C, and waits for `up` to end.
    pub fn interrupt(&mut self) -> anyhow::Result<ExitStatus> {
        self.group.signal(Signal::INT)?;
        wait_for("`up` to end", || self.group.latest().try_wait().ok()?)
    }

    /// Kills `up`, and every process under it in the same instant.
    pub fn crash(&mut self) -> anyhow::Result<()> {
        let pids = self.pids()?;
        pids.iter().try_for_each(|&pid| probe::signal(pid, Signal::STOP))?;
        self.group.latest().kill()?;
        self.group.latest().wait()?;
        for &pid in &pids {
            // The system may have ended a paused orphan already.
            let _ = probe::signal(pid, Signal::KILL);
        }
        wait_until("the processes to die", || !pids.iter().copied().any(probe::is_alive))
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub fn shard_dir(&self, shard: usize) -> PathBuf {
        self.data_dir().join(format!("shard-{shard}"))
    }

    pub fn urls(&self) -> anyhow::Result<Vec<String>> {
        Ok(self.file()?.shards.into_iter().map(|shard| shard.amqps.unwrap_or(shard.amqp)).collect())
    }

    pub fn endpoints(&self) -> anyhow::Result<Vec<Endpoint>> {
        let endpoint = |url: &String| match self.setup.tls {
            true => url.parse::<Endpoint>()?.trusting(&self.dir.path().join("tls/ca.crt")),
            false => url.parse(),
        };
        self.urls()?.iter().map(endpoint).collect()
    }

    /// The process's `http://host:port`.
    pub fn http(&self, process: Process) -> anyhow::Result<String> {
        match process {
            Process::Broker(shard) => Ok(self.file()?.shards.swap_remove(shard).http),
            Process::Forwarder(shard) => {
                let file = fs::read(self.data_dir().join(format!("run/forwarder-{shard}.json")))?;
                let addresses: Value = serde_json::from_slice(&file)?;
                Ok(format!("http://{}", addresses["http"].as_str().context("no address")?))
            }
            Process::Registry => anyhow::bail!("the registry serves no HTTP under `up`"),
        }
    }

    /// See [`probe::metric`].
    pub fn metric(&self, process: Process, series: &str) -> Option<f64> {
        probe::metric(&self.http(process).ok()?, series)
    }

    pub fn pid(&self, process: Process) -> anyhow::Result<u32> {
        let file = self.file()?;
        let pid = match process {
            Process::Broker(shard) => file.shards[shard].broker_pid,
            Process::Forwarder(shard) => file.shards[shard].forwarder_pid,
            Process::Registry => file.registry_pid,
        };
        pid.with_context(|| format!("{process:?} is dead"))
    }

    pub fn pids(&self) -> anyhow::Result<Vec<u32>> {
        let file = self.file()?;
        let shards = file.shards.iter().flat_map(|shard| [shard.broker_pid, shard.forwarder_pid]);
        Ok(shards.chain([file.registry_pid]).flatten().collect())
    }

    pub fn signal(&self, process: Process, signal: Signal) -> anyhow::Result<()> {
        probe::signal(self.pid(process)?, signal)
    }

    /// Sends `kill -9`, and waits until `up` has dealt with it: by a restart, if those are on.
    pub fn kill(&self, process: Process) -> anyhow::Result<()> {
        let old = self.pid(process)?;
        probe::signal(old, Signal::KILL)?;
        wait_until(&format!("`up` to notice {process:?}"), || self.pid(process).ok() != Some(old))
    }

    pub fn wait_ready(&self, shard: usize) -> anyhow::Result<()> {
        wait_until(&format!("shard {shard} to be ready"), || {
            let http = self.http(Process::Broker(shard));
            http.and_then(|http| probe::http_get(&format!("{http}/readyz"))).is_ok()
        })
    }

    /// What `topicmesh status` would show through this shard.
    pub fn status(&self, shard: usize) -> anyhow::Result<AddressStatus> {
        probe::status(&self.http(Process::Broker(shard))?)
    }

    /// Waits until all shards are in the view, and gives their leader and one that is not.
    pub fn leader_and_follower(&self) -> anyhow::Result<[usize; 2]> {
        self.wait_whole()?;
        let view = self.status(0)?.view.context("there is no view")?;
        let follower = view.members.iter().find(|&&member| member != view.leader);
        Ok([view.leader as usize, *follower.context("the leader is alone")? as usize])
    }

    /// Waits until every shard serves in the view, and holds all that the others do.
    pub fn wait_level(&self) -> anyhow::Result<()> {
        self.wait_within("the shards to draw level", 0)
    }

    /// Waits until every shard serves in the view. Under load they are never quite level.
    pub fn wait_whole(&self) -> anyhow::Result<()> {
        self.wait_within("a view of all shards", u64::MAX)
    }

    fn wait_within(&self, what: &str, lag_bytes: u64) -> anyhow::Result<()> {
        let count = self.file()?.shards.len();
        let level = |report: ShardReport| {
            let peers = report.peers.iter();
            let links = peers.filter(|it| it.in_sync && it.linked && it.lag_bytes <= lag_bytes);
            report.phase == "serving" && links.count() == count - 1
        };
        wait_until(what, || {
            let Ok(AddressStatus { view: Some(view), shards, .. }) = self.status(0) else {
                return false;
            };
            [view.members.len(), shards.len()] == [count; 2]
                && shards.into_iter().all(|shard| shard.report.is_some_and(level))
        })
    }

    /// The command with which `up` started a process, for running it without `up`.
    pub fn command_of(&self, process: Process) -> anyhow::Result<Command> {
        let line = fs::read_to_string(format!("/proc/{}/cmdline", self.pid(process)?))?;
        let words = line.split_terminator('\0').skip(1);
        let mut command = Command::new(&self.setup.program);
        command.args(words.filter(|word| *word != "--exit-with-stdin"));
        Ok(command)
    }

    fn file(&self) -> anyhow::Result<ClusterFile> {
        let bytes =
            fs::read(self.data_dir().join("cluster.json")).context("`up` is not running")?;
        Ok(serde_json::from_slice(&bytes)?)
    }
}
