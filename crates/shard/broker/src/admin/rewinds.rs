//! Giving a queue retained messages again.

use jiff::Timestamp;
use topicmesh_admin::{Forecast, ForecastRewind, RewindSubscription, Rewound};
use topicmesh_engine::{ReplayFrom, Reply, Request, Rewind, Value};
use topicmesh_session::Action;

use super::{Call, Fault, Outcome, message::timestamp, subscriptions::find};

pub async fn forecast(call: Call, request: ForecastRewind) -> Outcome<ForecastRewind> {
    let (rewind, to) = plan(&call, request.queue, request.to).await?;
    match call.request(Request::ForecastRewind(rewind)).await? {
        Reply::Forecast { messages, is_exact } => {
            Ok(Forecast { count: messages, exact: is_exact, to })
        }
        other => unreachable!("expected a forecast, got {other:?}"),
    }
}

pub async fn rewind(call: Call, request: RewindSubscription) -> Outcome<RewindSubscription> {
    let (rewind, to) = plan(&call, request.queue.clone(), request.to).await?;
    call.request(Request::Rewind(rewind)).await?;
    call.changed(&format!("rewind queue to {to}"), &request.queue, 1);
    Ok(Rewound { to })
}

/// The error names the field that the text came from.
pub fn read_time(field: &str, text: String) -> Result<ReplayFrom, Fault> {
    ReplayFrom::read(&Value::Text(text))
        .map_err(|why| Fault::invalid(format!("invalid `{field}`: {why}")))
}

/// A rewind reads the past of each binding, so it needs the right to make that binding.
async fn plan(call: &Call, queue: String, to: String) -> Result<(Rewind, Timestamp), Fault> {
    call.require_admin(&queue)?;
    let since_ms = read_time("to", to)?.since_ms(Timestamp::now().as_millisecond() as u64);
    call.request(Request::CatchUp).await?;
    let (vhost, name) = (call.vhost.clone(), queue.clone());
    let bindings = call
        .read(move |shard| find(shard, &vhost, &name).map(|_| shard.bindings(vhost.id, &name)))
        .await?;
    bindings
        .iter()
        .try_for_each(|it| call.require(Action::Bind { exchange: &it.source, key: &it.key }))?;
    Ok((Rewind { queue, to: ReplayFrom::TimeMs(since_ms), bindings }, timestamp(since_ms)))
}
