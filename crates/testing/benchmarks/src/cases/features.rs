//! Delay, deduplication, replay and conflation, each beside its nearest peer.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::ensure;
use topicmesh_load::{
    Endpoint, Load, QueueType, Workload,
    client::{
        Argument::{self, Number, Text, True},
        Connection, Envelope, Event, QueueKind,
    },
};
use topicmesh_testbed::{Process::Broker, probe, wait_until};

use super::{Case, Figures};
use crate::{
    figure::{Figure, Unit, grouped},
    subject::{BODY_BYTES, Server, Subject, block_on, finish, p99, publish_all, publish_each},
    table::Rival,
};

pub const CASES: &[Case] = &[
    Case::new("delay", 3, delay).beside(&[Rival::QUORUM]),
    Case::new("waiting", 1, waiting),
    Case::new("deduplication", 3, deduplication).beside(&[Rival::JetStream]),
    Case::new("replay", 3, replay).with("retention", "{}").beside(&[Rival::STREAM]),
    Case::new("conflation", 3, conflation)
        .with("lastValue", r#"{"keyFrom": "RoutingKey"}"#)
        .beside(&[Rival::QUORUM]),
];

const DELAY: Duration = Duration::from_secs(1);
const YEAR_MS: u64 = 365 * 86_400_000;
const QUORUM: (&str, Argument) = ("x-queue-type", Text("quorum"));

fn is_ours(subject: &Subject) -> bool {
    matches!(subject.server, Server::Topicmesh(_))
}

fn per_second(label: &str, count: u64, time: Duration) -> Figure {
    Figure::new(label, count as f64 / time.as_secs_f64(), Unit::PerSecond)
}

/// Declares a queue and its binding.
fn subscribe(
    endpoint: &Endpoint,
    (queue, arguments): (&str, &[(&str, Argument)]),
    (exchange, pattern, terms): (&str, &str, &[(&str, Argument)]),
) -> anyhow::Result<()> {
    block_on(async {
        let mut connection = Connection::open(endpoint, 0).await?;
        connection.declare(queue, QueueKind::Durable, arguments).await?;
        connection.bind_with(queue, exchange, pattern, terms).await?;
        Ok(connection.close().await?)
    })
}

/// Takes and acks `count` messages, and shows `see` each body.
async fn take(
    endpoint: &Endpoint,
    (queue, arguments): (&str, &[(&str, Argument<'_>)]),
    count: u64,
    mut see: impl FnMut(&[u8]),
) -> anyhow::Result<()> {
    let (mut connection, mut taken) = (Connection::open(endpoint, 0).await?, 0);
    connection.consume(queue, 1000, arguments).await?;
    while taken < count {
        if let Event::Delivery(delivery) = connection.event().await? {
            see(delivery.body);
            taken += 1;
            if taken % 100 == 0 || taken == count {
                connection.ack(taken, true);
            }
        }
    }
    Ok(connection.close().await?)
}

/// Gives the exchange that leads to the queue `due`. On RabbitMQ that is by way of a queue with a
/// TTL.
fn declare_delay(subject: &Subject, endpoint: &Endpoint) -> anyhow::Result<&'static str> {
    if !is_ours(subject) {
        let ttl = ("x-message-ttl", Number(DELAY.as_millis() as u64));
        let waits = [QUORUM, ttl, ("x-dead-letter-exchange", Text("amq.direct"))];
        subscribe(endpoint, ("due", &[QUORUM]), ("amq.direct", "", &[]))?;
        return subscribe(endpoint, ("waits", &waits), ("amq.fanout", "", &[]))
            .map(|()| "amq.fanout");
    }
    block_on(async {
        let mut connection = Connection::open(endpoint, 0).await?;
        let arguments = [("x-delayed-type", Text("fanout"))];
        Ok(connection.declare_exchange("later", "x-delayed-message", &arguments).await?)
    })?;
    subscribe(endpoint, ("due", &[]), ("later", "", &[])).map(|()| "later")
}

fn delayed(exchange: &str, delay_ms: u64) -> Envelope {
    Envelope::with(exchange, "", BODY_BYTES, &[("x-delay", Number(delay_ms))], false)
}

/// The publisher, the queue and the consumer are each on a shard of their own.
fn delay(subject: &mut Subject) -> Figures {
    let endpoints = subject.server.endpoints()?;
    let exchange = declare_delay(subject, &endpoints[1])?;
    let envelope = || delayed(exchange, DELAY.as_millis() as u64);

    let (started, count, mut late) = (Instant::now(), subject.scaled(300), Vec::new());
    let trickle = async {
        let mut connection = Connection::open(&endpoints[0], 0).await?;
        connection.enable_confirms().await?;
        for _ in 0..count {
            let mut body = [0; BODY_BYTES];
            body[..8].copy_from_slice(&(started.elapsed() + DELAY).as_secs_f64().to_le_bytes());
            connection.publish(&envelope(), &body);
            while !matches!(connection.event().await?, Event::Confirm { .. }) {}
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(connection.close().await?)
    };
    let note = |body: &[u8]| {
        let due = f64::from_le_bytes(*body.first_chunk().expect("it has its time"));
        late.push(1e3 * (started.elapsed().as_secs_f64() - due));
    };
    block_on(futures::future::try_join(trickle, take(&endpoints[2], ("due", &[]), count, note)))?;
    late.sort_by(f64::total_cmp);
    ensure!(!is_ours(subject) || late[0] >= 0.0, "a message came {} ms early", -late[0]);

    let count = subject.scaled(if is_ours(subject) { 2_000_000 } else { 50_000 });
    let (started, flood) =
        (Instant::now(), publish_each(&endpoints[0], (0..count).map(|_| envelope())));
    block_on(futures::future::try_join(flood, take(&endpoints[2], ("due", &[]), count, |_| {})))?;
    Ok(vec![
        Figure::new(
            "Delay of 1 s, on a quiet address: the latest of 300",
            late[late.len() - 1],
            Unit::Milliseconds,
        ),
        per_second("Delay of 1 s, at full speed", count, started.elapsed() - DELAY),
    ])
}

/// Each is due at a time of its own, from a day to a year ahead.
fn waiting(subject: &mut Subject) -> Figures {
    let (endpoint, count) = (subject.server.endpoints()?.remove(0), subject.scaled(10_000_000));
    let exchange = declare_delay(subject, &endpoint)?;
    let envelopes = (0..count).map(|_| delayed(exchange, fastrand::u64(YEAR_MS / 365..YEAR_MS)));
    block_on(publish_each(&endpoint, envelopes))?;
    let (period, label) = (2 * subject.period(), format!("{} delayed messages", grouped(count)));
    let cluster = subject.server.cluster()?;
    let delayed = || cluster.metric(Broker(0), "topicmesh_broker_delayed");
    wait_until("all to wait", || delayed() == Some(count as f64))?;
    thread::sleep(period);
    let pid = cluster.pid(Broker(0))?;
    let before = probe::cpu_time(pid)?;
    thread::sleep(period);
    let cpu = (probe::cpu_time(pid)? - before).div_f64(period.as_secs_f64());
    Ok(vec![
        Figure::size(format!("{label}: the broker's memory"), probe::resident_bytes(pid)?),
        Figure::time(format!("{label}: its CPU time a second"), cpu),
    ])
}

fn deduplication(subject: &mut Subject) -> Figures {
    let workload = Workload { deduplicates: true, ..subject.crossing_workload()? };
    let steady = Workload { rate: Some(2000.0), ..workload.clone() };
    let rate =
        Figure { details: Vec::new(), ..subject.rate("Deduplication, at full speed", workload)? };
    Ok(vec![rate, subject.latency("Deduplication, at 2,000 a second: p99", &steady)?])
}

/// From the bind, or on a stream from the consume, to the last message.
fn replay(subject: &mut Subject) -> Figures {
    const LABEL: &str = "Replay";
    let (endpoints, count) = (subject.server.endpoints()?, subject.scaled(2_000_000));
    let (endpoint, first) = (&endpoints[0], Text("first"));
    let is_stream = subject.queue_type == QueueType::Stream;
    let stream = [("x-queue-type", Text("stream"))];
    subscribe(
        endpoint,
        ("past", if is_stream { &stream } else { &[] }),
        ("amq.topic", "past", &[]),
    )?;
    publish_all(endpoint, "amq.topic", (0..count).map(|_| "past".into()))?;
    let drain = |label, queue: &str, arguments: &[_], started: Instant| {
        block_on(take(endpoint, (queue, arguments), count, |_| {}))?;
        Ok(per_second(label, count, started.elapsed()))
    };
    if is_stream {
        let offset = [("x-stream-offset", first)];
        return Ok(vec![subject.median(|| drain(LABEL, "past", &offset, Instant::now()))?]);
    }
    let backlog = drain("The same messages, as a backlog", "past", &[], Instant::now())?;
    let replay = || {
        let (queue, started) = (format!("replay-{}", fastrand::u32(..)), Instant::now());
        subscribe(endpoint, (&queue, &[]), ("amq.topic", "past", &[("x-replay-from", first)]))?;
        drain(LABEL, &queue, &[], started)
    };
    let alone = subject.median(replay)?;
    let live = Load::start(Workload { rate: Some(2000.0), ..subject.workload()? })?;
    replay()?;
    Ok(vec![alone, backlog, p99("Live traffic on that shard meanwhile: p99", &finish(live)?)])
}

/// Nobody consumes. RabbitMQ cannot conflate, so there a length limit keeps as many.
fn conflation(subject: &mut Subject) -> Figures {
    const KEYS: u64 = 1000;
    let (endpoints, is_ours) = (subject.server.endpoints()?, is_ours(subject));
    let (exchange, arguments, count) = match is_ours {
        true => (subject.server.cluster()?.status(0)?.name, vec![("x-conflate", True)], 1_000_000),
        false => ("amq.topic".into(), vec![QUORUM, ("x-max-length", Number(KEYS))], 30_000),
    };
    for (index, endpoint) in endpoints.iter().enumerate() {
        subscribe(endpoint, (&format!("board-{index}"), &arguments), (&exchange, "fx.*", &[]))?;
    }
    let (count, started) = (subject.scaled(count), Instant::now());
    publish_all(&endpoints[0], &exchange, (0..count).map(|index| format!("fx.{}", index % KEYS)))?;
    let figure = per_second("Updates of 1,000 keys, into 3 idle boards", count, started.elapsed());
    let held = block_on(async {
        let mut connection = Connection::open(&endpoints[1], 0).await?;
        Ok(connection.declare("board-1", QueueKind::Existing, &[]).await?)
    })?;
    ensure!(!is_ours || u64::from(held) == KEYS, "a board holds {held} messages");
    Ok(vec![figure])
}
