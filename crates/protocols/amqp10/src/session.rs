//! One session: its links, and the frames that concern more than one of them.
//!
//! A link has at most one request with the engine. A frame that would end the link or reuse its
//! handle meanwhile waits, and holds up the connection; all else goes on.

use std::collections::BTreeMap;

use topicmesh_engine::{Outcome, Refusal, Reply};
use topicmesh_session::{Confirms, ConnectionInfo};

use crate::{
    context::{Context, Place, Step},
    error::{Condition, Error},
    link::Link,
    outcomes, transactions,
    window::{WINDOW, Window},
    wire::{Attach, Disposition, Flow, Performative, PutFrame, State, Transfer, code},
};

/// Per connection.
const MAX_LINKS: usize = 100_000;

pub(crate) struct Session {
    channel: u16,
    window: Window,
    links: BTreeMap<u32, Box<Link>>,
    /// How many links have a detach to answer.
    detaching: usize,
    pub(crate) confirms: Confirms,
}

impl Session {
    pub(crate) fn begin(
        channel: u16,
        first: Performative<'_>,
        cx: &mut Context<'_>,
    ) -> Result<Self, Error> {
        let limit = cx.client.settings.max_channels;
        let Performative::Begin { next_outgoing_id, incoming_window } = first else {
            return Err(
                Condition::IllegalState.because(format!("channel {channel} has no session"))
            );
        };
        if channel >= limit {
            return Err(Condition::Framing
                .because(format!("a connection may have at most {limit} sessions")));
        }
        cx.out.send(channel, code::BEGIN, &[&channel, &0u32, &WINDOW, &WINDOW]);
        Ok(Self {
            channel,
            window: Window::new(channel, next_outgoing_id, incoming_window),
            links: BTreeMap::new(),
            detaching: 0,
            confirms: Confirms::default(),
        })
    }

    pub(crate) fn is_busy(&self, cx: &Context<'_>) -> bool {
        self.links.values().any(|link| link.is_busy(cx))
    }

    pub(crate) fn is_management(&self, handle: u32) -> bool {
        self.links.get(&handle).is_some_and(|link| link.is_management())
    }

    pub(crate) fn is_coordinator(&self, handle: u32) -> bool {
        self.links.get(&handle).is_some_and(|link| link.is_coordinator())
    }

    /// The size of the message of several frames that this one ends, if it does.
    pub(crate) fn ends_message(&self, transfer: &Transfer<'_>) -> Option<usize> {
        self.links.get(&transfer.handle)?.ends_message(transfer)
    }

    /// Answers only once the queues have back what the links held, as a detach does.
    pub(crate) fn end(&mut self, cx: &mut Context<'_>) -> Step {
        self.links.values_mut().for_each(|link| link.end(&mut self.window, cx));
        if self.is_busy(cx) {
            return Step::Stalled;
        }
        cx.shared.links -= self.links.len();
        cx.shared.unsettled.forget(self.channel);
        cx.shared.responses.forget(self.channel);
        cx.out.send(self.channel, code::END, &[]);
        Step::Done
    }

    pub(crate) fn stop_delivering(&mut self, cx: &mut Context<'_>) {
        let outbound = self.links.values_mut().filter(|link| link.is_outbound());
        outbound.for_each(|link| link.abandon(&mut self.window, cx));
    }

    pub(crate) fn attach(
        &mut self,
        attach: &Attach<'_>,
        cx: &mut Context<'_>,
    ) -> Result<Step, Error> {
        let handle = attach.handle;
        // The new link may want the handle, or the subscription, that a detaching one still has.
        if self.detaching > 0 || !cx.client.traffic.may_hold() {
            return Ok(Step::Stalled);
        } else if self.links.contains_key(&handle) {
            return Err(Condition::HandleInUse.because(format!("handle {handle} is in use")));
        } else if cx.shared.links >= MAX_LINKS {
            let reason = format!("a connection may have at most {MAX_LINKS} links");
            return Err(Condition::ResourceLimit.because(reason));
        }
        let link =
            Link::attach(Place { channel: self.channel, handle }, attach, &mut self.window, cx)?;
        self.links.insert(handle, Box::new(link));
        cx.shared.links += 1;
        Ok(Step::Done)
    }

