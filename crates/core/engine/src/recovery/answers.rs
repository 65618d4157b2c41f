//! Giving peers the batches and the tables that they ask for.
//!
//! An answer goes out only once all of it would survive a crash here. So what a shard says that it
//! holds, after a restart, covers all that it has ever passed on.

use std::collections::VecDeque;

use bytes::BytesMut;
use topicmesh_log::Lookup;
use topicmesh_proto::peer::{Fetch, Fetched, peer_message::Kind};

use crate::{base::Base, cluster::Asker, position::Span};

const FETCH_BYTES: usize = 4 << 20;
/// A peer has one pull, one repair and one request for tables under way, unless it starts afresh.
const MAX_PER_PEER: usize = 4;

/// Each with how far the log must have synced first.
#[derive(Default)]
pub(super) struct Answers(VecDeque<(u64, Asker, Kind)>);

impl Answers {
    /// The start of what a peer lacks, or how much of that this shard lacks too.
    pub fn add_batches(&mut self, to: u32, Fetch { id, span }: Fetch, base: &mut Base) {
        let wanted = Span::from(span.unwrap_or_default());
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
        self.add(
            to,
            synced,
            Kind::Fetched(Fetched { id, span, lacking, batches, collected }),
            base,
        );
    }

    pub fn add_tables(&mut self, to: u32, base: &mut Base) {
        base.cluster.show_all(&base.store);
        let tables = Kind::Tables(Box::new(base.tables().save()));
        self.add(to, base.store.log().appended(), tables, base);
    }

    pub fn send(&mut self, base: &mut Base) {
        let synced = base.store.log().synced();
        for _ in 0..self.0.len() {
            match self.0.pop_front() {
                Some((at, asker, answer)) if at <= synced => {
                    base.cluster.peers().send(asker, answer, &mut base.outbox)
                }
                waiting => self.0.extend(waiting),
            }
        }
    }

    fn add(&mut self, to: u32, synced: u64, answer: Kind, base: &Base) {
        let peers = base.cluster.peers();
        self.0.retain(|(_, asker, _)| peers.is_listening(*asker));
        let own = || self.0.iter().enumerate().filter(|(_, it)| it.1 == peers.asker(to));
        if let Some((oldest, _)) = own().next().filter(|_| own().count() >= MAX_PER_PEER) {
            self.0.remove(oldest);
        }
        self.0.push_back((synced, peers.asker(to), answer));
    }
}
