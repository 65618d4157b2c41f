//! The address as a whole, as far as the user may know of it.

use std::net::SocketAddr;

use serde_json::{Value, json};
use topicmesh_admin::ShardReport;
use topicmesh_session::Action;

use super::{
    Answer, Call, VERSION, clients, exchanges,
    figures::{self, Figures, Load, Queue},
    listing::Query,
    node, ok,
};
use crate::admin::shards::{self, Question};

const CHURN: [&str; 7] = [
    "channel_closed",
    "channel_created",
    "connection_closed",
    "connection_created",
    "queue_created",
    "queue_declared",
    "queue_deleted",
];

pub async fn show(call: &Call) -> Answer {
    let _listing = Query::default().begin(call).await?;
    let (broker, mut queues, mut exchange_count) = (call.broker(), Vec::new(), 0);
    for call in call.everywhere().await? {
        queues.extend(figures::queues(&call, |_| true).await?);
        exchange_count += exchanges::names(&call).await?.len();
    }
    let (_, load) = tokio::join!(figures::gather(call, &mut queues), load(call));
    let (totals, (connections, channels, flow)): (Figures, _) =
        (queues.iter().map(Queue::figures).sum(), load?);
    let own = node(call, broker.identity.ordinal);
    let listener = |&(protocol, at): &(&str, SocketAddr)| json!({"node": own, "protocol": protocol, "ip_address": at.ip(), "port": at.port()});
    let kinds = ["direct", "fanout", "headers", "topic", "x-consistent-hash", "x-delayed-message"];
    ok(json!({
        "product_name": "topicmesh",
        "product_version": env!("CARGO_PKG_VERSION"),
        "rabbitmq_version": VERSION,
        "management_version": VERSION,
        "erlang_version": "",
        "erlang_full_version": "",
        "cluster_name": broker.identity.name,
        "node": own,
        "rates_mode": "basic",
        "statistics_db_event_queue": 0,
        "exchange_types": kinds.map(|name| json!({"name": name, "enabled": true})),
        "listeners": broker.ports.iter().map(listener).collect::<Value>(),
        "object_totals": {
            "connections": connections,
            "channels": channels,
            "exchanges": exchange_count,
            "queues": queues.len(),
            "consumers": totals.consumers,
        },
        // Some clients cannot read an overview without these two, which are not measured.
        "queue_totals": totals.add_counts(json!({"messages_details": {"rate": 0.0}})),
        "churn_rates": CHURN.into_iter().map(|name| (name, 0)).collect::<Value>(),
        "message_stats": flow.unwrap_or(totals.flow).describe(),
    }))
}

/// Connections, channels, and for the address's administrator what all of them do.
async fn load(call: &Call) -> Result<(usize, usize, Option<figures::Flow>), super::Fault> {
    if !call.allows(Action::AdministerAddress) {
        let own = clients::read(call).await?;
        return Ok((own.len(), own.iter().map(|it| it.channels as usize).sum(), None));
    }
    let answers = shards::ask_all::<Load>(call.broker(), Question::Load).await?;
    let loads = || answers.iter().filter_map(|(_, load)| load.as_ref().ok());
    Ok((
        loads().map(|it| it.connections).sum(),
        loads().map(|it| it.channels).sum(),
        Some(loads().map(|it| it.flow).sum()),
    ))
}

pub fn whoami(call: &Call) -> Value {
    let tag = if call.allows(Action::AdministerAddress) { "administrator" } else { "management" };
    json!({"name": call.user(), "tags": [tag]})
}

pub async fn nodes(call: &Call) -> Answer {
    let describe = |(ordinal, report): (u32, Result<ShardReport, _>)| {
        let report = report.ok();
        json!({
            "name": node(call, ordinal),
            "type": "disc",
            "running": report.as_ref().is_some_and(|it| it.phase == "serving"),
            "being_drained": report.as_ref().is_some_and(|it| it.phase == "draining"),
            "disk_free": report.map(|it| it.disk_limit_bytes.saturating_sub(it.disk_used_bytes)),
        })
    };
    ok(shards::ask_all(call.broker(), Question::Report).await?.into_iter().map(describe).collect())
}
