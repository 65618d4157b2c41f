//! Declaring, binding and deleting queues and exchanges.

use bytes::BufMut;
use topicmesh_engine::{
    Binding, Destination, ExchangeDeclaration, QueueDeclaration, Request, Table,
};
use topicmesh_properties::{Put, engine_table};
use topicmesh_session::{Names, REPLY_QUEUE_PREFIX, User};

use super::{
    Channel,
    request::{Then, Waiting, saturate},
};
use crate::{
    context::Context,
    exception::{Code, Exception},
    output::PutFrames,
    prepare::REPLY_TO,
    wire::{BindMethod, Method, id},
};

impl Channel {
    pub(super) fn topology_method(
        &mut self,
        method: Method<'_>,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let user = &cx.client.user;
        let (request, method, answer, no_wait) = match method {
            Method::QueueDeclare { name, passive: true, no_wait, .. } => {
                return self.inspect_queue(name, no_wait, cx);
            }
            Method::QueueDeclare {
                name,
                durable,
                exclusive,
                auto_delete,
                no_wait,
                arguments,
                ..
            } => {
                let (name, arguments) = (name.to_owned(), engine_table(arguments)?);
                let queue = QueueDeclaration { name, durable, exclusive, auto_delete, arguments };
                return self.declare_queue(queue, no_wait, cx);
            }
            Method::QueueBind(bind) => {
                let request = self.queue_binding(Request::Bind, bind, user)?;
                (request, id::QUEUE_BIND, id::QUEUE_BIND_OK, bind.no_wait)
            }
            Method::QueueUnbind(bind) => {
                let request = self.queue_binding(Request::Unbind, bind, user)?;
                (request, id::QUEUE_UNBIND, id::QUEUE_UNBIND_OK, bind.no_wait)
            }
            Method::QueuePurge { name, no_wait } => {
                let request = Request::PurgeQueue { name: self.queue_name(name)? };
                (request, id::QUEUE_PURGE, id::QUEUE_PURGE_OK, no_wait)
            }
            Method::QueueDelete { name, if_unused, if_empty, no_wait } => {
                let name = self.queue_name(name)?;
                let request = user.deletion(name, if_unused, if_empty);
                (request, id::QUEUE_DELETE, id::QUEUE_DELETE_OK, no_wait)
            }
            Method::ExchangeDeclare { name, passive: true, no_wait, .. } => {
                let request = Request::InspectExchange { name: name.to_owned() };
                (request, id::EXCHANGE_DECLARE, id::EXCHANGE_DECLARE_OK, no_wait)
            }
            Method::ExchangeDeclare {
                name,
                kind,
                durable,
                auto_delete,
                internal,
                no_wait,
                arguments,
                ..
            } => {
                let arguments = engine_table(arguments)?;
                let (name, kind) = (name.to_owned(), kind.to_owned());
                let exchange =
                    ExchangeDeclaration { name, kind, durable, auto_delete, internal, arguments };
                (
                    Request::DeclareExchange(exchange),
                    id::EXCHANGE_DECLARE,
                    id::EXCHANGE_DECLARE_OK,
                    no_wait,
                )
            }
            Method::ExchangeDelete { name, if_unused, no_wait } => {
                let request = Request::DeleteExchange { name: name.to_owned(), if_unused };
                (request, id::EXCHANGE_DELETE, id::EXCHANGE_DELETE_OK, no_wait)
            }
            Method::ExchangeBind(bind) => {
                let request = exchange_binding(Request::Bind, bind, user)?;
                (request, id::EXCHANGE_BIND, id::EXCHANGE_BIND_OK, bind.no_wait)
            }
            Method::ExchangeUnbind(bind) => {
                let request = exchange_binding(Request::Unbind, bind, user)?;
                (request, id::EXCHANGE_UNBIND, id::EXCHANGE_UNBIND_OK, bind.no_wait)
            }
            _ => return Err(Code::CommandInvalid.because("connection methods belong on channel 0")),
        };
        self.authorize_and_request(
            request,
            Waiting { method, no_wait, then: Then::Answer(answer) },
            cx,
        )
    }

    fn inspect_queue(
        &mut self,
        name: &str,
        no_wait: bool,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        if name == REPLY_TO {
            self.declared(name.to_owned(), 0, 1, no_wait, cx);
            return Ok(());
        }
        let then = Then::DeclareOk { queue: name.to_owned() };
        let request = Request::InspectQueue { name: name.to_owned() };
        self.authorize_and_request(
            request,
            Waiting { method: id::QUEUE_DECLARE, no_wait, then },
            cx,
        )
    }

    fn declare_queue(
        &mut self,
        mut queue: QueueDeclaration,
        no_wait: bool,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        if queue.name == REPLY_TO || queue.name.starts_with(REPLY_QUEUE_PREFIX) {
            return self.inspect_queue(&queue.name, no_wait, cx);
        } else if queue.name.starts_with("amq.") {
            let detail = format!("queue name '{}' contains reserved prefix 'amq.*'", queue.name);
            return Err(Code::AccessRefused.because(detail));
        } else if queue.name.is_empty() {
            queue.name = cx.client.user.names.next(Names::QUEUE_PREFIX);
        }
        let then = Then::DeclareOk { queue: queue.name.clone() };
        let waiting = Waiting { method: id::QUEUE_DECLARE, no_wait, then };
        self.authorize_and_request(Request::DeclareQueue(queue), waiting, cx)
    }

    pub(super) fn declared(
        &mut self,
        queue: String,
        messages: u64,
        consumers: u32,
        no_wait: bool,
        cx: &mut Context<'_>,
    ) {
        if !no_wait {
            cx.out.method(self.number, id::QUEUE_DECLARE_OK, |out| {
                out.put_short(queue.as_bytes());
                out.put_u32(saturate(messages));
                out.put_u32(consumers);
            });
        }
        self.last_queue = Some(queue);
    }

    /// The queue that `name` stands for.
    pub(super) fn queue_name(&self, name: &str) -> Result<String, Exception> {
        let name = if name.is_empty() { self.last_queue.as_deref() } else { Some(name) };
        let name = name.ok_or_else(|| Code::NotFound.because("no previously declared queue"))?;
        Ok(name.to_owned())
    }

    fn queue_binding(
        &self,
        verb: Verb,
        bind: BindMethod<'_>,
        user: &User,
    ) -> Result<Request, Exception> {
        let queue = self.queue_name(bind.destination)?;
        let key =
            if bind.destination.is_empty() && bind.key.is_empty() { &queue } else { bind.key };
        binding(verb, BindMethod { key, ..bind }, Destination::Queue(queue.clone()), user)
    }
}

/// [`Request::Bind`] or [`Request::Unbind`].
type Verb = fn(Binding) -> Request;

fn exchange_binding(verb: Verb, bind: BindMethod<'_>, user: &User) -> Result<Request, Exception> {
    binding(verb, bind, Destination::Exchange(bind.destination.to_owned()), user)
}

fn binding(
    verb: Verb,
    bind: BindMethod<'_>,
    destination: Destination,
    user: &User,
) -> Result<Request, Exception> {
    let (source, key) = (bind.source.to_owned(), bind.key.to_owned());
    let bare = Binding { source, destination, key, arguments: Table::new() };
    match engine_table(bind.arguments) {
        Ok(arguments) => Ok(verb(Binding { arguments, ..bare })),
        // A missing right is reported before bad arguments.
        Err(malformed) => {
            user.authorize(verb(bare))?;
            Err(malformed.into())
        }
    }
}
