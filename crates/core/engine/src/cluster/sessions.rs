//! Sessions with peers as they begin and end, and the statuses that shards exchange meanwhile.

use topicmesh_proto::peer::Status;

use super::{Cluster, Event, InForce, Subject, peers::SILENCE_MS};
use crate::{Effect, FORMAT, outbox::Outbox, store::Store};

impl Cluster {
    pub fn open_session(&mut self, ordinal: u32, outbox: &mut Outbox) {
        self.peers.open(ordinal, outbox.next_id(), self.now);
        outbox.connect(ordinal);
    }

    /// For a session that has ended.
    pub fn forget_session(&mut self, ordinal: u32, outbox: &mut Outbox) {
        if self.peers.all.remove(&ordinal).is_some() {
            outbox.disconnect(ordinal);
            self.peers.owe_status();
            self.events.extend([Event::PeerMissed(ordinal), Event::ReachChanged]);
        }
    }

    pub fn end_session(&mut self, ordinal: u32, outbox: &mut Outbox) {
        self.forget_session(ordinal, outbox);
        outbox.push(Effect::DropPeer { ordinal });
    }

    /// For when this shard has a new origin, or holds less than it has said. Peers hear of both
    /// only at the start of a session or a link.
    pub fn start_afresh(&mut self, store: &Store, outbox: &mut Outbox) {
        self.origin = store.origin();
        for ordinal in self.peers.all.keys().copied().collect::<Vec<_>>() {
            self.end_session(ordinal, outbox);
        }
        self.close_all_links(outbox);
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

    pub fn hear_status(
        &mut self,
        ordinal: u32,
        status: Status,
        store: &mut Store,
        outbox: &mut Outbox,
    ) {
        let Some(member) = status.member.filter(|member| member.ordinal == ordinal) else {
            tracing::error!(ordinal, "a peer gave another shard's ordinal");
            return self.end_session(ordinal, outbox);
        };
        let view = status.stance.as_ref().and_then(|stance| stance.view.clone());
        let in_force = InForce { spread: status.spread, settled: status.settled };
        let holds_more = !status.held.is_empty();
        let peer = self.peers.all.get_mut(&ordinal).expect("it has just been heard");
        let before = peer.update(status, &store.tables().applied, self.now);
        let after = &peer.status;
        let has_other_serving = before.serving != after.serving;
        let has_other_disk = before.disk_full != after.disk_full;
        let events = [
            (has_other_serving && before.serving > 0, Event::PeerLost(ordinal)),
            (has_other_serving, Event::ReachChanged),
            (holds_more || before.confirmed != after.confirmed, Event::CopiesChanged),
        ];
        self.events.extend(events.into_iter().filter_map(|(is_so, event)| is_so.then_some(event)));
        self.peers.note_origin(ordinal);
        if before.member.is_none() {
            self.peers.owe_status();
        }
        view.inspect(|view| self.hear_view(view, false, store));
        if self.membership().present(member).is_some() && self.stances.is_member() {
            self.raise_in_force(in_force);
        }
        if has_other_disk {
            self.check_peers_disks();
        }
        self.confirm(store);
    }

    pub fn check_peers_disks(&mut self) {
        let full_peer =
            self.membership().in_reach().find(|it| it.status.disk_full).map(|it| it.ordinal());
        if full_peer != self.full_peer {
            self.full_peer = full_peer;
            self.events.push_back(Event::DiskChanged);
        }
    }

    pub fn send_statuses(&mut self, only_stores: bool, store: &Store, outbox: &mut Outbox) {
        if std::mem::replace(&mut self.only_stores, only_stores) && !only_stores {
            self.peers.owe_status();
        }
        self.advance_large_turn(store);
        self.peers.begin_probe(self.now);
        self.flush_probes();
        if self.peers.is_status_due(self.now) {
            let (status, sealed_at) = (self.status(store), self.stances.sealed_at());
            self.peers.send_status(&status, store, sealed_at, self.now, outbox);
        }
    }

    /// What this shard tells every peer, without the vectors.
    pub fn status(&self, store: &Store) -> Status {
        Status {
            member: Some(self.me),
            origin: self.origin.0,
            format: FORMAT,
            wall_us: self.now.wall_us,
            confirmed: store.confirms().end(),
            spread: self.in_force.spread,
            settled: self.in_force.settled,
            stance: Some(self.stances.stored().clone()),
            era: store.era(),
            is_old: store.old_tables().is_some(),
            copies: self.config.copies,
            hears: self.peers.ordinals(),
            linked: self.links.ordinals(),
            serving: self.serving(),
            has_served: self.has_served(),
            leaving: self.wishes.leaves,
            joining: self.wishes.joins,
            proposing: !(self.registry.is_free(&Subject::Views, self.now)
                && self.stances.is_stored()),
            stalled: store.is_stalled() || store.is_copying(),
            whole: store.is_whole(),
            copied: store.copied().unwrap_or_default().to_proto(),
            disk_full: store.is_full(),
            spare_bytes: store.spare_bytes(),
            large_ticket: self.large_turn.ticket,
            only_stores: self.only_stores,
            ..Status::default()
        }
    }
}
