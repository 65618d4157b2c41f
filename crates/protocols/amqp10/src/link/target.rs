//! What a sender's `attach` asks for.

use topicmesh_engine::{Message, Request};
use topicmesh_session::Authorized;

use super::{
    Cleanup, Plan, Role,
    inbound::{Inbound, Target},
    provide,
    terminus::{Terminus, dynamic_queue},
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
        let target = Target::Node(Node::queue(&name, false));
        let plan = plan(target, terminus.grant(Some(&address), &()));
        return Ok(Plan {
            steps: vec![cx.client.user.authorize(declare)?],
            cleanup: Cleanup::Temporary(name),
            ..plan
        });
    }
    let granted = terminus.grant(None, &());
    if terminus.is_management() {
        return Ok(plan(Target::Management, granted));
    }
    let Some(node) = terminus.node(cx)? else { return Ok(plan(Target::Relay, granted)) };
    let steps = check(&node, cx)?;
    Ok(Plan { steps, ..plan(Target::Node(node), granted) })
}

/// Refuses now what would be refused for every message. Gives what must be made first.
fn check(node: &Node, cx: &mut Context<'_>) -> Result<Vec<Authorized<Request>>, Error> {
    let (exchange, key) = match node {
        Node::Topic { exchange, key, .. } => (exchange.as_bytes(), key.as_ref()),
        Node::Queue { name, .. } => (&[][..], Some(name)),
    };
    let routing_key = key.map(String::as_bytes).unwrap_or_default();
    let mut probe = Message { exchange, routing_key, ..Message::default() };
    if key.is_some() {
        cx.client.user.authorize_publish(&mut probe)?;
    }
    let steps = provide::steps(node, cx)?;
    if steps.is_empty() {
        cx.shard.check_publish(&probe, false)?;
    }
    Ok(steps.into_iter().map(|step| cx.client.user.authorize(step)).collect::<Result<_, _>>()?)
}
