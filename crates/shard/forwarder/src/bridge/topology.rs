//! What a bridge declares on its source.
//!
//! ```text
//! exchange ──patterns──> filter ──marked──> discard (no bindings)
//!                          └──the rest──> outbound ──> one queue for each target
//! ```
//!
//! AMQP cannot bind on the absence of a header, but an alternate exchange gets whatever matched no
//! binding. So a relayed copy never enters a queue: it neither loops nor piles up.

use anyhow::{anyhow, ensure};
use lapin::{
    Channel, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    protocol::AMQPSoftError,
    types::{AMQPValue, FieldTable, ShortString},
};

use super::{Args, Broker, QueueType, mark::MARK_HEADER};
use crate::session::Session;

/// By default RabbitMQ 4 drops a message after a link has failed on it 20 times. No link fails this
/// often, and the number means the same to RabbitMQ 3.
const DELIVERY_LIMIT: i32 = i32::MAX;
/// What the queues of topicmesh 0.1 have. To RabbitMQ 4 it means no limit.
const NEGATIVE_LIMIT: i32 = -1;

/// What collects for one target.
pub(super) struct Queues {
    pub(super) queue: ShortString,
    /// Exists only while `queue` is being [replaced](super::replace).
    pub(super) stand_in: ShortString,
}

pub(super) struct Topology {
    exchange: ShortString,
    patterns: Vec<ShortString>,
    filter: ShortString,
    discard: ShortString,
    outbound: ShortString,
    /// With the labels of their targets.
    queues: Vec<(String, Queues)>,
    queue_type: QueueType,
}

impl Topology {
    pub(super) fn new(args: &Args, targets: &[Broker]) -> anyhow::Result<Self> {
        ensure!(!args.exchange.is_empty(), "the default exchange cannot be copied; name another");
        let own = |role: &str| name(&format!("{}.{}.{role}", args.prefix, args.exchange));
        let queue = |to: &Broker| {
            let [queue, stand_in] = ["to", "by"].map(|role| own(&format!("{role}.{}", to.label)));
            Ok((to.label.clone(), Queues { queue: queue?, stand_in: stand_in? }))
        };
        Ok(Self {
            exchange: name(&args.exchange)?,
            patterns: args.pattern.iter().map(|key| name(key)).collect::<Result<_, _>>()?,
            filter: own("filter")?,
            discard: own("discard")?,
            outbound: own("outbound")?,
            queues: targets.iter().map(queue).collect::<anyhow::Result<_>>()?,
            queue_type: args.queue_type,
        })
    }

    pub(super) fn queues(&self, target: &Broker) -> &Queues {
        let queue = self.queues.iter().find(|(label, _)| *label == target.label);
        &queue.expect("every target has a queue").1
    }

    /// Builds from the queues backwards, so that no message meets a half-built route.
    pub(super) async fn declare(&self, source: &Session) -> lapin::Result<()> {
        let channel = &source.channel;
        let exchange = |name: &ShortString, kind, arguments| {
            let options =
                ExchangeDeclareOptions { durable: true, internal: true, ..Default::default() };
            channel.exchange_declare(name.clone(), kind, options, arguments)
        };
        let bind = |from: &ShortString, to: &ShortString, key, arguments| {
            channel.exchange_bind(to.clone(), from.clone(), key, Default::default(), arguments)
        };
        let none = FieldTable::default;

        // A misspelt exchange must leave nothing behind. A passive declare ignores the type.
        let passive = ExchangeDeclareOptions { passive: true, ..Default::default() };
        channel
            .exchange_declare(self.exchange.clone(), ExchangeKind::Topic, passive, none())
            .await?;

        exchange(&self.outbound, ExchangeKind::Fanout, none()).await?;
        for (_, Queues { queue, .. }) in &self.queues {
            self.provide(source, queue).await?;
        }
        exchange(&self.discard, ExchangeKind::Fanout, none()).await?;
        let alternate = table("alternate-exchange", self.outbound.as_str());
        exchange(&self.filter, ExchangeKind::Headers, alternate).await?;
        let marked = table(MARK_HEADER, self.exchange.as_str());
        bind(&self.filter, &self.discard, "".into(), marked).await?;
        for pattern in &self.patterns {
            bind(&self.exchange, &self.filter, pattern.clone(), none()).await?;
        }
        Ok(())
    }

    /// Declares and binds a queue. Gives `false`, and leaves it alone, if it exists and is unsound.
    pub(super) async fn provide(
        &self,
        source: &Session,
        queue: &ShortString,
    ) -> lapin::Result<bool> {
        let (channel, durable) = (&source.channel, QueueDeclareOptions::durable());
        let (arguments, differs) =
            (self.arguments(DELIVERY_LIMIT), AMQPSoftError::PRECONDITIONFAILED);
        if !source.try_declare(queue, durable, arguments, differs).await? {
            channel.queue_declare(queue.clone(), durable, self.arguments(NEGATIVE_LIMIT)).await?;
            if self.may_be_unsound(source) {
                return Ok(false);
            }
        }
        let (queue, outbound, none) = (queue.clone(), self.outbound.clone(), FieldTable::default());
        channel.queue_bind(queue, outbound, "".into(), Default::default(), none).await?;
        Ok(true)
    }

    pub(super) async fn unbind(&self, channel: &Channel, queue: &ShortString) -> lapin::Result<()> {
        let (queue, outbound) = (queue.clone(), self.outbound.clone());
        channel.queue_unbind(queue, outbound, "".into(), FieldTable::default()).await
    }

    /// Whether a queue with a negative limit would drop each message that a link gives back.
    pub(super) fn may_be_unsound(&self, source: &Session) -> bool {
        self.queue_type == QueueType::Quorum && source.tap.server_version().starts_with("3.")
    }

    fn arguments(&self, delivery_limit: i32) -> FieldTable {
        if self.queue_type == QueueType::Classic {
            return FieldTable::default();
        }
        let mut arguments = table("x-queue-type", "quorum");
        arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(delivery_limit));
        arguments
    }
}

pub(super) fn name(text: &str) -> anyhow::Result<ShortString> {
    ShortString::try_new(text).map_err(|_| anyhow!("{text:?} is longer than AMQP's 255 bytes"))
}

fn table(key: &str, value: &str) -> FieldTable {
    let mut table = FieldTable::default();
    table.insert(key.into(), AMQPValue::LongString(value.into()));
    table
}
