//! Virtual hosts.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use topicmesh_engine::Request;
use topicmesh_session::Action;

use super::{
    Answer, Call, Fault, Input, done,
    figures::{self, Figures, Queue},
    listing::Query,
    made, ok,
};

/// A description and tags are not kept.
#[derive(Deserialize)]
struct Terms {
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<String>,
}

pub async fn list(call: &Call, query: Query) -> Answer {
    let (mut listing, mut calls) = (query.begin(call).await?, call.everywhere().await?);
    calls.retain(|call| listing.wants(&call.vhost.name));
    listing.cut_early(&mut calls)?;
    let mut queues = Vec::new();
    for call in &calls {
        queues.extend(figures::queues(call, |_| true).await?);
    }
    figures::gather(call, &mut queues).await;
    let (mut rest, mut vhosts) = (&queues[..], Vec::new());
    for call in &calls {
        let count = rest.iter().take_while(|queue| queue.info.vhost == call.vhost).count();
        vhosts.push(describe(call, rest.split_off(..count).unwrap_or_default()));
    }
    listing.respond(vhosts, Value::clone).await
}

pub async fn show(call: &Call) -> Answer {
    let mut queues = figures::queues(call, |_| true).await?;
    figures::gather(call, &mut queues).await;
    ok(describe(call, &queues))
}

pub async fn declare(call: &Call, name: &str, input: Input) -> Answer {
    let Terms { default_queue_type } = input.parse(0).await?;
    // All queues are replicated alike, so scripts that ask for quorum queues get what they are
    // after.
    if let Some(kind) = default_queue_type
        .filter(|it| !matches!(it.as_str(), "classic" | "quorum" | "undefined" | ""))
    {
        return Err(Fault::invalid(format!(
            "default_queue_type is '{kind}'; use classic or quorum"
        )));
    }
    let count = call.count(Request::DeclareVhost { name: name.into() }).await?;
    made(call.changed("declare vhost", name, count).count > 0)
}

pub async fn delete(call: &Call) -> Answer {
    let name = &call.vhost.name;
    call.changed(
        "delete vhost",
        name,
        call.count(Request::DeleteVhost { name: name.to_string() }).await?,
    );
    done()
}

/// Scripts grant everything in a virtual host that they have made. That succeeds if it is so
/// already.
pub async fn confirm_rights(call: &Call, vhost: &str, user: &str) -> Answer {
    call.enter(vhost).await?.require(Action::AdministerVhost)?;
    let roster = call.broker().accounts.roster();
    if roster
        .get(user)
        .is_some_and(|it| it.user.may_admin_all(vhost) && it.user.may_publish(vhost, "*"))
    {
        return done();
    }
    let text = format!(
        "rights are not kept here; give user '{user}' its rights in '{vhost}' in spec.users"
    );
    Err(Fault::new(StatusCode::METHOD_NOT_ALLOWED, text))
}

fn describe(call: &Call, queues: &[Queue]) -> Value {
    let figures: Figures = queues.iter().map(Queue::figures).sum();
    figures.add_counts(json!({
        "name": *call.vhost.name,
        "description": "",
        "tags": [],
        "metadata": {"description": "", "tags": []},
        "default_queue_type": "classic",
        "tracing": false,
        "message_stats": figures.flow.describe(),
    }))
}
