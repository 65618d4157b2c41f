//! Exchanges.

use serde_json::{Value, json};
use topicmesh_admin::rabbitmq;
use topicmesh_engine::{ExchangeDeclaration, ExchangeInfo, Request, Vhost};
use topicmesh_session::Action;

use super::{
    Answer, Call, Fault, Input, check_name, done,
    listing::{Listing, Query},
    made, ok,
};
use crate::admin::message::{arguments, table_from_json};

const PER_TURN: usize = 256;

/// A path cannot be empty there.
pub fn meant(name: &str) -> &str {
    if name == "amq.default" { "" } else { name }
}

/// The names of those that the user may publish or bind to, in order.
pub async fn names(call: &Call) -> Result<Vec<String>, Fault> {
    let vhost = call.vhost.id;
    let mut names: Vec<_> =
        call.read(move |shard| Ok(shard.exchange_names(vhost).map(String::from).collect())).await?;
    names.retain(|exchange| call.allows(Action::DeclareExchange { exchange }));
    names.sort();
    Ok(names)
}

pub async fn read(call: &Call, names: &[String]) -> Result<Vec<ExchangeInfo>, Fault> {
    let (vhost, mut found) = (call.vhost.id, Vec::new());
    for some in names.chunks(PER_TURN).map(<[_]>::to_vec) {
        found.extend(
            call.read(move |shard| {
                Ok(some.iter().filter_map(|it| shard.exchange(vhost, it)).collect::<Vec<_>>())
            })
            .await?,
        );
    }
    Ok(found)
}

pub async fn list(vhosts: &[Call], mut listing: Listing) -> Answer {
    let mut exchanges = Vec::new();
    for call in vhosts {
        let mut names = names(call).await?;
        names.retain(|name| listing.wants(name));
        exchanges.extend(read(call, &names).await?.into_iter().map(|it| (call.vhost.clone(), it)));
    }
    listing.respond(exchanges, |(vhost, exchange)| describe(vhost, exchange)).await
}

pub async fn show(call: &Call, name: &str) -> Answer {
    ok(describe(&call.vhost, &find(call, name).await?))
}

/// Checks that the user may know of the exchange, and that it exists.
pub async fn find(call: &Call, name: &str) -> Result<ExchangeInfo, Fault> {
    call.require(Action::DeclareExchange { exchange: name })?;
    let found = read(call, &[name.into()]).await?.pop();
    found.ok_or_else(|| Fault::not_found(format!("no exchange '{name}' in {}", call.vhost)))
}

pub async fn declare(call: &Call, name: &str, input: Input) -> Answer {
    check_name("an exchange", name)?;
    let exchange =
        declaration(rabbitmq::Exchange { name: name.into(), ..input.declaration().await? });
    let is_new = find(call, name).await.is_err();
    call.request(Request::DeclareExchange(exchange)).await?;
    made(is_new)
}

pub fn declaration(exchange: rabbitmq::Exchange) -> ExchangeDeclaration {
    let rabbitmq::Exchange { name, kind, durable, auto_delete, internal, arguments, .. } = exchange;
    ExchangeDeclaration {
        name,
        kind,
        durable,
        auto_delete,
        internal,
        arguments: table_from_json(arguments),
    }
}

pub async fn delete(call: &Call, name: &str, query: &Query) -> Answer {
    find(call, name).await?;
    call.request(Request::DeleteExchange { name: name.into(), if_unused: query.if_unused }).await?;
    call.changed("delete exchange", name, 1);
    done()
}

/// As it is in the definitions.
pub fn define(vhost: &Vhost, exchange: &ExchangeDeclaration) -> Value {
    json!({
        "name": exchange.name,
        "vhost": *vhost.name,
        "type": exchange.kind,
        "durable": exchange.durable,
        "auto_delete": exchange.auto_delete,
        "internal": exchange.internal,
        "arguments": arguments(&exchange.arguments),
    })
}

fn describe(vhost: &Vhost, exchange: &ExchangeInfo) -> Value {
    let mut described = define(vhost, &exchange.declaration);
    if let Some(policy) = &exchange.policy {
        described["policy"] = policy.as_str().into();
    }
    described
}
