//! Spans for the messages whose W3C trace context says that they are sampled. Each is a child of
//! the publisher's span, and the message is passed on unchanged.

mod export;
mod sample;

use std::{
    collections::{BTreeMap, VecDeque},
    time::SystemTime,
};

use opentelemetry::KeyValue;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::mpsc;
use topicmesh_engine::{
    Claim, ConsumerId, Outcome, Position, Receipt, Shard,
    trace::{Dead, Step},
};

pub use self::export::Exporter;
use self::{export::Work, sample::Sample};

/// Of the publishes that wait for a confirm, and of the deliveries that wait for an ack.
const MAX_OPEN: usize = 8192;
const QUEUE: &str = "messaging.destination.subscription.name";

/// The host's side.
pub struct Tracer {
    work: mpsc::Sender<Work>,
    /// Spans that found no room, or that the collector did not take.
    pub dropped: Counter,
    unstored: VecDeque<(Receipt, Sample)>,
    unconfirmed: VecDeque<(Receipt, Sample)>,
    unsettled: BTreeMap<(ConsumerId, Position), Sample>,
}

/// Messages that have died, and must be read to tell whether they are sampled.
struct Deaths {
    messages: Dead,
    attributes: [KeyValue; 2],
}

impl Tracer {
    fn new(work: mpsc::Sender<Work>, dropped: Counter) -> Self {
        Self {
            work,
            dropped,
            unstored: VecDeque::new(),
            unconfirmed: VecDeque::new(),
            unsettled: BTreeMap::new(),
        }
    }

    pub fn note(&mut self, step: &Step) {
        match step {
            Step::Published(publishes) => {
                for (receipt, message) in publishes.messages() {
                    let Some(sample) = Sample::of(&message) else { continue };
                    match self.unstored.len() + self.unconfirmed.len() < MAX_OPEN {
                        true => self.unstored.push_back((receipt, sample)),
                        false => _ = self.dropped.inc_by(2),
                    }
                }
            }
            Step::Delivered { consumer, queue, run, is_settled } => {
                for (index, message) in (0..).zip(run.messages()) {
                    let Some(mut sample) = Sample::of(&message) else { continue };
                    sample.attributes.push(KeyValue::new(QUEUE, queue.clone()));
                    sample.attributes.push(KeyValue::new("topicmesh.redelivered", run.redelivered));
                    let published =
                        SystemTime::UNIX_EPOCH + std::time::Duration::from_millis(run.time_ms());
                    self.send(
                        Sample { since: published.min(sample.since), ..sample.clone() }
                            .end("delivered"),
                    );
                    if *is_settled {
                        self.send(sample.end("acked"));
                    } else {
                        self.await_ack(
                            (*consumer, run.claim.slice(index..index + 1).first()),
                            sample,
                        );
                    }
                }
            }
            Step::Settled { consumer, claim, outcome } => self.settle(*consumer, *claim, *outcome),
            Step::Died { queue, reason, messages } => {
                let attributes = [
                    KeyValue::new(QUEUE, queue.clone()),
                    KeyValue::new("topicmesh.reason", *reason),
                ];
                self.send(Work::Deaths(Deaths { messages: messages.clone(), attributes }));
            }
        }
    }

    pub fn follow_confirms(&mut self, shard: &Shard) {
        let (stored, confirmed) = (shard.stored(), shard.confirmed());
        while let Some((receipt, sample)) = self.unstored.pop_front_if(|(it, _)| *it < stored) {
            self.send(sample.clone().end("stored"));
            self.unconfirmed.push_back((receipt, sample));
        }
        while let Some((_, sample)) = self.unconfirmed.pop_front_if(|(it, _)| *it < confirmed) {
            self.send(sample.end("replicated"));
        }
    }

    pub fn forget_publishes(&mut self) {
        (self.unstored, self.unconfirmed) = Default::default();
    }

    /// A consumer that has gone settles nothing, so the oldest consumers' entries give way.
    fn await_ack(&mut self, delivery: (ConsumerId, Position), sample: Sample) {
        if self.unsettled.len() == MAX_OPEN {
            self.unsettled.pop_first();
            self.dropped.inc();
        }
        self.unsettled.insert(delivery, sample);
    }

    fn settle(&mut self, consumer: ConsumerId, claim: Claim, outcome: Option<Outcome>) {
        let name = match outcome {
            Some(Outcome::Ack) => "acked",
            Some(Outcome::Reject) => "rejected",
            Some(Outcome::Requeue | Outcome::Release) | None => "requeued",
        };
        let range =
            (consumer, claim.first())..(consumer, claim.slice(claim.len()..claim.len()).first());
        for (_, sample) in self.unsettled.extract_if(range, |_, _| true).collect::<Vec<_>>() {
            self.send(sample.end(name));
        }
    }

    fn send(&self, work: impl Into<Work>) {
        if self.work.try_send(work.into()).is_err() {
            self.dropped.inc();
        }
    }
}
