//! What a connection does for a logged-in client, besides reading its frames. No step visits a
//! channel or a consumer that has nothing to do.

use std::mem;

use topicmesh_engine::{ClientEvent, Refusal};

use crate::{Context, Protocol, protocol::UNHEEDED};

/// Hands one of the engine's events to the part of the connection that it is for.
pub(super) fn dispatch<P: Protocol>(
    event: ClientEvent,
    protocol: &mut P,
    cx: &mut Context<'_, P>,
) -> Result<(), P::Error> {
    match event {
        ClientEvent::Reply { tag: UNHEEDED, .. } => {}
        ClientEvent::Reply { tag, result } => {
            cx.client.traffic.requests -= 1;
            protocol.handle_reply(tag, result, cx)?;
        }
        ClientEvent::Deliverable(consumer) => cx.client.consumers.wake(consumer),
        ClientEvent::Cancelled(consumer) => {
            if let Some(owner) = cx.client.consumers.owner(consumer) {
                protocol.handle_cancelled(consumer, owner, cx);
            }
        }
        ClientEvent::Interrupted(consumer) => {
            if let Some(owner) = cx.client.consumers.owner(consumer) {
                protocol.handle_interrupted(owner, cx);
            }
        }
        ClientEvent::TimedOut { consumer, timeout_ms } => {
            protocol.handle_timed_out(consumer, Refusal::timed_out(timeout_ms), cx);
        }
        ClientEvent::Verdict { receipt, accepted } => {
            for &channel in &cx.client.confirming {
                if let Some(confirms) = protocol.confirms(channel) {
                    confirms.judge(receipt, accepted);
                }
            }
        }
    }
    Ok(())
}

/// Applies changed rights, and then handles the frames that were set aside.
pub(super) fn resume<P: Protocol>(
    protocol: &mut P,
    cx: &mut Context<'_, P>,
) -> Result<(), P::Error> {
    if mem::take(&mut cx.client.rights_changed) {
        protocol.cancel_forbidden(cx);
    }
    protocol.resume(cx)
}

/// Answers the publishes that are now stored.
pub(super) fn confirm<P: Protocol>(protocol: &mut P, cx: &mut Context<'_, P>) {
    cx.client.confirming.retain(|&channel| {
        let Some(confirms) = protocol.confirms(channel) else { return false };
        confirms.flush(cx.shard.confirmed(), |confirm| P::write_confirm(channel, confirm, cx.out));
        !confirms.is_empty()
    });
}

/// Gives consumers a run each, in turn, until none has more or the socket's buffer is full.
pub(super) fn deliver<P: Protocol>(protocol: &mut P, cx: &mut Context<'_, P>) {
    while cx.out.unsent_bytes() < cx.client.traffic.deliveries.buffer_bytes()
        && let Some((consumer, owner)) = cx.client.consumers.next_turn()
    {
        if protocol.deliver(consumer, owner, cx) {
            cx.client.consumers.wake(consumer);
            cx.client.traffic.deliveries.set(cx.out.unsent_bytes());
        }
    }
}
