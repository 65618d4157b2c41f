//! Deleting a queue because `x-expires` or auto-delete says so.
//!
//! Only its home knows when a queue was last used, and only while it is the home and hears from the
//! others. So a shared queue that is due goes after a roll call, if it is still due then.

use std::collections::{BTreeMap, BTreeSet};

use topicmesh_proto::peer::Answer;

use super::{deaths, residents::Residents};
use crate::{
    Now, QueueId,
    base::Base,
    cluster::{Asker, Need, Roll, Ticket},
    queue::Queue,
    router::Node,
    subscriptions::Listing,
    topology::{
        Topology,
        queues::{has_lasting_dead_letters, is_exclusive},
    },
};

#[derive(Default)]
pub(super) struct Lapses {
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

    /// For a queue that has just run. Gives whether it was deleted at once.
    pub fn review(
        &mut self,
        id: QueueId,
        residents: &mut Residents,
        topology: &mut Topology,
        base: &mut Base,
    ) -> bool {
        if !is_due(id, base.now, residents, base) || residents.get(id).is_some_and(Queue::has_dying)
        {
            return false;
        } else if is_exclusive(id, base) {
            return lapse(id, residents, topology, base);
        } else if !self.called.contains_key(&id) {
            self.due.insert(id);
        }
        false
    }

    /// Answers a detach, unless the queue goes with it: the asker learns of that from the log.
    pub fn answer_cancel(
        &mut self,
        id: QueueId,
        from: u32,
        answer: Answer,
        residents: &mut Residents,
        topology: &mut Topology,
        base: &mut Base,
    ) {
        let asker = base.cluster.peers().asker(from);
        let is_due = is_due(id, base.now, residents, base);
        if is_due && is_exclusive(id, base) {
            if lapse(id, residents, topology, base) {
                return;
            }
        } else if is_due && let Some(called) = self.call_for(id, base) {
            return called.cancels.push((asker, answer));
        }
        base.cluster.peers().answer(asker, answer, &mut base.outbox);
    }

    /// Whether a queue is about to go with its last consumer, so that nobody should find it.
    pub fn is_lapsing(&self, id: QueueId) -> bool {
        self.called.get(&id).is_some_and(|called| !called.cancels.is_empty())
    }

    /// Calls the roll for the queues that are due, if it could pass.
    pub fn call_roll(&mut self, residents: &Residents, listing: &Listing, base: &mut Base) {
        if self.due.is_empty() {
            return;
        }
        let Some(attendance) = base.cluster.attendance() else { return };
        let has_stayed = |&id: &QueueId| !listing.is_claimed_by_absent(id, &attendance, base);
        for id in self.due.extract_if(.., has_stayed).collect::<Vec<_>>() {
            if is_due(id, base.now, residents, base) {
                self.call_for(id, base);
            }
        }
    }

    /// `asked_for` gives the queues for which an ask waits.
    pub fn end_roll_call(
        &mut self,
        roll: &Roll,
        asked_for: impl FnOnce() -> BTreeSet<QueueId>,
        residents: &mut Residents,
        listing: &Listing,
        topology: &mut Topology,
        base: &mut Base,
    ) {
        let ended: Vec<_> = self.called.extract_if(.., |_, it| roll.is_for(it.ticket)).collect();
        if ended.is_empty() {
            return;
        }
        let asked_for = asked_for();
        for (id, Called { since, cancels, .. }) in ended {
            let is_home = |attendance| !listing.is_claimed_by_absent(id, attendance, base);
            // An ask that is not served yet may be a use, unless it came after the last cancel. And
            // what has expired in the queue must be dead-lettered first.
            let may_go = roll.attendance.as_ref().is_some_and(is_home)
                && is_due(id, since, residents, base)
                && (!cancels.is_empty()
                    || !asked_for.contains(&id) && residents.catch_up(id, base));
            if !(may_go && lapse(id, residents, topology, base)) {
                residents.touch(id);
                for (asker, answer) in cancels {
                    base.cluster.peers().answer(asker, answer, &mut base.outbox);
                }
            }
        }
    }

    fn call_for(&mut self, id: QueueId, base: &mut Base) -> Option<&mut Called> {
        let (ticket, since) = (base.cluster.call_roll(Need::Majority)?, base.now);
        let cancels = self.called.remove(&id).map_or(Vec::new(), |called| called.cancels);
        self.due.remove(&id);
        Some(self.called.entry(id).or_insert(Called { ticket, since, cancels }))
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

/// Gives whether the queue was deleted. One with dead letters that must not be dropped stays for
/// their sake. It gives up its messages and its bindings, or it would collect for ever.
fn lapse(id: QueueId, residents: &mut Residents, topology: &mut Topology, base: &mut Base) -> bool {
    let queue = residents.get_mut(id).expect("a queue that is due is live");
    deaths::write(id, queue, base);
    if queue.has_dying() {
        return false;
    } else if !has_lasting_dead_letters(id, base) {
        topology.discard_queue(id, base);
        return true;
    }
    base.outbox.count().dropped_by_policy += residents.touch(id).map_or(0, Queue::retire);
    // What is sent to the queue by name still reaches it, as does what a resource binds it to.
    let bound = base.tables().router.bound_into(Node::Queue(id));
    let of_clients = bound.filter(|(_, bind)| !(bind.source.is_empty() || bind.managed));
    let bindings: Vec<_> = of_clients.map(|(edge, _)| edge).collect();
    if !bindings.is_empty() {
        topology.unbind(bindings, base);
    }
    false
}
