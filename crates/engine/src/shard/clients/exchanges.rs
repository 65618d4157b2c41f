//! Declaring and deleting exchanges.

use topicmesh_proto::records::{Bind, Exchange, Matcher, Unbind, control::Kind};

use super::requests::{Attempt, Step, Wait};
use crate::{
    ExchangeDeclaration, Refusal, RefusalKind, Reply, Value, router::Node, shard::Shard, value,
};

const ALTERNATE: &str = "alternate-exchange";
const KINDS: [(&str, Matcher); 4] = [
    ("direct", Matcher::Direct),
    ("fanout", Matcher::Fanout),
    ("topic", Matcher::Topic),
    ("headers", Matcher::Headers),
];

impl Shard {
    pub(crate) fn exchange(&self, name: &str) -> Result<&Exchange, Refusal> {
        self.tables.exchanges.get(name.as_bytes()).ok_or_else(|| no_exchange(name))
    }

    pub(crate) fn declare_exchange(&mut self, declaration: &ExchangeDeclaration) -> Attempt {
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
        if let Ok(current) = self.exchange(&name) {
            check_same(current, &exchange)?;
            return Ok(match self.tables.exchanges.position(&name) {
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

    pub(crate) fn remove_exchange(&mut self, name: &str, if_unused: bool) -> Attempt {
        check_not_default(name)?;
        if name.starts_with("amq.") || name == self.config.name {
            let text = format!("deletion of system exchange '{name}' in vhost '/' not allowed");
            return Err(RefusalKind::AccessRefused.because(text));
        } else if self.exchange(name).is_err() {
            return Ok(Step::Reply(Reply::Done));
        } else if if_unused && self.is_source(name) {
            return Err(RefusalKind::PreconditionFailed
                .because(format!("exchange '{name}' in vhost '/' in use")));
        }
        let sources = self.delete_exchange(name);
        self.delete_unused_exchanges(sources);
        Ok(Step::ReplyAfter(self.stored(), Reply::Done))
    }

    /// Deletes the auto-delete exchanges among these that have lost their last binding.
    pub(crate) fn delete_unused_exchanges(&mut self, mut names: Vec<String>) {
        while let Some(name) = names.pop() {
            if self.exchange(&name).is_ok_and(|exchange| exchange.auto_delete)
                && !self.is_source(&name)
            {
                names.extend(self.delete_exchange(&name));
            }
        }
    }

    /// Gives the exchanges that were bound to it.
    fn delete_exchange(&mut self, name: &str) -> Vec<String> {
        let router = &self.tables.router;
        // An exchange that names this one as its alternate goes on doing so.
        let incoming =
            || router.bound_into(Node::Exchange(name.into())).filter(|(_, bind)| is_binding(bind));
        let sources = incoming().map(|(_, bind)| bind.source.clone()).collect();
        let bindings = router.bound_from(name).chain(incoming()).map(|(id, _)| id.into()).collect();
        let tombstone = Exchange { name: name.into(), deleted: true, ..Exchange::default() };
        self.write_topology([Kind::Exchange(tombstone), Kind::Unbind(Unbind { bindings })]);
        sources
    }

    fn is_source(&self, name: &str) -> bool {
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
