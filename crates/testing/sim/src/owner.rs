//! Once all is healed, the address's owner does what its shards ask for, and nothing else.

use topicmesh_engine::{Blocked, Shard};

use crate::{Fault, Promise, Violation, World};

/// Long enough for shards that have just come back to be heard, so that a halt is not old news.
const PATIENCE_MS: u64 = 5000;

#[derive(Default)]
pub(crate) struct Owner {
    /// Since when some shard has asked for help.
    asked_ms: Option<u64>,
}

impl World {
    pub(crate) fn attend(&mut self) -> Result<(), Violation> {
        let shards = || self.nodes.iter().filter_map(|node| node.shard.as_ref());
        let ordinal = |shard: &Shard| shard.config().ordinal;
        let foreign: Vec<_> = shards().filter(|it| it.status().is_foreign).map(ordinal).collect();
        let halted: Vec<_> =
            shards().filter_map(|it| Some((ordinal(it), it.recovery()?))).collect();
        if foreign.is_empty() && halted.is_empty() {
            self.owner.asked_ms = None;
            return Ok(());
        } else if self.now_ms < *self.owner.asked_ms.get_or_insert(self.now_ms) + PATIENCE_MS {
            return Ok(());
        }
        self.owner.asked_ms = None;
        let is_loss = |&fault: &Fault| fault.is_destructive() || fault == Fault::RegistryWiped;
        Promise::Progress.unless(self.tally.faults.keys().any(is_loss), || {
            format!("nothing was lost, yet {foreign:?} are foreign and these halted: {halted:?}")
        })?;
        if let Some((ordinal, plan)) = self.random.choice(halted) {
            self.trace(format_args!("the owner agrees to shard {ordinal}'s {plan:?}"));
            return self.recover(ordinal, plan.name());
        }
        for ordinal in foreign {
            self.trace(format_args!("the owner replaces the foreign volume of shard {ordinal}"));
            let volume = self.new_volume();
            self.attach(ordinal, volume, 0);
        }
        Ok(())
    }

    /// By the command or by the annotation.
    fn recover(&mut self, ordinal: u32, plan: String) -> Result<(), Violation> {
        self.tally.count("recoveries", 1);
        self.ledger.views.allow_recovery();
        if self.random.bool() {
            self.registry.annotate_recover(plan);
            return Ok(());
        }
        let shard = self.nodes[ordinal as usize].shard.as_mut().expect("it has just answered");
        shard.recover(&plan).map_err(|refusal| {
            Promise::Progress.broken(format!("shard {ordinal} refuses its own plan: {refusal}"))
        })
    }

    pub(crate) fn is_out_of_disk(&self) -> bool {
        let is_full = |shard: &Shard| matches!(shard.blocked(), Some(Blocked::Disk { .. }));
        self.nodes.iter().filter_map(|node| node.shard.as_ref()).any(is_full)
    }
}
