//! The record for a binding, and whether it may be made.

use topicmesh_proto::{
    records::{Bind, Exchange, Matcher},
    v1::DesiredBinding,
};

use super::{exchanges, queues};
use crate::router;
use crate::{
    Binding, Destination, QueueId, Refusal, RefusalKind,
    base::Base,
    router::{Filter, HeaderMatch},
    tables::QueueEntry,
    value,
};

/// The record for a binding. `check_use` may refuse the queue that it leads to.
pub(crate) fn resolve(
    binding: &Binding,
    base: &Base,
    check_use: impl FnOnce(&QueueEntry) -> Result<(), Refusal>,
) -> Result<Bind, Refusal> {
    exchanges::check_not_default(&binding.source)?;
    let mut bind = Bind {
        source: binding.source.clone(),
        key: binding.key.clone(),
        arguments: value::table_to_proto(&binding.arguments),
        ..Bind::default()
    };
    match &binding.destination {
        Destination::Queue(name) => {
            let entry = queues::named(name, base)?;
            check_use(entry)?;
            bind.to_queue = entry.id.0;
            bind.last_values = brings_last_values(&binding.source, base);
        }
        Destination::Exchange(name) => {
            exchanges::check_not_default(name)?;
            bind.to_exchange.clone_from(&exchanges::named(name, base.tables())?.name);
        }
    }
    bind.matcher = exchanges::named(&binding.source, base.tables())?.kind;
    Ok(bind)
}

/// The record for a binding that a queue's resource asks for.
pub(crate) fn managed(
    queue: QueueId,
    wanted: &DesiredBinding,
    source: &Exchange,
    base: &Base,
) -> Bind {
    Bind {
        source: source.name.clone(),
        matcher: source.kind,
        key: wanted.routing_key.clone(),
        arguments: wanted.arguments.clone(),
        to_queue: queue.0,
        managed: true,
        last_values: brings_last_values(&source.name, base),
        ..Bind::default()
    }
}

fn brings_last_values(source: &str, base: &Base) -> bool {
    base.config.last_value.is_some() && source == base.config.name
}

/// For a binding that does not exist yet.
pub(crate) fn check_new(bind: &Bind, base: &Base) -> Result<(), Refusal> {
    if bind.matcher() == Matcher::Headers {
        HeaderMatch::check(&value::table_from_proto(&bind.arguments))?;
    }
    Filter::read(&bind.arguments)?;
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
