//! Cases of replication that have bitten other brokers. Those of a faulty peer or watch are among
//! the forwarder's tests.

use std::{
    fs,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use serde_json::json;
use topicmesh_load::{Load, Workload};
use topicmesh_net::run_dir;
use topicmesh_testbed::{
    Client, Node, Pods,
    Process::{Broker, Forwarder, Registry},
    Setup, Signal, Topic, probe, wait_for, wait_until,
};

use crate::{Result, assert_audit_is_whole, output, shards, topicmesh};

const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

#[test]
fn three_shards_start_in_every_order_and_take_messages_once_all_are_there() -> Result {
    let mut pods = Pods::take_over(shards(3).start()?)?;
    for order in ORDERS {
        eprintln!("starting {order:?}");
        (0..3).try_for_each(|shard| fs::remove_dir_all(pods.cluster.shard_dir(shard)))?;
        fs::remove_file(pods.cluster.data_dir().join("subscriptions.journal"))?;
        pods.start(Node::Registry)?;
        // The shard that is missing might hold the address's data.
        order[..2].iter().try_for_each(|&shard| start_unready(&mut pods, shard))?;
        pods.start(Node::Shard(order[2]))?;

        let topic = Topic::new("early");
        let subscription = connect(&pods, &topic, order[0])?.subscribe("audit")?;
        order.into_iter().try_for_each(|shard| connect(&pods, &topic, shard)?.publish(100))?;
        assert_audit_is_whole(&topic, subscription, &pods.endpoints[order[2]])?;
        pods.crash()?;
    }
    Ok(())
}

#[test]
fn three_shards_restart_in_every_order_and_lose_nothing_that_the_first_two_take() -> Result {
    let (cluster, topic) = (shards(3).start()?, Topic::new("early"));
    let subscription = topic.connect(&cluster.endpoints()?[0])?.subscribe("audit")?;
    let mut pods = Pods::take_over(cluster)?;
    for [first, second, third] in ORDERS {
        eprintln!("starting {first}, {second}, {third}");
        pods.start(Node::Registry)?;
        start_unready(&mut pods, first)?;
        pods.start(Node::Shard(second))?;
        [first, second]
            .into_iter()
            .try_for_each(|shard| connect(&pods, &topic, shard)?.publish(100))?;
        pods.start(Node::Shard(third))?;
        connect(&pods, &topic, third)?.publish(100)?;
        pods.crash()?;
    }
    pods.cluster.up()?;
    assert_audit_is_whole(&topic, subscription, &pods.endpoints[1])
}

fn start_unready(pods: &mut Pods, shard: usize) -> Result {
    pods.start(Node::Shard(shard))?;
    wait_until("the shard to say what it waits for", || {
        pods.readiness(shard).is_err_and(|why| why.to_string().contains("waits for"))
    })
}

fn connect<'t>(pods: &Pods, topic: &'t Topic, shard: usize) -> Result<Client<'t>> {
    wait_for("a shard to accept clients", || topic.connect(&pods.endpoints[shard]).ok())
}

#[test]
fn confirms_wait_while_there_are_too_few_copies() -> Result {
    let cluster = Setup { spec: json!({ "shards": 3, "copies": 3 }), ..shards(3) }.start()?;
    let endpoints = cluster.endpoints()?;
    let topic = Topic::new("waiting");
    let mut publisher = topic.connect(&endpoints[0])?;
    let subscription = publisher.subscribe("audit")?;
    cluster.signal(Broker(2), Signal::STOP)?;

    thread::scope(|scope| {
        let publishing = scope.spawn(|| publisher.publish(1));
        wait_until("the others to give up on shard 2", || {
            let Ok(status) = cluster.status(0) else { return false };
            status.view.is_some_and(|view| view.members == [0, 1])
                && status.problems.iter().any(|problem| problem.contains("they need 3 shards"))
        })?;
        assert!(!publishing.is_finished(), "two copies were enough for a confirm");
        cluster.signal(Broker(2), Signal::CONT)?;
        publishing.join().expect("the publisher")
    })?;
    cluster.wait_level()?;
    assert_audit_is_whole(&topic, subscription, &endpoints[2])
}

