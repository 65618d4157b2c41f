//! Clients' requests that take time. Each is attempted from the top whenever what it waits for has
//! happened, so that it always acts on the tables as they are now.

mod admin;
mod attempt;
mod bindings;
mod commit;
mod consuming;
mod dead_letters;
mod deletes;
mod exchanges;
mod owners;
mod queues;
mod renewals;
mod wait;

use std::{collections::VecDeque, mem};

use topicmesh_proto::peer::Answer;

use self::{
    attempt::{Attempt, Notes, Outcome, Step},
    owners::Owners,
    renewals::Renewals,
    wait::{Signals, Wait},
};
use crate::{
    ClientEvent, ClientId, Now, QueueId, Refusal, Reply, Request,
    base::Base,
    consumers::Consumers,
    subscriptions::{Listing, guard_applied},
    topology::Topology,
};

pub(crate) struct Requests {
    /// To be looked at in the round that is under way.
    round: VecDeque<Pending>,
    /// To be looked at in the next.
    waiting: VecDeque<Pending>,
    signals: Signals,
    /// Since the round began, something has happened that a request may be waiting for.
    is_woken: bool,
    owners: Owners,
    renewals: Renewals,
    /// For the ids of new queues.
    random: fastrand::Rng,
}

/// The other parts that a request may use.
pub(crate) struct Parts<'a> {
    pub consumers: &'a mut Consumers,
    pub listing: &'a Listing,
    pub topology: &'a mut Topology,
    pub base: &'a mut Base,
}

struct Pending {
    tag: u64,
    request: Request,
    wait: Wait,
    /// Ready, and sent once the wait is over.
    reply: Option<Reply>,
    notes: Notes,
}

impl Requests {
    pub fn new(random: fastrand::Rng) -> Self {
        let (round, waiting, signals, owners, renewals) = Default::default();
        Self { round, waiting, signals, is_woken: false, owners, renewals, random }
    }

    /// Begins a round for this request alone.
    pub fn add(&mut self, client: ClientId, tag: u64, request: Request, base: &mut Base) {
        if let Err(refusal) = base.cluster.check_serving() {
            let result = matches!(request, Request::Flush).then_some(Reply::Done).ok_or(refusal);
            return base.outbox.tell(client, ClientEvent::Reply { tag, result });
        }
        let catches_up = match &request {
            Request::Cancel(_) | Request::Drain(_) | Request::Commit(_) => false,
            // The home catches up for a get.
            Request::Get { queue, .. } => base.tables().queues.named(queue).is_none(),
            Request::DeclareQueue(queue) => !queue.has_made_up_name(),
            _ => true,
        };
        let wait = if catches_up {
            Wait::Barrier(base.cluster.peers_mut().barrier())
        } else {
            Wait::Nothing
        };
        let notes = Notes::new(client, base.now.steady_ms, catches_up);
        self.round.push_back(Pending { tag, request, wait, reply: None, notes });
    }

    /// Begins a round for every request.
    pub fn begin_round(&mut self) {
        assert!(self.round.is_empty(), "a round of requests was left unfinished");
        mem::swap(&mut self.round, &mut self.waiting);
        self.is_woken = false;
    }

    /// Takes one request one step further, so that what that has written can be handed on before
    /// the next. False once the round is over.
    pub fn step(&mut self, parts: &mut Parts<'_>) -> bool {
        while let Some(pending) = self.round.pop_front() {
            if pending.wait.is_over(&self.signals, parts.consumers, parts.base) {
                self.advance(pending, parts);
                return true;
            }
            self.waiting.push_back(pending);
        }
        false
    }

    /// Has the requests that wait for news try again.
    pub fn nudge(&mut self) {
        self.signals.news += 1;
        self.wake();
    }

    /// Something has happened that a request may be waiting for.
    pub fn wake(&mut self) {
        self.is_woken = true;
    }

    /// Whether another round could take some request further.
    pub fn is_woken(&self) -> bool {
        self.is_woken && !self.waiting.is_empty()
    }

    pub fn hear_answer(&mut self, number: u64, answer: Answer) {
        self.signals.answers.entry(number).and_modify(|slot| *slot = Some(answer));
        self.wake();
    }

    /// Who can reach whom has changed.
    pub fn note_contact(&mut self) {
        self.renewals.note_contact();
    }

    pub fn tick(&mut self, now: Now, confirmed: u64) {
        self.nudge();
        self.renewals.forget_old(now, confirmed);
    }

    /// The queues without a home that requests have waited for, since this was last asked.
    pub fn take_homeless(&mut self) -> impl Iterator<Item = QueueId> + use<> {
        mem::take(&mut self.signals.homeless).into_iter()
    }

    pub fn forget_queue(&mut self, queue: QueueId) {
        self.owners.remove(queue);
        self.wake();
    }

