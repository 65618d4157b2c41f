use std::{str::FromStr, time::Duration};

use anyhow::{bail, ensure};

use super::body::STAMP_BYTES;
use crate::Endpoint;

/// Who publishes and consumes what. Messages are persistent, confirmed and acked by hand, every
/// subscription gets every message, and each publisher and consumer has its own connection.
#[derive(Debug, Clone)]
pub struct Workload {
    /// Publisher i starts on endpoint i, wrapping around.
    pub publish_to: Vec<Endpoint>,
    /// Consumer j of subscription i starts on endpoint i + j, wrapping around.
    pub consume_from: Vec<Endpoint>,
    /// Subscription i is declared on endpoint i, wrapping around. Empty means `consume_from`.
    pub declare_on: Vec<Endpoint>,
    /// A topic exchange that exists.
    pub exchange: String,
    /// The routing key. Subscription i is the queue `<name>-<i>`.
    pub name: String,
    pub queue_type: QueueType,
    /// What publishers and consumers speak. Queues are always declared over 0-9-1.
    pub protocol: Protocol,
    pub publishers: usize,
    pub subscriptions: usize,
    /// How many consumers share each subscription.
    pub consumers: usize,
    /// How many of the subscriptions, counted from the last, have no consumer until
    /// [`Load::release`](super::Load::release).
    pub held: usize,
    pub size_bytes: usize,
    /// Each message has an id, and the subscriptions take each id once. Only for AMQP 0-9-1.
    pub deduplicates: bool,
    /// Unconfirmed messages that each publisher may have.
    pub window: usize,
    pub prefetch: u16,
    /// Deliveries that one ack covers.
    pub ack_every: u16,
    /// Messages a second from all publishers together. Latency then counts from when a message
    /// was due, so that a broker which stalls its publishers does not hide the stall.
    pub rate: Option<f64>,
    /// Publishing ends after this many messages in all, or after `duration`. With neither, it
    /// ends at [`Load::finish`](super::Load::finish).
    pub messages: Option<u64>,
    pub duration: Option<Duration>,
    /// After any error a client moves to the next endpoint, where otherwise the run would fail.
    pub reconnect: bool,
    /// How long to wait while nothing at all happens.
    pub patience: Duration,
    /// Leaves the queues in place at the end.
    pub keep_queues: bool,
}

impl Workload {
    /// One publisher and one durable subscription, with 256-byte messages at full speed.
    pub fn new(endpoints: Vec<Endpoint>) -> Self {
        Self {
            publish_to: endpoints.clone(),
            consume_from: endpoints,
            declare_on: Vec::new(),
            exchange: "amq.topic".to_owned(),
            name: format!("bench-{:08x}", fastrand::u32(..)),
            queue_type: QueueType::Durable,
            protocol: Protocol::Amqp091,
            publishers: 1,
            subscriptions: 1,
            consumers: 1,
            held: 0,
            size_bytes: 256,
            deduplicates: false,
            window: 1000,
            prefetch: 1000,
            ack_every: 100,
            rate: None,
            messages: None,
            duration: None,
            reconnect: false,
            patience: Duration::from_secs(60),
            keep_queues: false,
        }
    }

    /// The queue behind a subscription.
    pub fn queue(&self, subscription: usize) -> String {
        let index = if self.queue_type == QueueType::Stream { 0 } else { subscription };
        format!("{}-{index}", self.name)
    }

    pub(super) fn validate(&self) -> anyhow::Result<()> {
        let Self { size_bytes, ack_every, prefetch, .. } = *self;
        ensure!(!self.publish_to.is_empty() && !self.consume_from.is_empty(), "give a URL");
        ensure!(
            self.publishers > 0 && self.consumers > 0 && self.window > 0 && ack_every > 0,
            "publishers, consumers, the window and the ack interval must each be at least 1"
        );
        ensure!(
            (STAMP_BYTES..=1 << 30).contains(&size_bytes),
            "the size is {size_bytes} bytes; give at least {STAMP_BYTES}, which a message needs \
             for its number and time, and at most 1 GiB"
        );
        ensure!(
            prefetch == 0 || ack_every <= prefetch,
            "one ack per {ack_every} deliveries would never be sent with a prefetch of \
             {prefetch}; lower the ack interval or raise the prefetch"
        );
        ensure!(
            self.rate.is_none_or(|rate| (0.001..=1e9).contains(&rate)),
            "the rate must be between 0.001 and a billion messages a second"
        );
        ensure!(self.held <= self.subscriptions, "more subscriptions are held than exist");
        ensure!(
            self.exchange.len() <= 255 && self.name.len() <= 230,
            "the exchange or the name is too long for AMQP"
        );
        match self.queue_type {
            QueueType::Exclusive | QueueType::Stream if self.protocol == Protocol::Amqp10 => {
                bail!("over AMQP 1.0 the queues must be durable or quorum")
            }
            QueueType::Exclusive if self.reconnect || self.consumers > 1 || self.held > 0 => {
                bail!("an exclusive queue lives and dies with one consumer; use durable queues")
            }
            QueueType::Stream if self.reconnect || self.consumers > 1 => {
                bail!("a stream's consumers neither share nor resume; use durable queues")
            }
            _ => Ok(()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QueueType {
    /// A durable queue with no arguments: on RabbitMQ, a classic queue.
    Durable,
    Exclusive,
    /// RabbitMQ's replicated queue, which fsyncs before it confirms.
    Quorum,
    /// One RabbitMQ stream, which all subscriptions read.
    Stream,
}

impl FromStr for QueueType {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Ok(match text {
            "durable" | "classic" => Self::Durable,
            "exclusive" => Self::Exclusive,
            "quorum" => Self::Quorum,
            "stream" => Self::Stream,
            _ => bail!("expected durable, exclusive, quorum or stream"),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Amqp091,
    /// With RabbitMQ 4's addresses: `/exchanges/X/KEY` and `/queues/Q`.
    Amqp10,
}

impl FromStr for Protocol {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Ok(match text {
            "0-9-1" | "0.9.1" => Self::Amqp091,
            "1.0" => Self::Amqp10,
            _ => bail!("expected 0-9-1 or 1.0"),
        })
    }
}
