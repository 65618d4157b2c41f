//! Where a binding's replay or a rewind starts, and whether it may.

use std::collections::BTreeMap;

use topicmesh_proto::{records::Bind, v1};

use crate::{Refusal, ReplayFrom, base::Base};

/// What a binding's arguments ask for.
pub(crate) fn asked_by(
    arguments: &BTreeMap<String, v1::Value>,
) -> Result<Option<ReplayFrom>, Refusal> {
    arguments.get(ReplayFrom::ARGUMENT).map(ReplayFrom::read_argument).transpose()
}

/// What has outlived `maxAge` may still be on the disk, but is not replayed.
pub(crate) fn since_ms(from: ReplayFrom, base: &Base) -> u64 {
    let now_ms = base.now.wall_ms();
    let max_age_ms = base.config.retention.map_or(u64::MAX, |limits| limits.max_age_ms);
    from.since_ms(now_ms).max(now_ms.saturating_sub(max_age_ms))
}

/// For a binding that does not exist yet.
pub(super) fn check_new(bind: &Bind, base: &Base) -> Result<(), Refusal> {
    match asked_by(&bind.arguments)? {
        None => Ok(()),
        Some(_) if bind.to_queue == 0 => Err(ReplayFrom::refusal(
            "only a queue can be given retained messages; put it on a queue's binding",
        )),
        Some(_) => check_retention(base).map_err(ReplayFrom::refusal),
    }
}

pub(crate) fn check_retention(base: &Base) -> Result<(), &'static str> {
    let why = "the address retains no messages; set spec.retention, as in {maxAge: 24h}";
    base.tables().retained.as_ref().map(drop).ok_or(why)
}
