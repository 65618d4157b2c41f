//! The main job: publish on any shard, and receive on all.

use futures::StreamExt;
use lapin::{
    BasicProperties, Confirmation, Connection, options::QueueDeclareOptions, types::FieldTable,
};
use topicmesh_load::{History, Load, MessageId, QueueType, Workload};
use topicmesh_testbed::Topic;

use crate::{Result, assert_audit_is_whole, shards};

#[test]
fn every_subscriber_on_every_shard_gets_each_message_once_and_in_order() -> Result {
    let cluster = shards(3).start()?;
    for (queue_type, size_bytes, messages) in [
        (QueueType::Durable, 256, 30_000),
        (QueueType::Exclusive, 16, 30_000),
        (QueueType::Durable, 3 << 20, 12),
    ] {
        let report = Load::run(Workload {
            exchange: "prices".to_owned(),
            publishers: 3,
            subscriptions: 3,
            messages: Some(messages),
            queue_type,
            size_bytes,
            ..Workload::new(cluster.endpoints()?)
        })?;
        assert!(report.verdict.is_exactly_once(), "{report}");
        assert_eq!((report.confirmed, report.deliveries), (messages, 3 * messages));
    }
    Ok(())
}

#[test]
fn messages_subscriptions_and_bindings_survive_kill_9_of_everything() -> Result {
    for count in [1, 3] {
        let mut cluster = shards(count).start()?;
        let endpoints = cluster.endpoints()?;
        let topic = Topic::new("kept");
        let subscription = topic.connect(&endpoints[0])?.subscribe("audit")?;
        for endpoint in endpoints.iter().cycle().take(3) {
            topic.connect(endpoint)?.publish(1000)?;
            cluster.crash()?;
            cluster.up()?;
        }
        assert_audit_is_whole(&topic, subscription, &endpoints[count - 1])?;
    }
    Ok(())
}

#[test]
fn a_subscription_made_through_one_shard_resumes_through_the_others() -> Result {
    let cluster = shards(3).start()?;
    let endpoints = cluster.endpoints()?;
    let topic = Topic::new("resumed");
    let subscription = topic.connect(&endpoints[0])?.subscribe("audit")?;
    for (publish_to, consume_from) in [(1, 2), (2, 0), (0, 1)] {
        topic.connect(&endpoints[publish_to])?.publish(1000)?;
        let mut consumer = topic.connect(&endpoints[consume_from])?;
        consumer.consume("audit", 100)?;
        consumer.take(subscription, 1000)?;
        consumer.close()?;
    }
    assert!(topic.verdict().is_exactly_once(), "{}", topic.verdict());
    Ok(())
}

#[test]
fn consumers_on_different_shards_share_one_queue() -> Result {
    let cluster = shards(3).start()?;
    let endpoints = cluster.endpoints()?;
    let report = Load::run(Workload {
        publishers: 3,
        consumers: 3,
        messages: Some(20_000),
        prefetch: 100,
        ack_every: 10,
        ..Workload::new(endpoints.clone())
    })?;
    assert!(report.verdict.is_exactly_once() && report.deliveries == 20_000, "{report}");

    // With no acks, prefetch leaves each consumer exactly a third.
    let topic = Topic::new("shared");
    let mut publisher = topic.connect(&endpoints[0])?;
    let subscription = publisher.subscribe("work")?;
    publisher.publish(30)?;
    let mut consumers = Vec::new();
    for (index, endpoint) in endpoints.iter().enumerate() {
        let consumer = consumers.push_mut(topic.connect(endpoint)?);
        consumer.consume("work", 10)?;
        for _ in 0..10 {
            let received = consumer.receive()?;
            topic.history().deliver(subscription, index, received.id, received.redelivered);
        }
    }
    assert!(topic.verdict().is_exactly_once(), "{}", topic.verdict());
    Ok(())
}

#[test]
fn lapin_publishes_on_one_shard_and_consumes_on_another() -> Result {
    let cluster = shards(2).start()?;
    let urls = cluster.urls()?;
    let mut history = History::default();
    let exchange = async {
        let consuming = Connection::connect(&urls[1], Default::default()).await?;
        let channel = consuming.create_channel().await?;
        let (queue, none) = (|| "audit".into(), FieldTable::default);
        channel.queue_declare(queue(), QueueDeclareOptions::durable(), none()).await?;
        channel
            .queue_bind(queue(), "prices".into(), "eu.*".into(), Default::default(), none())
            .await?;
        let mut deliveries =
            channel.basic_consume(queue(), "".into(), Default::default(), none()).await?;
        let subscription = history.subscribe();

        let publishing = Connection::connect(&urls[0], Default::default()).await?;
        let channel = publishing.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        let properties =
            BasicProperties::default().with_delivery_mode(2).with_app_id("till".into());
        for _ in 0..100 {
            let id = history.send(0);
            let (to, key, body) = ("prices".into(), "eu.tea".into(), id.sequence.to_be_bytes());
            let confirm =
                channel.basic_publish(to, key, Default::default(), &body, properties.clone());
            assert_eq!(confirm.await?.await?, Confirmation::Ack(None));
            history.confirm(id);
        }
        while !history.is_complete() {
            let delivery = deliveries.next().await.expect("the consumer lives")?;
            assert_eq!(
                (delivery.routing_key.as_str(), &delivery.properties),
                ("eu.tea", &properties)
            );
            let id = MessageId {
                publisher: 0,
                sequence: u64::from_be_bytes(delivery.data[..].try_into()?),
            };
            history.deliver(subscription, 0, id, delivery.redelivered);
            assert!(delivery.ack(Default::default()).await?);
        }
        Result::Ok(())
    };
    crate::block_on(exchange)?;
    assert!(history.verdict().is_exactly_once(), "{}", history.verdict());
    Ok(())
}
