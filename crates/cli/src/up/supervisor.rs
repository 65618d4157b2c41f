//! Starts the children, keeps them running, and stops them in order.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::time::{Instant, sleep, timeout};
use topicmesh_net::run_dir;

use super::{
    child::Child,
    cluster_file::Cluster,
    data_dir::CLUSTER_FILE,
    plan::{Plan, Role},
    readiness::{self, Readiness},
};
use crate::process;

const TICK: Duration = Duration::from_millis(25);
const APPLY_DEADLINE: Duration = Duration::from_secs(30);
/// A broker promises to exit within ten seconds.
const STOP_DEADLINE: Duration = Duration::from_secs(12);

pub struct Supervisor<'a> {
    plan: &'a Plan<'a>,
    restart: bool,
    children: Vec<Child>,
    cluster: Cluster,
}

impl<'a> Supervisor<'a> {
    pub fn new(plan: &'a Plan<'a>, restart: bool) -> Self {
        let children = plan.roles().map(Child::new).collect();
        Self { plan, restart, children, cluster: Cluster::planned(plan) }
    }

    /// Returns only if the address cannot start or cannot go on.
    pub async fn run(&mut self) -> anyhow::Result<()> {
        self.await_readiness().await?;
        // A message that is published before its subscription is bound would go nowhere.
        let served = Instant::now();
        while !run_dir::is_applied(&self.plan.dir.run()) {
            if served.elapsed() > APPLY_DEADLINE {
                tracing::warn!(
                    "some of the manifest's subscriptions are not in force yet; see `topicmesh subscriptions list`"
                );
                break;
            }
            self.tick_while_starting().await?;
        }
        self.publish()?;
        process::print(&self.cluster.announcement(self.plan))?;

        loop {
            let before = self.cluster.clone();
            for death in self.tick().await? {
                tracing::warn!("{death}{}", if self.restart { "; restarting it" } else { "" });
            }
            if self.cluster != before {
                self.publish()?;
            }
            ensure!(!self.children.iter().all(Child::has_ended), "every process has ended");
        }
    }

    /// The subscription service goes first, or the brokers would leave the view one by one, and the
    /// last would hold the only volume that counts. They need their forwarders to finish their work.
    pub async fn stop(&mut self) {
        let plan = self.plan;
        let mut groups: [Vec<Child>; 3] = Default::default();
        for child in self.children.drain(..) {
            let turn = match child.role {
                Role::Registry => 0,
                Role::Broker(_) => 1,
                Role::Forwarder(_) => 2,
            };
            groups[turn].push(child);
        }
        for mut group in groups {
            group.iter().for_each(Child::terminate);
            let exits = async {
                for child in &mut group {
                    while child.pid().is_some() && child.reap(plan, false).is_none() {
                        sleep(TICK).await;
                    }
                }
            };
            if timeout(STOP_DEADLINE, exits).await.is_err() {
                tracing::warn!("killing the processes that did not stop in time");
            }
        }
    }

    async fn tick_while_starting(&mut self) -> anyhow::Result<()> {
        match self.tick().await?.first() {
            Some(death) => bail!("{death} before the address was ready; the log above says why"),
            None => Ok(()),
        }
    }

    /// Returns a description of each death.
    async fn tick(&mut self) -> anyhow::Result<Vec<String>> {
        let mut deaths = Vec::new();
        for child in &mut self.children {
            if let Some(status) = child.reap(self.plan, self.restart) {
                deaths.push(format!("{} ended ({status})", child.role));
            }
            child.start_if_due(self.plan)?;
        }
        self.observe();
        sleep(TICK).await;
        Ok(deaths)
    }

    /// A new process is listed once it listens, so that its id and its URL change together.
    fn observe(&mut self) {
        let run = self.plan.dir.run();
        for child in &self.children {
            let listed = match child.role {
                Role::Registry => &mut self.cluster.registry_pid,
                Role::Broker(i) => &mut self.cluster.shards[i as usize].broker_pid,
                Role::Forwarder(i) => &mut self.cluster.shards[i as usize].forwarder_pid,
            };
            let is_new = child.pid().is_some() && child.pid() != *listed;
            if child.has_ended() || is_new && run.join(child.role.run_file()).exists() {
                *listed = child.pid();
                if let Role::Broker(i) = child.role
                    && let Some(addresses) = run_dir::shard(&run, i)
                {
                    self.cluster.shards[i as usize].http = format!("http://{}", addresses.http);
                }
            }
        }
    }

    /// A halted address is waited for too, since it can be recovered only while it runs.
    async fn await_readiness(&mut self) -> anyhow::Result<()> {
        let mut has_told = false;
        loop {
            match self.readiness().await {
                Readiness::Ready => return Ok(()),
                Readiness::Halted(why) if !has_told => {
                    has_told = true;
                    process::print(&halt_notice(self.plan, &why))?;
                }
                _ => {}
            }
            self.tick_while_starting().await?;
        }
    }

    async fn readiness(&self) -> Readiness {
        let (mut is_ready, mut halt) = (self.cluster.registry_pid.is_some(), None);
        for shard in &self.cluster.shards {
            match readiness::probe(&shard.http).await {
                Readiness::Ready => is_ready &= shard.forwarder_pid.is_some(),
                Readiness::Absent => return Readiness::Absent,
                Readiness::NotYet => is_ready = false,
                halted @ Readiness::Halted(_) => halt = halt.or(Some(halted)),
            }
        }
        halt.unwrap_or(if is_ready { Readiness::Ready } else { Readiness::NotYet })
    }

    fn publish(&self) -> anyhow::Result<()> {
        let root = &self.plan.dir.root;
        run_dir::publish(root, CLUSTER_FILE, &self.cluster)
            .with_context(|| format!("cannot write {}", root.join(CLUSTER_FILE).display()))
    }
}

fn halt_notice(plan: &Plan, why: &str) -> String {
    let (name, dir) = (plan.address.name(), plan.dir.root.display());
    format!(
        "\n{name} is halted: {why}\n\n\
         Either stop, and put back the shards' directories in {dir}; or leave this running, and \
         in another terminal run\n\n  topicmesh recover --data-dir {dir}\n\n"
    )
}
