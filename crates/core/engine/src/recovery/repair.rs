//! Fetching from the peers what the log is missing, whether it was damaged or is being copied.

use std::collections::BTreeSet;

use topicmesh_log::Batch;
use topicmesh_proto::peer::{Fetch, Fetched, peer_message::Kind};

use super::donor::{self, Lost};
use crate::{
    Position,
    base::Base,
    position::{Span, Vector},
    record::stands_in_for,
};

const RETRY_MS: u64 = 500;
/// How often a failed read is tried again: before a peer is asked, and before the only copy is
/// given up, which is ten minutes.
const READS_BESIDE_PEERS: u32 = 2;
const READS_ALONE: u32 = 1200;

#[derive(Default)]
pub(super) struct Repair {
    lost: Option<Lost>,
    /// The stand-ins that are known to be older than the tables.
    accepted: BTreeSet<Position>,
    search: Option<Search>,
    /// Holes before this have been tried since the last pause.
    cursor: Position,
    resume_ms: u64,
    reread_ms: u64,
}

/// The peers are asked for one hole, one after the other.
struct Search {
    hole: Span,
    /// The ordinal and session that an answer is due from, and its id.
    asking: Option<(u32, u64, u64)>,
    asked: BTreeSet<u32>,
    lacking: BTreeSet<u32>,
}

/// What a search has come to, for the shard to act on.
pub(crate) enum Searched {
    Nothing,
    /// No shard has the hole's records, and it is closed without them.
    GivenUp {
        /// Some were published here and not yet confirmed. Their publishers must never get a confirm.
        had_unconfirmed: bool,
    },
    /// This run's origin has a hole for good. Its later checkpoints do not count, so the shard must
    /// start again, with a new origin.
    OriginBroken,
}

impl Repair {
    pub fn lost(&self) -> Option<Lost> {
        self.lost
    }

    /// The tables are new.
    pub fn start_afresh(&mut self) {
        self.search = None;
        if let Some(Lost::Replaced(record)) = self.lost.take() {
            self.accepted.insert(record);
        }
    }

    pub fn retry_reads(&mut self, base: &mut Base) -> bool {
        if base.now.steady_ms < self.reread_ms {
            return false;
        }
        self.reread_ms = base.now.steady_ms + RETRY_MS;
        let is_alone = base.cluster.membership().others().next().is_none();
        base.store.retry_reads(if is_alone { READS_ALONE } else { READS_BESIDE_PEERS })
    }

    pub fn search(&mut self, base: &mut Base) -> Searched {
        if self.search.is_none()
            && base.now.steady_ms >= self.resume_ms
            && base.store.accepts_packs()
        {
            self.choose_hole(base);
        }
        let Some(Search { hole, lacking, .. }) = self.search.take_if(|search| !search.ask(base))
        else {
            return Searched::Nothing;
        };
        self.cursor = hole.past();
        // A shard that cannot be asked may well have it, unless a recovery has given that shard up.
        let (membership, stances) = (base.cluster.membership(), base.cluster.stances());
        let is_founding = stances.is_founding() || base.store.is_converting();
        let members = membership.all().map(|member| member.ordinal);
        let all = members.chain(0..membership.places()).filter(|&ordinal| {
            ordinal != base.config.ordinal
                && (!is_founding || base.cluster.peers().at(ordinal).is_some())
        });
        let all: BTreeSet<_> = all.collect();
        let may_judge = (membership.is_member() || is_founding) && !base.store.has_fallback();
        let is_nowhere = may_judge && lacking.is_superset(&all);
        if is_nowhere { self.give_up(hole, base) } else { Searched::Nothing }
    }

