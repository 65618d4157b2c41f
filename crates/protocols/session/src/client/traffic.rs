//! What one logged-in client has under way, and how long it may take.

use topicmesh_engine::Receipt;

use crate::{Account, Budget, Output};
use topicmesh_engine::{Admission, Blocked};

/// How long a half-received message may go without growing, while it holds memory that all share.
const PARTIAL_MESSAGE_MS: u64 = 30_000;
/// And how long while that memory is used up, so that others may be waiting for it.
const CROWDED_PARTIAL_MESSAGE_MS: u64 = 5000;
/// A shorter wait for that memory is flow control, and not worth telling the client of.
const STARVED_MS: u64 = 1000;
/// How long the answer to a close waits for the client's last publishes to be stored.
const LINGER_MS: u64 = 2000;
/// How many bytes of frames a connection may set aside. Past it, the socket is not read.
const HELD_BYTES: usize = 4 << 20;
/// How much of our answers a client may leave unread.
const UNREAD_BYTES: usize = 1 << 20;

pub struct Traffic {
    now_ms: u64,
    /// How many requests the engine has yet to answer.
    pub(crate) requests: usize,
    /// Half-received messages.
    pub partial: Account,
    /// What has been read and must wait its turn, while other frames pass it.
    pub held: Account,
    /// How much of the unsent output is there because of deliveries, at most.
    pub deliveries: Account,
    /// Open transactions.
    pub transactions: Account,
    /// Of the latest publish outside a transaction.
    pub(super) last_receipt: Option<Receipt>,
    pub published: u64,
    pub delivered: u64,
    partial_grew_ms: u64,
    /// When a half-received message was first refused memory, and when last.
    refused_ms: Option<(u64, u64)>,
    /// Why a whole message has had to wait, and when that was last so.
    not_admitted: Option<(Blocked, u64)>,
    linger_until_ms: Option<u64>,
}

impl Traffic {
    pub(super) fn new(budget: &Budget) -> Self {
        Self {
            now_ms: 0,
            requests: 0,
            partial: budget.partial.open_account(),
            held: budget.held.open_account(),
            deliveries: budget.deliveries.open_account(),
            transactions: budget.transactions.open_account(),
            last_receipt: None,
            published: 0,
            delivered: 0,
            partial_grew_ms: 0,
            refused_ms: None,
            not_admitted: None,
            linger_until_ms: None,
        }
    }

    pub(crate) fn set_time(&mut self, now_ms: u64) {
        self.now_ms = now_ms;
    }

    /// Whether the engine has yet to answer one of the client's requests.
    pub fn awaits_reply(&self) -> bool {
        self.requests > 0
    }

    /// Whether the client asks for answers and does not read them. Deliveries do not count: they
    /// stop by themselves, and a client may well write for a while before it reads them.
    #[inline]
    pub fn is_backed_up(&self, out: &Output) -> bool {
        out.unsent_bytes() > self.deliveries.bytes() + UNREAD_BYTES
    }

    /// Whether there is room to set another frame aside.
    pub fn may_hold(&self) -> bool {
        self.held.bytes() < HELD_BYTES && self.held.has_room()
    }

    /// The socket has taken some of `out`, or its deliveries have grown as they were encoded.
    pub(crate) fn follow_output(&mut self, out: &Output, grown_bytes: usize) {
        self.deliveries.set(out.unsent_bytes().min(self.deliveries.bytes() + grown_bytes));
    }

    /// Whether there is memory for more of a message, of which at most `rest_bytes` are yet to come.
    pub fn may_grow_partial(&mut self, rest_bytes: usize) -> bool {
        let has_room = self.partial.has_room_or_overdraws(rest_bytes);
        let since_ms = self.refused_ms.map_or(self.now_ms, |(since_ms, _)| since_ms);
        self.refused_ms = (!has_room).then_some((since_ms, self.now_ms));
        has_room
    }

    /// Whether a message has waited for memory for some time, and has just been refused again.
    pub fn is_starved(&self) -> bool {
        self.refused_ms.is_some_and(|(since_ms, last_ms)| {
            last_ms == self.now_ms && since_ms + STARVED_MS <= last_ms
        })
    }

