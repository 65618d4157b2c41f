//! The end of a channel, because the client asks or for an error.

use std::mem;

use topicmesh_engine::{ConsumerId, Refusal};
use topicmesh_session::Authorized;

use super::{
    Channel, Mode, State,
    request::{Then, Waiting},
};
use crate::{context::Context, exception::Exception, output::PutFrames, wire::id};

/// Why one of its consumers ends a channel.
pub(crate) enum Stop {
    /// It has lost a whole group midway.
    Interrupted,
    TimedOut(Refusal),
}

impl Channel {
    /// Closes the channel, or passes on an error that is grave enough to close the connection.
    #[cold]
    pub(super) fn fail(
        &mut self,
        exception: Exception,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        if !exception.spares_connection() {
            return Err(exception);
        }
        tracing::debug!(client = cx.shard.client().0, channel = self.number, error = ?exception.to_string(), "closing a channel");
        self.close(Some(exception), cx);
        Ok(())
    }

    /// Whether the client has yet to settle, or to commit, a message of this consumer.
    pub(crate) fn holds_for(&self, id: ConsumerId) -> bool {
        let uncommitted = match &self.mode {
            Mode::Transaction(transaction) => transaction.settled(),
            _ => &[],
        };
        self.unacked.runs().iter().chain(uncommitted).any(|delivery| delivery.consumer == id)
    }

    pub(crate) fn stop(&mut self, why: Stop, cx: &mut Context<'_>) {
        self.stop.get_or_insert(why);
        self.close_if_stopped(cx);
    }

    /// If a request is under way, the close waits for its answer.
    pub(super) fn close_if_stopped(&mut self, cx: &mut Context<'_>) {
        let why = match self.stop.as_ref().filter(|_| self.waiting.is_none()) {
            None => return,
            Some(Stop::Interrupted) => Refusal::interrupted(),
            Some(Stop::TimedOut(why)) => why.clone(),
        };
        self.close(Some(why.into()), cx);
    }

    /// The client is told only once the queues have its unacked messages back. Otherwise what it
    /// publishes next, through another shard, could overtake them.
    pub(super) fn close(&mut self, error: Option<Exception>, cx: &mut Context<'_>) {
        let has_consumed = self.has_consumed();
        self.reset(if error.is_some() { State::Closing } else { State::Closed }, cx);
        if has_consumed {
            let then = Then::Close(error);
            self.request(
                Authorized::flush(),
                Waiting { method: id::CHANNEL_CLOSE, no_wait: false, then },
                cx,
            );
        } else {
            self.announce_close(error, cx);
        }
    }

    pub(super) fn announce_close(&self, error: Option<Exception>, cx: &mut Context<'_>) {
        match error {
            Some(error) => cx.out.method(self.number, id::CHANNEL_CLOSE, |out| error.encode(out)),
            None => cx.out.signal(self.number, id::CHANNEL_CLOSE_OK),
        }
    }

    /// Closes along with the connection. The client gets only `connection.close-ok`.
    pub(crate) fn leave(&mut self, cx: &mut Context<'_>) {
        if self.has_consumed() {
            self.reset(State::Closed, cx);
            let then = Then::Answer(id::CHANNEL_CLOSE_OK);
            self.request(
                Authorized::flush(),
                Waiting { method: id::CHANNEL_CLOSE, no_wait: true, then },
                cx,
            );
        }
    }

    fn has_consumed(&self) -> bool {
        self.next_tag > 1 || !self.consumers.is_empty()
    }

    /// Gives back all that the channel has, but for the frames that it holds.
    fn reset(&mut self, state: State, cx: &mut Context<'_>) {
        let fresh = Self { state, held: mem::take(&mut self.held), ..Self::new(self.number) };
        let mut old = mem::replace(self, fresh);
        if let Some(incoming) = old.incoming.take() {
            cx.client.traffic.partial.remove(incoming.charged_bytes());
        }
        match &mut old.mode {
            Mode::Plain => {}
            Mode::Confirm(confirms) => {
                confirms.flush(cx.shard.confirmed(), |confirm| cx.out.confirm(self.number, confirm))
            }
            Mode::Transaction(transaction) => transaction.abandon(&mut old.unacked, cx),
        }
        // A cancelled consumer lives on in the engine for as long as it has unacked messages.
        let holders = old.unacked.runs().iter().map(|delivery| delivery.consumer);
        let mut consumers: Vec<_> =
            old.consumers.into_keys().chain(old.getters.into_values()).chain(holders).collect();
        consumers.sort_unstable();
        consumers.dedup();
        consumers.iter().for_each(|&consumer| cx.client.consumers.remove(consumer));
        // A message that a consumer held may have caused the error, so the error counts against
        // those messages, as a client's crash does. An interruption is no message's fault.
        match state == State::Closing && !matches!(old.stop, Some(Stop::Interrupted)) {
            true => cx.shard.abandon(&consumers),
            false => consumers.into_iter().for_each(|consumer| cx.shard.release(consumer)),
        }
    }
}
