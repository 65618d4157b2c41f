//! What a queue's home does for the shards that ask it, this one included.

use std::collections::VecDeque;

use topicmesh_proto::peer::{Answer, Ask, Count, Deliver, Purge, ask::Kind, peer_message};

use super::{Awaited, absences::Absences, lapses::Lapses, residents::Residents};
use crate::{
    QueueId,
    ask::{NO_ANSWER, PATIENCE_MS},
    base::Base,
    cluster::Barrier,
    queue::{ConsumerRef, Context, Queue},
    topology::queues::rows_against_deletion,
};

/// How long a declare waits for a queue that reads the disk to see what has expired. Then its count
/// includes those messages.
const DECLARE_PATIENCE_MS: u64 = 250;
/// How long a count waits for a queue that is going through the log, before it has what is there.
const GATHERING_PATIENCE_MS: u64 = 1000;

/// The asks that cannot be served yet, in the order in which they came.
#[derive(Default)]
pub(super) struct Asks {
    waiting: VecDeque<Waiting>,
    /// Since they were last tried, something has happened that may let one be served.
    is_woken: bool,
}

/// An ask waits until its queue is loaded, and has what the asker could know of.
struct Waiting {
    from: u32,
    ask: Ask,
    barrier: Option<Barrier>,
    since_ms: u64,
}

/// What serving an ask may change.
pub(super) struct Server<'a> {
    pub residents: &'a mut Residents,
    pub lapses: &'a mut Lapses,
    pub absences: &'a Absences,
    pub base: &'a mut Base,
}

impl Asks {
    /// Acks and credit, which are most asks, are served at once unless an earlier ask waits.
    pub fn hear(&mut self, from: u32, ask: Ask, server: &mut Server<'_>) {
        // These must see every message that was published before them, on whichever shard.
        let looks = matches!(
            ask.kind,
            Some(
                Kind::Get(_)
                    | Kind::Take(_)
                    | Kind::Drain(_)
                    | Kind::Count(_)
                    | Kind::Purge(_)
                    | Kind::ListGroups(_)
                    | Kind::FailGroup(_)
                    | Kind::Forecast(_)
            )
        );
        let barrier = (looks && !ask.caught_up || conditions(&ask).is_some())
            .then(|| server.base.cluster.barrier());
        let waiting = Waiting { from, ask, barrier, since_ms: server.base.now.steady_ms };
        if !(self.waiting.is_empty() && is_about_consumers(&waiting.ask) && server.serve(&waiting))
        {
            self.waiting.push_back(waiting);
            self.wake();
        }
    }

    pub fn serve_waiting(&mut self, server: &mut Server<'_>) {
        let count = self.waiting.len();
        // A conditional delete must see the consumers that have come back since it was asked for.
        for is_delete in [false, true] {
            self.waiting
                .retain(|it| conditions(&it.ask).is_some() != is_delete || !server.serve(it));
        }
        // An earlier one may have been waiting for a later, such as a count for a farewell.
        self.is_woken = self.waiting.len() < count;
    }

    pub fn wake(&mut self) {
        self.is_woken = true;
    }

    pub fn is_woken(&self) -> bool {
        self.is_woken && !self.waiting.is_empty()
    }

    /// A new home hears first from the consumers of the old one, so that no other takes their locks
    /// or their messages, and sends nothing before it has heard all that consumers have said.
    pub fn order_for_new_home(&mut self) {
        self.waiting.make_contiguous().sort_by_key(|Waiting { ask, .. }| match &ask.kind {
            Some(Kind::Attach(attach)) if attach.rank > 0 => 0,
            Some(Kind::Hold(_)) => 0,
            _ if is_about_consumers(ask) => 1,
            _ => 2,
        });
    }

    pub fn has_one_for(&self, id: QueueId) -> bool {
        self.waiting.iter().any(|waiting| waiting.ask.queue == id.0)
    }

