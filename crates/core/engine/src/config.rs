//! What a shard is told when it starts, and how it is told the time.

use crate::Pace;

#[derive(Clone, Debug)]
pub struct Config {
    /// The address's name, which is also the name of its ready-made topic exchange.
    pub name: String,
    pub ordinal: u32,
    /// Stands for the claim under which the volume is mounted, or is 0. Under another claim than
    /// before, a volume is a copy, perhaps an old one, and so not the member that it was.
    pub claim: u64,
    /// The volume has just been filled from a backup, which any shard may have made.
    pub is_restored: bool,
    /// Whether to give [`Effect::Trace`](crate::Effect::Trace).
    pub traces: bool,
    /// How many shards should have fsynced a message before it is confirmed. The view says how many do.
    pub copies: u32,
    /// The most that the log may occupy. Publishers are blocked a reserve short of it.
    pub storage_bytes: u64,
    /// For the read cache and for batches on their way to disk, together.
    pub memory_bytes: u64,
    /// How much log is kept for a shard that is behind. Past that it has to copy another.
    pub max_lag_bytes: u64,
    /// For queues, exchanges, bindings, last values and dead letters, together. Backlogs get the rest.
    pub table_bytes: u64,
    /// For the keys of the last values, and as much again for each queue's open groups.
    pub key_bytes: u64,
    pub max_queues: usize,
    pub max_bindings: usize,
    /// How long a consumer may keep a message, unless it or its queue says otherwise.
    pub consumer_timeout_ms: Option<u64>,
    pub dead_letters: DeadLetterConfig,
    pub last_value: Option<LastValueConfig>,
    pub retention: Option<RetentionConfig>,
    pub pace: Pace,
    /// Whether to check the invariants that take a look at everything. The cheap ones always are.
    pub checks_invariants: bool,
    #[cfg(feature = "flaws")]
    pub flaw: Option<Flaw>,
}

/// A bug that the simulator can plant. Without the feature `flaws`, there is no way to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A shard that has said what it holds for a new view goes on sending and taking records.
    SkipSeal,
    /// Records are taken from a shard that is out of the view.
    AcceptStaleOrigin,
    /// A change of topology is answered before every member has it.
    AnswerBindEarly,
    /// A frontier is written without the checkpoints that go with it.
    LoseCheckpoint,
    /// A new home takes every delayed message for due.
    ForgetDelays,
    /// A new home remembers no ids.
    ForgetIds,
    /// A replay leaves out some batches.
    SkipReplayed,
    /// A conflating queue keeps superseded values.
    SkipConflation,
}

#[derive(Clone, Debug)]
pub struct DeadLetterConfig {
    /// How often a message may be returned before it is dead-lettered; `None` for ever.
    pub delivery_limit: Option<u32>,
    pub max_rows: u64,
    pub when_full: WhenFull,
    pub backoff: Backoff,
}

/// What gives way when the dead letters are at their bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    /// The oldest rows that consumers rejected. Publishers wait only for the other rows.
    DropRejected,
    BlockPublishers,
    DropOldest,
}

/// The wait before a returned message is delivered again, which doubles with each return.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// How many returns come before the first wait.
    pub free_returns: u32,
    pub initial_ms: u64,
    pub max_ms: u64,
}

/// Clients' own tests expect a requeued message at once, but the default limit of 20 returns must
/// outlast a consumer's short outage. These waits add up to almost five minutes.
impl Default for Backoff {
    fn default() -> Self {
        Self { free_returns: 3, initial_ms: 100, max_ms: 30_000 }
    }
}

impl Backoff {
    pub(crate) fn delay_ms(self, returns: u32) -> u64 {
        let Some(doublings) = returns.checked_sub(self.free_returns + 1) else { return 0 };
        self.initial_ms.saturating_mul(1 << doublings.min(32)).min(self.max_ms)
    }
}

/// The header names, and what a missing key means, are the protocol layer's business.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastValueConfig {
    pub flush_on_start: bool,
    pub allow_durable: bool,
}

