//! What kind of run a seed stands for.

use fastrand::Rng;
use topicmesh_engine::{Backoff, Config, LastValueConfig, WhenFull};

pub(crate) const ADDRESS: &str = "prices";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// At any step of a write, or of recovery.
    Crash,
    /// Unsynced writes are dropped, torn or zeroed.
    PowerLoss,
    PowerLossEverywhere,
    FailedSync,
    /// Something else fills the volume.
    FullVolume,
    Partition,
    OneWayPartition,
    Pause,
    ClockSkew,
    ForwarderDown,
    RegistryDown,
    /// The subscription service comes back empty.
    RegistryWiped,
    Restart,
    Scale,
    BitFlip,
    LostVolume,
    /// A backup is restored, or a volume that was replaced is attached again.
    OldVolume,
}

/// A mistake that the checkers must catch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A sync returns before its last batch is on disk.
    ConfirmBeforeFsync,
    AckBeforePeerStores,
    /// A segment is deleted along with each that the log lets go.
    CollectTooEarly,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub shards: u32,
    pub config: Config,
    /// Each run has only some kinds, since a few kinds often reach further than all at once.
    pub faults: Vec<Fault>,
    /// Until the first fault, and until the last is healed.
    pub calm_ms: u64,
    pub busy_ms: u64,
    /// The chance that a publisher publishes in a step.
    pub pace: f32,
    pub max_body_bytes: usize,
    pub bug: Option<Bug>,
    pub is_traced: bool,
}

impl Fault {
    pub const ALL: [Self; 17] = [
        Self::Crash,
        Self::PowerLoss,
        Self::PowerLossEverywhere,
        Self::FailedSync,
        Self::FullVolume,
        Self::Partition,
        Self::OneWayPartition,
        Self::Pause,
        Self::ClockSkew,
        Self::ForwarderDown,
        Self::RegistryDown,
        Self::RegistryWiped,
        Self::Restart,
        Self::Scale,
        Self::BitFlip,
        Self::LostVolume,
        Self::OldVolume,
    ];

    /// It destroys what was fsynced, so it may strike only `copies - 1` shards.
    pub(crate) fn is_destructive(self) -> bool {
        matches!(self, Self::BitFlip | Self::LostVolume | Self::OldVolume)
    }
}

impl Plan {
    pub fn from_seed(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let shapes =
            [(1, 1), (2, 1), (2, 2), (3, 1), (3, 2), (3, 2), (3, 2), (3, 2), (3, 3), (4, 2)];
        let (shards, copies) = shapes[random.usize(..shapes.len())];
        let storage_bytes = [512 << 10, 1 << 20, 2 << 20][random.usize(..3)];
        let mut config = Config {
            copies,
            storage_bytes,
            memory_bytes: [48 << 10, 256 << 10][random.usize(..2)],
            max_lag_bytes: storage_bytes / [4, 16][random.usize(..2)],
            last_value: (random.u8(..3) == 0).then(LastValueConfig::default),
            ..Config::new(ADDRESS)
        };
        // The checks account for every rejected message, so none may give way to a full disk.
        config.dead_letters.when_full = WhenFull::BlockPublishers;
        config.dead_letters.backoff = Backoff {
            free_returns: if random.u8(..4) == 0 { 0 } else { 3 },
            initial_ms: 20,
            max_ms: 200,
        };
        let share = [0.1, 0.25, 0.6][random.usize(..3)];
        let faults: Vec<_> = match random.u8(..20) {
            0 | 1 => Vec::new(),
            2 => vec![Fault::RegistryDown],
            _ => Fault::ALL
                .into_iter()
                .filter(|fault| random.f32() < share && (copies > 1 || !fault.is_destructive()))
                .collect(),
        };
        if faults.iter().all(|&fault| fault == Fault::RegistryDown) {
            // At this scale, what is merely on its way would get a healthy shard evicted.
            config.max_lag_bytes = storage_bytes;
        }
        if !faults.contains(&Fault::ClockSkew) {
            // Or no run would last until a removed key is forgotten.
            config.skew_allowance_ms = 0;
        }
        if faults.contains(&Fault::RegistryWiped) {
            // An empty shard may found the address anew. Were both halves to collect, they could not rejoin.
            config.max_lag_bytes = u64::MAX;
        }
        // Only an ack from a calm time is sure to be in a checkpoint, and a start is not calm.
        let calm_ms = if random.u8(..4) == 0 { random.u64(6000..9000) } else { random.u64(..4000) };
        Self {
            seed,
            shards,
            config,
            faults,
            calm_ms,
            busy_ms: calm_ms + random.u64(4000..18_000),
            pace: [0.03, 0.08, 0.2][random.usize(..3)],
            max_body_bytes: [64, 600, 2000][random.usize(..3)],
            bug: None,
            is_traced: false,
        }
    }

    /// Whether no shard ever fails or is cut off, so that delivery must be exactly once.
    pub(crate) fn is_gentle(&self) -> bool {
        self.faults.iter().all(|&fault| fault == Fault::RegistryDown)
    }
}
