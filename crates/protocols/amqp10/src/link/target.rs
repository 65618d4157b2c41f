//! What a sender's `attach` asks for.

use topicmesh_engine::{Message, Request};
use topicmesh_session::Authorized;

use super::{
    Cleanup, Plan, Role,
    inbound::{Inbound, Target},
    terminus::{Terminus, dynamic_queue, missing_queue},
};
use crate::{
    address::Node,
    context::{Context, Place},
    error::Error,
    wire::{Attach, Composite, Encode, Symbols, code},
};

const COORDINATOR: Composite<'_> = Composite(
    code::COORDINATOR,
    &[&Symbols(&["amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"])],
);

pub(super) fn plan(place: Place, attach: &Attach<'_>, cx: &mut Context<'_>) -> Result<Plan, Error> {
    let plan = |target, terminus| Plan {
        role: Role::Inbound(Inbound::new(place, target, attach.delivery_count)),
        terminus,
        steps: Vec::new(),
        cleanup: Cleanup::Keep,
    };
    if matches!(attach.target.described(), Some((code::COORDINATOR, _))) {
        return Ok(plan(Target::Coordinator, COORDINATOR.to_bytes()));
    }
    let terminus = Terminus::decode(attach.target, code::TARGET)?;
    if terminus.is_dynamic() {
        let (name, address, declare) = dynamic_queue(cx);
        let target = Target::Node(Node::Queue { name: name.clone(), create: false });
        let plan = plan(target, terminus.grant(Some(&address), &()));
        return Ok(Plan {
            steps: vec![cx.client.user.authorize(declare)?],
            cleanup: Cleanup::Temporary(name),
            ..plan
        });
    }
    let granted = terminus.grant(None, &());
    let Some(node) = terminus.node(cx)? else { return Ok(plan(Target::Relay, granted)) };
    let steps = check(&node, cx)?.into_iter().collect();
    Ok(Plan { steps, ..plan(Target::Node(node), granted) })
}

/// Refuses now what would be refused for every message. Gives what must be made first.
fn check(node: &Node, cx: &mut Context<'_>) -> Result<Option<Authorized<Request>>, Error> {
    let (exchange, key) = match node {
        Node::Topic { exchange, key, .. } => (exchange.as_bytes(), key.as_ref()),
        Node::Queue { name, .. } => (&[][..], Some(name)),
    };
    let routing_key = key.map(String::as_bytes).unwrap_or_default();
    let probe = Message { exchange, routing_key, ..Message::default() };
    if key.is_some() {
        cx.client.user.authorize_publish(&probe)?;
    }
    match (node, cx.shard.check_publish(&probe, exchange.is_empty())?) {
        (Node::Queue { name, create }, true) => {
            Ok(Some(cx.client.user.authorize(missing_queue(name, *create, cx)?)?))
        }
        _ => Ok(None),
    }
}
