//! The machines, the clients and the clock, a step at a time.

use std::{collections::BTreeMap, io, mem};

use fastrand::Rng;
use topicmesh_engine::{Effect, OpenError, Phase};

use crate::{
    Bug, FakeRegistry, Fault, Plan, Promise, Tally, Violation,
    calls::Calls,
    checks::Ledger,
    clients::Clients,
    faults::Remedy,
    forwarder::Forwarder,
    network::{Network, REGISTRY},
    node::{Node, Volume},
    owner::Owner,
};

pub struct World {
    pub(crate) plan: Plan,
    pub(crate) random: Rng,
    pub(crate) now_ms: u64,
    pub(crate) nodes: Vec<Node>,
    pub(crate) network: Network,
    pub(crate) registry: FakeRegistry,
    pub(crate) remedies: Vec<(u64, Remedy)>,
    /// The shards whose volumes may be destroyed.
    pub(crate) victims: Vec<u32>,
    /// Volumes and backups that are not attached.
    pub(crate) shelf: Vec<(u32, Volume)>,
    pub(crate) ledger: Ledger,
    pub(crate) clients: Clients,
    pub(crate) owner: Owner,
    pub(crate) tally: Tally,
    /// What was last told of each shard, and of the service.
    pub(crate) traced: BTreeMap<String, String>,
    calls: Calls,
    forwarders: BTreeMap<(usize, usize), Forwarder>,
}

impl World {
    pub fn new(plan: Plan) -> Self {
        let mut random = Rng::with_seed(!plan.seed);
        let machines = plan.shards + u32::from(plan.faults.contains(&Fault::Scale));
        let node = |ordinal| {
            let start_ms = random.u64(..2) * random.u64(..2000);
            let start_ms = if ordinal < plan.shards { start_ms } else { u64::MAX };
            Node::new(ordinal, Volume::empty(&plan, &mut random), start_ms)
        };
        let nodes = (0..machines).map(node).collect();
        let mut registry = FakeRegistry::default();
        registry.wipe(random.u64(..));
        registry.set_target_members(plan.shards);
        let mut victims: Vec<_> = (0..plan.shards).collect();
        random.shuffle(&mut victims);
        victims.truncate(plan.config.copies as usize - 1);
        Self {
            now_ms: 0,
            nodes,
            network: Network::default(),
            registry,
            remedies: Vec::new(),
            victims,
            shelf: Vec::new(),
            ledger: Ledger::new(),
            clients: Clients::new(&plan, &mut random),
            owner: Owner::default(),
            tally: Tally::default(),
            traced: BTreeMap::new(),
            calls: Calls::default(),
            forwarders: BTreeMap::new(),
            random,
            plan,
        }
    }

    pub(crate) fn step(&mut self, longest_ms: u64) -> Result<(), Violation> {
        self.now_ms += self.random.u64(1..=longest_ms);
        let _span = tracing::error_span!("at", ms = self.now_ms).entered();
        for (_, remedy) in
            self.remedies.extract_if(.., |(due_ms, _)| *due_ms <= self.now_ms).collect::<Vec<_>>()
        {
            self.apply(remedy);
        }
        for node in &mut self.nodes {
            let now = node.now(self.now_ms);
            node.awake().into_iter().for_each(|shard| shard.set_time(now));
        }
        self.watch_presence();
        self.clients.step(&mut self.nodes, &mut self.ledger, self.now_ms, &mut self.random)?;
        self.check_answers()?;
        for ordinal in 0..self.nodes.len() as u32 {
            self.run_node(ordinal)?;
        }
        self.forward();
        self.trace_changes();
        self.check_views()?;
        self.check_cut_off()?;
        self.check_failover()?;
        self.check_deletions()?;
        let is_up = |node: &Node| node.start_ms == u64::MAX || node.is_serving();
        if !(self.remedies.is_empty() && self.nodes.iter().all(is_up)) {
            self.ledger.calm.disturb(self.now_ms);
        }
        Ok(())
    }

    fn forward(&mut self) {
        let count = self.nodes.len();
        for (from, to) in (0..count).flat_map(|from| (0..count).map(move |to| (from, to))) {
            if let Ok([sender, receiver]) = self.nodes.get_disjoint_mut([from, to]) {
                let _span = tracing::error_span!("shard", ordinal = to, from).entered();
                let forwarder = self.forwarders.entry((from, to)).or_default();
                forwarder.acks_early = self.plan.bug == Some(Bug::AckBeforePeerStores);
                forwarder.step(sender, receiver, &self.network, self.now_ms, &mut self.random);
            }
        }
    }

