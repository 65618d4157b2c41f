//! The sessions with the other shards, and what each has said of itself.

use std::{collections::BTreeMap, mem};

use topicmesh_log::Origin;
use topicmesh_proto::{
    peer::{Answer, PeerMessage, Status, peer_message::Kind},
    v1::Member,
};

use super::barrier::Probes;
use crate::{
    Effect, Now, Phase, Position,
    position::Vector,
    shard::{Shard, clients::deletes::Deleter},
};

const HEARTBEAT_MS: u64 = 250;
/// A peer that says nothing for this long is out of sync.
pub(crate) const SILENCE_MS: u64 = 3000;

#[derive(Default)]
pub(crate) struct Peers {
    pub all: BTreeMap<u32, Peer>,
    /// The number of the latest barrier, and of the latest that the peers were told of.
    pub probe: u64,
    pub sent_probe: u64,
}

#[derive(Default)]
pub(crate) struct Peer {
    pub session: u64,
    /// The latest, without its vectors. It names no member until the peer has greeted.
    pub status: Status,
    pub applied: Vector,
    pub collected: Vector,
    pub skew_ms: i64,
    pub probes: Probes,
    pub heard_ms: u64,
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
    pub fn origin(&self) -> Origin {
        Origin(self.status.origin)
    }

    pub fn is_serving(&self) -> bool {
        self.status.serving > 0
    }

    pub fn has_confirmed(&self, record: Position) -> bool {
        record.origin == self.origin() && record.offset < self.status.confirmed
    }
}

impl Peers {
    pub fn greeted(&self) -> impl Iterator<Item = &Peer> {
        self.all.values().filter(|peer| peer.status.member.is_some())
    }

    pub fn at(&self, ordinal: u32) -> Option<&Peer> {
        self.all.get(&ordinal).filter(|peer| peer.status.member.is_some())
    }

    pub fn of(&self, member: Member) -> Option<&Peer> {
        self.at(member.ordinal).filter(|peer| peer.status.member == Some(member))
    }

    pub fn excuse(&mut self, now: Now) {
        self.all.values_mut().for_each(|peer| peer.heard_ms = now.steady_ms);
    }

    pub fn owe_status(&mut self) {
        self.all.values_mut().for_each(|peer| peer.status_due_ms = 0);
    }

    pub fn owe_status_to(&mut self, origin: Origin) {
        self.all
            .values_mut()
            .filter(|peer| peer.origin() == origin)
            .for_each(|peer| peer.status_due_ms = 0);
    }
}

impl Shard {
    /// Starts a session, in place of any that there was.
    pub fn peer_connected(&mut self, ordinal: u32) {
        if ordinal != self.me.ordinal {
            self.peer_disconnected(ordinal);
            let (session, probes) = (self.next_id(), Probes::after(self.peers.probe));
            self.peers.all.insert(
                ordinal,
                Peer { session, probes, heard_ms: self.now.steady_ms, ..Peer::default() },
            );
            // Before any ask, or the peer would miss that this shard then stops serving.
            self.seal();
            self.send_statuses();
        }
    }

    pub fn peer_disconnected(&mut self, ordinal: u32) {
        self.has_work = true;
        if let Some(peer) = self.peers.all.remove(&ordinal) {
            if peer.is_serving() {
                self.absences.begin(ordinal, peer.heard_ms, false);
            }
            self.renewals.note_contact();
            self.cut_off(ordinal);
            self.relink_all();
        }
    }

    pub fn peer_message(&mut self, ordinal: u32, message: PeerMessage) {
        let (Some(peer), Some(kind)) = (self.peers.all.get_mut(&ordinal), message.kind) else {
            return;
        };
        peer.heard_ms = self.now.steady_ms;
        self.has_work = true;
        self.hear(ordinal, kind);
    }

    fn hear(&mut self, from: u32, message: Kind) {
        match message {
            Kind::Status(status) => self.hear_status(from, status),
            Kind::Ask(ask) => match Deleter::of(self.asker(from), &ask) {
                Some(deleter) => self.hear_deleter(deleter),
                None => self.hear_ask(from, ask),
            },
            Kind::Answer(answer) => self.hear_answer(from, answer),
            Kind::Deliver(deliver) => self.hear_delivery(from, &deliver),
            Kind::Fetch(span) => self.hear_fetch(from, span.into()),
            Kind::Fetched(fetched) => self.hear_fetched(from, fetched),
            Kind::SendTables(members) => self.hear_tables_wanted(from, members),
            Kind::Tables(tables) => self.hear_tables(from, *tables),
        }
    }

