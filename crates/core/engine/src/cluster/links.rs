//! The two ends of a forwarder's link. A pack is one or more whole batches, as the log has them.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use prost::Message as _;
use topicmesh_log::{Batch, BatchError, Lookup, Origin};
use topicmesh_proto::{peer::Holdings, v1::Member};

use super::peers::Peers;
use crate::{
    Config, Now, Position,
    outbox::Outbox,
    position::Vector,
    store::{Reader, Store},
};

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
    /// Alternates, so that neither this shard's origin nor the relayed ones starve the other.
    relays_first: bool,
}

#[derive(Default)]
struct Lag {
    offset: u64,
    since_ms: u64,
    relay_until_ms: u64,
}

impl Links {
    /// The shards that this one's forwarder has a link to.
    pub fn ordinals(&self) -> Vec<u32> {
        self.all.values().map(|link| link.member.ordinal).collect()
    }

    pub(super) fn stored_by(&self, member: Member) -> u64 {
        let stored = self.stored.get(&member.ordinal).filter(|(stored, _)| *stored == member);
        stored.map_or(0, |&(_, end)| end)
    }

    pub(super) fn open(
        &mut self,
        holdings: &[u8],
        store: &Store,
        outbox: &mut Outbox,
    ) -> Result<LinkId, PackError> {
        let holdings = Holdings::decode(holdings).map_err(|_| PackError::Holdings)?;
        let member = holdings.member.filter(|member| member.ordinal != store.me().ordinal);
        let member = member.ok_or(PackError::Holdings)?;
        let (id, sent) = (LinkId(outbox.next_id()), Vector::from_proto(&holdings.held));
        self.stored.insert(member.ordinal, (member, sent.end(store.origin())));
        let link = Link {
            member,
            origin: Origin(holdings.origin),
            sent,
            unacked: VecDeque::new(),
            unacked_bytes: 0,
            lagging: BTreeMap::new(),
            relays_first: false,
        };
        self.all.insert(id, link);
        Ok(id)
    }

    pub(super) fn close(&mut self, link: LinkId) {
        self.all.remove(&link);
    }

    pub(super) fn close_all(&mut self) {
        self.all.clear();
    }

    pub(super) fn next_pack(
        &mut self,
        link: LinkId,
        store: &mut Store,
        peers: &Peers,
        config: &Config,
        now: Now,
    ) -> Option<Vec<Bytes>> {
        let link = self.all.get_mut(&link).filter(|link| link.unacked_bytes < WINDOW_BYTES)?;
        let (ours, log) = (store.origin(), store.reads().log);
        let relayed = link.lagging.iter().filter(|(_, lag)| now.steady_ms < lag.relay_until_ms);
        let start = |(&origin, _)| (origin, link.sent.end(origin).max(link.applied(origin, peers)));
        let mut origins: Vec<_> = relayed.map(start).collect();
        // Confirms count this link's acks, so our own batches go even if others have relayed them.
        let own = link.sent.end(ours).max(log.collected_end(ours).min(link.applied(ours, peers)));
        if origins.is_empty() && own >= log.end(ours) {
            return None;
        }
        link.relays_first = !link.relays_first;
        origins.insert(if link.relays_first { origins.len() } else { 0 }, (ours, own));
        let mut pack =
            Pack { limit_bytes: config.step_bytes(PACK_BYTES), parts: Vec::new(), size_bytes: 0 };
        origins.into_iter().for_each(|(origin, offset)| link.pack(origin, offset, log, &mut pack));
        pack.parts.first()?;
        link.unacked.push_back((pack.size_bytes, link.sent.end(ours)));
        link.unacked_bytes += pack.size_bytes;
        Some(pack.parts)
    }

    pub(super) fn pack_stored(&mut self, link: LinkId) {
        let Some(link) = self.all.get_mut(&link) else { return };
        let Some((size_bytes, end)) = link.unacked.pop_front() else { return };
        link.unacked_bytes -= size_bytes;
        let member = link.member;
        self.stored.insert(member.ordinal, (member, end.max(self.stored_by(member))));
    }

    /// Finds the origins that a peer is behind on, and that their own writer is not bringing it.
    pub(super) fn choose_relays(&mut self, store: &Store, peers: &Peers, now: Now) {
        let now_ms = now.steady_ms;
        for link in self.all.values_mut() {
            for (&origin, &end) in store.log().ends() {
                if origin == store.origin() || origin == link.origin || end <= link.sent.end(origin)
                {
                    if link.lagging.get(&origin).is_some_and(|lag| lag.relay_until_ms <= now_ms) {
                        link.lagging.remove(&origin);
                    }
                    continue;
                }
                let offset = link.applied(origin, peers);
                let writer = peers.greeted().find(|peer| peer.origin() == origin);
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
                let heard_ms = peers.of(link.member).map_or(now_ms, |peer| peer.heard_ms);
                if lag.since_ms + STALL_MS <= heard_ms {
                    lag.relay_until_ms = now_ms + RELAY_MS;
                } else if !is_fed && offset < end {
                    lag.relay_until_ms = lag.relay_until_ms.max(now_ms + STALL_MS / 4);
                }
            }
        }
    }
}

impl Link {
    /// How far the receiver has said that it has an origin, from whichever shard.
    fn applied(&self, origin: Origin, peers: &Peers) -> u64 {
        let peer = peers.of(self.member).filter(|peer| peer.origin() == self.origin);
        peer.map_or(0, |peer| peer.applied.end(origin))
    }

    /// Adds the origin's batches from `offset` on, until the pack is full.
    fn pack(&mut self, origin: Origin, mut offset: u64, log: &mut Reader, pack: &mut Pack) {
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

/// Where a link to this shard starts. `None` while it takes no packs.
pub(crate) fn holdings(store: &Store) -> Option<Bytes> {
    let held = Vector::default().catch_up(store.log().synced_ends());
    let holdings = Holdings { member: Some(store.me()), origin: store.origin().0, held };
    (!store.is_copying()).then(|| holdings.encode_to_vec().into())
}

/// Appends the batches of a pack that the log lacks. Those before an error stay.
pub(crate) fn store_pack(store: &mut Store, mut pack: Bytes) -> Result<(), PackError> {
    if store.is_copying() {
        return Err(PackError::Rebuilding);
    }
    while !pack.is_empty() {
        let batch = Batch::take(&mut pack)?;
        let (header, end) = (batch.header(), store.log().end(batch.header().origin));
        if header.first == end && header.origin != store.origin() && store.log().wants(header) {
            if !store.fits_volume(batch.bytes().len(), 2) {
                return Err(PackError::NoRoom(batch.bytes().len()));
            }
            store.append(Arc::new(batch));
        } else if header.end > end {
            let found = Position { origin: header.origin, offset: header.first };
            return Err(PackError::Gap { found, end });
        }
    }
    Ok(())
}
