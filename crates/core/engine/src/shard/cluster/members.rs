//! Which volumes make up the address. The set changes by compare-and-swap in the subscription
//! service, and is copied into the log, so that shards can restart while the service is down.

use topicmesh_proto::{
    records::control::Kind,
    v1::{Member, Members},
};

use super::life::Waiting;
use crate::{QueueId, position::Vector, record::flags, shard::Shard};

impl Shard {
    pub(crate) fn members(&self) -> &Members {
        let stored = self.registry.members.as_ref();
        stored
            .filter(|stored| stored.version > self.tables.members.version)
            .unwrap_or(&self.tables.members)
    }

    pub(crate) fn is_member(&self, member: Member) -> bool {
        self.members().members.contains(&member)
    }

    /// Without the founders' places that nobody has taken.
    pub(crate) fn other_members(&self) -> impl Iterator<Item = Member> {
        let is_other = |member: &Member| member.ordinal != self.me.ordinal && member.volume != 0;
        self.members().members.iter().copied().filter(is_other)
    }

    pub(crate) fn has_place(&self, ordinal: u32) -> bool {
        self.registry.places.is_none_or(|places| ordinal < places)
    }

    /// How many shards there may be, with those that are evicted, draining or yet to join.
    pub(crate) fn size(&self) -> usize {
        self.members().members.len().max(self.registry.places.unwrap_or(0) as usize)
    }

    /// False while a shard is evicted, or the number of shards is not known.
    pub(crate) fn has_every_place(&self) -> bool {
        let is_taken = |place| self.members().members.iter().any(|member| member.ordinal == place);
        self.registry.places.is_some_and(|places| (0..places).all(is_taken))
    }

    /// Whether a copy on this member counts toward a confirm.
    pub(crate) fn is_staying(&self, member: Member) -> bool {
        self.has_place(member.ordinal)
            && !self.peers.of(member).is_some_and(|peer| peer.status.leaving)
    }

    pub(crate) fn copies(&self) -> usize {
        self.config.copies.min(self.registry.places.unwrap_or(u32::MAX)).max(1) as usize
    }

    /// The ordinals that can take on work, as far as this shard can tell.
    fn workers(&self) -> impl Iterator<Item = u32> {
        let serves = |member: &Member| self.peers.of(*member).is_some_and(|peer| peer.is_serving());
        self.other_members().filter(serves).map(|member| member.ordinal).chain([self.me.ordinal])
    }

    /// Whether every other member is serving, and this shard is getting what they write.
    pub(crate) fn sees_everyone(&self) -> bool {
        self.other_members().all(|member| {
            self.peers
                .of(member)
                .is_some_and(|peer| peer.is_serving() && !peer.probes.is_stuck(self.now))
        })
    }

    pub(crate) fn can_confirm(&self) -> bool {
        self.workers().count() >= self.copies()
    }

    /// Chores that any shard could do are left to one, only to avoid doing them twice.
    pub(crate) fn is_coordinator(&self) -> bool {
        self.workers().min() == Some(self.me.ordinal)
    }

    /// Spreads queues evenly, by rendezvous hashing.
    pub(crate) fn is_chosen_for(&self, queue: QueueId) -> bool {
        let weight =
            |ordinal: &u32| fastrand::Rng::with_seed(queue.0 ^ u64::from(*ordinal) << 32).u64(..);
        self.workers().max_by_key(weight) == Some(self.me.ordinal)
    }

    /// Whether this shard has met a member with data, or has found that there can be none.
    pub(crate) fn knows_the_address(&self) -> bool {
        let has_data =
            |member| self.peers.of(member).is_some_and(|peer| !peer.applied.0.is_empty());
        self.other_members().any(has_data) || self.reaches_every_place()
    }

    /// Whether a new volume is in touch with one that has all it needs: one that has served, and so
    /// is not a half-made copy itself. If every member is in touch, there is no more to be had.
    pub(crate) fn has_a_source(&self) -> bool {
        let has_served = |member: Member| {
            self.peers.of(member).is_some_and(|peer| {
                peer.status.has_served || self.tables.writers.has_volume(member.volume)
            })
        };
        self.other_members().any(has_served) || self.reaches_every_place()
    }

    fn reaches_every_place(&self) -> bool {
        self.other_members().all(|member| {
            !self.has_place(member.ordinal) || self.peers.at(member.ordinal).is_some()
        })
    }

