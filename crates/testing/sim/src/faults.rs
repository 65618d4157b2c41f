//! What goes wrong, and when it is put right.

use std::{mem, sync::Arc};

use topicmesh_engine::{Blocked, Shard};

use crate::{Fault, World, network::REGISTRY, node::new_disk};

/// The end of a fault that lasts.
pub(crate) enum Remedy {
    Mend(Vec<(u32, u32)>),
    Resume(u32),
    StartForwarder(u32),
    StartRegistry,
    ClearVolume(u32),
}

impl World {
    pub(crate) fn strike(&mut self, fault: Fault) {
        let ordinal = match fault.is_destructive() {
            true => self.victims[self.random.usize(..self.victims.len())],
            false => self.random.u32(..self.registry.target_members()),
        };
        let lasts_ms = [self.random.u64(..500), self.random.u64(..4000), self.random.u64(..12_000)]
            [self.random.usize(..3)];
        self.trace(format_args!("{fault:?} on shard {ordinal}, for {lasts_ms} ms"));
        *self.tally.faults.entry(fault).or_default() += 1;
        let remedy = self.inflict(fault, ordinal, lasts_ms);
        self.remedies.extend(remedy.map(|remedy| (self.now_ms + lasts_ms, remedy)));
    }

    fn inflict(&mut self, fault: Fault, ordinal: u32, lasts_ms: u64) -> Option<Remedy> {
        let (random, node) = (&mut self.random, &mut self.nodes[ordinal as usize]);
        match fault {
            Fault::Crash | Fault::PowerLoss if random.bool() => {
                node.disk.set_fuse(Some(random.u32(..12)));
                node.is_doomed = fault == Fault::PowerLoss;
            }
            Fault::Crash | Fault::PowerLoss => {
                self.kill(ordinal, fault == Fault::PowerLoss, lasts_ms)
            }
            Fault::PowerLossEverywhere => {
                for ordinal in 0..self.nodes.len() as u32 {
                    let down_ms = self.random.u64(..=lasts_ms);
                    self.kill(ordinal, true, down_ms);
                }
            }
            Fault::FailedSync => node.disk.fail_next_sync(),
            Fault::FullVolume => {
                node.disk.crowd(Some(random.u64(..self.plan.config.storage_bytes / 5)));
                return Some(Remedy::ClearVolume(ordinal));
            }
            Fault::Partition | Fault::OneWayPartition => {
                let others = (0..self.nodes.len() as u32)
                    .chain([REGISTRY])
                    .filter(|&other| other != ordinal);
                let (share, inward) = (random.f32() + 0.4, random.bool());
                let cut = |other| match fault {
                    Fault::Partition => vec![(ordinal, other), (other, ordinal)],
                    _ => vec![if inward { (other, ordinal) } else { (ordinal, other) }],
                };
                let cuts: Vec<_> = others.filter(|_| random.f32() < share).flat_map(cut).collect();
                self.network.cuts.extend(&cuts);
                return Some(Remedy::Mend(cuts));
            }
            Fault::Pause => {
                node.is_paused = true;
                return Some(Remedy::Resume(ordinal));
            }
            Fault::ClockSkew => node.skew_ms = random.i64(-60_000..60_000),
            Fault::ForwarderDown => {
                node.has_forwarder = false;
                return Some(Remedy::StartForwarder(ordinal));
            }
            Fault::RegistryDown => {
                self.registry.is_down = true;
                return Some(Remedy::StartRegistry);
            }
            Fault::RegistryWiped => self.registry.wipe(self.now_ms, random),
            Fault::Restart => node.awake().map_or((), Shard::stop),
            Fault::Scale => self.scale(),
            Fault::BitFlip => node.disk.flip_bit(random),
            Fault::LostVolume | Fault::OldVolume => {
                self.swap_volume(ordinal, fault == Fault::OldVolume, lasts_ms)
            }
        }
        None
    }

    /// As the operator does, it adds a shard or drains the last, one step at a time.
    fn scale(&mut self) {
        let shards = self.registry.target_members();
        let fewest = self.plan.config.copies.max(self.victims.len() as u32 + 1);
        let wanted = if self.random.bool() { shards + 1 } else { shards - 1 };
        let is_settled = self.nodes[shards as usize..].iter().all(|node| node.start_ms == u64::MAX);
        if (fewest..=self.nodes.len() as u32).contains(&wanted) && (is_settled || wanted > shards) {
            self.trace(format_args!("scaling to {wanted}"));
            self.registry.set_target_members(wanted, self.now_ms, &mut self.random);
            let last = &mut self.nodes[wanted as usize - 1];
            last.start_ms = if last.start_ms == u64::MAX { self.now_ms } else { last.start_ms };
        }
    }

    fn swap_volume(&mut self, ordinal: u32, wants_old: bool, down_ms: u64) {
        let spare =
            self.shelf.iter().position(|(owner, _)| *owner == ordinal).filter(|_| wants_old);
        if wants_old && spare.is_none() {
            let backup = self.nodes[ordinal as usize].disk.backup(&mut self.random);
            return self.shelf.push((ordinal, Arc::new(backup)));
        }
        self.tally.count("old volumes attached", spare.is_some().into());
        self.ledger.has_old_volume |= spare.is_some();
        self.kill(ordinal, true, down_ms);
        let disk = spare.map_or_else(|| new_disk(&self.plan), |index| self.shelf.remove(index).1);
        disk.heal();
        self.shelf.push((ordinal, mem::replace(&mut self.nodes[ordinal as usize].disk, disk)));
    }

    pub(crate) fn apply(&mut self, remedy: Remedy) {
        match remedy {
            Remedy::Mend(cuts) => self.network.cuts.retain(|cut| !cuts.contains(cut)),
            Remedy::Resume(ordinal) => self.nodes[ordinal as usize].is_paused = false,
            Remedy::StartForwarder(ordinal) => self.nodes[ordinal as usize].has_forwarder = true,
            Remedy::StartRegistry => self.registry.is_down = false,
            Remedy::ClearVolume(ordinal) => self.nodes[ordinal as usize].disk.crowd(None),
        }
    }

    /// What shards accepted while they were apart need not fit on one disk when they meet again.
    pub(crate) fn is_out_of_disk(&self) -> bool {
        let is_full = |shard: &Shard| matches!(shard.blocked(), Some(Blocked::Disk { .. }));
        !self.plan.is_gentle()
            && self.nodes.len() > 1
            && self.nodes.iter().filter_map(|node| node.shard.as_ref()).any(is_full)
    }

    /// The remedy that the blocked publishers are told of.
    pub(crate) fn grow_volumes(&mut self) {
        self.trace(format_args!("the volumes are grown"));
        self.tally.count("runs that needed larger volumes", 1);
        // Checkpoints could not reach shards that had no room for them.
        self.ledger.prolong_disturbance(self.now_ms);
        self.plan.config.storage_bytes *= 4;
        for ordinal in 0..self.nodes.len() {
            self.nodes[ordinal].disk.grow(4);
            self.kill(ordinal as u32, false, 0);
        }
        self.ledger.disturb(self.now_ms);
    }

    pub(crate) fn heal(&mut self) {
        self.trace(format_args!("all is healed"));
        mem::take(&mut self.remedies).into_iter().for_each(|(_, remedy)| self.apply(remedy));
        for node in &mut self.nodes {
            node.disk.heal();
            if node.start_ms != u64::MAX {
                node.start_ms = node.start_ms.min(self.now_ms);
            }
        }
    }
}
