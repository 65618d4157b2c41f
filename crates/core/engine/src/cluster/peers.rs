//! The shards that this one has a session with, and what each has said of itself.

use std::{collections::BTreeMap, mem};

use topicmesh_log::Origin;
use topicmesh_proto::{
    peer::{Answer, Status, peer_message::Kind},
    records::{self, Stance},
    v1::Member,
};

use super::barrier::Probes;
use crate::{
    Now, Position,
    ask::NO_ANSWER,
    outbox::Outbox,
    position::{Vector, ends},
    store::Store,
};

pub(super) const HEARTBEAT_MS: u64 = 250;
/// A peer that says nothing for this long is out of sync.
pub(crate) const SILENCE_MS: u64 = 3000;

pub(crate) struct Peers {
    pub(super) all: BTreeMap<u32, Peer>,
    /// Who last greeted from each ordinal, and with which origin. It outlasts the session.
    origins: BTreeMap<u32, Writer>,
    /// When this process began, or went on after a pause.
    awake_since_ms: u64,
    /// The number of the latest barrier, and of the latest that the peers were told of.
    pub(super) probe: u64,
    pub(super) sent_probe: u64,
}

/// An origin, as its writer last spoke of itself.
#[derive(Clone, Copy)]
pub(crate) struct Writer {
    pub member: Member,
    origin: Origin,
    /// The ids of the view that it was in, and of the one that it had promised.
    pub views: [u64; 2],
}

/// Other parts are only ever lent one to read.
#[derive(Default)]
pub(crate) struct Peer {
    pub session: u64,
    /// The latest, without its vectors. It names no member until the peer has greeted.
    pub status: Status,
    pub applied: Vector,
    pub held: Vector,
    pub collected: Vector,
    /// Its wall clock less this shard's.
    pub skew_ms: i64,
    pub heard_ms: u64,
    /// Those that it has answered, and those that it has answered with its edits flushed.
    pub(super) probes: [Probes; 2],
    /// Its latest probe from before which no edit of this shard is under way.
    pub(super) flushed: u64,
    /// A later probe, and the last edit from before that.
    pub(super) flushing: Option<(u64, u64)>,
    told: [Vector; 3],
    pub(super) status_due_ms: u64,
}

/// A shard that waits for an answer. The id that it gave means nothing in a later session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Asker {
    ordinal: u32,
    session: Option<u64>,
}

impl Peer {
    pub fn member(&self) -> Member {
        self.status.member.unwrap_or_default()
    }

    pub fn ordinal(&self) -> u32 {
        self.member().ordinal
    }

    pub fn stance(&self) -> Option<&Stance> {
        self.status.stance.as_ref()
    }

    /// Of the view that it takes itself for a member of; 0 if there is none.
    pub fn view_id(&self) -> u64 {
        self.stance()
            .filter(|it| it.is_member)
            .and_then(|it| it.view.as_ref())
            .map_or(0, |view| view.id)
    }

    /// Of the proposal that it is sealed for; 0 if there is none.
    pub fn promise_id(&self) -> u64 {
        self.stance().and_then(|it| it.promise.as_ref()).map_or(0, |view| view.id)
    }

    pub fn origin(&self) -> Origin {
        Origin(self.status.origin)
    }

    pub fn is_serving(&self) -> bool {
        self.status.serving > 0
    }

    /// About when each last heard the other. What it says may arrive late, or though it hears nothing.
    pub fn in_touch_ms(&self) -> u64 {
        self.heard_ms.min(self.status.echo_ms + 3 * HEARTBEAT_MS)
    }

    pub(super) fn has_confirmed(&self, record: Position) -> bool {
        record.origin == self.origin() && record.offset < self.status.confirmed
    }

    /// `applied` is this shard's. Gives the status before.
    pub(super) fn update(&mut self, mut status: Status, applied: &Vector, now: Now) -> Status {
        self.applied.merge(&mem::take(&mut status.applied));
        self.held.merge(&mem::take(&mut status.held));
        self.collected.merge(&mem::take(&mut status.collected));
        self.skew_ms = status.wall_us.wrapping_sub(now.wall_us) as i64 / 1000;
        for (probes, number) in self.probes.iter_mut().zip([status.probed, status.flushed]) {
            probes.answered(number, || applied.lacks(&self.applied));
        }
        if status.probe > self.status.probe {
            self.status_due_ms = 0;
        }
        mem::replace(&mut self.status, status)
    }
}

