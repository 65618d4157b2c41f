//! The two ends of a forwarder's link. A pack is one or more whole batches, as the log has them.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use prost::Message as _;
use topicmesh_log::{Batch, BatchError, Log, Lookup, Origin};
use topicmesh_proto::{peer::Holdings, v1::Member};

use super::peers::Peers;
use crate::{Position, position::Vector, shard::Shard};

const PACK_BYTES: usize = 1 << 20;
const WINDOW_BYTES: usize = 8 << 20;
/// How long a peer may get nothing from an origin's own writer before others step in, and for how
/// long they then do.
const STALL_MS: u64 = 1000;
const RELAY_MS: u64 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(u64);

/// The forwarder starts its link again after any of these.
#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error("the holdings are not those of another shard")]
    Holdings,
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("a batch starts at {found}, but this shard's log ends at {end}")]
    Gap { found: Position, end: u64 },
    #[error("this shard is copying a peer, and takes no forwarded batches until it has")]
    Rebuilding,
    #[error("this shard's volume has no room for a batch of {0} bytes; raise storage.size")]
    NoRoom(usize),
}

#[derive(Default)]
pub(crate) struct Links {
    all: BTreeMap<LinkId, Link>,
    /// How far each volume has fsynced this shard's origin.
    stored: BTreeMap<u32, (Member, u64)>,
}

struct Link {
    member: Member,
    /// The receiver's, which tells one run of it from the next.
    origin: Origin,
    sent: Vector,
    /// For each unacked pack, its size and how far this shard's origin has been sent with it.
    unacked: VecDeque<(usize, u64)>,
    unacked_bytes: usize,
    /// Other origins that the receiver is behind on.
    lagging: BTreeMap<Origin, Lag>,
    relays_first: bool,
}

#[derive(Default)]
struct Lag {
    offset: u64,
    since_ms: u64,
    relay_until_ms: u64,
}

impl Links {
    pub fn stored_by(&self, member: Member) -> u64 {
        self.stored
            .get(&member.ordinal)
            .filter(|(stored, _)| *stored == member)
            .map_or(0, |&(_, end)| end)
    }

    pub fn ordinals(&self) -> Vec<u32> {
        self.all.values().map(|link| link.member.ordinal).collect()
    }

    pub fn close_all(&mut self) {
        self.all.clear();
    }
}

impl Link {
    /// How far the receiver has said that it has an origin, from whichever shard.
    fn applied(&self, origin: Origin, peers: &Peers) -> u64 {
        let peer = peers.of(self.member).filter(|peer| peer.origin() == self.origin);
        peer.map_or(0, |peer| peer.applied.end(origin))
    }

    /// Adds the origin's batches from `offset` on, until the pack is full.
    fn pack(&mut self, origin: Origin, mut offset: u64, log: &mut Log, pack: &mut Pack) {
        // Below this the log has holes, which a receiver can only get past by rebuilding.
        let collected = log.collected_end(origin);
        while (collected..log.end(origin)).contains(&offset)
            && pack.size_bytes < pack.limit_bytes
            && let Lookup::Found(batch) = log.read(origin, offset)
        {
            offset = batch.header().end;
            pack.size_bytes += batch.bytes().len();
            pack.parts.push(batch.bytes().clone());
            self.sent.raise(origin, offset);
        }
    }
}

struct Pack {
    limit_bytes: usize,
    parts: Vec<Bytes>,
    size_bytes: usize,
}

impl Shard {
    /// Where a link to this shard starts. `None` while it takes no packs.
    pub fn holdings(&self) -> Option<Bytes> {
        let held = Vector::default().catch_up(self.log.synced_ends());
        let holdings = Holdings { member: Some(self.me), origin: self.origin.0, held };
        (!self.repair.is_copying).then(|| holdings.encode_to_vec().into())
    }

    /// Whether this shard's forwarder, or a peer's, has a link to that shard.
    pub(crate) fn is_linked(&self, ordinal: u32) -> bool {
        self.links.all.values().any(|link| link.member.ordinal == ordinal)
            || self.peers.greeted().any(|peer| peer.status.linked.contains(&ordinal))
    }

    /// Starts to send to the shard whose [`holdings`](Self::holdings) these are.
    pub fn open_link(&mut self, holdings: &[u8]) -> Result<LinkId, PackError> {
        let holdings = Holdings::decode(holdings).map_err(|_| PackError::Holdings)?;
        let member = holdings
            .member
            .filter(|member| member.ordinal != self.me.ordinal)
            .ok_or(PackError::Holdings)?;
        let (id, sent) = (LinkId(self.next_id()), Vector::from_proto(&holdings.held));
        self.links.stored.insert(member.ordinal, (member, sent.end(self.origin)));
        let link = Link {
            member,
            origin: Origin(holdings.origin),
            sent,
            unacked: VecDeque::new(),
            unacked_bytes: 0,
            lagging: BTreeMap::new(),
            relays_first: false,
        };
        self.links.all.insert(id, link);
        self.renewals.note_contact();
        self.choose_relays();
        self.peers.owe_status();
        self.update_confirmed();
        self.has_work = true;
        Ok(id)
    }

    pub fn close_link(&mut self, link: LinkId) {
        self.links.all.remove(&link);
        self.peers.owe_status();
    }

