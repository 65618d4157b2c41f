//! Catching up when the others have collected records that this shard never had, or it has no room
//! for them. It takes a peer's tables, applies on top of them what only it holds, and fetches the
//! records that are left.

use topicmesh_proto::{peer::peer_message::Kind, records, v1::Members};

use super::donor;
use crate::{Now, Phase, Position, base::Base, cluster::Waiting, tables::Tables};

const PATIENCE_MS: u64 = 15_000;

#[derive(Default)]
pub(super) struct Rebuild {
    /// The session on which this shard has asked for tables, and when.
    asked: Option<(u64, u64)>,
}

impl Rebuild {
    pub fn awaited_session(&self, now: Now) -> Option<u64> {
        let (session, at_ms) = self.asked?;
        (now.steady_ms < at_ms + PATIENCE_MS).then_some(session)
    }

    pub fn advance(&mut self, lost: Option<Position>, base: &mut Base) -> Result<(), Waiting> {
        base.cluster.join(&mut base.store, &mut base.outbox)?;
        if let Some(donor) = donor::choose(lost, base) {
            let (ordinal, session) = (donor.ordinal(), donor.session);
            if self.asked.is_none_or(|(asked, _)| asked != session) {
                self.asked = Some((session, base.now.steady_ms));
                let members = base.cluster.membership().members().clone();
                base.outbox.send(ordinal, Kind::SendTables(members));
            } else if self.awaited_session(base.now).is_none() {
                // Its silence has been excused so far, and it may be gone.
                base.cluster.end_session(ordinal, &mut base.outbox);
            }
            return Err(format!("the tables of shard {ordinal}"));
        }
        self.asked = None;
        if base.store.is_copying() {
            let log = base.store.log();
            if log.missing().next().is_some() || log.synced() < log.appended() {
                return Err("the records that the other shards keep".into());
            }
            base.store.end_copy();
        }
        Ok(())
    }

    pub fn hear_tables(&mut self, from: u32, saved: records::Tables, base: &mut Base) -> bool {
        let session = base.cluster.peers().at(from).map(|peer| peer.session);
        if base.cluster.phase() != Phase::Rebuilding
            || self.asked.take_if(|(asked, _)| Some(*asked) == session).is_none()
        {
            return false;
        }
        let is_usable = |tables: &Tables| tables.applied.covers(base.store.log().collected());
        let Some(mut tables) = Tables::restore(&base.config.name, saved).ok().filter(is_usable)
        else {
            return false;
        };
        tracing::warn!(
            donor = from,
            "taking a peer's tables, since this shard cannot catch up from the log"
        );
        // A return counts only once another member has recorded it.
        let members = match base.cluster.is_returning(base.tables()) {
            true => &base.tables().members,
            false => base.cluster.membership().members(),
        };
        if members.version > tables.members.version {
            tables.members = members.clone();
        }
        base.store.begin_copy(tables);
        base.cluster.follow_tables(base.store.tables());
        base.cluster.close_all_links(&mut base.outbox);
        base.outbox.count().rebuilds += 1;
        true
    }
}

/// Tables that peers have asked for. They go out only once all that they name would survive a crash
/// here, so each has how far the log must have synced first.
#[derive(Default)]
pub(super) struct OwedTables(Vec<(u32, u64, records::Tables)>);

impl OwedTables {
    pub fn add(&mut self, to: u32, members: Members, base: &mut Base) {
        // Knowing of the new member keeps this shard from collecting what it has yet to fetch.
        base.cluster.registry_mut().hear_members(members);
        self.0.retain(|(ordinal, ..)| *ordinal != to);
        self.0.push((to, base.store.log().appended(), base.tables().save()));
    }

    pub fn send(&mut self, base: &mut Base) {
        let synced = base.store.log().synced();
        for (ordinal, _, tables) in self.0.extract_if(.., |(_, appended, _)| *appended <= synced) {
            base.outbox.send(ordinal, Kind::Tables(Box::new(tables)));
        }
    }
}
