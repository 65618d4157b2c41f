//! The record for a binding, and whether it may be made.

use std::collections::BTreeMap;

use topicmesh_proto::{
    records::{Bind, Exchange, Matcher},
    v1::{self, DesiredBinding},
};

use super::{exchanges, queues, replays};
use crate::router;
use crate::{
    Binding, Destination, QueueId, Refusal, RefusalKind, Table, Vhost, VhostId,
    base::Base,
    router::{Filter, HeaderMatch, shares},
    tables::QueueEntry,
    value,
};

/// The record for a binding. `check_use` may refuse the queue that it leads to.
pub(crate) fn resolve(
    vhost: &Vhost,
    binding: &Binding,
    base: &Base,
    check_use: impl FnOnce(&QueueEntry) -> Result<(), Refusal>,
) -> Result<Bind, Refusal> {
    exchanges::check_not_default(&binding.source)?;
    let to = match &binding.destination {
        Destination::Queue(name) => {
            let entry = queues::named(vhost, name, base)?;
            check_use(entry)?;
            To::Queue(entry)
        }
        Destination::Exchange(name) => {
            exchanges::check_not_default(name)?;
            To::Exchange(vhost.id, &exchanges::named(vhost, name, base.tables())?.name)
        }
    };
    let source = exchanges::named(vhost, &binding.source, base.tables())?;
    let arguments = value::table_to_proto(&binding.arguments);
    Ok(Bind { key: binding.key.clone(), ..between(source, to, arguments, base) })
}

/// Where a binding leads.
#[derive(Clone, Copy)]
pub(crate) enum To<'a> {
    Queue(&'a QueueEntry),
    Exchange(VhostId, &'a str),
}

/// The record for a binding that a resource asks for.
pub(crate) fn managed(source: &Exchange, to: To<'_>, wanted: &DesiredBinding, base: &Base) -> Bind {
    let bind = between(source, to, wanted.arguments.clone(), base);
    Bind { key: wanted.routing_key.clone(), managed: true, ..bind }
}

/// What a binding's record takes from its two ends and its arguments.
fn between(
    source: &Exchange,
    to: To<'_>,
    arguments: BTreeMap<String, v1::Value>,
    base: &Base,
) -> Bind {
    let (vhost, name, to_queue, to_exchange) = match to {
        To::Queue(entry) => (entry.vhost.id, entry.name(), entry.id.0, ""),
        To::Exchange(vhost, name) => (vhost, name, 0, name),
    };
    let share = || {
        Box::new(shares::share(&value::table_from_proto(&source.arguments), name, to_queue != 0))
    };
    // One that cannot be read is refused by `check_new`.
    let replay = replays::asked_by(&arguments).unwrap_or_default();
    Bind {
        vhost: vhost.0,
        source: source.name.clone(),
        matcher: source.kind,
        to_queue,
        to_exchange: to_exchange.into(),
        last_values: to_queue != 0
            && base.config.last_value.is_some()
            && source.name == base.config.name,
        share: (source.kind() == Matcher::ConsistentHash).then(share),
        replay_since_ms: replay.map(|from| replays::since_ms(from, base)),
        arguments,
        ..Bind::default()
    }
}

/// The binding that a record stands for. `None` for an alternate exchange, and for a queue's place
/// in the default exchange.
pub(crate) fn describe(bind: &Bind, base: &Base) -> Option<Binding> {
    let destination = match bind.to_queue {
        _ if bind.source.is_empty() || !exchanges::is_binding(bind) => return None,
        0 => Destination::Exchange(bind.to_exchange.clone()),
        id => Destination::Queue(base.queue(QueueId(id))?.name().into()),
    };
    let (source, key) = (bind.source.clone(), bind.key.clone());
    Some(Binding { source, destination, key, arguments: value::table_from_proto(&bind.arguments) })
}

/// Whether an exchange that routes by this type would take a binding with this key and these
/// arguments.
pub fn check_binding(kind: &str, key: &str, arguments: &Table) -> Result<(), Refusal> {
    let matcher = exchanges::matcher(kind).unwrap_or_default().into();
    check_terms(&Bind {
        matcher,
        key: key.into(),
        arguments: value::table_to_proto(arguments),
        ..Bind::default()
    })
}

fn check_terms(bind: &Bind) -> Result<(), Refusal> {
    match bind.matcher() {
        Matcher::Headers => HeaderMatch::check(&value::table_from_proto(&bind.arguments))?,
        Matcher::ConsistentHash => _ = shares::weight(&bind.key)?,
        _ => {}
    }
    replays::asked_by(&bind.arguments)?;
    Filter::read(&bind.arguments).map(drop)
}

/// For a binding that does not exist yet.
pub(crate) fn check_new(bind: &Bind, base: &Base) -> Result<(), Refusal> {
    check_terms(bind)?;
    replays::check_new(bind, base)?;
    let queue = base
        .queue(QueueId(bind.to_queue))
        .filter(|entry| !entry.rules.conflates)
        .map(|entry| &entry.declaration);
    let allows_durable = base.config.last_value.is_some_and(|settings| settings.allow_durable);
    let text = match queue.filter(|queue| queue.durable && !queue.exclusive) {
        Some(queue) if bind.last_values && !allows_durable => format!(
            "cannot bind durable queue '{}' to last-value exchange '{}': it would keep every update \
                 while nobody consumes; use an exclusive or non-durable queue, declare it with \
             x-conflate, or set lastValue.allowDurable",
            queue.name, bind.source
        ),
        // Each queue's place in the default exchange is not one of the user's bindings.
        _ if base.tables().router.len()
            >= base.config.max_bindings + base.tables().queues.len() =>
        {
            format!(
                "the address has its limit of {} bindings; remove some, or raise limits.maxBindings",
                base.config.max_bindings
            )
        }
        _ => return super::memory::check(router::cost(bind), || "bind".into(), base),
    };
    Err(RefusalKind::PreconditionFailed.because(text))
}
