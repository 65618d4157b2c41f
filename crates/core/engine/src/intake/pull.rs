//! Fetching the ends of origins from the peers, one stretch at a time.

use std::{collections::BTreeMap, mem, sync::Arc};

use topicmesh_log::{Batch, Origin};
use topicmesh_proto::peer::{Fetch, Fetched, peer_message::Kind};

use super::line::Line;
use crate::{
    base::Base,
    cluster::{Cluster, Peer},
    position::Span,
};

/// How long an origin whose writer has a link here may stand still, before others are asked for it.
const STALL_MS: u64 = 250;
const MAX_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Pulls {
    lines: BTreeMap<Origin, Line>,
    asked: Option<Asked>,
    /// Of the shard's stance. What it asked for under another may be void by now.
    serial: u64,
    /// The origins that a peer is ahead in: where each ended here, and since when.
    behind: BTreeMap<Origin, (u64, u64)>,
    /// Who has had nothing to give since the last tick, and of which origin.
    barren: Vec<(u32, Origin)>,
    /// The last pull brought something, so the next need not wait for a tick.
    is_flowing: bool,
}

struct Asked {
    id: u64,
    ordinal: u32,
    session: u64,
    span: Span,
}

impl Pulls {
    pub fn lines_mut(&mut self) -> impl Iterator<Item = &mut Line> {
        self.lines.values_mut()
    }

    pub fn forget_if_stale(&mut self, cluster: &Cluster) {
        let serial = cluster.stances().serial();
        if serial != self.serial {
            *self = Self { serial, ..Self::default() };
        }
    }

    pub fn hear(&mut self, fetched: &Fetched, base: &Base) -> bool {
        self.forget_if_stale(&base.cluster);
        let Some(Asked { ordinal, span, .. }) = self.asked.take_if(|it| it.id == fetched.id) else {
            return false;
        };
        let (mut bytes, mut line) = (fetched.batches.clone(), Line::default());
        while fetched.collected <= span.start
            && let Ok(batch) = Batch::take(&mut bytes)
        {
            line.push(Arc::new(batch));
        }
        self.is_flowing = true;
        if !line.starts_at(span.start) {
            self.barren.push((ordinal, span.origin));
            return true;
        } else if self.lines.values().map(Line::size_bytes).sum::<usize>() > MAX_BYTES {
            self.lines.clear();
        }
        self.lines.insert(span.origin, line);
        true
    }

    pub fn advance(&mut self, pushed: &BTreeMap<Origin, Line>, is_tick: bool, base: &mut Base) {
        self.forget_if_stale(&base.cluster);
        let peers = base.cluster.peers();
        self.asked.take_if(|it| peers.at(it.ordinal).is_none_or(|peer| peer.session != it.session));
        if is_tick {
            self.barren.clear();
        }
        // Forwarders do not feed a shard that is sealed, or is yet to serve.
        let is_urgent = base.cluster.stances().is_sealed() || !base.cluster.stances().is_open();
        if self.asked.is_some()
            || !(mem::take(&mut self.is_flowing) || is_tick || is_urgent)
            || !base.store.accepts_packs()
            || !base.cluster.stances().is_stored()
            || base.store.is_copying()
            || base.store.old_tables().is_some()
            || base.cluster.membership().holds_void(&base.store)
        {
            return;
        }
        self.lines.retain(|_, line| line.size_bytes() > 0);
        let Some((peer, span)) = self.choose(pushed, is_urgent, base) else { return };
        let (ordinal, session) = (peer.ordinal(), peer.session);
        let id = base.outbox.next_id();
        base.outbox.send(ordinal, Kind::Fetch(Fetch { id, span: Some(span.into()) }));
        self.asked = Some(Asked { id, ordinal, session, span });
    }

    /// What a waiting batch names comes first, and then the oldest origin.
    fn choose<'a>(
        &mut self,
        pushed: &BTreeMap<Origin, Line>,
        is_urgent: bool,
        base: &'a Base,
    ) -> Option<(&'a Peer, Span)> {
        let (log, sources) = (base.store.log(), || base.cluster.membership().sources());
        let is_sealed = base.cluster.stances().is_sealed();
        let pushed = || pushed.iter().filter(|_| !is_sealed);
        let mut offers = Vec::new();
        for (&waiting, line) in pushed().chain(&self.lines) {
            let Some(end) = line.awaits(&base.store) else { continue };
            // Its writer has it, though no status may say so yet.
            let has_it =
                |it: &&Peer| it.origin() == waiting || end.offset <= it.applied.end(end.origin);
            offers.extend(sources().filter(has_it).map(|peer| (peer, end.origin, end.offset)));
        }
        for peer in sources() {
            // A forwarder that hangs keeps its links for many seconds. One that has none is missed
            // at once, and its shard soon leaves the view, unless the service is away.
            let gives_own = is_urgent
                || peer.status.linked.contains(&base.config.ordinal)
                || base.cluster.registry().views().is_none();
            let ahead = peer.applied.0.iter().filter(|&(&origin, &end)| {
                end > log.end(origin) && (gives_own || origin != peer.origin())
            });
            offers.extend(ahead.map(|(&origin, &end)| (peer, origin, end)));
        }
        self.behind.retain(|&origin, (end, _)| *end == log.end(origin));
        offers.into_iter().find_map(|(peer, origin, end)| {
            let (start, now_ms) = (log.end(origin), base.now.steady_ms);
            let (_, since_ms) = *self.behind.entry(origin).or_insert((start, now_ms));
            let feeds = |it: &Peer| {
                it.origin() == origin && it.status.linked.contains(&base.config.ordinal)
            };
            let is_coming = !is_urgent && now_ms < since_ms + STALL_MS && sources().any(feeds);
            let is_here = pushed()
                .chain(&self.lines)
                .any(|(&of, line)| of == origin && line.starts_at(start));
            let can_give = peer.collected.end(origin) <= start
                && !self.barren.contains(&(peer.ordinal(), origin));
            let span = Span { origin, start, end: end.max(peer.applied.end(origin)) };
            (can_give && !is_coming && !is_here && origin != base.store.origin())
                .then_some((peer, span))
        })
    }
}
