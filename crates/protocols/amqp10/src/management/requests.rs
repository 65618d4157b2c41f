//! What each management request means.

use std::collections::BTreeMap;

use topicmesh_engine::{Binding, Destination, ExchangeDeclaration, QueueDeclaration, Request};
use topicmesh_session::Action;

use super::{
    Response, Subject,
    bodies::{self, Body},
};
use crate::{address, context::Context, message::Call};

pub(super) enum Meaning {
    Ask(Request, Subject),
    Answer(Response),
}

pub(super) fn read(call: &Call<'_>, cx: &Context<'_>) -> Result<Meaning, Response> {
    let (method, target) = call.subject.text().zip(call.to.text()).ok_or_else(|| {
        Response::bad("a request has its method in 'subject', and its path in 'to'")
    })?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let (body, ask) = (Body(call.body), |request| Meaning::Ask(request, Subject::Other));
    Ok(match (method, &path.split('/').skip(1).collect::<Vec<_>>()[..]) {
        ("GET", ["queues", queue]) => {
            let name = decode(queue)?;
            // The answer has its arguments, unlike that to a passive declare.
            cx.client.user.require(Action::UseQueue { queue: &name })?;
            Meaning::Ask(
                Request::InspectQueue { name: name.clone() },
                Subject::Queue { name, is_new: false },
            )
        }
        ("PUT", ["queues", queue]) => declare_queue(decode(queue)?, body, cx)?,
        ("DELETE", ["queues", queue]) => ask(cx.client.user.deletion(decode(queue)?, false, false)),
        ("DELETE", ["queues", queue, "messages"]) => {
            ask(Request::PurgeQueue { name: decode(queue)? })
        }
        ("PUT", ["exchanges", exchange]) => declare_exchange(decode(exchange)?, body, cx)?,
        ("DELETE", ["exchanges", exchange]) => {
            ask(Request::DeleteExchange { name: decode(exchange)?, if_unused: false })
        }
        ("POST", ["bindings"]) => ask(Request::Bind(binding(body)?)),
        ("GET", ["bindings"]) => Meaning::Answer(Response {
            status: 200,
            body: bodies::bindings(&find(&parameters(query, '&')?, cx)?),
        }),
        ("DELETE", ["bindings", which]) => {
            let given = parameters(which, ';')?;
            let is_meant = |it: &Binding| {
                bodies::digest(&it.arguments) == given.get("args").map_or("", String::as_str)
            };
            let found = find(&given, cx)?.into_iter().find(is_meant);
            found.map_or(Meaning::Answer(Response::new(204, &())), |it| ask(Request::Unbind(it)))
        }
        // It is for tokens that expire. A password is only checked at the login.
        ("PUT", ["auth", "tokens"]) => Meaning::Answer(Response::new(204, &())),
        _ => return Err(Response::new(404, &format!("there is no {method} {path}").as_str())),
    })
}

fn decode(text: &str) -> Result<String, Response> {
    let name = address::decode(text).filter(|name| name.len() <= 255);
    name.ok_or_else(|| Response::bad("a name is percent-encoded UTF-8 of at most 255 bytes"))
}

fn parameters(text: &str, separator: char) -> Result<BTreeMap<&str, String>, Response> {
    let pairs = text.split(separator).filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| Ok((name, decode(value)?))).collect()
}

fn declare_queue(name: String, body: Body<'_>, cx: &Context<'_>) -> Result<Meaning, Response> {
    if name.is_empty() {
        return Err(Response::bad("a queue needs a name"));
    } else if name.starts_with("amq.") {
        return Err(Response::new(
            403,
            &format!("queue name '{name}' contains reserved prefix 'amq.*'").as_str(),
        ));
    }
    let subject =
        Subject::Queue { is_new: cx.shard.declaration(&name).is_none(), name: name.clone() };
    let queue = QueueDeclaration {
        name,
        durable: body.flag("durable", true)?,
        exclusive: body.flag("exclusive", false)?,
        auto_delete: body.flag("auto_delete", false)?,
        arguments: body.arguments()?,
    };
    Ok(Meaning::Ask(Request::DeclareQueue(queue), subject))
}

fn declare_exchange(name: String, body: Body<'_>, cx: &Context<'_>) -> Result<Meaning, Response> {
    let subject = Subject::Exchange { is_new: !cx.shard.has_exchange(&name) };
    let exchange = ExchangeDeclaration {
        name,
        kind: body.name("type")?.unwrap_or_else(|| "direct".into()),
        durable: body.flag("durable", true)?,
        auto_delete: body.flag("auto_delete", false)?,
        internal: body.flag("internal", false)?,
        arguments: body.arguments()?,
    };
    Ok(Meaning::Ask(Request::DeclareExchange(exchange), subject))
}

fn binding(body: Body<'_>) -> Result<Binding, Response> {
    let queue = body.name("destination_queue")?.map(Destination::Queue);
    let destination = queue.or(body.name("destination_exchange")?.map(Destination::Exchange));
    let (source, destination) = body.name("source")?.zip(destination).ok_or_else(|| {
        Response::bad("a binding needs a source, and a destination_queue or destination_exchange")
    })?;
    Ok(Binding {
        source,
        destination,
        key: body.name("binding_key")?.unwrap_or_default(),
        arguments: body.arguments()?,
    })
}

/// The bindings with these two ends and this key, which differ in their arguments.
fn find(given: &BTreeMap<&str, String>, cx: &Context<'_>) -> Result<Vec<Binding>, Response> {
    let (destination, action) = match (given.get("dstq"), given.get("dste")) {
        (Some(queue), _) => (Destination::Queue(queue.clone()), Action::UseQueue { queue }),
        (_, Some(exchange)) => {
            (Destination::Exchange(exchange.clone()), Action::AlterExchange { exchange })
        }
        _ => return Err(Response::bad("name the binding's destination, as dstq or dste")),
    };
    cx.client.user.require(action)?;
    let mut bindings = cx.shard.bindings_into(cx.client.user.vhost().id, &destination);
    bindings.retain(|it| (Some(&it.source), Some(&it.key)) == (given.get("src"), given.get("key")));
    Ok(bindings)
}
