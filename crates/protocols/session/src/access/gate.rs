//! The shard, as far as one client may act on it.

use std::ops::Deref;

use topicmesh_engine::{
    Binding, Claim, ClientId, ConsumerId, Message, Outcome, Published, QueueDeclaration, Refusal,
    Request, Run, Shard, Vhost,
};

use super::Authorized;
use topicmesh_engine::Admission;

/// Each method is the [`Shard`]'s of that name, in the client's virtual host.
/// A consumer's id stands for the right to use it,
/// since it comes only in the reply to an authorized request.
pub struct Gate<'a> {
    shard: &'a mut Shard,
    client: ClientId,
    pub(crate) vhost: Vhost,
}

/// Looking changes nothing, so all of the shard's `&self` methods are there.
impl Deref for Gate<'_> {
    type Target = Shard;

    #[inline]
    fn deref(&self) -> &Shard {
        self.shard
    }
}

impl<'a> Gate<'a> {
    /// `vhost` is that of the user who authorizes the requests.
    #[inline]
    pub fn new(shard: &'a mut Shard, client: ClientId, vhost: Vhost) -> Self {
        Self { shard, client, vhost }
    }

    pub fn has_exchange(&self, name: &str) -> bool {
        self.shard.has_exchange(self.vhost.id, name)
    }

    /// The type by which it routes.
    pub fn exchange_kind(&self, name: &str) -> Option<String> {
        Some(
            topicmesh_engine::routing_kind(&self.shard.exchange(self.vhost.id, name)?.declaration)
                .into(),
        )
    }

    pub fn declaration(&self, queue: &str) -> Option<&QueueDeclaration> {
        self.shard.declaration(self.vhost.id, queue)
    }

    pub fn bindings(&self, queue: &str) -> Vec<Binding> {
        self.shard.bindings(self.vhost.id, queue)
    }

    pub fn client(&self) -> ClientId {
        self.client
    }

    pub fn request(&mut self, tag: u64, request: Authorized<Request>) {
        self.shard.request(self.client, &self.vhost, tag, request.0);
    }

    #[inline]
    pub fn publish(
        &mut self,
        message: Authorized<&Message<'_>>,
        mandatory: bool,
    ) -> Result<Published, Refusal> {
        self.shard.publish(self.client, message.0, mandatory)
    }

    pub(crate) fn hurry(&mut self) {
        self.shard.hurry();
    }

    #[inline]
    pub fn check_publish(
        &mut self,
        message: &Message<'_>,
        mandatory: bool,
    ) -> Result<bool, Refusal> {
        self.shard.check_publish(&Message { vhost: self.vhost.id, ..*message }, mandatory)
    }

    #[inline]
    pub fn next_run(&mut self, id: ConsumerId, max_messages: u64, max_bytes: usize) -> Option<Run> {
        self.shard.next_run(id, max_messages, max_bytes)
    }

    pub(crate) fn next_small_run(
        &mut self,
        id: ConsumerId,
        max_messages: u64,
        max_bytes: usize,
        largest_bytes: usize,
    ) -> Option<Run> {
        self.shard.next_small_run(id, max_messages, max_bytes, largest_bytes)
    }

    pub fn admission(&mut self, size_bytes: usize) -> Admission {
        self.shard.admission(size_bytes)
    }

    #[inline]
    pub fn settle(&mut self, id: ConsumerId, claim: Claim, outcome: Outcome) {
        self.shard.settle(id, claim, outcome);
    }

    pub(crate) fn stage(&mut self, id: ConsumerId, claim: Claim) {
        self.shard.stage(id, claim);
    }

    pub fn give_back(&mut self, id: ConsumerId, claim: Claim) {
        self.shard.give_back(id, claim);
    }

    #[inline]
    pub fn grant(&mut self, id: ConsumerId, total: u64) {
        self.shard.grant(id, total);
    }

    pub fn release(&mut self, id: ConsumerId) {
        self.shard.release(id);
    }

    pub fn release_all(&mut self) {
        self.shard.release_all(self.client);
    }

    pub fn abandon(&mut self, ids: &[ConsumerId]) {
        self.shard.abandon(self.client, ids);
    }
}
