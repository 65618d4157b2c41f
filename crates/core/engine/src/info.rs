//! What a shard can tell about itself and its address, for metrics and for people.

use std::sync::Arc;

use topicmesh_log::Batch;

use crate::{
    ClientId, ConsumerId, ExchangeDeclaration, Message, Policy, Position, QueueDeclaration, Rates,
    Tally, Vhost,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Out of the view, catching up with it, or out of reach of a majority.
    Starting,
    /// Copying a peer's snapshot and records.
    Rebuilding,
    Serving,
    /// Handing everything over, because the address no longer has a place for this shard.
    Draining,
    Stopping,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Rebuilding => "rebuilding",
            Self::Serving => "serving",
            Self::Draining => "draining",
            Self::Stopping => "stopping",
        }
    }
}

/// Why publishers must wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Blocked {
    #[error(
        "shard {ordinal} is low on disk; consume or purge a backlog or dead letters, or raise storage.size"
    )]
    Disk { ordinal: u32 },
    #[error("too much is waiting to be stored on enough shards; see whether one is down")]
    Unconfirmed,
    #[error(
        "the dead letters are at deadLetters.maxRows, or at what memory allows; redrive or purge some"
    )]
    DeadLetters,
    #[error(
        "the shards are low on memory for their backlogs; consume or purge some, or raise resources.limits.memory"
    )]
    Memory,
}

/// Whether a write may be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Now,
    /// Ask again after a turn or so.
    Soon,
    /// Go on asking, though it may be long.
    Blocked(Blocked),
}

#[derive(Clone, Debug)]
pub struct Status {
    pub phase: Phase,
    /// What the shard is waiting for before it serves or leaves, in plain words.
    pub waiting_for: Option<String>,
    pub blocked: Option<Blocked>,
    /// The latest active one that this shard has heard of.
    pub view: Option<ViewInfo>,
    /// Why the address, or this volume, cannot go on by itself, and the remedy.
    pub halted: Option<String>,
    /// This volume has records of a lineage that the address does not go on from.
    pub is_foreign: bool,
    /// The other shards, whether or not they are in the view.
    pub peers: Vec<PeerInfo>,
    pub disk_used_bytes: u64,
    /// Damaged or not yet copied, and being fetched from a peer.
    pub missing_records: u64,
    pub queues: usize,
    pub bindings: usize,
    pub dead_letters: u64,
    pub last_values: u64,
    /// What the log keeps for replay. `None` without retention.
    pub retained_bytes: Option<u64>,
    /// What the ids of deduplicating queues take of the tables' memory.
    pub id_bytes: u64,
    /// The queues that have forgotten ids early, for want of memory.
    pub shortened_windows: usize,
    /// On the leader: the queues that the subscription service does not list.
    pub unmirrored_queues: usize,
    pub counters: Counters,
    /// Of those.
    pub rates: Rates,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ViewInfo {
    pub name: String,
    pub epoch: u64,
    pub members: Vec<u32>,
    pub leader: u32,
    pub copies: u32,
}

#[derive(Clone, Debug)]
pub struct PeerInfo {
    pub ordinal: u32,
    pub in_sync: bool,
    /// Whether the forwarder has a link to it.
    pub linked: bool,
    /// About how much of this shard's log it does not have yet.
    pub lag_bytes: u64,
    /// Its wall clock less ours.
    pub clock_skew_ms: i64,
}

/// Totals on this shard since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub published: u64,
    pub published_bytes: u64,
    pub delivered: u64,
    pub acked: u64,
    pub redelivered: u64,
    pub dead_lettered: u64,
    /// By a TTL or a length limit, on a queue with no dead-letter exchange, or by a lapse.
    pub dropped_by_policy: u64,
    /// Rows that gave way, at the table's bound or to the disk.
    pub dropped_dead_letters: u64,
    /// Pieces whose sequence number their group already had.
    pub repeated_pieces: u64,
    /// Delayed messages that have become due.
    pub came_due: u64,
    /// Messages whose id their queue had already taken.
    pub deduplicated: u64,
    /// Ids that were forgotten before their window ended, for want of memory.
    pub forgotten_ids: u64,
    /// Unsent values that a later one has replaced.
    pub conflated: u64,
    /// Retained messages that a queue was given.
    pub replayed: u64,
    /// What retention has let go early, to keep the disk from filling.
    pub retention_yielded_bytes: u64,
    pub forwarded_bytes: u64,
    pub takeovers: u64,
    /// The views that it has been a member of.
    pub view_changes: u64,
    /// Messages that a change of view voided, and that it published again.
    pub republished: u64,
    /// Times that it stopped keeping the log for a shard that was out of the view.
    pub evictions: u64,
    pub rebuilds: u64,
    /// Damaged stretches found in the log.
    pub damaged: u64,
    /// Records that were damaged here and that no member had.
    pub lost_records: u64,
}

