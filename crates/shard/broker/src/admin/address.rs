//! The routes that involve every shard.

use std::collections::BTreeMap;

use jiff::Timestamp;
use topicmesh_admin::{
    AddressStatus, CloseConnection, Compact, Compacted, Connection, GetStatus, ListConnections,
    ListVhosts, Page, Shard, ShardReport, VhostRights, View, VirtualHost,
};
use topicmesh_engine::ViewInfo;
use topicmesh_session::Action;

use super::{
    Call, Fault, Outcome,
    call::{bad_cursor, page_size},
    problems,
    shards::{self, Question},
};
use crate::{Broker, host::scan_all_queues};

pub async fn list_vhosts(call: Call, _: ListVhosts) -> Outcome<ListVhosts> {
    Ok(call.everywhere().await?.iter().map(|call| call.vhost.name.to_string()).collect())
}

pub async fn status(call: Call, _: GetStatus) -> Outcome<GetStatus> {
    let broker = call.broker();
    let config = &broker.limits.engine;
    let reports = shards::ask_all::<ShardReport>(broker, Question::Report).await?;
    let shard = |(ordinal, report): (_, Result<_, _>)| Shard { ordinal, report: report.ok() };
    let empty = |call: Call| {
        (
            call.vhost.name.clone(),
            VirtualHost {
                name: call.vhost.name.to_string(),
                subscriptions: 0,
                backlog: 0,
                dead_letters: 0,
                rights: VhostRights {
                    queues: call.account.user.may_admin_any(&call.vhost.name),
                    last_values: call.allows(Action::AdministerLastValues),
                    publish: call.account.user.may_publish_to_any(&call.vhost.name),
                    publish_to_queues: call
                        .allows(Action::Publish { exchange: "", routing_key: "#" }),
                },
            },
        )
    };
    let mut vhosts: BTreeMap<_, _> = call.everywhere().await?.into_iter().map(empty).collect();
    let administers_address = call.allows(Action::AdministerAddress);
    let (mut subscriptions, mut backlog, mut delayed, mut dead_letters) = (0, 0, 0, 0);
    scan_all_queues(&broker.host, |queue| {
        if !(administers_address
            || call.account.user.may_admin(&queue.vhost.name, &queue.declaration.name))
        {
            return;
        }
        subscriptions += 1;
        dead_letters += queue.dead_letters;
        backlog += queue.backlog;
        delayed += queue.delayed;
        if let Some(vhost) = vhosts.get_mut(&queue.vhost.name) {
            vhost.subscriptions += 1;
            vhost.backlog += queue.backlog;
            vhost.dead_letters += queue.dead_letters;
        }
    })
    .await?;
    let own = call.read(|shard| Ok(shard.status())).await?;
    let copies = copies_in_force(own.view.as_ref(), broker);
    let view = own.view.map(|ViewInfo { name, epoch, members, leader, .. }| View {
        name,
        epoch,
        members,
        leader,
    });
    let problems = problems::of_address(&reports, view.as_ref(), copies, config.copies);
    Ok(AddressStatus {
        name: broker.identity.name.clone(),
        namespace: broker.identity.namespace.clone(),
        served_by: broker.identity.ordinal,
        time: Timestamp::now(),
        copies,
        view,
        user: call.user().to_owned(),
        administers_address,
        subscriptions,
        backlog,
        dead_letters,
        last_values: config
            .last_value
            .filter(|_| {
                call.allows(Action::AdministerLastValues)
                    || vhosts.values().any(|it| it.rights.last_values)
            })
            .map(|_| own.last_values),
        delayed,
        retained_bytes: own.retained_bytes,
        virtual_hosts: vhosts.into_values().collect(),
        shards: reports.into_iter().map(shard).collect(),
        problems,
    })
}

/// How many shards store a message before its confirm: a majority of the view, or more.
pub fn copies_in_force(view: Option<&ViewInfo>, broker: &Broker) -> u32 {
    view.map_or(broker.limits.engine.copies, |view| {
        view.copies.max(view.members.len() as u32 / 2 + 1)
    })
}

/// Leaves out the shards that do not answer, which the status names.
pub async fn list_connections(call: Call, request: ListConnections) -> Outcome<ListConnections> {
    call.require_address_admin()?;
    let after =
        request.after.as_deref().map(|id| parse_id(id).ok_or_else(bad_cursor)).transpose()?;
    connections_after(&call, after.unwrap_or_default(), page_size(request.limit)).await
}

/// For a caller that has seen to the user's rights.
pub async fn connections_after(
    call: &Call,
    (first, number): (u32, u64),
    size: usize,
) -> Result<Page<Connection>, Fault> {
    let mut items = Vec::<Connection>::new();
    for ordinal in shards::ordinals(call.broker()).await?.split_off(&first) {
        let after = if ordinal == first { number } else { 0 };
        let question = Question::Connections { after, limit: size - items.len() };
        items.extend(
            shards::ask::<Vec<_>>(call.broker(), ordinal, question).await.unwrap_or_default(),
        );
        if items.len() >= size {
            return Ok(Page { next: items.last().map(|last| last.id.clone()), items });
        }
    }
    Ok(Page { items, next: None })
}

pub async fn close_connection(call: Call, request: CloseConnection) -> Outcome<CloseConnection> {
    match call.require_address_admin() {
        Ok(()) => close(&call, &request.id).await,
        // Such a user is not told which connections there are.
        Err(refusal) => close_if(&call, &request.id, true)
            .await
            .map_err(|it| if it.status == 404 { refusal } else { it }),
    }
}

/// For a caller that has seen to the user's rights.
pub async fn close(call: &Call, id: &str) -> Outcome<CloseConnection> {
    close_if(call, id, false).await
}

async fn close_if(call: &Call, id: &str, if_consuming: bool) -> Outcome<CloseConnection> {
    let (ordinal, number) = parse_id(id).ok_or_else(|| {
        Fault::invalid(format!("'{id}' is not a connection id; ids look like 1.42"))
    })?;
    let question = Question::CloseConnection { number, user: call.user().to_owned(), if_consuming };
    let is_shard = shards::ordinals(call.broker()).await?.contains(&ordinal);
    match if is_shard { shards::ask(call.broker(), ordinal, question).await? } else { 0 } {
        0 => Err(Fault::not_found(format!("there is no connection {id}; it may have closed"))),
        count => Ok(call.changed("close connection", id, count)),
    }
}

pub async fn compact(call: Call, _: Compact) -> Outcome<Compact> {
    call.require_address_admin()?;
    let answers = shards::ask_all(call.broker(), Question::Compact).await?;
    let outcome = |(shard, answer): (u32, Result<u64, Fault>)| match answer {
        Ok(freed_bytes) => Compacted { shard, freed_bytes, error: None },
        Err(fault) => Compacted { shard, freed_bytes: 0, error: Some(fault.text) },
    };
    Ok(answers.into_iter().map(outcome).collect())
}

pub fn parse_id(id: &str) -> Option<(u32, u64)> {
    let (ordinal, number) = id.split_once('.')?;
    Some((ordinal.parse().ok()?, number.parse().ok()?))
}
