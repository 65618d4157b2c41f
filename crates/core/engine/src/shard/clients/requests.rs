//! Requests that take time. Each is attempted from the top whenever what it waits for has happened,
//! so that it always acts on the tables as they are now.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use topicmesh_proto::peer::{Answer, Ask, ask::Kind};

use super::{commit::Share, exchanges::check_not_default, queues::Owners};
use crate::{
    ClientEvent, ClientId, ConsumerId, Position, QueueId, Refusal, RefusalKind, Reply, Request,
    shard::{
        Shard,
        cluster::{
            barrier::{Barrier, Spread},
            roll_call::Ticket,
        },
        consumers::home_links::Home,
    },
};

/// How long a request waits for a queue's home.
pub(crate) const PATIENCE_MS: u64 = 30_000;

#[derive(Default)]
pub(crate) struct Requests {
    pub owners: Owners,
    /// Queues whose home a request is waiting for.
    pub wanted: BTreeSet<QueueId>,
    pending: Vec<Pending>,
    answers: BTreeMap<u64, Option<Answer>>,
    generation: u64,
}

struct Pending {
    tag: u64,
    request: Request,
    wait: Wait,
    /// Ready, and sent once the wait is over.
    reply: Option<Reply>,
    notes: Notes,
}

/// What one attempt leaves for the next.
pub(crate) struct Notes {
    pub client: ClientId,
    pub since_ms: u64,
    /// This shard has applied what the others had written when the request came.
    pub is_caught_up: bool,
    pub attempts: u32,
    pub answer: Option<(QueueId, Answer)>,
    pub created: Option<QueueId>,
    /// Of a declare: it is in the log, for a home that is out of reach.
    pub has_written: bool,
    /// Of a queue's conditional delete: when the home was asked for a count after a roll call.
    pub recounted_ms: Option<u64>,
    /// Of an exchange's conditional delete.
    pub ticket: Option<Ticket>,
    pub consumer: Option<ConsumerId>,
    /// Of a commit: the queues that may refuse it, and what it has for each.
    pub limited: Vec<(QueueId, Share)>,
}

pub(crate) enum Step {
    Reply(Reply),
    ReplyAfter(Wait, Reply),
    RetryAfter(Wait),
}

pub(crate) type Attempt = Result<Step, Refusal>;

pub(crate) enum Wait {
    NextTurn,
    /// For a tick, a new home, or a reply from the subscription service.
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
    Answer {
        id: u64,
        queue: QueueId,
        home: Home,
    },
}

impl Requests {
    pub fn nudge(&mut self) {
        self.generation += 1;
    }

    pub fn hear(&mut self, answer: Answer) {
        self.answers.entry(answer.id).and_modify(|slot| *slot = Some(answer));
    }

    pub fn forget(&mut self, client: ClientId) {
        for pending in self.pending.extract_if(.., |pending| pending.notes.client == client) {
            if let Wait::Answer { id, .. } = pending.wait {
                self.answers.remove(&id);
            }
        }
    }
}

impl Shard {
    /// Answered by one [`ClientEvent::Reply`] with this tag, unless the client is forgotten first.
    pub fn request(&mut self, client: ClientId, tag: u64, request: Request) {
        if let Err(refusal) = self.check_serving() {
            let result = matches!(request, Request::Flush).then_some(Reply::Done).ok_or(refusal);
            return self.tell(client, ClientEvent::Reply { tag, result });
        }
        // What the client published before must be routed before this acts.
        self.seal();
        let catches_up = self.must_catch_up(&request);
        let wait = if catches_up { Wait::Barrier(self.peers.barrier()) } else { Wait::NextTurn };
        let since_ms = self.now.steady_ms;
        let notes = Notes {
            client,
            since_ms,
            is_caught_up: catches_up,
            attempts: 0,
            answer: None,
            created: None,
            has_written: false,
            recounted_ms: None,
            ticket: None,
            consumer: None,
            limited: Vec::new(),
        };
        let pending = Pending { tag, request, wait, reply: None, notes };
        let pending = self.advance(pending);
        self.requests.pending.extend(pending);
        self.has_work = true;
    }

