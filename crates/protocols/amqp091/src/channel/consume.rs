//! Starting and ending consumers.

use topicmesh_engine::{ConsumeOptions, ConsumerId, QueueDeclaration, ReplayFrom, Request};
use topicmesh_properties::{Put, RawTable, lossy};
use topicmesh_session::{Action, Authorized, REPLY_QUEUE_PREFIX};

use super::{
    Channel,
    request::{Then, Waiting},
};
use crate::{
    context::Context,
    exception::{Code, Exception},
    output::PutFrames,
    prepare::REPLY_TO,
    wire::{Consume, id},
};

/// Per connection.
const MAX_CONSUMERS: usize = 100_000;

pub(super) struct Consumer {
    pub(super) tag: Vec<u8>,
    pub(super) queue: String,
    pub(super) no_ack: bool,
    /// How many messages it has been delivered.
    pub(super) taken: u64,
}

impl Consumer {
    fn is_allowed(&self, cx: &Context<'_>) -> bool {
        cx.client.user.require(Action::UseQueue { queue: &self.queue }).is_ok()
    }
}

impl Channel {
    pub(crate) fn tag_of(&self, id: ConsumerId) -> Option<String> {
        self.consumers.get(&id).map(|consumer| String::from_utf8_lossy(&consumer.tag).into_owned())
    }

    pub(super) fn consume(
        &mut self,
        consume: Consume<'_>,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let Consume { queue, tag, no_ack, exclusive, no_wait, arguments } = consume;
        if self.consumer_tags.contains_key(tag) {
            return Err(
                Code::NotAllowed.because(format!("attempt to reuse consumer tag '{}'", lossy(tag)))
            );
        } else if cx.client.consumers.count() >= MAX_CONSUMERS {
            let detail = format!("a connection may have at most {MAX_CONSUMERS} consumers");
            return Err(Code::NotAllowed.because(detail));
        }
        let tag = if tag.is_empty() {
            cx.client.user.names.next("amq.ctag-").into()
        } else {
            tag.to_vec()
        };
        let prefetch = if no_ack { 0 } else { self.consumer_prefetch.into() };
        let options = ConsumeOptions {
            prefetch,
            no_ack,
            exclusive,
            priority: priority(arguments)?,
            metered: self.meters(no_ack).then(|| self.room()),
            timeout_ms: timeout_ms(arguments)?,
            ..Default::default()
        };
        let consumer = |queue: &str| Consumer { tag, queue: queue.to_owned(), no_ack, taken: 0 };

        let (request, then) = if queue != REPLY_TO {
            let queue = self.queue_name(queue)?;
            let then = Then::ConsumeOk(consumer(&queue));
            (Request::Consume { queue, options }, then)
        } else if self.reply_consumer.is_some() {
            return Err(Code::PreconditionFailed.because("reply consumer already set"));
        } else if !no_ack {
            return Err(Code::PreconditionFailed.because("reply consumer cannot acknowledge"));
        } else {
            let name = cx.client.user.names.next(REPLY_QUEUE_PREFIX);
            let then = Then::Consume(consumer(&name), options);
            let queue =
                QueueDeclaration { name, exclusive: true, auto_delete: true, ..Default::default() };
            (Request::DeclareQueue(queue), then)
        };
        self.authorize_and_request(
            request,
            Waiting { method: id::BASIC_CONSUME, no_wait, then },
            cx,
        )
    }

    pub(super) fn started(
        &mut self,
        id: ConsumerId,
        consumer: Consumer,
        no_wait: bool,
        cx: &mut Context<'_>,
    ) {
        if !no_wait {
            cx.out.method(self.number, id::BASIC_CONSUME_OK, |out| out.put_short(&consumer.tag));
        }
        if consumer.queue.starts_with(REPLY_QUEUE_PREFIX) {
            self.reply_consumer = Some(id);
        }
        if self.meters(consumer.no_ack) {
            cx.shard.grant(id, self.room());
        }
        // The user's rights may have changed while the request was under way.
        let is_allowed = consumer.is_allowed(cx);
        cx.client.consumers.insert(id, self.number);
        self.consumer_tags.insert(consumer.tag.clone(), id);
        self.consumers.insert(id, consumer);
        if !is_allowed {
            self.revoke(id, cx);
        }
    }

