//! How far the other members have got: what is confirmed, what is durable, and who lags.
//!
//! Three things tell, and each says what the others cannot:
//!
//! | Source | Says | Because |
//! |---|---|---|
//! | The forwarder's ack | the peer has fsynced this shard's origin | confirms need it, and cannot wait for more |
//! | Its `Progress` record | it has fsynced each origin | it is in the log after all that the peer wrote before, as collection needs |
//! | Its status | it has applied each origin | it comes when no forwarder works, and a peer answers it at once |

use topicmesh_proto::v1::Member;

use super::{Links, Membership};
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

    /// How far this shard's origin is fsynced on that many shards, this one among them.
    pub fn stored_on(&self, shards: usize) -> u64 {
        let synced = self.store.log().synced_end(self.store.origin());
        let Some(others) = shards.checked_sub(2) else { return synced };
        let staying = self.membership.others().filter(|&member| self.is_staying(member));
        let mut stored: Vec<_> = staying.map(|member| self.links.stored_by(member)).collect();
        stored.sort_unstable_by(|a, b| b.cmp(a));
        synced.min(stored.get(others).copied().unwrap_or(0))
    }

    /// Whether every member that is serving has fsynced all that this shard has written.
    pub fn is_stored_everywhere(&self) -> bool {
        let end = self.store.log().end(self.store.origin());
        let mut serving = self.membership.others().filter(|&member| self.membership.serves(member));
        serving.all(|member| self.links.stored_by(member) >= end)
    }

    /// Whether a record is known to be on `copies` disks.
    pub fn is_durable(&self, record: Position) -> bool {
        if record.origin == self.store.origin() {
            return record.offset < self.store.confirms().end();
        }
        let holds = |&member: &Member| self.held(member).is_some_and(|held| held.contains(record));
        self.membership.peers.greeted().any(|peer| peer.has_confirmed(record))
            || self.membership.all().filter(holds).count() >= self.membership.copies()
    }

    /// Whether a member has fsynced all of these records.
    pub fn holds(&self, member: Member, records: &Vector) -> bool {
        self.held(member).map_or(records.0.is_empty(), |held| held.covers(&records.0))
    }

    /// About how much of the log is kept only because the member has not got it.
    pub fn lag_bytes(&self, member: Member) -> u64 {
        let applied = self.membership.peers.of(member).map(|peer| &peer.applied);
        let known = [self.held(member), applied, Some(&self.store.tables().stable)];
        let reached =
            |origin| known.iter().flatten().map(|known| known.end(origin)).max().unwrap_or(0);
        let log = self.store.log();
        log.ends().keys().map(|&origin| log.bytes_from(origin, reached(origin))).sum()
    }

    fn held(&self, member: Member) -> Option<&Vector> {
        self.store.tables().held.get(&member.volume)
    }

    /// Whether a copy on this member counts toward a confirm.
    fn is_staying(&self, member: Member) -> bool {
        self.membership.has_place(member.ordinal)
            && !self.membership.peers.of(member).is_some_and(|peer| peer.status.leaving)
    }
}
