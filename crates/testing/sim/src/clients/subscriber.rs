//! Declares, binds and consumes, in the way that its role has it.

use std::collections::VecDeque;

use fastrand::Rng;
use topicmesh_engine::{
    Binding, Claim, ClientEvent, ClientId, ConsumeOptions, ConsumerId, Destination, Message,
    Outcome, RefusalKind, ReplayFrom, Reply, Request, Table, Transaction, Value, VhostId,
};

use super::{Client, Then, Visit, roles::Role};
use crate::{
    Promise, Violation,
    checks::{Ledger, Taker, body, ids_in},
};

/// How long it waits before it asks for a queue again, or gives up on the rest of a group.
const PATIENCE_MS: u64 = 1000;

pub(super) struct Subscriber {
    role: Role,
    prefetch: u32,
    /// The chance that it settles something in a step.
    diligence: f32,
    taker: Option<Taker>,
    script: VecDeque<Request>,
    /// The request that is under way, and since when.
    asked: Option<(Request, u64)>,
    consumer: Option<ConsumerId>,
    is_deliverable: bool,
    is_bound: bool,
    /// Another has the queue exclusively.
    is_shut_out: bool,
    /// When it last got a message or an answer.
    served_ms: u64,
    held: VecDeque<(Claim, u64)>,
    timeout_ms: Option<u64>,
    /// It settles nothing more, so only its timeout gives the messages back.
    is_hung: bool,
    /// It does nothing before this time.
    start_ms: u64,
}

impl Subscriber {
    pub fn new(role: Role, random: &mut Rng) -> Self {
        Self {
            role,
            prefetch: if role == Role::Board { 1 } else { [0, 1, 5, 50][random.usize(..4)] },
            diligence: if role == Role::Board { 0.1 } else { [0.3, 1.0][random.usize(..2)] },
            start_ms: if role == Role::Latecomer { random.u64(..15_000) } else { 0 },
            taker: None,
            script: VecDeque::new(),
            asked: None,
            consumer: None,
            is_deliverable: false,
            is_bound: false,
            is_shut_out: false,
            served_ms: 0,
            held: VecDeque::new(),
            timeout_ms: (matches!(role, Role::Shared | Role::Sticky | Role::Reducer)
                && random.bool())
            .then_some(1000),
            is_hung: false,
        }
    }

    fn binding(&self, client: ClientId) -> Option<Binding> {
        let (topic, queue) = (self.role.topic()?, self.role.declaration(client).name);
        let replay = (self.role == Role::Latecomer)
            .then(|| (ReplayFrom::ARGUMENT.into(), Value::Text("first".into())));
        Some(Binding {
            source: topic.exchange().into(),
            destination: Destination::Queue(queue),
            key: topic.key().into(),
            arguments: Table::from_iter(replay),
        })
    }

    fn taker(&self, visit: &Visit<'_>) -> Taker {
        Taker { role: self.role, client: visit.id, ordinal: visit.shard.config().ordinal }
    }

    /// As applications do, it declares everything again on each connection.
    fn greet(&mut self, visit: &Visit<'_>) {
        let client = visit.id;
        self.taker = Some(self.taker(visit));
        let sequel = self.role.sequel().map(|role| role.declaration(client));
        self.script.extend(sequel.map(Request::DeclareQueue));
        self.script.push_back(Request::DeclareQueue(self.role.declaration(client)));
        self.script.extend(self.binding(client).map(Request::Bind));
    }

    fn wants_to_consume(&self, visit: &mut Visit<'_>) -> bool {
        match self.role {
            Role::Offline => visit.is_ending,
            Role::Delay => false,
            _ => !self.is_shut_out || self.is_starved(visit),
        }
    }

    /// Whether it has had nothing for some time, though there are messages.
    fn is_starved(&self, visit: &mut Visit<'_>) -> bool {
        self.served_ms + PATIENCE_MS < visit.now_ms
            && visit
                .shard
                .queue(VhostId::ROOT, &self.role.queue())
                .is_some_and(|queue| queue.backlog > 0)
    }

