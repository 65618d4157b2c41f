//! Whether a virtual host may be declared or deleted.

use crate::{
    Refusal, RefusalKind, Vhost, VhostId,
    base::Base,
    tables::{Tables, vhosts::VHOST_BYTES},
};

pub(crate) fn named<'a>(name: &str, tables: &'a Tables) -> Result<&'a Vhost, Refusal> {
    tables.vhosts.named(name).ok_or_else(|| no_vhost(name))
}

pub(crate) fn no_vhost(name: &str) -> Refusal {
    RefusalKind::NotFound.because(format!("vhost {name} not found; add it to spec.virtualHosts"))
}

/// For a virtual host that does not exist yet.
pub(crate) fn check_new(name: &str, base: &Base) -> Result<(), Refusal> {
    if !(1..=255).contains(&name.len()) {
        return Err(
            RefusalKind::PreconditionFailed.because("the name of a vhost has 1 to 255 bytes")
        );
    }
    super::memory::check(VHOST_BYTES, || format!("declare vhost '{name}'"), base)
}

/// The leader would make again what a resource asks for, but empty.
pub(crate) fn check_deletable(vhost: &Vhost, tables: &Tables) -> Result<(), Refusal> {
    let mut resources = tables.queues.after(vhost.id, None).flat_map(|entry| &entry.resources);
    let why = match resources.next() {
        _ if vhost.id == VhostId::ROOT => "is always there".into(),
        _ if tables.vhosts.is_applied(vhost.id) => {
            "is in spec.virtualHosts; remove it there first".into()
        }
        Some(resource) => {
            format!("has the queue of DurableSubscription {resource}; delete that first")
        }
        None => return Ok(()),
    };
    Err(RefusalKind::AccessRefused.because(format!("{vhost} {why}")))
}
