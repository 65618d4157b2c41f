//! Makes and removes a workload's queues.

use std::time::Duration;

use futures::future::try_join_all;

use super::{QueueType, Workload, run::Run};
use crate::{
    Endpoint,
    client::{Argument, Connection, Error, QueueKind},
};

/// Declaring a queue waits for a disk, so many go at once.
const CONNECTIONS_PER_ENDPOINT: usize = 8;
const REPLICA_RETRY: Duration = Duration::from_millis(100);

pub(super) async fn declare_all(run: &Run) -> anyhow::Result<()> {
    for_each_queue(run, async |connection, subscription| {
        declare(connection, &run.workload, subscription).await
    })
    .await?;
    if run.workload.queue_type == QueueType::Stream && run.workload.subscriptions > 0 {
        let endpoints = run.workload.consume_from.iter();
        try_join_all(endpoints.map(|endpoint| stream_is_readable(&run.workload, endpoint))).await?;
    }
    Ok(())
}

/// RabbitMQ starts a stream's replicas after it has answered, and refuses consumers until then.
async fn stream_is_readable(workload: &Workload, endpoint: &Endpoint) -> Result<(), Error> {
    loop {
        let mut connection = Connection::open(endpoint, 0).await?;
        match connection.consume(&workload.queue(0), 1, &[]).await {
            Err(Error::Refused { code: 406, .. }) => tokio::time::sleep(REPLICA_RETRY).await,
            Err(error) => return Err(error),
            Ok(()) => return connection.close().await,
        }
    }
}

pub(super) async fn delete_all(run: &Run) -> anyhow::Result<()> {
    for_each_queue(run, async |connection, subscription| {
        connection.delete(&run.workload.queue(subscription)).await
    })
    .await
}

pub(super) async fn declare(
    connection: &mut Connection,
    workload: &Workload,
    subscription: usize,
) -> Result<(), Error> {
    let (kind, arguments): (_, &[_]) = match workload.queue_type {
        QueueType::Durable if workload.deduplicates => {
            (QueueKind::Durable, &[("x-message-deduplication", Argument::True)])
        }
        QueueType::Durable => (QueueKind::Durable, &[]),
        QueueType::Exclusive => (QueueKind::Exclusive, &[]),
        QueueType::Quorum => (QueueKind::Durable, &[("x-queue-type", Argument::Text("quorum"))]),
        QueueType::Stream => (QueueKind::Durable, &[("x-queue-type", Argument::Text("stream"))]),
    };
    let queue = workload.queue(subscription);
    connection.declare(&queue, kind, arguments).await?;
    connection.bind(&queue, &workload.exchange, &workload.name).await
}

async fn for_each_queue(
    run: &Run,
    action: impl AsyncFn(&mut Connection, usize) -> Result<(), Error>,
) -> anyhow::Result<()> {
    let workload = &run.workload;
    let queues = match workload.queue_type {
        QueueType::Exclusive => 0,
        QueueType::Stream => workload.subscriptions.min(1),
        QueueType::Durable | QueueType::Quorum => workload.subscriptions,
    };
    let endpoints =
        if workload.declare_on.is_empty() { &workload.consume_from } else { &workload.declare_on };
    let (lanes, action) = (endpoints.len() * CONNECTIONS_PER_ENDPOINT, &action);
    let lane = |first| {
        run.with_connection(endpoints, first, async move |mut connection: Connection| {
            for subscription in (first..queues).step_by(lanes) {
                action(&mut connection, subscription).await?;
                run.tally().progress.queues_changed += 1;
            }
            connection.close().await
        })
    };
    try_join_all((0..lanes.min(queues)).map(lane)).await.map(drop)
}