    /// The parts of the link's next pack, if there is anything to send and room to send it.
    pub fn next_pack(&mut self, link: LinkId) -> Option<Vec<Bytes>> {
        let link =
            self.links.all.get_mut(&link).filter(|link| link.unacked_bytes < WINDOW_BYTES)?;
        let relayed =
            link.lagging.iter().filter(|(_, lag)| self.now.steady_ms < lag.relay_until_ms);
        let start =
            |(&origin, _)| (origin, link.sent.end(origin).max(link.applied(origin, &self.peers)));
        let mut origins: Vec<_> = relayed.map(start).collect();
        // Confirms count this link's acks, so our own batches go even if others have relayed them.
        let collected = self.log.collected_end(self.origin);
        let own =
            link.sent.end(self.origin).max(collected.min(link.applied(self.origin, &self.peers)));
        if origins.is_empty() && own >= self.log.end(self.origin) {
            return None;
        }
        link.relays_first = !link.relays_first;
        origins.insert(if link.relays_first { origins.len() } else { 0 }, (self.origin, own));
        let mut pack = Pack {
            limit_bytes: self.config.step_bytes(PACK_BYTES),
            parts: Vec::new(),
            size_bytes: 0,
        };
        origins
            .into_iter()
            .for_each(|(origin, offset)| link.pack(origin, offset, &mut self.log, &mut pack));
        pack.parts.first()?;
        link.unacked.push_back((pack.size_bytes, link.sent.end(self.origin)));
        link.unacked_bytes += pack.size_bytes;
        self.counters.forwarded_bytes += pack.size_bytes as u64;
        Some(pack.parts)
    }

    /// The receiver has fsynced the link's oldest unacked pack.
    pub fn pack_stored(&mut self, link: LinkId) {
        let Some(link) = self.links.all.get_mut(&link) else { return };
        let Some((size_bytes, end)) = link.unacked.pop_front() else { return };
        link.unacked_bytes -= size_bytes;
        let member = link.member;
        let end = end.max(self.links.stored_by(member));
        self.links.stored.insert(member.ordinal, (member, end));
        self.update_confirmed();
        self.has_work = true;
    }

    /// Finds the origins that a peer is behind on, and that their own writer is not bringing it.
    pub(crate) fn choose_relays(&mut self) {
        let now_ms = self.now.steady_ms;
        for link in self.links.all.values_mut() {
            for (&origin, &end) in self.log.ends() {
                if origin == self.origin || origin == link.origin || end <= link.sent.end(origin) {
                    if link.lagging.get(&origin).is_some_and(|lag| lag.relay_until_ms <= now_ms) {
                        link.lagging.remove(&origin);
                    }
                    continue;
                }
                let offset = link.applied(origin, &self.peers);
                let writer = self.peers.greeted().find(|peer| peer.origin() == origin);
                let is_fed = writer
                    .is_some_and(|writer| writer.status.linked.contains(&link.member.ordinal));
                let lag = link.lagging.entry(origin).or_insert(Lag {
                    offset,
                    since_ms: now_ms,
                    relay_until_ms: 0,
                });
                if offset != lag.offset || offset >= end {
                    (lag.offset, lag.since_ms) = (offset, now_ms);
                }
                // A receiver that says nothing is busy or paused, and more packs would not help it.
                let heard_ms = self.peers.of(link.member).map_or(now_ms, |peer| peer.heard_ms);
                if lag.since_ms + STALL_MS <= heard_ms {
                    lag.relay_until_ms = now_ms + RELAY_MS;
                } else if !is_fed && offset < end {
                    lag.relay_until_ms = lag.relay_until_ms.max(now_ms + STALL_MS / 4);
                }
            }
        }
    }

    /// Whether there is room for another pack. Packs may use the reserve that publishers may not,
    /// since they bring the checkpoints that free the disk.
    pub fn accepts_packs(&self) -> bool {
        self.log.unsynced_bytes() <= self.config.unsynced_bytes() && self.has_room_on_volume()
    }

    /// The pack may be confirmed once [`synced`](Self::synced) has reached the result, even if all
    /// of it was here already: the first copy may not be on disk yet.
    pub fn store_pack(&mut self, mut pack: Bytes) -> Result<u64, PackError> {
        if self.repair.is_copying {
            return Err(PackError::Rebuilding);
        }
        let mut result = Ok(());
        while !pack.is_empty() && result.is_ok() {
            result = Batch::take(&mut pack)
                .map_err(Into::into)
                .and_then(|batch| self.store_batch(batch));
        }
        self.witness();
        self.wake_stalled_consumers();
        self.has_work = true;
        result.map(|()| self.log.appended())
    }

    fn store_batch(&mut self, batch: Batch) -> Result<(), PackError> {
        let (header, end) = (batch.header(), self.log.end(batch.header().origin));
        if header.first == end && header.origin != self.origin && self.log.wants(header) {
            if !self.fits_volume(batch.bytes().len(), 2) {
                return Err(PackError::NoRoom(batch.bytes().len()));
            }
            self.append(Arc::new(batch));
        } else if header.end > end {
            return Err(PackError::Gap {
                found: Position { origin: header.origin, offset: header.first },
                end,
            });
        }
        Ok(())
    }

    pub fn synced(&self) -> u64 {
        self.log.synced()
    }
}
