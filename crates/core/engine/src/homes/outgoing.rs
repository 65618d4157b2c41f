//! What a home sends to its consumers' shards, and when.
//!
//! A delivery that the queue's stored checkpoints do not cover waits for one that does, or a crash
//! could have the next home repeat it unflagged. All else from that queue waits behind it.

use std::collections::{BTreeMap, VecDeque};

use topicmesh_proto::peer::peer_message::Kind;

use crate::{Now, QueueId, outbox::Outbox};

/// A home that cannot get a checkpoint stored for this long may have been replaced. It goes on, and
/// flags what it sends. This is longer than it takes to give up on a silent peer.
const PATIENCE_MS: u64 = 3500;

#[derive(Default)]
pub(super) struct Outgoing {
    /// What waits, in order, for each queue that has any.
    held: BTreeMap<QueueId, VecDeque<Held>>,
    /// The checkpoints that deliveries wait for, or soon will.
    unstored: VecDeque<Unstored>,
    /// Some delivery waits for a checkpoint that is yet to be written.
    is_hurried: bool,
}

struct Held {
    ordinal: u32,
    kind: Kind,
    /// How far this shard's origin must be stored first. `None` until its checkpoint is written.
    end: Option<u64>,
    since_ms: u64,
}

struct Unstored {
    end: u64,
    written_ms: u64,
    queues: Vec<QueueId>,
}

impl Outgoing {
    /// Sends something of a queue's, unless something before it waits.
    pub fn send(&mut self, id: QueueId, ordinal: u32, kind: Kind, now: Now, outbox: &mut Outbox) {
        match self.held.get_mut(&id) {
            Some(held) => {
                held.push_back(Held { ordinal, kind, end: Some(0), since_ms: now.steady_ms })
            }
            None => outbox.send(ordinal, kind),
        }
    }

    /// Keeps a delivery until the queue's next checkpoint is stored.
    pub fn hold(&mut self, id: QueueId, ordinal: u32, kind: Kind, now: Now) {
        let held = Held { ordinal, kind, end: None, since_ms: now.steady_ms };
        self.held.entry(id).or_default().push_back(held);
        self.is_hurried = true;
    }

    pub fn forget_queue(&mut self, id: QueueId) {
        self.held.remove(&id);
    }

    pub fn forget_shard(&mut self, ordinal: u32) {
        self.held.retain(|_, held| {
            held.retain(|message| message.ordinal != ordinal);
            !held.is_empty()
        });
    }

    pub fn is_idle(&self) -> bool {
        self.held.is_empty() && self.unstored.is_empty()
    }

    /// Early checkpoints go one at a time, so that each serves all who came meanwhile.
    pub fn wants_checkpoint(&self) -> bool {
        self.is_hurried && self.unstored.is_empty()
    }

    pub fn is_stuck(&self, now: Now) -> bool {
        self.unstored.front().is_some_and(|oldest| oldest.written_ms + PATIENCE_MS <= now.steady_ms)
    }

    /// The queue has a checkpoint in this shard's origin, below `end`.
    pub fn checkpoint_written(&mut self, id: QueueId, end: u64) {
        for message in self.held.get_mut(&id).into_iter().flatten() {
            message.end.get_or_insert(end);
        }
    }

    /// Ends a round of checkpoints. `queues` are to hear when the origin is stored up to `end`.
    pub fn await_storage(&mut self, end: u64, queues: Vec<QueueId>, now: Now) {
        self.is_hurried = false;
        if !queues.is_empty() {
            self.unstored.push_back(Unstored { end, written_ms: now.steady_ms, queues });
        }
    }

    /// The queues of the next round of checkpoints that is stored.
    pub fn next_stored(&mut self, stored_end: u64) -> Option<Vec<QueueId>> {
        self.unstored.pop_front_if(|next| next.end <= stored_end).map(|stored| stored.queues)
    }

    /// Sends what need wait no longer.
    pub fn release(&mut self, stored_end: u64, now: Now, outbox: &mut Outbox) {
        let is_stuck = self.is_stuck(now);
        let is_covered = |message: &Held| message.end.is_some_and(|end| end <= stored_end);
        let may_go = |message: &mut Held| {
            is_covered(message) || is_stuck || message.since_ms + PATIENCE_MS <= now.steady_ms
        };
        self.held.retain(|_, held| {
            while let Some(mut message) = held.pop_front_if(may_go) {
                if let (false, Kind::Deliver(deliver)) = (is_covered(&message), &mut message.kind) {
                    deliver.runs.iter_mut().for_each(|run| run.redelivered = true);
                }
                outbox.send(message.ordinal, message.kind);
            }
            !held.is_empty()
        });
    }
}
