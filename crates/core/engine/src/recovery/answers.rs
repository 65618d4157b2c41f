//! Giving peers the batches and the tables that they ask for.
//!
//! An answer goes out only once all of it would survive a crash here. So what a shard says that it
//! holds, after a restart, covers all that it has ever passed on.

use std::collections::VecDeque;

use bytes::BytesMut;
use topicmesh_log::Lookup;
use topicmesh_proto::peer::{Fetch, Fetched, peer_message::Kind};

use crate::{base::Base, cluster::Asker, position::Span};
use bytes::Bytes;
use prost::Message;
use std::mem;
use topicmesh_proto::peer::TablesPart;

const FETCH_BYTES: usize = 4 << 20;
/// Tables grow with use, so they go in parts.
const PART_BYTES: usize = 1 << 20;
/// A peer has one pull, one repair and one request for tables under way, unless it starts afresh.
const MAX_PER_PEER: usize = 4;

#[derive(Default)]
pub(super) struct Answers(VecDeque<(Asker, Owed)>);

enum Owed {
    /// Its first batch is being read from the disk.
    Unread(Fetch),
    /// With how far the log must have synced first.
    Ready(u64, Vec<Kind>),
}

impl Answers {
    pub fn add_batches(&mut self, to: u32, fetch: Fetch, base: &mut Base) {
        self.add(to, batches(fetch, base), base);
    }

    pub fn add_tables(&mut self, to: u32, base: &mut Base) {
        base.cluster.show_all(&base.store);
        let mut rest = Bytes::from(base.tables().save().encode_to_vec());
        let mut parts = Vec::new();
        while parts.is_empty() || !rest.is_empty() {
            let bytes = rest.split_to(rest.len().min(base.config.step_bytes(PART_BYTES)));
            parts.push(Kind::TablesPart(TablesPart { bytes, last: rest.is_empty() }));
        }
        self.add(to, Owed::Ready(base.store.log().appended(), parts), base);
    }

    pub fn send(&mut self, base: &mut Base) {
        for (asker, mut owed) in mem::take(&mut self.0) {
            if let Owed::Unread(fetch) = owed {
                owed = batches(fetch, base);
            }
            match owed {
                Owed::Ready(at, answer) if at <= base.store.log().synced() => {
                    answer
                        .into_iter()
                        .for_each(|kind| base.cluster.peers().send(asker, kind, &mut base.outbox));
                }
                waiting => self.0.push_back((asker, waiting)),
            }
        }
    }

    fn add(&mut self, to: u32, owed: Owed, base: &Base) {
        let peers = base.cluster.peers();
        self.0.retain(|(asker, _)| peers.is_listening(*asker));
        let own = || self.0.iter().enumerate().filter(|(_, it)| it.0 == peers.asker(to));
        if let Some((oldest, _)) = own().next().filter(|_| own().count() >= MAX_PER_PEER) {
            self.0.remove(oldest);
        }
        self.0.push_back((peers.asker(to), owed));
    }
}

/// The start of what a peer lacks, or how much of that this shard lacks too.
fn batches(fetch: Fetch, base: &mut Base) -> Owed {
    let wanted = Span::from(fetch.span.unwrap_or_default());
    let (Span { origin, start, .. }, log) = (wanted, base.store.reads().log);
    let (mut end, mut batches) = (start, BytesMut::new());
    let limit = wanted.end.min(log.end(origin));
    let mut lacks_until = wanted.end;
    while end < limit && batches.len() < base.config.step_bytes(FETCH_BYTES) {
        match log.read(origin, end) {
            Lookup::Found(batch) if batch.header().first < limit => {
                batches.extend_from_slice(batch.bytes());
                end = batch.header().end.min(limit);
            }
            Lookup::Reading(_) if end == start => return Owed::Unread(fetch),
            Lookup::Reading(_) => break,
            Lookup::Missing(hole) if hole.start < limit => {
                (end, lacks_until) = (end.max(hole.start), hole.end.min(wanted.end));
                break;
            }
            _ => end = limit,
        }
    }
    let lacking = end == start;
    let span = Some(Span { end: if lacking { lacks_until } else { end }, ..wanted }.into());
    let (batches, collected) = (batches.freeze(), log.collected_end(origin));
    let synced = if end <= log.synced_end(origin) { 0 } else { log.appended() };
    Owed::Ready(
        synced,
        vec![Kind::Fetched(Fetched { id: fetch.id, span, lacking, batches, collected })],
    )
}
