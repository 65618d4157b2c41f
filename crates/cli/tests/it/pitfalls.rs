//! Cases of replication that have bitten other brokers. Those of a faulty peer or watch are among
//! the forwarder's tests.

use std::{
    fs,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use serde_json::json;
use topicmesh_load::{Endpoint, Load, Workload};
use topicmesh_net::run_dir;
use topicmesh_testbed::{
    Client, Cluster, Group,
    Process::{Broker, Forwarder, Registry},
    Setup, Signal, Topic, probe, wait_for, wait_until,
};

use crate::{Result, assert_audit_is_whole, shards};

const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

#[test]
fn three_shards_start_in_every_order_and_take_messages_at_once() -> Result {
    let mut cluster = shards(3).start()?;
    let endpoints = cluster.endpoints()?;
    let mut pods = Pods::take_from(&mut cluster)?;

    for order in ORDERS {
        (0..3).try_for_each(|shard| fs::remove_dir_all(cluster.shard_dir(shard)))?;
        fs::remove_file(cluster.data_dir().join("subscriptions.journal"))?;
        let (mut group, topic) = (pods.begin(&cluster, order)?, Topic::new("early"));
        let mut start = |shard: usize| pods.start(&mut group, shard, &topic, &endpoints[shard]);

        let subscription = thread::scope(|scope| {
            // Alone, the first shard has too few copies to answer.
            let mut first = start(order[0])?;
            let first = scope.spawn(move || {
                let subscription = first.subscribe("audit")?;
                first.publish(100).map(|()| subscription)
            });
            let mut second = start(order[1])?;
            second.publish(100)?;
            let subscription = first.join().expect("the first client")?;
            second.publish(100).map(|()| subscription)
        })?;
        start(order[2])?.publish(100)?;
        assert_audit_is_whole(&topic, subscription, &endpoints[order[2]])?;
        group.show_log(false);
    }
    Ok(())
}

#[test]
fn three_shards_restart_in_every_order_and_lose_nothing_that_the_first_takes_alone() -> Result {
    let mut cluster = shards(3).start()?;
    let (endpoints, topic) = (cluster.endpoints()?, Topic::new("early"));
    let subscription = topic.connect(&endpoints[0])?.subscribe("audit")?;
    let mut pods = Pods::take_from(&mut cluster)?;

    for order in ORDERS {
        let mut group = pods.begin(&cluster, order)?;
        thread::scope(|scope| {
            let mut publishers = Vec::new();
            for shard in order {
                let mut client = pods.start(&mut group, shard, &topic, &endpoints[shard])?;
                publishers.push(scope.spawn(move || client.publish(100)));
            }
            publishers.into_iter().try_for_each(|publisher| publisher.join().expect("a publisher"))
        })?;
        group.show_log(false);
    }
    cluster.up()?;
    assert_audit_is_whole(&topic, subscription, &endpoints[1])
}

/// The commands of a stopped cluster, to start its processes one by one.
struct Pods {
    registry: Command,
    shards: Vec<[Command; 2]>,
}

impl Pods {
    fn take_from(cluster: &mut Cluster) -> Result<Self> {
        let registry = cluster.command_of(Registry)?;
        let pod = |i| Ok([cluster.command_of(Broker(i))?, cluster.command_of(Forwarder(i))?]);
        let shards = (0..3).map(pod).collect::<Result<_>>()?;
        cluster.interrupt()?;
        Ok(Self { registry, shards })
    }

    fn begin(&mut self, cluster: &Cluster, order: [usize; 3]) -> Result<Group> {
        eprintln!("starting {order:?}");
        fs::remove_dir_all(cluster.data_dir().join("run"))?;
        let mut group = Group::new(&cluster.dir().join(format!("{order:?}.log")))?;
        group.spawn(&mut self.registry)?;
        Ok(group)
    }

    fn start<'t>(
        &mut self,
        group: &mut Group,
        shard: usize,
        topic: &'t Topic,
        endpoint: &Endpoint,
    ) -> Result<Client<'t>> {
        self.shards[shard].iter_mut().try_for_each(|command| group.spawn(command).map(drop))?;
        wait_for("a shard to accept clients", || topic.connect(endpoint).ok())
    }
}

#[test]
fn confirms_wait_while_there_are_too_few_copies() -> Result {
    let cluster = shards(3).start()?;
    let endpoints = cluster.endpoints()?;
    let topic = Topic::new("waiting");
    let mut publisher = topic.connect(&endpoints[0])?;
    let subscription = publisher.subscribe("audit")?;
    [1, 2].into_iter().try_for_each(|shard| cluster.signal(Broker(shard), Signal::STOP))?;

    thread::scope(|scope| {
        let publishing = scope.spawn(|| publisher.publish(1));
        wait_until("shard 0 to give up on the others", || {
            let own = cluster.status(0).ok().and_then(|mut status| status.shards.remove(0).report);
            own.is_some_and(|own| own.published == 1 && own.peers.iter().all(|p| !p.in_sync))
        })?;
        assert!(!publishing.is_finished(), "one copy was enough for a confirm");
        cluster.signal(Broker(2), Signal::CONT)?;
        publishing.join().expect("the publisher")
    })?;
    cluster.wait_ready(2)?;
    assert_audit_is_whole(&topic, subscription, &endpoints[2])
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
    let rebuilds = cluster.metric(Broker(2), "topicmesh_broker_rebuilds_total");
    assert_eq!(rebuilds.map(|count| count > 0.0), Some(max_lag == "16Mi"));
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
