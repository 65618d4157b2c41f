//! Clients of short-lived queues and exchanges. They come in pairs, mostly on different shards: the
//! keeper makes one and uses it for a while, and the sweeper does what deletes it if it is unused.

use std::collections::VecDeque;

use fastrand::Rng;
use topicmesh_engine::{
    Binding, ConsumeOptions, ConsumerId, Destination, ExchangeDeclaration, Message,
    QueueDeclaration, Receipt, Refusal, RefusalKind, Reply, Request, Table, Value,
};

use super::{Client, Then, Visit};
use crate::{
    Promise, Violation,
    checks::{
        Ledger,
        temporaries::{Kind, Temporary, Use},
    },
};

const EXPIRES_MS: u64 = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Keeper,
    Sweeper,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Declare,
    Consume,
    Cancel,
    Publish,
    Bind,
    Unbind,
    DeleteIf,
    Delete,
    /// Connects again, to any shard.
    Move,
    Wait(u64),
}

pub(super) struct Tenant {
    kind: Kind,
    part: Part,
    /// Its latest queue or exchange, by its index in the ledger.
    current: Option<usize>,
    /// The first is begun again if the connection ends.
    steps: VecDeque<Step>,
    /// When the first step began, by the clock and as the ledger's moment.
    began: Option<(u64, u64)>,
    consumer: Option<ConsumerId>,
    receipt: Option<Receipt>,
}

impl Tenant {
    pub fn new(kind: Kind, part: Part) -> Self {
        let steps = VecDeque::new();
        Self { kind, part, current: None, steps, began: None, consumer: None, receipt: None }
    }

    fn plan(&self, random: &mut Rng) -> Vec<Step> {
        use Step::*;
        let [short, long] = [random.u64(..2000), random.u64(2000..10_000)].map(Wait);
        let (opening, any) = ([Declare, Move, short], Wait(random.u64(..6000)));
        let keep = |steps: &[Step]| [&opening, steps].concat();
        match (self.part, self.kind) {
            (Part::Keeper, Kind::Expiring) if random.bool() => keep(&[Declare, short].repeat(6)),
            (Part::Keeper, Kind::Expiring | Kind::AutoDelete) => keep(&[Consume, long, Cancel]),
            (Part::Keeper, Kind::IfEmpty) => keep(&[Publish, long, Delete]),
            (Part::Keeper, Kind::IfUnused) => keep(&[Consume, long, Delete]),
            (Part::Keeper, Kind::AutoDeleteExchange) => keep(&[Bind, long, Unbind]),
            (Part::Keeper, Kind::IfUnusedExchange) => keep(&[Bind, long, Delete]),
            (Part::Sweeper, Kind::Expiring) => Vec::new(),
            (Part::Sweeper, Kind::AutoDelete) => vec![Move, Consume, any, Cancel],
            (Part::Sweeper, Kind::AutoDeleteExchange) => vec![Move, Bind, any, Unbind],
            (Part::Sweeper, _) => vec![Move, any, DeleteIf, Move, short, DeleteIf],
        }
    }

    fn choose_next(&mut self, visit: &mut Visit<'_>) {
        let temporaries = &mut visit.ledger.temporaries;
        let next = match self.part {
            Part::Keeper => Some(temporaries.add(self.kind)),
            Part::Sweeper => {
                temporaries.all.iter().rposition(|it| it.kind == self.kind && it.is_declared)
            }
        };
        if next != self.current {
            (self.current, self.steps) = (next, self.plan(visit.random).into());
        }
    }

    fn request(&mut self, step: Step, name: String) -> Option<Request> {
        let (kind, is_conditional) = (self.kind, step == Step::DeleteIf);
        let binding = |source| Binding {
            source,
            destination: Destination::Exchange("amq.fanout".into()),
            key: format!("{:?}", self.part),
            arguments: Table::new(),
        };
        let expires = ("x-expires".to_owned(), Value::Integer(EXPIRES_MS as i64));
        Some(match step {
            Step::Declare if kind.is_exchange() => Request::DeclareExchange(ExchangeDeclaration {
                name,
                kind: "direct".into(),
                auto_delete: kind == Kind::AutoDeleteExchange,
                ..Default::default()
            }),
            Step::Declare => Request::DeclareQueue(QueueDeclaration {
                name,
                auto_delete: kind == Kind::AutoDelete,
                arguments: (kind == Kind::Expiring).then_some(expires).into_iter().collect(),
                ..Default::default()
            }),
            Step::Consume => Request::Consume { queue: name, options: ConsumeOptions::default() },
            Step::Cancel => Request::Cancel(self.consumer.take()?),
            Step::Bind => Request::Bind(binding(name)),
            Step::Unbind => Request::Unbind(binding(name)),
            Step::DeleteIf | Step::Delete if kind.is_exchange() => {
                Request::DeleteExchange { name, if_unused: is_conditional }
            }
            Step::DeleteIf | Step::Delete => Request::DeleteQueue {
                name,
                if_unused: is_conditional && kind == Kind::IfUnused,
                if_empty: is_conditional && kind == Kind::IfEmpty,
            },
            Step::Publish | Step::Move | Step::Wait(_) => return None,
        })
    }

