//! Refusing what the tables have no memory for. Every shard holds all of them.

use crate::{Refusal, RefusalKind, base::Base};

/// For something new that takes `cost_bytes`. `what` says what was asked, as in `declare queue 'a'`.
pub(super) fn check(
    cost_bytes: u64,
    what: impl FnOnce() -> String,
    base: &Base,
) -> Result<(), Refusal> {
    if cost_bytes <= base.table_room_bytes() {
        return Ok(());
    }
    Err(RefusalKind::PreconditionFailed.because(format!(
        "cannot {}: the tables take all the {} MiB that the memory limit leaves them; \
         delete queues or bindings, or raise resources.limits.memory",
        what(),
        base.config.table_bytes >> 20
    )))
}
