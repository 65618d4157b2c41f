//! Changing the members. A change is a compare-and-swap in the subscription service, and is then
//! copied into the log, so that shards can restart while the service is down.

use topicmesh_proto::{
    records::control::Kind,
    v1::{Member, Members},
};

use super::{Cluster, Event};
use crate::{outbox::Outbox, record::flags, store::Store, tables::Tables};

/// What a shard is waiting for, in plain words.
pub(crate) type Waiting = String;

impl Cluster {
    pub fn is_member(&self) -> bool {
        self.membership().contains(self.me)
    }

    /// Whether this shard took a founder's place, so that there may be nothing to copy.
    pub fn is_founder(&self) -> bool {
        self.is_founder
    }

    /// Whether this shard is back from an eviction, and no member has recorded that yet.
    pub fn is_returning(&self, tables: &Tables) -> bool {
        tables.writers.has_volume(self.me.volume)
            && !tables.members.members.contains(&self.me)
            && !self.is_founder
    }

    /// The tables have other members.
    pub fn follow_tables(&mut self, tables: &Tables) {
        self.logged_members.clone_from(&tables.members);
        self.events.push_back(Event::CopiesChanged);
    }

    /// Asks to be made a member, unless this shard is one.
    pub fn join(&mut self, store: &mut Store, outbox: &mut Outbox) -> Result<(), Waiting> {
        if self.is_member() {
            return Ok(());
        }
        let unreachable = || "the subscription service, to become a member".to_owned();
        let (Some(places), Some(_)) = (self.registry.places(), self.registry.members()) else {
            return Err(unreachable());
        };
        let place = |ordinal| Member { ordinal, volume: 0 };
        let is_new = self.membership().members().version == 0;
        if is_new && self.peers.greeted().any(|peer| peer.has_data()) {
            return Err(
                "the other shards to tell the subscription service who the members are".into()
            );
        }
        self.is_founder = is_new || self.membership().contains(place(self.me.ordinal));
        // Joining while cut off from the members would only hold up their collection.
        if !(self.is_founder || self.knows_the_address()) {
            return Err("a member to answer, so that it can join".into());
        }
        if self.logged_members.members.contains(&self.me) {
            // So that it knows that it is returning, also after a crash.
            store.save_members(self.membership().members().clone());
            self.follow_tables(store.tables());
        }
        let me = self.me;
        self.change_members(outbox, |members| {
            members.extend((0..places).filter(|_| is_new).map(place));
            members.retain(|member| member.ordinal != me.ordinal);
            members.push(me);
        });
        Err(unreachable())
    }

    /// Asks for a member to be removed.
    pub fn remove_member(&mut self, leaver: Member, outbox: &mut Outbox) {
        self.change_members(outbox, |members| members.retain(|&member| member != leaver));
    }

    /// Copies the later members, from the service to the log or the other way.
    pub fn mirror_members(&mut self, store: &mut Store, outbox: &mut Outbox) {
        let Some(stored) = self.registry.members() else { return };
        if stored.version > self.logged_members.version {
            store.write_records(flags::SIGNIFICANT, [Kind::Members(stored.clone())]);
            self.confirm(store);
        } else if stored.version < self.logged_members.version && self.membership().is_coordinator()
        {
            self.registry.swap_members(self.logged_members.clone(), self.now, outbox);
        }
    }

    /// Evicts a member that is so far behind that it would fill the others' disks.
    pub fn evict_laggard(&mut self, store: &Store, outbox: &mut Outbox) {
        let (membership, progress) = (self.membership(), self.progress(store));
        let lags = |&member: &Member| {
            let is_replaced =
                self.peers.at(member.ordinal).is_some() && self.peers.of(member).is_none();
            match membership.has_place(member.ordinal) {
                true => member != self.me && progress.lag_bytes(member) > self.config.max_lag_bytes,
                // It would not come back with what only it holds, so it must drain, unless it is gone.
                false => member.volume == 0 || is_replaced,
            }
        };
        let Some(laggard) = membership.all().find(lags) else { return };
        let staying = membership.workers().filter(|&ordinal| ordinal != laggard.ordinal);
        // A shard that has just heard of its own eviction still serves, and is not one of those staying.
        if self.is_member()
            && staying.count() >= membership.copies()
            && self.registry.may_swap(self.now)
        {
            tracing::warn!(
                ordinal = laggard.ordinal,
                "evicting a member that is past limits.maxLag; it will have to rebuild"
            );
            outbox.count().evictions += 1;
            self.remove_member(laggard, outbox);
        }
    }

    /// Whether this shard has met a member with data, or has found that there can be none.
    fn knows_the_address(&self) -> bool {
        let has_data = |member| self.peers.of(member).is_some_and(|peer| peer.has_data());
        self.membership().others().any(has_data) || self.membership().reaches_every_place()
    }

    fn change_members(&mut self, outbox: &mut Outbox, change: impl FnOnce(&mut Vec<Member>)) {
        let Members { version, mut members } = self.membership().members().clone();
        change(&mut members);
        members.sort_unstable();
        // By the clock, so that versions still rise after the service has lost what it stored.
        let version = self.now.wall_us.max(version + 1);
        self.registry.swap_members(Members { version, members }, self.now, outbox);
    }
}
