//! `topicmesh forward`, with stock RabbitMQ.

use std::process::Command;

use futures::StreamExt;
use lapin::{
    BasicProperties, Connection,
    options::QueueDeclareOptions,
    types::{AMQPValue, FieldTable},
};
use tempfile::TempDir;
use topicmesh_load::{Load, QueueType, Workload};
use topicmesh_testbed::{Group, RabbitMq, Topic, free_ports, probe, wait_until};

use crate::{Result, assert_refused, block_on, keeps_flowing, shards, topicmesh};

/// A forwarder of `amq.topic`.
struct Bridge {
    group: Group,
    command: Command,
    http: String,
    links: f64,
    _dir: TempDir,
}

impl Bridge {
    fn start(from: &str, to: &[String], more: &[&str]) -> Result<Self> {
        let (dir, http) = (TempDir::new()?, format!("127.0.0.1:{}", free_ports()));
        let mut command = topicmesh(&["forward", "--exchange", "amq.topic", "--http", &http]);
        command.env("TOPICMESH_FROM", from).env("TOPICMESH_TO", to.join(" ")).args(more);
        let mut group = Group::new(&dir.path().join("forward.log"))?;
        group.spawn(&mut command)?;
        let bridge = Self {
            group,
            command,
            http: format!("http://{http}"),
            links: to.len() as f64,
            _dir: dir,
        };
        wait_until("the links", || bridge.metric("link_up") == Some(bridge.links))?;
        Ok(bridge)
    }

    fn kill_and_restart(&mut self) -> Result {
        self.group.latest().kill()?;
        self.group.latest().wait()?;
        self.group.spawn(&mut self.command).map(drop)
    }

    fn metric(&self, name: &str) -> Option<f64> {
        probe::metric(&self.http, &format!("topicmesh_forwarder_{name}"))
    }
}

/// One test, because three nodes take long to start.
#[test]
fn three_unclustered_rabbitmq_nodes_become_one_topic() -> Result {
    let mut rabbit = RabbitMq::unclustered(3)?;
    let others = |node| (0..3).filter(move |other| *other != node);
    let mut bridges = Vec::new();
    for node in 0..3 {
        let to: Vec<_> = others(node).map(|i| format!("node{i}={}", rabbit.url(i))).collect();
        bridges.push(Bridge::start(&rabbit.url(node), &to, &[])?);
    }
    let endpoints = rabbit.endpoints()?;
    let everywhere = Workload {
        publishers: 3,
        subscriptions: 3,
        queue_type: QueueType::Quorum,
        ..Workload::new(endpoints.clone())
    };

    let report = Load::run(Workload { messages: Some(900), ..everywhere.clone() })?;
    assert!(report.verdict.is_exactly_once() && report.deliveries == 2700, "{report}");
    // Each message crossed to each other node once, and no copy waits to cross again.
    let topic = Topic::new("unused");
    for (node, bridge) in bridges.iter().enumerate() {
        wait_until("the last confirms", || bridge.metric("messages_total") == Some(600.0))?;
        for other in others(node) {
            let queue = format!("topicmesh.amq.topic.to.node{other}");
            assert_eq!(topic.connect(&endpoints[node])?.backlog(&queue)?, 0);
        }
    }
    properties_arrive_intact(&rabbit.url(0), &rabbit.url(2), "amq.topic")?;

    // Each node has its own queues, so a consumer that moved on finds none and comes back.
    let mut load = Load::start(Workload { rate: Some(300.0), reconnect: true, ..everywhere })?;
    keeps_flowing(&mut load)?;
    bridges[0].kill_and_restart()?;
    keeps_flowing(&mut load)?;
    rabbit.kill(1)?;
    let confirmed = load.progress().confirmed;
    load.wait_until(|now| now.confirmed > confirmed + 200)?;
    load.stop_publishing();
    rabbit.restart(1)?;
    let report = load.finish()?;
    assert!(report.verdict.is_lossless() && report.reconnects > 0, "{report}");
    Ok(())
}

