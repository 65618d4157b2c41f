//! An ordinary lapin application, with its two ends on different shards. The other client
//! libraries are in `tests/clients`.

use anyhow::Context;
use futures::StreamExt;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, ExchangeKind,
    options::*,
    types::{AMQPValue, FieldTable},
};
use topicmesh_testbed::{Process::Broker, Signal};

use crate::{Result, block_on, shards};

async fn open(url: &str) -> Result<(Connection, Channel)> {
    let connection = Connection::connect(url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    Ok((connection, channel))
}

async fn publish(channel: &Channel, key: &str, body: &[u8]) -> Result<Confirmation> {
    let options = BasicPublishOptions { mandatory: true, ..Default::default() };
    let properties = BasicProperties::default();
    Ok(channel.basic_publish("orders".into(), key.into(), options, body, properties).await?.await?)
}

async fn declare_bound(channel: &Channel, name: &str, arguments: FieldTable) -> Result {
    channel.queue_declare(name.into(), QueueDeclareOptions::durable(), arguments).await?;
    let (options, arguments) = (QueueBindOptions::default(), FieldTable::default());
    Ok(channel.queue_bind(name.into(), "orders".into(), name.into(), options, arguments).await?)
}

#[test]
fn confirms_returns_transactions_and_dead_letters_work_across_shards() -> Result {
    let cluster = shards(3).start()?;
    let urls = cluster.urls()?;
    block_on(async {
        let (_first, publisher) = open(&urls[0]).await?;
        let (_second, worker) = open(&urls[1]).await?;
        let (_third, auditor) = open(&urls[2]).await?;
        let none = FieldTable::default;
        publisher.confirm_select(Default::default()).await?;
        publisher
            .exchange_declare("orders".into(), ExchangeKind::Direct, Default::default(), none())
            .await?;
        let mut arguments = none();
        arguments.insert("x-dead-letter-exchange".into(), AMQPValue::LongString("orders".into()));
        arguments
            .insert("x-dead-letter-routing-key".into(), AMQPValue::LongString("failed".into()));
        declare_bound(&publisher, "new", arguments).await?;
        declare_bound(&auditor, "failed", none()).await?;

        let Confirmation::Ack(Some(returned)) = publish(&publisher, "nowhere", b"lost").await?
        else {
            anyhow::bail!("an unroutable message was not returned");
        };
        assert_eq!(returned.reply_code, 312);
        for body in [&b"good"[..], b"bad"] {
            assert_eq!(publish(&publisher, "new", body).await?, Confirmation::Ack(None));
        }

        worker.tx_select().await?;
        let mut orders =
            worker.basic_consume("new".into(), "".into(), Default::default(), none()).await?;
        let good = orders.next().await.context("cancelled")??;
        let bad = orders.next().await.context("cancelled")??;
        assert_eq!((&good.data[..], &bad.data[..]), (&b"good"[..], &b"bad"[..]));
        good.ack(Default::default()).await?;
        bad.reject(BasicRejectOptions { requeue: false }).await?;
        worker.tx_commit().await?;

        let mut failed =
            auditor.basic_consume("failed".into(), "".into(), Default::default(), none()).await?;
        let dead = failed.next().await.context("cancelled")??;
        assert_eq!(dead.data, b"bad");
        assert!(dead.properties.headers().as_ref().is_some_and(|h| h.contains_key("x-death")));

        assert_eq!(auditor.queue_delete("new".into(), Default::default()).await?, 0);
        assert!(orders.next().await.is_none(), "deleting the queue cancels its consumer");
        Ok(())
    })
}

#[test]
fn a_burst_into_many_limited_queues_on_another_shard_is_all_confirmed() -> Result {
    let cluster = shards(2).start()?;
    let urls = cluster.urls()?;
    block_on(async {
        let (_first, publisher) = open(&urls[0]).await?;
        let (_second, home) = open(&urls[1]).await?;
        let none = FieldTable::default;
        home.exchange_declare("orders".into(), ExchangeKind::Fanout, Default::default(), none())
            .await?;
        let mut limited = none();
        limited.insert("x-max-length".into(), AMQPValue::LongInt(1000));
        limited.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
        for queue in 0..200 {
            declare_bound(&home, &format!("limited-{queue}"), limited.clone()).await?;
        }
        publisher.confirm_select(Default::default()).await?;

        // Each publish asks each queue's home, and the pause puts them all in one turn.
        cluster.signal(Broker(0), Signal::STOP)?;
        let mut confirms = Vec::new();
        for _ in 0..100 {
            let (options, properties) = Default::default();
            confirms.push(
                publisher
                    .basic_publish("orders".into(), "".into(), options, b"", properties)
                    .await?,
            );
        }
        cluster.signal(Broker(0), Signal::CONT)?;
        for confirm in confirms {
            assert_eq!(confirm.await?, Confirmation::Ack(None));
        }
        Ok(())
    })
}
