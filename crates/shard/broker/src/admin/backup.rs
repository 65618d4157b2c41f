//! Streaming this shard's log out, and putting one in the place of an empty address.

use std::{io, time::Duration};

use axum::{
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::future::join_all;
use jiff::Timestamp;
use tokio::{runtime, sync::mpsc, task::spawn_blocking};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tokio_util::io::{StreamReader, SyncIoBridge};
use topicmesh_admin::{CheckRestore, Count};
use topicmesh_engine::Request;
use topicmesh_log::backup::{Backup, Label};
use topicmesh_session::Action;

use super::{
    Call, Fault, Outcome,
    shards::{self, Question},
};
use crate::{
    Broker,
    host::{Host, scan_all_queues},
    restore,
};

/// A client that stalls for longer would keep segments on the disk that the log has given up.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn download(call: Call, _: Body) -> Result<Response, Fault> {
    require_all_rights(&call).await?;
    let turn = call.state.backups.clone().try_acquire_owned().map_err(|_| busy())?;
    let broker = call.broker();
    let label = Label {
        address: broker.identity.name.clone(),
        time_ms: Timestamp::now().as_millisecond() as u64,
    };
    let caller = call.caller().await?;
    call.request(Request::CatchUp).await?;
    let saved = broker.host.ask(Host::save).await?;
    caller
        .wait(saved.ok_or_else(|| {
            Fault::unavailable("this shard is repairing its log; use another with --shard")
        })?)
        .await?;
    let dir = broker.data_dir.clone();
    let image = broker.host.ask(|host| host.disk.take_image(dir, label)).await?.await;
    let image = image.map_err(io::Error::other).flatten().map_err(failed)?;

    let (size_bytes, (chunks, body)) = (image.size_bytes(), mpsc::channel(4));
    let runtime = runtime::Handle::current();
    spawn_blocking(move || {
        let send = |chunk| {
            let sent = runtime.block_on(chunks.send_timeout(Bytes::from(chunk), PATIENCE));
            sent.map_err(|_| io::Error::other("the client has stopped reading"))
        };
        // The client finds the body shorter than it was told.
        image.stream(send).unwrap_or_else(|error| tracing::warn!(%error, "a backup has failed"));
        drop(turn);
    });
    tracing::info!(user = call.user(), size_bytes, "sending a backup");
    let body = Body::from_stream(ReceiverStream::new(body).map(io::Result::Ok));
    let kind = (header::CONTENT_TYPE, "application/octet-stream".to_owned());
    Ok(([kind, (header::CONTENT_LENGTH, size_bytes.to_string())], body).into_response())
}

/// Gives how many shards would start again.
pub async fn check(call: Call, CheckRestore { address }: CheckRestore) -> Outcome<CheckRestore> {
    require_all_rights(&call).await?;
    let broker = call.broker();
    if address != broker.identity.name {
        let text =
            format!("the backup is of the address {address:?}; restore it to one of that name");
        return Err(Fault::new(StatusCode::CONFLICT, text));
    }
    let (mut count, mut held) = (0, 0);
    for (_, answer) in shards::ask_all::<u64>(broker, Question::Held).await? {
        (count, held) = (count + 1, held.max(answer?));
    }
    if held > 0 {
        let text = format!(
            "the address holds {held} messages, which a restore would destroy; purge them, or \
             restore to a new address"
        );
        return Err(Fault::new(StatusCode::CONFLICT, text));
    }
    Ok(Count { count })
}

/// Answers as the shards stop. They come back halted, with this one as the only survivor.
pub async fn upload(call: Call, body: Body) -> Result<Response, Fault> {
    require_all_rights(&call).await?;
    let turn = call.state.backups.clone().try_acquire_owned().map_err(|_| busy())?;
    let chunks = body.into_data_stream().timeout(PATIENCE).map(|it| it?.map_err(io::Error::other));
    let input = SyncIoBridge::new(StreamReader::new(Box::pin(chunks)));
    // It goes on even if the client leaves, so that the shards are not left half told.
    let work = tokio::spawn(async move {
        let (broker, _turn) = (call.broker(), turn);
        let dir = broker.data_dir.clone();
        let staged = spawn_blocking(move || {
            let backup = Backup::open(input)?;
            let address = backup.label().address.clone();
            restore::stage(backup, &dir).map(|()| address)
        });
        let address = staged.await.map_err(io::Error::other).flatten().map_err(failed)?;
        let clear = async {
            let Count { count } = check(call.clone(), CheckRestore { address }).await?;
            empty_the_others(broker).await.map(|()| count)
        };
        let count = clear.await.inspect_err(|_| restore::discard(&broker.data_dir))?;
        give_way(broker, true).await?;
        Ok(axum::Json(call.changed("restore", &broker.identity.name, count)).into_response())
    });
    work.await.map_err(|error| failed(error.into()))?
}

/// Before the backup is put in place, so that it never meets a shard with the old log.
async fn empty_the_others(broker: &Broker) -> Result<(), Fault> {
    let others =
        shards::ordinals(broker).await?.into_iter().filter(|&it| it != broker.identity.ordinal);
    let answers =
        join_all(others.map(|it| shards::ask::<()>(broker, it, Question::StartEmpty))).await;
    answers.into_iter().collect::<Result<(), _>>().map_err(|fault| {
        Fault::unavailable(format!(
            "nothing was restored, since {}. Some shards start again, empty; run `topicmesh \
             recover` if that halts the address, and then restore again",
            fault.text
        ))
    })
}

/// The messages that this shard knows of, in queues, as dead letters and as last values.
pub async fn held(broker: &Broker) -> Result<u64, Fault> {
    let status = broker.host.ask(|host| host.shard.status()).await?;
    let mut held = status.dead_letters + status.last_values;
    scan_all_queues(&broker.host, |queue| held += queue.backlog + queue.delayed).await?;
    Ok(held)
}

pub async fn give_way(broker: &Broker, is_source: bool) -> Result<(), Fault> {
    restore::decide(&broker.data_dir, is_source).map_err(failed)?;
    broker.host.tell(Host::stop).await;
    Ok(())
}

/// A log has the messages of every queue.
async fn require_all_rights(call: &Call) -> Result<(), Fault> {
    call.require_address_admin()?;
    let vhosts = call.read(|shard| Ok(shard.vhosts().cloned().collect::<Vec<_>>())).await?;
    vhosts
        .into_iter()
        .try_for_each(|vhost| Call { vhost, ..call.clone() }.require(Action::AdministerVhost))
}

fn busy() -> Fault {
    Fault::new(
        StatusCode::CONFLICT,
        "this shard is busy with another backup or restore; wait for that",
    )
}

fn failed(error: io::Error) -> Fault {
    match error.kind() {
        io::ErrorKind::InvalidData => Fault::invalid(format!("cannot use the backup: {error}")),
        _ => Fault::unavailable(format!("cannot use the shard's volume: {error}")),
    }
}