#[test]
fn a_rabbitmq_exchange_flows_into_an_address() -> Result {
    let rabbit = RabbitMq::unclustered(1)?;
    let cluster = shards(2).start()?;
    let mut bridge =
        Bridge::start(&rabbit.url(0), &cluster.urls()?[..1], &["--pattern", "moved.#"])?;
    let migration = Workload {
        name: "moved".to_owned(),
        publish_to: rabbit.endpoints()?,
        subscriptions: 2,
        ..Workload::new(cluster.endpoints()?)
    };
    Topic::new("stays").connect(&rabbit.endpoints()?[0])?.publish(10)?;
    let report = Load::run(Workload { messages: Some(1000), ..migration.clone() })?;
    assert!(report.verdict.is_exactly_once() && report.deliveries == 2000, "{report}");
    wait_until("only what matches", || bridge.metric("messages_total") == Some(1000.0))?;

    let mut load = Load::start(Workload { rate: Some(500.0), ..migration })?;
    keeps_flowing(&mut load)?;
    bridge.kill_and_restart()?;
    keeps_flowing(&mut load)?;
    let report = load.finish()?;
    assert!(report.verdict.is_lossless(), "{report}");

    let renaming = ["--prefix", "second", "--to-exchange", "prices", "--queue-type", "classic"];
    let _bridge = Bridge::start(&rabbit.url(0), &cluster.urls()?[..1], &renaming)?;
    properties_arrive_intact(&rabbit.url(0), &cluster.urls()?[1], "prices")
}

#[test]
fn the_load_generator_drives_each_of_rabbitmqs_queue_types_and_protocols() -> Result {
    let rabbit = RabbitMq::unclustered(1)?;
    for queue_type in ["durable", "exclusive", "quorum", "stream"] {
        let mut command = topicmesh(&["bench", &rabbit.url(0), "--queue-type", queue_type]);
        let report = crate::output(command.args(["--subscriptions", "2", "--messages", "2000"]))?;
        assert!(report.contains("delivered  4000,"), "{report}");
    }
    for (size, messages) in [("256", "5000"), ("300000", "100")] {
        let mut command = topicmesh(&["bench", &rabbit.url(0), "--protocol", "1.0"]);
        let report = crate::output(command.args(["--size", size, "--messages", messages]))?;
        assert!(report.contains(&format!("delivered  {messages},")), "{report}");
    }
    Ok(())
}

#[test]
fn refuses_to_forward_to_its_own_source_or_to_something_that_is_no_url() {
    let url = format!("amqp://127.0.0.1:{}", free_ports());
    let forward = |to| topicmesh(&["forward", "--exchange", "events", "--from", &url, "--to", to]);
    assert_refused(&mut forward(&url), &["source itself"]);
    assert_refused(&mut forward("nonsense"), &["--to", "amqp://user:password@host"]);
}

/// Publishes to `amq.topic` on one broker, and receives from `exchange` on another.
fn properties_arrive_intact(from: &str, to: &str, exchange: &str) -> Result {
    let mut headers = FieldTable::default();
    headers.insert("attempt".into(), AMQPValue::LongLongInt(-3));
    headers.insert("raw".into(), AMQPValue::ByteArray(vec![0, 255].into()));
    let properties = BasicProperties::default()
        .with_content_type("text/plain".into())
        .with_content_encoding("identity".into())
        .with_delivery_mode(2)
        .with_priority(4)
        .with_correlation_id("c-1".into())
        .with_reply_to("answers".into())
        .with_expiration("600000".into())
        .with_message_id("m-1".into())
        .with_timestamp(1_700_000_000)
        .with_type("price".into())
        .with_user_id("guest".into())
        .with_app_id("till".into());

    let delivery = block_on(async {
        let (key, none) = (|| "eu.tea".into(), FieldTable::default);
        let target = Connection::connect(to, Default::default()).await?;
        let channel = target.create_channel().await?;
        let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
        let queue = channel.queue_declare("".into(), exclusive, none()).await?.name().clone();
        channel
            .queue_bind(queue.clone(), exchange.into(), key(), Default::default(), none())
            .await?;
        let mut deliveries =
            channel.basic_consume(queue, "".into(), Default::default(), none()).await?;

        let source = Connection::connect(from, Default::default()).await?;
        let sent = properties.clone().with_headers(headers.clone());
        let channel = source.create_channel().await?;
        channel.basic_publish("amq.topic".into(), key(), Default::default(), b"4.20", sent).await?;
        Ok(deliveries.next().await.expect("the consumer lives")?)
    })?;
    headers.insert("topicmesh-forwarded".into(), AMQPValue::LongString(exchange.into()));
    assert_eq!(delivery.properties, properties.with_headers(headers));
    assert_eq!((delivery.routing_key.as_str(), &delivery.data[..]), ("eu.tea", &b"4.20"[..]));
    Ok(())
}
