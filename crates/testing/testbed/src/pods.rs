//! An address whose processes a test starts and ends one by one, on a network that it can cut.

use std::{collections::BTreeMap, fs, process::Command};

use anyhow::Context;
use topicmesh_admin::{AddressStatus, View};
use topicmesh_load::Endpoint;
use topicmesh_net::run_dir;

use crate::{Cluster, Network, Node, Process, Signal, probe, wait_for, wait_until};

pub struct Pods {
    /// It is stopped, and holds the directories and the log.
    pub cluster: Cluster,
    pub endpoints: Vec<Endpoint>,
    pub urls: Vec<String>,
    pub network: Network,
    commands: BTreeMap<Process, Command>,
    running: BTreeMap<Process, u32>,
}

impl Pods {
    /// Stops `up`, and keeps its data and the commands that it ran. Nothing runs yet.
    pub fn take_over(mut cluster: Cluster) -> anyhow::Result<Self> {
        let (endpoints, urls) = (cluster.endpoints()?, cluster.urls()?);
        let network = Network::new(cluster.dir().join("network"), endpoints.len())?;
        let mut commands = BTreeMap::new();
        for node in (0..endpoints.len()).map(Node::Shard).chain([Node::Registry]) {
            for process in processes(node) {
                let original = cluster.command_of(process)?;
                let mut command = Command::new(original.get_program());
                // `up` gives the run directory last.
                command.args(original.get_args().take_while(|word| *word != "--run-dir"));
                command.arg("--run-dir").arg(network.run_dir(node));
                command.env("TOPICMESH_LOG_NAME", format!("{process:?}"));
                commands.insert(process, command);
            }
        }
        cluster.interrupt()?;
        Ok(Self { cluster, endpoints, urls, network, commands, running: BTreeMap::new() })
    }

    pub fn start(&mut self, node: Node) -> anyhow::Result<()> {
        for process in processes(node) {
            let command = self.commands.get_mut(&process).context("there is no such shard")?;
            self.running.insert(process, self.cluster.group.spawn(command)?.id());
        }
        Ok(())
    }

    /// Starts everything, and waits until all shards serve in one view.
    pub fn start_all(&mut self) -> anyhow::Result<()> {
        self.start(Node::Registry)?;
        (0..self.endpoints.len()).try_for_each(|shard| self.start(Node::Shard(shard)))?;
        self.wait_whole().map(drop)
    }

    /// Kills every process in the same instant.
    pub fn crash(&mut self) -> anyhow::Result<()> {
        self.running.values().try_for_each(|&pid| probe::signal(pid, Signal::STOP))?;
        while let Some((process, pid)) = self.running.pop_first() {
            self.cluster.group.kill(pid)?;
            if let Process::Broker(shard) = process {
                // Its ports may go to someone else now. The file is missing if it never listened.
                let dir = self.network.run_dir(Node::Shard(shard));
                let _ = fs::remove_file(dir.join(format!("shard-{shard}.json")));
            }
        }
        Ok(())
    }

    pub fn signal(&self, process: Process, signal: Signal) -> anyhow::Result<()> {
        probe::signal(*self.running.get(&process).context("it is not running")?, signal)
    }

    /// The error has the shard's reason.
    pub fn readiness(&self, shard: usize) -> anyhow::Result<()> {
        probe::http_get(&format!("{}/readyz", self.http(shard)?)).map(drop)
    }

    pub fn status(&self, shard: usize) -> anyhow::Result<AddressStatus> {
        probe::status(&self.http(shard)?)
    }

    /// Waits until the view that `shard` knows has just these members.
    pub fn wait_view(&self, shard: usize, members: &[usize]) -> anyhow::Result<View> {
        wait_for(&format!("a view of {members:?}"), || {
            let view = self.status(shard).ok()?.view?;
            view.members.iter().map(|&i| i as usize).eq(members.iter().copied()).then_some(view)
        })
    }

    /// Waits until all shards serve in one view.
    pub fn wait_whole(&self) -> anyhow::Result<View> {
        let shards: Vec<_> = (0..self.endpoints.len()).collect();
        for &shard in &shards {
            self.wait_view(shard, &shards)?;
            wait_until(&format!("shard {shard} to be ready"), || self.readiness(shard).is_ok())?;
        }
        self.wait_view(0, &shards)
    }

    fn http(&self, shard: usize) -> anyhow::Result<String> {
        let addresses = run_dir::shard(&self.network.run_dir(Node::Shard(shard)), shard as u32);
        Ok(format!("http://{}", addresses.context("the shard does not listen")?.http))
    }
}

fn processes(node: Node) -> Vec<Process> {
    match node {
        Node::Shard(shard) => vec![Process::Broker(shard), Process::Forwarder(shard)],
        Node::Registry => vec![Process::Registry],
    }
}
