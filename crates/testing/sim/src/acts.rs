//! The three acts of a random run: faults, recovery and quiet.

use std::{mem, sync::Arc};

use topicmesh_engine::VhostId;

use crate::{FakeDisk, Fault, Promise, Tally, Violation, World, faults::MAX_SKEW_MS};

/// After healing, for every shard to serve and every message to arrive.
const RECOVERY_MS: u64 = 45_000;
/// How long a settled address must write nothing.
const QUIET_MS: u64 = 6000;

impl World {
    pub fn run(mut self) -> Result<Tally, Violation> {
        self.keep_busy()?;
        self.heal();
        self.clients.wind_down();
        let recovery = self.await_condition(|world| {
            world.attend()?;
            Ok(world.check_recovered())
        });
        for shard in self.nodes.iter().filter_map(|node| node.shard.as_ref()) {
            let (ordinal, queues) =
                (shard.config().ordinal, shard.queues(VhostId::ROOT, None, usize::MAX));
            self.trace(format_args!("shard {ordinal} ends with {queues:?}"));
        }
        recovery?;
        self.check_at_rest()?;
        Ok(self.finish_tally())
    }

    /// The first shard's disk, with a snapshot from the thick of the run.
    pub fn busy_disk(mut self) -> Arc<FakeDisk> {
        self.keep_busy().expect("the plan keeps every promise");
        self.kill(0, false, 0);
        self.nodes[0].start(&self.plan, self.now_ms, &mut self.random).expect("the disk is sound");
        self.nodes[0].volume.disk.clone()
    }

    fn keep_busy(&mut self) -> Result<(), Violation> {
        self.trace(format_args!("{:?}, victims {:?}", self.plan, self.victims));
        let gap_ms = [1000, 1000, 2500, 2500, 6000, 12_000][self.random.usize(..6)];
        let mut fault_ms = self.plan.calm_ms;
        while self.now_ms < self.plan.busy_ms {
            if self.now_ms >= fault_ms
                && let Some(&fault) = self.random.choice(&self.plan.faults)
            {
                self.strike(fault);
                self.ledger.strike(fault, self.now_ms);
                fault_ms = self.now_ms + self.random.u64(..gap_ms);
            }
            self.step(20)?;
        }
        Ok(())
    }

    fn check_at_rest(&mut self) -> Result<(), Violation> {
        // The check's own reads may be the first to meet a flipped bit, which then has to be mended.
        for _ in 0..self.tally.faults.get(&Fault::BitFlip).copied().unwrap_or(0) {
            self.await_quiet()?;
            let before = self.damage_found();
            let result = self.check_recovered();
            if self.damage_found() == before {
                return result.and_then(|()| self.check_settled());
            }
        }
        self.await_quiet()?;
        self.check_recovered()?;
        self.check_settled()
    }

    fn damage_found(&self) -> u64 {
        let shards = self.nodes.iter().filter_map(|node| node.shard.as_ref());
        shards.map(|shard| shard.status().counters.damaged).sum()
    }

    fn await_quiet(&mut self) -> Result<(), Violation> {
        let (mut writes, mut since_ms) = (0, self.now_ms);
        self.await_condition(|world| {
            // A record that a timer has just written has not reached a disk yet.
            let records =
                world.nodes.iter().filter_map(|node| Some(node.shard.as_ref()?.issued().0));
            let disks = world.nodes.iter().map(|node| node.volume.disk.writes());
            let service = [world.registry.view_writes(), world.registry.mirror_writes()];
            let total = records.chain(disks).chain(service).sum();
            if mem::replace(&mut writes, total) != total {
                since_ms = world.now_ms;
            }
            let is_quiet = since_ms + QUIET_MS <= world.now_ms;
            Ok(Promise::Progress.unless(is_quiet, || "the address goes on writing".into()))
        })
    }

    /// The outer error of `check` ends the run at once, and the inner one only if it lasts.
    fn await_condition(
        &mut self,
        mut check: impl FnMut(&mut Self) -> Result<Result<(), Violation>, Violation>,
    ) -> Result<(), Violation> {
        // A TTL goes by the wall clock, so one that is set back keeps messages for that much longer.
        let set_back_ms =
            if self.plan.faults.contains(&Fault::ClockSkew) { 2 * MAX_SKEW_MS } else { 0 };
        let until_ms = self.now_ms + RECOVERY_MS + set_back_ms;
        loop {
            (0..10).try_for_each(|_| self.step(60))?;
            match check(self)? {
                Err(_) if self.now_ms < until_ms => {}
                result => return result,
            }
        }
    }

    fn finish_tally(mut self) -> Tally {
        self.tally.add(&self.ledger.tally);
        self.tally.count("runs", 1);
        self.tally.count("faults after a calm", self.ledger.calm.interruptions());
        for node in &mut self.nodes {
            node.end();
            node.counters.iter().for_each(|counters| self.tally.count_process(counters));
        }
        self.tally
    }
}
