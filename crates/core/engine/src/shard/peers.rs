//! The inputs that come from peers, from forwarders and from the subscription service.

use bytes::Bytes;
use topicmesh_proto::{
    peer::{PeerMessage, peer_message::Kind},
    v1::WatchEvent,
};

use super::Shard;
use crate::{
    CallId, LinkId, PackError, Phase, RegistryReply, cluster,
    homes::Awaited,
    recovery::{self, Searched},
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
            Kind::Status(status) => base.cluster.hear_status(from, status, &mut base.outbox),
            Kind::Ask(ask) => self.hear_ask(from, ask),
            Kind::Answer(answer) => self.hear_answer(from, answer),
            Kind::Deliver(deliver) => self.hear_delivery(from, &deliver),
            Kind::Fetch(span) => recovery::answer_fetch(from, span.into(), base),
            Kind::Fetched(fetched) => {
                if self.recovery.hear_fetched(from, fetched, base) {
                    self.mended();
                }
            }
            Kind::SendTables(members) => {
                self.seal();
                self.recovery.hear_tables_wanted(from, members, &mut self.base);
            }
            Kind::Tables(tables) => {
                if self.recovery.hear_tables(from, *tables, base) {
                    self.hand_on();
                    self.base.store.snapshot();
                }
            }
        }
        self.end_input();
    }

    /// Goes on mending the log from the peers.
    pub(super) fn repair(&mut self) {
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

    /// Applies records of other origins that have just been appended.
    fn records_came(&mut self) {
        self.hand_on();
        self.base.store.witness();
        self.hand_on();
        self.consumers.wake_stalled(&mut self.base.outbox);
    }

    fn end_input(&mut self) {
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

    /// Whether there is room for another pack.
    pub fn accepts_packs(&self) -> bool {
        self.base.store.accepts_packs()
    }

    /// The pack may be confirmed once [`synced`](Self::synced) has reached the result, even if all
    /// of it was here already: the first copy may not be on disk yet.
    pub fn store_pack(&mut self, pack: Bytes) -> Result<u64, PackError> {
        let result = cluster::store_pack(&mut self.base.store, pack);
        self.records_came();
        self.is_turn_due = true;
        result.map(|()| self.base.store.log().appended())
    }

    pub fn synced(&self) -> u64 {
        self.base.store.log().synced()
    }
}

/// The subscription service.
impl Shard {
    /// An event of the one `Watch` that the shell keeps open.
    pub fn registry_event(&mut self, event: WatchEvent) {
        self.subscriptions.hear_watch(event, &mut self.base);
        self.base.cluster.confirm(&mut self.base.store);
        self.homes.signal(Awaited::Copies);
        self.is_turn_due = true;
    }

    /// The `Watch` has ended. The next one starts with a whole listing.
    pub fn registry_lost(&mut self) {
        self.base.cluster.registry_mut().lose_watch();
    }

    pub fn registry_replied(&mut self, id: CallId, reply: RegistryReply) {
        let Some(call) = self.base.cluster.registry_mut().answered(id, self.base.now) else {
            return;
        };
        self.subscriptions.hear_reply(call, reply, &mut self.base);
        // While the call still shows that this shard is the first home of a queue that it has made.
        self.end_input();
        self.base.cluster.registry_mut().end_call(id);
        self.requests.nudge();
    }
}
