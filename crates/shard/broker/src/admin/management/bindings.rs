//! Bindings. Each queue's place in the default exchange is listed as one.

use axum::{
    http::{StatusCode, header::LOCATION},
    response::IntoResponse,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};
use topicmesh_admin::rabbitmq;
use topicmesh_engine::{Binding, Destination, Request, Shard, Table, Vhost, VhostId};

use super::{Answer, Call, Fault, Input, done, exchanges, figures, listing::Listing, ok, queues};
use crate::admin::message::{arguments, table_from_json};

const PER_TURN: usize = 64;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'*');

#[derive(Deserialize)]
struct Terms {
    #[serde(default)]
    routing_key: String,
    #[serde(default, deserialize_with = "rabbitmq::arguments")]
    arguments: rabbitmq::Arguments,
}

/// Those that lead to what the user may know of.
pub async fn read(call: &Call, source: Option<&str>) -> Result<Vec<Binding>, Fault> {
    let queues = figures::queues(call, |_| true)
        .await?
        .into_iter()
        .map(|it| Destination::Queue(it.info.declaration.name));
    let destinations: Vec<_> = queues
        .chain(exchanges::names(call).await?.into_iter().map(Destination::Exchange))
        .collect();
    let (vhost, mut found) = (call.vhost.id, Vec::new());
    for some in destinations.chunks(PER_TURN).map(<[_]>::to_vec) {
        let bindings = call
            .read(move |shard| {
                Ok(some.iter().flat_map(|to| leading_to(shard, vhost, to)).collect::<Vec<_>>())
            })
            .await?;
        found.extend(
            bindings.into_iter().filter(|it| source.is_none_or(|source| it.source == source)),
        );
    }
    found.sort_by(|a, b| a.source.cmp(&b.source));
    Ok(found)
}

fn leading_to(shard: &Shard, vhost: VhostId, to: &Destination) -> Vec<Binding> {
    let own = match to {
        Destination::Queue(name) => Some(Binding {
            source: String::new(),
            destination: to.clone(),
            key: name.clone(),
            arguments: Table::new(),
        }),
        Destination::Exchange(_) => None,
    };
    own.into_iter().chain(shard.bindings_into(vhost, to)).collect()
}

pub async fn list(vhosts: &[Call], source: Option<&str>, mut listing: Listing) -> Answer {
    let mut bindings = Vec::new();
    for call in vhosts {
        let wanted = read(call, source).await?.into_iter().filter(|it| listing.wants(&it.source));
        bindings.extend(wanted.map(|it| (call.vhost.clone(), it)));
    }
    listing.respond(bindings, |(vhost, binding)| describe(vhost, binding)).await
}

pub async fn into(call: &Call, to: Destination, source: Option<&str>) -> Answer {
    ok(between(call, source, to).await?.iter().map(|it| describe(&call.vhost, it)).collect())
}

async fn between(
    call: &Call,
    source: Option<&str>,
    to: Destination,
) -> Result<Vec<Binding>, Fault> {
    match &to {
        Destination::Queue(name) => queues::find(call, name).await.map(drop)?,
        Destination::Exchange(name) => exchanges::find(call, name).await.map(drop)?,
    }
    let vhost = call.vhost.id;
    let mut bindings = call.read(move |shard| Ok(leading_to(shard, vhost, &to))).await?;
    bindings.retain(|it| source.is_none_or(|source| it.source == source));
    Ok(bindings)
}

pub async fn bind(call: &Call, source: &str, destination: Destination, input: Input) -> Answer {
    let Terms { routing_key: key, arguments } = input.parse(0).await?;
    if key.len() > 255 {
        return Err(Fault::invalid("routing_key has at most 255 bytes"));
    }
    let binding =
        Binding { source: source.into(), destination, key, arguments: table_from_json(arguments) };
    let (name, key) = (ends(&binding).1, properties_key(&binding));
    let location = format!("{}/{}", utf8_percent_encode(name, ESCAPED), key.replace('%', "%25"));
    call.request(Request::Bind(binding)).await?;
    Ok((StatusCode::CREATED, [(LOCATION, location)]).into_response())
}

pub async fn show(call: &Call, source: &str, to: Destination, key: &str) -> Answer {
    ok(describe(&call.vhost, &find(call, source, to, key).await?))
}

pub async fn unbind(call: &Call, source: &str, to: Destination, key: &str) -> Answer {
    call.request(Request::Unbind(find(call, source, to, key).await?)).await?;
    done()
}

/// Tools differ in whether they escape a `properties_key` once more for the path.
async fn find(call: &Call, source: &str, to: Destination, key: &str) -> Result<Binding, Fault> {
    let mut bindings = between(call, Some(source), to).await?;
    let exact = bindings.iter().position(|it| properties_key(it) == key);
    let found = exact.or_else(|| {
        bindings
            .iter()
            .position(|it| percent_decode_str(&properties_key(it)).decode_utf8_lossy() == key)
    });
    Ok(bindings.swap_remove(found.ok_or_else(|| Fault::not_found("there is no such binding"))?))
}

/// Tells the bindings between the same two ends apart.
fn properties_key(binding: &Binding) -> String {
    let key = utf8_percent_encode(&binding.key, ESCAPED);
    match (binding.key.is_empty(), binding.arguments.is_empty()) {
        (true, true) => "~".into(),
        (false, true) => key.to_string(),
        (_, false) => {
            let hash = digest(&SHA256, json!(arguments(&binding.arguments)).to_string().as_bytes());
            format!("{key}~{}", BASE64_URL_SAFE_NO_PAD.encode(&hash.as_ref()[..9]))
        }
    }
}

fn ends(binding: &Binding) -> (&'static str, &str) {
    match &binding.destination {
        Destination::Queue(name) => ("queue", name),
        Destination::Exchange(name) => ("exchange", name),
    }
}

/// As it is in the definitions.
pub fn define(vhost: &Vhost, binding: &Binding) -> Value {
    let (kind, name) = ends(binding);
    json!({
        "source": binding.source,
        "vhost": *vhost.name,
        "destination": name,
        "destination_type": kind,
        "routing_key": binding.key,
        "arguments": arguments(&binding.arguments),
    })
}

fn describe(vhost: &Vhost, binding: &Binding) -> Value {
    let mut described = define(vhost, binding);
    described["properties_key"] = properties_key(binding).into();
    described
}