    pub fn hear_fetched(&mut self, from: u32, fetched: Fetched, base: &mut Base) -> bool {
        let Fetched { id, span, lacking, mut batches, collected } = fetched;
        let span = Span::from(span.unwrap_or_default());
        let is_asked =
            |search: &&mut Search| search.asking.is_some_and(|(_, _, asked)| asked == id);
        let Some(search) = self.search.as_mut().filter(is_asked) else { return false };
        search.asking = None;
        if lacking {
            search.hole.end = search.hole.end.min(span.end);
            search.lacking.insert(from);
            return false;
        }
        // Records that the tables have not seen must come whole, or else by a rebuild.
        if span.start.max(base.tables().applied.end(span.origin)) < collected.min(span.end) {
            return false;
        }
        let mut sound = Vec::new();
        while !batches.is_empty() {
            let Ok(batch) = Batch::take(&mut batches) else { return false };
            sound.push(batch);
        }
        let is_doubtful =
            |it: &Position| base.tables().applied.contains(*it) && !self.accepted.contains(it);
        let replaced = sound.iter().filter_map(stands_in_for).find(is_doubtful).map(Lost::Replaced);
        if let Some(lost) = replaced.filter(|lost| lost.donor(base).is_some()) {
            self.lost = Some(lost);
            return false;
        }
        base.store.fill(span, sound, collected);
        (self.search, self.cursor) = (None, span.past());
        true
    }

    fn choose_hole(&mut self, base: &Base) {
        let missing = base.store.log().missing();
        let mut holes =
            missing.map(|(origin, range)| Span { origin, start: range.start, end: range.end });
        match holes.find(|hole| hole.first() >= self.cursor) {
            Some(hole) => {
                let (asked, lacking) = Default::default();
                self.search = Some(Search { hole, asking: None, asked, lacking });
            }
            None if self.cursor == Position::default() => {}
            None => {
                (self.cursor, self.resume_ms) = (Position::default(), base.now.steady_ms + RETRY_MS)
            }
        }
    }

    fn give_up(&mut self, hole: Span, base: &mut Base) -> Searched {
        let is_ours = hole.origin == base.store.origin();
        // A lost commit or redrive must not leave its settlement behind, so tables without it are better.
        let lost =
            base.tables().applied.contains(hole.first()).then(|| Lost::Missing(hole.first()));
        self.lost = lost.filter(|lost| lost.donor(base).is_some());
        if self.lost.is_some() {
            return if is_ours { Searched::OriginBroken } else { Searched::Nothing };
        }
        tracing::error!(first = %hole.first(), records = hole.len(), "records are damaged or missing here, and no other shard has them; they are lost");
        base.outbox.count().lost_records += hole.len();
        // What is in the tables counts as collected, and shards that lack it copy those. But if this
        // shard must itself copy a peer's, that peer needs a way past the hole, or neither could go on.
        let within = |applied: &Vector| applied.end(hole.origin).clamp(hole.start, hole.end);
        let ahead = base.cluster.membership().sources().filter(|peer| donor::is_ahead(peer, base));
        let ahead = ahead.map(|peer| within(&peer.applied));
        let first_lost = ahead.fold(within(&base.tables().applied), u64::min);
        base.store.give_up(hole, first_lost);
        Searched::GivenUp { had_unconfirmed: is_ours && hole.end > base.store.confirms().end() }
    }
}

impl Search {
    /// Asks the next peer, unless an answer is due. False once every peer has been asked.
    fn ask(&mut self, base: &mut Base) -> bool {
        let peers = base.cluster.peers();
        let is_open =
            |(ordinal, session, _)| peers.at(ordinal).is_some_and(|peer| peer.session == session);
        if self.asking.is_some_and(is_open) {
            return true;
        }
        let unasked = peers.greeted().filter(|peer| !self.asked.contains(&peer.ordinal()));
        let Some(peer) = unasked.max_by_key(|peer| peer.status.whole) else { return false };
        let id = base.outbox.next_id();
        self.asking = Some((peer.ordinal(), peer.session, id));
        self.asked.insert(peer.ordinal());
        base.outbox.send(peer.ordinal(), Kind::Fetch(Fetch { id, span: Some(self.hole.into()) }));
        true
    }
}
