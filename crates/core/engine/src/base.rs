//! The three lowest parts of a shard, which the others are handed together.

use std::sync::Arc;

use crate::{
    Config, Now, Position, QueueId,
    cluster::{Cluster, Home},
    outbox::Outbox,
    store::{Reader, Store},
    tables::{QueueEntry, Tables},
};

/// A function that takes `&mut Base` may write the log and act on the cluster. One that takes
/// [`ReadOnly`] may only read them, and post to the outbox.
pub(crate) struct Base {
    pub config: Arc<Config>,
    pub now: Now,
    pub outbox: Outbox,
    pub store: Store,
    pub cluster: Cluster,
}

pub(crate) struct ReadOnly<'a> {
    pub now: Now,
    pub outbox: &'a mut Outbox,
    pub log: &'a mut Reader,
    pub tables: &'a Tables,
    pub cluster: &'a Cluster,
}

impl Base {
    #[inline]
    pub fn read_only(&mut self) -> ReadOnly<'_> {
        let Self { now, outbox, store, cluster, .. } = self;
        let reads = store.reads();
        ReadOnly { now: *now, outbox, log: reads.log, tables: reads.tables, cluster }
    }

    #[inline]
    pub fn tables(&self) -> &Tables {
        self.store.tables()
    }

    pub fn queue(&self, id: QueueId) -> Option<&QueueEntry> {
        self.tables().queues.get(id)
    }

    /// `None` if there is no such queue, or its home is out of reach.
    pub fn home_of(&self, id: QueueId) -> Option<Home> {
        self.cluster.home_of(self.queue(id)?)
    }

    /// How long a queue's consumers may keep a message, unless they say otherwise.
    pub fn consumer_timeout_ms(&self, id: QueueId) -> Option<u64> {
        self.queue(id)?.rules.consumer_timeout_ms.or(self.config.consumer_timeout_ms)
    }

    /// Whether a record is known to be as durable as a confirmed message.
    pub fn is_confirmed(&self, record: Position) -> bool {
        self.cluster.progress(&self.store).is_confirmed(record)
    }

    /// A shard that is into its reserve, and so blocks publishers everywhere.
    #[inline]
    pub fn full_disk(&self) -> Option<u32> {
        self.store.is_full().then_some(self.config.ordinal).or(self.cluster.full_peer())
    }

    /// How much more memory the tables may take.
    pub fn table_room_bytes(&self) -> u64 {
        self.config.table_bytes.saturating_sub(self.tables().memory_bytes())
    }
}
