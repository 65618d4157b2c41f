//! Finding the message that kills its consumers, without blaming those prefetched beside it.
//!
//! A message that was held in several crashes is a suspect. A client gets it only when it holds
//! nothing else, from any queue, and nothing more until it has settled it. A crash then counts
//! against it alone.

use std::collections::BTreeMap;

use super::register::Register;
use crate::{Claim, ClientId, ConsumerId, Now, consumer::Consumer};

/// Some clients settle nothing until they have several messages, and some jobs take hours. After
/// this long a client gets messages as usual, until it next holds nothing.
const PATIENCE_MS: u64 = 10_000;

#[derive(Default)]
pub(super) struct Quarantines(BTreeMap<ClientId, Quarantine>);

/// A client that holds a suspect, or is to be sent one.
struct Quarantine {
    until_ms: u64,
    /// The consumer that goes first once the client holds nothing.
    waiting: Option<ConsumerId>,
    /// The earliest suspect that the client took, and may still hold.
    suspect: Option<(ConsumerId, Claim)>,
}

impl Quarantines {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn forget(&mut self, client: ClientId) {
        self.0.remove(&client);
    }

    /// Whether the consumer's next message must wait.
    #[inline]
    pub fn holds_back(&mut self, id: ConsumerId, all: &Register, now: Now) -> bool {
        let consumer = all.get(id).expect("it has a next message");
        let (client, is_suspect) = (consumer.client, consumer.has_suspect_next());
        if !(is_suspect || self.0.contains_key(&client)) || consumer.is_in_a_group() {
            return false;
        } else if all.of(client).filter_map(|id| all.get(id)).any(|it| it.holdings() > 0) {
            let quarantine = self.of(client, now);
            quarantine.waiting = quarantine.waiting.or(is_suspect.then_some(id));
            return now.steady_ms < quarantine.until_ms;
        }
        let quarantine = self.0.get(&client).filter(|it| now.steady_ms < it.until_ms);
        let first = quarantine.and_then(|it| all.get(it.waiting?));
        if !is_suspect && first.is_some_and(Consumer::has_suspect_next) {
            return true;
        }
        self.forget(client);
        false
    }

    pub fn took_suspect(&mut self, id: ConsumerId, claim: Claim, all: &Register, now: Now) {
        let client = all.get(id).expect("it has just taken a message").client;
        if self.suspect_of(client, all).is_none() {
            self.of(client, now).suspect = Some((id, claim));
        }
    }

    /// The message that a crash of the client now would count against, of several.
    pub fn suspect_of(&self, client: ClientId, all: &Register) -> Option<(ConsumerId, Claim)> {
        let suspect = self.0.get(&client)?.suspect;
        suspect.filter(|&(id, claim)| all.get(id).is_some_and(|holder| holder.holds(claim)))
    }

    fn of(&mut self, client: ClientId, now: Now) -> &mut Quarantine {
        let until_ms = now.steady_ms + PATIENCE_MS;
        self.0.entry(client).or_insert(Quarantine { until_ms, waiting: None, suspect: None })
    }
}