#[test]
fn a_scale_up_that_is_stuck_shows_the_copies_in_force() -> Result {
    let mut cluster = shards(1).start()?;
    let mut first = [cluster.command_of(Registry)?, cluster.command_of(Broker(0))?];
    cluster.interrupt()?;
    // What the operator does first on the way to three shards. The other two never come.
    for command in &mut first {
        let words = command.get_args().map(|word| word.to_string_lossy());
        let words = words.collect::<Vec<_>>().join("\n");
        let words =
            words.replace("--seats\n1", "--seats\n3").replace("\"copies\":1", "\"copies\":2");
        cluster.group.spawn(&mut topicmesh(&words.lines().collect::<Vec<_>>()))?;
    }
    let (topic, endpoint) =
        (Topic::new("stuck"), format!("amqp://127.0.0.1:{}", cluster.port).parse()?);
    wait_for("the shard", || topic.connect(&endpoint).ok())?.publish(1)?;

    let status = output(topicmesh(&["status", "--data-dir"]).arg(cluster.data_dir()))?;
    assert!(
        status.contains("1 of 1 shard,") && status.contains("on 1 of the 2 shards"),
        "{status}"
    );
    Ok(())
}

#[test]
fn a_peer_that_stores_a_batch_loses_its_confirm_and_restarts_has_one_copy() -> Result {
    let cluster = Setup { spec: json!({ "shards": 2, "copies": 2 }), ..shards(2) }.start()?;
    let endpoints = cluster.endpoints()?;
    let run = cluster.data_dir().join("run");
    let mut addresses = run_dir::shard(&run, 1).expect("shard 1 is running");
    let (proxy, address) = Proxy::start(addresses.relay)?;
    addresses.relay = address;
    run_dir::publish_shard(&run, 1, &addresses)?;

    let topic = Topic::new("once");
    let subscription = topic.connect(&endpoints[1])?.subscribe("audit")?;
    let mut publisher = topic.connect(&endpoints[0])?;
    while !proxy.saw_confirm.load(SeqCst) {
        publisher.publish(1)?;
    }
    cluster.wait_level()?;
    proxy.muted.store(true, SeqCst);
    proxy.saw_confirm.store(false, SeqCst);

    thread::scope(|scope| {
        let publishing = scope.spawn(|| publisher.publish(100));
        wait_until("the peer's confirm to be lost", || proxy.saw_confirm.load(SeqCst))?;
        // It comes back on a new port, and so without the proxy.
        cluster.kill(Broker(1))?;
        publishing.join().expect("the publisher")
    })?;
    cluster.wait_ready(1)?;
    publisher.publish(100)?;
    assert_audit_is_whole(&topic, subscription, &endpoints[1])
}

#[test]
fn a_paused_shard_holds_up_nobody_costs_little_memory_and_catches_up() -> Result {
    behind_and_back("2Gi")
}

#[test]
fn a_shard_that_lags_too_far_is_evicted_and_rebuilds() -> Result {
    behind_and_back("16Mi")
}

