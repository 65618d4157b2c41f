//! Sessions with peers and links of forwarders as they begin and end, and the statuses that shards
//! exchange meanwhile.

use bytes::Bytes;
use topicmesh_proto::peer::Status;

use super::{Cluster, Event, LinkId, PackError, peers::SILENCE_MS};
use crate::{Effect, Phase, outbox::Outbox, store::Store};

impl Cluster {
    pub fn open_session(&mut self, ordinal: u32, outbox: &mut Outbox) {
        self.peers.open(ordinal, outbox.next_id(), self.now);
        outbox.connect(ordinal);
    }

    /// For a session that has ended.
    pub fn forget_session(&mut self, ordinal: u32, outbox: &mut Outbox) {
        let Some(peer) = self.peers.all.remove(&ordinal) else { return };
        outbox.disconnect(ordinal);
        if peer.is_serving() {
            self.absences.begin(ordinal, peer.heard_ms, false);
        }
        self.events.extend([Event::ContactChanged, Event::PeerLost(ordinal), Event::ReachChanged]);
    }

    pub fn end_session(&mut self, ordinal: u32, outbox: &mut Outbox) {
        self.forget_session(ordinal, outbox);
        outbox.push(Effect::DropPeer { ordinal });
    }

    pub fn end_all_sessions(&mut self, outbox: &mut Outbox) {
        for ordinal in self.peers.all.keys().copied().collect::<Vec<_>>() {
            self.end_session(ordinal, outbox);
        }
    }

    /// `excused` is a session that is busy carrying something large.
    pub fn end_silent_sessions(&mut self, excused: Option<u64>, outbox: &mut Outbox) {
        let silent = self.peers.all.iter().filter(|(_, peer)| {
            peer.heard_ms + SILENCE_MS <= self.now.steady_ms && Some(peer.session) != excused
        });
        for ordinal in silent.map(|(&ordinal, _)| ordinal).collect::<Vec<_>>() {
            tracing::warn!(ordinal, "a peer has gone silent");
            self.end_session(ordinal, outbox);
        }
    }

    pub fn hear_status(&mut self, ordinal: u32, status: Status, outbox: &mut Outbox) {
        if status.member.is_none_or(|member| member.ordinal != ordinal) {
            tracing::error!(ordinal, "a peer gave another shard's ordinal");
            return self.end_session(ordinal, outbox);
        }
        let peer = self.peers.all.get_mut(&ordinal).expect("it has just been heard");
        let before = peer.update(status, self.now);
        let after = &peer.status;
        if after.leaving || before.serving > 0 && after.serving == 0 {
            self.absences.begin(ordinal, self.now.steady_ms, after.leaving);
        }
        let has_other_serving = before.serving != after.serving;
        let has_other_disk = before.disk_full != after.disk_full;
        let events = [
            (has_other_serving || before.linked != after.linked, Event::ContactChanged),
            (has_other_serving && before.serving > 0, Event::PeerLost(ordinal)),
            (has_other_serving, Event::ReachChanged),
            (before.leaving != after.leaving, Event::LeavingChanged),
            (before.confirmed != after.confirmed, Event::CopiesChanged),
        ];
        self.events.extend(events.into_iter().filter_map(|(is_so, event)| is_so.then_some(event)));
        if has_other_disk {
            self.check_peers_disks();
        }
    }

    pub fn check_peers_disks(&mut self) {
        let is_full = |&member: &_| self.peers.of(member).is_some_and(|peer| peer.status.disk_full);
        let full_peer = self.membership().others().find(is_full).map(|member| member.ordinal);
        if full_peer != self.full_peer {
            self.full_peer = full_peer;
            self.events.push_back(Event::DiskChanged);
        }
    }

    /// `has_queues` says that some queue still lives here.
    pub fn send_statuses(&mut self, store: &Store, has_queues: bool, outbox: &mut Outbox) {
        self.peers.begin_probe(self.now);
        if !self.peers.is_status_due(self.now) {
            return;
        }
        let status = Status {
            member: Some(self.me),
            origin: self.origin.0,
            confirmed: store.confirms().end(),
            serving: if self.is_serving() { self.servings } else { 0 },
            leaving: matches!(self.phase, Phase::Draining | Phase::Stopping) && !has_queues,
            has_served: self.has_served(),
            whole: store.is_whole(),
            disk_full: store.is_full(),
            linked: self.links.ordinals(),
            wall_us: self.now.wall_us,
            ..Status::default()
        };
        self.peers.send_status(&status, &store.tables().applied, store.log(), self.now, outbox);
    }

    /// Whether this shard's forwarder, or a peer's, has a link to that shard.
    pub fn is_linked(&self, ordinal: u32) -> bool {
        self.links.ordinals().contains(&ordinal)
            || self.peers.greeted().any(|peer| peer.status.linked.contains(&ordinal))
    }

    pub fn open_link(
        &mut self,
        holdings: &[u8],
        store: &mut Store,
        outbox: &mut Outbox,
    ) -> Result<LinkId, PackError> {
        let id = self.links.open(holdings, store, outbox)?;
        self.events.push_back(Event::ContactChanged);
        self.choose_relays(store);
        self.peers.owe_status();
        self.confirm(store);
        Ok(id)
    }

    pub fn close_link(&mut self, link: LinkId) {
        self.links.close(link);
        self.peers.owe_status();
    }

    pub fn close_all_links(&mut self, outbox: &mut Outbox) {
        self.links.close_all();
        outbox.push(Effect::CloseLinks);
    }

    pub fn next_pack(
        &mut self,
        link: LinkId,
        store: &mut Store,
        outbox: &mut Outbox,
    ) -> Option<Vec<Bytes>> {
        let parts = self.links.next_pack(link, store, &self.peers, &self.config, self.now)?;
        outbox.count().forwarded_bytes += parts.iter().map(|part| part.len() as u64).sum::<u64>();
        Some(parts)
    }

    pub fn pack_stored(&mut self, link: LinkId, store: &mut Store) {
        self.links.pack_stored(link);
        self.confirm(store);
    }

    pub fn choose_relays(&mut self, store: &Store) {
        self.links.choose_relays(store, &self.peers, self.now);
    }
}
