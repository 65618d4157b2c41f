//! RabbitMQ's management API, as far as tools rely on it, over the same requests as the admin
//! routes.

mod bindings;
mod clients;
mod definitions;
mod exchanges;
pub mod figures;
mod health;
mod listing;
mod messages;
mod overview;
mod policies;
mod queues;
mod vhosts;

use std::sync::Arc;

use axum::{
    Json,
    body::Body,
    extract::{self, Request},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use topicmesh_admin::rabbitmq;
use topicmesh_engine::Destination;

use self::listing::Query;
use super::{Call, Fault, MAX_BODY_BYTES, State, login::Proof, request};

/// The release whose API this is. Tools choose their requests by it.
const VERSION: &str = "4.2.0";

type Answer = Result<Response, Fault>;

/// A request's body, which has not been read yet.
struct Input(Body);

pub async fn serve(
    extract::State(state): extract::State<Arc<State>>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let answer = async {
        let call = Call::new(state, &head.headers).await?;
        if matches!(call.proof, Proof::Ticket { .. }) {
            return Err(Fault::unauthorized("a ticket is only good for logging in"));
        }
        let (path, query) = (segments(head.uri.path())?, Query::parse(head.uri.query())?);
        let path: Vec<_> = path.iter().map(String::as_str).collect();
        let method = if head.method == "HEAD" { "GET" } else { head.method.as_str() };
        route(&call, method, &path, query, Input(body)).await
    };
    answer.await.unwrap_or_else(|fault| refuse(&fault, &head.headers))
}

/// What follows `/api`. Flower ends its path with the unescaped name of `/`.
fn segments(path: &str) -> Result<Vec<String>, Fault> {
    let decode = |segment| {
        let name = percent_decode_str(segment).decode_utf8().ok().map(String::from);
        name.ok_or_else(|| Fault::invalid("the path is not percent-encoded UTF-8"))
    };
    path.trim_end_matches('/').split('/').skip(2).map(decode).collect()
}

async fn route(call: &Call, method: &str, path: &[&str], query: Query, input: Input) -> Answer {
    match (method, path) {
        ("GET", ["overview"]) => overview::show(call).await,
        ("GET", ["whoami"]) => ok(overview::whoami(call)),
        ("GET", ["cluster-name"]) => ok(json!({"name": call.broker().identity.name})),
        ("GET", ["nodes"]) => overview::nodes(call).await,
        ("GET", ["health", "checks", check @ ..]) => health::check(call, check).await,
        ("GET", ["healthchecks", "node"]) => health::check(call, &["is-in-service"]).await,
        ("GET", ["aliveness-test", vhost]) => {
            health::check(&call.enter(vhost).await?, &["virtual-hosts"]).await
        }

        ("GET", ["vhosts"]) => vhosts::list(call, query).await,
        ("PUT", ["vhosts", name]) => vhosts::declare(call, name, input).await,
        ("GET", ["connections"]) => clients::connections(call, None, query).await,
        ("GET", ["connections", name]) => clients::connection(call, name).await,
        ("DELETE", ["connections", name]) => clients::close(call, name).await,
        ("GET", ["connections", "username", user]) => clients::of_user(call, user).await,
        ("DELETE", ["connections", "username", user]) => clients::close_of_user(call, user).await,
        ("GET", ["definitions"]) => definitions::export(call, false).await,
        ("POST", ["definitions"]) => definitions::import(call, false, input).await,
        ("PUT", ["permissions", vhost, user]) => vhosts::confirm_rights(call, vhost, user).await,
        (_, ["users" | "permissions" | "topic-permissions", ..]) => Err(Fault::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "users and their rights are in the address's spec.users; see and change them there",
        )),

        ("GET", [kind] | [kind @ "queues", "detailed"]) => {
            list(kind, &call.everywhere().await?, call, query).await
        }
        (_, [kind, vhost, rest @ ..]) => {
            route_in(&call.enter(vhost).await?, method, kind, rest, query, input).await
        }
        _ => Err(no_route()),
    }
}

async fn list(kind: &str, vhosts: &[Call], call: &Call, query: Query) -> Answer {
    let listing = query.begin(call).await?;
    match kind {
        "queues" => queues::list(vhosts, listing).await,
        "exchanges" => exchanges::list(vhosts, listing).await,
        "bindings" => bindings::list(vhosts, None, listing).await,
        "policies" => policies::list(vhosts, listing).await,
        "consumers" => clients::consumers(vhosts, listing).await,
        "operator-policies" | "parameters" => listing.respond(Vec::new(), Value::clone).await,
        _ => Err(no_route()),
    }
}

