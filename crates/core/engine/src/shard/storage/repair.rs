//! Fetching from the peers what the log is missing, whether it was damaged or is being copied.

use std::{collections::BTreeSet, sync::Arc};

use bytes::BytesMut;
use topicmesh_log::{Batch, BatchBuilder, Header, Lookup};
use topicmesh_proto::{
    peer::{Fetched, peer_message::Kind},
    records::{self, Lost, control},
};

use crate::{
    Phase, Position,
    position::{Span, Vector},
    record::{encode_control, flags},
    shard::Shard,
};

const FETCH_BYTES: usize = 4 << 20;
const RETRY_MS: u64 = 500;
/// How often a failed read is tried again: before a peer is asked, and before the only copy is
/// given up, which is ten minutes.
const READS_BESIDE_PEERS: u32 = 2;
const READS_ALONE: u32 = 1200;

#[derive(Default)]
pub(crate) struct Repair {
    /// The tables are a peer's, and the records that they name are not all here yet.
    pub is_copying: bool,
    /// The session on which this shard has asked for tables, and when.
    pub tables_asked: Option<(u64, u64)>,
    /// Tables for a peer, which wait until the log has synced this far.
    pub tables_owed: Vec<(u32, u64, records::Tables)>,
    /// A record that is in the tables and on no disk.
    pub lost: Option<Position>,
    search: Option<Search>,
    /// Holes before this have been tried since the last pause.
    cursor: Position,
    resume_ms: u64,
    reread_ms: u64,
}

/// The peers are asked for one hole, one after the other.
struct Search {
    hole: Span,
    /// The ordinal and session that an answer is due from.
    asking: Option<(u32, u64)>,
    asked: BTreeSet<u32>,
    lacking: BTreeSet<u32>,
}

impl Repair {
    pub fn new(is_copying: bool) -> Self {
        Self { is_copying, ..Self::default() }
    }

    pub fn forget_search(&mut self) {
        (self.search, self.lost) = (None, None);
    }
}

impl Shard {
    /// Whether the log has every record that the tables may name, so that it can be copied.
    pub(crate) fn is_whole(&self) -> bool {
        !self.repair.is_copying && self.log.missing().next().is_none()
    }

    pub(crate) fn repair(&mut self) {
        self.send_owed_tables();
        self.retry_reads();
        if self.repair.search.is_none()
            && self.now.steady_ms >= self.repair.resume_ms
            && self.accepts_packs()
        {
            self.choose_hole();
        }
        let Some(search) = &mut self.repair.search else { return };
        let is_open =
            |(ordinal, session)| self.peers.at(ordinal).is_some_and(|peer| peer.session == session);
        if search.asking.is_some_and(is_open) {
            return;
        }
        let unasked = self.peers.all.iter().filter(|(ordinal, peer)| {
            peer.status.member.is_some() && !search.asked.contains(ordinal)
        });
        if let Some((&ordinal, peer)) = unasked.max_by_key(|(_, peer)| peer.status.whole) {
            search.asking = Some((ordinal, peer.session));
            search.asked.insert(ordinal);
            let hole = search.hole.into();
            return self.send(ordinal, Kind::Fetch(hole));
        }
        let Some(Search { hole, lacking, .. }) = self.repair.search.take() else { return };
        self.repair.cursor = hole.past();
        // A member that cannot be asked may well have it, and so may a shard that was evicted.
        if self.is_member(self.me)
            && self.has_every_place()
            && self
                .members()
                .members
                .iter()
                .all(|member| *member == self.me || lacking.contains(&member.ordinal))
        {
            self.give_up(hole);
        }
    }

    fn retry_reads(&mut self) {
        if self.now.steady_ms >= self.repair.reread_ms {
            self.repair.reread_ms = self.now.steady_ms + RETRY_MS;
            let is_alone = self.other_members().next().is_none();
            if self.log.retry_reads(if is_alone { READS_ALONE } else { READS_BESIDE_PEERS }) {
                self.absorb_all();
                self.mended();
            }
        }
    }

    fn choose_hole(&mut self) {
        let mut holes = self.log.missing().map(|(origin, range)| Span {
            origin,
            start: range.start,
            end: range.end,
        });
        match holes.find(|hole| hole.first() >= self.repair.cursor) {
            Some(hole) => {
                self.repair.search = Some(Search {
                    hole,
                    asking: None,
                    asked: BTreeSet::new(),
                    lacking: BTreeSet::new(),
                })
            }
            None if self.repair.cursor == Position::default() => {}
            None => {
                (self.repair.cursor, self.repair.resume_ms) =
                    (Position::default(), self.now.steady_ms + RETRY_MS)
            }
        }
    }

