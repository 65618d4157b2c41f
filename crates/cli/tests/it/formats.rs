//! What earlier builds stored must still open. `tests/samples/README.md` describes the samples.

use std::{env, fs, path::Path, process::Command};

use lapin::options::BasicRejectOptions;
use serde_json::json;
use topicmesh_testbed::{Cluster, Setup, wait_until};

use crate::{
    Result, block_on, output, shards,
    stock::{Client, bodies, next, table, text},
    topicmesh,
};

pub const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples");
/// The rest of a data directory is made anew on each start.
const STORED: [&str; 3] = ["address.json", "subscriptions.journal", "shard-0"];

#[test]
fn stored_data_directories_open_with_everything_in_them() -> Result {
    for sample in samples("data")? {
        let mut cluster = start()?;
        cluster.interrupt()?;
        fs::remove_dir_all(cluster.data_dir())?;
        fs::create_dir(cluster.data_dir())?;
        tar("-xzf", &sample, &cluster)?;
        cluster.up()?;
        find_everything(&cluster)?;
    }
    Ok(())
}

#[test]
fn stored_manifests_are_still_valid() -> Result {
    for sample in samples("manifests")? {
        let printed = output(topicmesh(&["validate"]).arg(sample))?;
        assert!(printed.contains("kind: MulticastAddress"), "{printed}");
        assert!(printed.contains("kind: DurableSubscription"), "{printed}");
    }
    Ok(())
}

/// With `KEEP_SAMPLE=NAME`, this also stores a new sample.
#[test]
fn what_this_build_stores_opens_too() -> Result {
    let mut cluster = start()?;
    fill(&cluster, 1)?;
    // A start writes a snapshot, so the first round is in that and the second only in the log.
    cluster.interrupt()?;
    cluster.up()?;
    fill(&cluster, 2)?;
    cluster.crash()?;
    if let Ok(name) = env::var("KEEP_SAMPLE") {
        tar("-czf", &Path::new(SAMPLES).join(format!("data/{name}.tar.gz")), &cluster)?;
    }
    cluster.up()?;
    find_everything(&cluster)
}

fn start() -> Result<Cluster> {
    Setup { spec: json!({ "storage": { "size": "64Mi" }, "lastValue": {} }), ..shards(1) }.start()
}

fn samples(kind: &str) -> Result<Vec<std::path::PathBuf>> {
    let entries = fs::read_dir(Path::new(SAMPLES).join(kind))?;
    let paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    anyhow::ensure!(!paths.is_empty(), "there are no samples of {kind}");
    Ok(paths)
}

/// Segments are mostly preallocated zeros, which is why samples are archives.
fn tar(mode: &str, archive: &Path, cluster: &Cluster) -> Result {
    let mut tar = Command::new("tar");
    output(tar.arg(mode).arg(archive).arg("-C").arg(cluster.data_dir()).args(STORED)).map(drop)
}

/// Leaves one more of each: a dead letter, a waiting message, a last value and a piece of a group.
fn fill(cluster: &Cluster, round: i32) -> Result {
    block_on(async {
        let client = Client::connect(&cluster.urls()?[0]).await?;
        for (queue, arguments) in [
            ("backlog", table([])),
            ("failing", table([])),
            ("groups", table([("x-group-mode", text("complete"))])),
        ] {
            client.declare(queue, arguments).await?;
            client.bind(queue, "amq.topic", &format!("{queue}.*")).await?;
        }
        client.publish("amq.topic", "failing.a", &format!("poison {round}"), table([])).await?;
        let poison = next(&mut client.consume("failing").await?).await?;
        poison.reject(BasicRejectOptions { requeue: false }).await?;
        client.publish("amq.topic", "backlog.a", &format!("waiting {round}"), table([])).await?;
        let key = table([("LVCacheKey", text(&format!("key {round}")))]);
        client.publish("prices", "fx", &format!("value {round}"), key).await?;
        client.publish_piece("amq.topic", "groups.a", round).await
    })?;
    wait_until("the dead letter to be stored", || {
        cluster.status(0).is_ok_and(|status| status.dead_letters == round as u64)
    })?;
    // Its confirm shows that all before it is on disk.
    block_on(async {
        Client::connect(&cluster.urls()?[0]).await?.publish("amq.topic", "x", "", table([])).await
    })
}

fn find_everything(cluster: &Cluster) -> Result {
    let mut redrive = topicmesh(&["dead-letters", "redrive", "--queue", "failing", "--data-dir"]);
    output(redrive.arg(cluster.data_dir()))?;
    block_on(async {
        let client = Client::connect(&cluster.urls()?[0]).await?;
        client.declare_ticker("ticker").await?;
        // These arrive only if the bindings were kept.
        client.publish("amq.topic", "backlog.b", "waiting 3", table([])).await?;
        client.publish_piece("amq.topic", "groups.a", 3).await?;

        for (queue, word, count) in [
            ("backlog", "waiting", 3),
            ("groups", "piece", 3),
            ("failing", "poison", 2),
            ("ticker", "value", 2),
        ] {
            let mut bodies = bodies(&mut client.consume(queue).await?, count).await?;
            if matches!(queue, "failing" | "ticker") {
                bodies.sort();
            }
            assert_eq!(bodies, (1..=count).map(|i| format!("{word} {i}")).collect::<Vec<_>>());
        }
        Ok(())
    })
}