    fn must_catch_up(&self, request: &Request) -> bool {
        match request {
            Request::Cancel(_) | Request::Drain(_) | Request::Commit(_) => false,
            // The home catches up for a get.
            Request::Get { queue, .. } => self.tables.queues.named(queue).is_none(),
            Request::DeclareQueue(queue) => !queue.has_made_up_name(),
            _ => true,
        }
    }

    pub(crate) fn advance_requests(&mut self) {
        let all = mem::take(&mut self.requests.pending);
        self.requests.pending =
            all.into_iter().filter_map(|pending| self.advance(pending)).collect();
    }

    /// Gives the request back if it must wait.
    fn advance(&mut self, mut pending: Pending) -> Option<Pending> {
        let result = loop {
            if !self.is_over(&pending.wait, &mut pending.notes) {
                return Some(pending);
            } else if let Wait::RollCallAndSpread { durable, .. } = pending.wait {
                pending.wait = self.spread(durable);
                continue;
            } else if let Some(reply) = pending.reply.take() {
                break Ok(reply);
            }
            pending.notes.attempts = pending.notes.attempts.saturating_add(1);
            match self.attempt(&pending.request, &mut pending.notes) {
                Ok(Step::Reply(reply)) => break Ok(reply),
                Ok(Step::ReplyAfter(wait, reply)) => {
                    (pending.wait, pending.reply) = (wait, Some(reply))
                }
                Ok(Step::RetryAfter(Wait::NextTurn)) => {
                    return Some(Pending { wait: Wait::NextTurn, ..pending });
                }
                Ok(Step::RetryAfter(wait)) => pending.wait = wait,
                Err(refusal) => break Err(refusal),
            }
        };
        if let Some(unclaimed) = pending.notes.consumer {
            self.release(unclaimed);
        }
        let started = if let Ok(Reply::Consumer(id)) = result { Some(id) } else { None };
        self.tell(pending.notes.client, ClientEvent::Reply { tag: pending.tag, result });
        // Its first messages may have come already, and the client must know it before it hears of them.
        started.inspect(|&id| self.review_consumer(id));
        None
    }

    fn is_over(&mut self, wait: &Wait, notes: &mut Notes) -> bool {
        match *wait {
            Wait::NextTurn => true,
            Wait::News(generation) => generation < self.requests.generation,
            Wait::Barrier(barrier) => self.peers.has_passed(barrier, self.now),
            Wait::Spread { spread, durable } => {
                self.peers.has_spread(spread, self.now)
                    && (!durable || spread.end.offset <= self.confirms.end)
            }
            Wait::Synced(spread) => {
                self.peers.has_spread(spread, self.now)
                    && spread.end.offset <= self.log.synced_end(self.origin)
            }
            Wait::Durable(record) => self.is_durable(record),
            Wait::RollCall(ticket) | Wait::RollCallAndSpread { ticket, .. } => {
                self.roll_calls.has_ended(ticket)
            }
            Wait::Answer { id, queue, home } => {
                let is_hopeless =
                    self.home_of(queue) != Some(home) || self.has_waited(notes, PATIENCE_MS);
                let is_over = is_hopeless || self.requests.answers[&id].is_some();
                if is_over {
                    notes.answer =
                        self.requests.answers.remove(&id).flatten().map(|answer| (queue, answer));
                }
                is_over
            }
        }
    }