    pub(crate) fn hear_fetch(&mut self, from: u32, wanted: Span) {
        let Span { origin, start, .. } = wanted;
        let (mut end, mut batches) = (start, BytesMut::new());
        let limit = wanted.end.min(self.log.end(origin));
        let mut lacks_until = wanted.end;
        while end < limit && batches.len() < self.config.step_bytes(FETCH_BYTES) {
            match self.log.read(origin, end) {
                Lookup::Found(batch) if batch.header().first < limit => {
                    batches.extend_from_slice(batch.bytes());
                    end = batch.header().end.min(limit);
                }
                Lookup::Missing(hole) if hole.start < limit => {
                    (end, lacks_until) = (end.max(hole.start), hole.end.min(wanted.end));
                    break;
                }
                _ => end = limit,
            }
        }
        let lacking = end == start;
        let span = Span { end: if lacking { lacks_until } else { end }, ..wanted };
        let collected = self.log.collected_end(origin);
        self.send(
            from,
            Kind::Fetched(Fetched {
                span: Some(span.into()),
                lacking,
                batches: batches.freeze(),
                collected,
            }),
        );
    }

    pub(crate) fn hear_fetched(
        &mut self,
        from: u32,
        Fetched { span, lacking, mut batches, collected }: Fetched,
    ) {
        let span = Span::from(span.unwrap_or_default());
        let is_asked = |search: &&mut Search| {
            search.hole.first() == span.first()
                && search.asking.is_some_and(|(ordinal, _)| ordinal == from)
        };
        let Some(search) = self.repair.search.as_mut().filter(is_asked) else { return };
        search.asking = None;
        if lacking {
            search.hole.end = search.hole.end.min(span.end);
            search.lacking.insert(from);
            return;
        }
        // Records that the tables have not seen must come whole, or else by a rebuild.
        if span.start.max(self.tables.applied.end(span.origin)) < collected.min(span.end) {
            return;
        }
        let mut sound = Vec::new();
        while !batches.is_empty() {
            let Ok(batch) = Batch::take(&mut batches) else { return };
            sound.push(batch);
        }
        for batch in sound {
            let header = *batch.header();
            if header.origin == span.origin && header.end <= span.end && self.log.wants(&header) {
                if !batch.is_whole() {
                    self.log.mark_collected(span.origin, header.end.min(collected));
                }
                self.append(Arc::new(batch));
            }
        }
        self.log.forget(span.origin, span.start..span.end.min(collected));
        (self.repair.search, self.repair.cursor) = (None, span.past());
        self.mended();
    }

    fn give_up(&mut self, hole: Span) {
        // A lost commit or redrive must not leave its settlement behind, so tables without it are better.
        self.repair.lost = Some(hole.first()).filter(|&first| self.tables.applied.contains(first));
        if self.peer_without_the_lost().is_some() {
            // Later checkpoints of an origin with a hole do not count, so a new one must begin.
            if hole.origin == self.origin {
                self.stop();
            }
            return;
        }
        self.repair.lost = None;
        tracing::error!(first = %hole.first(), records = hole.len(), "records were damaged here, and no other shard has them; they are lost");
        self.counters.lost_records += hole.len();
        if hole.origin == self.origin && hole.end > self.confirms.end && self.is_serving() {
            // Their publishers must never get a confirm.
            self.enter(Phase::Starting);
        }
        // What is in the tables counts as collected, and shards that lack it copy those. But if this
        // shard must itself copy a peer's, that peer needs a way past the hole, or neither could go on.
        let within = |applied: &Vector| applied.end(hole.origin).clamp(hole.start, hole.end);
        let applied = within(&self.tables.applied);
        let first = self.peers_ahead().map(|peer| within(&peer.applied)).fold(applied, u64::min);
        self.log.forget(hole.origin, hole.start..first);
        self.stand_in(Span { start: first, end: applied, ..hole });
        self.stand_in(Span { start: applied, ..hole });
        self.mended();
    }

    /// Fills a hole with a record that says that it is lost.
    fn stand_in(&mut self, Span { origin, start: first, end }: Span) {
        let (clock, time_ms) = (self.tables.clock, self.now.wall_ms());
        let header = Header { origin, first, end, clock, time_ms, flags: flags::SIGNIFICANT };
        if self.log.wants(&header) {
            let mut builder = BatchBuilder::default();
            builder.push(|out| encode_control(control::Kind::Lost(Lost {}), out));
            self.append(Arc::new(builder.finish(header)));
        }
    }

    fn mended(&mut self) {
        self.witness();
        self.homes.touch_all();
        self.wake_stalled_consumers();
    }
}
