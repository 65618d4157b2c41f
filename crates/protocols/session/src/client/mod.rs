//! What a logged-in client has under way with the shard.

mod body;
mod confirms;
mod consumers;
mod traffic;
mod unacked;
mod uncommitted;

use std::{collections::BTreeSet, sync::Arc};

use topicmesh_engine::{ConsumerId, Message, Published, Receipt, Refusal, Run};

pub use self::{
    body::{Body, LARGE_BODY_BYTES},
    confirms::{Confirm, Confirms, Verdict},
    consumers::Consumers,
    traffic::Traffic,
    unacked::{Delivery, Unacked},
    uncommitted::{TooLarge, Uncommitted},
};
use crate::{Authorized, Gate, Preview, Previews, Rights, Settings, User};
use topicmesh_engine::{Admission, Blocked, Shard};

/// The most that one consumer is sent in its turn at the socket.
const RUN_MESSAGES: u64 = 1024;
const RUN_BYTES: usize = 128 << 10;

/// `Owner` is the protocol's [way to find a consumer](crate::Protocol::Owner).
pub struct Client<Owner> {
    pub settings: Arc<Settings>,
    pub user: User,
    pub consumers: Consumers<Owner>,
    pub traffic: Traffic,
    /// Of the input that is being handled.
    pub(crate) previews: Option<Previews>,
    /// The channels with publishes to confirm.
    pub(crate) confirming: BTreeSet<u16>,
    /// The consumers have yet to be checked against the user's new rights.
    pub(crate) rights_changed: bool,
}

impl<Owner: Copy> Client<Owner> {
    pub(crate) fn new(settings: Arc<Settings>, user: User) -> Self {
        Self {
            user,
            consumers: Consumers::new(),
            traffic: Traffic::new(&settings.budget),
            confirming: BTreeSet::new(),
            rights_changed: false,
            previews: None,
            settings,
        }
    }

    /// Takes the virtual host that the client names as its connection opens.
    pub fn enter(&mut self, vhost: &str, shard: &mut Gate<'_>) -> Result<(), Refusal> {
        self.user.may_enter(vhost)?;
        shard.vhost = shard.vhost(vhost)?.clone();
        self.user.enter(shard.vhost.clone());
        Ok(())
    }

    /// What is already known of these bytes of the input.
    #[inline]
    pub fn preview(&mut self, bytes: &[u8]) -> Option<Preview> {
        self.previews.as_mut()?.take(bytes)
    }

    /// Publishes outside a transaction. The client's close then waits a little for the message.
    #[inline]
    pub fn publish(
        &mut self,
        message: Authorized<&Message<'_>>,
        mandatory: bool,
        shard: &mut Gate<'_>,
    ) -> Result<Published, Refusal> {
        let published = shard.publish(message, mandatory)?;
        self.traffic.last_receipt = Some(published.receipt);
        Ok(published)
    }

    /// Has the publish with this `id` confirmed once it is stored. `confirms` are the channel's.
    #[inline]
    pub fn confirm_later(
        &mut self,
        channel: u16,
        confirms: &mut Confirms,
        id: u64,
        receipt: Receipt,
        verdict: Verdict,
        shard: &mut Gate<'_>,
    ) {
        if confirms.is_empty() {
            self.confirming.insert(channel);
            shard.hurry();
        }
        confirms.push(id, receipt, verdict);
    }

    /// The messages for one turn of a consumer whose flow control has `room` for that many.
    pub fn next_run(&self, consumer: ConsumerId, room: u64, shard: &mut Gate<'_>) -> Option<Run> {
        let max_bytes = RUN_BYTES.min(self.traffic.deliveries.buffer_bytes());
        // Each client that stops reading would otherwise keep a large message of its own in memory.
        let largest_bytes =
            if self.traffic.deliveries.is_pool_full() { 2 * RUN_BYTES } else { usize::MAX };
        shard.next_small_run(consumer, room.min(RUN_MESSAGES), max_bytes, largest_bytes)
    }

    /// For a commit, and for the last frame of a message that took several.
    pub fn admission(&mut self, size_bytes: usize, shard: &mut Gate<'_>) -> Admission {
        let admission = shard.admission(size_bytes);
        self.traffic.note_admission(admission);
        admission
    }

    /// Why its publishes must wait for long, if they must.
    pub fn blocked(&self, shard: &Shard) -> Option<Blocked> {
        shard.blocked().or(self.traffic.lacks_room())
    }

    pub(crate) fn set_rights(&mut self, rights: Arc<dyn Rights>) {
        self.user.set_rights(rights);
        self.rights_changed = true;
    }

    /// Whether a confirm, or the answer to the client's close, waits for publishes to be stored.
    pub(crate) fn awaits_confirms(&self) -> bool {
        !self.confirming.is_empty() || self.traffic.is_lingering()
    }
}
