//! Which volumes make up the address, and which of them are at work.

use topicmesh_proto::v1::{Member, Members};

use super::{Peer, Peers};
use crate::{Now, QueueId};

/// The latest members that this shard knows of, with what it hears from them.
#[derive(Clone, Copy)]
pub(crate) struct Membership<'a> {
    pub(super) me: Member,
    pub(super) members: &'a Members,
    /// How many shards there should be, once the subscription service has said.
    pub(super) places: Option<u32>,
    pub(super) wanted_copies: u32,
    pub(super) peers: &'a Peers,
    pub(super) now: Now,
}

impl<'a> Membership<'a> {
    pub fn members(self) -> &'a Members {
        self.members
    }

    /// With the founders' places that nobody has taken, whose volume is 0.
    pub fn all(self) -> impl Iterator<Item = Member> + 'a {
        self.members.members.iter().copied()
    }

    /// Without this shard, and without the places that nobody has taken.
    pub fn others(self) -> impl Iterator<Item = Member> + 'a {
        self.all().filter(move |member| member.ordinal != self.me.ordinal && member.volume != 0)
    }

    pub fn contains(self, member: Member) -> bool {
        self.members.members.contains(&member)
    }

    /// False for a shard that has been scaled away.
    pub fn has_place(self, ordinal: u32) -> bool {
        self.places.is_none_or(|places| ordinal < places)
    }

    /// How many shards there may be, with those that are evicted, draining or yet to join.
    pub fn size(self) -> usize {
        self.members.members.len().max(self.places.unwrap_or(0) as usize)
    }

    /// False while a shard is evicted, or the number of shards is not known.
    pub fn has_every_place(self) -> bool {
        let is_taken = |place| self.all().any(|member| member.ordinal == place);
        self.places.is_some_and(|places| (0..places).all(is_taken))
    }

    /// On how many disks a message must be before it is confirmed.
    pub fn copies(self) -> usize {
        self.wanted_copies.min(self.places.unwrap_or(u32::MAX)).max(1) as usize
    }

    /// On how many disks a checkpoint counts as stored. No more than a majority, so that deliveries
    /// go on through a roll even where confirms wait.
    pub fn checkpoint_copies(self) -> usize {
        self.copies().min(self.size() / 2 + 1)
    }

    /// Whether another member is in reach and serving.
    pub fn serves(self, member: Member) -> bool {
        self.peers.of(member).is_some_and(Peer::is_serving)
    }

    /// Whether every other member is serving, and this shard is getting what they write.
    pub fn sees_everyone(self) -> bool {
        let is_heard = |peer: &Peer| peer.is_serving() && !peer.is_stuck(self.now);
        self.others().all(|member| self.peers.of(member).is_some_and(is_heard))
    }

    pub fn can_confirm(self) -> bool {
        self.workers().count() >= self.copies()
    }

    /// Chores that any shard could do are left to one, only to avoid doing them twice.
    pub fn is_coordinator(self) -> bool {
        self.workers().min() == Some(self.me.ordinal)
    }

    /// Whether a queue without a home is this shard's to take. Spreads them by rendezvous hashing.
    pub fn is_chosen_for(self, queue: QueueId) -> bool {
        let weight =
            |ordinal: &u32| fastrand::Rng::with_seed(queue.0 ^ u64::from(*ordinal) << 32).u64(..);
        self.workers().max_by_key(weight) == Some(self.me.ordinal)
    }

    /// Whether every member that has not been scaled away has a session with this shard.
    pub fn reaches_every_place(self) -> bool {
        self.others().all(|member| {
            !self.has_place(member.ordinal) || self.peers.at(member.ordinal).is_some()
        })
    }

    /// The ordinals that can take on work, as far as this shard can tell.
    pub(super) fn workers(self) -> impl Iterator<Item = u32> + 'a {
        let serving = self.others().filter(move |&member| self.serves(member));
        serving.map(|member| member.ordinal).chain([self.me.ordinal])
    }
}
