use std::{fs, net::TcpListener};

use serde_json::{Value, json};
use topicmesh_load::{Load, Workload};
use topicmesh_testbed::{Process, Setup, Topic, probe, wait_until};

use crate::{Result, assert_audit_is_whole, assert_refused, shards};

#[test]
fn says_where_to_connect_and_stops_cleanly_on_ctrl_c() -> Result {
    let mut cluster = shards(3).start()?;
    let pids = cluster.pids()?;
    assert_eq!(pids.len(), 7);
    for port in cluster.port..cluster.port + 3 {
        let url = format!("amqp://guest:guest@127.0.0.1:{port}");
        wait_until(&url, || cluster.group.log().contains(&url))?;
    }
    assert!(cluster.interrupt()?.success());
    assert!(!pids.into_iter().any(probe::is_alive));
    assert!(!cluster.data_dir().join("cluster.json").exists());
    let log = cluster.group.log();
    assert!(!log.contains("ERROR") && !log.contains("did not stop in time"));
    Ok(())
}

#[test]
fn its_children_end_even_if_it_is_killed() -> Result {
    let mut cluster = shards(2).start()?;
    let pids = cluster.pids()?;
    cluster.group.latest().kill()?;
    wait_until("the children to end", || !pids.iter().copied().any(probe::is_alive))?;
    cluster.up()
}

#[test]
fn names_a_busy_port_and_a_data_directory_in_use() -> Result {
    let mut cluster = shards(2).start()?;
    let data_dir = cluster.data_dir().display().to_string();
    assert_refused(&mut cluster.command()?, &[&data_dir, "in use", "--data-dir"]);
    assert_eq!(cluster.pids()?.len(), 5, "the running address is undisturbed");

    cluster.interrupt()?;
    let port = cluster.port + 1;
    let _squatter = TcpListener::bind(("127.0.0.1", port))?;
    assert_refused(&mut cluster.command()?, &[&format!("port {port}"), "in use", "--port"]);
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn keeps_the_port_of_a_broker_that_is_down() -> Result {
    let cluster = Setup { restart: false, ..shards(2) }.start()?;
    cluster.kill(Process::Broker(1))?;
    // As the system does when it picks a port, this does not ask to share one.
    let taken = tokio::net::TcpSocket::new_v4()?.bind(([127, 0, 0, 1], cluster.port + 1).into());
    assert_eq!(taken.map_err(|error| error.kind()), Err(std::io::ErrorKind::AddrInUse));
    Ok(())
}

#[test]
fn grows_with_the_manifest_but_refuses_to_drop_shards_or_mix_addresses() -> Result {
    let mut cluster = shards(1).start()?;
    let topic = Topic::new("kept");
    let mut client = topic.connect(&cluster.endpoints()?[0])?;
    let subscription = client.subscribe("audit")?;
    client.publish(100)?;
    cluster.interrupt()?;

    cluster.setup.spec = json!({ "shards": 3 });
    cluster.up()?;
    assert_audit_is_whole(&topic, subscription, &cluster.endpoints()?[2])?;
    cluster.interrupt()?;

    cluster.setup.spec = json!({ "shards": 2 });
    let mut command = cluster.command()?;
    assert_refused(&mut command, &["holds 3 shards", "set spec.shards to 3"]);
    let manifest = cluster.dir().join("prices.yaml");
    fs::write(&manifest, fs::read_to_string(&manifest)?.replace("prices", "orders"))?;
    assert_refused(&mut command, &["default/prices", "default/orders", "--data-dir"]);
    Ok(())
}

#[test]
fn restarts_a_child_that_dies_unless_told_not_to() -> Result {
    for restart in [true, false] {
        let cluster = Setup { restart, ..shards(1) }.start()?;
        for process in [Process::Forwarder(0), Process::Broker(0)] {
            cluster.kill(process)?;
            assert_eq!(cluster.pid(process).is_ok_and(probe::is_alive), restart);
        }
        if restart {
            cluster.wait_ready(0)?;
        }
    }
    Ok(())
}

#[test]
fn a_child_that_cannot_start_ends_it_with_the_reason() -> Result {
    let mut cluster = shards(1).start()?;
    cluster.interrupt()?;
    let mut command = cluster.command()?;
    command.args(["--client-tls-dir", "no-such-directory"]);
    assert_refused(&mut command, &["no-such-directory", "broker-0 ended"]);
    Ok(())
}

#[test]
fn json_logs_name_their_process() -> Result {
    let mut cluster = shards(2).start()?;
    cluster.interrupt()?;
    let earlier = cluster.group.log().len();
    let mut command = cluster.command()?;
    cluster.group.spawn(command.env("TOPICMESH_LOG_FORMAT", "json"))?;
    wait_until("a forwarder's event", || {
        let log = cluster.group.log();
        let mut events = log[earlier..].lines().filter_map(|line| line.parse::<Value>().ok());
        events.any(|event| event["process"] == "forwarder-0" && event["peer"] == "1")
    })?;
    assert!(cluster.interrupt()?.success());
    Ok(())
}

#[test]
fn the_manifests_subscriptions_and_users_are_in_force() -> Result {
    let documents = "
apiVersion: topicmesh.io/v1alpha1
kind: DurableSubscription
metadata: {name: audit}
spec: {address: prices, bindings: [{exchange: amq.topic, routingKey: '#'}]}
---
apiVersion: v1
kind: Secret
metadata: {name: ann}
stringData: {password: open-sesame}
";
    let secret = json!({ "name": "ann", "key": "password" });
    let ann = json!({ "name": "ann", "passwordSecretRef": secret, "publish": ["*"] });
    let spec = json!({ "users": [ann] });
    let cluster = Setup { spec, documents: documents.to_owned(), ..shards(1) }.start()?;

    let topic = Topic::new("any");
    let login = |password| format!("amqp://ann:{password}@127.0.0.1:{}", cluster.port).parse();
    assert!(topic.connect(&login("wrong")?).is_err());
    let subscription = topic.history().subscribe();
    topic.connect(&login("open-sesame")?)?.publish(10)?;
    assert_audit_is_whole(&topic, subscription, &cluster.endpoints()?[0])?;
    Ok(())
}

#[test]
fn serves_tls_when_given_a_certificate() -> Result {
    let cluster = Setup { tls: true, ..shards(1) }.start()?;
    assert!(cluster.urls()?[0].starts_with("amqps://"));
    let workload = Workload { messages: Some(5000), ..Workload::new(cluster.endpoints()?) };
    let report = Load::run(workload)?;
    assert!(report.verdict.is_exactly_once() && report.deliveries == 5000, "{report}");
    Ok(())
}
