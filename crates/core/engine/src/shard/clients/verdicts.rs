//! Publishes to queues that refuse them when full, whose confirms wait to hear from the homes.

use std::collections::BTreeMap;

use topicmesh_proto::peer::{Answer, ask::Kind};

use crate::{
    ClientEvent, ClientId, Position, QueueId, Receipt,
    shard::{Shard, consumers::home_links::Home},
};

const PATIENCE_MS: u64 = 10_000;

#[derive(Default)]
pub(crate) struct Verdicts {
    /// By the id of the ask.
    asked: BTreeMap<u64, Asked>,
    publishes: BTreeMap<Receipt, Tally>,
}

struct Asked {
    receipt: Receipt,
    queue: QueueId,
    home: Option<Home>,
    until_ms: u64,
}

struct Tally {
    client: ClientId,
    unanswered: usize,
    accepted: bool,
}

impl Shard {
    /// Asks the refusing queues among `routes`, and gives whether there were any.
    pub(crate) fn ask_verdicts(&mut self, client: ClientId, receipt: Receipt) -> bool {
        let refuses =
            |id: &QueueId| self.tables.queues.get(*id).is_some_and(|entry| entry.policy.refuses());
        let queues: Vec<_> = self.routes.queues.iter().copied().filter(refuses).collect();
        let position = Position { origin: self.origin, offset: receipt.0 };
        for &queue in &queues {
            let (id, home) = (self.next_id(), self.home_of(queue));
            if let Some(home) = home {
                self.ask(queue, home, id, Kind::Verdict(position.into()));
            }
            self.verdicts.asked.insert(
                id,
                Asked { receipt, queue, home, until_ms: self.now.steady_ms + PATIENCE_MS },
            );
            self.verdicts
                .publishes
                .entry(receipt)
                .or_insert(Tally { client, unanswered: 0, accepted: true })
                .unanswered += 1;
        }
        !queues.is_empty()
    }

    pub(crate) fn hear_verdict(&mut self, answer: &Answer) {
        let Some(Asked { receipt, .. }) = self.verdicts.asked.remove(&answer.id) else { return };
        let tally = self.verdicts.publishes.get_mut(&receipt).expect("made with the ask");
        tally.accepted &= !answer.refused;
        tally.unanswered -= 1;
        if let Tally { client, unanswered: 0, accepted } = *tally {
            self.verdicts.publishes.remove(&receipt);
            self.tell(client, ClientEvent::Verdict { receipt, accepted });
        }
    }

    /// A home that cannot answer may have turned the message away, so its publisher gets a nack.
    pub(crate) fn expire_verdicts(&mut self) {
        let is_hopeless = |asked: &Asked| {
            asked.home.is_none()
                || asked.home != self.home_of(asked.queue)
                || asked.until_ms <= self.now.steady_ms
        };
        let hopeless = self.verdicts.asked.iter().filter(|(_, asked)| is_hopeless(asked));
        let answer = |(&id, asked): (&u64, &Asked)| Answer {
            id,
            refused: !self.tables.is_deleted(asked.queue),
            ..Answer::default()
        };
        hopeless
            .map(answer)
            .collect::<Vec<_>>()
            .iter()
            .for_each(|answer| self.hear_verdict(answer));
    }
}