    pub(super) fn note_admission(&mut self, admission: Admission) {
        self.not_admitted = match admission {
            Admission::Now => None,
            Admission::Soon => self.lacks_room().map(|why| (why, self.now_ms)),
            Admission::Blocked(why) => Some((why, self.now_ms)),
        };
    }

    /// A message that still waits is tried again well within this time.
    pub(super) fn lacks_room(&self) -> Option<Blocked> {
        self.not_admitted.filter(|(_, at_ms)| self.now_ms < at_ms + STARVED_MS).map(|(why, _)| why)
    }

    /// A half-received message has grown, or its sender cannot be blamed if it has not.
    pub fn renew_partial(&mut self) {
        self.partial_grew_ms = self.now_ms;
    }

    /// Why the client must go, if it has begun too many messages. There is always room for two.
    pub fn check_partial_size(&self, max_message_bytes: usize) -> Result<(), &'static str> {
        if self.partial.bytes() <= self.partial.limit().max(2 * max_message_bytes) {
            return Ok(());
        }
        Err("too much of this connection's messages is unfinished; send fewer large ones at once")
    }

    /// Why the client must go, if it has stopped in the middle of a message.
    pub(crate) fn check_partial_age(&self) -> Result<(), String> {
        let limit_ms = match self.partial.is_pool_full() {
            true => CROWDED_PARTIAL_MESSAGE_MS,
            false => PARTIAL_MESSAGE_MS,
        };
        if self.partial.bytes() == 0 || self.now_ms < self.partial_grew_ms + limit_ms {
            return Ok(());
        }
        Err(format!("a message was left unfinished for {} s", limit_ms / 1000))
    }

    /// Whether the answer to the client's close must still wait. Scripts publish and close without
    /// confirms, and expect the messages to be there, so it waits a little for those.
    pub(crate) fn linger(&mut self, confirmed: Receipt) -> bool {
        let lingers = self.last_receipt >= Some(confirmed)
            && self.now_ms < *self.linger_until_ms.get_or_insert(self.now_ms + LINGER_MS);
        if !lingers {
            // The close may have more to wait for, and a deadline in the past would have it spin.
            (self.last_receipt, self.linger_until_ms) = (None, None);
        }
        lingers
    }

    pub(super) fn is_lingering(&self) -> bool {
        self.linger_until_ms.is_some()
    }

    /// When to [`linger`](Self::linger) or [`check_partial_age`](Self::check_partial_age) again.
    pub(crate) fn deadline(&self) -> Option<u64> {
        self.partial_deadline().into_iter().chain(self.linger_until_ms).min()
    }

    fn partial_deadline(&self) -> Option<u64> {
        // Nothing signals that the memory is used up, so a silent sender is looked at now and then.
        let first_ms = self.partial_grew_ms + CROWDED_PARTIAL_MESSAGE_MS;
        (self.partial.bytes() > 0).then(|| first_ms.max(self.now_ms + STARVED_MS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deliveries_that_outgrow_their_estimate_are_charged_in_full() {
        let (mut traffic, mut out) = (Traffic::new(&Budget::new(1 << 20, 0)), Output::new(512));
        out.defer(1000, |_| {});
        traffic.deliveries.set(out.take().size_bytes());
        for unsent_bytes in [9000, 4000, 0] {
            let grown_bytes = out.set_unsent(unsent_bytes);
            traffic.follow_output(&out, grown_bytes);
            assert_eq!(traffic.deliveries.bytes(), unsent_bytes);
        }
    }

    #[test]
    fn a_linger_that_has_run_out_leaves_no_deadline_and_does_not_begin_again() {
        let mut traffic = Traffic::new(&Budget::new(1 << 20, 0));
        traffic.last_receipt = Some(Receipt(7));
        assert!(traffic.linger(Receipt(7)));
        traffic.now_ms = traffic.deadline().unwrap();
        assert!(!traffic.linger(Receipt(7)) && !traffic.linger(Receipt(7)));
        assert_eq!(traffic.deadline(), None);
    }
}
