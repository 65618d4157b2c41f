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
mod moves;
mod owners;
mod policies;
mod queues;
mod rewinds;
mod vhosts;
mod wait;

use std::{collections::VecDeque, mem};

use topicmesh_proto::peer::Answer;

use self::{
    attempt::{Attempt, Notes, Outcome, Step},
    owners::Owners,
    wait::{Signals, Wait},
};
use crate::{
    ClientEvent, ClientId, QueueId, Refusal, Reply, Request, Vhost,
    base::Base,
    cluster::Edited,
    consumers::Consumers,
    request::REPLY_QUEUE_PREFIX,
    subscriptions::{Listing, guard_applied},
    topology::vhosts::no_vhost,
};

#[derive(Default)]
pub(crate) struct Requests {
    /// To be looked at in the round that is under way.
    round: VecDeque<Pending>,
    /// To be looked at in the next.
    waiting: VecDeque<Pending>,
    signals: Signals,
    /// Since the round began, something has happened that a request may be waiting for.
    is_woken: bool,
    owners: Owners,
}

/// The other parts that a request may use.
pub(crate) struct Parts<'a> {
    pub consumers: &'a mut Consumers,
    pub listing: &'a Listing,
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
    /// Begins a round for this request alone.
    pub fn add(
        &mut self,
        client: ClientId,
        vhost: &Vhost,
        tag: u64,
        request: Request,
        base: &mut Base,
    ) {
        if let Err(refusal) = base.cluster.check_serving() {
            let result = matches!(request, Request::Flush).then_some(Reply::Done).ok_or(refusal);
            return base.outbox.tell(client, ClientEvent::Reply { tag, result });
        }
        let wait = match &request {
            Request::Commit(_) if !base.cluster.membership().can_confirm() => Wait::Copies,
            Request::Cancel(_) | Request::Drain(_) | Request::Commit(_) => Wait::Nothing,
            // The home catches up for a get.
            Request::Get { queue, .. } if base.tables().queues.named(vhost.id, queue).is_some() => {
                Wait::Nothing
            }
            // The leader is not out of date, and no other client can be asking for the name.
            Request::DeclareQueue(queue) if has_made_up_name(&queue.name) => Wait::Nothing,
            Request::CatchUp => Wait::Majority(base.cluster.barrier()),
            _ => Wait::Barrier(base.cluster.barrier()),
        };
        let notes =
            Notes::new(client, vhost.clone(), base.now.steady_ms, matches!(wait, Wait::Barrier(_)));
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

    pub fn tick(&mut self, base: &mut Base) {
        self.nudge();
        self.owners.delete_orphans(base);
    }

    pub fn forget_queue(&mut self, queue: QueueId) {
        self.owners.remove(queue);
        self.nudge();
    }

    /// Also has its exclusive queues deleted.
    pub fn forget_client(&mut self, client: ClientId, base: &mut Base) {
        self.waiting.retain(|Pending { notes, wait, .. }| {
            if let (true, Wait::Answer { number, .. }) = (notes.client == client, wait) {
                self.signals.answers.remove(number);
            }
            notes.client != client
        });
        self.owners.forget_client(client, base);
    }

    pub fn forget_all(&mut self, base: &mut Base) {
        (self.waiting, self.signals) = Default::default();
        self.owners.forget_all();
        self.owners.delete_orphans(base);
    }

    /// For a request whose wait is over.
    fn advance(&mut self, mut pending: Pending, parts: &mut Parts<'_>) {
        match mem::replace(&mut pending.wait, Wait::Nothing) {
            Wait::Edit { ticket, asked_at, durable } => {
                pending.wait = match ticket.outcome() {
                    Some(Edited::Done(topology)) => Wait::InForce { topology, durable },
                    _ if asked_at < parts.base.tables().topology => Wait::Nothing,
                    _ => Wait::News(self.signals.news),
                };
                pending.reply.take_if(|_| !matches!(pending.wait, Wait::InForce { .. }));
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
        let Parts { consumers, listing, base } = parts;
        notes.attempts = notes.attempts.saturating_add(1);
        let vhost = &notes.vhost.clone();
        let winds_up = matches!(request, Request::Cancel(_) | Request::Drain(_) | Request::Flush);
        if !winds_up && !base.tables().vhosts.contains(vhost.id) {
            return Err(no_vhost(&vhost.name));
        }
        guard_applied(vhost, request, listing, base.tables())?;
        let Self { owners, signals, .. } = self;
        let cx = &mut Attempt { vhost, notes, owners, signals, consumers, base };
        match request {
            Request::DeclareQueue(queue) => queues::declare(queue, cx),
            Request::InspectQueue { name } => queues::inspect(name, cx),
            Request::DeleteQueue { name, if_unused, if_empty }
            | Request::DeleteQueueAsAdmin { name, if_unused, if_empty } => {
                deletes::delete_queue(name, *if_unused, *if_empty, cx)
            }
            Request::PurgeQueue { name } => queues::purge(name, false, cx),
            Request::PurgeDelayed { name } => queues::purge(name, true, cx),
            Request::Rewind(rewind) => rewinds::rewind(rewind, cx),
            Request::ForecastRewind(rewind) => rewinds::forecast(rewind, cx),
            Request::FailGroup { queue, id } => admin::fail_group(queue, id, cx),
            Request::DeclareExchange(exchange) => exchanges::declare(exchange, cx),
            Request::InspectExchange { name } => exchanges::inspect(name, cx),
            Request::DeleteExchange { name, if_unused } => {
                deletes::delete_exchange(name, *if_unused, cx)
            }
            Request::Bind(binding) => bindings::bind(binding, cx),
            Request::Unbind(binding) => bindings::unbind(binding, cx),
            Request::Consume { queue, options } => consuming::consume(queue, options, cx),
            Request::Cancel(consumer) => Ok(consuming::cancel(*consumer, cx)),
            Request::Drain(consumer) => Ok(consuming::drain(*consumer, cx)),
            // Its barrier went to each peer behind what this shard's consumers had said.
            Request::Flush | Request::CatchUp => Ok(Step::Reply(Reply::Done)),
            Request::Get { queue, no_ack, getter } => consuming::get(queue, *no_ack, *getter, cx),
            Request::Commit(transaction) => commit::commit(transaction, cx),
            Request::Redrive { queue, ids, to } => {
                dead_letters::redrive(queue, ids, to.as_deref(), cx)
            }
            Request::Move { queue, ids, to } => moves::move_messages(queue, ids, to, cx),
            Request::PurgeDeadLetters { queue, ids } => {
                dead_letters::purge(vhost, queue, ids, cx.base)
            }
            Request::RemoveLastValues { key } => {
                Ok(admin::remove_last_values(vhost.id, key.as_deref(), cx.base))
            }
            Request::Revoke(token) => admin::revoke(*token, cx.base),
            Request::ListGroups { queue, after, limit } => {
                admin::list_groups(queue, after.as_deref(), *limit, cx)
            }
            Request::DeclareVhost { name } => vhosts::declare(name, cx),
            Request::DeleteVhost { name } => vhosts::delete(name, cx),
            Request::SetPolicy(policy) => policies::set(policy, cx),
            Request::DeletePolicy { name } => policies::delete(name, cx),
            Request::Compact => Ok(admin::compact(cx)),
        }
    }
}

fn has_made_up_name(queue: &str) -> bool {
    queue.starts_with("amq.gen-") || queue.starts_with(REPLY_QUEUE_PREFIX)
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
