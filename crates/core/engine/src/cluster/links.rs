//! The sending end of a forwarder's link, which carries this shard's origin to one peer. A pack is
//! one or more whole batches, as the log has them.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use prost::Message as _;
use topicmesh_log::{BatchError, Lookup, Origin};
use topicmesh_proto::{peer::Holdings, v1::Member};

use super::Cluster;
use crate::{
    Effect, FORMAT, Flaw, Pace,
    outbox::Outbox,
    pace::Last,
    position::{Vector, ends},
    store::Store,
};

const PACK_BYTES: usize = 1 << 20;
pub(crate) const WINDOW_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(u64);

/// The forwarder starts its link again after any of these.
#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error("the holdings are not those of another shard")]
    Holdings,
    #[error("the other shard runs a release from before views; upgrade all shards of the address")]
    OldRelease,
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("the pack is from a shard that is not in this one's view, or that has restarted since")]
    Fenced,
    #[error("more packs have come than a link may have under way")]
    TooMany,
    #[error("this shard is copying a peer, and takes no forwarded batches until it has")]
    Rebuilding,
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
    sent: u64,
    /// The size and the end of each unacked pack.
    unacked: VecDeque<(usize, u64)>,
    unacked_bytes: usize,
    last_pack: Last,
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
}

impl Cluster {
    pub fn open_link(
        &mut self,
        holdings: &[u8],
        store: &mut Store,
        outbox: &mut Outbox,
    ) -> Result<LinkId, PackError> {
        let holdings = Holdings::decode(holdings).map_err(|_| PackError::Holdings)?;
        let member = holdings.member.filter(|member| member.ordinal != self.me.ordinal);
        let member = member.ok_or(PackError::Holdings)?;
        if holdings.format == 0 {
            return Err(PackError::OldRelease);
        }
        let (id, origin) = (LinkId(outbox.next_id()), Origin(holdings.origin));
        let sent = Vector::from_proto(&holdings.held).end(self.origin);
        self.links.stored.insert(member.ordinal, (member, sent));
        let (unacked, last_pack) = Default::default();
        let link = Link { member, origin, sent, unacked, unacked_bytes: 0, last_pack };
        self.links.all.insert(id, link);
        self.peers.owe_status();
        self.confirm(store);
        Ok(id)
    }

    pub fn close_link(&mut self, link: LinkId) {
        self.links.all.remove(&link);
        self.peers.owe_status();
    }

    pub fn close_all_links(&mut self, outbox: &mut Outbox) {
        self.links = Links::default();
        outbox.push(Effect::CloseLinks);
    }

    /// How long until the first pack that waits for more is due.
    pub fn pack_wait_us(&self, store: &Store) -> Option<u64> {
        self.links.all.values().filter_map(|link| self.wait_us(link, store)).min()
    }

    /// How long what is new should still wait for more. An idle link takes it at once, unless its peer
    /// only stores it: no confirm can come before this shard's own fsync, so it goes along with that.
    fn wait_us(&self, link: &Link, store: &Store) -> Option<u64> {
        let (Pace { pack_us, bytes, .. }, log) = (self.config.pace, store.log());
        if link.sent >= log.end(self.origin) {
            return None;
        }
        let only_stores = || self.peers.of(link.member).is_some_and(|peer| peer.status.only_stores);
        let for_sync_us = store.sync_wait_us().filter(|_| only_stores());
        let for_gap_us =
            link.last_pack.left_us(pack_us, self.now).filter(|_| !link.unacked.is_empty());
        for_sync_us.or(for_gap_us).filter(|_| log.bytes_from(self.origin, link.sent) < bytes)
    }

    pub fn next_pack(
        &mut self,
        id: LinkId,
        store: &mut Store,
        outbox: &mut Outbox,
    ) -> Option<Vec<Bytes>> {
        let link = self.links.all.get(&id).filter(|link| self.wait_us(link, store).is_none());
        let (origin, log) = (self.origin, store.reads().log);
        let link =
            link.filter(|it| it.sent < log.end(origin) && it.unacked_bytes < WINDOW_BYTES)?;
        let may_send = self.stances.is_member()
            && (!self.stances.is_sealed() || self.config.has(Flaw::SkipSeal))
            && self.membership().contains(link.member)
            && self.peers.origin_of(link.member) == Some(link.origin);
        // It may have fetched some, as a shard does before it joins.
        let held = self.peers.of(link.member).map_or(0, |peer| peer.held.end(origin));
        let (mut end, mut parts, mut size_bytes) = (link.sent.max(held), Vec::new(), 0);
        while may_send
            && (log.collected_end(origin)..log.end(origin)).contains(&end)
            && size_bytes < self.config.step_bytes(PACK_BYTES)
            && let Lookup::Found(batch) = log.read(origin, end)
        {
            end = batch.header().end;
            size_bytes += batch.bytes().len();
            parts.push(batch.bytes().clone());
        }
        let link = self.links.all.get_mut(&id).filter(|_| !parts.is_empty())?;
        link.unacked.push_back((size_bytes, end));
        link.last_pack = Last::at(self.now);
        (link.sent, link.unacked_bytes) = (end, link.unacked_bytes + size_bytes);
        outbox.count().forwarded_bytes += size_bytes as u64;
        Some(parts)
    }

    pub fn pack_stored(&mut self, link: LinkId, store: &mut Store) {
        let Some(link) = self.links.all.get_mut(&link) else { return };
        let Some((size_bytes, end)) = link.unacked.pop_front() else { return };
        link.unacked_bytes -= size_bytes;
        let member = link.member;
        self.links.stored.insert(member.ordinal, (member, end.max(self.links.stored_by(member))));
        self.confirm(store);
    }
}

/// Where a link to this shard starts. `None` while it takes no packs.
pub(crate) fn holdings(store: &Store) -> Option<Bytes> {
    let held = ends(store.log().synced_ends()).map(Into::into).collect();
    let (member, origin) = (Some(store.me()), store.origin().0);
    (!store.is_copying())
        .then(|| Holdings { member, origin, held, format: FORMAT }.encode_to_vec().into())
}
