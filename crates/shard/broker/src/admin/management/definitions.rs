//! Exporting and importing definitions. An import is checked whole before any of it is made.

mod plan;

use axum::{http::header::CONTENT_TYPE, response::IntoResponse};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use topicmesh_admin::rabbitmq::Definitions;
use topicmesh_engine::{Destination, Request};
use topicmesh_session::Action;

use self::plan::Step;
use super::{
    Answer, Call, Fault, Input, VERSION, bindings, done, exchanges, figures, listing::Query, ok,
    policies, queues,
};

const MAX_BYTES: usize = 16 << 20;
const CONCURRENT_STEPS: usize = 32;

/// Of the call's virtual host if it `is_one`, and otherwise of all that the user administers whole.
pub async fn export(call: &Call, is_one: bool) -> Answer {
    let _listing = Query::default().begin(call).await?;
    call.require(if is_one { Action::AdministerVhost } else { Action::AdministerAddress })?;
    let mut calls = if is_one { vec![call.clone()] } else { call.everywhere().await? };
    calls.retain(|call| call.allows(Action::AdministerVhost));
    // As text, since a tree of values would take ten times the memory.
    let mut sections =
        ["policies", "exchanges", "queues", "bindings"].map(|name| (name, String::new()));
    for call in &calls {
        read(call, |section, mut entry| {
            if is_one {
                entry.as_object_mut().expect("it is an object").remove("vhost");
            }
            let text = &mut sections[section].1;
            *text += if text.is_empty() { "" } else { "," };
            *text += &entry.to_string();
        })
        .await?;
    }
    let mut head = json!({
        "rabbit_version": VERSION,
        "rabbitmq_version": VERSION,
        "product_name": "topicmesh",
        "product_version": env!("CARGO_PKG_VERSION"),
        "parameters": [],
    });
    if !is_one {
        head["vhosts"] = calls.iter().map(|call| json!({"name": *call.vhost.name})).collect();
        ["users", "permissions", "topic_permissions", "global_parameters"]
            .into_iter()
            .for_each(|name| head[name] = json!([]));
    }
    let mut text = head.to_string();
    text.pop();
    sections
        .into_iter()
        .for_each(|(name, entries)| text.extend([",\"", name, "\":[", &entries, "]"]));
    Ok(([(CONTENT_TYPE, "application/json")], text + "}").into_response())
}

/// Gives each entry with the number of its section. What is always there, or is one connection's,
/// is left out.
async fn read(call: &Call, mut each: impl FnMut(usize, Value)) -> Result<(), Fault> {
    let vhost = &call.vhost;
    policies::read(call).await?.iter().for_each(|it| each(0, policies::define(vhost, &it.policy)));
    // The address's own exchange is not there on RabbitMQ, and its bindings need it.
    let mut names = exchanges::names(call).await?;
    names.retain(|name| !(name.is_empty() || name.starts_with("amq.")));
    exchanges::read(call, &names)
        .await?
        .iter()
        .for_each(|it| each(1, exchanges::define(vhost, &it.declaration)));
    let mut queues = figures::queues(call, |name| !name.starts_with("amq.")).await?;
    queues.retain(|it| !it.info.declaration.exclusive);
    queues.iter().for_each(|it| each(2, queues::define(&it.info)));
    for binding in bindings::read(call, None).await?.iter().filter(|it| !it.source.is_empty()) {
        let is_listed = match &binding.destination {
            Destination::Queue(name) => {
                queues.binary_search_by(|it| it.info.declaration.name.cmp(name)).is_ok()
            }
            Destination::Exchange(_) => true,
        };
        if is_listed {
            each(3, bindings::define(vhost, binding));
        }
    }
    Ok(())
}

/// Into the call's virtual host if it `is_one`, whatever the entries name.
pub async fn import(call: &Call, is_one: bool, input: Input) -> Answer {
    call.require(if is_one { Action::AdministerVhost } else { Action::AdministerAddress })?;
    let _listing = Query::default().begin(call).await?;
    let definitions = Definitions::parse(&input.text(MAX_BYTES).await?).map_err(Fault::invalid)?;
    let ignored = ignored(&definitions);
    let mut count = 0;
    for stage in plan::check(call, is_one, definitions).await? {
        count += stage.len() as u64;
        stream::iter(stage)
            .map(|step| make(call.clone(), step))
            .buffer_unordered(CONCURRENT_STEPS)
            .try_collect::<()>()
            .await?;
    }
    call.changed("import definitions", "", count);
    if ignored.is_empty() {
        return done();
    }
    let reason = "these are not kept through this API; `topicmesh import` carries users, and says \
                  what else to do";
    ok(json!({"ignored": ignored, "reason": reason}))
}

async fn make(call: Call, Step { place, vhost, request }: Step) -> Result<(), Fault> {
    let made = async {
        let call = if let Request::DeclareVhost { .. } = request {
            call
        } else {
            call.enter(&vhost).await?
        };
        call.request(request).await
    };
    made.await.map(drop).map_err(|fault| {
        Fault::new(
            fault.status,
            format!(
                "{place}: {}. Some entries have been made; it is safe to send all again",
                fault.text
            ),
        )
    })
}

/// The sections that have entries which are not imported.
fn ignored(definitions: &Definitions) -> Vec<&'static str> {
    let sections = [
        ("users", definitions.users.is_empty()),
        ("permissions", definitions.permissions.is_empty()),
        ("topic_permissions", definitions.topic_permissions.is_empty()),
        ("parameters", definitions.parameters.is_empty()),
        ("global_parameters", definitions.global_parameters.iter().all(|it| it.is_internal())),
    ];
    sections.into_iter().filter(|(_, is_empty)| !is_empty).map(|(name, _)| name).collect()
}