    /// A queue's home and its consumers talk in the same way when they are on one shard.
    pub(crate) fn send(&mut self, ordinal: u32, kind: Kind) {
        if ordinal == self.me.ordinal {
            self.hear(ordinal, kind);
        } else if self.peers.all.contains_key(&ordinal) {
            self.effects
                .push_back(Effect::Send { ordinal, message: PeerMessage { kind: Some(kind) } });
        }
    }

    pub(crate) fn asker(&self, ordinal: u32) -> Asker {
        Asker { ordinal, session: self.peers.all.get(&ordinal).map(|peer| peer.session) }
    }

    /// Sends an answer that has had to wait.
    pub(crate) fn answer_later(&mut self, asker: Asker, answer: Answer) {
        if answer.id != 0 && self.asker(asker.ordinal) == asker {
            self.send(asker.ordinal, Kind::Answer(answer));
        }
    }

    fn hear_status(&mut self, ordinal: u32, mut status: Status) {
        if status.member.is_none_or(|member| member.ordinal != ordinal) {
            tracing::error!(ordinal, "a peer gave another shard's ordinal");
            return self.drop_peer(ordinal);
        }
        let peer = self.peers.all.get_mut(&ordinal).expect("it has just been heard");
        peer.applied.merge(&mem::take(&mut status.applied));
        peer.collected.merge(&mem::take(&mut status.collected));
        peer.skew_ms = status.wall_us.wrapping_sub(self.now.wall_us) as i64 / 1000;
        peer.probes.answered(status.probed, peer.applied.end(Origin(status.origin)));
        if status.probe > peer.status.probe {
            peer.status_due_ms = 0;
        }
        let (serving, leaving, disk_full) = (status.serving, status.leaving, status.disk_full);
        let before = mem::replace(&mut peer.status, status);
        if before.serving != serving || before.linked != peer.status.linked {
            self.renewals.note_contact();
        }
        if leaving || before.serving > 0 && serving == 0 {
            self.absences.begin(ordinal, self.now.steady_ms, leaving);
        }
        if before.serving != serving {
            if before.serving > 0 {
                self.cut_off(ordinal);
            }
            self.relink_all();
        }
        if before.disk_full != disk_full {
            self.check_disks();
        }
        if before.leaving != leaving {
            self.registry.reconcile_ms = 0;
        }
    }

    pub(crate) fn drop_silent_peers(&mut self) {
        let silent = self.peers.all.iter().filter(|(_, peer)| {
            peer.heard_ms + SILENCE_MS <= self.now.steady_ms && !self.awaits_tables_on(peer.session)
        });
        for ordinal in silent.map(|(&ordinal, _)| ordinal).collect::<Vec<_>>() {
            tracing::warn!(ordinal, "a peer has gone silent");
            self.drop_peer(ordinal);
        }
    }

    pub(crate) fn drop_peer(&mut self, ordinal: u32) {
        self.peer_disconnected(ordinal);
        self.effects.push_back(Effect::DropPeer { ordinal });
    }

    pub(crate) fn send_statuses(&mut self) {
        self.peers.begin_probe(self.now);
        if self.peers.all.values().all(|peer| peer.status_due_ms > self.now.steady_ms) {
            return;
        }
        let status = Status {
            member: Some(self.me),
            origin: self.origin.0,
            confirmed: self.confirms.end,
            serving: if self.is_serving() { self.life.servings } else { 0 },
            leaving: matches!(self.life.phase, Phase::Draining | Phase::Stopping)
                && self.homes.live.is_empty(),
            has_served: self.life.servings > 0,
            whole: self.is_whole(),
            disk_full: self.space.is_full,
            linked: self.links.ordinals(),
            wall_us: self.now.wall_us,
            probe: self.peers.probe,
            ..Status::default()
        };
        for (&ordinal, peer) in
            self.peers.all.iter_mut().filter(|(_, peer)| peer.status_due_ms <= self.now.steady_ms)
        {
            peer.status_due_ms = self.now.steady_ms + HEARTBEAT_MS;
            let status = Status {
                applied: peer.told_applied.catch_up(&self.tables.applied.0),
                collected: peer.told_collected.catch_up(self.log.collected()),
                probed: peer.status.probe,
                ..status.clone()
            };
            self.effects.push_back(Effect::Send {
                ordinal,
                message: PeerMessage { kind: Some(Kind::Status(status)) },
            });
        }
    }
}