    /// Gives whether there is something to wait for.
    fn begin(&mut self, step: Step, index: usize, visit: &mut Visit<'_>) -> bool {
        let moment = visit.ledger.tick();
        self.began = Some((visit.now_ms, moment));
        let temporary = &mut visit.ledger.temporaries.all[index];
        let name = temporary.name.clone();
        tracing::trace!(name, ?step, ?self.part, "begun");
        match (self.part, step) {
            (Part::Keeper, Step::Cancel | Step::Unbind | Step::Delete) => temporary.used = None,
            (Part::Sweeper, Step::Unbind | Step::DeleteIf) => _ = temporary.sweeps.insert(moment),
            _ => {}
        }
        if step == Step::Publish {
            // If the sweeper has deleted the queue, the message would be confirmed and go nowhere.
            let message = Message { routing_key: name.as_bytes(), ..Message::default() };
            let published = visit
                .may_publish()
                .then(|| visit.shard.publish(visit.id, &message, true).expect("it is serving"));
            self.receipt = published.filter(|it| !it.unroutable).map(|it| it.receipt);
            return self.receipt.is_some();
        }
        let request = self.request(step, name);
        request.map(|request| visit.request(request)).is_some() || matches!(step, Step::Wait(_))
    }

    fn outcome(&mut self, step: Step, visit: &mut Visit<'_>) -> Option<Result<Reply, Refusal>> {
        let is_over = match step {
            Step::Wait(wait_ms) => visit.is_ending || self.began?.0 + wait_ms <= visit.now_ms,
            Step::Publish => self.receipt? < visit.shard.confirmed(),
            _ => return visit.reply(),
        };
        is_over.then_some(Ok(Reply::Done))
    }

    fn note_done(&mut self, step: Step, temporary: &mut Temporary, ordinal: u32, moment: u64) {
        let until_ms = self.began.map_or(0, |(began_ms, _)| began_ms + EXPIRES_MS);
        temporary.is_declared |= step == Step::Declare;
        let used = match step {
            Step::Declare if self.kind == Kind::Expiring => Use::Declare { ordinal, until_ms },
            Step::Consume => Use::Consumer { ordinal },
            Step::Publish | Step::Bind => Use::Stored,
            _ => return,
        };
        if self.part == Part::Keeper {
            temporary.used = Some((used, moment));
        }
    }
}

impl Client for Tenant {
    fn act(&mut self, visit: &mut Visit<'_>) -> Result<Then, Violation> {
        if self.steps.is_empty() && !visit.is_ending {
            self.choose_next(visit);
        }
        let (Some(&step), Some(index)) = (self.steps.front(), self.current) else {
            return Ok(Then::Stay);
        };
        if self.began.is_none() && !self.begin(step, index, visit) {
            (_, self.began) = (self.steps.pop_front(), None);
            return Ok(if step == Step::Move { Then::Leave } else { Then::Stay });
        }
        let Some(result) = self.outcome(step, visit) else { return Ok(Then::Stay) };
        let moment = visit.ledger.tick();
        let temporary = &mut visit.ledger.temporaries.all[index];
        tracing::trace!(temporary.name, ?step, ?self.part, ?result, "answered");
        match result {
            Ok(reply) => {
                if let Reply::Consumer(consumer) = reply {
                    self.consumer = Some(consumer);
                }
                if step == Step::Consume {
                    temporary.consumed_ms.push(visit.now_ms);
                }
                self.note_done(step, temporary, visit.shard.config().ordinal, moment);
            }
            Err(Refusal { kind: RefusalKind::PreconditionFailed, .. })
                if step == Step::DeleteIf =>
            {
                temporary.sweeps.retain(|&sweep| Some(sweep) != self.began.map(|began| began.1));
                visit.ledger.tally.count("conditional deletes refused", 1);
            }
            // It has lapsed, or the other of the pair has deleted it.
            Err(Refusal { kind: RefusalKind::NotFound, .. }) => self.steps.truncate(1),
            Err(Refusal { kind: RefusalKind::Unavailable, .. }) if !visit.ledger.is_gentle => {
                return Ok(Then::Leave);
            }
            Err(refusal) => {
                return Err(
                    Promise::Availability.broken(format!("{step:?} was refused: {refusal}"))
                );
            }
        }
        (_, self.began) = (self.steps.pop_front(), None);
        Ok(Then::Stay)
    }

    fn reset(&mut self, ledger: &mut Ledger) {
        self.began = None;
        let (Some(_), Some(index)) = (self.consumer.take(), self.current) else { return };
        if self.part == Part::Keeper {
            ledger.temporaries.all[index]
                .used
                .take_if(|used| matches!(used.0, Use::Consumer { .. }));
        }
        if matches!(self.steps.front(), Some(Step::Wait(_))) {
            self.steps.push_front(Step::Consume);
        }
    }

    fn unfinished(&self) -> Option<String> {
        let step = self.steps.front()?;
        Some(format!("the {:?} of {:?} is stuck at {step:?}", self.part, self.kind))
    }
}
