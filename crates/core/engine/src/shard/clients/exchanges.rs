//! Declaring and deleting exchanges.

use topicmesh_proto::records::{Bind, Exchange, Matcher, Unbind, control::Kind};

use super::requests::{Attempt, Notes, Step, Wait};
use crate::{
    ExchangeDeclaration, Refusal, RefusalKind, Reply, Value,
    router::Node,
    shard::{
        Shard,
        cluster::roll_call::{DELETE_PATIENCE_MS, Need, too_few_answer},
    },
    value,
};

const ALTERNATE: &str = "alternate-exchange";
const KINDS: [(&str, Matcher); 4] = [
    ("direct", Matcher::Direct),
    ("fanout", Matcher::Fanout),
    ("topic", Matcher::Topic),
    ("headers", Matcher::Headers),
];

impl Shard {
    pub fn has_exchange(&self, name: &str) -> bool {
        self.tables.exchanges.get(name.as_bytes()).is_some()
    }

    pub(crate) fn exchange(&self, name: &str) -> Result<&Exchange, Refusal> {
        self.tables.exchanges.get(name.as_bytes()).ok_or_else(|| no_exchange(name))
    }

    pub(crate) fn declare_exchange(
        &mut self,
        declaration: &ExchangeDeclaration,
        notes: &Notes,
    ) -> Attempt {
        let ExchangeDeclaration { name, kind, durable, auto_delete, internal, arguments } =
            declaration.clone();
        let refuse = |text: String| Err(RefusalKind::PreconditionFailed.because(text));
        check_not_default(&name)?;
        let Some(&(_, kind)) = KINDS.iter().find(|(known, _)| *known == kind) else {
            return refuse(format!(
                "unknown exchange type '{kind}'; use direct, fanout, topic or headers"
            ));
        };
        let alternate = match arguments.get(ALTERNATE) {
            None => None,
            Some(Value::Text(alternate)) => Some(alternate.clone()),
            Some(other) => {
                return refuse(format!(
                    "invalid arg '{ALTERNATE}' for exchange '{name}' in vhost '/': {other} is not a name"
                ));
            }
        };
        let arguments = value::table_to_proto(&arguments);
        let exchange = Exchange {
            name: name.clone(),
            deleted: false,
            kind: kind.into(),
            durable,
            auto_delete,
            internal,
            arguments,
        };
        if let Some(ticket) = self.unused_exchanges.ticket(&name).filter(|_| notes.attempts == 1) {
            // It may be gone in a moment, and can then be declared differently.
            return Ok(Step::RetryAfter(Wait::RollCall(ticket)));
        } else if let Ok(current) = self.exchange(&name) {
            check_same(current, &exchange)?;
            return Ok(match self.tables.exchanges.position(&name) {
                Some(_) if self.is_unused_auto_delete(&name) => {
                    self.declare_unused(current.clone())
                }
                Some(record) => Step::ReplyAfter(Wait::Durable(record), Reply::Done),
                None => Step::Reply(Reply::Done),
            });
        } else if name.starts_with("amq.") {
            let text = format!("exchange name '{name}' contains reserved prefix 'amq.*'");
            return Err(RefusalKind::AccessRefused.because(text));
        } else if self.tables.exchanges.len() >= self.config.max_queues {
            let limit = self.config.max_queues;
            return refuse(format!(
                "cannot declare exchange '{name}': there are {limit}; delete some, or raise limits.maxQueues"
            ));
        }
        let fallback = |to_exchange| Bind {
            source: name,
            matcher: Matcher::Fallback.into(),
            to_exchange,
            ..Bind::default()
        };
        self.write_topology(
            [Kind::Exchange(exchange)].into_iter().chain(alternate.map(fallback).map(Kind::Bind)),
        );
        Ok(Step::ReplyAfter(self.stored(), Reply::Done))
    }

    /// An auto-delete exchange without bindings may be about to go, on any shard's word. Its record
    /// is written again, which makes it a new one that waits for its first binding.
    fn declare_unused(&mut self, exchange: Exchange) -> Step {
        self.write_topology([Kind::Exchange(exchange)]);
        // A client must be able to reconnect to what it had, also while there are too few shards.
        let wait =
            if self.can_confirm() { self.stored() } else { Wait::Synced(self.all_written()) };
        Step::ReplyAfter(wait, Reply::Done)
    }