/// How much the log keeps of what no queue needs. Each is `u64::MAX` for no limit.
#[derive(Clone, Copy, Debug)]
pub struct RetentionConfig {
    pub max_age_ms: u64,
    pub max_bytes: u64,
}

impl Config {
    /// About what a dead letter takes in memory, with finding the oldest.
    pub const DEAD_LETTER_BYTES: u64 = 100;

    /// The defaults of a one-shard address.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ordinal: 0,
            claim: 0,
            copies: 1,
            storage_bytes: 10 << 30,
            memory_bytes: 48 << 20,
            max_lag_bytes: (10 << 30) / 4,
            table_bytes: 8 << 30,
            key_bytes: 4 << 30,
            max_queues: 100_000,
            max_bindings: 1_000_000,
            consumer_timeout_ms: None,
            dead_letters: DeadLetterConfig {
                delivery_limit: Some(20),
                max_rows: 1_000_000,
                when_full: WhenFull::DropRejected,
                backoff: Backoff::default(),
            },
            last_value: None,
            retention: None,
            pace: Pace::default(),
            is_restored: false,
            traces: false,
            checks_invariants: cfg!(debug_assertions),
            #[cfg(feature = "flaws")]
            flaw: None,
        }
    }

    #[cfg(feature = "flaws")]
    pub(crate) fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    #[cfg(not(feature = "flaws"))]
    pub(crate) fn has(&self, _: Flaw) -> bool {
        false
    }

    /// Half the reserve is six segments or more, of which packs and compaction need four.
    pub(crate) fn segment_bytes(&self) -> u64 {
        (self.storage_bytes / 64).clamp(4 << 10, 32 << 20)
    }

    /// How much to write at once, short of what a small volume's reserve could not take.
    pub(crate) fn step_bytes(&self, wanted_bytes: usize) -> usize {
        wanted_bytes.min(self.segment_bytes() as usize / 2)
    }

    /// As [`step_bytes`](Self::step_bytes), for copies that may have to fit where their originals were.
    /// A batch that does not fit the rest of a segment leaves that empty.
    pub(crate) fn move_bytes(&self, wanted_bytes: usize) -> usize {
        wanted_bytes.min(self.segment_bytes() as usize / 16)
    }

    /// What forwarding, checkpoints and compaction may use after publishers are blocked. Messages
    /// that move to another queue may use half of it.
    pub(crate) fn reserve_bytes(&self) -> u64 {
        (self.storage_bytes / 5).min(1 << 30)
    }

    /// How far publishers that do not wait for confirms may run ahead of the copies. The shares of
    /// all these shards together fit in half the reserve, so each can take what it must commit.
    pub(crate) fn unconfirmed_bytes(&self, shards: usize) -> u64 {
        (self.reserve_bytes() / 2 / shards.max(4) as u64).min(64 << 20)
    }

    /// A write that is larger than this needs room set aside on every member, so one goes at a time.
    pub(crate) fn ordinary_bytes(&self, shards: usize) -> usize {
        (self.unconfirmed_bytes(shards).min(self.memory_bytes) / 2) as usize
    }

    /// The most that one message or commit may have: the disk must take it, its copy when it is
    /// dead-lettered, and the reserve.
    pub fn largest_write_bytes(&self) -> u64 {
        self.storage_bytes / 4
    }

    /// How much may be on its way to the disk before publishers wait.
    pub(crate) fn unsynced_bytes(&self) -> u64 {
        self.memory_bytes / 3
    }

    pub(crate) fn cache_bytes(&self) -> u64 {
        self.memory_bytes - self.unsynced_bytes()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Since the Unix epoch. Orders last values and expires messages; it may jump.
    pub wall_us: u64,
    /// Since any fixed moment. Measures every timeout; it never goes back.
    pub steady_ms: u64,
}

impl Now {
    pub(crate) fn wall_ms(self) -> u64 {
        self.wall_us / 1000
    }
}
