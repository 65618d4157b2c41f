//! What goes wrong, and when it is put right.

use std::mem;

use topicmesh_engine::Shard;

use crate::{Fault, World, network::REGISTRY, node::Volume};

pub(crate) const MAX_SKEW_MS: u64 = 60_000;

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
        self.afflict(fault, ordinal, lasts_ms);
    }

    fn afflict(&mut self, fault: Fault, ordinal: u32, lasts_ms: u64) {
        let remedy = self.inflict(fault, ordinal, lasts_ms);
        self.remedies.extend(remedy.map(|remedy| (self.now_ms + lasts_ms, remedy)));
    }

    fn inflict(&mut self, fault: Fault, ordinal: u32, lasts_ms: u64) -> Option<Remedy> {
        let (random, node) = (&mut self.random, &mut self.nodes[ordinal as usize]);
        match fault {
            Fault::Crash | Fault::PowerLoss if random.bool() => {
                node.volume.disk.set_fuse(Some(random.u32(..12)));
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
            Fault::TwoAtOnce => self.strike_two(ordinal, lasts_ms),
            Fault::FailedSync => node.volume.disk.fail_next_sync(),
            Fault::FullVolume => {
                node.volume.disk.crowd(Some(random.u64(..self.plan.config.storage_bytes / 5)));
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
            Fault::Split => return Some(Remedy::Mend(self.split(ordinal))),
            Fault::Pause => {
                node.is_paused = true;
                return Some(Remedy::Resume(ordinal));
            }
            Fault::ClockSkew => {
                let skew_ms = random.i64(-(MAX_SKEW_MS as i64)..MAX_SKEW_MS as i64);
                let jump_ms = mem::replace(&mut node.skew_ms, skew_ms).abs_diff(skew_ms);
                self.ledger.clock_error_ms += jump_ms;
            }
            Fault::ForwarderDown => {
                node.has_forwarder = false;
                return Some(Remedy::StartForwarder(ordinal));
            }
            Fault::RegistryDown => {
                self.registry.is_down = true;
                return Some(Remedy::StartRegistry);
            }
            Fault::RegistryWiped => self.registry.wipe(random.u64(..)),
            Fault::Restart => node.awake().map_or((), Shard::stop),
            Fault::Scale => self.scale(),
            Fault::BitFlip => node.volume.disk.flip_bit(random),
            Fault::LostVolume | Fault::OldVolume => {
                self.swap_volume(ordinal, fault == Fault::OldVolume, lasts_ms)
            }
        }
        None
    }

    fn strike_two(&mut self, ordinal: u32, lasts_ms: u64) {
        let shards = self.registry.target_members();
        let other = (ordinal + self.random.u32(1..shards.max(2))) % shards;
        for (ordinal, lasts_ms) in [(ordinal, lasts_ms), (other, self.random.u64(..=lasts_ms * 2))]
        {
            let fault = [Fault::Crash, Fault::PowerLoss, Fault::Pause][self.random.usize(..3)];
            self.trace(format_args!("that is {fault:?} on shard {ordinal}, for {lasts_ms} ms"));
            match fault {
                Fault::Pause => self.afflict(fault, ordinal, lasts_ms),
                _ => self.kill(ordinal, fault == Fault::PowerLoss, lasts_ms),
            }
        }
    }

    /// Parts about half of the shards, with this one, from the rest. Gives the cuts.
    fn split(&mut self, ordinal: u32) -> Vec<(u32, u32)> {
        let (group, mut rest): (Vec<_>, Vec<_>) =
            (0..self.nodes.len() as u32).partition(|&it| it == ordinal || self.random.u8(..3) == 0);
        rest.extend(self.random.bool().then_some(REGISTRY));
        self.trace(format_args!("that is {group:?} against {rest:?}"));
        let pairs = group.iter().flat_map(|&one| rest.iter().map(move |&other| (one, other)));
        let cuts: Vec<_> = pairs.flat_map(|(one, other)| [(one, other), (other, one)]).collect();
        self.network.cuts.extend(&cuts);
        cuts
    }

    /// As the operator does, it adds a shard or drains the last, one step at a time.
    fn scale(&mut self) {
        let shards = self.registry.target_members();
        let fewest = self.plan.config.copies;
        let wanted = if self.random.bool() { shards + 1 } else { shards - 1 };
        let is_settled = self.nodes[shards as usize..].iter().all(|node| node.start_ms == u64::MAX);
        if (fewest..=self.nodes.len() as u32).contains(&wanted) && (is_settled || wanted > shards) {
            self.trace(format_args!("scaling to {wanted}"));
            self.registry.set_target_members(wanted);
            let last = &mut self.nodes[wanted as usize - 1];
            last.start_ms = if last.start_ms == u64::MAX { self.now_ms } else { last.start_ms };
        }
    }

    fn swap_volume(&mut self, ordinal: u32, wants_old: bool, down_ms: u64) {
        let spare =
            self.shelf.iter().position(|(owner, _)| *owner == ordinal).filter(|_| wants_old);
        if wants_old && spare.is_none() {
            let backup = self.nodes[ordinal as usize].volume.disk.backup(&mut self.random);
            return self.shelf.push((ordinal, Volume::claim(backup, &mut self.random)));
        }
        self.tally.count("old volumes attached", spare.is_some().into());
        let volume = match spare {
            Some(index) => self.shelf.remove(index).1,
            None => self.new_volume(),
        };
        self.attach(ordinal, volume, down_ms);
    }

    pub(crate) fn apply(&mut self, remedy: Remedy) {
        match remedy {
            Remedy::Mend(cuts) => self.network.cuts.retain(|cut| !cuts.contains(cut)),
            Remedy::Resume(ordinal) => self.nodes[ordinal as usize].is_paused = false,
            Remedy::StartForwarder(ordinal) => self.nodes[ordinal as usize].has_forwarder = true,
            Remedy::StartRegistry => self.registry.is_down = false,
            Remedy::ClearVolume(ordinal) => self.nodes[ordinal as usize].volume.disk.crowd(None),
        }
    }

    pub(crate) fn heal(&mut self) {
        self.trace(format_args!("all is healed"));
        mem::take(&mut self.remedies).into_iter().for_each(|(_, remedy)| self.apply(remedy));
        for node in &mut self.nodes {
            node.volume.disk.heal();
            if node.start_ms != u64::MAX {
                node.start_ms = node.start_ms.min(self.now_ms);
            }
        }
    }
}