    fn next_request(&mut self, visit: &mut Visit<'_>) -> Option<Request> {
        if let Some(request) = self.script.pop_front() {
            Some(request)
        } else if self.consumer.is_none() && self.wants_to_consume(visit) {
            let (prefetch, exclusive) = (self.prefetch, self.role == Role::Solo);
            let options = ConsumeOptions {
                prefetch,
                exclusive,
                timeout_ms: self.timeout_ms,
                ..ConsumeOptions::default()
            };
            Some(Request::Consume { queue: self.role.declaration(visit.id).name, options })
        } else if self.role == Role::Fickle && visit.whim(60) {
            self.binding(visit.id).map(if self.is_bound { Request::Unbind } else { Request::Bind })
        } else if self.role == Role::Shared && self.held.is_empty() && visit.whim(100) {
            self.consumer.take().map(Request::Cancel)
        } else if self.role == Role::Worker
            && !self.held.is_empty()
            && visit.is_caught_up
            && (visit.is_ending || !visit.shard.congested())
        {
            // If its own backlog has filled the disk, a real worker would need a larger one.
            self.commit(visit)
        } else {
            None
        }
    }

    fn commit(&mut self, visit: &mut Visit<'_>) -> Option<Request> {
        let (mut transaction, results) = (Transaction::default(), Role::Results.queue());
        let taker = self.taker(visit);
        for (claim, id) in self.held.drain(..) {
            transaction.publish(&Message {
                routing_key: results.as_bytes(),
                body: &body(id, 0),
                ..Message::default()
            });
            transaction.settle(self.consumer?, claim, Outcome::Ack);
            visit.ledger.settle(taker, id, Outcome::Ack, visit.now_ms);
        }
        Some(Request::Commit(transaction))
    }

    fn converse(&mut self, visit: &mut Visit<'_>) -> Result<Then, Violation> {
        let taker = self.taker(visit);
        if let Some(result) = visit.reply() {
            let (request, since_ms) = self.asked.take().expect("a reply has a request");
            self.served_ms = visit.now_ms;
            match (&request, result) {
                (_, Ok(Reply::Consumer(consumer))) => self.consumer = Some(consumer),
                (Request::Bind(_) | Request::Unbind(_), Ok(_)) => {
                    self.is_bound = matches!(request, Request::Bind(_))
                }
                (_, Ok(_)) => {}
                (Request::Consume { options, .. }, Err(refusal))
                    if options.exclusive && refusal.kind == RefusalKind::AccessRefused =>
                {
                    visit.ledger.tally.count("exclusive consumers refused", 1);
                    self.is_shut_out = true;
                }
                (_, Err(refusal))
                    if refusal.kind == RefusalKind::Unavailable && !visit.ledger.is_gentle =>
                {
                    return Ok(Then::Leave);
                }
                (_, Err(refusal)) => {
                    return Err(
                        Promise::Availability.broken(format!("{request:?} was refused: {refusal}"))
                    );
                }
            }
            tracing::trace!(?taker, ?request, "answered");
            visit.ledger.answered(taker, &request, visit.now_ms - since_ms)?;
        }
        if self.asked.is_none()
            && let Some(request) = self.next_request(visit)
        {
            visit.ledger.asked(taker, &request, visit.now_ms);
            self.asked = Some((request.clone(), visit.now_ms));
            visit.request(request);
        }
        Ok(Then::Stay)
    }

    fn take(&mut self, consumer: ConsumerId, visit: &mut Visit<'_>) -> Result<(), Violation> {
        let taker = self.taker(visit);
        while self.is_deliverable {
            let Some(run) = visit.shard.next_run(consumer, visit.random.u64(1..20), 4096) else {
                self.is_deliverable = false;
                break;
            };
            for (message, index) in run.messages().zip(0..) {
                let id = ids_in(message.body)
                    .next()
                    .ok_or_else(|| Promise::Delivery.broken("a body is damaged"))?;
                let position = run.claim.slice(index..index + 1).first();
                tracing::trace!(id, %position, ?taker, run.redelivered, "delivered");
                visit.ledger.deliver(taker, id, run.redelivered, visit.now_ms)?;
                visit.ledger.check_features(taker, id, position, run.kept, visit.now_ms)?;
                self.served_ms = visit.now_ms;
                self.held.push_back((run.claim.slice(index..index + 1), id));
            }
        }
        Promise::Bounds
            .unless(self.prefetch == 0 || self.held.len() <= self.prefetch as usize, || {
                format!("{taker:?} got more than its prefetch")
            })
    }

