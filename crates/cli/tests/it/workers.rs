//! Brokers with several cores, whose workers read, parse, encode and write.

use std::fs;

use futures::{StreamExt, future::try_join_all};
use lapin::{
    BasicProperties, Connection, ConnectionProperties,
    options::{BasicConsumeOptions, QueueDeclareOptions},
    runtime::default_runtime,
    tcp::OwnedTLSConfig,
    types::{AMQPValue, FieldTable},
};
use topicmesh_load::{Load, Protocol, Workload};
use topicmesh_testbed::{Cluster, Process::Broker, Setup, Signal};

use crate::{Result, block_on, keeps_flowing, shards, start, steady};

fn rounds(cluster: &Cluster) -> f64 {
    cluster.metric(Broker(0), "topicmesh_broker_worker_rounds_total").expect("it has the metric")
}

fn run(workload: Workload) -> Result {
    let report = Load::start(workload)?.finish()?;
    assert!(report.verdict.is_exactly_once() && report.confirmed == report.sent, "{report}");
    Ok(())
}

#[test]
fn with_one_core_nothing_is_handed_over() -> Result {
    let cluster = Setup { cores: Some(1), tls: true, ..shards(1) }.start()?;
    run(Workload {
        messages: Some(5000),
        subscriptions: 3,
        ..Workload::new(cluster.endpoints()?)
    })?;
    assert_eq!(cluster.metric(Broker(0), "topicmesh_broker_workers"), Some(0.0));
    assert_eq!(rounds(&cluster), 0.0);
    Ok(())
}

#[test]
fn workers_keep_every_message_whole_and_in_order() -> Result {
    for tls in [false, true] {
        let cluster = Setup { cores: Some(3), tls, ..shards(1) }.start()?;
        for protocol in [Protocol::Amqp091, Protocol::Amqp10] {
            for (size_bytes, messages) in [(100, 5000), (5000, 1000), (300_000, 20)] {
                let before = rounds(&cluster);
                let (standard, messages) = (Workload::new(cluster.endpoints()?), Some(messages));
                run(Workload {
                    protocol,
                    size_bytes,
                    messages,
                    publishers: 2,
                    subscriptions: 3,
                    ..standard
                })?;
                assert!(rounds(&cluster) > before, "{protocol:?}, {size_bytes} bytes");
            }
        }
    }
    Ok(())
}

#[test]
fn workers_lose_nothing_while_other_shards_crash_and_pause() -> Result {
    let cluster = Setup { cores: Some(2), ..shards(3) }.start()?;
    let heavy = Workload {
        size_bytes: 20_000,
        window: 50,
        rate: Some(150.0),
        ..steady(cluster.endpoints()?)
    };
    let mut load = start(heavy)?;
    cluster.kill(Broker(1))?;
    keeps_flowing(&mut load)?;
    cluster.wait_whole()?;
    cluster.signal(Broker(2), Signal::STOP)?;
    let before = load.progress().confirmed;
    load.wait_until(|now| now.confirmed > before + 200)?;
    cluster.signal(Broker(2), Signal::CONT)?;
    keeps_flowing(&mut load)?;
    let report = load.finish()?;
    assert!(report.verdict.is_at_least_once() && rounds(&cluster) > 0.0, "{report}");
    Ok(())
}

#[test]
fn properties_count_in_a_flood_that_workers_parse() -> Result {
    const WAVES: usize = 10;
    const EACH_KIND: usize = 10;
    let cluster = Setup { cores: Some(2), tls: true, ..shards(1) }.start()?;
    let url = &cluster.urls()?[0];
    let cert_chain = Some(fs::read_to_string(cluster.dir().join("tls/ca.crt"))?);
    block_on(async {
        let (tls, runtime) =
            (OwnedTLSConfig { cert_chain, ..Default::default() }, default_runtime()?);
        let connection =
            Connection::connect_with_config(url, ConnectionProperties::default(), tls, runtime)
                .await?;
        let channel = connection.create_channel().await?;
        let table = |name: &str, value| {
            let mut table = FieldTable::default();
            table.insert(name.into(), value);
            table
        };
        for queue in ["jobs", "copies"] {
            let arguments = table("x-max-priority", AMQPValue::LongInt(5));
            channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments).await?;
        }
        channel.confirm_select(Default::default()).await?;
        let blind_copy = AMQPValue::FieldArray(vec![AMQPValue::LongString("copies".into())].into());
        let kinds = [
            BasicProperties::default().with_expiration("1".into()),
            BasicProperties::default().with_headers(table("BCC", blind_copy)),
            BasicProperties::default().with_priority(5),
        ];
        let bodies = [0, 1, 2].map(|kind| [kind; 2000]);
        for _ in 0..WAVES {
            // Held still, so that it finds the whole wave in its socket.
            cluster.signal(Broker(0), Signal::STOP)?;
            let mut confirms = Vec::new();
            for kind in [0, 1, 2].repeat(EACH_KIND) {
                let (body, properties) = (&bodies[kind], kinds[kind].clone());
                confirms.push(
                    channel
                        .basic_publish(
                            "".into(),
                            "jobs".into(),
                            Default::default(),
                            body,
                            properties,
                        )
                        .await?,
                );
            }
            cluster.signal(Broker(0), Signal::CONT)?;
            try_join_all(confirms).await?;
        }
        assert!(rounds(&cluster) > 0.0);

        for (queue, kinds) in [("jobs", &[2, 1][..]), ("copies", &[1])] {
            let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
            let consumer = channel
                .basic_consume(queue.into(), queue.into(), options, Default::default())
                .await?;
            let expected: Vec<_> =
                kinds.iter().flat_map(|&kind| [kind; WAVES * EACH_KIND]).collect();
            let got = consumer.take(expected.len()).map(|delivery| delivery.unwrap().data[0]);
            assert_eq!(got.collect::<Vec<_>>().await, expected, "{queue}");
        }
        Ok(())
    })
}