    fn attempt(&mut self, request: &Request, notes: &mut Notes) -> Attempt {
        self.guard_applied(request)?;
        match request {
            Request::DeclareQueue(queue) => self.declare_queue(queue, notes),
            Request::InspectQueue { name } => self.inspect_queue(name, notes),
            Request::DeleteQueue { name, if_unused, if_empty }
            | Request::DeleteQueueAsAdmin { name, if_unused, if_empty } => {
                self.remove_queue(name, *if_unused, *if_empty, notes)
            }
            Request::PurgeQueue { name } => self.purge_queue(name, notes),
            Request::DeclareExchange(exchange) => self.declare_exchange(exchange, notes),
            Request::InspectExchange { name } => {
                check_not_default(name).and(self.exchange(name)).map(|_| Step::Reply(Reply::Done))
            }
            Request::DeleteExchange { name, if_unused } => {
                self.remove_exchange(name, *if_unused, notes)
            }
            Request::Bind(binding) => self.bind(binding, notes),
            Request::Unbind(binding) => self.unbind(binding, notes.client),
            Request::Consume { queue, options } => self.consume(queue, *options, notes),
            Request::Cancel(consumer) => Ok(self.cancel(*consumer)),
            Request::Drain(consumer) => Ok(self.drain(*consumer, notes)),
            // The probe of its barrier followed what the consumers had said.
            Request::Flush => Ok(Step::Reply(Reply::Done)),
            Request::Get { queue, no_ack, getter } => self.get(queue, *no_ack, *getter, notes),
            Request::Commit(transaction) => self.commit(transaction, notes),
            Request::Redrive { queue, ids, to } => self.redrive(queue, ids, to.as_deref(), notes),
            Request::PurgeDeadLetters { queue, ids } => self.purge_dead_letters(queue, ids),
            Request::RemoveLastValues { key } => Ok(self.remove_last_values(key.as_deref())),
            Request::ListGroups { queue, after, limit } => {
                self.list_groups(queue, after.as_deref(), *limit, notes)
            }
            Request::Compact => Ok(self.compact(notes)),
        }
    }

    pub(crate) fn has_waited(&self, notes: &Notes, limit_ms: u64) -> bool {
        self.now.steady_ms >= notes.since_ms + limit_ms
    }

    pub(crate) fn await_news(&self) -> Step {
        Step::RetryAfter(Wait::News(self.requests.generation))
    }

    /// Waits until all that is written is as durable as a confirmed message, and the peers see it.
    pub(crate) fn stored(&self) -> Wait {
        self.spread(true)
    }

    pub(crate) fn spread(&self, durable: bool) -> Wait {
        Wait::Spread { spread: self.all_written(), durable }
    }

    pub(crate) fn all_written(&self) -> Spread {
        Spread::new(
            Position { origin: self.origin, offset: self.tables.applied.end(self.origin) },
            self.now,
        )
    }

    /// Asks a queue's home, or waits for it to have one. The next attempt finds the answer.
    pub(crate) fn ask_home(&mut self, queue: QueueId, kind: Kind, notes: &Notes) -> Attempt {
        if self.has_waited(notes, PATIENCE_MS) {
            let text = "the queue's home shard is out of reach, and the subscription service has not named another; try again";
            return Err(RefusalKind::Unavailable.because(text));
        }
        let Some(home) = self.home_of(queue) else {
            self.requests.wanted.insert(queue);
            return Ok(self.await_news());
        };
        let caught_up = notes.is_caught_up && home.ordinal == self.me.ordinal;
        Ok(Step::RetryAfter(self.ask_and_wait(queue, home, caught_up, kind)))
    }

    pub(crate) fn ask_and_wait(
        &mut self,
        queue: QueueId,
        home: Home,
        caught_up: bool,
        kind: Kind,
    ) -> Wait {
        let id = self.next_id();
        self.requests.answers.insert(id, None);
        self.send_ask(
            home,
            Ask { queue: queue.0, epoch: home.epoch, id, caught_up, kind: Some(kind) },
        );
        Wait::Answer { id, queue, home }
    }
}

impl Notes {
    /// The name may have passed to another queue since the home was asked.
    pub fn answer_of(&mut self, queue: QueueId) -> Option<Answer> {
        self.answer.take().filter(|(asked, _)| *asked == queue).map(|(_, answer)| answer)
    }
}