/// The routes whose path is the kind of thing, the call's virtual host, and then `rest`.
async fn route_in(
    call: &Call,
    method: &str,
    kind: &str,
    rest: &[&str],
    query: Query,
    input: Input,
) -> Answer {
    let here = std::slice::from_ref(call);
    match (method, kind, rest) {
        ("GET", "vhosts", []) => vhosts::show(call).await,
        ("DELETE", "vhosts", []) => vhosts::delete(call).await,
        ("GET", "vhosts", ["connections"]) => {
            clients::connections(call, Some(&call.vhost.name), query).await
        }
        ("GET", "definitions", []) => definitions::export(call, true).await,
        ("POST", "definitions", []) => definitions::import(call, true, input).await,
        ("GET", _, []) => list(kind, here, call, query).await,

        ("GET", "queues", [name]) => queues::show(call, name, &query).await,
        ("PUT", "queues", [name]) => queues::declare(call, name, input).await,
        ("DELETE", "queues", [name]) => queues::delete(call, name, &query).await,
        ("DELETE", "queues", [name, "contents"]) => queues::purge(call, name).await,
        ("POST", "queues", [name, "get"]) => messages::get(call, name, input).await,
        ("GET", "queues", [name, "bindings"]) => {
            bindings::into(call, Destination::Queue((*name).into()), None).await
        }

        (_, "exchanges", [name, rest @ ..]) => {
            let name = exchanges::meant(name);
            match (method, rest) {
                ("GET", []) => exchanges::show(call, name).await,
                ("PUT", []) => exchanges::declare(call, name, input).await,
                ("DELETE", []) => exchanges::delete(call, name, &query).await,
                ("POST", ["publish"]) => messages::publish(call, name, input).await,
                ("GET", ["bindings", "source"]) => {
                    exchanges::find(call, name).await?;
                    bindings::list(here, Some(name), query.begin(call).await?).await
                }
                ("GET", ["bindings", "destination"]) => {
                    bindings::into(call, Destination::Exchange(name.into()), None).await
                }
                _ => Err(no_route()),
            }
        }

        (_, "bindings", ["e", source, kind @ ("q" | "e"), name, rest @ ..]) => {
            let source = exchanges::meant(source);
            let to = if *kind == "q" {
                Destination::Queue((*name).into())
            } else {
                Destination::Exchange((*name).into())
            };
            match (method, rest) {
                ("GET", []) => bindings::into(call, to, Some(source)).await,
                ("POST", []) => bindings::bind(call, source, to, input).await,
                ("GET", [key]) => bindings::show(call, source, to, key).await,
                ("DELETE", [key]) => bindings::unbind(call, source, to, key).await,
                _ => Err(no_route()),
            }
        }

        ("GET", "policies", [name]) => policies::show(call, name).await,
        ("PUT", "policies", [name]) => policies::set(call, name, input).await,
        ("DELETE", "policies", [name]) => policies::delete(call, name).await,
        _ => Err(no_route()),
    }
}

impl Input {
    /// Tools send any content type. No browser adds a login by itself, so another site's form has
    /// none.
    async fn text(self, max_bytes: usize) -> Result<String, Fault> {
        let bytes = request::body(self.0, max_bytes, "").await?;
        String::from_utf8(bytes).map_err(|_| Fault::invalid("the body is not UTF-8"))
    }

    /// A queue or an exchange. Unlike one in definitions, it is durable only if it says so.
    async fn declaration<T: DeserializeOwned>(self) -> Result<T, Fault> {
        let mut fields: serde_json::Map<_, _> = self.parse(0).await?;
        fields.entry("durable").or_insert(false.into());
        Self(json!(fields).to_string().into()).parse(0).await
    }

    /// An empty body stands for an empty object.
    async fn parse<T: DeserializeOwned>(self, more_bytes: usize) -> Result<T, Fault> {
        let text = self.text(MAX_BODY_BYTES + more_bytes).await?;
        let text = if text.trim().is_empty() { "{}" } else { &text };
        rabbitmq::parse(text).map_err(|why| Fault::invalid(format!("the body is wrong: {why}")))
    }
}

fn ok(body: Value) -> Answer {
    Ok(Json(body).into_response())
}

fn done() -> Answer {
    Ok(StatusCode::NO_CONTENT.into_response())
}

fn made(is_new: bool) -> Answer {
    if is_new { Ok(StatusCode::CREATED.into_response()) } else { done() }
}

/// For a name in a path, which AMQP could not carry otherwise.
fn check_name(kind: &str, name: &str) -> Result<(), Fault> {
    if (1..=255).contains(&name.len()) {
        Ok(())
    } else {
        Err(Fault::invalid(format!("the name of {kind} has 1 to 255 bytes")))
    }
}

/// What RabbitMQ would call a shard.
fn node(call: &Call, ordinal: u32) -> String {
    format!("topicmesh@{}-{ordinal}", call.broker().identity.name)
}

fn no_route() -> Fault {
    Fault::not_found("there is no such route; see docs/management-api.md")
}

/// With RabbitMQ's statuses, which have 401 for a missing right and 400 for a conflict.
fn refuse(fault: &Fault, headers: &HeaderMap) -> Response {
    let (status, error) = match fault.status {
        StatusCode::UNAUTHORIZED => (StatusCode::UNAUTHORIZED, "not_authorized"),
        StatusCode::FORBIDDEN => (StatusCode::UNAUTHORIZED, "not_authorised"),
        StatusCode::NOT_FOUND => (StatusCode::NOT_FOUND, "Object Not Found"),
        StatusCode::CONFLICT => (StatusCode::BAD_REQUEST, "bad_request"),
        status if status.is_server_error() => (status, "unavailable"),
        status => (status, "bad_request"),
    };
    let error = fault.code.unwrap_or(error);
    let mut response =
        (status, Json(json!({"error": error, "reason": fault.text}))).into_response();
    // Some HTTP libraries send a login only once they are asked. A browser would keep it, and send
    // it unasked.
    let is_browser =
        headers.get(header::USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"Mozilla"));
    if fault.status == StatusCode::UNAUTHORIZED
        && !is_browser
        && !headers.contains_key(header::AUTHORIZATION)
    {
        response.headers_mut().insert(
            header::WWW_AUTHENTICATE,
            HeaderValue::from_static("Basic realm=\"topicmesh\""),
        );
    }
    response
}