/// Sends 256 MiB past a paused shard.
fn behind_and_back(max_lag: &str) -> Result {
    let spec = json!({ "shards": 3, "limits": { "maxLag": max_lag } });
    let cluster = Setup { spec, ..shards(3) }.start()?;
    let endpoints = cluster.endpoints()?;
    let topic = Topic::new("missed");
    let mut publisher = topic.connect(&endpoints[0])?;
    let subscription = publisher.subscribe("audit")?;
    cluster.signal(Broker(2), Signal::STOP)?;

    publisher.publish(1000)?;
    let report = Load::run(Workload {
        size_bytes: 64 << 10,
        messages: Some(4096),
        window: 100,
        ..Workload::new(endpoints[..2].to_vec())
    })?;
    assert!(report.verdict.is_exactly_once(), "{report}");
    for process in [Broker(0), Forwarder(0), Broker(1), Forwarder(1)] {
        let peak = probe::peak_resident_bytes(cluster.pid(process)?)?;
        assert!(peak < 160 << 20, "{process:?} took {} MiB", peak >> 20);
    }

    cluster.signal(Broker(2), Signal::CONT)?;
    cluster.wait_level()?;
    let evictions = cluster.metric(Broker(0), "topicmesh_broker_evictions_total");
    assert_eq!(evictions.map(|count| count > 0.0), Some(max_lag == "16Mi"));
    assert_audit_is_whole(&topic, subscription, &endpoints[2])
}

#[test]
fn after_a_takeover_only_the_unacked_half_returns() -> Result {
    const COUNT: u32 = 100_000;
    let cluster = Setup { restart: false, ..shards(3) }.start()?;
    let endpoints = cluster.endpoints()?;
    let topic = Topic::new("halved");
    let mut client = topic.connect(&endpoints[0])?;
    let subscription = client.subscribe("audit")?;
    client.publish(COUNT.into())?;
    client.consume("audit", 0)?;
    for _ in 0..COUNT {
        let received = client.receive()?;
        if received.id.sequence % 2 == 0 {
            topic.history().deliver(subscription, 0, received.id, received.redelivered);
            client.ack(received.tag);
        }
    }
    client.close()?;
    for shard in [1, 2] {
        let mut watcher = topic.connect(&endpoints[shard])?;
        wait_until("the checkpoint", || watcher.backlog("audit").ok() == Some(COUNT / 2))?;
    }
    cluster.wait_level()?;

    cluster.kill(Broker(0))?;
    let mut consumer = topic.connect(&endpoints[2])?;
    consumer.consume("audit", 1000)?;
    for sequence in (1..u64::from(COUNT)).step_by(2) {
        let received = consumer.receive()?;
        assert_eq!((received.id.sequence, received.redelivered), (sequence, true));
        topic.history().deliver(subscription, 0, received.id, received.redelivered);
        consumer.ack(received.tag);
    }
    consumer.close()?;
    assert_audit_is_whole(&topic, subscription, &endpoints[1])
}

/// Stands before a relay port, and can drop what the broker answers.
#[derive(Default)]
struct Proxy {
    muted: AtomicBool,
    saw_confirm: AtomicBool,
}

impl Proxy {
    fn start(upstream: String) -> Result<(Arc<Self>, String)> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (proxy, address) = (Arc::new(Self::default()), listener.local_addr()?.to_string());
        let shared = proxy.clone();
        thread::spawn(move || -> io::Result<()> {
            loop {
                let (client, server) = (listener.accept()?.0, TcpStream::connect(&upstream)?);
                let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
                thread::spawn(move || {
                    io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both))
                });
                let proxy = shared.clone();
                thread::spawn(move || {
                    proxy.answer(&server, &client).or(client.shutdown(Shutdown::Both))
                });
            }
        });
        Ok((proxy, address))
    }

    /// Passes on the broker's frames until either side has gone.
    fn answer(&self, mut server: &TcpStream, mut client: &TcpStream) -> io::Result<()> {
        const BASIC_ACK: [u8; 4] = [0, 60, 0, 80];
        loop {
            let mut prefix = [0; 7];
            server.read_exact(&mut prefix)?;
            let [_, _, _, length @ ..] = prefix;
            let mut rest = vec![0; u32::from_be_bytes(length) as usize + 1];
            server.read_exact(&mut rest)?;
            let is_confirm = rest.starts_with(&BASIC_ACK);
            if !(is_confirm && self.muted.load(SeqCst)) {
                client.write_all(&[&prefix[..], &rest].concat())?;
            }
            self.saw_confirm.fetch_or(is_confirm, SeqCst);
        }
    }
}