    pub fn forget_shard(&mut self, ordinal: u32) {
        self.waiting.retain(|waiting| waiting.from != ordinal);
    }

    pub fn clear(&mut self) {
        self.waiting.clear();
    }
}

impl Server<'_> {
    /// False if it must wait.
    fn serve(&mut self, waiting: &Waiting) -> bool {
        let Waiting { from, ref ask, barrier, .. } = *waiting;
        let id = QueueId(ask.queue);
        if self.is_moot(waiting) {
            return true;
        } else if self.residents.get(id).is_none_or(|queue| queue.epoch != ask.epoch)
            || self.lapses.is_going(id)
            || self.absences.holds(id)
            || !is_about_consumers(ask) && !self.catch_up(id, waiting)
        {
            return false;
        }
        let Some(kind) = &ask.kind else { return true };
        let (answer, has_more) =
            self.residents.act(id, self.base, |queue, cx| answer(queue, (from, ask.id), kind, cx));
        let Some(answer) = answer else {
            if has_more {
                self.residents.wait(id, Awaited::Turn);
            }
            return false;
        };
        self.residents.touch(id);
        let mut answer = Answer { id: ask.id, ..answer };
        if let Some((count, barrier)) = conditions(ask).zip(barrier) {
            answer.dead_letters = rows_against_deletion(id, self.base);
            // It may be about to have messages.
            let is_gathering = self.residents.get(id).is_some_and(Queue::is_gathering);
            let is_wanted = count.if_empty && is_gathering
                || count.if_unused && answer.consumers > 0
                || count.if_empty && answer.messages + answer.delayed + answer.dead_letters > 0;
            let may_go = !is_wanted && self.base.cluster.membership().has_heard_all(barrier);
            answer.refused =
                !(may_go && self.lapses.delete(id, count.if_empty, self.residents, self.base));
        }
        if matches!(kind, Kind::Farewell(_) | Kind::Purge(_)) {
            self.residents.checkpoint_ms = 0;
        }
        if let Kind::Detach(consumer) = *kind {
            let (queue, epoch, runs) = (ask.queue, ask.epoch, Vec::new());
            let last = Deliver { queue, epoch, serving: ask.serving, consumer, runs, last: true };
            self.send(id, from, peer_message::Kind::Deliver(last));
            self.lapses.answer_cancel(id, from, answer, self.residents, self.base);
        } else if ask.id != NO_ANSWER {
            self.send(id, from, peer_message::Kind::Answer(answer));
        }
        true
    }

    /// The asker learns of a deletion or a new home from the log, and needs no answer.
    fn is_moot(&self, Waiting { ask, since_ms, .. }: &Waiting) -> bool {
        let (id, base) = (QueueId(ask.queue), &*self.base);
        // The asker may have a new queue's record before this shard does.
        let is_deleted = ask.topology <= base.tables().topology;
        let has_moved = base.queue(id).map_or(is_deleted, |entry| entry.epoch > ask.epoch);
        let is_given_up = !is_about_consumers(ask) && since_ms + PATIENCE_MS < base.now.steady_ms;
        has_moved || is_given_up || ask.serving != base.cluster.serving()
    }

    fn catch_up(&mut self, id: QueueId, Waiting { ask, barrier, since_ms, .. }: &Waiting) -> bool {
        let is_declare = matches!(ask.kind, Some(Kind::Count(Count { renew: true, .. })));
        let lacks = |position| !self.base.tables().applied.contains(position);
        let awaits_message = matches!(ask.kind, Some(Kind::Verdict(at)) if lacks(at.into()));
        let counts = matches!(ask.kind, Some(Kind::Count(_) | Kind::Purge(_) | Kind::Forecast(_)));
        let awaits_log = counts
            && self.residents.get(id).is_some_and(Queue::is_gathering)
            && self.base.now.steady_ms < since_ms + GATHERING_PATIENCE_MS;
        !awaits_message
            && !awaits_log
            && !self.lapses.is_lapsing(id)
            && barrier.is_none_or(|it| self.base.cluster.has_passed(it))
            && match is_declare && since_ms + DECLARE_PATIENCE_MS <= self.base.now.steady_ms {
                true => self.residents.catch_up_in_memory(id, self.base),
                false => self.residents.catch_up(id, self.base),
            }
    }

    fn send(&mut self, id: QueueId, to: u32, kind: peer_message::Kind) {
        self.residents.outgoing.send(id, to, kind, &mut self.base.outbox);
    }
}

