//! Queues.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use serde_json::{Value, json};
use topicmesh_admin::rabbitmq;
use topicmesh_engine::{QueueDeclaration, QueueInfo, Request, VhostId};
use topicmesh_session::Action;

use super::{
    Answer, Call, Fault, Input, check_name, clients, done,
    figures::{self, Queue},
    listing::{Listing, Query},
    made, node, ok,
};
use crate::admin::{
    call::fresh_names,
    message::{arguments, table_from_json},
};

/// The definition of each policy, by its virtual host and name.
type Definitions = BTreeMap<(VhostId, String), Value>;

pub async fn list(vhosts: &[Call], mut listing: Listing) -> Answer {
    let (mut queues, mut definitions) = (Vec::new(), Definitions::new());
    let Some(call) = vhosts.first().cloned() else {
        return listing.respond(Vec::new(), Value::clone).await;
    };
    for call in vhosts {
        queues.extend(figures::queues(call, |name| listing.wants(name)).await?);
        definitions.extend(policy_definitions(call).await?);
    }
    listing.cut_early(&mut queues)?;
    figures::gather(&call, &mut queues).await;
    listing.respond(queues, move |queue| describe(&call, queue, &definitions)).await
}

pub async fn show(call: &Call, name: &str, query: &Query) -> Answer {
    let mut queue = [Queue { info: find(call, name).await?, live: None }];
    figures::gather(call, &mut queue).await;
    let mut described = describe(call, &queue[0], &policy_definitions(call).await?);
    let takers = figures::takers(call, &queue).await?;
    described["consumer_details"] =
        takers.iter().map(|it| clients::describe_taker(call, it)).collect();
    ok(query.project(described))
}

/// Checks that the user may use the queue, and that it exists.
pub async fn find(call: &Call, name: &str) -> Result<QueueInfo, Fault> {
    call.require(Action::UseQueue { queue: name })?;
    let (vhost, name) = (call.vhost.clone(), name.to_owned());
    call.read(move |shard| {
        shard.brief(vhost.id, &name).ok_or_else(|| Fault::no_queue(&vhost, &name))
    })
    .await
}

pub async fn declare(call: &Call, name: &str, input: Input) -> Answer {
    let queue = declaration(rabbitmq::Queue { name: name.into(), ..input.declaration().await? })?;
    let is_new = find(call, name).await.is_err();
    call.request(Request::DeclareQueue(queue)).await?;
    made(is_new)
}

pub fn declaration(queue: rabbitmq::Queue) -> Result<QueueDeclaration, Fault> {
    let rabbitmq::Queue { name, durable, auto_delete, arguments, .. } = queue;
    check_name("a queue", &name)?;
    if name.starts_with("amq.") {
        let text = format!("queue name '{name}' contains reserved prefix 'amq.*'");
        return Err(Fault::new(StatusCode::FORBIDDEN, text));
    }
    Ok(QueueDeclaration {
        name,
        durable,
        exclusive: false,
        auto_delete,
        arguments: table_from_json(arguments),
    })
}

pub async fn delete(call: &Call, name: &str, query: &Query) -> Answer {
    find(call, name).await?;
    let request =
        call.acting_user(fresh_names()).deletion(name.into(), query.if_unused, query.if_empty);
    call.changed("delete queue", name, call.count(request).await?);
    done()
}

pub async fn purge(call: &Call, name: &str) -> Answer {
    call.changed("purge queue", name, call.count(Request::PurgeQueue { name: name.into() }).await?);
    done()
}

async fn policy_definitions(call: &Call) -> Result<Definitions, Fault> {
    let vhost = call.vhost.id;
    let policies = call.read(move |shard| Ok(shard.policies(vhost))).await?;
    Ok(policies
        .into_iter()
        .map(|it| ((vhost, it.policy.name), json!(arguments(&it.policy.definition))))
        .collect())
}

/// As it is in the definitions.
pub fn define(QueueInfo { vhost, declaration, .. }: &QueueInfo) -> Value {
    let arguments = arguments(&declaration.arguments);
    json!({
        "name": declaration.name,
        "vhost": *vhost.name,
        "durable": declaration.durable,
        "auto_delete": declaration.auto_delete,
        "type": arguments.get("x-queue-type").unwrap_or(&json!("classic")),
        "arguments": arguments,
    })
}

fn describe(call: &Call, queue: &Queue, definitions: &Definitions) -> Value {
    let (info, figures) = (&queue.info, queue.figures());
    let definition =
        info.policy.as_ref().and_then(|name| definitions.get(&(info.vhost.id, name.clone())));
    let mut described = figures.add_counts(define(info));
    described["exclusive"] = info.declaration.exclusive.into();
    described["node"] = node(call, info.home).into();
    described["state"] = if queue.live.is_some() { "running" } else { "down" }.into();
    described["policy"] = info.policy.clone().into();
    described["effective_policy_definition"] = definition.cloned().unwrap_or(json!({}));
    described["consumers"] = figures.consumers.into();
    described["dead_letters"] = info.dead_letters.into();
    described["message_stats"] = figures.flow.describe();
    described
}
