//! The record for a binding, and whether it may be made.

use topicmesh_proto::{
    records::{Bind, Exchange, Matcher},
    v1::DesiredBinding,
};

use super::{exchanges, queues};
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
    Ok(Bind { key: binding.key.clone(), arguments, ..between(source, to, base) })
}

/// Where a binding leads.
#[derive(Clone, Copy)]
pub(crate) enum To<'a> {
    Queue(&'a QueueEntry),
    Exchange(VhostId, &'a str),
}

/// The record for a binding that a resource asks for.
pub(crate) fn managed(source: &Exchange, to: To<'_>, wanted: &DesiredBinding, base: &Base) -> Bind {
    let (key, arguments) = (wanted.routing_key.clone(), wanted.arguments.clone());
    Bind { key, arguments, managed: true, ..between(source, to, base) }
}

/// What a binding's record takes from its two ends.
fn between(source: &Exchange, to: To<'_>, base: &Base) -> Bind {
    let (vhost, name, to_queue, to_exchange) = match to {
        To::Queue(entry) => (entry.vhost.id, entry.name(), entry.id.0, ""),
        To::Exchange(vhost, name) => (vhost, name, 0, name),
    };
    let share = || {
        Box::new(shares::share(&value::table_from_proto(&source.arguments), name, to_queue != 0))
    };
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

/// Whether an exchange of this type would take a binding with this key and these arguments.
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
    Filter::read(&bind.arguments).map(drop)
}

/// For a binding that does not exist yet.
pub(crate) fn check_new(bind: &Bind, base: &Base) -> Result<(), Refusal> {
    check_terms(bind)?;
    let queue = base.queue(QueueId(bind.to_queue)).map(|entry| &entry.declaration);
    let allows_durable = base.config.last_value.is_some_and(|settings| settings.allow_durable);
    let text = match queue.filter(|queue| queue.durable && !queue.exclusive) {
        Some(queue) if bind.last_values && !allows_durable => format!(
            "cannot bind durable queue '{}' to last-value exchange '{}': it would keep every update \
                 while nobody consumes; use an exclusive or non-durable queue, or set lastValue.allowDurable",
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