/// Of a conditional delete.
fn conditions(ask: &Ask) -> Option<Count> {
    let Some(Kind::Count(count)) = ask.kind else { return None };
    (count.if_unused || count.if_empty).then_some(count)
}

/// These are served in the order in which they were asked.
fn is_about_consumers(ask: &Ask) -> bool {
    matches!(
        ask.kind,
        Some(Kind::Attach(_) | Kind::Hold(_) | Kind::Detach(_) | Kind::Farewell(_) | Kind::Flow(_))
    )
}

/// `None` if the ask must wait, as for the disk.
fn answer(
    queue: &mut Queue,
    (ordinal, ask): (u32, u64),
    kind: &Kind,
    cx: &mut Context<'_>,
) -> Option<Answer> {
    let named = |id| ConsumerRef { ordinal, id };
    let mut answer = Answer::default();
    match kind {
        Kind::Attach(attach) => {
            let rank = queue.attach(named(attach.consumer), attach, cx.tables);
            (answer.refused, answer.rank) = (rank.is_none(), rank.unwrap_or(0));
            answer.groups_kept = queue.recognize(named(attach.consumer), attach, cx);
        }
        Kind::Hold(hold) => answer.groups_kept = queue.recognize(named(hold.consumer), hold, cx),
        Kind::Detach(consumer) => queue.detach(named(*consumer), cx.now),
        Kind::Flow(flow) => {
            queue.settle(ordinal, flow, cx);
            flow.credit
                .iter()
                .for_each(|(&consumer, &credit)| queue.add_credit(named(consumer), credit));
        }
        Kind::Farewell(consumer) => queue.finish_detach(named(*consumer)),
        Kind::Drain(consumer) if queue.has_more_for(named(*consumer)) => return None,
        Kind::Drain(consumer) => queue.drop_credit(named(*consumer)),
        Kind::Get(consumer) => {
            answer.refused = !queue.get(named(*consumer), cx)?;
            answer.messages = queue.waiting();
        }
        Kind::Take(take) => {
            let positions = take.spans.iter().map(|&span| span.into()).collect();
            answer.refused = !queue.take(named(take.consumer), &positions, cx)?;
        }
        Kind::Count(count) => {
            if count.renew {
                queue.renew(cx.now);
            }
            if count.refill && queue.consumers() == 0 {
                queue.refill(cx.tables);
            }
            if count.revive {
                queue.revive();
            }
            (answer.messages, answer.consumers) = (queue.waiting(), queue.consumers());
            (answer.size_bytes, answer.delayed) = (queue.waiting_bytes(), queue.delayed());
        }
        Kind::Purge(Purge { delayed: true }) => answer.messages = queue.purge_delayed(),
        Kind::Purge(_) => answer.messages = queue.purge_ready(cx)?,
        Kind::Forecast(terms) => {
            let (messages, is_exact) = queue.forecast((ordinal, ask), terms, cx)?;
            (answer.messages, answer.refused) = (messages, !is_exact);
        }
        Kind::FailGroup(id) => {
            let pieces = queue.fail_group(id, cx);
            (answer.messages, answer.refused) = (pieces.unwrap_or(0), pieces.is_none());
        }
        Kind::Verdict(position) => answer.refused = !queue.verdict((*position).into(), cx),
        Kind::ListGroups(list) => answer.groups = queue.open_groups(list, cx.now),
    }
    Some(answer)
}
