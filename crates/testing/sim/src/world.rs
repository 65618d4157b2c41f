//! The machines, the clients and the clock, and the three acts of a run.

use std::{collections::BTreeMap, fmt, io, mem, sync::Arc};

use fastrand::Rng;
use topicmesh_engine::{Effect, OpenError, Phase};

use crate::{
    Bug, FakeDisk, Fault, Plan, Promise, Violation,
    checks::Ledger,
    clients::Clients,
    faults::Remedy,
    forwarder::Forwarder,
    network::{Network, REGISTRY},
    node::{Node, new_disk},
    registry::Registry,
};

/// After healing, for every shard to serve and every message to arrive.
const RECOVERY_MS: u64 = 45_000;
/// How long a settled address must write nothing.
const QUIET_MS: u64 = 6000;

pub struct World {
    pub(crate) plan: Plan,
    pub(crate) random: Rng,
    pub(crate) now_ms: u64,
    pub(crate) nodes: Vec<Node>,
    pub(crate) network: Network,
    pub(crate) registry: Registry,
    pub(crate) remedies: Vec<(u64, Remedy)>,
    /// The shards whose volumes may be destroyed.
    pub(crate) victims: Vec<u32>,
    /// Volumes and backups that are not attached.
    pub(crate) shelf: Vec<(u32, Arc<FakeDisk>)>,
    pub(crate) ledger: Ledger,
    pub(crate) clients: Clients,
    pub(crate) tally: Tally,
    forwarders: BTreeMap<(usize, usize), Forwarder>,
    traced: Vec<String>,
}

/// What happened in one run or many, to show that they reached what they are meant to test.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub faults: BTreeMap<Fault, u64>,
    pub events: BTreeMap<&'static str, u64>,
}

impl Tally {
    pub(crate) fn count(&mut self, event: &'static str, count: u64) {
        *self.events.entry(event).or_default() += count;
    }

    pub(crate) fn add(&mut self, other: &Self) {
        other
            .faults
            .iter()
            .for_each(|(&fault, count)| *self.faults.entry(fault).or_default() += count);
        other.events.iter().for_each(|(event, &count)| self.count(event, count));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "faults: {:?}\nevents: {:?}", self.faults, self.events)
    }
}

