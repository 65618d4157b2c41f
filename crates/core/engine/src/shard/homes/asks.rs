//! What a queue's home does for the shards that ask it, this one included.

use std::mem;

use topicmesh_proto::peer::{Answer, Ask, Attach, Deliver, ask::Kind, peer_message};

use crate::{
    QueueId,
    queue::{ConsumerRef, Context, Queue},
    shard::{Shard, clients::requests::PATIENCE_MS, cluster::barrier::Barrier},
};

/// An ask waits here until its queue is loaded, and has what the asker could know of.
pub(crate) struct Parked {
    pub from: u32,
    pub ask: Ask,
    barrier: Option<Barrier>,
    since_ms: u64,
}

impl Parked {
    /// A new home hears first from the consumers of the old one, so that no other takes their locks
    /// or their messages, and sends nothing before it has heard all that consumers have said.
    pub fn order_at_new_home(&self) -> u8 {
        match &self.ask.kind {
            Some(Kind::Attach(Attach { rank: 1.., .. }) | Kind::Hold(_)) => 0,
            _ if is_about_consumers(&self.ask) => 1,
            _ => 2,
        }
    }
}

impl Shard {
    pub(crate) fn hear_ask(&mut self, from: u32, ask: Ask) {
        // These must see every message that was published before them, on whichever shard.
        let looks = matches!(
            ask.kind,
            Some(
                Kind::Get(_)
                    | Kind::Drain(_)
                    | Kind::Count(_)
                    | Kind::Purge(_)
                    | Kind::ListGroups(_)
            )
        );
        let barrier = (looks && !ask.caught_up).then(|| self.peers.barrier());
        self.homes.asks.push_back(Parked { from, ask, barrier, since_ms: self.now.steady_ms });
        self.has_work = true;
    }

    pub(crate) fn serve_asks(&mut self) {
        let mut asks = mem::take(&mut self.homes.asks);
        asks.retain(|parked| !(self.is_moot(parked) || self.serve(parked)));
        asks.append(&mut self.homes.asks);
        self.homes.asks = asks;
    }

    /// The asker learns of a deletion or a new home from the log, and needs no answer.
    fn is_moot(&self, Parked { ask, since_ms, .. }: &Parked) -> bool {
        let id = QueueId(ask.queue);
        let has_moved = self
            .tables
            .queues
            .get(id)
            .is_some_and(|entry| (entry.epoch, entry.home) > (ask.epoch, self.me));
        let is_given_up = !is_about_consumers(ask) && since_ms + PATIENCE_MS < self.now.steady_ms;
        has_moved || is_given_up || self.tables.is_deleted(id)
    }

    /// False if it must wait.
    fn serve(&mut self, Parked { from, ask, barrier, .. }: &Parked) -> bool {
        let id = QueueId(ask.queue);
        if self.homes.live.get(&id).is_none_or(|resident| resident.queue.epoch != ask.epoch)
            || !is_about_consumers(ask) && !self.catch_up_queue(id, ask, *barrier)
        {
            return false;
        }
        self.homes.touch(id);
        let Some(kind) = &ask.kind else { return true };
        let (answer, _) = self.with_queue(id, |queue, cx| answer(queue, *from, kind, cx));
        if let Kind::Detach(consumer) = *kind {
            let last = Deliver {
                queue: ask.queue,
                epoch: ask.epoch,
                consumer,
                runs: Vec::new(),
                last: true,
            };
            self.post(id, *from, peer_message::Kind::Deliver(last), false);
        }
        if matches!(kind, Kind::Farewell(_) | Kind::Purge(_)) {
            self.homes.progress_ms = 0;
        }
        let answer = Answer { id: ask.id, ..answer };
        if matches!(kind, Kind::Detach(_)) {
            self.answer_cancel(id, *from, answer);
        } else if ask.id != 0 {
            self.post(id, *from, peer_message::Kind::Answer(answer), false);
        }
        true
    }

    fn catch_up_queue(&mut self, id: QueueId, ask: &Ask, barrier: Option<Barrier>) -> bool {
        let awaits_message = matches!(ask.kind, Some(Kind::Verdict(position)) if !self.tables.applied.contains(position.into()));
        !awaits_message
            && !self.is_lapsing(id)
            && barrier.is_none_or(|barrier| self.peers.has_passed(barrier, self.now))
            && self.may_dispatch(id)
            && !self.with_queue(id, |queue, cx| queue.work(cx)).1
    }
}

/// These are served in the order in which they were asked.
fn is_about_consumers(ask: &Ask) -> bool {
    matches!(
        ask.kind,
        Some(Kind::Attach(_) | Kind::Hold(_) | Kind::Detach(_) | Kind::Farewell(_) | Kind::Flow(_))
    )
}

fn answer(queue: &mut Queue, ordinal: u32, kind: &Kind, cx: &mut Context<'_>) -> Answer {
    let named = |id| ConsumerRef { ordinal, id };
    let mut answer = Answer::default();
    match kind {
        Kind::Attach(attach) => {
            let rank = queue.attach(named(attach.consumer), attach);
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
        Kind::Farewell(consumer) => _ = queue.leavers.remove(&named(*consumer)),
        Kind::Drain(consumer) => queue.drop_credit(named(*consumer)),
        Kind::Get(consumer) => {
            answer.refused = !queue.get(named(*consumer), cx);
            answer.messages = queue.waiting();
        }
        Kind::Count(count) => {
            if count.renew {
                queue.renew(cx.now);
            }
            if count.revive {
                queue.revive();
            }
            (answer.messages, answer.consumers) = (queue.waiting(), queue.consumers());
            answer.size_bytes = queue.waiting_bytes();
        }
        Kind::Purge(_) => answer.messages = queue.purge(),
        Kind::Verdict(position) => answer.refused = !queue.verdict((*position).into(), cx),
        Kind::ListGroups(list) => answer.groups = queue.open_groups(list, cx.now),
    }
    answer
}
