//! What a home sends to its consumers' shards, and when.
//!
//! A delivery that the queue's stored checkpoints do not cover waits for one that does, or a crash
//! could have the next home repeat it unflagged. All else from that queue waits behind it.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
};

use topicmesh_proto::peer::peer_message::Kind;

use crate::{Now, QueueId, shard::Shard};

/// A home that cannot get a checkpoint stored for this long may have been replaced. It goes on, and
/// flags what it sends. This is longer than it takes to give up on a silent peer.
const PATIENCE_MS: u64 = 3500;

/// The waiting messages of one queue, in order.
#[derive(Default)]
pub(crate) struct Letters(VecDeque<Letter>);

struct Letter {
    ordinal: u32,
    kind: Kind,
    /// How far this shard's origin must be stored first. `None` until its checkpoint is written.
    end: Option<u64>,
    since_ms: u64,
}

impl Letters {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn checkpoint_written(&mut self, end: u64) {
        self.0.iter_mut().for_each(|letter| _ = letter.end.get_or_insert(end));
    }

    pub fn forget(&mut self, ordinal: u32) {
        self.0.retain(|letter| letter.ordinal != ordinal);
    }
}

/// The checkpoints that deliveries wait for, or soon will.
#[derive(Default)]
pub(crate) struct Mail {
    unstored: VecDeque<Unstored>,
    /// The queues that have letters.
    waiting: BTreeSet<QueueId>,
    /// Some letter's checkpoint is yet to be written.
    is_hurried: bool,
}

struct Unstored {
    end: u64,
    written_ms: u64,
    queues: Vec<QueueId>,
}

impl Mail {
    /// Early checkpoints go one at a time, so that each serves all who came meanwhile.
    pub fn wants_checkpoint(&self) -> bool {
        self.is_hurried && self.unstored.is_empty()
    }

    pub fn is_stuck(&self, now: Now) -> bool {
        self.unstored.front().is_some_and(|oldest| oldest.written_ms + PATIENCE_MS <= now.steady_ms)
    }

    /// `queues` are to hear when the origin is stored up to `end`.
    pub fn checkpoints_written(&mut self, end: u64, queues: Vec<QueueId>, now: Now) {
        self.is_hurried = false;
        if !queues.is_empty() {
            self.unstored.push_back(Unstored { end, written_ms: now.steady_ms, queues });
        }
    }
}

impl Shard {
    /// Sends something of a queue's, unless it or something before it must wait for a checkpoint.
    pub(crate) fn post(&mut self, id: QueueId, ordinal: u32, kind: Kind, awaits_checkpoint: bool) {
        let resident = self.homes.live.get_mut(&id);
        match resident.filter(|resident| awaits_checkpoint || !resident.letters.is_empty()) {
            None => self.send(ordinal, kind),
            Some(resident) => {
                let (end, since_ms) = ((!awaits_checkpoint).then_some(0), self.now.steady_ms);
                resident.letters.0.push_back(Letter { ordinal, kind, end, since_ms });
                self.homes.mail.waiting.insert(id);
                if awaits_checkpoint {
                    self.homes.mail.is_hurried = true;
                    self.homes.note_change(id);
                }
            }
        }
    }

    /// On how many shards a checkpoint counts as stored. No more than a majority, so that deliveries
    /// go on through a roll even where confirms wait.
    pub(crate) fn checkpoint_copies(&self) -> usize {
        self.copies().min(self.size() / 2 + 1)
    }

    /// Sends the letters that need wait no longer.
    pub(crate) fn send_mail(&mut self) {
        if self.homes.mail.unstored.is_empty() && self.homes.mail.waiting.is_empty() {
            return;
        }
        let stored_end = self.stored_on(self.checkpoint_copies()).max(self.confirms.end);
        let homes = &mut self.homes;
        while let Some(stored) = homes.mail.unstored.pop_front_if(|next| next.end <= stored_end) {
            for id in stored.queues {
                homes.live.entry(id).and_modify(|home| home.queue.checkpoints_stored(stored_end));
            }
        }
        let (is_stuck, now_ms) = (homes.mail.is_stuck(self.now), self.now.steady_ms);
        let is_covered = |letter: &Letter| letter.end.is_some_and(|end| end <= stored_end);
        let may_go = |letter: &mut Letter| {
            is_covered(letter) || is_stuck || letter.since_ms + PATIENCE_MS <= now_ms
        };
        for id in mem::take(&mut homes.mail.waiting) {
            while let Some(resident) = self.homes.live.get_mut(&id) {
                let Some(mut letter) = resident.letters.0.pop_front_if(may_go) else {
                    self.homes.mail.waiting.extend((!resident.letters.is_empty()).then_some(id));
                    break;
                };
                if let (false, Kind::Deliver(deliver)) = (is_covered(&letter), &mut letter.kind) {
                    deliver.runs.iter_mut().for_each(|run| run.redelivered = true);
                }
                self.send(letter.ordinal, letter.kind);
            }
        }
    }
}
