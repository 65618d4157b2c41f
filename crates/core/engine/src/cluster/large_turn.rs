//! Taking turns at large writes.
//!
//! Every member must store what any writes. Ordinary writes are small enough that all members'
//! together fit the reserve. Large ones are not: were several shards to take one at once, none might
//! have room for the others', and none could be confirmed. So a shard draws a ticket, as in Lamport's
//! bakery, and writes when no earlier one is out and it has just heard how much room each member has.
//! That only keeps the disks from crowding. No promise rests on it.

use super::{Barrier, Cluster};
use crate::store::Store;

/// A turn that nobody has asked for in this time is given up.
const IDLE_MS: u64 = 500;

#[derive(Default)]
pub(super) struct LargeTurn {
    /// As the peers are told it; 0 for none.
    pub ticket: u64,
    stage: Stage,
    wanted_ms: u64,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Queued,
    /// No earlier ticket is known. The peers' answers will show any, and their room.
    Asking(Barrier),
    /// With where this shard's origin ended, once a write has been let through.
    Held(Option<u64>),
    /// Until every member has the origin up to here.
    Writing(u64),
}

impl Cluster {
    /// Whether this shard may make one large write now. Otherwise it queues, for as long as it is asked.
    pub fn take_large_turn(&mut self, store: &Store) -> bool {
        self.large_turn.wanted_ms = self.now.steady_ms;
        self.advance_large_turn(store);
        if self.large_turn.ticket == 0 {
            let tickets = self.membership().in_reach().map(|peer| peer.status.large_ticket);
            self.large_turn.ticket = tickets.max().unwrap_or(0) + 1;
            self.peers.owe_status();
            self.advance_large_turn(store);
        }
        let Stage::Held(granted_at) = &mut self.large_turn.stage else { return false };
        *granted_at = Some(store.next_position().offset);
        true
    }

    pub(super) fn advance_large_turn(&mut self, store: &Store) {
        let LargeTurn { ticket, stage, wanted_ms } = self.large_turn;
        if ticket == 0 {
            return;
        }
        let is_behind = self.membership().in_reach().any(|peer| {
            let theirs = peer.status.large_ticket;
            theirs != 0 && (theirs, peer.ordinal()) < (ticket, self.me.ordinal)
        });
        let end = store.next_position().offset;
        self.large_turn.stage = match stage {
            Stage::Held(Some(granted_at)) if granted_at < end => Stage::Writing(end),
            Stage::Writing(end) if self.progress(store).is_stored_everywhere_up_to(end) => {
                return self.end_large_turn();
            }
            Stage::Writing(_) => stage,
            _ if wanted_ms + IDLE_MS <= self.now.steady_ms => return self.end_large_turn(),
            Stage::Held(_) => stage,
            _ if is_behind => Stage::Queued,
            Stage::Queued => Stage::Asking(self.barrier()),
            Stage::Asking(barrier) if self.has_passed(barrier) => Stage::Held(None),
            Stage::Asking(_) => stage,
        };
    }

    pub(super) fn end_large_turn(&mut self) {
        (self.large_turn.ticket, self.large_turn.stage) = Default::default();
        self.peers.owe_status();
    }
}
