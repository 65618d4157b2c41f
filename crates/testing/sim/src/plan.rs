//! What kind of run a seed stands for.

use fastrand::Rng;
use topicmesh_engine::{Backoff, Config, LastValueConfig, Pace, RetentionConfig, WhenFull};

pub(crate) const ADDRESS: &str = "prices";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// At any step of a write, or of recovery.
    Crash,
    /// Unsynced writes are dropped, torn or zeroed.
    PowerLoss,
    PowerLossEverywhere,
    /// Two shards crash, lose power or pause at the same moment.
    TwoAtOnce,
    FailedSync,
    /// Something else fills the volume.
    FullVolume,
    Partition,
    OneWayPartition,
    /// Into two groups, of which one or both reach the subscription service.
    Split,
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
    pub const ALL: [Self; 19] = [
        Self::Crash,
        Self::PowerLoss,
        Self::PowerLossEverywhere,
        Self::TwoAtOnce,
        Self::FailedSync,
        Self::FullVolume,
        Self::Partition,
        Self::OneWayPartition,
        Self::Split,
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

    /// It ends no process, and only makes things late.
    fn is_delay(self) -> bool {
        use Fault::*;
        matches!(self, Partition | OneWayPartition | Split | Pause | ForwarderDown | RegistryDown)
    }
}

impl Plan {
    pub fn from_seed(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        // Mostly the default, and every other shape now and then.
        let shards = [1, 2, 2, 2, 3, 3, 3, 3, 3, 4, 5][random.usize(..11)];
        let copies = if shards >= 3 && random.bool() { 2 } else { random.u32(1..=shards) };
        let storage_bytes = [512 << 10, 1 << 20, 2 << 20][random.usize(..3)];
        let mut config = Config {
            copies,
            storage_bytes,
            memory_bytes: [48 << 10, 256 << 10][random.usize(..2)],
            max_lag_bytes: storage_bytes / [4, 16][random.usize(..2)],
            last_value: (random.u8(..3) == 0).then(LastValueConfig::default),
            // Several steps each, so that faults come while packs and fsyncs wait.
            pace: if seed % 4 == 3 {
                Pace { pack_us: 3000, sync_us: 8000, bytes: 4096 }
            } else {
                Pace::default()
            },
            retention: (seed % 3 == 1).then_some(RetentionConfig {
                max_age_ms: u64::MAX,
                max_bytes: if seed % 9 == 1 { storage_bytes / 8 } else { u64::MAX },
            }),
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
            3 => vec![Fault::Pause],
            4 => Fault::ALL.into_iter().filter(|fault| fault.is_delay() && random.bool()).collect(),
            _ => Fault::ALL
                .into_iter()
                .filter(|fault| random.f32() < share && (copies > 1 || !fault.is_destructive()))
                .collect(),
        };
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

    /// Whether no process ever ends, so that even a message that is not confirmed must arrive.
    pub(crate) fn only_delays(&self) -> bool {
        self.faults.iter().all(|fault| fault.is_delay())
    }
}
