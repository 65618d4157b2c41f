//! Addresses of several shards that release 0.1 stored open whole. `tests/features/make_samples.py`
//! says what is in each.

use std::{fs, process::Command};

use serde_json::{Value, json};
use topicmesh_testbed::{
    Cluster,
    Node::{Registry, Shard},
    Pods, Setup, wait_for, wait_until,
};

use crate::{
    Result, block_on,
    formats::SAMPLES,
    output, shards,
    stock::{Client, bodies, table},
    topicmesh,
};

#[test]
fn three_shards_that_were_killed_while_unequal_keep_all_that_any_held() -> Result {
    // What the migration wrote must also open again, and be enough without any one shard.
    for (through, lost) in [(0, None), (2, Some(0)), (0, Some(1))] {
        let mut cluster = start(json!({ "shards": 3, "lastValue": {} }))?;
        cluster.interrupt()?;
        unpack("0.1-three-unequal", &cluster)?;
        cluster.up()?;
        if let Some(lost) = lost {
            cluster.wait_level()?;
            cluster.crash()?;
            fs::remove_dir_all(cluster.shard_dir(lost))?;
            cluster.up()?;
        }
        find_everything(&cluster, &cluster.urls()?[through])?;
    }
    Ok(())
}

#[test]
fn three_of_five_wait_for_the_two_that_hold_a_confirmed_message() -> Result {
    let mut pods = Pods::take_over(start(json!({ "shards": 5 }))?)?;
    unpack("0.1-two-of-five", &pods.cluster)?;
    [Registry, Shard(0), Shard(1), Shard(2)].into_iter().try_for_each(|node| pods.start(node))?;
    wait_until("the three to find that they cannot go on", || {
        (0..3)
            .all(|shard| pods.readiness(shard).is_err_and(|why| why.to_string().contains("halted")))
    })?;

    [Shard(3), Shard(4)].into_iter().try_for_each(|node| pods.start(node))?;
    pods.wait_whole()?;
    block_on(async {
        let client = Client::connect(&pods.urls[0]).await?;
        let found = bodies(&mut client.consume("unequal").await?, 2).await?;
        assert_eq!(found, ["on all", "confirmed on 3 and 4"]);
        Ok(())
    })
}

fn start(mut spec: Value) -> Result<Cluster> {
    spec["storage"] = json!({ "size": "64Mi" });
    Setup { spec, ..shards(1) }.start()
}

/// Puts a sample in place of all that a stopped cluster has stored.
fn unpack(sample: &str, cluster: &Cluster) -> Result {
    let mut tar = Command::new("tar");
    tar.args(["--recursive-unlink", "-xzf", &format!("{SAMPLES}/addresses/{sample}.tar.gz"), "-C"]);
    output(tar.arg(cluster.data_dir())).map(drop)
}

fn find_everything(cluster: &Cluster, url: &str) -> Result {
    wait_for("the exclusive queue to go, and the deleted one to stay away", || {
        cluster.status(0).ok().filter(|status| status.subscriptions == 4)
    })?;
    let mut redrive = topicmesh(&["dead-letters", "redrive", "--queue", "failing", "--data-dir"]);
    output(redrive.arg(cluster.data_dir()))?;
    block_on(async {
        let client = Client::connect(url).await?;
        client.declare_ticker("ticker").await?;
        client.publish("amq.topic", "orders.unbound", "unbound", table([])).await?;
        client.publish("amq.topic", "orders.kept", "order 13", table([])).await?;
        client.publish_piece("", "groups", 3).await?;

        let orders =
            ["order 1", "order 3", "order 5", "order 7", "order 9", "order 11", "order 13"];
        for (queue, is_ordered, expected) in [
            ("holes", true, &orders[..]),
            ("groups", true, &["job1", "job2", "piece 3"]),
            ("failing", false, &["poison 1", "poison 2"]),
            ("ticker", false, &["value 1", "value 2"]),
            ("unequal", false, &["confirmed on 0 and 1", "only on 0", "only on 1"]),
        ] {
            let mut consumer = client.consume(queue).await?;
            let mut found = bodies(&mut consumer, expected.len()).await?;
            if !is_ordered {
                found.sort();
            }
            assert_eq!(found, expected);
            // Anything more would come before this.
            if queue != "groups" {
                client.publish("", queue, "the end", table([])).await?;
                assert_eq!(bodies(&mut consumer, 1).await?, ["the end"]);
            }
        }
        Ok(())
    })
}
