//! Health checks, each of which answers 200, or 503 with the reason.

use std::time::{Duration, SystemTime};

use axum::{Json, http::StatusCode, response::IntoResponse};
use serde_json::json;
use topicmesh_engine::Status;

use super::{Answer, Call, Fault, no_route, ok};
use crate::host::Host;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub async fn check(call: &Call, which: &[&str]) -> Answer {
    let broker = call.broker();
    let read =
        |host: &mut Host| (host.shard.status(), host.unreadiness(), host.connections.counts.open);
    let (status, unreadiness, connections) = broker.host.ask(read).await?;
    let unready = unreadiness.map(|why| format!("the shard {why}"));
    let is_full = connections >= broker.limits.max_connections;
    let full = is_full.then(|| "the shard has its limit of connections".to_owned());
    let listens = |is_it: &dyn Fn(&str, u16) -> bool| {
        (!broker.ports.iter().any(|&(name, at)| is_it(name, at.port())))
            .then(|| "there is no such listener".to_owned())
    };
    let problem = match which {
        // A full disk on any shard blocks the publishers of all.
        ["alarms" | "local-alarms"] => {
            status.blocked.map(|why| format!("publishers are blocked: {why}"))
        }
        ["virtual-hosts" | "is-in-service" | "metadata-store", ..] => unready,
        ["ready-to-serve-clients"] => unready.or(full),
        ["below-node-connection-limit"] => full,
        ["node-is-quorum-critical"] => criticality(&status, broker.identity.ordinal),
        ["port-listener", wanted] => listens(&|_, port| wanted.parse() == Ok(port)),
        ["protocol-listener", wanted] => listens(&|name, _| name == protocol(wanted)),
        ["certificate-expiration", count, unit] => expiry(call, count, unit)?,
        _ => return Err(no_route()),
    };
    match problem {
        None => ok(json!({"status": "ok"})),
        Some(reason) => Ok((
            StatusCode::SERVICE_UNAVAILABLE,
            Json(json!({"status": "failed", "reason": reason})),
        )
            .into_response()),
    }
}

fn protocol(name: &str) -> &str {
    match name {
        "amqp091" | "amqp0.9.1" | "amqp10" | "amqp1.0" => "amqp",
        "amqps" => "amqp/ssl",
        other => other,
    }
}

/// Why confirms would wait if this shard stopped. In good order it leaves the view, so only
/// `copies` counts.
fn criticality(status: &Status, own: u32) -> Option<String> {
    let view = status.view.as_ref().filter(|view| view.members.contains(&own))?;
    let others = status.peers.iter().filter(|peer| peer.in_sync).count();
    (others < view.copies.max(1) as usize).then(|| {
        format!("only {others} other shards are in sync, and a confirm needs {}", view.copies)
    })
}

fn expiry(call: &Call, count: &str, unit: &str) -> Result<Option<String>, Fault> {
    let days = [("days", 1), ("weeks", 7), ("months", 30), ("years", 365)]
        .into_iter()
        .find(|it| it.0 == unit);
    let within =
        count.parse::<u16>().ok().zip(days).map(|(count, (_, days))| DAY * u32::from(count) * days);
    let within =
        within.ok_or_else(|| Fault::invalid("give a number, and days, weeks, months or years"))?;
    let mut expiring = call
        .broker()
        .identity
        .certificates()
        .filter(|(_, tls)| tls.expires() < SystemTime::now() + within);
    Ok(expiring
        .next()
        .map(|(purpose, _)| format!("the '{purpose}' certificate expires within that time")))
}
