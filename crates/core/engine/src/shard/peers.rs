//! The inputs that come from peers, from forwarders and from the subscription service.

use bytes::Bytes;
use topicmesh_proto::{
    peer::{PeerMessage, peer_message::Kind},
    v1::WatchEvent,
};

use super::Shard;
use crate::{
    CallId, LinkId, PackError, PackTicket, Phase, RegistryReply, cluster, recovery::Searched,
};

/// Peers.
impl Shard {
    /// Starts a session, in place of any that there was.
    pub fn peer_connected(&mut self, ordinal: u32) {
        if ordinal != self.base.config.ordinal {
            self.peer_disconnected(ordinal);
            self.seal();
            self.base.cluster.open_session(ordinal, &mut self.base.outbox);
            // Before any ask, or the peer would miss that this shard then stops serving.
            self.send_statuses();
        }
    }

    pub fn peer_disconnected(&mut self, ordinal: u32) {
        self.base.cluster.forget_session(ordinal, &mut self.base.outbox);
        self.end_input();
    }

    pub fn peer_message(&mut self, from: u32, message: PeerMessage) {
        let base = &mut self.base;
        let Some(kind) = message.kind.filter(|_| base.cluster.peers_mut().hear(from, base.now))
        else {
            return;
        };
        match kind {
            Kind::Status(status) => {
                base.cluster.hear_status(from, *status, &mut base.store, &mut base.outbox)
            }
            Kind::Ask(ask) => self.hear_ask(from, ask),
            Kind::Answer(answer) => self.hear_answer(from, answer),
            Kind::Deliver(deliver) => self.hear_delivery(from, &deliver),
            Kind::Edit(edit) => self.hear_edit(from, edit),
            Kind::EditReply(reply) => base.cluster.hear_edit_reply(reply),
            Kind::Fetch(fetch) => self.recovery.hear_fetch(from, fetch, base),
            Kind::Fetched(fetched) if self.intake.hear_fetched(&fetched, base) => self.admit(),
            Kind::Fetched(fetched) => {
                if self.recovery.hear_fetched(from, fetched, base) {
                    self.mended();
                }
            }
            Kind::SendTables(_) => {
                self.seal();
                self.recovery.hear_tables_wanted(from, &mut self.base);
            }
            Kind::TablesPart(part) => self.recovery.hear_tables(from, part, base),
        }
        self.end_input();
    }

    /// Goes on mending the log from the peers.
    pub(super) fn repair(&mut self) {
        if self.recovery.take_tables(&mut self.base) {
            self.hand_on();
            self.base.store.snapshot();
        }
        if self.recovery.retry_reads(&mut self.base) {
            self.mended();
        }
        match self.recovery.advance(&mut self.base) {
            Searched::Nothing => {}
            Searched::OriginBroken => self.stop(),
            Searched::GivenUp { had_unconfirmed } => {
                if had_unconfirmed && self.base.cluster.is_serving() {
                    self.enter(Phase::Starting);
                }
                self.mended();
            }
        }
    }

    fn mended(&mut self) {
        self.records_came();
        self.homes.wake_all();
    }

    /// Takes in the other shards' batches that need wait no longer.
    pub(super) fn admit(&mut self) {
        if self.intake.admit(&mut self.base) {
            self.records_came();
        }
    }

    /// Applies records of other origins that have just been appended.
    fn records_came(&mut self) {
        self.hand_on();
        self.consumers.wake_stalled(&mut self.base.outbox);
    }

    pub(super) fn end_input(&mut self) {
        self.hand_on();
        self.is_turn_due = true;
    }
}

/// Forwarders.
impl Shard {
    /// Where a link to this shard starts. `None` while it takes no packs.
    pub fn holdings(&self) -> Option<Bytes> {
        cluster::holdings(&self.base.store)
    }

    /// Starts to send to the shard whose [`holdings`](Self::holdings) these are.
    pub fn open_link(&mut self, holdings: &[u8]) -> Result<LinkId, PackError> {
        let base = &mut self.base;
        let link = base.cluster.open_link(holdings, &mut base.store, &mut base.outbox);
        self.end_input();
        link
    }

    pub fn close_link(&mut self, link: LinkId) {
        self.base.cluster.close_link(link);
    }

    /// The parts of the link's next pack, if there is anything to send and room to send it.
    pub fn next_pack(&mut self, link: LinkId) -> Option<Vec<Bytes>> {
        let base = &mut self.base;
        base.cluster.next_pack(link, &mut base.store, &mut base.outbox)
    }

    /// The receiver has fsynced the link's oldest unacked pack.
    pub fn pack_stored(&mut self, link: LinkId) {
        self.base.cluster.pack_stored(link, &mut self.base.store);
        self.is_turn_due = true;
    }

    /// Whether there is memory for another pack. It may yet have to wait for room on the disk.
    pub fn accepts_packs(&self) -> bool {
        !self.base.store.is_writer_behind()
    }

    /// The pack may be confirmed once it [is stored](Self::is_pack_stored). It may have to wait for
    /// other shards' packs, so that can be after any input.
    pub fn store_pack(&mut self, pack: Bytes) -> Result<PackTicket, PackError> {
        let result = self.intake.push(pack, &self.base);
        self.admit();
        self.is_turn_due = true;
        result
    }

    pub fn is_pack_stored(&self, ticket: PackTicket) -> bool {
        ticket.is_stored(&self.base)
    }
}

/// The subscription service.
impl Shard {
    /// An event of the one `Watch` that the shell keeps open.
    pub fn registry_event(&mut self, event: WatchEvent) {
        self.base.cluster.hear_watch(&event, &mut self.base.store);
        self.subscriptions.hear_watch(event);
        self.end_input();
    }

    /// The `Watch` has ended. The next one starts with a whole listing.
    pub fn registry_lost(&mut self) {
        self.base.cluster.registry_mut().lose_watch();
    }

    pub fn registry_replied(&mut self, id: CallId, reply: RegistryReply) {
        self.subscriptions.hear_reply(id, reply, &mut self.base);
        self.end_input();
    }
}
