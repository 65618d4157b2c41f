//! What an exchange may be declared as, its alternate, and whether it is in use.

use topicmesh_proto::records::{Bind, Exchange, Matcher};

use super::equivalence::check_equivalent;
use crate::{
    ExchangeDeclaration, Refusal, RefusalKind, Value, Vhost, VhostId,
    base::Base,
    policy::{ALTERNATE, Compiled},
    router::shares::{self, HASH_HEADER, HASH_PROPERTY},
    tables::{Tables, exchanges::cost},
    value,
};

/// The types of exchange. `router` has what each matches.
const KINDS: [(&str, Matcher); 5] = [
    ("direct", Matcher::Direct),
    ("fanout", Matcher::Fanout),
    ("topic", Matcher::Topic),
    ("headers", Matcher::Headers),
    ("x-consistent-hash", Matcher::ConsistentHash),
];

/// The type of an exchange that delays, and its argument that says how it routes.
const DELAYED: &str = "x-delayed-message";
const DELAYED_TYPE: &str = "x-delayed-type";

/// The type by which an exchange routes.
pub fn routing_kind(declaration: &ExchangeDeclaration) -> &str {
    match declaration.arguments.get(DELAYED_TYPE) {
        Some(Value::Text(kind)) if declaration.kind == DELAYED => kind,
        _ => &declaration.kind,
    }
}

/// Whether a declare would be accepted in the virtual host of this name, if there were no such
/// exchange.
pub fn check_exchange(declaration: &ExchangeDeclaration, vhost: &str) -> Result<(), Refusal> {
    read(declaration, &Vhost { id: VhostId::ROOT, name: vhost.into() }).map(drop)
}

/// The record for a declaration.
pub(crate) fn read(declaration: &ExchangeDeclaration, vhost: &Vhost) -> Result<Exchange, Refusal> {
    let ExchangeDeclaration { name, kind, durable, auto_delete, internal, arguments } =
        declaration.clone();
    let refuse = |text: String| RefusalKind::PreconditionFailed.because(text);
    let invalid = |(argument, why)| {
        refuse(format!("invalid arg '{argument}' for exchange '{name}' in {vhost}: {why}"))
    };
    check_not_default(&name)?;
    let delays = kind == DELAYED;
    let kind = matcher(routing_kind(declaration)).ok_or_else(|| {
        let kinds = KINDS.map(|(name, _)| name).join(", ");
        match delays {
            true => invalid((
                DELAYED_TYPE,
                format!("it must say how the exchange routes: one of {kinds}"),
            )),
            false => refuse(format!("unknown exchange type '{kind}'; use {kinds} or {DELAYED}")),
        }
    })?;
    if let Some(other) = arguments.get(ALTERNATE).filter(|value| !matches!(value, Value::Text(_))) {
        return Err(invalid((ALTERNATE, format!("{other} is not a name"))));
    } else if kind == Matcher::ConsistentHash {
        shares::hashed_header(&arguments).map_err(invalid)?;
    }
    let (kind, arguments) = (kind.into(), value::table_to_proto(&arguments));
    Ok(Exchange {
        vhost: vhost.id.0,
        name,
        kind,
        durable,
        auto_delete,
        internal,
        arguments,
        applied: false,
        delays,
    })
}

pub(crate) fn declaration(exchange: &Exchange) -> ExchangeDeclaration {
    let kind = KINDS.iter().find(|(_, kind)| *kind == exchange.kind());
    ExchangeDeclaration {
        name: exchange.name.clone(),
        kind: if exchange.delays { DELAYED } else { kind.map_or("", |&(name, _)| name) }.into(),
        durable: exchange.durable,
        auto_delete: exchange.auto_delete,
        internal: exchange.internal,
        arguments: value::table_from_proto(&exchange.arguments),
    }
}

pub(crate) fn matcher(kind: &str) -> Option<Matcher> {
    KINDS.iter().find(|(known, _)| *known == kind).map(|&(_, matcher)| matcher)
}

/// The binding that stands for an exchange's alternate. Its own argument comes before its policy.
pub(super) fn way_to_alternate(
    vhost: VhostId,
    exchange: &Exchange,
    policy: Option<&Compiled>,
) -> Option<Bind> {
    let own = value::table_from_proto(&exchange.arguments).remove(ALTERNATE);
    let Value::Text(to_exchange) =
        own.or_else(|| policy?.policy.definition.get(ALTERNATE).cloned())?
    else {
        return None;
    };
    let (source, matcher) = (exchange.name.clone(), Matcher::Fallback.into());
    Some(Bind { vhost: vhost.0, source, matcher, to_exchange, ..Bind::default() })
}

/// For an exchange that does not exist yet.
pub(crate) fn check_new(exchange: &Exchange, base: &Base) -> Result<(), Refusal> {
    let name = &exchange.name;
    if name.starts_with("amq.") {
        let text = format!("exchange name '{name}' contains reserved prefix 'amq.*'");
        return Err(RefusalKind::AccessRefused.because(text));
    }
    let limit = base.config.max_queues;
    if base.tables().exchanges.len() >= limit {
        return Err(RefusalKind::PreconditionFailed.because(format!(
            "cannot declare exchange '{name}': there are {limit}; delete some, or raise limits.maxQueues"
        )));
    }
    super::memory::check(cost(exchange), || format!("declare exchange '{name}'"), base)
}

pub(crate) fn named<'a>(
    vhost: &Vhost,
    name: &str,
    tables: &'a Tables,
) -> Result<&'a Exchange, Refusal> {
    tables.exchanges.get(vhost.id, name.as_bytes()).ok_or_else(|| no_exchange(vhost, name))
}

/// Whether anything is bound to it.
pub(crate) fn is_source(vhost: VhostId, name: &str, tables: &Tables) -> bool {
    tables.router.bound_from(vhost, name).any(|(_, bind)| is_binding(bind))
}

/// False for the one that stands for an alternate exchange.
pub(crate) fn is_binding(bind: &Bind) -> bool {
    bind.matcher() != Matcher::Fallback
}

pub(crate) fn no_exchange(vhost: &Vhost, name: &str) -> Refusal {
    RefusalKind::NotFound.because(format!("no exchange '{name}' in {vhost}"))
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

/// Whether an exchange may be declared again like this, in the virtual host of this name.
pub fn check_same_exchange(
    current: &ExchangeDeclaration,
    received: &ExchangeDeclaration,
    vhost: &str,
) -> Result<(), Refusal> {
    let check = |name: &str, of: &dyn Fn(&ExchangeDeclaration) -> Option<Value>| {
        check_equivalent(name, "exchange", &current.name, vhost, of(received), of(current))
    };
    check("type", &|exchange| Some(Value::Text(exchange.kind.clone())))?;
    check("durable", &|exchange| Some(Value::Boolean(exchange.durable)))?;
    check("internal", &|exchange| Some(Value::Boolean(exchange.internal)))?;
    check("auto_delete", &|exchange| Some(Value::Boolean(exchange.auto_delete)))?;
    if current.kind == DELAYED {
        check(DELAYED_TYPE, &|exchange| exchange.arguments.get(DELAYED_TYPE).cloned())?;
    }
    let names: &[&str] = match matcher(routing_kind(current)) {
        Some(Matcher::ConsistentHash) => &[ALTERNATE, HASH_HEADER, HASH_PROPERTY],
        _ => &[ALTERNATE],
    };
    names
        .iter()
        .try_for_each(|&name| check(name, &|exchange| exchange.arguments.get(name).cloned()))
}
