//! Publishes to queues that refuse them when full, whose confirms wait to hear from the homes.

use std::collections::BTreeMap;

use topicmesh_proto::peer::ask::Kind;

use crate::{
    ClientEvent, ClientId, Position, QueueId, Receipt,
    ask::AskId,
    base::Base,
    cluster::Home,
    consumers::{Consumers, new_ask},
    outbox::Outbox,
};

const PATIENCE_MS: u64 = 10_000;

#[derive(Default)]
pub(super) struct Verdicts {
    /// By the number in the ask's id.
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

impl Verdicts {
    /// Asks a queue whether it takes the message that has just been published at `position`.
    pub fn ask(
        &mut self,
        queue: QueueId,
        position: Position,
        client: ClientId,
        consumers: &mut Consumers,
        base: &mut Base,
    ) {
        let (number, home) = (base.outbox.next_id(), base.home_of(queue));
        if let Some(home) = home {
            let (id, kind) = (AskId::Verdict(number), Kind::Verdict(position.into()));
            consumers.ask(home, new_ask(queue, home, Some(id), kind), &mut base.read_only());
        }
        let (receipt, until_ms) = (Receipt(position.offset), base.now.steady_ms + PATIENCE_MS);
        self.asked.insert(number, Asked { receipt, queue, home, until_ms });
        let tally = Tally { client, unanswered: 0, accepted: true };
        self.publishes.entry(receipt).or_insert(tally).unanswered += 1;
    }

    pub fn hear(&mut self, number: u64, is_refused: bool, outbox: &mut Outbox) {
        let Some(Asked { receipt, .. }) = self.asked.remove(&number) else { return };
        let tally = self.publishes.get_mut(&receipt).expect("made with the ask");
        tally.accepted &= !is_refused;
        tally.unanswered -= 1;
        if let Tally { client, unanswered: 0, accepted } = *tally {
            self.publishes.remove(&receipt);
            outbox.tell(client, ClientEvent::Verdict { receipt, accepted });
        }
    }

    /// A home that cannot answer may have turned the message away, so its publisher gets a nack.
    pub fn expire(&mut self, base: &mut Base) {
        let is_hopeless = |asked: &Asked| {
            asked.home.is_none()
                || asked.home != base.home_of(asked.queue)
                || asked.until_ms <= base.now.steady_ms
        };
        let hopeless = self.asked.iter().filter(|(_, asked)| is_hopeless(asked));
        for (number, queue) in hopeless.map(|(&number, it)| (number, it.queue)).collect::<Vec<_>>()
        {
            self.hear(number, base.queue(queue).is_some(), &mut base.outbox);
        }
    }
}