    /// Gives the client's exclusive queues.
    pub fn forget_client(&mut self, client: ClientId) -> Vec<QueueId> {
        self.waiting.retain(|Pending { notes, wait, .. }| {
            if let (true, Wait::Answer { number, .. }) = (notes.client == client, wait) {
                self.signals.answers.remove(number);
            }
            notes.client != client
        });
        self.owners.of(client)
    }

    /// Gives every client's exclusive queues.
    pub fn forget_all(&mut self) -> Vec<QueueId> {
        (self.waiting, self.signals) = Default::default();
        mem::take(&mut self.owners).all()
    }

    /// For a request whose wait is over.
    fn advance(&mut self, mut pending: Pending, parts: &mut Parts<'_>) {
        match mem::replace(&mut pending.wait, Wait::Nothing) {
            Wait::RollCallAndSpread { durable, .. } => {
                pending.wait = Wait::spread(durable, parts.base);
                return self.round.push_front(pending);
            }
            Wait::Answer { number, queue, .. } => {
                let answer = self.signals.answers.remove(&number).flatten();
                pending.notes.answer = answer.map(|answer| (queue, answer));
            }
            _ => {}
        }
        let outcome = match pending.reply.take() {
            Some(reply) => Ok(Step::Reply(reply)),
            None => self.attempt(&pending.request, &mut pending.notes, parts),
        };
        match outcome {
            // In this same step, or a new consumer could be cancelled before its client knows it.
            Ok(Step::Reply(reply)) => return finish(pending.tag, Ok(reply), &pending.notes, parts),
            Err(refusal) => return finish(pending.tag, Err(refusal), &pending.notes, parts),
            Ok(Step::ReplyAfter(wait, reply)) => {
                (pending.wait, pending.reply) = (wait, Some(reply))
            }
            Ok(Step::RetryAfter(wait)) => pending.wait = wait,
        }
        self.round.push_front(pending);
    }

    fn attempt(&mut self, request: &Request, notes: &mut Notes, parts: &mut Parts<'_>) -> Outcome {
        let Parts { consumers, listing, topology, base } = parts;
        notes.attempts = notes.attempts.saturating_add(1);
        guard_applied(request, listing, base.tables())?;
        let Self { owners, signals, renewals, random, .. } = self;
        let cx = &mut Attempt { notes, owners, signals, consumers, topology, base };
        match request {
            Request::DeclareQueue(queue) => queues::declare(queue, random, cx),
            Request::InspectQueue { name } => queues::inspect(name, cx),
            Request::DeleteQueue { name, if_unused, if_empty }
            | Request::DeleteQueueAsAdmin { name, if_unused, if_empty } => {
                deletes::delete_queue(name, *if_unused, *if_empty, cx)
            }
            Request::PurgeQueue { name } => queues::purge(name, cx),
            Request::DeclareExchange(exchange) => exchanges::declare(exchange, cx),
            Request::InspectExchange { name } => exchanges::inspect(name, cx),
            Request::DeleteExchange { name, if_unused } => {
                deletes::delete_exchange(name, *if_unused, cx)
            }
            Request::Bind(binding) => bindings::bind(binding, renewals, cx),
            Request::Unbind(binding) => bindings::unbind(binding, cx),
            Request::Consume { queue, options } => consuming::consume(queue, *options, cx),
            Request::Cancel(consumer) => Ok(consuming::cancel(*consumer, cx)),
            Request::Drain(consumer) => Ok(consuming::drain(*consumer, cx)),
            // Its barrier went to each peer behind what this shard's consumers had said.
            Request::Flush => Ok(Step::Reply(Reply::Done)),
            Request::Get { queue, no_ack, getter } => consuming::get(queue, *no_ack, *getter, cx),
            Request::Commit(transaction) => commit::commit(transaction, cx),
            Request::Redrive { queue, ids, to } => {
                dead_letters::redrive(queue, ids, to.as_deref(), cx)
            }
            Request::PurgeDeadLetters { queue, ids } => dead_letters::purge(queue, ids, cx.base),
            Request::RemoveLastValues { key } => {
                Ok(admin::remove_last_values(key.as_deref(), cx.base))
            }
            Request::ListGroups { queue, after, limit } => {
                admin::list_groups(queue, after.as_deref(), *limit, cx)
            }
            Request::Compact => Ok(admin::compact(cx)),
        }
    }
}

fn finish(tag: u64, result: Result<Reply, Refusal>, notes: &Notes, parts: &mut Parts<'_>) {
    let Parts { consumers, base, .. } = parts;
    if let Some(unclaimed) = notes.consumer {
        consumers.release(unclaimed, &mut base.read_only());
    }
    let started = if let Ok(Reply::Consumer(id)) = result { Some(id) } else { None };
    base.outbox.tell(notes.client, ClientEvent::Reply { tag, result });
    // Its first messages may have come already, and the client must know it before it hears of them.
    started.inspect(|&id| consumers.review(id, &mut base.outbox));
}
