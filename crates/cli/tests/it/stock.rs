//! Short ways to say the usual things with lapin.

use anyhow::Context;
use futures::StreamExt;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, Consumer,
    message::Delivery,
    options::QueueDeclareOptions,
    types::{AMQPValue, FieldTable},
};

use crate::Result;

/// Its channel has confirms.
pub struct Client {
    pub channel: Channel,
    _connection: Connection,
}

impl Client {
    pub async fn connect(url: &str) -> Result<Self> {
        let connection = Connection::connect(url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(Self { channel, _connection: connection })
    }

    pub async fn declare(&self, queue: &str, arguments: FieldTable) -> Result {
        self.channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments).await?;
        Ok(())
    }

    /// Subscribes an exclusive queue to the address's own exchange.
    pub async fn declare_ticker(&self, queue: &str) -> Result {
        let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
        self.channel.queue_declare(queue.into(), exclusive, table([])).await?;
        self.bind(queue, "prices", "#").await
    }

    pub async fn bind(&self, queue: &str, exchange: &str, key: &str) -> Result {
        let (queue, exchange, key) = (queue.into(), exchange.into(), key.into());
        Ok(self.channel.queue_bind(queue, exchange, key, Default::default(), table([])).await?)
    }

    pub async fn consume(&self, queue: &str) -> Result<Consumer> {
        Ok(self
            .channel
            .basic_consume(queue.into(), "".into(), Default::default(), table([]))
            .await?)
    }

    pub async fn publish(
        &self,
        exchange: &str,
        key: &str,
        body: &str,
        headers: FieldTable,
    ) -> Result {
        let properties = BasicProperties::default().with_delivery_mode(2).with_headers(headers);
        let (exchange, key, body) = (exchange.into(), key.into(), body.as_bytes());
        let confirm =
            self.channel.basic_publish(exchange, key, Default::default(), body, properties);
        assert_eq!(confirm.await?.await?, Confirmation::Ack(None));
        Ok(())
    }

    /// Of a group of three.
    pub async fn publish_piece(&self, exchange: &str, key: &str, number: i32) -> Result {
        let headers = table([
            ("JMSXGroupID", text("job")),
            ("JMSXGroupSeq", AMQPValue::LongInt(number)),
            ("x-group-size", AMQPValue::LongInt(3)),
        ]);
        self.publish(exchange, key, &format!("piece {number}"), headers).await
    }
}

pub async fn next(consumer: &mut Consumer) -> Result<Delivery> {
    Ok(consumer.next().await.context("the consumer has ended")??)
}

pub async fn bodies(consumer: &mut Consumer, count: usize) -> Result<Vec<String>> {
    let mut bodies = Vec::new();
    for _ in 0..count {
        bodies.push(String::from_utf8(next(consumer).await?.data)?);
    }
    Ok(bodies)
}

pub fn table<const N: usize>(fields: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    fields.into_iter().for_each(|(name, value)| _ = table.insert(name.into(), value));
    table
}

pub fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}
