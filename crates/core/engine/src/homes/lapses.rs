//! Deleting a queue because `x-expires`, auto-delete or a conditional delete says so.
//!
//! Only its home knows when a queue was last used, and only while it hears from every member. So a
//! queue that is due goes once all have answered, if it is still due then. The home asks the leader,
//! naming its epoch, and lets nobody use the queue until it has the answer.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_proto::peer::{Answer, DeleteQueue, edit::Kind};

use super::{deaths, residents::Residents};
use crate::{
    Now, QueueId,
    base::Base,
    cluster::{Asker, Barrier, Edited, Ticket},
    queue::Queue,
    topology::queues::{has_lasting_dead_letters, is_exclusive},
};

#[derive(Default)]
pub(super) struct Lapses {
    /// They wait until every member is in reach.
    due: BTreeSet<QueueId>,
    under_way: BTreeMap<QueueId, Lapse>,
}

struct Lapse {
    stage: Stage,
    since: Now,
    /// The cancels that left it without consumers. Their clients expect it to be gone when they
    /// are answered.
    cancels: Vec<(Asker, Answer)>,
}

enum Stage {
    /// `None` for an exclusive queue, which no other shard can be using.
    Asking(Option<Barrier>),
    Editing(Ticket),
    /// The leader went out of reach. Once every member has answered, the tables show what it did.
    Doubting(Barrier),
}

impl Lapses {
    /// Those who wait for the queue learn from the log that it is gone.
    pub fn forget(&mut self, id: QueueId) {
        self.due.remove(&id);
        self.under_way.remove(&id);
    }

    /// For a queue that has just run.
    pub fn review(&mut self, id: QueueId, residents: &Residents, base: &Base) {
        if is_due(id, base.now, residents, base)
            && !residents.get(id).is_some_and(Queue::has_dying)
            && !self.under_way.contains_key(&id)
        {
            self.due.insert(id);
        }
    }

    /// Answers a detach, unless the queue may go with it.
    pub fn answer_cancel(
        &mut self,
        id: QueueId,
        from: u32,
        answer: Answer,
        residents: &Residents,
        base: &mut Base,
    ) {
        let asker = base.cluster.peers().asker(from);
        match is_due(id, base.now, residents, base).then(|| self.begin(id, base)).flatten() {
            Some(lapse) => lapse.cancels.push((asker, answer)),
            None => base.cluster.peers().answer(asker, answer, &mut base.outbox),
        }
    }

    /// For a queue that meets the conditions of a delete. Gives whether the leader has been asked.
    pub fn delete(
        &mut self,
        id: QueueId,
        discards: bool,
        residents: &Residents,
        base: &mut Base,
    ) -> bool {
        let queue = residents.get(id).filter(|queue| !queue.has_dying());
        let delete = queue.map(|queue| DeleteQueue { queue: id.0, epoch: queue.epoch, discards });
        let ticket =
            delete.and_then(|it| base.cluster.edit(Kind::DeleteQueue(it), &mut base.outbox));
        ticket.map(|ticket| self.enter(id, Stage::Editing(ticket), base.now)).is_some()
    }

    /// Whether a queue is about to go with its last consumer, so that nobody should find it.
    pub fn is_lapsing(&self, id: QueueId) -> bool {
        self.under_way.get(&id).is_some_and(|lapse| !lapse.cancels.is_empty())
    }

    /// Whether the leader may be deleting the queue at this moment.
    pub fn is_going(&self, id: QueueId) -> bool {
        self.under_way.get(&id).is_some_and(|lapse| !matches!(lapse.stage, Stage::Asking(_)))
    }

    /// Begins for the queues that are due.
    pub fn begin_due(&mut self, residents: &Residents, base: &mut Base) {
        let sees_everyone = base.cluster.membership().sees_everyone();
        let may_begin = |&id: &QueueId| sees_everyone || is_exclusive(id, base);
        for id in self.due.extract_if(.., may_begin).collect::<Vec<_>>() {
            if is_due(id, base.now, residents, base) {
                self.begin(id, base);
            }
        }
    }