    /// Whether this shard is back from an eviction, and no member has recorded that yet.
    pub(crate) fn is_returning(&self) -> bool {
        self.tables.writers.has_volume(self.me.volume)
            && !self.tables.members.members.contains(&self.me)
            && !self.life.is_founder
    }

    /// A member that a returning shard waits for. Were it to serve without, it could evict the others
    /// in turn. Each side would then have collected records that the other lacks, and neither could
    /// copy the other.
    pub(crate) fn awaited_sponsor(&self) -> Option<Member> {
        let could = |member: &Member| {
            self.has_place(member.ordinal)
                && self.peers.at(member.ordinal).is_none_or(|peer| peer.is_serving())
        };
        self.other_members().filter(|_| self.is_returning()).find(could)
    }

    pub(crate) fn join(&mut self) -> Result<(), Waiting> {
        if self.is_member(self.me) {
            return Ok(());
        }
        let unreachable = || "the subscription service, to become a member".to_owned();
        let (Some(places), Some(_)) = (self.registry.places, &self.registry.members) else {
            return Err(unreachable());
        };
        let place = |ordinal| Member { ordinal, volume: 0 };
        let is_new = self.members().version == 0;
        if is_new && self.peers.greeted().any(|peer| !peer.applied.0.is_empty()) {
            return Err(
                "the other shards to tell the subscription service who the members are".into()
            );
        }
        self.life.is_founder = is_new || self.is_member(place(self.me.ordinal));
        // Joining while cut off from the members would only hold up their collection.
        if !(self.life.is_founder || self.knows_the_address()) {
            return Err("a member to answer, so that it can join".into());
        }
        if self.tables.members.members.contains(&self.me) {
            // So that it knows that it is returning, also after a crash.
            self.tables.members = self.members().clone();
            self.snapshot();
        }
        self.change_members(|members, me| {
            members.extend((0..places).filter(|_| is_new).map(place));
            members.retain(|member| member.ordinal != me.ordinal);
            members.push(me);
        });
        Err(unreachable())
    }

    pub(crate) fn change_members(&mut self, change: impl FnOnce(&mut Vec<Member>, Member)) {
        let Members { version, mut members } = self.members().clone();
        change(&mut members, self.me);
        members.sort_unstable();
        // By the clock, so that versions still rise after the service has lost what it stored.
        self.swap_members(Members { version: self.now.wall_us.max(version + 1), members });
    }

    pub(crate) fn keep_members(&mut self) {
        let Some(stored) = &self.registry.members else { return };
        if stored.version > self.tables.members.version {
            self.write(flags::SIGNIFICANT, [Kind::Members(stored.clone())]);
            self.update_confirmed();
        } else if stored.version < self.tables.members.version && self.is_coordinator() {
            self.swap_members(self.tables.members.clone());
        }
    }

    /// Evicts a member that is so far behind that it would fill the others' disks.
    pub(crate) fn evict_laggard(&mut self) {
        let lags = |member: &&Member| {
            let is_replaced =
                self.peers.at(member.ordinal).is_some() && self.peers.of(**member).is_none();
            match self.has_place(member.ordinal) {
                true => **member != self.me && self.lag_bytes(**member) > self.config.max_lag_bytes,
                // It would not come back with what only it holds, so it must drain, unless it is gone.
                false => member.volume == 0 || is_replaced,
            }
        };
        let laggard = self.members().members.iter().find(lags).copied();
        let leaves_enough = |laggard: &Member| {
            self.workers().filter(|&ordinal| ordinal != laggard.ordinal).count() >= self.copies()
        };
        if let Some(laggard) =
            laggard.filter(|laggard| leaves_enough(laggard) && self.registry.may_swap(self.now))
        {
            tracing::warn!(
                ordinal = laggard.ordinal,
                "evicting a member that is past limits.maxLag; it will have to rebuild"
            );
            self.counters.evictions += 1;
            self.change_members(|members, _| members.retain(|&member| member != laggard));
        }
    }

    /// About how much of the log is kept only because the member has not got it.
    pub(crate) fn lag_bytes(&self, member: Member) -> u64 {
        let said = self.peers.of(member).map(|peer| &peer.applied);
        let known = [self.tables.held.get(&member.volume), said, Some(&self.tables.stable)];
        let reached = |origin| {
            known.iter().flatten().map(|vector: &&Vector| vector.end(origin)).max().unwrap_or(0)
        };
        self.log.ends().keys().map(|&origin| self.log.bytes_from(origin, reached(origin))).sum()
    }
}
