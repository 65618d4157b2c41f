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
    types::{AMQPValue, FieldTable, ShortString},
};

use super::{Args, Broker, MARK_HEADER, QueueType};

pub(super) struct Topology {
    exchange: ShortString,
    patterns: Vec<ShortString>,
    filter: ShortString,
    discard: ShortString,
    outbound: ShortString,
    /// With the labels of their targets.
    queues: Vec<(String, ShortString)>,
    queue_type: QueueType,
}

impl Topology {
    pub(super) fn new(args: &Args, targets: &[Broker]) -> anyhow::Result<Self> {
        ensure!(!args.exchange.is_empty(), "the default exchange cannot be copied; name another");
        let own = |role: &str| name(&format!("{}.{}.{role}", args.prefix, args.exchange));
        let queue = |to: &Broker| Ok((to.label.clone(), own(&format!("to.{}", to.label))?));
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

    pub(super) fn queue(&self, target: &Broker) -> ShortString {
        let queue = self.queues.iter().find(|(label, _)| *label == target.label);
        queue.expect("every target has a queue").1.clone()
    }

    /// Builds from the queues backwards, so that no message meets a half-built route.
    pub(super) async fn declare(&self, channel: &Channel) -> lapin::Result<()> {
        let exchange = |name: &ShortString, kind, arguments| {
            let options =
                ExchangeDeclareOptions { durable: true, internal: true, ..Default::default() };
            channel.exchange_declare(name.clone(), kind, options, arguments)
        };
        let bind = |from: &ShortString, to: &ShortString, key, arguments| {
            channel.exchange_bind(to.clone(), from.clone(), key, Default::default(), arguments)
        };
        let none = FieldTable::default;

        exchange(&self.outbound, ExchangeKind::Fanout, none()).await?;
        for (_, queue) in &self.queues {
            let durable = QueueDeclareOptions::durable();
            channel.queue_declare(queue.clone(), durable, self.queue_arguments()).await?;
            let (queue, outbound) = (queue.clone(), self.outbound.clone());
            channel.queue_bind(queue, outbound, "".into(), Default::default(), none()).await?;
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

    fn queue_arguments(&self) -> FieldTable {
        if self.queue_type == QueueType::Classic {
            return FieldTable::default();
        }
        let mut arguments = table("x-queue-type", "quorum");
        // By default RabbitMQ would drop a message after a link had failed on it 20 times.
        arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(-1));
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
