//! A channel's one request to the engine, and what to tell the client when it is answered.

use bytes::BufMut;
use topicmesh_engine::{ConsumeOptions, Refusal, Reply, Request};
use topicmesh_properties::Put;
use topicmesh_session::Authorized;

use super::{Channel, consume::Consumer};
use crate::{
    context::Context,
    exception::Exception,
    output::PutFrames,
    wire::{MethodId, id},
};

pub(super) struct Waiting {
    /// The method that the client sent.
    pub(super) method: MethodId,
    pub(super) no_wait: bool,
    pub(super) then: Then,
}

pub(super) enum Then {
    /// Send this method, with the count if the reply is one.
    Answer(MethodId),
    DeclareOk {
        queue: String,
    },
    /// The queue behind a direct reply-to is there, so consume from it.
    Consume(Consumer, ConsumeOptions),
    ConsumeOk(Consumer),
    CancelOk {
        tag: Vec<u8>,
    },
    GetOk {
        queue: String,
        no_ack: bool,
    },
    CommitOk,
    RecoverOk,
    /// Answer the client's close, or close for this error.
    Close(Option<Exception>),
}

impl Channel {
    pub(super) fn request(
        &mut self,
        request: Authorized<Request>,
        waiting: Waiting,
        cx: &mut Context<'_>,
    ) {
        self.waiting = Some(waiting);
        cx.request(self.number.into(), request);
    }

    pub(super) fn authorize_and_request(
        &mut self,
        request: Request,
        waiting: Waiting,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        self.request(cx.client.user.authorize(request)?, waiting, cx);
        Ok(())
    }

    pub(crate) fn handle_reply(
        &mut self,
        result: Result<Reply, Refusal>,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let Some(Waiting { method, no_wait, then }) = self.waiting.take() else { return Ok(()) };
        let reply = match result {
            Ok(reply) => reply,
            Err(refusal) => return self.fail(Exception::from(refusal).during(method), cx),
        };
        let number = self.number;
        match (then, reply) {
            (Then::Answer(_) | Then::CancelOk { .. }, _) if no_wait => {}
            (Then::Answer(answer), Reply::Count(count)) => {
                cx.out.method(number, answer, |out| out.put_u32(saturate(count)));
            }
            (Then::Answer(answer), _) => cx.out.signal(number, answer),
            (Then::DeclareOk { queue }, Reply::Queue { messages, consumers }) => {
                self.declared(queue, messages, consumers, no_wait, cx);
            }
            (Then::Consume(consumer, options), _) => {
                let request = Request::Consume { queue: consumer.queue.clone(), options };
                let waiting = Waiting { method, no_wait, then: Then::ConsumeOk(consumer) };
                self.authorize_and_request(request, waiting, cx)?;
            }
            (Then::ConsumeOk(consumer), Reply::Consumer(id)) => {
                self.started(id, consumer, no_wait, cx)
            }
            (Then::CancelOk { tag }, _) => {
                cx.out.method(number, id::BASIC_CANCEL_OK, |out| out.put_short(&tag))
            }
            (Then::GetOk { queue, no_ack }, Reply::Got { getter, run, remaining }) => {
                self.got(queue, getter, &run, remaining, no_ack, cx);
            }
            (Then::GetOk { .. }, Reply::Empty) => {
                cx.out.method(number, id::BASIC_GET_EMPTY, |out| out.put_short(b""))
            }
            (Then::CommitOk, _) => self.committed(cx),
            (Then::RecoverOk, _) => {
                cx.out.signal(number, id::BASIC_RECOVER_OK);
                self.offer_room(cx);
            }
            (Then::Close(error), _) => self.announce_close(error, cx),
            (_, reply) => unreachable!("{reply:?} does not answer method {}", id::describe(method)),
        }
        self.announce_cancels(cx);
        self.close_if_stopped(cx);
        Ok(())
    }
}

/// The protocol's counts have 32 bits.
pub(super) fn saturate(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
