//! What a request can wait for between two attempts.

use std::collections::BTreeMap;

use topicmesh_proto::peer::Answer;

use crate::{
    ConsumerId, Position, QueueId,
    base::Base,
    cluster::{Barrier, Home, Spread, Ticket},
    consumer::State,
    consumers::Consumers,
};
use topicmesh_log::ReadId;

pub(super) enum Wait {
    Nothing,
    /// For a tick, a new home or a new view: until [`Signals::news`] passes this value.
    News(u64),
    /// For a majority to show that this shard is not out of date.
    Majority(Barrier),
    /// For that, and for all that any member in reach had.
    Barrier(Barrier),
    /// For the leader's answer to an edit that was asked for at this change of topology.
    Edit {
        ticket: Ticket,
        asked_at: u64,
        durable: bool,
    },
    /// For every member to have this change of topology, and with `durable` for it to be confirmed.
    InForce {
        topology: u64,
        durable: bool,
    },
    /// For the members to apply what this shard has written, and for it to be confirmed.
    Stored(Spread),
    /// For enough members to be in reach to confirm.
    Copies,
    /// For this shard's origin, up to an offset.
    Committed(u64),
    Confirmed(u64),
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
    Read(ReadId),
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

/// What has come in for the requests that wait.
#[derive(Default)]
pub(super) struct Signals {
    /// Counts the events that [`Wait::News`] is for.
    pub news: u64,
    /// By the number in the ask's id. `None` until the home has answered.
    pub answers: BTreeMap<u64, Option<Answer>>,
}

impl Wait {
    pub fn stored(base: &Base) -> Self {
        let origin = base.store.origin();
        let end = Position { origin, offset: base.tables().applied.end(origin) };
        Self::Stored(Spread::new(end, base.now))
    }

    /// For a request that finds what it would remove gone already. That may not be confirmed yet.
    pub fn absence(base: &Base) -> Self {
        Self::InForce { topology: base.tables().topology, durable: true }
    }

    pub fn is_over(&self, signals: &Signals, consumers: &Consumers, base: &Base) -> bool {
        let (now, cluster) = (base.now, &base.cluster);
        match *self {
            Self::Nothing => true,
            Self::News(seen) => seen < signals.news,
            Self::Majority(barrier) => cluster.membership().has_heard_most(barrier),
            Self::Barrier(barrier) => {
                let membership = cluster.membership();
                // A leader that is out of reach may yet bring an unbind. While the service is there,
                // it is soon back or replaced.
                membership.has_heard_most(barrier)
                    && cluster.has_passed(barrier)
                    && (membership.has_heard_leader(barrier)
                        || cluster.registry().views().is_none())
            }
            Self::Edit { ref ticket, .. } => ticket.outcome().is_some(),
            Self::InForce { topology, durable: true } => topology <= cluster.in_force().settled,
            Self::InForce { topology, durable: false } => topology <= cluster.in_force().spread,
            Self::Stored(spread) => {
                cluster.has_spread(spread) && spread.end.offset <= base.store.confirms().end()
            }
            Self::Copies => cluster.membership().can_confirm(),
            Self::Committed(end) => end <= cluster.progress(&base.store).committed(),
            Self::Confirmed(end) => end <= base.store.confirms().end(),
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
            Self::Read(read) => !base.store.log().is_reading(read),
            Self::Compaction => base.store.compacted_bytes().is_some(),
        }
    }
}
