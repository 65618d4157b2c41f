//! Catching up when the others have collected records that this shard never had, or it has no room
//! for them. It takes a peer's tables, replays on top of them what only it holds, and fetches the
//! records that are left.

use std::mem;

use topicmesh_proto::{peer::peer_message::Kind, records, v1::Members};

use crate::{
    Effect, Phase,
    shard::{
        Shard,
        cluster::{life::Waiting, peers::Peer},
    },
    tables::Tables,
};

const PATIENCE_MS: u64 = 15_000;

impl Shard {
    /// A peer that this shard must copy, and can.
    pub(crate) fn donor(&self) -> Option<&Peer> {
        // A peer with room knows of acks that this shard has no room to hear of.
        let could_free = |peer: &&Peer| {
            self.is_starved()
                && !peer.status.disk_full
                && !self.tables.applied.covers(&peer.applied.0)
        };
        let mut wanted = self.peers_ahead().chain(self.peers.greeted().filter(could_free));
        wanted.find(|peer| self.can_copy(peer)).or_else(|| self.peer_without_the_lost())
    }

    fn can_copy(&self, peer: &Peer) -> bool {
        // Our own records can be replayed only from where we have them all.
        peer.status.whole && peer.applied.covers(self.log.collected())
    }

    /// A peer whose tables never had the record that is lost.
    pub(crate) fn peer_without_the_lost(&self) -> Option<&Peer> {
        let lost = self.repair.lost?;
        self.peers.greeted().find(|peer| !peer.applied.contains(lost) && self.can_copy(peer))
    }

    /// The peers that have collected records which this shard never had.
    pub(crate) fn peers_ahead(&self) -> impl Iterator<Item = &Peer> {
        self.peers.greeted().filter(|peer| !self.tables.applied.covers(&peer.collected.0))
    }

    /// Large tables can keep a session from carrying anything else for a long time.
    pub(crate) fn awaits_tables_on(&self, session: u64) -> bool {
        let is_asked =
            |(asked, at_ms)| asked == session && self.now.steady_ms < at_ms + PATIENCE_MS;
        self.repair.tables_asked.is_some_and(is_asked)
    }

    pub(crate) fn rebuild(&mut self) -> Result<(), Waiting> {
        self.join()?;
        if let Some(donor) = self.donor() {
            let (ordinal, session) =
                (donor.status.member.unwrap_or_default().ordinal, donor.session);
            let is_asked = self.repair.tables_asked.is_some_and(|(asked, _)| asked == session);
            if is_asked && !self.awaits_tables_on(session) {
                // Its silence has been excused so far, and it may be gone.
                self.drop_peer(ordinal);
            } else if !is_asked {
                self.repair.tables_asked = Some((session, self.now.steady_ms));
                self.send(ordinal, Kind::SendTables(self.members().clone()));
            }
            return Err(format!("the tables of shard {ordinal}"));
        }
        self.repair.tables_asked = None;
        if self.repair.is_copying {
            if self.log.missing().next().is_some() || self.log.synced() < self.log.appended() {
                return Err("the records that the other shards keep".into());
            }
            self.repair.is_copying = false;
            self.snapshot();
        }
        self.enter(Phase::Starting);
        Ok(())
    }

    pub(crate) fn hear_tables_wanted(&mut self, from: u32, members: Members) {
        // Knowing of the new member keeps this shard from collecting what it has yet to fetch.
        self.registry.hear_members(members);
        self.seal();
        self.repair.tables_owed.retain(|(ordinal, ..)| *ordinal != from);
        self.repair.tables_owed.push((from, self.log.appended(), self.tables.save()));
    }

    /// Tables go out only once all that they name would survive a crash here.
    pub(crate) fn send_owed_tables(&mut self) {
        for (ordinal, appended, tables) in mem::take(&mut self.repair.tables_owed) {
            match appended <= self.log.synced() {
                true => self.send(ordinal, Kind::Tables(Box::new(tables))),
                false => self.repair.tables_owed.push((ordinal, appended, tables)),
            }
        }
    }

    pub(crate) fn hear_tables(&mut self, from: u32, saved: records::Tables) {
        let session = self.peers.at(from).map(|peer| peer.session);
        if self.life.phase != Phase::Rebuilding
            || self.repair.tables_asked.take_if(|(asked, _)| Some(*asked) == session).is_none()
        {
            return;
        }
        let tables = Tables::restore(&self.config.name, saved).ok();
        let Some(mut tables) = tables.filter(|tables| tables.applied.covers(self.log.collected()))
        else {
            return;
        };
        tracing::warn!(
            donor = from,
            "taking a peer's tables, since this shard cannot catch up from the log"
        );
        tables.clock = tables.clock.max(self.tables.clock);
        // A return counts only once another member has recorded it.
        let members = if self.is_returning() { &self.tables.members } else { self.members() };
        if members.version > tables.members.version {
            tables.members = members.clone();
        }
        tables.applied.0.iter().for_each(|(&origin, &end)| self.log.expect(origin, end));
        self.tables = tables;
        self.collector.restart();
        self.space.note_new_tables(self.now);
        self.absorb_all();
        self.counters.rebuilds += 1;
        self.repair.is_copying = true;
        self.repair.forget_search();
        self.snapshot();
        self.links.close_all();
        self.effects.push_back(Effect::CloseLinks);
    }
}
