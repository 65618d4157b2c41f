//! Catching up when this shard holds void records, the others have collected records that it never
//! had, or it has no room for them. It takes a peer's tables, and fetches the records that are left.

use std::sync::Arc;

use topicmesh_log::Batch;
use topicmesh_proto::{
    peer::{SendTables, peer_message::Kind},
    records,
};

use super::donor::{self, Lost};
use crate::{Now, Phase, base::Base, position::Vector, tables::Tables};
use bytes::Bytes;
use prost::Message;
use std::collections::BTreeMap;
use topicmesh_proto::peer::TablesPart;

/// For the tables. It doubles each time that they do not come, since they may be large.
const PATIENCE_MS: u64 = 15_000;

#[derive(Default)]
pub(super) struct Rebuild {
    asked: Option<Asked>,
    misses: u32,
    /// The parts that have come so far, by session.
    parts: BTreeMap<u64, Vec<u8>>,
    /// What this shard's clients published, and is void. None of it was confirmed, so it is no more
    /// than publishers may run ahead, and may be lost in a crash.
    void: Vec<Arc<Batch>>,
}

struct Asked {
    session: u64,
    since_ms: u64,
    /// Of this shard's stance. Under another, the donor may hold what is void.
    serial: u64,
    /// They wait until the log is synced.
    tables: Option<Box<records::Tables>>,
}

impl Rebuild {
    pub fn awaited_session(&self, now: Now) -> Option<u64> {
        let asked = self.asked.as_ref()?;
        (now.steady_ms < asked.since_ms + (PATIENCE_MS << self.misses.min(4)))
            .then_some(asked.session)
    }

    pub fn advance(&mut self, lost: Option<Lost>, base: &mut Base) -> Result<(), String> {
        // A copy that has no room must collect to go on.
        if !base.store.has_room_on_volume() && base.cluster.membership().sources().next().is_some()
        {
            base.store.keep_fallback(None);
        }
        if let Some(donor) = donor::choose(lost, base) {
            let (ordinal, session) = (donor.ordinal(), donor.session);
            if self.asked.as_ref().is_none_or(|asked| asked.session != session) {
                let (since_ms, serial) = (base.now.steady_ms, base.cluster.stances().serial());
                self.asked = Some(Asked { session, since_ms, serial, tables: None });
                base.outbox.send(ordinal, Kind::SendTables(SendTables {}));
            } else if self.awaited_session(base.now).is_none() {
                // Its silence has been excused so far, and it may be gone.
                self.misses += 1;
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

    pub fn hear_tables(&mut self, from: u32, part: TablesPart, base: &mut Base) {
        let peers = base.cluster.peers();
        let Some(session) = peers.at(from).map(|peer| peer.session) else { return };
        self.parts.retain(|&session, _| peers.greeted().any(|peer| peer.session == session));
        self.parts.entry(session).or_default().extend_from_slice(&part.bytes);
        let whole = part.last.then(|| self.parts.remove(&session)).flatten();
        let Some(Ok(tables)) = whole.map(|whole| records::Tables::decode(Bytes::from(whole)))
        else {
            return;
        };
        // They may be ahead of its last status, and would then look void.
        base.cluster.peers_mut().note_applied(from, &tables.applied);
        if let Some(asked) = self.asked.as_mut().filter(|asked| asked.session == session) {
            asked.tables = Some(Box::new(tables));
        }
    }

    pub fn take_tables(&mut self, base: &mut Base) -> bool {
        let Some(saved) = self.asked.as_ref().and_then(|asked| asked.tables.as_ref()) else {
            return false;
        };
        // A read that finds damage writes, so it comes first.
        let valid = Vector::from_proto(&saved.applied);
        let void = base.store.published_past(&valid);
        let fallback = is_synced(base).then(|| base.store.prepare_fallback(&valid)).flatten();
        let Some(Asked { session, serial, tables: Some(saved), .. }) =
            self.asked.take_if(|_| is_synced(base))
        else {
            return false;
        };
        let keeps_its_own = donor::keeps_its_own(base);
        let is_source = base.cluster.membership().sources().any(|peer| peer.session == session);
        let is_usable = |tables: &Tables| {
            base.cluster.phase() == Phase::Rebuilding
                && base.cluster.stances().serial() == serial
                && (is_source || donor::has_had_all(&tables.applied, base))
                && (!keeps_its_own || tables.applied.covers(base.store.log().collected()))
        };
        let Some(tables) = Tables::restore(&base.config.name, *saved).ok().filter(is_usable) else {
            return false;
        };
        tracing::warn!("taking a peer's tables, since this shard cannot catch up from the log");
        if keeps_its_own || tables.applied.covers(base.store.log().ends()) {
            base.cluster.close_all_links(&mut base.outbox);
        } else {
            self.void.extend(void);
            base.store.drop_void(&tables.applied);
            base.cluster.start_afresh(&base.store, &mut base.outbox);
        }
        base.store.begin_copy(tables);
        base.store.keep_fallback(fallback.filter(|_| !keeps_its_own));
        self.misses = 0;
        base.outbox.count().rebuilds += 1;
        true
    }

    /// Goes back to what the volume had, if a recovery counts on that. Gives whether it has.
    pub fn fall_back(&mut self, base: &mut Base) -> bool {
        let is_due = base.store.has_fallback() && donor::keeps_its_own(base) && is_synced(base);
        if is_due {
            tracing::warn!("giving up the copy of a peer, to recover from what this volume had");
            *self = Self::default();
            base.store.fall_back();
            base.cluster.start_afresh(&base.store, &mut base.outbox);
        }
        is_due
    }

    pub fn repeat_void(&mut self, base: &mut Base) {
        for batch in self.void.drain(..) {
            base.outbox.count().republished += base.store.repeat(&batch);
        }
    }
}

fn is_synced(base: &Base) -> bool {
    base.store.log().synced() == base.store.log().appended()
}