    fn run_node(&mut self, ordinal: u32) -> Result<(), Violation> {
        let (index, now_ms) = (ordinal as usize, self.now_ms);
        let _span = tracing::error_span!("shard", ordinal).entered();
        let is_member = self.registry.lists(ordinal);
        let node = &mut self.nodes[index];
        let result = match &node.shard {
            _ if node.is_paused => return Ok(()),
            // As the operator does, run a pod for every member, so that it can drain.
            None if node.start_ms == u64::MAX && is_member => {
                node.start_ms = now_ms;
                return Ok(());
            }
            None if now_ms < node.start_ms => return Ok(()),
            None => node.start(&self.plan, now_ms, &mut self.random),
            Some(_) => node.finish_write(now_ms).map_err(OpenError::Write),
        };
        if let Err(error) = result {
            return self.fail(ordinal, error);
        }
        self.nodes[index].finish_reads(now_ms);
        let (lower, rest) = self.nodes.split_at_mut(index);
        let (shard, random) = (rest[0].shard.as_mut().expect("started above"), &mut self.random);
        for peer in lower.iter().filter(|peer| peer.shard.is_some()) {
            self.network.dial(shard, (ordinal, peer.ordinal), now_ms, random);
        }
        self.network.receive(shard, ordinal, now_ms);
        let is_reachable = self.network.connects(ordinal, REGISTRY);
        self.calls.serve(&mut self.registry, shard, is_reachable, now_ms, random);
        if shard.deadline() <= now_ms || rest[0].awaits_alarm {
            shard.finish_turn();
        }
        rest[0].awaits_alarm = shard.wait_us().is_some();

        let has_left =
            shard.phase() == Phase::Draining && !is_member && shard.status().waiting_for.is_none();
        while let Some(effect) =
            self.nodes[index].shard.as_mut().and_then(|shard| shard.poll_effect())
        {
            self.perform(ordinal, effect)?;
        }
        // As the operator does, keep it while it may hold a message's second copy.
        let copies = self.plan.config.copies as usize;
        let is_spare =
            self.registry.views().active.as_ref().is_some_and(|it| it.members.len() >= copies);
        if has_left && is_spare && ordinal >= self.registry.target_members() {
            self.kill(ordinal, false, 0);
            self.nodes[index].start_ms = u64::MAX;
            if self.random.bool() {
                let volume = self.new_volume();
                self.shelf.push((u32::MAX, mem::replace(&mut self.nodes[index].volume, volume)));
            }
        }
        Ok(())
    }

    fn perform(&mut self, ordinal: u32, effect: Effect) -> Result<(), Violation> {
        let (node, now_ms, random) =
            (&mut self.nodes[ordinal as usize], self.now_ms, &mut self.random);
        match effect {
            Effect::Write(job) => node.begin_write(job, now_ms, random),
            Effect::Read(job) => node.begin_read(job, now_ms, random),
            Effect::Send { ordinal: to, message } => {
                self.network.send((ordinal, to), message, now_ms, random)
            }
            Effect::DropPeer { ordinal: to } => self.network.close((ordinal, to), now_ms, random),
            Effect::Registry { call, request } => {
                self.calls.call(ordinal, (call, request), now_ms, random)
            }
            Effect::Client { client, event } => self.clients.tell(client, event),
            Effect::CloseClients { .. } => node.sittings += 1,
            Effect::CloseLinks => node.connections += 1,
            Effect::Trace(_) => {}
            Effect::Stopped => {
                let down_ms = random.u64(..3000);
                self.kill(ordinal, false, down_ms);
            }
            Effect::Halt { reason } => {
                return Err(Promise::Progress.broken(format!("shard {ordinal} exits: {reason}")));
            }
        }
        Ok(())
    }

    /// A failed write ends the process. Only a fault may cause one.
    fn fail(&mut self, ordinal: u32, error: OpenError) -> Result<(), Violation> {
        match &error {
            OpenError::Write(error)
                if error.kind() != io::ErrorKind::StorageFull
                    || self.plan.faults.contains(&Fault::FullVolume) => {}
            OpenError::Write(_) => {
                return Err(Promise::Bounds.broken(format!("shard {ordinal} filled its volume")));
            }
            _ => {
                return Err(
                    Promise::Durability.broken(format!("shard {ordinal} cannot start: {error}"))
                );
            }
        }
        self.trace(format_args!("shard {ordinal} ends: {error}"));
        let is_running = self.nodes[ordinal as usize].shard.is_some();
        self.tally.count(if is_running { "crashes in a write" } else { "crashes in recovery" }, 1);
        let (loses_power, down_ms) =
            (mem::take(&mut self.nodes[ordinal as usize].is_doomed), self.random.u64(..2000));
        self.kill(ordinal, loses_power, down_ms);
        Ok(())
    }

    pub(crate) fn kill(&mut self, ordinal: u32, loses_power: bool, down_ms: u64) {
        let node = &mut self.nodes[ordinal as usize];
        node.end();
        if loses_power {
            let losses = node.volume.disk.lose_power(&mut self.random);
            self.tally.count("torn tails", losses.torn);
            self.tally.count("zeroed tails", losses.zeroed);
        }
        if node.start_ms != u64::MAX {
            node.start_ms = self.now_ms + down_ms;
        }
        if self.plan.faults.contains(&Fault::Crash)
            && self.now_ms < self.plan.busy_ms
            && self.random.u8(..4) == 0
        {
            node.volume.disk.set_fuse(Some(self.random.u32(..12)));
        }
        self.network.hang_up(ordinal, loses_power, self.now_ms, &mut self.random);
        self.calls.hang_up(ordinal);
    }

    pub(crate) fn new_volume(&mut self) -> Volume {
        Volume::empty(&self.plan, &mut self.random)
    }

    /// Kills a shard, and shelves its volume for this one.
    pub(crate) fn attach(&mut self, ordinal: u32, volume: Volume, down_ms: u64) {
        self.kill(ordinal, true, down_ms);
        volume.disk.heal();
        self.shelf.push((ordinal, mem::replace(&mut self.nodes[ordinal as usize].volume, volume)));
    }
}
