//! Declaring, binding and deleting queues and exchanges.

use bytes::BufMut;
use topicmesh_engine::{
    Binding, Destination, ExchangeDeclaration, QueueDeclaration, Refusal, Request, Table, Value,
};
use topicmesh_properties::{Put, engine_table};

use super::{
    Channel,
    request::{Then, Waiting, saturate},
};
use crate::{
    Action,
    exception::{Code, Exception},
    prepare::REPLY_TO,
    session::{Context, Session},
    shared::{Names, REPLY_QUEUE_PREFIX},
    wire::{BindMethod, Method, id},
};

impl Channel {
    pub(super) fn topology_method(
        &mut self,
        method: Method<'_>,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let session = &*cx.session;
        let (request, method, answer, no_wait) = match method {
            Method::QueueDeclare { name, passive: true, no_wait, .. } => {
                self.inspect_queue(name, no_wait, cx);
                return Ok(());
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
                let request = Request::Bind(self.queue_binding(bind, session)?);
                (request, id::QUEUE_BIND, id::QUEUE_BIND_OK, bind.no_wait)
            }
            Method::QueueUnbind(bind) => {
                let request = Request::Unbind(self.queue_binding(bind, session)?);
                (request, id::QUEUE_UNBIND, id::QUEUE_UNBIND_OK, bind.no_wait)
            }
            Method::QueuePurge { name, no_wait } => {
                let request = Request::PurgeQueue { name: self.usable_queue(name, session)? };
                (request, id::QUEUE_PURGE, id::QUEUE_PURGE_OK, no_wait)
            }
            Method::QueueDelete { name, if_unused, if_empty, no_wait } => {
                let name = self.usable_queue(name, session)?;
                let request = session.user.deletion(name, if_unused, if_empty);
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
                session.user.authorize(Action::DeclareExchange { exchange: name })?;
                authorize_onward(session, text(&arguments, "alternate-exchange"), None)?;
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
                session.user.authorize(Action::AlterExchange { exchange: name })?;
                let request = Request::DeleteExchange { name: name.to_owned(), if_unused };
                (request, id::EXCHANGE_DELETE, id::EXCHANGE_DELETE_OK, no_wait)
            }
            Method::ExchangeBind(bind) => {
                let request = Request::Bind(exchange_binding(bind, session)?);
                (request, id::EXCHANGE_BIND, id::EXCHANGE_BIND_OK, bind.no_wait)
            }
            Method::ExchangeUnbind(bind) => {
                let request = Request::Unbind(exchange_binding(bind, session)?);
                (request, id::EXCHANGE_UNBIND, id::EXCHANGE_UNBIND_OK, bind.no_wait)
            }
            _ => return Err(Code::CommandInvalid.because("connection methods belong on channel 0")),
        };
        self.request(request, Waiting { method, no_wait, then: Then::Answer(answer) }, cx);
        Ok(())
    }

    fn inspect_queue(&mut self, name: &str, no_wait: bool, cx: &mut Context<'_>) {
        if name == REPLY_TO {
            return self.declared(name.to_owned(), 0, 1, no_wait, cx);
        }
        let then = Then::DeclareOk { queue: name.to_owned() };
        let request = Request::InspectQueue { name: name.to_owned() };
        self.request(request, Waiting { method: id::QUEUE_DECLARE, no_wait, then }, cx);
    }

    fn declare_queue(
        &mut self,
        mut queue: QueueDeclaration,
        no_wait: bool,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        let is_generated = queue.name.is_empty();
        if queue.name == REPLY_TO || queue.name.starts_with(REPLY_QUEUE_PREFIX) {
            self.inspect_queue(&queue.name, no_wait, cx);
            return Ok(());
        } else if queue.name.starts_with("amq.") {
            let detail = format!("queue name '{}' contains reserved prefix 'amq.*'", queue.name);
            return Err(Code::AccessRefused.because(detail));
        } else if is_generated {
            queue.name = cx.session.names.next(Names::QUEUE_PREFIX);
        }
        if !(is_generated && queue.exclusive) {
            cx.session.user.authorize(Action::UseQueue { queue: &queue.name })?;
        }
        let argument = |name| text(&queue.arguments, name);
        authorize_onward(
            cx.session,
            argument("x-dead-letter-exchange"),
            argument("x-dead-letter-routing-key"),
        )?;

        let then = Then::DeclareOk { queue: queue.name.clone() };
        self.request(
            Request::DeclareQueue(queue),
            Waiting { method: id::QUEUE_DECLARE, no_wait, then },
            cx,
        );
        Ok(())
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

    /// The queue that `name` stands for, if the user may use it.
    pub(super) fn usable_queue(&self, name: &str, session: &Session) -> Result<String, Exception> {
        let name = if name.is_empty() { self.last_queue.as_deref() } else { Some(name) };
        let name = name.ok_or_else(|| Code::NotFound.because("no previously declared queue"))?;
        session.authorize_queue(name)?;
        Ok(name.to_owned())
    }

    fn queue_binding(&self, bind: BindMethod<'_>, session: &Session) -> Result<Binding, Exception> {
        let queue = self.usable_queue(bind.destination, session)?;
        let key =
            if bind.destination.is_empty() && bind.key.is_empty() { &queue } else { bind.key };
        binding(BindMethod { key, ..bind }, Destination::Queue(queue.clone()), session)
    }
}

fn exchange_binding(bind: BindMethod<'_>, session: &Session) -> Result<Binding, Exception> {
    session.user.authorize(Action::AlterExchange { exchange: bind.destination })?;
    binding(bind, Destination::Exchange(bind.destination.to_owned()), session)
}

fn binding(
    bind: BindMethod<'_>,
    destination: Destination,
    session: &Session,
) -> Result<Binding, Exception> {
    session.user.authorize(Action::Bind { exchange: bind.source, key: bind.key })?;
    let arguments = engine_table(bind.arguments)?;
    Ok(Binding { source: bind.source.to_owned(), destination, key: bind.key.to_owned(), arguments })
}

/// Naming a dead-letter or alternate exchange is a way to publish to it.
fn authorize_onward(
    session: &Session,
    exchange: Option<&str>,
    key: Option<&str>,
) -> Result<(), Refusal> {
    let Some(exchange) = exchange else { return Ok(()) };
    session.user.authorize(Action::Publish { exchange, routing_key: key.unwrap_or("#") })
}

fn text<'a>(arguments: &'a Table, name: &str) -> Option<&'a str> {
    match arguments.get(name)? {
        Value::Text(text) => Some(text),
        _ => None,
    }
}
