//! Subscriptions to a topic. Each is a queue with one binding, so it is stored, taken over and shown
//! like any other queue, and all that there is to know about it is on every shard.

use topicmesh_engine::{Binding, Destination, QueueDeclaration, Request, Table, Value};
use topicmesh_session::{Action, Names};

use super::{
    Cleanup,
    source::Supply,
    terminus::{Terminus, exclusive_queue},
};
use crate::{
    address,
    context::Context,
    error::{Condition, Error},
    wire::{Attach, Composite, Described, Encode, Map, Symbol, Symbols, code},
};

const SELECTOR_ARGUMENT: &str = "x-selector";
/// Removes a volatile shared subscription whose first link was lost before it could consume.
const UNUSED_MS: i64 = 60_000;

/// The messages that a subscription wants.
pub(super) struct Interest {
    pub(super) exchange: String,
    pub(super) key: String,
    pub(super) selector: Option<String>,
    /// Further ones for its binding, which say where it starts.
    pub(super) arguments: Table,
}

pub(super) fn subscribe(
    Interest { exchange, key, selector, mut arguments }: Interest,
    source: &Terminus<'_>,
    attach: &Attach<'_>,
    cx: &mut Context<'_>,
) -> Result<Supply, Error> {
    // The right is needed even where the subscription has its binding already.
    cx.client.user.require(Action::Bind { exchange: &exchange, key: &key })?;
    let (durable, shared) = (source.is_durable(), source.can("shared"));
    let queue = match (durable, shared) {
        (false, false) => cx.client.user.names.next(Names::QUEUE_PREFIX),
        (_, false) => queue_name(true, &cx.shared.container, attach.name),
        (_, true) => shared_name(durable, source.can("global"), attach, cx),
    };
    if queue.len() > 255 {
        return Err(Condition::InvalidField.because(
            "the container id and the link name make a queue name of over 255 bytes; shorten them",
        ));
    }
    arguments.extend(selector.map(|text| (SELECTOR_ARGUMENT.to_owned(), Value::Text(text))));
    let destination = Destination::Queue(queue.clone());
    let binding = Binding { source: exchange, destination, key, arguments };
    if !durable && !shared {
        let steps = vec![exclusive_queue(queue.clone()), Request::Bind(binding)];
        return Ok(Supply {
            steps,
            cleanup: Cleanup::Temporary(queue.clone()),
            ..Supply::new(queue)
        });
    }

    let bindings = cx.shard.bindings(&queue);
    let mut steps = Vec::new();
    // Where a subscription started is no part of what it is, or another start would delete it.
    let is_same = |other: &Binding| {
        (&other.source, &other.key) == (&binding.source, &binding.key)
            && other.arguments.get(SELECTOR_ARGUMENT) == binding.arguments.get(SELECTOR_ARGUMENT)
    };
    if !bindings.iter().any(is_same) {
        // So that a mistake in the address neither deletes the old subscription nor leaves a new one.
        steps.push(Request::InspectExchange { name: binding.source.clone() });
        if !bindings.is_empty() {
            // JMS: with another topic or selector it is a new subscription, in place of the old.
            steps.push(cx.client.user.deletion(queue.clone(), true, false));
        }
        steps.push(Request::DeclareQueue(declaration(&queue, durable)));
        steps.push(Request::Bind(binding));
    }
    let cleanup = if durable {
        Cleanup::Durable { queue: queue.clone(), strict: false }
    } else {
        Cleanup::Keep
    };
    Ok(Supply { steps, exclusive: !shared, cleanup, ..Supply::new(queue) })
}

/// A null source asks for the durable subscription of that name, usually to close and so delete it.
pub(super) fn look_up(
    attach: &Attach<'_>,
    cx: &mut Context<'_>,
) -> Result<(Supply, Vec<u8>), Error> {
    let names =
        [queue_name(true, &cx.shared.container, attach.name), shared_name(true, false, attach, cx)];
    let found = names.into_iter().find_map(|queue| Some((cx.shard.bindings(&queue).pop()?, queue)));
    let Some((binding, queue)) = found else {
        let reason = format!("there is no durable subscription '{}'", attach.name);
        return Err(Condition::NotFound.because(reason));
    };
    let address = address::of_topic(&binding.source, &binding.key, &cx.client.settings.address);
    let selector = match binding.arguments.get(SELECTOR_ARGUMENT) {
        Some(Value::Text(text)) => Some(Described(code::SELECTOR_FILTER, text.as_str())),
        _ => None,
    };
    let filters = [("jms-selector", &selector as &dyn Encode)];
    let fields: [&dyn Encode; 11] = [
        &address.as_str(),
        &2u32,
        &Symbol("never"),
        &(),
        &(),
        &(),
        &Symbol("copy"),
        &selector.is_some().then_some(Map(&filters)),
        &(),
        &(),
        &Symbols(&["topic"]),
    ];
    let cleanup = Cleanup::Durable { queue: queue.clone(), strict: true };
    Ok((Supply { cleanup, ..Supply::new(queue) }, Composite(code::SOURCE, &fields).to_bytes()))
}

/// Links need names of their own, so JMS adds `|2`, `|global` and the like to the subscription's.
fn shared_name(durable: bool, is_global: bool, attach: &Attach<'_>, cx: &Context<'_>) -> String {
    let (name, suffix) = attach.name.split_once('|').unwrap_or((attach.name, ""));
    let is_global = is_global || attach.desired.has("global") || suffix.starts_with("global");
    queue_name(durable, if is_global { "" } else { &cx.shared.container }, name)
}

fn queue_name(durable: bool, container: &str, name: &str) -> String {
    let container = container.replace('%', "%25").replace(':', "%3A");
    format!("{}:{container}:{name}", if durable { "durable" } else { "shared" })
}

fn declaration(queue: &str, durable: bool) -> QueueDeclaration {
    let arguments = match durable {
        true => Table::new(),
        false => [("x-expires".to_owned(), Value::Integer(UNUSED_MS))].into(),
    };
    QueueDeclaration {
        name: queue.to_owned(),
        durable,
        exclusive: false,
        auto_delete: !durable,
        arguments,
    }
}