    /// `is_asked_for` says whether an ask waits for a queue. Gives whether any lapse has ended.
    pub fn advance(
        &mut self,
        is_asked_for: impl Fn(QueueId) -> bool,
        residents: &mut Residents,
        base: &mut Base,
    ) -> bool {
        let is_over =
            |&id: &QueueId, it: &mut Lapse| !it.advance(id, &is_asked_for, residents, base);
        let ended: Vec<_> = self.under_way.extract_if(.., is_over).collect();
        let has_ended = !ended.is_empty();
        for (id, lapse) in ended {
            residents.touch(id);
            for (asker, answer) in lapse.cancels {
                base.cluster.peers().answer(asker, answer, &mut base.outbox);
            }
        }
        has_ended
    }

    fn begin(&mut self, id: QueueId, base: &mut Base) -> Option<&mut Lapse> {
        if !self.is_going(id) {
            let barrier = match is_exclusive(id, base) {
                true => None,
                false => Some(
                    base.cluster.membership().sees_everyone().then(|| base.cluster.barrier())?,
                ),
            };
            self.enter(id, Stage::Asking(barrier), base.now);
        }
        self.due.remove(&id);
        self.under_way.get_mut(&id)
    }

    fn enter(&mut self, id: QueueId, stage: Stage, since: Now) {
        let cancels = self.under_way.remove(&id).map_or(Vec::new(), |lapse| lapse.cancels);
        self.under_way.insert(id, Lapse { stage, since, cancels });
    }
}

impl Lapse {
    /// False once it is over, and the queue stays.
    fn advance(
        &mut self,
        id: QueueId,
        is_asked_for: impl Fn(QueueId) -> bool,
        residents: &mut Residents,
        base: &mut Base,
    ) -> bool {
        let membership = base.cluster.membership();
        match &self.stage {
            Stage::Asking(Some(barrier)) if !membership.has_heard_all(*barrier) => {
                membership.sees_everyone()
            }
            Stage::Asking(_) => {
                // An ask that is not served yet may be a use, unless it came after the last cancel.
                // And what has expired in the queue must be dead-lettered first.
                let may_go = is_due(id, self.since, residents, base)
                    && (!self.cancels.is_empty()
                        || !is_asked_for(id) && residents.catch_up(id, base));
                let stage = may_go.then(|| ask_leader(id, residents, base)).flatten();
                stage.map(|stage| self.stage = stage).is_some()
            }
            Stage::Editing(ticket) => match ticket.outcome() {
                None => true,
                // It is still here, so it was to retire. A redrive may have reached it since.
                Some(Edited::Done(_)) if is_due(id, self.since, residents, base) => {
                    base.outbox.count().dropped_by_policy +=
                        residents.touch(id).map_or(0, Queue::retire);
                    false
                }
                Some(Edited::Done(_) | Edited::Refused) => false,
                Some(Edited::Unknown) => {
                    self.stage = Stage::Doubting(base.cluster.barrier());
                    true
                }
            },
            Stage::Doubting(barrier) => !membership.has_heard_all(*barrier),
        }
    }
}

/// Whether the queue lives here, had lapsed by then, and has something to give up.
fn is_due(id: QueueId, then: Now, residents: &Residents, base: &Base) -> bool {
    residents.get(id).is_some_and(|queue| {
        queue.has_lapsed(then)
            && !residents.is_departing(id)
            && !(queue.is_retired() && has_lasting_dead_letters(id, base))
    })
}

/// A queue with dead letters that must not be dropped stays for their sake. It gives up its messages
/// and its bindings, or it would collect for ever.
fn ask_leader(id: QueueId, residents: &mut Residents, base: &mut Base) -> Option<Stage> {
    let queue = residents.get_mut(id).expect("a queue that is due is live");
    deaths::write(id, queue, base);
    let delete = DeleteQueue { queue: id.0, epoch: queue.epoch, discards: true };
    let kind = match has_lasting_dead_letters(id, base) {
        _ if queue.has_dying() => return None,
        true => Kind::RetireQueue(delete),
        false => Kind::DeleteQueue(delete),
    };
    base.cluster.edit(kind, &mut base.outbox).map(Stage::Editing)
}
