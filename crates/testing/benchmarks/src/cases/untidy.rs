//! What applications do and benchmarks usually do not.

use std::time::Instant;

use anyhow::ensure;
use futures::future::try_join_all;
use topicmesh_load::{
    Load, Protocol, Workload,
    client::{Connection, Envelope, Event, QueueKind},
};

use super::{Case, Figures};
use crate::{
    figure::{Figure, Unit, grouped},
    subject::{Server, Subject, block_on, finish, p99},
    table::Rival,
};
use topicmesh_testbed::{drop_page_cache, probe};

pub const CASES: &[Case] = &[
    Case::new("confirm-each", 1, confirm_each).beside(&[Rival::QUORUM]),
    Case::new("ack-each", 1, ack_each).beside(&[Rival::QUORUM]),
    Case::new("small-clients", 3, small_clients).beside(&[Rival::QUORUM]),
    Case::new("bodies", 1, bodies).beside(&[Rival::QUORUM]),
    Case { tls: true, ..Case::new("tls", 1, tls).beside(&[Rival::QUORUM]) },
    Case { tls: true, ..Case::new("tls-fanout", 1, tls_fanout) },
    Case::new("amqp10", 1, amqp10).beside(&[Rival::QUORUM]),
    Case::new("remote", 3, remote).beside(&[Rival::QUORUM]),
    Case::new("churn", 3, churn).beside(&[Rival::EXCLUSIVE]),
    Case::new("cold", 1, cold),
];

fn confirm_each(subject: &mut Subject) -> Figures {
    let workload = Workload { publishers: 200, window: 1, ..subject.workload()? };
    Ok(vec![subject.rate("200 publishers, one confirm at a time", workload)?])
}

fn ack_each(subject: &mut Subject) -> Figures {
    let measure = |prefetch| {
        let workload = Workload { prefetch, ack_every: 1, ..subject.workload()? };
        subject.rate(&format!("an ack for each message, prefetch {prefetch}"), workload)
    };
    [1, 10].into_iter().map(measure).collect()
}

fn small_clients(subject: &mut Subject) -> Figures {
    let (clients, standard) = (subject.scaled(1000) as usize, subject.workload()?);
    let publishers = Workload { publishers: clients, window: 1, ..standard.clone() };
    let consumers = Workload { consumers: clients, prefetch: 1, ack_every: 1, ..standard };
    let label = |what| format!("3 shards, {} {what}", grouped(clients as u64));
    Ok(vec![
        subject.rate(&label("publishers, one confirm at a time"), publishers)?,
        subject.rate(&label("consumers of one queue, prefetch 1"), consumers)?,
    ])
}

fn bodies(subject: &mut Subject) -> Figures {
    let measure =
        |(label, size_bytes)| subject.rate(label, Workload { size_bytes, ..subject.workload()? });
    [("16 B bodies", 16), ("1 MiB bodies", 1 << 20)].into_iter().map(measure).collect()
}

fn tls(subject: &mut Subject) -> Figures {
    let endpoints = match &subject.server {
        Server::RabbitMq(rabbit) => vec![rabbit.tls_endpoint()?],
        server => server.endpoints()?,
    };
    let workload = Workload { queue_type: subject.queue_type, ..Workload::new(endpoints) };
    Ok(vec![subject.rate("TLS", workload)?])
}

/// The engine runs on the broker's first thread, whose share bounds what more cores can gain.
fn tls_fanout(subject: &mut Subject) -> Figures {
    let (broker, standard) = (subject.server.pids(0)?[0], subject.workload()?);
    let mut figure =
        subject.rate("TLS, 50 subscriptions", Workload { subscriptions: 50, ..standard })?;
    let share = probe::first_thread_cpu_time(broker)?.div_duration_f64(probe::cpu_time(broker)?);
    figure.details.push(("of that, the engine's thread", format!("{:.0}%", 100.0 * share)));
    Ok(vec![figure])
}

fn amqp10(subject: &mut Subject) -> Figures {
    let workload = Workload { protocol: Protocol::Amqp10, ..subject.workload()? };
    Ok(vec![subject.rate("AMQP 1.0", workload)?])
}

/// A home moves to its consumers' shard, so it takes consumers on every shard to keep some remote.
fn remote(subject: &mut Subject) -> Figures {
    let mut moved = subject.workload()?;
    moved.declare_on = moved.consume_from[..1].to_vec();
    moved.consume_from.rotate_left(1);
    let shared = Workload { consumers: 3, ..subject.workload()? };
    Ok(vec![
        subject.rate("3 shards, consumed on another than it was declared on", moved)?,
        subject.rate("3 shards, one queue with a consumer on each", shared)?,
    ])
}

fn churn(subject: &mut Subject) -> Figures {
    const CLIENTS: usize = 30;
    let endpoints = subject.server.endpoints()?;
    let label = format!("3 shards, {CLIENTS} clients: exclusive queues made, used and deleted");
    let run = || {
        block_on(async {
            let logins = endpoints.iter().cycle().take(CLIENTS).map(|to| Connection::open(to, 0));
            let clients = try_join_all(logins).await?.into_iter();
            let started = Instant::now();
            let clients =
                clients.map(|client| use_queues_until(client, started + subject.period()));
            let queues: u32 = try_join_all(clients).await?.into_iter().sum();
            let rate = f64::from(queues) / started.elapsed().as_secs_f64();
            Ok(Figure::new(&label, rate, Unit::PerSecond))
        })
    };
    Ok(vec![subject.median(run)?])
}

/// Each queue gets one message through a binding of its own. Returns how many there were.
async fn use_queues_until(mut connection: Connection, end: Instant) -> anyhow::Result<u32> {
    let mut queues = 0;
    while Instant::now() < end {
        let name = format!("churn-{:016x}", fastrand::u64(..));
        connection.declare(&name, QueueKind::Exclusive, &[]).await?;
        connection.bind(&name, "amq.topic", &name).await?;
        connection.consume(&name, 1, &[]).await?;
        connection.publish(&Envelope::new("amq.topic", &name, name.len()), name.as_bytes());
        let event = connection.event().await?;
        ensure!(matches!(&event, Event::Delivery(d) if d.body == name.as_bytes()), "got {event:?}");
        connection.ack(1 + u64::from(queues), false);
        connection.cancel();
        connection.delete(&name).await?;
        queues += 1;
    }
    connection.close().await?;
    Ok(queues)
}

fn cold(subject: &mut Subject) -> Figures {
    let count = subject.scaled(2_000_000);
    let live = Workload { subscriptions: 3, rate: Some(2000.0), ..subject.workload()? };
    let undisturbed = subject.latency("3 live subscriptions, 2,000 a second: p99", &live)?;

    let mut backlog =
        Load::start(Workload { held: 1, messages: Some(count), ..subject.workload()? })?;
    backlog.wait_until(|now| now.confirmed == count)?;
    drop_page_cache(&subject.server.cluster()?.shard_dir(0))?;

    let (live, started) = (Load::start(live)?, Instant::now());
    backlog.release();
    backlog.wait_until(|now| now.deliveries() >= count)?;
    let rate = count as f64 / started.elapsed().as_secs_f64();
    let label = format!("the same while a fourth drains {} from disk: p99", grouped(count));
    let disturbed = p99(&label, &finish(live)?);
    finish(backlog)?;
    Ok(vec![undisturbed, disturbed, Figure::new("that fourth", rate, Unit::PerSecond)])
}
