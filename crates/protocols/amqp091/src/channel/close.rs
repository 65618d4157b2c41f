//! The end of a channel, at the client's word or for an error.

use std::mem;

use topicmesh_engine::{Refusal, Request};

use super::{
    Channel, Mode, State,
    request::{Then, Waiting},
};
use crate::{exception::Exception, session::Context, wire::id};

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
        tracing::debug!(client = cx.session.client.0, channel = self.number, error = ?exception.to_string(), "closing a channel");
        self.close(Some(exception), cx);
        Ok(())
    }

    /// A consumer has lost a whole group midway.
    pub(crate) fn handle_interrupted(&mut self, cx: &mut Context<'_>) {
        self.is_interrupted = true;
        self.close_if_interrupted(cx);
    }

    /// Waits for the answer to a request that is under way.
    pub(super) fn close_if_interrupted(&mut self, cx: &mut Context<'_>) {
        if self.waiting.is_none() && self.is_interrupted {
            self.close(Some(Refusal::interrupted().into()), cx);
        }
    }

    /// The client is told only once the queues have its unacked messages back. Otherwise what it
    /// publishes next, through another shard, could overtake them.
    pub(super) fn close(&mut self, error: Option<Exception>, cx: &mut Context<'_>) {
        let has_consumed = self.has_consumed();
        self.reset(if error.is_some() { State::Closing } else { State::Closed }, cx);
        if has_consumed {
            let then = Then::Close(error);
            self.request(
                Request::Flush,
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

    /// As [`close`](Self::close), along with the connection, whose answer stands for the channel's.
    pub(crate) fn leave(&mut self, cx: &mut Context<'_>) {
        if self.has_consumed() {
            self.reset(State::Closed, cx);
            let then = Then::Answer(id::CHANNEL_CLOSE_OK);
            self.request(
                Request::Flush,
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
            cx.session.traffic.partial.remove(incoming.charged_bytes());
        }
        match &mut old.mode {
            Mode::Plain => {}
            Mode::Confirm(confirms) => confirms.flush(cx.shard.confirmed(), self.number, cx.out),
            Mode::Transaction(transaction) => transaction.abandon(&mut old.unacked, cx),
        }
        // A cancelled consumer lives on in the engine for as long as it has unacked messages.
        let holders = old.unacked.iter().map(|delivery| delivery.consumer);
        let mut consumers: Vec<_> =
            old.consumers.into_keys().chain(old.getters.into_values()).chain(holders).collect();
        consumers.sort_unstable();
        consumers.dedup();
        consumers.iter().for_each(|consumer| _ = cx.session.owners.remove(consumer));
        // An error may be a message's doing, as a crash may be, unless it is the broker's own.
        match state == State::Closing && !old.is_interrupted {
            true => cx.shard.abandon(cx.session.client, &consumers),
            false => consumers.into_iter().for_each(|consumer| cx.shard.release(consumer)),
        }
    }
}
