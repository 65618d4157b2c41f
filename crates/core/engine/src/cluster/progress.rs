//! How far the members have got: what is committed, what is confirmed, and who lags.
//!
//! A peer's status says how far it has fsynced each origin. For this shard's own, the forwarder's
//! acks say so sooner. Neither needs an epoch: a member never takes a record that its view has voided.

use topicmesh_proto::v1::Member;

use super::{Links, Membership, Peer};
use crate::{Position, position::Vector, store::Store};

pub(crate) struct Progress<'a> {
    membership: Membership<'a>,
    links: &'a Links,
    store: &'a Store,
}

impl<'a> Progress<'a> {
    pub(super) fn new(membership: Membership<'a>, links: &'a Links, store: &'a Store) -> Self {
        Self { membership, links, store }
    }

    /// How far this shard's origin is fsynced on that many members, this one among them.
    pub fn stored_on(&self, shards: usize) -> u64 {
        if !self.membership.is_steady() {
            return 0;
        }
        let synced = self.store.log().synced_end(self.store.origin());
        let Some(others) = shards.checked_sub(2) else { return synced };
        let mut stored: Vec<_> = self.membership.others().map(|it| self.stored_by(it)).collect();
        stored.sort_unstable_by(|a, b| b.cmp(a));
        synced.min(stored.get(others).copied().unwrap_or(0))
    }

    /// Below this offset, no change of view can void this shard's origin.
    pub fn committed(&self) -> u64 {
        self.stored_on(self.membership.majority()).max(self.store.confirms().end())
    }

    /// Whether every member in reach has fsynced all that this shard has written.
    pub fn is_stored_everywhere(&self) -> bool {
        self.is_stored_everywhere_up_to(self.store.log().end(self.store.origin()))
    }

    pub fn is_stored_everywhere_up_to(&self, end: u64) -> bool {
        let mut present = self.membership.others().filter(|&it| self.peer(it).is_some());
        present.all(|member| self.stored_by(member) >= end)
    }

    /// Whether a record is known to be as durable as a confirmed message.
    pub fn is_confirmed(&self, record: Position) -> bool {
        if record.origin == self.store.origin() {
            return record.offset < self.store.confirms().end();
        }
        let records = Vector([(record.origin, record.offset + 1)].into());
        self.peers().any(|peer| peer.has_confirmed(record))
            || self.holders(&records) >= self.membership.confirming()
    }

    /// Whether no change of view can void any of these records.
    pub fn is_committed(&self, records: &Vector) -> bool {
        // What a sealed member writes is void if the next view goes on without it. Others get none of
        // that, but a lone member would be its own majority.
        let (membership, majority) = (self.membership, self.membership.majority());
        let is_sealed_alone = majority == 1 && membership.is_member() && !membership.is_steady();
        !is_sealed_alone && self.holders(records) >= majority
    }

    /// What every member has fsynced, and its writer is not waiting to confirm: a shard that joined
    /// would count as a copy of what it never got. Nothing, while a member is out of reach.
    pub fn held_by_all(&self) -> Vector {
        let mut held = Vector(self.store.log().synced_ends().clone());
        held.lower(self.store.origin(), self.store.confirms().end());
        for member in self.membership.others() {
            let Some(peer) = self.peer(member) else { return Vector::default() };
            held.lower_to(&peer.held);
            held.lower(peer.origin(), peer.status.confirmed);
        }
        held
    }

    /// All that the members had applied by their last statuses, unless one may not have told all.
    pub fn written_by_all(&self) -> Option<Vector> {
        let mut written = self.store.tables().applied.clone();
        for member in self.membership.others() {
            written.raise_to(&self.peer(member).filter(|peer| peer.promise_id() == 0)?.applied);
        }
        Some(written)
    }

    /// About how much of the log the shard at this ordinal lacks.
    pub fn lag_bytes(&self, ordinal: u32) -> u64 {
        let (log, stable) = (self.store.log(), &self.store.tables().stable);
        let applied = self.membership.peers.at(ordinal).map(|peer| &peer.applied);
        let reached = |origin| applied.map_or(0, |it| it.end(origin)).max(stable.end(origin));
        log.ends().keys().map(|&origin| log.bytes_from(origin, reached(origin))).sum()
    }

    fn stored_by(&self, member: Member) -> u64 {
        let said = self.peer(member).map_or(0, |peer| peer.held.end(self.store.origin()));
        self.links.stored_by(member).max(said)
    }

    fn holders(&self, records: &Vector) -> usize {
        let synced = self.store.log().synced_ends();
        let is_here = self.membership.is_member()
            && records.0.iter().all(|(origin, end)| synced.get(origin) >= Some(end));
        usize::from(is_here) + self.peers().filter(|peer| peer.held.covers(&records.0)).count()
    }

    fn peers(&self) -> impl Iterator<Item = &'a Peer> {
        self.membership.others().filter_map(|member| self.peer(member))
    }

    fn peer(&self, member: Member) -> Option<&'a Peer> {
        self.membership.present(member)
    }
}
