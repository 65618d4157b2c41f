//! The inputs that come from clients.

use super::Shard;
use crate::{Admission, admission, consumer::RunLimits};
use crate::{
    Blocked, Claim, ClientId, ConsumerId, Message, Outcome, Published, Receipt, Refusal, Request,
    Run, Vhost, delivery::Settlement, publishers,
};

/// Large enough to cost nothing per message, and small enough to start on its way early.
const BATCH_BYTES: usize = 256 << 10;

impl Shard {
    /// Gives whether the message is mandatory and would reach no queue.
    #[inline]
    pub fn check_publish(
        &mut self,
        message: &Message<'_>,
        mandatory: bool,
    ) -> Result<bool, Refusal> {
        publishers::check(message, &self.base)?;
        self.base.store.delay_by_header(message, &mut Vec::new())?;
        Ok(mandatory && self.base.store.route(message).queues.is_empty())
    }

    #[inline]
    pub fn publish(
        &mut self,
        client: ClientId,
        message: &Message<'_>,
        mandatory: bool,
    ) -> Result<Published, Refusal> {
        let (consumers, base) = (&mut self.consumers, &mut self.base);
        let published = self.publishers.publish(client, message, mandatory, consumers, base)?;
        if self.base.store.open_bytes() >= BATCH_BYTES {
            self.seal();
        }
        self.is_turn_due = true;
        Ok(published)
    }

    /// The client of the last publish may send no more until that is confirmed.
    pub fn hurry(&mut self) {
        self.base.store.hurry();
    }

    /// The receipt that the next publish gets.
    pub fn issued(&self) -> Receipt {
        Receipt(self.base.store.next_position().offset)
    }

    /// The receipts below this are on this shard's disk.
    pub fn stored(&self) -> Receipt {
        Receipt(self.base.store.log().synced_end(self.base.store.origin()))
    }

    /// The receipts below this are confirmed.
    pub fn confirmed(&self) -> Receipt {
        Receipt(self.base.store.confirms().end())
    }

    /// Whether publishers must wait, if only for a moment.
    #[inline]
    pub fn congested(&self) -> bool {
        self.publishers.is_congested(&self.base)
    }

    /// Whether a message of this size may be published now. Where [`congested`](Self::congested) has
    /// been asked just before, only one that takes several frames need ask. A large one may have to wait
    /// for room, or for other shards' large ones, and keeps its place for as long as it asks.
    pub fn admission(&mut self, size_bytes: usize) -> Admission {
        if self.congested() {
            return self.blocked().map_or(Admission::Soon, Admission::Blocked);
        }
        let admission = admission::of_publish(size_bytes, &mut self.base);
        self.is_turn_due |= self.base.cluster.peers().is_status_due(self.base.now);
        admission
    }

    /// Congestion that will last, and that publishers should be told of.
    pub fn blocked(&self) -> Option<Blocked> {
        self.publishers.blocked(&self.base)
    }

    /// Answered by one [`ClientEvent::Reply`](crate::ClientEvent::Reply) with this tag, unless the
    /// client is forgotten first.
    pub fn request(&mut self, client: ClientId, vhost: &Vhost, tag: u64, request: Request) {
        // What the client published before must be routed before this acts.
        self.seal();
        self.requests.add(client, vhost, tag, request, &mut self.base);
        self.advance_requests();
        self.is_turn_due = true;
    }

    /// The consumer's next messages: at least one, even if it is larger than `max_bytes`.
    pub fn next_run(&mut self, id: ConsumerId, max_messages: u64, max_bytes: usize) -> Option<Run> {
        self.next_small_run(id, max_messages, max_bytes, usize::MAX)
    }

    /// Whether the last run that was asked for waits for the disk or for memory. The client is told when
    /// to ask again.
    pub fn is_held_up(&self, id: ConsumerId) -> bool {
        self.consumers.get(id).is_some_and(|consumer| consumer.is_held_up)
    }

    /// As [`next_run`](Self::next_run), but a message that is larger than `largest_bytes` waits, and the
    /// client is soon told of it again.
    pub fn next_small_run(
        &mut self,
        id: ConsumerId,
        max_messages: u64,
        max_bytes: usize,
        largest_bytes: usize,
    ) -> Option<Run> {
        let limits = RunLimits { max_messages, max_bytes, largest_bytes };
        self.consumers.next_run(id, limits, &mut self.base.read_only())
    }

    #[inline]
    pub fn settle(&mut self, id: ConsumerId, claim: Claim, outcome: Outcome) {
        self.consumers.settle(id, claim, Settlement::Outcome(outcome), &mut self.base.outbox);
    }

    /// Has messages delivered again at once, and counts nothing against them.
    pub fn give_back(&mut self, id: ConsumerId, claim: Claim) {
        self.consumers.settle(id, claim, Settlement::GivenBack, &mut self.base.outbox);
    }

    /// Notes an ack in an open transaction, which frees prefetch for the rest of a whole group.
    pub fn stage(&mut self, id: ConsumerId, claim: Claim) {
        self.consumers.stage(id, claim, &mut self.base.outbox);
    }

    /// Makes a consumer [metered](crate::ConsumeOptions::metered), and sets how many messages it may
    /// be sent in all. What it is sent beyond that goes back to the queue.
    pub fn grant(&mut self, id: ConsumerId, total: u64) {
        self.consumers.grant(id, total);
    }

    /// Ends a consumer that leaves in good order. What it holds comes again, at no cost to it.
    pub fn release(&mut self, id: ConsumerId) {
        self.consumers.release(id, &mut self.base.read_only());
    }

    /// [Releases](Self::release) all of a client's consumers.
    pub fn release_all(&mut self, client: ClientId) {
        self.consumers.release_all(client, &mut self.base.read_only());
    }

    /// Ends consumers of one client that have failed together, perhaps of a message that they hold.
    pub fn abandon(&mut self, client: ClientId, ids: &[ConsumerId]) {
        self.consumers.abandon(client, ids, &mut self.base.read_only());
    }

    /// Forgets a client, with its requests and exclusive queues. The consumers that it still has are
    /// [abandoned](Self::abandon).
    pub fn disconnect(&mut self, client: ClientId) {
        self.consumers.disconnect(client, &mut self.base.read_only());
        self.requests.forget_client(client, &mut self.base);
        self.hand_on();
        self.is_turn_due = true;
    }
}
