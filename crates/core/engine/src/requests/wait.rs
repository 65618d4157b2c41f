//! What a request can wait for between two attempts.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_proto::peer::Answer;

use crate::{
    ConsumerId, Position, QueueId,
    base::Base,
    cluster::{Barrier, Home, Spread, Ticket},
    consumer::State,
    consumers::Consumers,
};

#[derive(Clone, Copy)]
pub(super) enum Wait {
    Nothing,
    /// For a tick, a new home, or a reply from the subscription service: until [`Signals::news`]
    /// passes this value.
    News(u64),
    Barrier(Barrier),
    /// For the peers to apply what was written, and with `durable` to store it.
    Spread {
        spread: Spread,
        durable: bool,
    },
    /// For the peers to apply what was written, and for this shard to store it.
    Synced(Spread),
    Durable(Position),
    /// For a roll call to end, whether or not it passes.
    RollCall(Ticket),
    /// For that, and then for the spread of what was written by its end.
    RollCallAndSpread {
        ticket: Ticket,
        durable: bool,
    },
    /// For the answer to an ask, unless the queue gets another home first.
    Answer {
        number: u64,
        queue: QueueId,
        home: Home,
        until_ms: u64,
    },
    /// For something to become true of a consumer, unless it is gone first.
    Consumer {
        id: ConsumerId,
        goal: Goal,
        until_ms: u64,
    },
    Compaction,
}

#[derive(Clone, Copy)]
pub(super) enum Goal {
    /// Its home has accepted or refused it.
    Answered,
    /// This shard has every message that it has been sent.
    Arrived,
    /// What kept it from taking its next message may be over.
    Woken,
}

/// What has come in for the requests that wait, and what they need from the rest of the shard.
#[derive(Default)]
pub(super) struct Signals {
    /// Counts the events that [`Wait::News`] is for.
    pub news: u64,
    /// By the number in the ask's id. `None` until the home has answered.
    pub answers: BTreeMap<u64, Option<Answer>>,
    /// Queues that have no home in reach, and that a request is waiting for.
    pub homeless: BTreeSet<QueueId>,
}

impl Wait {
    /// For all that is written to be as durable as a confirmed message, and for the peers to see it.
    pub fn stored(base: &Base) -> Self {
        Self::spread(true, base)
    }

    pub fn spread(durable: bool, base: &Base) -> Self {
        Self::Spread { spread: all_written(base), durable }
    }

    pub fn synced(base: &Base) -> Self {
        Self::Synced(all_written(base))
    }

    pub fn is_over(self, signals: &Signals, consumers: &Consumers, base: &mut Base) -> bool {
        let now = base.now;
        match self {
            Self::Nothing => true,
            Self::News(seen) => seen < signals.news,
            Self::Barrier(barrier) => base.cluster.peers().has_passed(barrier, now),
            Self::Spread { spread, durable } => {
                base.cluster.peers_mut().has_spread(spread, now)
                    && (!durable || spread.end.offset <= base.store.confirms().end())
            }
            Self::Synced(spread) => {
                base.cluster.peers_mut().has_spread(spread, now)
                    && spread.end.offset <= base.store.log().synced_end(spread.end.origin)
            }
            Self::Durable(record) => base.is_durable(record),
            Self::RollCall(ticket) | Self::RollCallAndSpread { ticket, .. } => {
                base.cluster.roll_calls().has_ended(ticket)
            }
            Self::Answer { number, queue, home, until_ms } => {
                signals.answers[&number].is_some()
                    || base.home_of(queue) != Some(home)
                    || until_ms <= now.steady_ms
            }
            Self::Consumer { id, goal, until_ms } => {
                until_ms <= now.steady_ms
                    || consumers.get(id).is_none_or(|consumer| match goal {
                        Goal::Answered => consumer.state != State::Attaching(None),
                        Goal::Arrived => consumer.has_arrived(&base.tables().applied),
                        Goal::Woken => !consumers.is_stalled(id),
                    })
            }
            Self::Compaction => base.store.compacted_bytes().is_some(),
        }
    }
}

fn all_written(base: &Base) -> Spread {
    let origin = base.store.origin();
    Spread::new(Position { origin, offset: base.tables().applied.end(origin) }, base.now)
}
