//! Links between real processes fall silent, and come back.

use lapin::types::AMQPValue;
use topicmesh_testbed::{
    Node::{Registry, Shard},
    Pods,
    Process::Broker,
    Signal, Topic, wait_for, wait_until,
};

use crate::{
    Result, assert_audit_is_whole, block_on, keeps_flowing, shards, start, steady,
    stock::{Client, bodies, next, table},
};

fn three_shards() -> Result<Pods> {
    let mut pods = Pods::take_over(shards(3).start()?)?;
    pods.start_all()?;
    Ok(pods)
}

fn assert_forced(error: &anyhow::Error) {
    assert!(format!("{error:#}").contains("CONNECTION_FORCED"), "{error:#}");
}

#[test]
fn the_majority_goes_on_without_a_leader_or_follower_and_takes_it_back() -> Result {
    let pods = three_shards()?;
    let mut load = start(steady(pods.endpoints.clone()))?;
    // A shard that still reaches the subscription service must not make a view of its own there.
    for (after_leader, keeps_service) in [(0, false), (0, true), (1, false), (1, true)] {
        let lone = (pods.wait_whole()?.leader as usize + after_leader) % 3;
        let others: Vec<_> = (0..3).filter(|&shard| shard != lone).collect();
        eprintln!("cutting off shard {lone}; it keeps the service: {keeps_service}");
        pods.network.cut(&[Shard(lone)], &[Shard(others[0]), Shard(others[1])]);
        if !keeps_service {
            pods.network.cut(&[Shard(lone)], &[Registry]);
        }
        pods.wait_view(others[0], &others)?;
        wait_until("it to turn unready", || pods.readiness(lone).is_err())?;
        keeps_flowing(&mut load)?;
        pods.network.heal();
    }
    pods.wait_whole()?;
    keeps_flowing(&mut load)?;
    let report = load.finish()?;
    assert!(report.verdict.is_at_least_once() && report.reconnects > 0, "{report}");
    Ok(())
}

#[test]
fn a_shard_that_is_cut_off_confirms_and_deletes_nothing_and_sends_its_clients_away() -> Result {
    let (pods, topic) = (three_shards()?, Topic::new("fenced"));
    let mut publisher = topic.connect(&pods.endpoints[0])?;
    let subscription = publisher.subscribe("audit")?;
    publisher.publish(100)?;
    block_on(async {
        let deleter = Client::connect(&pods.urls[0]).await?;
        pods.network.cut(&[Shard(0)], &[Shard(1), Shard(2)]);
        let deletion = deleter.channel.queue_delete("audit".into(), Default::default()).await;
        assert_forced(&deletion.expect_err("a minority deleted a queue").into());
        Ok(())
    })?;
    assert_forced(&publisher.publish(1).expect_err("a minority confirmed"));
    assert!(pods.readiness(0).is_err());
    assert_forced(&topic.connect(&pods.endpoints[0]).err().expect("it takes no new client"));

    pods.wait_view(1, &[1, 2])?;
    topic.connect(&pods.endpoints[1])?.publish(100)?;
    pods.network.heal();
    pods.wait_whole()?;
    assert_audit_is_whole(&topic, subscription, &pods.endpoints[0])
}

#[test]
fn a_publisher_that_moves_to_a_shard_which_lags_keeps_its_order() -> Result {
    let (pods, topic) = (three_shards()?, Topic::new("moving"));
    let mut consumer = topic.connect(&pods.endpoints[2])?;
    let subscription = consumer.subscribe("audit")?;
    consumer.consume("audit", 200)?;
    let mut publisher = topic.connect(&pods.endpoints[0])?;

    // Shard 2, the queue's home, hears nothing of what 0 and 1 confirm.
    pods.network.cut(&[Shard(0)], &[Shard(2)]);
    publisher.publish(100)?;
    publisher.move_to(&pods.endpoints[2])?;
    publisher.publish(100)?;
    consumer.take_all(subscription)?;
    assert!(topic.verdict().is_exactly_once(), "{}", topic.verdict());
    Ok(())
}

#[test]
fn what_a_departed_shard_took_without_confirming_comes_when_it_returns() -> Result {
    let pods = three_shards()?;
    block_on(async {
        let hasty = Client::connect(&pods.urls[0]).await?;
        hasty.declare("jobs", table([])).await?;
        pods.network.cut(&[Shard(0)], &[Shard(1), Shard(2), Registry]);
        for body in ["a", "b", "c"] {
            let (options, properties) = Default::default();
            hasty
                .channel
                .basic_publish("".into(), "jobs".into(), options, body.as_bytes(), properties)
                .await?;
        }
        // Its answer shows that the shard has read the messages.
        hasty.channel.basic_qos(0, Default::default()).await?;
        pods.signal(Broker(0), Signal::STOP)?;
        pods.wait_view(1, &[1, 2])?;
        pods.network.heal();
        pods.signal(Broker(0), Signal::CONT)?;

        let worker = Client::connect(&pods.urls[1]).await?;
        assert_eq!(bodies(&mut worker.consume("jobs").await?, 3).await?, ["a", "b", "c"]);
        Ok(())
    })
}

#[test]
fn of_two_single_active_consumers_across_a_cut_one_is_closed_and_its_acks_are_void() -> Result {
    let pods = three_shards()?;
    block_on(async {
        let (near, far) =
            (Client::connect(&pods.urls[0]).await?, Client::connect(&pods.urls[1]).await?);
        near.declare("jobs", table([("x-single-active-consumer", AMQPValue::Boolean(true))]))
            .await?;
        let (mut first, mut standby) = (near.consume("jobs").await?, far.consume("jobs").await?);
        far.publish("", "jobs", "before", table([])).await?;
        let held = next(&mut first).await?;

        pods.network.cut(&[Shard(0)], &[Shard(1), Shard(2)]);
        held.ack(Default::default()).await?;
        far.publish("", "jobs", "after", table([])).await?;
        assert_forced(&next(&mut first).await.expect_err("it got a message across the cut"));
        let again = next(&mut standby).await?;
        assert_eq!((&again.data[..], again.redelivered), (&b"before"[..], true));
        assert_eq!(bodies(&mut standby, 1).await?, ["after"]);

        // The first consumer's ack must not arrive late either.
        pods.network.heal();
        pods.wait_whole()?;
        far.channel.close(200, "done".into()).await?;
        Ok(())
    })?;
    let topic = Topic::new("unused");
    let mut counter = wait_for("shard 0", || topic.connect(&pods.endpoints[0]).ok())?;
    wait_until("both messages to be back", || counter.backlog("jobs").ok() == Some(2))
}