    pub(super) fn cancel(&mut self, tag: &[u8], no_wait: bool, cx: &mut Context<'_>) {
        if let Some(&id) = self.consumer_tags.get(tag) {
            self.forget(id, cx);
            let then = Then::CancelOk { tag: tag.to_vec() };
            self.request(
                Authorized::cancel(id),
                Waiting { method: id::BASIC_CANCEL, no_wait, then },
                cx,
            );
        } else if !no_wait {
            cx.out.method(self.number, id::BASIC_CANCEL_OK, |out| out.put_short(tag));
        }
    }

    /// The consumer or getter has lost its queue.
    pub(crate) fn handle_cancelled(&mut self, id: ConsumerId, cx: &mut Context<'_>) {
        match self.forget(id, cx) {
            Some(consumer) if cx.shared.hears_cancel => {
                self.cancelled_tags.push(consumer.tag);
                self.announce_cancels(cx);
            }
            Some(_) => {}
            None => self.getters.retain(|_, getter| *getter != id),
        }
    }

    /// A channel that deletes the queue it consumes must hear `delete-ok` first, or py-amqp raises.
    pub(super) fn announce_cancels(&mut self, cx: &mut Context<'_>) {
        if self.waiting.as_ref().is_some_and(|waiting| waiting.method == id::QUEUE_DELETE) {
            return;
        }
        for tag in self.cancelled_tags.drain(..) {
            cx.out.method(self.number, id::BASIC_CANCEL, |out| {
                out.put_short(&tag);
                out.push(1);
            });
        }
    }

    /// Cancels the consumers that the user's rights no longer allow.
    pub(crate) fn cancel_forbidden(&mut self, cx: &mut Context<'_>) {
        let forbidden = self.consumers.iter().filter(|(_, c)| !c.is_allowed(cx));
        for id in forbidden.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.revoke(id, cx);
        }
    }

    fn revoke(&mut self, id: ConsumerId, cx: &mut Context<'_>) {
        cx.request_unheeded(Authorized::cancel(id));
        self.handle_cancelled(id, cx);
    }

    fn forget(&mut self, id: ConsumerId, cx: &mut Context<'_>) -> Option<Consumer> {
        cx.client.consumers.remove(id);
        self.reply_consumer.take_if(|reply_consumer| *reply_consumer == id);
        self.starved.retain(|starved| *starved != id);
        let consumer = self.consumers.remove(&id)?;
        self.consumer_tags.remove(&consumer.tag);
        Some(consumer)
    }

    pub(super) fn get(
        &mut self,
        queue: &str,
        no_ack: bool,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let queue = self.queue_name(queue)?;
        let getter = self.getters.get(&queue).copied();
        let request = Request::Get { queue: queue.clone(), no_ack, getter };
        let then = Then::GetOk { queue, no_ack };
        self.authorize_and_request(
            request,
            Waiting { method: id::BASIC_GET, no_wait: false, then },
            cx,
        )
    }
}

/// Checks a consumer's arguments, and gives its `x-priority`.
fn priority(arguments: RawTable<'_>) -> Result<i32, Exception> {
    if let Some((name, _)) =
        arguments.check()?.entries().find(|(name, _)| name.starts_with(b"x-stream-"))
    {
        return Err(refuse(&lossy(name), "topicmesh has no stream queues"));
    }
    if arguments.get(ReplayFrom::ARGUMENT).is_some() {
        return Err(refuse(ReplayFrom::ARGUMENT, "put it on the queue's binding"));
    }
    let Some(priority) = arguments.get("x-priority") else { return Ok(0) };
    let priority =
        priority.integer().ok_or_else(|| refuse("x-priority", "it must be an integer"))?;
    Ok(priority.clamp(i32::MIN.into(), i32::MAX.into()) as i32)
}

fn timeout_ms(arguments: RawTable<'_>) -> Result<Option<u64>, Exception> {
    const NAME: &str = "x-consumer-timeout";
    let Some(timeout) = arguments.get(NAME) else { return Ok(None) };
    let timeout_ms = timeout.integer().filter(|&ms| ms > 0).map(|ms| ms as u64);
    timeout_ms.map(Some).ok_or_else(|| refuse(NAME, "it must be a number of milliseconds above 0"))
}

fn refuse(name: &str, why: &str) -> Exception {
    Code::PreconditionFailed.because(format!("invalid arg '{name}' for a consumer: {why}"))
}
