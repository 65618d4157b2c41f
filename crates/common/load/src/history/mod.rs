//! Decides whether subscribers got what publishers were promised.

mod sequences;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::BTreeMap;

use sequences::Sequences;
use serde::Serialize;
pub use verdict::{Example, Faults, Verdict};

/// Names a message. A publisher is one channel: after a reconnect it needs a new number, since
/// order is promised only within a channel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct MessageId {
    pub publisher: u32,
    /// Counts from 0.
    pub sequence: u64,
}

/// What was published, confirmed and delivered on one topic, in a few bits per message at most.
///
/// Call [`subscribe`](Self::subscribe) once a subscription is bound, [`send`](Self::send) before
/// each publish, the other methods as things happen, and [`verdict`](Self::verdict) at the end.
/// A message that was sent but never confirmed may or may not arrive.
#[derive(Debug, Default)]
pub struct History {
    publishers: BTreeMap<u32, Publisher>,
    subscriptions: Vec<Subscription>,
    /// Everything but loss, which only shows at the end.
    found: Verdict,
}

impl History {
    /// Adds a subscription, numbered from 0, that is owed every message sent from now on.
    pub fn subscribe(&mut self) -> usize {
        let owed_from = self.publishers.iter().map(|(&id, publisher)| (id, publisher.sent));
        self.subscriptions
            .push(Subscription { owed_from: owed_from.collect(), received: BTreeMap::new() });
        self.subscriptions.len() - 1
    }

    /// Returns the id that the publisher's next message must carry.
    pub fn send(&mut self, publisher: u32) -> MessageId {
        let sent = &mut self.publishers.entry(publisher).or_default().sent;
        *sent += 1;
        MessageId { publisher, sequence: *sent - 1 }
    }

    /// Records the broker's confirm.
    ///
    /// # Panics
    /// If the id did not come from [`send`](Self::send).
    pub fn confirm(&mut self, id: MessageId) {
        let publisher = self.publishers.get_mut(&id.publisher).filter(|p| id.sequence < p.sent);
        publisher.expect("only a sent message can be confirmed").confirmed.insert(id.sequence);
    }

    /// Records a delivery. Consumers that share a subscription are numbered from 0, and order is
    /// judged for each on its own.
    pub fn deliver(&mut self, subscription: usize, consumer: usize, id: MessageId, flagged: bool) {
        let example = Example { subscription, message: Some(id) };
        if self.publishers.get(&id.publisher).is_none_or(|p| id.sequence >= p.sent) {
            return self.found.unexpected.add(1, example);
        }
        let received = self.subscriptions[subscription].received.entry(id.publisher).or_default();
        if received.frontiers.len() <= consumer {
            received.frontiers.resize(consumer + 1, 0);
        }
        let frontier = &mut received.frontiers[consumer];
        let overtaken = id.sequence < *frontier;
        *frontier = (*frontier).max(id.sequence + 1);

        let first = received.any.insert(id.sequence);
        if !flagged && !received.unflagged.insert(id.sequence) {
            self.found.duplicated.add(1, example);
        } else if !flagged && overtaken {
            self.found.reordered.add(1, example);
        } else if !first {
            // Also a flagged copy that one consumer reported before another reported the original.
            self.found.redelivered.add(1, example);
        }
    }

    /// Records a delivery whose body no publisher wrote.
    pub fn deliver_garbled(&mut self, subscription: usize) {
        self.found.unexpected.add(1, Example { subscription, message: None });
    }

    /// Whether every subscription has every message confirmed so far. Cheap enough to poll.
    pub fn is_complete(&self) -> bool {
        self.missing().next().is_none()
    }

    /// Judges the history so far. A message that is still on its way counts as lost.
    pub fn verdict(&self) -> Verdict {
        let mut verdict = self.found.clone();
        for (count, example) in self.missing() {
            verdict.lost.add(count, example);
        }
        verdict
    }

    fn missing(&self) -> impl Iterator<Item = (u64, Example)> {
        self.subscriptions.iter().enumerate().flat_map(|(index, subscription)| {
            self.publishers.iter().filter_map(move |(&publisher, published)| {
                let mut missing = published.confirmed.to_bitmap();
                if let Some(&start) = subscription.owed_from.get(&publisher) {
                    missing.remove_range(..start);
                }
                if let Some(received) = subscription.received.get(&publisher) {
                    received.any.subtract_from(&mut missing);
                }
                let message = Some(MessageId { publisher, sequence: missing.min()? });
                Some((missing.len(), Example { subscription: index, message }))
            })
        })
    }
}

#[derive(Debug, Default)]
struct Publisher {
    sent: u64,
    confirmed: Sequences,
}

#[derive(Debug)]
struct Subscription {
    /// By publisher, the first sequence sent after the subscription was bound.
    owed_from: BTreeMap<u32, u64>,
    received: BTreeMap<u32, Received>,
}

/// What one subscription got from one publisher.
#[derive(Debug, Default)]
struct Received {
    any: Sequences,
    /// Those that came without the `redelivered` flag, which each may do only once.
    unflagged: Sequences,
    /// By consumer, one more than the highest sequence that it got.
    frontiers: Vec<u64>,
}
