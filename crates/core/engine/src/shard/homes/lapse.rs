//! Deleting a queue because `x-expires` or auto-delete says so.
//!
//! Only its home knows when a queue was last used, and only while it is the home and hears from the
//! others. So a shared queue that is due goes after a roll call, if it is still due then.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_proto::{
    peer::Answer,
    records::{self, Declared, Seen, Unbind, control::Kind},
};

use crate::{
    Now, QueueId,
    queue::Queue,
    record::flags,
    router::Node,
    shard::{
        Shard,
        cluster::{
            peers::Asker,
            roll_call::{Attendance, Need, Roll, Ticket},
        },
    },
};

#[derive(Default)]
pub(crate) struct Lapses {
    /// They wait until a roll call could pass.
    due: BTreeSet<QueueId>,
    called: BTreeMap<QueueId, Called>,
}

/// A queue that waits for the end of a roll call.
struct Called {
    ticket: Ticket,
    since: Now,
    /// The cancels that left it without consumers. Their clients expect it to be gone when they
    /// are answered.
    cancels: Vec<(Asker, Answer)>,
}

impl Lapses {
    pub fn forget(&mut self, id: QueueId) {
        self.due.remove(&id);
    }
}

impl Shard {
    /// For a live queue that has just worked. Gives whether it was deleted at once.
    pub(crate) fn lapse_if_due(&mut self, id: QueueId) -> bool {
        if !self.is_due(id, self.now) || !self.homes.live[&id].queue.dying.is_empty() {
            return false;
        } else if self.is_exclusive(id) {
            return self.lapse(id);
        } else if !self.lapses.called.contains_key(&id) {
            self.lapses.due.insert(id);
        }
        false
    }

    /// Answers a detach, unless the queue goes with it: the asker learns of that from the log.
    pub(crate) fn answer_cancel(&mut self, id: QueueId, from: u32, answer: Answer) {
        let asker = self.asker(from);
        let is_due = self.is_due(id, self.now);
        if is_due && self.is_exclusive(id) {
            if self.lapse(id) {
                return;
            }
        } else if is_due && let Some(called) = self.call_for(id) {
            return called.cancels.push((asker, answer));
        }
        self.answer_later(asker, answer);
    }

    /// Whether a queue is about to go with its last consumer, so that nobody should find it.
    pub(crate) fn is_lapsing(&self, id: QueueId) -> bool {
        self.lapses.called.get(&id).is_some_and(|called| !called.cancels.is_empty())
    }

    pub(crate) fn call_for_lapses(&mut self) {
        if self.lapses.due.is_empty() {
            return;
        }
        let Some(attendance) = self.attendance() else { return };
        let has_stayed = |id: &QueueId| !self.is_claimed_by_absent(*id, &attendance);
        for id in self.lapses.due.iter().copied().filter(has_stayed).collect::<Vec<_>>() {
            self.lapses.due.remove(&id);
            if self.is_due(id, self.now) {
                self.call_for(id);
            }
        }
    }

    fn call_for(&mut self, id: QueueId) -> Option<&mut Called> {
        let (ticket, since) = (self.call_roll(Need::Majority)?, self.now);
        let cancels = self.lapses.called.remove(&id).map_or(Vec::new(), |called| called.cancels);
        self.lapses.due.remove(&id);
        Some(self.lapses.called.entry(id).or_insert(Called { ticket, since, cancels }))
    }

    pub(crate) fn end_lapses(&mut self, roll: &Roll) {
        let ended = self.lapses.called.extract_if(.., |_, called| roll.is_for(called.ticket));
        let ended: Vec<_> = ended.collect();
        let asked_for: BTreeSet<_> =
            self.homes.asks.iter().map(|parked| QueueId(parked.ask.queue)).collect();
        for (id, Called { since, cancels, .. }) in ended {
            let is_home = |attendance| !self.is_claimed_by_absent(id, attendance);
            // An ask that is not served yet may be a use, unless it came after the last cancel. And
            // what has expired in the queue must be dead-lettered first.
            let may_go = roll.attendance.as_ref().is_some_and(is_home)
                && self.is_due(id, since)
                && (!cancels.is_empty() || !asked_for.contains(&id) && self.is_up_to_date(id));
            if !(may_go && self.lapse(id)) {
                self.homes.touch(id);
                cancels.into_iter().for_each(|(asker, answer)| self.answer_later(asker, answer));
            }
        }
    }

    /// Has a queue do its work, and gives whether none is left.
    pub(crate) fn is_up_to_date(&mut self, id: QueueId) -> bool {
        self.may_dispatch(id) && !self.with_queue(id, |queue, cx| queue.work(cx)).1
    }

    /// Whether the subscription service has given the queue to a shard that cannot tell us so.
    pub(crate) fn is_claimed_by_absent(&self, id: QueueId, attendance: &Attendance) -> bool {
        let listed = self.registry.listed.get(&id).map(|listed| &listed.subscription);
        listed.zip(self.tables.queues.get(id)).is_some_and(|(listed, entry)| {
            listed.epoch > entry.epoch
                && listed.home.is_some_and(|home| attendance.absent.contains(&home))
        })
    }

    /// Whether the queue is at home here, had lapsed by then, and has something to give up.
    fn is_due(&self, id: QueueId, then: Now) -> bool {
        self.homes.live.get(&id).is_some_and(|resident| {
            resident.queue.has_lapsed(then)
                && !self.homes.departing.contains(&id)
                && !(resident.queue.is_retired() && self.has_lasting_dead_letters(id))
        })
    }

    /// Gives whether the queue was deleted. One with dead letters that must not be dropped stays
    /// for their sake. It gives up its messages and its bindings, or it would collect for ever.
    fn lapse(&mut self, id: QueueId) -> bool {
        self.dead_letter(id);
        if !self.homes.live[&id].queue.dying.is_empty() {
            return false;
        } else if self.has_lasting_dead_letters(id) {
            self.counters.dropped_by_policy += self.homes.touch(id).map_or(0, Queue::retire);
            self.unbind_lapsed(id);
            return false;
        }
        self.discard_queue(id);
        true
    }

    /// What is sent to the queue by name still reaches it, as does what a resource binds it to.
    fn unbind_lapsed(&mut self, id: QueueId) {
        let bound = self.tables.router.bound_into(Node::Queue(id));
        let (bindings, sources): (Vec<_>, _) = bound
            .filter(|(_, bind)| !(bind.source.is_empty() || bind.managed))
            .map(|(edge, bind)| (records::Position::from(edge), bind.source.clone()))
            .unzip();
        if !bindings.is_empty() {
            self.write_topology([Kind::Unbind(Unbind { bindings })]);
            self.review_exchanges(sources);
        }
    }

    /// Tells a home that is out of reach of a declare, by way of the log.
    pub(crate) fn write_declared(&mut self, id: QueueId, passive: bool) {
        let declared = Some(Declared { queue: id.0, passive });
        self.write(flags::SIGNIFICANT, [Kind::Seen(Seen { declared, ..Seen::default() })]);
    }

    /// Counts as a use of the queue, if it is at home here.
    pub(crate) fn note_use(&mut self, id: QueueId, revives: bool) {
        let Some(queue) = self.homes.touch(id) else { return };
        queue.renew(self.now);
        if revives {
            queue.revive();
        }
    }
}