    pub(crate) fn detach(
        &mut self,
        handle: u32,
        closed: bool,
        is_holding: bool,
        cx: &mut Context<'_>,
    ) -> Result<Step, Error> {
        let link = find(&mut self.links, handle)?;
        if link.is_busy(cx) || is_holding && !link.is_outbound() {
            return Ok(Step::Stalled);
        }
        self.detaching += 1;
        link.detach(closed, &mut self.window, cx);
        self.remove_if_detached(handle, cx);
        Ok(Step::Done)
    }

    pub(crate) fn handle_reply(
        &mut self,
        handle: u32,
        result: Result<Reply, Refusal>,
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        find(&mut self.links, handle)?.handle_reply(result, &mut self.window, cx)?;
        self.remove_if_detached(handle, cx);
        self.respond(cx);
        Ok(())
    }

    #[inline]
    fn respond(&mut self, cx: &mut Context<'_>) {
        if cx.shared.responses.has(self.channel) {
            self.links.values_mut().for_each(|link| link.respond(&mut self.window, cx));
        }
    }

    fn remove_if_detached(&mut self, handle: u32, cx: &mut Context<'_>) {
        if self.links[&handle].is_detached() {
            self.links.remove(&handle);
            self.detaching -= 1;
            cx.shared.links -= 1;
        }
    }

    pub(crate) fn fail_link(&mut self, handle: u32, error: &Error, cx: &mut Context<'_>) {
        if let Some(link) = self.links.get_mut(&handle) {
            link.fail(error, &mut self.window, cx);
        }
    }

    pub(crate) fn detach_forbidden(&mut self, cx: &mut Context<'_>) {
        self.links.values_mut().for_each(|link| link.check_rights(&mut self.window, cx));
    }

    pub(crate) fn flow(&mut self, flow: &Flow, cx: &mut Context<'_>) -> Result<(), Error> {
        for handle in self.window.widen(flow, cx) {
            self.wake(handle, cx);
        }
        match flow.handle {
            Some(handle) => find(&mut self.links, handle)?.flow(flow, &mut self.window, cx),
            None if flow.echo => self.window.send_flow(None, cx.out),
            None => {}
        }
        self.respond(cx);
        Ok(())
    }

    fn wake(&self, handle: u32, cx: &mut Context<'_>) {
        if let Some(consumer) = self.links.get(&handle).and_then(|link| link.consumer()) {
            cx.client.consumers.wake(consumer);
        }
    }

    pub(crate) fn deliver(&mut self, handle: u32, cx: &mut Context<'_>) -> bool {
        self.links.get_mut(&handle).is_some_and(|link| link.deliver(&mut self.window, cx))
    }

    pub(crate) fn describe(&self, info: &mut ConnectionInfo) {
        info.consumers += self.links.values().filter(|link| link.consumer().is_some()).count();
        info.unconfirmed += self.confirms.len() as u64;
    }

    #[inline]
    pub(crate) fn transfer(
        &mut self,
        transfer: &Transfer<'_>,
        cx: &mut Context<'_>,
    ) -> Result<Step, Error> {
        let step = find(&mut self.links, transfer.handle)?.transfer(
            transfer,
            &mut self.window,
            &mut self.confirms,
            cx,
        );
        self.respond(cx);
        step
    }

    #[inline]
    pub(crate) fn disposition(
        &mut self,
        disposition: &Disposition<'_>,
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        let &Disposition { receives, first, last, settled, state } = disposition;
        let State { transaction, outcome } = state;
        // What a sender says of its own deliveries changes nothing, and nor does mere progress.
        if !receives || outcome.is_none() && !settled {
            return Ok(());
        }
        let (channel, ids) = (self.channel, self.window.sent_ids(first, last));
        if let Some(id) = transaction.map(transactions::id)
            && cx.shared.transactions.is_open(id)
        {
            return transactions::settle(id, channel, ids, outcome, settled, cx);
        }
        while let Some(sent) = cx.shared.unsettled.take(channel, &ids) {
            // An outcome that names a transaction which has ended must not take effect.
            let outcome = if transaction.is_some() { Some(Outcome::Requeue) } else { outcome };
            let outcome = outcome.unwrap_or(sent.terms.default_outcome);
            cx.shard.settle(sent.consumer, sent.claim, outcome);
            if !settled {
                outcomes::send_settled(&sent, outcome, cx.out);
            }
        }
        Ok(())
    }
}

#[inline]
fn find(links: &mut BTreeMap<u32, Box<Link>>, handle: u32) -> Result<&mut Link, Error> {
    let unknown = || Condition::UnattachedHandle.because(format!("no link has handle {handle}"));
    links.get_mut(&handle).map(Box::as_mut).ok_or_else(unknown)
}
