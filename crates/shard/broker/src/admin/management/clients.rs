//! Connections and consumers. The address's administrator sees every connection, and others their
//! own.

use std::net::SocketAddr;

use serde_json::{Value, json};
use topicmesh_admin::{Connection, MAX_PAGE};
use topicmesh_session::Action;

use super::{
    Answer, Call, Fault, done,
    figures::{self, Taker},
    listing::{Listing, Query},
    node, ok,
};
use crate::admin::address::{self, connections_after, parse_id};

const ARROW: &str = " -> ";

pub async fn read(call: &Call) -> Result<Vec<Connection>, Fault> {
    let (mut all, mut after) = (Vec::new(), Some((0, 0)));
    while let Some(from) = after {
        let page = connections_after(call, from, MAX_PAGE).await?;
        after = page.next.as_deref().and_then(parse_id);
        all.extend(page.items.into_iter().filter(|it| it.vhost.is_some() && may_see(call, it)));
    }
    Ok(all)
}

fn may_see(call: &Call, connection: &Connection) -> bool {
    connection.user.as_deref() == Some(call.user()) || call.allows(Action::AdministerAddress)
}

pub async fn connections(call: &Call, vhost: Option<&str>, query: Query) -> Answer {
    let (mut listing, mut all, call) = (query.begin(call).await?, read(call).await?, call.clone());
    all.retain(|it| {
        (vhost.is_none() || it.vhost.as_deref() == vhost)
            && listing.wants(&name(&it.remote, &it.id))
    });
    listing.respond(all, move |connection| describe(&call, connection)).await
}

pub async fn of_user(call: &Call, user: &str) -> Answer {
    ok(read_of(call, user).await?.iter().map(|it| describe(call, it)).collect())
}

pub async fn close_of_user(call: &Call, user: &str) -> Answer {
    for connection in read_of(call, user).await? {
        // It may have closed by itself.
        match address::close(call, &connection.id).await {
            Err(fault) if fault.status != 404 => return Err(fault),
            _ => {}
        }
    }
    done()
}

async fn read_of(call: &Call, user: &str) -> Result<Vec<Connection>, Fault> {
    Ok(read(call).await?.into_iter().filter(|it| it.user.as_deref() == Some(user)).collect())
}

pub async fn connection(call: &Call, name: &str) -> Answer {
    ok(describe(call, &find(call, name).await?))
}

pub async fn close(call: &Call, name: &str) -> Answer {
    address::close(call, &find(call, name).await?.id).await?;
    done()
}

/// As RabbitMQ's, it starts with where the connection comes from.
fn name(remote: &str, id: &str) -> String {
    format!("{remote}{ARROW}{id}")
}

async fn find(call: &Call, wanted: &str) -> Result<Connection, Fault> {
    let missing =
        || Fault::not_found(format!("there is no connection '{wanted}'; it may have closed"));
    let (shard, number) =
        wanted.split_once(ARROW).and_then(|(_, id)| parse_id(id)).ok_or_else(missing)?;
    let found = connections_after(call, (shard, number.saturating_sub(1)), 1).await?.items.pop();
    found.filter(|it| name(&it.remote, &it.id) == wanted && may_see(call, it)).ok_or_else(missing)
}

fn peer(remote: &str) -> (Option<String>, Option<u16>) {
    remote.parse().ok().map(|it: SocketAddr| (it.ip().to_string(), it.port())).unzip()
}

fn describe(call: &Call, connection: &Connection) -> Value {
    let (peer_host, peer_port) = peer(&connection.remote);
    let protocol = if connection.tls { "amqp/ssl" } else { "amqp" };
    let port =
        call.broker().ports.iter().find(|(name, _)| *name == protocol).map(|(_, at)| at.port());
    let mut properties = json!({"product": connection.product, "connection_name": connection.name});
    properties.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
    json!({
        "name": name(&connection.remote, &connection.id),
        "user_provided_name": connection.name,
        "client_properties": properties,
        "node": node(call, connection.shard),
        "vhost": connection.vhost,
        "user": connection.user,
        "protocol": connection.protocol,
        "type": "network",
        "state": connection.state,
        "ssl": connection.tls,
        "port": port,
        "peer_host": peer_host,
        "peer_port": peer_port,
        "connected_at": connection.opened.as_millisecond(),
        "timeout": connection.heartbeat_seconds,
        "channels": connection.channels,
    })
}

pub async fn consumers(vhosts: &[Call], mut listing: Listing) -> Answer {
    let mut all = Vec::new();
    for call in vhosts {
        let mut queues = figures::queues(call, |_| true).await?;
        figures::gather(call, &mut queues).await;
        let wanted =
            figures::takers(call, &queues).await?.into_iter().filter(|it| listing.wants(&it.queue));
        all.extend(wanted.map(|taker| (call.clone(), taker)));
    }
    listing.respond(all, |(call, taker)| describe_taker(call, taker)).await
}

pub fn describe_taker(call: &Call, taker: &Taker) -> Value {
    let (consumer, remote) =
        (&taker.consumer, taker.consumer.remote.as_deref().unwrap_or_default());
    let (connection, (peer_host, peer_port)) =
        (name(remote, consumer.connection.as_deref().unwrap_or_default()), peer(remote));
    let timeout_ms = taker.timeout_ms.or(call.broker().limits.engine.consumer_timeout_ms);
    json!({
        "consumer_tag": taker.tag,
        "queue": {"name": taker.queue, "vhost": *call.vhost.name},
        "active": true,
        "consumer_timeout": timeout_ms.unwrap_or(0),
        "ack_required": !taker.no_ack,
        "exclusive": taker.exclusive,
        "prefetch_count": consumer.prefetch,
        "arguments": {},
        "channel_details": {
            "name": format!("{connection} ({})", taker.channel),
            "number": taker.channel,
            "connection_name": connection,
            "node": node(call, consumer.shard),
            "user": taker.user,
            "peer_host": peer_host,
            "peer_port": peer_port,
        },
    })
}
