//! When all was well for long enough that a checkpoint must have reached every shard.

/// An ack is in a replicated checkpoint this much later, if nothing has gone wrong meanwhile.
const CHECKPOINTED_MS: u64 = 1500;
/// How long the address may take to get over a fault.
const SHAKEN_MS: u64 = 6000;
/// And to get over its first start, when there is nothing to recover.
const STARTLED_MS: u64 = 1000;

#[derive(Default)]
pub(crate) struct Calm {
    has_faulted: bool,
    /// The times at which something was wrong, as ranges.
    disturbances: Vec<(u64, u64)>,
}

impl Calm {
    pub fn strike(&mut self, now_ms: u64) {
        self.has_faulted = true;
        self.disturb(now_ms);
    }

    pub fn disturb(&mut self, now_ms: u64) {
        let until_ms = now_ms + if self.has_faulted { SHAKEN_MS } else { STARTLED_MS };
        match self.disturbances.last_mut() {
            Some((_, end_ms)) if now_ms <= *end_ms => *end_ms = until_ms,
            _ => self.disturbances.push((now_ms, until_ms)),
        }
    }

    /// Whether what a home learnt at this time is in a checkpoint that no fault can take back.
    pub fn has_kept(&self, at_ms: u64) -> bool {
        let spares =
            |&(from_ms, until_ms): &_| until_ms < at_ms || at_ms + CHECKPOINTED_MS < from_ms;
        self.disturbances.iter().all(spares)
    }

    /// How many faults came after a time in which something was kept.
    pub fn interruptions(&self) -> u64 {
        let pairs = self.disturbances.windows(2);
        pairs.filter(|pair| pair[0].1 + CHECKPOINTED_MS < pair[1].0).count() as u64
    }
}
