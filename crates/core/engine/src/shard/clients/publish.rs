//! Publishing, when a publish is confirmed, and when publishers must wait.

use std::collections::{BTreeSet, VecDeque};

use topicmesh_log::Batch;

use super::exchanges::no_exchange;
use crate::{
    Blocked, ClientId, Message, Position, Published, Receipt, Refusal, RefusalKind, router::Query,
    shard::Shard,
};

/// Large enough to cost nothing per message, and small enough to start on its way early.
const BATCH_BYTES: usize = 256 << 10;

/// Shorter congestion is flow control, and not worth telling clients of.
const BLOCKED_AFTER_MS: u64 = 1000;

#[derive(Default)]
pub(crate) struct Confirms {
    /// Below this offset, this shard's origin is on `copies` disks.
    pub end: u64,
    /// Unconfirmed bindings that took the place of durable ones, and are as good if they are lost.
    pub renewals: BTreeSet<Position>,
    /// The end and size of each batch from there on.
    waiting: VecDeque<(u64, u64)>,
    waiting_bytes: u64,
    /// When `end` last moved, or there was last nothing to confirm.
    advanced_ms: u64,
}

impl Confirms {
    pub fn sealed(&mut self, batch: &Batch, now_ms: u64) {
        const MAX_ENTRIES: usize = 1 << 16;
        if self.waiting.is_empty() {
            self.advanced_ms = now_ms;
        }
        let (end, size_bytes) = (batch.header().end, batch.bytes().len() as u64);
        self.waiting_bytes += size_bytes;
        let merged = if self.waiting.len() < MAX_ENTRIES { None } else { self.waiting.pop_back() };
        self.waiting.push_back((end, size_bytes + merged.map_or(0, |(_, size_bytes)| size_bytes)));
    }
}

impl Shard {
    /// Gives whether the message is mandatory and would reach no queue.
    #[inline]
    pub fn check_publish(
        &mut self,
        message: &Message<'_>,
        mandatory: bool,
    ) -> Result<bool, Refusal> {
        self.check_serving()?;
        let name = || String::from_utf8_lossy(message.exchange);
        if self.tables.exchanges.get(message.exchange).ok_or_else(|| no_exchange(&name()))?.internal
        {
            let text = format!("cannot publish to internal exchange '{}' in vhost '/'", name());
            return Err(RefusalKind::AccessRefused.because(text));
        }
        if message.last_value.is_some_and(|value| {
            !self.tables.last_values.has_room_for(value.key, self.config.key_bytes)
        }) {
            return Err(RefusalKind::PreconditionFailed.because(
                "the last-value cache has no room for another key; remove some, or raise the shards' memory limit",
            ));
        }
        self.check_room(message.body.len())?;
        if mandatory || self.tables.queues.any_refuses() {
            self.route_next(message);
        }
        Ok(mandatory && self.routes.queues.is_empty())
    }

    #[inline]
    pub fn publish(
        &mut self,
        client: ClientId,
        message: &Message<'_>,
        mandatory: bool,
    ) -> Result<Published, Refusal> {
        let unroutable = self.check_publish(message, mandatory)?;
        let receipt = self.issued();
        let awaits_verdict = self.tables.queues.any_refuses() && self.ask_verdicts(client, receipt);
        self.push_published(message);
        if self.journal.open_bytes() >= BATCH_BYTES {
            self.seal();
        }
        Ok(Published { receipt, unroutable, awaits_verdict })
    }

    #[inline]
    pub(crate) fn push_published(&mut self, message: &Message<'_>) {
        self.journal.push_message(message);
        self.counters.published += 1;
        self.counters.published_bytes += message.body.len() as u64;
        self.has_work = true;
    }

    /// Leaves in `routes` where the message would go if it were the next record.
    pub(crate) fn route_next(&mut self, message: &Message<'_>) {
        let query = Query { is_last_value: false, ..Query::new(message, self.next_position()) };
        self.tables.router.route(&query, &self.tables.writers, &*self.dialect, &mut self.routes);
    }

    /// The receipt that the next publish gets.
    pub fn issued(&self) -> Receipt {
        Receipt(self.journal.next_offset())
    }

    /// The receipts below this are confirmed.
    pub fn confirmed(&self) -> Receipt {
        Receipt(self.confirms.end)
    }

    pub(crate) fn update_confirmed(&mut self) {
        if self.log.synced_end(self.origin) <= self.confirms.end {
            return;
        }
        let end = self.stored_on(self.copies());
        let confirms = &mut self.confirms;
        if end > confirms.end {
            (confirms.end, confirms.advanced_ms) = (end, self.now.steady_ms);
            confirms.renewals.retain(|renewal| renewal.offset >= end);
            while let Some((_, size_bytes)) = confirms.waiting.pop_front_if(|batch| batch.0 <= end)
            {
                confirms.waiting_bytes -= size_bytes;
            }
        }
    }

    /// How far this origin is fsynced on that many shards, this one among them.
    pub(crate) fn stored_on(&self, shards: usize) -> u64 {
        let synced = self.log.synced_end(self.origin);
        let Some(others) = shards.checked_sub(2) else { return synced };
        let staying = self.other_members().filter(|&member| self.is_staying(member));
        let mut stored: Vec<_> = staying.map(|member| self.links.stored_by(member)).collect();
        stored.sort_unstable_by(|a, b| b.cmp(a));
        synced.min(stored.get(others).copied().unwrap_or(0))
    }

    /// Whether a record is known to be on `copies` disks.
    pub(crate) fn is_durable(&self, record: Position) -> bool {
        let holds =
            |volume| self.tables.held.get(&volume).is_some_and(|held| held.contains(record));
        match record.origin == self.origin {
            true => record.offset < self.confirms.end,
            false => {
                self.peers.greeted().any(|peer| peer.has_confirmed(record))
                    || self.members().members.iter().filter(|member| holds(member.volume)).count()
                        >= self.copies()
            }
        }
    }

    /// Whether publishers must wait, if only for a moment.
    #[inline]
    pub fn congested(&self) -> bool {
        self.log.unsynced_bytes() > self.config.unsynced_bytes()
            || self.confirms.waiting_bytes > self.config.unconfirmed_bytes()
            || self.space.full_disk.is_some()
            || self.has_too_many_dead_letters()
    }

    /// Congestion that will last, and that publishers should be told of.
    pub fn blocked(&self) -> Option<Blocked> {
        let is_stuck = !self.confirms.waiting.is_empty()
            && self.now.steady_ms > self.confirms.advanced_ms + BLOCKED_AFTER_MS;
        match self.space.full_disk {
            Some(ordinal) => Some(Blocked::Disk { ordinal }),
            None if self.has_too_many_dead_letters() => Some(Blocked::DeadLetters),
            None => (is_stuck && self.congested()).then_some(Blocked::Unconfirmed),
        }
    }
}