impl Counters {
    pub fn tally(&self) -> Tally {
        let Self { published, delivered, acked, redelivered, .. } = *self;
        Tally { published, delivered, acked, redelivered }
    }
}

#[derive(Clone, Debug)]
pub struct ExchangeInfo {
    pub declaration: ExchangeDeclaration,
    /// The name of the one that applies.
    pub policy: Option<String>,
}

#[derive(Clone, Debug)]
pub struct PolicyInfo {
    pub policy: Policy,
    /// The address's spec lists it.
    pub is_applied: bool,
}

/// What only a queue's home knows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub ready: u64,
    /// Not due yet.
    pub delayed: u64,
    /// Sent to consumers, and not settled.
    pub unacked: u64,
    pub consumers: u32,
    /// Since the queue came to this home.
    pub totals: Tally,
    pub rates: Rates,
}

/// A queue as of its last checkpoint, or as of now on its home.
#[derive(Clone, Debug)]
pub struct QueueInfo {
    pub vhost: Vhost,
    pub declaration: QueueDeclaration,
    /// The name of the one that applies.
    pub policy: Option<String>,
    pub home: u32,
    pub epoch: u64,
    /// Messages that are due and not yet acked, whether or not a consumer has them.
    pub backlog: u64,
    /// Messages that are not due yet.
    pub delayed: u64,
    /// It has yet to get all the retained messages that it asked for.
    pub is_replaying: bool,
    /// How far back it remembers ids, if memory has made that less than its window.
    pub shortened_window_ms: Option<u64>,
    pub consumers: u32,
    pub dead_letters: u64,
    /// When the oldest message of the backlog was published or became due, in Unix milliseconds.
    pub oldest_ms: Option<u64>,
}

/// A consumer that is connected to this shard.
#[derive(Clone, Copy, Debug)]
pub struct ConsumerInfo {
    pub id: ConsumerId,
    pub client: ClientId,
    /// Taken, and not yet acked or given back.
    pub unsettled: u64,
    /// 0 for no limit.
    pub prefetch: u32,
    pub no_ack: bool,
    pub exclusive: bool,
    /// Otherwise it only holds what it has fetched, or was sent before its cancel.
    pub is_attached: bool,
    /// The size of a whole group that it cannot get the rest of, unless it acks what it has.
    pub stuck_in_group: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterInfo {
    /// The message's position, which is the row's id within its queue.
    pub id: Position,
    /// `rejected`, `delivery_limit`, `expired`, `maxlen`, or a fault of its group.
    pub reason: Arc<str>,
    /// More about the reason, such as a group's missing numbers. May be empty.
    pub detail: Arc<str>,
    pub time_ms: u64,
    pub deliveries: u32,
    /// If it failed with a group: the first of the group's rows, and how many they are.
    pub group: Option<(Position, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupInfo {
    pub id: Vec<u8>,
    pub age_ms: u64,
    pub pieces: u64,
    /// Known once the group is closed.
    pub size: Option<u64>,
    /// The missing sequence numbers, as in `2, 5-7`.
    pub gaps: String,
}

/// A message that was read from the log.
#[derive(Clone, Debug)]
pub struct Stored {
    pub(crate) batch: Arc<Batch>,
    pub(crate) index: usize,
}

impl Stored {
    pub fn message(&self) -> Message<'_> {
        Message::decode(self.batch.record(self.index)).expect("checked when it was read")
    }

    /// When it was published, in Unix milliseconds.
    pub fn time_ms(&self) -> u64 {
        self.batch.header().time_ms
    }
}
