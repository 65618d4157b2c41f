//! Which volumes make up the address, and which of them are at work.

use topicmesh_log::Origin;
use topicmesh_proto::v1::{Member, View};

use super::{Barrier, Peer, Peers, Stances, peers::HEARTBEAT_MS};
use crate::{Now, store::Store};

/// The latest view that this shard knows of, with what it hears from the members.
#[derive(Clone, Copy)]
pub(crate) struct Membership<'a> {
    pub(super) me: Member,
    pub(super) stances: &'a Stances,
    /// How many shards there should be, once the subscription service has said.
    pub(super) places: Option<u32>,
    pub(super) peers: &'a Peers,
    pub(super) now: Now,
}

/// How people are told of a view.
pub(crate) fn name_of(lineage: u64, epoch: u64) -> String {
    format!("{lineage:016x}-{epoch}")
}

impl<'a> Membership<'a> {
    #[inline]
    pub fn view(self) -> &'a View {
        self.stances.latest()
    }

    pub fn all(self) -> impl Iterator<Item = Member> + 'a {
        self.view().members.iter().copied()
    }

    pub fn others(self) -> impl Iterator<Item = Member> + 'a {
        self.all().filter(move |&member| member != self.me)
    }

    /// The other members that this shard has a session with.
    pub fn in_reach(self) -> impl Iterator<Item = &'a Peer> {
        self.others().filter_map(move |member| self.peers.of(member))
    }

    pub fn contains(self, member: Member) -> bool {
        self.view().members.contains(&member)
    }

    pub fn is_member(self) -> bool {
        self.stances.is_member()
    }

    /// Whether this shard is a member, and is not sealed.
    pub fn is_steady(self) -> bool {
        self.is_member() && !self.stances.is_sealed()
    }

    pub fn is_leader(self) -> bool {
        self.is_member() && self.view().leader == self.me.ordinal
    }

    /// Whether this volume has records of a lineage that the latest view does not go on from.
    pub fn is_foreign(self, store: &Store) -> bool {
        let view = self.view();
        ![0, self.stances.lineage()].contains(&view.lineage)
            && !store.log().ends().is_empty()
            && !view.heirs.contains(&self.me.volume)
            && self.stances.promise().is_none()
    }

    /// How many shards there should be; 0 if that is not known.
    #[inline]
    pub fn places(self) -> u32 {
        self.places.unwrap_or(self.view().places)
    }

    /// False for a shard that has been scaled away.
    pub fn has_place(self, ordinal: u32) -> bool {
        self.places.is_none_or(|places| ordinal < places)
    }

    /// The ordinals that should have a member, and have none.
    pub fn empty_places(self) -> impl Iterator<Item = u32> + 'a {
        (0..self.places()).filter(move |&place| self.all().all(|member| member.ordinal != place))
    }

    /// On how many disks a record is committed: no change of view can void it.
    pub fn majority(self) -> usize {
        self.view().members.len() / 2 + 1
    }

    /// On how many disks a record is confirmed.
    pub fn confirming(self) -> usize {
        self.majority().max(self.view().copies as usize)
    }

    /// Whether enough members have just been heard to confirm what is written now. A death, a commit
    /// or a redrive waits for that, since it puts new messages in the place of confirmed ones.
    pub fn can_confirm(self) -> bool {
        let is_heard = |peer: &&Peer| self.now.steady_ms < peer.heard_ms + 3 * HEARTBEAT_MS;
        let heard = self.others().filter_map(|member| self.present(member)).filter(is_heard);
        1 + heard.count() >= self.confirming()
    }

    /// A member that is in reach, and is in this view or is about to install it.
    pub fn present(self, member: Member) -> Option<&'a Peer> {
        let id = self.view().id;
        self.peers.of(member).filter(|peer| peer.view_id() == id || peer.promise_id() == id)
    }

    pub fn serves(self, member: Member) -> bool {
        self.present(member).is_some_and(Peer::is_serving)
    }

    /// Whether what this peer asks counts. One that is joining may have installed its view first.
    pub fn admits(self, ordinal: u32) -> bool {
        let member = self.peers.at(ordinal).map_or(self.me, Peer::member);
        self.contains(member)
            || self.stances.promise().is_some_and(|it| it.members.contains(&member))
    }

    /// The peers whose records and tables this shard may take: they can hold nothing that is void.
    pub fn sources(self) -> impl Iterator<Item = &'a Peer> {
        self.peers.greeted().filter(move |peer| match self.stances.promise() {
            Some(promise) => {
                peer.promise_id() == promise.id && [0, peer.view_id()].contains(&promise.follows)
            }
            None => {
                let view = self.view();
                view.id != 0 && peer.view_id() == view.id && view.lineage == self.stances.lineage()
            }
        })
    }

    /// Whether this shard, which is no member, holds records that the members never will.
    pub fn holds_void(self, store: &Store) -> bool {
        let is_valid = |(&origin, &end): (&Origin, &u64)| {
            let has_it = |peer: &Peer| end <= peer.applied.end(origin).max(peer.held.end(origin));
            self.sources().any(|peer| peer.origin() == origin || has_it(peer))
        };
        let is_joiner =
            !self.is_member() && self.stances.promise().is_none_or(|it| it.follows != 0);
        is_joiner && !store.log().ends().iter().all(is_valid)
    }

    /// Whether every other member is in reach, and this shard is getting what they have.
    pub fn sees_everyone(self) -> bool {
        self.others().all(|it| self.present(it).is_some_and(|peer| !peer.is_stuck(self.now)))
    }

    /// Whether this shard has what a majority had when the barrier was set, and no later view can
    /// have been active then. So it has all that was confirmed, and every change that was answered.
    pub fn has_heard_most(self, barrier: Barrier) -> bool {
        self.is_steady() && 1 + self.heard(barrier) >= self.majority()
    }

    /// As [`has_heard_most`](Self::has_heard_most), of every member.
    pub fn has_heard_all(self, barrier: Barrier) -> bool {
        self.has_heard_most(barrier) && self.heard(barrier) == self.others().count()
    }

    /// Whether this shard has every change of topology that the leader had begun by then.
    pub fn has_heard_leader(self, barrier: Barrier) -> bool {
        let leader = self.others().find(|member| member.ordinal == self.view().leader);
        leader.is_none_or(|it| self.peers.of(it).is_some_and(|peer| peer.has_passed(barrier)))
    }

    fn heard(self, barrier: Barrier) -> usize {
        let is_steady = |peer: &&Peer| peer.view_id() == self.view().id && peer.promise_id() == 0;
        self.in_reach().filter(is_steady).filter(|peer| peer.has_passed(barrier)).count()
    }
}
