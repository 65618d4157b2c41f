//! Making the queue or the topic that an address names, as JMS users expect a broker to.

use topicmesh_engine::{
    Binding, Destination, ExchangeDeclaration, QueueDeclaration, Request, Table,
};

use crate::{
    address::Node,
    context::Context,
    error::{Condition, Error},
};

/// The requests that make what is missing of the node. An exchange that may not be made is left for
/// the engine to miss.
pub(super) fn steps(node: &Node, cx: &Context<'_>) -> Result<Vec<Request>, Error> {
    steps_with(node, &Table::new(), cx)
}

/// As [`steps`], with these arguments for a binding that must be made.
pub(super) fn steps_with(
    node: &Node,
    arguments: &Table,
    cx: &Context<'_>,
) -> Result<Vec<Request>, Error> {
    let (name, create, topic) = match node {
        Node::Topic { exchange, create: true, .. } if !cx.shard.has_exchange(exchange) => {
            return Ok(vec![topic(exchange)?]);
        }
        Node::Topic { .. } => return Ok(Vec::new()),
        Node::Queue { name, create, topic } => (name, *create, topic.as_deref()),
    };
    let mut steps = topic.map(|topic| steps(topic, cx)).transpose()?.unwrap_or_default();
    if cx.shard.declaration(name).is_none() {
        steps.push(queue(name, create, cx)?);
    }
    if let Some(Node::Topic { exchange, key, .. }) = topic {
        if key.is_none()
            && let Some(kind) = cx
                .shard
                .exchange_kind(exchange)
                .filter(|kind| matches!(kind.as_str(), "direct" | "x-consistent-hash"))
        {
            return Err(Condition::InvalidField.because(format!(
                "'{exchange}' is a {kind} exchange, so the queue needs a key; use \
                 '{exchange}/KEY::{name}'"
            )));
        }
        let (source, key) = (exchange.clone(), key.as_deref().unwrap_or("#").to_owned());
        // One that is bound with a selector must not come to get everything.
        if !cx
            .shard
            .bindings(name)
            .iter()
            .any(|bound| (&bound.source, &bound.key) == (&source, &key))
        {
            steps.push(Request::Bind(Binding {
                source,
                destination: Destination::Queue(name.clone()),
                key,
                arguments: arguments.clone(),
            }));
        }
    }
    Ok(steps)
}

fn topic(name: &str) -> Result<Request, Error> {
    if name.split('.').any(|word| matches!(word, "*" | "#" | ">")) {
        return Err(Condition::NotFound.because(format!(
            "there is no topic '{name}'; wildcards go in the subtopic, as in 'TOPIC/eur.*'"
        )));
    }
    Ok(Request::DeclareExchange(ExchangeDeclaration {
        name: name.to_owned(),
        kind: "topic".to_owned(),
        durable: true,
        ..Default::default()
    }))
}

fn queue(name: &str, create: bool, cx: &Context<'_>) -> Result<Request, Error> {
    if !create || name.starts_with("amq.") {
        let own = &cx.client.settings.address;
        return Err(Condition::NotFound.because(format!(
            "there is no queue '{name}'; declare it, or use the topic '{own}' or '{own}/SUBTOPIC'"
        )));
    }
    Ok(Request::DeclareQueue(QueueDeclaration {
        name: name.to_owned(),
        durable: true,
        ..Default::default()
    }))
}
