//! Declares, binds and consumes, in the way that its role has it.

use std::collections::VecDeque;

use fastrand::Rng;
use topicmesh_engine::{
    Binding, Claim, ClientEvent, ClientId, ConsumeOptions, ConsumerId, Destination, Message,
    Outcome, RefusalKind, Reply, Request, Table, Transaction,
};

use super::{Client, Then, Visit, roles::Role};
use crate::{
    Promise, Violation,
    checks::{Ledger, Taker, body, ids_in},
};

pub(super) struct Subscriber {
    role: Role,
    prefetch: u32,
    /// The chance that it settles something in a step.
    diligence: f32,
    client: Option<ClientId>,
    script: VecDeque<Request>,
    /// The request that is under way, and since when.
    asked: Option<(Request, u64)>,
    consumer: Option<ConsumerId>,
    is_deliverable: bool,
    is_bound: bool,
    held: VecDeque<(Claim, u64)>,
}

impl Subscriber {
    pub fn new(role: Role, random: &mut Rng) -> Self {
        Self {
            role,
            prefetch: [0, 1, 5, 50][random.usize(..4)],
            diligence: [0.3, 1.0][random.usize(..2)],
            client: None,
            script: VecDeque::new(),
            asked: None,
            consumer: None,
            is_deliverable: false,
            is_bound: false,
            held: VecDeque::new(),
        }
    }

    fn binding(&self, client: ClientId) -> Option<Binding> {
        let (topic, queue) = (self.role.topic()?, self.role.declaration(client).name);
        Some(Binding {
            source: topic.exchange().into(),
            destination: Destination::Queue(queue),
            key: topic.key().into(),
            arguments: Table::new(),
        })
    }

    /// As applications do, it declares everything again on each connection.
    fn greet(&mut self, client: ClientId) {
        self.client = Some(client);
        self.script.extend(
            (self.role == Role::Worker)
                .then(|| Request::DeclareQueue(Role::Results.declaration(client))),
        );
        self.script.push_back(Request::DeclareQueue(self.role.declaration(client)));
        self.script.extend(self.binding(client).map(Request::Bind));
    }

    fn next_request(&mut self, visit: &mut Visit<'_>) -> Option<Request> {
        if let Some(request) = self.script.pop_front() {
            Some(request)
        } else if self.consumer.is_none() && (self.role != Role::Offline || visit.is_ending) {
            let options = ConsumeOptions { prefetch: self.prefetch, ..ConsumeOptions::default() };
            Some(Request::Consume { queue: self.role.declaration(visit.id).name, options })
        } else if self.role == Role::Fickle && visit.whim(60) {
            self.binding(visit.id).map(if self.is_bound { Request::Unbind } else { Request::Bind })
        } else if self.role == Role::Shared && self.held.is_empty() && visit.whim(100) {
            self.consumer.take().map(Request::Cancel)
        } else if self.role == Role::Worker
            && !self.held.is_empty()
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
        let taker = Taker { role: self.role, client: visit.id };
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
        let taker = Taker { role: self.role, client: visit.id };
        if let Some(result) = visit.reply() {
            let (request, since_ms) = self.asked.take().expect("a reply has a request");
            match (&request, result) {
                (_, Ok(Reply::Consumer(consumer))) => self.consumer = Some(consumer),
                (Request::Bind(_) | Request::Unbind(_), Ok(_)) => {
                    self.is_bound = matches!(request, Request::Bind(_))
                }
                (_, Ok(_)) => {}
                (_, Err(refusal))
                    if visit.ledger.is_gentle
                        || refusal.kind == RefusalKind::PreconditionFailed =>
                {
                    return Err(
                        Promise::Availability.broken(format!("{request:?} was refused: {refusal}"))
                    );
                }
                (_, Err(_)) => return Ok(Then::Leave),
            }
            tracing::trace!(?taker, ?request, "answered");
            visit.ledger.answered(taker, &request, visit.now_ms - since_ms)?;
        }
        if self.asked.is_none()
            && let Some(request) = self.next_request(visit)
        {
            visit.ledger.asked(taker, &request);
            self.asked = Some((request.clone(), visit.now_ms));
            visit.request(request);
        }
        Ok(Then::Stay)
    }

    fn take(&mut self, consumer: ConsumerId, visit: &mut Visit<'_>) -> Result<(), Violation> {
        let taker = Taker { role: self.role, client: visit.id };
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
                visit.ledger.deliver(taker, id, run.redelivered)?;
                self.held.push_back((run.claim.slice(index..index + 1), id));
            }
        }
        Promise::Bounds
            .unless(self.prefetch == 0 || self.held.len() <= self.prefetch as usize, || {
                format!("{taker:?} got more than its prefetch")
            })
    }

    fn settle(&mut self, consumer: ConsumerId, visit: &mut Visit<'_>) {
        let taker = Taker { role: self.role, client: visit.id };
        let is_diligent = visit.is_ending || visit.random.f32() < self.diligence;
        for _ in 0..if is_diligent && self.role != Role::Worker { self.held.len() } else { 0 } {
            let index =
                if self.role == Role::Shared { visit.random.usize(..self.held.len()) } else { 0 };
            let Some((claim, id)) = self.held.remove(index) else { return };
            let outcome = match self.role {
                Role::Shared | Role::Reducer | Role::Sticky if visit.whim(20) => Outcome::Requeue,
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
        if visit.is_ending && (1..50).contains(&self.prefetch) {
            // A long backlog would take too long to drain.
            self.prefetch = 50;
            return Ok(Then::Leave);
        } else if self.client.is_none() {
            self.greet(visit.id);
        }
        if let Then::Leave = self.converse(visit)? {
            return Ok(Then::Leave);
        }
        // A request can be answered at once, and then its events are for the next step.
        while let Some(event) =
            visit.events.pop_front_if(|event| !matches!(event, ClientEvent::Reply { .. }))
        {
            match event {
                ClientEvent::Cancelled(_) | ClientEvent::Interrupted(_) => return Ok(Then::Leave),
                _ => self.is_deliverable = true,
            }
        }
        if let Some(consumer) = self.consumer {
            self.settle(consumer, visit);
            self.take(consumer, visit)?;
        }
        Ok(if visit.whim(400) { Then::Leave } else { Then::Stay })
    }

    fn reset(&mut self, ledger: &mut Ledger) {
        if let Some(client) = self.client.take() {
            ledger.leave(Taker { role: self.role, client }, self.held.drain(..).map(|(_, id)| id));
        }
        (self.script, self.asked, self.consumer, self.is_deliverable) = Default::default();
    }

    fn unfinished(&self) -> Option<String> {
        let is_busy = self.consumer.is_none() || self.asked.is_some() || !self.held.is_empty();
        is_busy.then(|| format!("the {:?} subscriber is stuck at {:?}", self.role, self.asked))
    }
}
