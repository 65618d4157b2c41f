//! What an exchange may be declared as, and whether one is in use.

use topicmesh_proto::records::{Bind, Exchange, Matcher};

use super::equivalence::check_equivalent;
use crate::tables::exchanges::cost;
use crate::{ExchangeDeclaration, Refusal, RefusalKind, Value, base::Base, tables::Tables, value};

const ALTERNATE: &str = "alternate-exchange";
/// The types of exchange. `router` has what each matches.
const KINDS: [(&str, Matcher); 4] = [
    ("direct", Matcher::Direct),
    ("fanout", Matcher::Fanout),
    ("topic", Matcher::Topic),
    ("headers", Matcher::Headers),
];

/// The record for a declaration.
pub(crate) fn read(declaration: &ExchangeDeclaration) -> Result<Exchange, Refusal> {
    let ExchangeDeclaration { name, kind, durable, auto_delete, internal, arguments } =
        declaration.clone();
    let refuse = |text: String| Err(RefusalKind::PreconditionFailed.because(text));
    check_not_default(&name)?;
    let Some(&(_, kind)) = KINDS.iter().find(|(known, _)| *known == kind) else {
        return refuse(format!(
            "unknown exchange type '{kind}'; use direct, fanout, topic or headers"
        ));
    };
    if let Some(other) = arguments.get(ALTERNATE).filter(|value| !matches!(value, Value::Text(_))) {
        return refuse(format!(
            "invalid arg '{ALTERNATE}' for exchange '{name}' in vhost '/': {other} is not a name"
        ));
    }
    let (kind, arguments) = (kind.into(), value::table_to_proto(&arguments));
    Ok(Exchange { name, kind, durable, auto_delete, internal, arguments })
}

/// The binding that stands for an exchange's alternate.
pub(super) fn way_to_alternate(exchange: &Exchange) -> Option<Bind> {
    let Value::Text(to_exchange) =
        value::table_from_proto(&exchange.arguments).remove(ALTERNATE)?
    else {
        return None;
    };
    let (source, matcher) = (exchange.name.clone(), Matcher::Fallback.into());
    Some(Bind { source, matcher, to_exchange, ..Bind::default() })
}

/// For an exchange that does not exist yet.
pub(crate) fn check_room(exchange: &Exchange, base: &Base) -> Result<(), Refusal> {
    let name = &exchange.name;
    match base.config.max_queues {
        limit if base.tables().exchanges.len() < limit => super::memory::check(cost(exchange), || format!("declare exchange '{name}'"), base),
        limit => Err(RefusalKind::PreconditionFailed.because(format!(
            "cannot declare exchange '{name}': there are {limit}; delete some, or raise limits.maxQueues"
        ))),
    }
}

pub(crate) fn named<'a>(name: &str, tables: &'a Tables) -> Result<&'a Exchange, Refusal> {
    tables.exchanges.get(name.as_bytes()).ok_or_else(|| no_exchange(name))
}

/// Whether anything is bound to it.
pub(crate) fn is_source(name: &str, tables: &Tables) -> bool {
    tables.router.bound_from(name).any(|(_, bind)| is_binding(bind))
}

/// False for the one that stands for an alternate exchange.
pub(super) fn is_binding(bind: &Bind) -> bool {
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

pub(crate) fn check_same(current: &Exchange, received: &Exchange) -> Result<(), Refusal> {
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
