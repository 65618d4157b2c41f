//! The shards that this one has a session with, and what each has said of itself.

use std::{collections::BTreeMap, mem};

use topicmesh_log::{Log, Origin};
use topicmesh_proto::{
    peer::{Answer, Status, peer_message::Kind},
    v1::Member,
};

use super::barrier::Probes;
use crate::{Now, Position, ask::NO_ANSWER, outbox::Outbox, position::Vector};

const HEARTBEAT_MS: u64 = 250;
/// A peer that says nothing for this long is out of sync.
pub(super) const SILENCE_MS: u64 = 3000;

#[derive(Default)]
pub(crate) struct Peers {
    pub(super) all: BTreeMap<u32, Peer>,
    /// The number of the latest barrier, and of the latest that the peers were told of.
    pub(super) probe: u64,
    pub(super) sent_probe: u64,
}

/// Other parts are only ever lent one to read.
#[derive(Default)]
pub(crate) struct Peer {
    pub session: u64,
    /// The latest, without its vectors. It names no member until the peer has greeted.
    pub status: Status,
    pub applied: Vector,
    pub collected: Vector,
    /// Its wall clock less this shard's.
    pub skew_ms: i64,
    pub(super) probes: Probes,
    pub(super) heard_ms: u64,
    told_applied: Vector,
    told_collected: Vector,
    status_due_ms: u64,
}

/// A shard that waits for an answer. The id that it gave means nothing in a later session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Asker {
    ordinal: u32,
    session: Option<u64>,
}

impl Peer {
    pub fn ordinal(&self) -> u32 {
        self.status.member.unwrap_or_default().ordinal
    }

    pub fn origin(&self) -> Origin {
        Origin(self.status.origin)
    }

    pub fn is_serving(&self) -> bool {
        self.status.serving > 0
    }

    pub fn has_data(&self) -> bool {
        !self.applied.0.is_empty()
    }

    pub(super) fn has_confirmed(&self, record: Position) -> bool {
        record.origin == self.origin() && record.offset < self.status.confirmed
    }

    /// Gives the status before.
    pub(super) fn update(&mut self, mut status: Status, now: Now) -> Status {
        self.applied.merge(&mem::take(&mut status.applied));
        self.collected.merge(&mem::take(&mut status.collected));
        self.skew_ms = status.wall_us.wrapping_sub(now.wall_us) as i64 / 1000;
        self.probes.answered(status.probed, self.applied.end(Origin(status.origin)));
        if status.probe > self.status.probe {
            self.status_due_ms = 0;
        }
        mem::replace(&mut self.status, status)
    }
}

impl Peers {
    pub fn greeted(&self) -> impl Iterator<Item = &Peer> {
        self.all.values().filter(|peer| peer.status.member.is_some())
    }

    /// Whichever volume has this ordinal now.
    pub fn at(&self, ordinal: u32) -> Option<&Peer> {
        self.all.get(&ordinal).filter(|peer| peer.status.member.is_some())
    }

    pub fn of(&self, member: Member) -> Option<&Peer> {
        self.at(member.ordinal).filter(|peer| peer.status.member == Some(member))
    }

    /// The most that any of them has applied, of each origin.
    pub fn most_applied(&self) -> Vector {
        let mut most = Vector::default();
        self.greeted().for_each(|peer| most.raise_to(&peer.applied));
        most
    }

    /// How far the slowest of their clocks is behind this shard's.
    pub fn slowest_ms(&self) -> i64 {
        self.greeted().fold(0, |behind_ms, peer| behind_ms.max(-peer.skew_ms))
    }

    pub fn asker(&self, ordinal: u32) -> Asker {
        Asker { ordinal, session: self.all.get(&ordinal).map(|peer| peer.session) }
    }

    /// Sends an answer that has had to wait, unless its session has ended meanwhile.
    pub fn answer(&self, asker: Asker, answer: Answer, outbox: &mut Outbox) {
        if answer.id != NO_ANSWER && self.asker(asker.ordinal) == asker {
            outbox.send(asker.ordinal, Kind::Answer(answer));
        }
    }

    /// Has every peer sent a status at the end of this turn.
    pub fn owe_status(&mut self) {
        self.all.values_mut().for_each(|peer| peer.status_due_ms = 0);
    }

    pub fn owe_status_to(&mut self, origin: Origin) {
        let writers = self.all.values_mut().filter(|peer| peer.origin() == origin);
        writers.for_each(|peer| peer.status_due_ms = 0);
    }

    /// Notes that a peer has said something. False if there is no session with it.
    pub fn hear(&mut self, ordinal: u32, now: Now) -> bool {
        self.all.get_mut(&ordinal).map(|peer| peer.heard_ms = now.steady_ms).is_some()
    }

    pub(super) fn open(&mut self, ordinal: u32, session: u64, now: Now) {
        let (probes, heard_ms) = (Probes::after(self.probe), now.steady_ms);
        self.all.insert(ordinal, Peer { session, probes, heard_ms, ..Peer::default() });
    }

    pub(super) fn excuse_silence(&mut self, now: Now) {
        self.all.values_mut().for_each(|peer| peer.heard_ms = now.steady_ms);
    }

    pub(super) fn is_status_due(&self, now: Now) -> bool {
        self.all.values().any(|peer| peer.status_due_ms <= now.steady_ms)
    }

    /// Sends `status` to those that are due one, with the part of each vector that is news to them.
    pub(super) fn send_status(
        &mut self,
        status: &Status,
        applied: &Vector,
        log: &Log,
        now: Now,
        outbox: &mut Outbox,
    ) {
        let due = self.all.iter_mut().filter(|(_, peer)| peer.status_due_ms <= now.steady_ms);
        for (&ordinal, peer) in due {
            peer.status_due_ms = now.steady_ms + HEARTBEAT_MS;
            let status = Status {
                applied: peer.told_applied.catch_up(&applied.0),
                collected: peer.told_collected.catch_up(log.collected()),
                probe: self.probe,
                probed: peer.status.probe,
                ..status.clone()
            };
            outbox.send(ordinal, Kind::Status(status));
        }
    }
}