impl Peers {
    pub(super) fn new(now: Now) -> Self {
        let (all, origins) = Default::default();
        Self { all, origins, awake_since_ms: now.steady_ms, probe: 0, sent_probe: 0 }
    }

    pub fn awake_since_ms(&self) -> u64 {
        self.awake_since_ms
    }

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

    pub(super) fn origin_of(&self, member: Member) -> Option<Origin> {
        self.origins.get(&member.ordinal).filter(|it| it.member == member).map(|it| it.origin)
    }

    /// `None` if the writer has greeted with another origin since, or has never greeted.
    pub fn writer_of(&self, origin: Origin) -> Option<Writer> {
        self.origins.values().find(|writer| writer.origin == origin).copied()
    }

    pub(super) fn note_origin(&mut self, ordinal: u32) {
        let peer = &self.all[&ordinal];
        let views = [peer.view_id(), peer.promise_id()];
        self.origins
            .insert(ordinal, Writer { member: peer.member(), origin: peer.origin(), views });
    }

    pub fn note_applied(&mut self, ordinal: u32, applied: &[records::Position]) {
        self.all.entry(ordinal).and_modify(|peer| peer.applied.merge(applied));
    }

    /// Those with which there is a session.
    pub fn ordinals(&self) -> Vec<u32> {
        self.greeted().map(Peer::ordinal).collect()
    }

    /// How far the slowest of their clocks is behind this shard's.
    pub fn slowest_ms(&self) -> i64 {
        self.greeted().fold(0, |behind_ms, peer| behind_ms.max(-peer.skew_ms))
    }

    pub fn asker(&self, ordinal: u32) -> Asker {
        Asker { ordinal, session: self.all.get(&ordinal).map(|peer| peer.session) }
    }

    pub fn is_listening(&self, asker: Asker) -> bool {
        self.asker(asker.ordinal) == asker
    }

    /// Sends what has had to wait, unless its session has ended meanwhile.
    pub fn send(&self, asker: Asker, kind: Kind, outbox: &mut Outbox) {
        if self.is_listening(asker) {
            outbox.send(asker.ordinal, kind);
        }
    }

    pub fn answer(&self, asker: Asker, answer: Answer, outbox: &mut Outbox) {
        if answer.id != NO_ANSWER {
            self.send(asker, Kind::Answer(answer), outbox);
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
        let (probes, heard_ms) = ([(); 2].map(|()| Probes::new(self.probe, now)), now.steady_ms);
        self.all.insert(ordinal, Peer { session, probes, heard_ms, ..Peer::default() });
    }

    pub(super) fn excuse_silence(&mut self, now: Now) {
        self.all.values_mut().for_each(|peer| peer.heard_ms = now.steady_ms);
        self.awake_since_ms = now.steady_ms;
    }

    pub fn is_status_due(&self, now: Now) -> bool {
        self.all.values().any(|peer| peer.status_due_ms <= now.steady_ms)
    }

    /// Sends `status` to those that are due one, with the part of each vector that is news to them.
    /// Of this shard's origin they hear nothing past `sealed_at`.
    pub(super) fn send_status(
        &mut self,
        status: &Status,
        store: &Store,
        sealed_at: Option<u64>,
        now: Now,
        outbox: &mut Outbox,
    ) {
        let shown = |end: Position| match sealed_at.filter(|_| end.origin == store.origin()) {
            Some(sealed_at) => Position { offset: end.offset.min(sealed_at), ..end },
            None => end,
        };
        let due = self.all.iter_mut().filter(|(_, peer)| peer.status_due_ms <= now.steady_ms);
        for (&ordinal, peer) in due {
            peer.status_due_ms = now.steady_ms + HEARTBEAT_MS;
            let [applied, held, collected] = &mut peer.told;
            let status = Status {
                applied: applied.catch_up(ends(&store.tables().applied.0).map(shown)),
                // A copy counts its records from the start, though they have yet to be fetched.
                held: match store.is_copying() {
                    true => Vec::new(),
                    false => held.catch_up(ends(store.log().synced_ends()).map(shown)),
                },
                collected: collected.catch_up(ends(store.log().collected())),
                flushed: peer.flushed,
                probe: self.probe,
                probed: peer.status.probe,
                sent_ms: now.steady_ms,
                echo_ms: peer.status.sent_ms,
                ..status.clone()
            };
            outbox.send(ordinal, Kind::Status(Box::new(status)));
        }
    }
}