    fn settle(&mut self, consumer: ConsumerId, visit: &mut Visit<'_>) {
        let taker = self.taker(visit);
        let is_diligent = visit.is_ending || visit.random.f32() < self.diligence;
        for _ in 0..if is_diligent && self.role != Role::Worker { self.held.len() } else { 0 } {
            let index =
                if self.role == Role::Shared { visit.random.usize(..self.held.len()) } else { 0 };
            let Some((claim, id)) = self.held.remove(index) else { return };
            let outcome = match self.role {
                Role::Shared | Role::Reducer | Role::Sticky | Role::Exclusive if visit.whim(20) => {
                    Outcome::Requeue
                }
                Role::Picky | Role::Reducer if visit.whim(20) => Outcome::Reject,
                _ => Outcome::Ack,
            };
            visit.ledger.settle(taker, id, outcome, visit.now_ms);
            visit.shard.settle(consumer, claim, outcome);
        }
    }
}

impl Client for Subscriber {
    fn act(&mut self, visit: &mut Visit<'_>) -> Result<Then, Violation> {
        if visit.now_ms < self.start_ms && !visit.is_ending {
            return Ok(Then::Stay);
        } else if visit.is_ending && (1..50).contains(&self.prefetch) {
            // A long backlog would take too long to drain.
            self.prefetch = 50;
            return Ok(Then::Leave);
        } else if self.taker.is_none() {
            self.greet(visit);
        }
        if let Then::Leave = self.converse(visit)? {
            return Ok(Then::Leave);
        }
        // A request can be answered at once, and then its events are for the next step.
        while let Some(event) =
            visit.events.pop_front_if(|event| !matches!(event, ClientEvent::Reply { .. }))
        {
            match event {
                // Only an exclusive consumer can find that it has lost its place to another.
                ClientEvent::Cancelled(_) if self.role != Role::Solo => {
                    return Err(Promise::InUse.broken(format!("{:?} is cancelled", self.taker)));
                }
                ClientEvent::Cancelled(_) | ClientEvent::Interrupted(_) => return Ok(Then::Leave),
                ClientEvent::TimedOut { .. } => {
                    visit.ledger.tally.count("consumers timed out", 1);
                    return Ok(Then::Leave);
                }
                _ => self.is_deliverable = true,
            }
        }
        if let Some(consumer) = self.consumer {
            self.is_hung |= self.timeout_ms.is_some() && !self.held.is_empty() && visit.whim(100);
            if self.is_hung {
                return Ok(Then::Stay);
            }
            self.settle(consumer, visit);
            self.take(consumer, visit)?;
            // A group that has lost an unconfirmed piece, or has one twice, never ends.
            let may_be_stuck = self.role == Role::Exclusive && !visit.ledger.is_gentle;
            if may_be_stuck && self.held.is_empty() && self.is_starved(visit) {
                return Ok(Then::Leave);
            }
        }
        Ok(if visit.whim(400) { Then::Leave } else { Then::Stay })
    }

    fn reset(&mut self, ledger: &mut Ledger) {
        if let Some(taker) = self.taker.take() {
            ledger.leave(taker, self.held.drain(..).map(|(_, id)| id));
        }
        (self.script, self.asked, self.consumer, self.is_deliverable) = Default::default();
        (self.is_shut_out, self.is_hung) = (false, false);
    }

    fn unfinished(&self) -> Option<String> {
        let may_idle = self.is_shut_out || self.role == Role::Delay && self.taker.is_some();
        let is_busy =
            self.consumer.is_none() && !may_idle || self.asked.is_some() || !self.held.is_empty();
        is_busy.then(|| format!("the {:?} subscriber is stuck at {:?}", self.role, self.asked))
    }
}
