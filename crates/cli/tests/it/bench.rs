use std::time::Duration;

use serde_json::Value;
use topicmesh_load::{Load, Workload};
use topicmesh_testbed::{Topic, free_ports};

use crate::{Result, assert_refused, output, shards, topicmesh};

#[test]
fn reports_rate_and_latency_over_several_urls() -> Result {
    let cluster = shards(2).start()?;
    let mut command = topicmesh(&["bench", "--exchange", "prices", "--output", "json"]);
    command.args([
        "--publishers",
        "3",
        "--subscriptions",
        "2",
        "--messages",
        "1000",
        "--rate",
        "2000",
    ]);
    let report: Value = output(command.args(cluster.urls()?))?.parse()?;
    assert_eq!((&report["confirmed"], &report["deliveries"]), (&1000.into(), &2000.into()));
    assert!(report["seconds"].as_f64() > Some(0.49), "the rate is a limit: {report}");
    assert!(report["deliveryLatency"]["p99Ms"].as_f64() > Some(0.0), "{report}");

    let mut command = topicmesh(&["bench", &cluster.urls()?[0], "--exchange", "missing"]);
    assert_refused(&mut command, &["404", "missing"]);
    Ok(())
}

#[test]
fn speaks_amqp_1_0() -> Result {
    let cluster = shards(2).start()?;
    for (size, messages) in [("256", 20_000), ("300000", 100)] {
        let mut command = topicmesh(&["bench", "--protocol", "1.0", "--subscriptions", "2"]);
        command.args(["--size", size, "--messages", &messages.to_string()]).args(cluster.urls()?);
        let report = output(&mut command)?;
        assert!(report.contains(&format!("delivered  {},", 2 * messages)), "{report}");
    }
    Ok(())
}

#[test]
fn notices_messages_that_never_arrive() -> Result {
    let cluster = shards(1).start()?;
    let endpoints = cluster.endpoints()?;
    let workload = Workload {
        messages: Some(100),
        held: 1,
        patience: Duration::from_secs(5),
        ..Workload::new(endpoints.clone())
    };
    let queue = workload.queue(0);
    let load = Load::start(workload)?;

    // A consumer that never acks keeps three of them from the load's own.
    let topic = Topic::new("unused");
    let mut hoarder = topic.connect(&endpoints[0])?;
    hoarder.consume(&queue, 3)?;
    (0..3).try_for_each(|_| hoarder.receive().map(drop))?;
    assert_eq!(load.finish()?.verdict.lost.count, 3);
    Ok(())
}

#[test]
fn explains_bad_input_without_showing_the_password() {
    let url = format!("amqp://ann:open-sesame@127.0.0.1:{}", free_ports());
    for (arguments, words) in [
        (&[][..], &["amqp://127.0.0.1:", "refused"][..]),
        (&["--size", "8"], &["at least 16"]),
        (&["--prefetch", "10", "--ack-every", "20"], &["raise the prefetch"]),
    ] {
        let mut command = topicmesh(&["bench", &url]);
        assert_refused(command.args(arguments), words);
        assert!(!format!("{:?}", command.output().unwrap()).contains("open-sesame"));
    }
}