    pub(crate) fn remove_exchange(
        &mut self,
        name: &str,
        if_unused: bool,
        notes: &mut Notes,
    ) -> Attempt {
        check_not_default(name)?;
        if name.starts_with("amq.") || name == self.config.name {
            let text = format!("deletion of system exchange '{name}' in vhost '/' not allowed");
            return Err(RefusalKind::AccessRefused.because(text));
        } else if self.exchange(name).is_err() {
            return Ok(Step::Reply(Reply::Done));
        } else if if_unused && self.is_source(name) {
            return Err(RefusalKind::PreconditionFailed
                .because(format!("exchange '{name}' in vhost '/' in use")));
        } else if if_unused && !notes.ticket.is_some_and(|ticket| self.has_every_copy(ticket)) {
            if self.has_waited(notes, DELETE_PATIENCE_MS) {
                return Err(too_few_answer("exchange", name));
            }
            notes.ticket = self.call_roll(Need::EveryCopy);
            let wait = notes.ticket.map(Wait::RollCall);
            return Ok(wait.map_or_else(|| self.await_news(), Step::RetryAfter));
        }
        self.delete_exchange(name);
        Ok(Step::ReplyAfter(self.spread_after_exchanges(true), Reply::Done))
    }

    pub(super) fn delete_exchange(&mut self, name: &str) {
        let router = &self.tables.router;
        // An exchange that names this one as its alternate goes on doing so.
        let incoming =
            || router.bound_into(Node::Exchange(name.into())).filter(|(_, bind)| is_binding(bind));
        let sources = incoming().map(|(_, bind)| bind.source.clone()).collect();
        let bindings = router.bound_from(name).chain(incoming()).map(|(id, _)| id.into()).collect();
        let tombstone = Exchange { name: name.into(), deleted: true, ..Exchange::default() };
        self.write_topology([Kind::Exchange(tombstone), Kind::Unbind(Unbind { bindings })]);
        self.review_exchanges(sources);
    }

    pub(super) fn is_source(&self, name: &str) -> bool {
        self.tables.router.bound_from(name).any(|(_, bind)| is_binding(bind))
    }
}

fn is_binding(bind: &Bind) -> bool {
    bind.matcher() != Matcher::Fallback
}

pub(crate) fn no_exchange(name: &str) -> Refusal {
    RefusalKind::NotFound.because(format!("no exchange '{name}' in vhost '/'"))
}

pub(crate) fn check_not_default(name: &str) -> Result<(), Refusal> {
    match name {
        "" => {
            Err(RefusalKind::AccessRefused
                .because("operation not permitted on the default exchange"))
        }
        _ => Ok(()),
    }
}

fn check_same(current: &Exchange, received: &Exchange) -> Result<(), Refusal> {
    let check = |name: &str, of: &dyn Fn(&Exchange) -> Option<Value>| {
        check_equivalent(name, "exchange", &current.name, of(received), of(current))
    };
    let kind = |exchange: &Exchange| KINDS.iter().find(|(_, kind)| *kind == exchange.kind());
    check("type", &|exchange| kind(exchange).map(|&(name, _)| Value::Text(name.into())))?;
    check("durable", &|exchange| Some(Value::Boolean(exchange.durable)))?;
    check("internal", &|exchange| Some(Value::Boolean(exchange.internal)))?;
    check("auto_delete", &|exchange| Some(Value::Boolean(exchange.auto_delete)))?;
    check(ALTERNATE, &|exchange| value::table_from_proto(&exchange.arguments).remove(ALTERNATE))
}

pub(crate) fn check_equivalent(
    argument: &str,
    kind: &str,
    name: &str,
    received: Option<Value>,
    current: Option<Value>,
) -> Result<(), Refusal> {
    if received == current {
        return Ok(());
    }
    let [received, current] = [received, current].map(|value| match value {
        None => "none".into(),
        Some(Value::Text(text)) => format!("'{text}'"),
        Some(value) => format!("'{value}'"),
    });
    Err(RefusalKind::PreconditionFailed.because(format!(
        "inequivalent arg '{argument}' for {kind} '{name}' in vhost '/': received {received} but current is {current}"
    )))
}
