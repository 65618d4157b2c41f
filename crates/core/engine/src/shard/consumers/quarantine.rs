//! Finding the message that kills its consumers, without blaming those prefetched beside it.
//!
//! A message that was held in several crashes is a suspect. A client gets it only when it holds
//! nothing else, from any queue, and nothing more until it has settled it. A crash then counts
//! against it alone.

use super::Consumers;
use crate::{Claim, ClientId, ConsumerId, Now, consumer::Consumer};

/// Some clients settle nothing until they have several messages, and some jobs take hours. After
/// this long a client gets messages as usual, until it next holds nothing.
const PATIENCE_MS: u64 = 10_000;

/// A client that holds a suspect, or is to be sent one.
pub(super) struct Quarantine {
    until_ms: u64,
    /// The consumer that goes first once the client holds nothing.
    waiting: Option<ConsumerId>,
    /// The earliest suspect that the client took, and may still hold.
    suspect: Option<(ConsumerId, Claim)>,
}

impl Consumers {
    /// Whether the consumer's next message must wait.
    #[inline]
    pub(super) fn is_held_back(&mut self, id: ConsumerId, now: Now) -> bool {
        let consumer = &self.all[&id];
        let (client, is_suspect) = (consumer.client, consumer.has_suspect_next());
        if !(is_suspect || self.quarantines.contains_key(&client)) || consumer.is_in_a_group() {
            return false;
        } else if self.of(client).any(|id| self.all[&id].holdings() > 0) {
            let quarantine = self.quarantine(client, now);
            quarantine.waiting = quarantine.waiting.or(is_suspect.then_some(id));
            return now.steady_ms < quarantine.until_ms;
        }
        let quarantine = self.quarantines.get(&client).filter(|it| now.steady_ms < it.until_ms);
        let first = quarantine.and_then(|it| self.all.get(&it.waiting?));
        if !is_suspect && first.is_some_and(Consumer::has_suspect_next) {
            return true;
        }
        self.quarantines.remove(&client);
        false
    }

    pub(super) fn took_suspect(&mut self, id: ConsumerId, claim: Claim, now: Now) {
        let client = self.all[&id].client;
        if self.suspect_of(client).is_none() {
            self.quarantine(client, now).suspect = Some((id, claim));
        }
    }

    /// The message that a crash of the client now would count against, of several.
    pub(super) fn suspect_of(&self, client: ClientId) -> Option<(ConsumerId, Claim)> {
        let suspect = self.quarantines.get(&client)?.suspect;
        suspect.filter(|(id, claim)| self.all.get(id).is_some_and(|holder| holder.holds(*claim)))
    }

    fn quarantine(&mut self, client: ClientId, now: Now) -> &mut Quarantine {
        let until_ms = now.steady_ms + PATIENCE_MS;
        self.quarantines.entry(client).or_insert(Quarantine {
            until_ms,
            waiting: None,
            suspect: None,
        })
    }
}