impl World {
    pub fn new(plan: Plan) -> Self {
        let mut random = Rng::with_seed(!plan.seed);
        let machines = plan.shards + u32::from(plan.faults.contains(&Fault::Scale));
        let start_ms = |ordinal, random: &mut Rng| {
            if ordinal < plan.shards { random.u64(..2) * random.u64(..2000) } else { u64::MAX }
        };
        let nodes = (0..machines)
            .map(|ordinal| Node::new(ordinal, &plan, start_ms(ordinal, &mut random)))
            .collect();
        let mut registry = Registry::default();
        registry.set_target_members(plan.shards, 0, &mut random);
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
            ledger: Ledger::new(&plan),
            clients: Clients::new(&plan, &mut random),
            tally: Tally::default(),
            forwarders: BTreeMap::new(),
            traced: vec![String::new(); machines as usize],
            random,
            plan,
        }
    }

    /// The first shard's disk, with a snapshot from the thick of the run.
    pub fn busy_disk(mut self) -> Arc<FakeDisk> {
        self.keep_busy().expect("the plan keeps every promise");
        self.kill(0, false, 0);
        self.nodes[0].start(&self.plan, self.now_ms, &mut self.random).expect("the disk is sound");
        self.nodes[0].disk.clone()
    }

    fn keep_busy(&mut self) -> Result<(), Violation> {
        self.trace(format_args!("{:?}, victims {:?}", self.plan, self.victims));
        let gap_ms = [1000, 2500, 6000][self.random.usize(..3)];
        let mut fault_ms = self.plan.calm_ms;
        while self.now_ms < self.plan.busy_ms {
            if self.now_ms >= fault_ms
                && let Some(&fault) = self.random.choice(&self.plan.faults)
            {
                self.strike(fault);
                self.ledger.has_faulted = true;
                self.ledger.disturb(self.now_ms);
                fault_ms = self.now_ms + self.random.u64(..gap_ms);
            }
            self.step(20)?;
        }
        Ok(())
    }

    pub fn run(mut self) -> Result<Tally, Violation> {
        self.keep_busy()?;
        self.heal();
        self.clients.wind_down();
        let mut recovery = self.await_condition(RECOVERY_MS, Self::check_recovered);
        if recovery.is_err() && self.is_out_of_disk() {
            recovery = self.recover_on_larger_volumes();
        }
        for shard in self.nodes.iter().filter_map(|node| node.shard.as_ref()) {
            self.trace(format_args!(
                "shard {} ends with {:?}",
                shard.config().ordinal,
                shard.queues(None, usize::MAX)
            ));
        }
        recovery?;
        let (mut writes, mut since_ms) = (0, self.now_ms);
        self.await_condition(RECOVERY_MS, |world| {
            // A record that a timer has just written has not reached a disk yet.
            let records =
                world.nodes.iter().filter_map(|node| Some(node.shard.as_ref()?.issued().0));
            let total = world.nodes.iter().map(|node| node.disk.writes()).chain(records).sum();
            if mem::replace(&mut writes, total) != total {
                since_ms = world.now_ms;
            }
            Promise::Progress.unless(since_ms + QUIET_MS <= world.now_ms, || {
                "the address goes on writing".into()
            })
        })?;
        self.check_recovered()?;
        self.check_settled()?;
        Ok(self.finish_tally())
    }

    /// This is for a backlog that does not fit, and must not excuse a shard that fails to collect.
    fn recover_on_larger_volumes(&mut self) -> Result<(), Violation> {
        let (storage_bytes, before) = (self.plan.config.storage_bytes, self.ledger.deliveries());
        self.grow_volumes();
        let mut recovery = self.await_condition(RECOVERY_MS, Self::check_recovered);
        // Each queue that was created twice copies its backlog when the two are merged.
        if recovery.is_err() && self.is_out_of_disk() && self.ledger.has_namesakes {
            self.grow_volumes();
            recovery = self.await_condition(RECOVERY_MS, Self::check_recovered);
        }
        recovery?;
        let released = self.ledger.deliveries() - before;
        let released_bytes = released * (self.plan.max_body_bytes as u64 / 2 + 100);
        Promise::Bounds.unless(released_bytes > storage_bytes / 8, || {
            format!("the disks stayed full, with only {released} messages to deliver")
        })
    }

    fn await_condition(
        &mut self,
        limit_ms: u64,
        mut check: impl FnMut(&mut Self) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        let until_ms = self.now_ms + limit_ms;
        loop {
            (0..10).try_for_each(|_| self.step(60))?;
            match check(self) {
                Err(_) if self.now_ms < until_ms => {}
                result => return result,
            }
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
        self.check_homes();
        self.clients.step(&mut self.nodes, &mut self.ledger, self.now_ms, &mut self.random)?;
        self.check_confirms()?;
        for ordinal in 0..self.nodes.len() as u32 {
            self.run_node(ordinal)?;
        }
        self.forward();
        self.check_deletions()?;
        let is_up = |node: &Node| {
            node.start_ms == u64::MAX
                || node.shard.as_ref().is_some_and(|shard| shard.phase() == Phase::Serving)
        };
        if !(self.remedies.is_empty() && self.nodes.iter().all(is_up)) {
            self.ledger.disturb(self.now_ms);
        }
        self.trace_nodes();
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
        let is_member =
            self.registry.members.members.iter().any(|member| member.ordinal == ordinal);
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
        let (lower, rest) = self.nodes.split_at_mut(index);
        let (shard, random) = (rest[0].shard.as_mut().expect("started above"), &mut self.random);
        for peer in lower.iter().filter(|peer| peer.shard.is_some()) {
            self.network.dial(shard, (ordinal, peer.ordinal), now_ms, random);
        }
        self.network.receive(shard, ordinal, now_ms);
        self.registry.serve(
            shard,
            ordinal,
            self.network.connects(ordinal, REGISTRY),
            now_ms,
            random,
        );
        if shard.deadline() <= now_ms {
            shard.finish_turn();
        }

        let has_left =
            shard.phase() == Phase::Draining && !is_member && shard.status().waiting_for.is_none();
        while let Some(effect) =
            self.nodes[index].shard.as_mut().and_then(|shard| shard.poll_effect())
        {
            self.perform(ordinal, effect);
        }
        if has_left && ordinal >= self.registry.target_members() {
            self.kill(ordinal, false, 0);
            let node = &mut self.nodes[index];
            node.start_ms = u64::MAX;
            if self.random.bool() {
                self.shelf.push((u32::MAX, mem::replace(&mut node.disk, new_disk(&self.plan))));
            }
        }
        Ok(())
    }

    fn perform(&mut self, ordinal: u32, effect: Effect) {
        let (node, now_ms, random) =
            (&mut self.nodes[ordinal as usize], self.now_ms, &mut self.random);
        match effect {
            Effect::Write(job) => node.begin_write(job, now_ms, random),
            Effect::Send { ordinal: to, message } => {
                self.network.send((ordinal, to), message, now_ms, random)
            }
            Effect::DropPeer { ordinal: to } => self.network.close((ordinal, to), now_ms, random),
            Effect::Registry { call, request } => {
                self.registry.call(ordinal, call, request, now_ms, random)
            }
            Effect::Client { client, event } => self.clients.tell(client, event),
            Effect::CloseClients { .. } => node.sittings += 1,
            Effect::CloseLinks => node.connections += 1,
            Effect::Stopped => {
                let down_ms = random.u64(..3000);
                self.kill(ordinal, false, down_ms);
            }
        }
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
            let losses = node.disk.lose_power(&mut self.random);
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
            node.disk.set_fuse(Some(self.random.u32(..12)));
        }
        self.network.hang_up(ordinal, loses_power, self.now_ms, &mut self.random);
        self.registry.hang_up(ordinal);
    }

    fn finish_tally(mut self) -> Tally {
        self.tally.add(&self.ledger.tally);
        self.tally.count("runs", 1);
        for node in &mut self.nodes {
            node.end();
            for counters in &node.counters {
                let events = [
                    ("takeovers", counters.takeovers),
                    ("evictions", counters.evictions),
                    ("rebuilds", counters.rebuilds),
                    ("damage found", counters.damaged),
                    ("dead letters", counters.dead_lettered),
                ];
                events.into_iter().for_each(|(event, count)| self.tally.count(event, count));
            }
        }
        self.tally
    }

    pub(crate) fn trace(&self, what: fmt::Arguments<'_>) {
        if self.plan.is_traced {
            println!("{:>6} {what}", self.now_ms);
        }
    }

    fn trace_nodes(&mut self) {
        for index in (0..self.nodes.len()).filter(|_| self.plan.is_traced) {
            let state = self.nodes[index].shard.as_mut().map_or("down".into(), |shard| {
                let (status, queues) = (shard.status(), shard.queues(None, usize::MAX));
                let homes = queues.iter().map(|queue| {
                    format!("{}@{}/{}", queue.declaration.name, queue.home, queue.epoch)
                });
                let members: Vec<_> =
                    status.peers.iter().map(|peer| (peer.ordinal, peer.in_sync)).collect();
                let (homes, waiting_for) =
                    (homes.collect::<Vec<_>>().join(" "), status.waiting_for.unwrap_or_default());
                let (missing, lost) = (status.missing_records > 0, status.counters.lost_records);
                format!(
                    "{:?} {waiting_for} {members:?} {:?} missing {missing} lost {lost}: {homes}",
                    status.phase, status.blocked
                )
            });
            if mem::replace(&mut self.traced[index], state.clone()) != state {
                self.trace(format_args!("  shard {index}: {state}"));
            }
        }
    }
}
