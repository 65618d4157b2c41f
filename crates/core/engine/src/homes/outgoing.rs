//! What a home sends to its consumers' shards, and when.
//!
//! A delivery that the queue's committed checkpoints do not cover waits for one that does, or the
//! next home could repeat it unflagged. All else from that queue waits behind it.

use std::collections::{BTreeMap, VecDeque};

use topicmesh_proto::peer::peer_message::Kind;

use crate::{QueueId, outbox::Outbox};

/// Past this many rounds of checkpoints that are not committed, no more are written for the time being.
const MAX_UNCOMMITTED: usize = 16;

#[derive(Default)]
pub(super) struct Outgoing {
    /// What waits, in order, for each queue that has any.
    held: BTreeMap<QueueId, VecDeque<Held>>,
    /// The rounds of checkpoints that deliveries wait for, or soon will: each one's end and queues.
    uncommitted: VecDeque<(u64, Vec<QueueId>)>,
    /// Some delivery waits, or soon will, for a checkpoint that is yet to be written.
    is_hurried: bool,
}

struct Held {
    ordinal: u32,
    kind: Kind,
    /// How far this shard's origin must be committed first. `None` until its checkpoint is written.
    end: Option<u64>,
}

impl Outgoing {
    /// Sends something of a queue's, unless something before it waits.
    pub fn send(&mut self, id: QueueId, ordinal: u32, kind: Kind, outbox: &mut Outbox) {
        match self.held.get_mut(&id) {
            Some(held) => held.push_back(Held { ordinal, kind, end: Some(0) }),
            None => outbox.send(ordinal, kind),
        }
    }

    /// Keeps a delivery until the queue's next checkpoint is committed.
    pub fn hold(&mut self, id: QueueId, ordinal: u32, kind: Kind) {
        self.held.entry(id).or_default().push_back(Held { ordinal, kind, end: None });
        self.hurry();
    }

    /// Asks for an early checkpoint.
    pub fn hurry(&mut self) {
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
        self.held.is_empty() && self.uncommitted.is_empty()
    }

    /// Early checkpoints go one at a time, so that each serves all who came meanwhile.
    pub fn wants_checkpoint(&self) -> bool {
        self.is_hurried && self.uncommitted.is_empty()
    }

    pub fn is_backed_up(&self) -> bool {
        self.uncommitted.len() >= MAX_UNCOMMITTED
    }

    /// The queue has a checkpoint in this shard's origin, below `end`.
    pub fn checkpoint_written(&mut self, id: QueueId, end: u64) {
        for message in self.held.get_mut(&id).into_iter().flatten() {
            message.end.get_or_insert(end);
        }
    }

    /// Ends a round of checkpoints. `queues` are to hear when the origin is committed up to `end`.
    pub fn await_commit(&mut self, end: u64, queues: Vec<QueueId>) {
        self.is_hurried = false;
        self.uncommitted.extend((!queues.is_empty()).then_some((end, queues)));
    }

    /// The queues of the next round of checkpoints that is committed.
    pub fn next_committed(&mut self, committed: u64) -> Option<Vec<QueueId>> {
        self.uncommitted.pop_front_if(|(end, _)| *end <= committed).map(|(_, queues)| queues)
    }

    /// Sends what need wait no longer.
    pub fn release(&mut self, committed: u64, outbox: &mut Outbox) {
        let may_go = |message: &mut Held| message.end.is_some_and(|end| end <= committed);
        self.held.retain(|_, held| {
            while let Some(message) = held.pop_front_if(may_go) {
                outbox.send(message.ordinal, message.kind);
            }
            !held.is_empty()
        });
    }
}
