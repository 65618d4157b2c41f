//! The shard, as the tasks around the host may touch it.

use std::ops::Deref;

use topicmesh_engine::{
    CallId, Position, QueueInfo, Refusal, RegistryReply, Shard, Stored, VhostId,
};
use topicmesh_log::ReadId;
use topicmesh_proto::{peer::PeerMessage, v1::WatchEvent};

/// Lets an errand look at the shard, and pass on what peers and the subscription service say. It
/// has no way to make a request or to publish: that takes a [`Caller`](super::Caller), and a user's
/// rights. Each method is the [`Shard`]'s of that name.
pub struct GuardedShard(pub(super) Shard, pub(super) Misses);

/// What a [look](super::Handle::look) has had to do without, because it is only on the disk.
#[derive(Default)]
pub(super) struct Misses {
    count: usize,
    pub last: Option<ReadId>,
}

impl Misses {
    /// One look has no more than this read. It has not seen their sizes, and may not want them all.
    const MAX: usize = 64;

    fn is_warm(&mut self, warm: impl FnOnce() -> Option<ReadId>) -> bool {
        if self.count == Self::MAX {
            return false;
        }
        let Some(read) = warm() else { return true };
        (self.count, self.last) = (self.count + 1, self.last.max(Some(read)));
        false
    }
}

impl Deref for GuardedShard {
    type Target = Shard;

    fn deref(&self) -> &Shard {
        &self.0
    }
}

/// These need messages from the log, so they belong in a [look](super::Handle::look). They give
/// nothing for what is only on the disk, and the look is then made again.
impl GuardedShard {
    pub fn queue(&mut self, vhost: VhostId, name: &str) -> Option<QueueInfo> {
        self.1.is_warm(|| self.0.warm_queue(vhost, name, 1)).then(|| self.0.queue(vhost, name))?
    }

    pub fn peek(&mut self, vhost: VhostId, queue: &str, limit: usize) -> Vec<Position> {
        match self.1.is_warm(|| self.0.warm_queue(vhost, queue, limit)) {
            true => self.0.peek(vhost, queue, limit),
            false => Vec::new(),
        }
    }

    pub fn read(&mut self, position: Position) -> Option<Stored> {
        self.1.is_warm(|| self.0.warm(position)).then(|| self.0.read(position))?
    }
}

impl GuardedShard {
    pub fn peer_connected(&mut self, ordinal: u32) {
        self.0.peer_connected(ordinal);
    }

    pub fn peer_message(&mut self, ordinal: u32, message: PeerMessage) {
        self.0.peer_message(ordinal, message);
    }

    pub fn peer_disconnected(&mut self, ordinal: u32) {
        self.0.peer_disconnected(ordinal);
    }

    pub fn registry_event(&mut self, event: WatchEvent) {
        self.0.registry_event(event);
    }

    pub fn registry_replied(&mut self, call: CallId, reply: RegistryReply) {
        self.0.registry_replied(call, reply);
    }

    pub fn registry_lost(&mut self) {
        self.0.registry_lost();
    }

    /// A halted shard takes no callers, so the route checks the user's right itself.
    pub fn recover(&mut self, plan: &str) -> Result<(), Refusal> {
        self.0.recover(plan)
    }
}
