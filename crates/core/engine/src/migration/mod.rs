//! Converting volumes of format 1, which had no views. This is the only code that knows its records.
//!
//! One shard fetches the union of all the old logs, works out the tables that format 1 would have
//! come to, and routes what no checkpoint had. The result has every queue's messages in a checkpoint,
//! so no old record is applied or routed again. Messages stay where they are. The other shards copy
//! these tables when they join the first view.

mod backlog;
mod replay;
mod tables;

use topicmesh_proto::version1::control::Kind;

use self::replay::Old;
use crate::{
    position::{Malformed, Vector},
    store::Store,
};
use std::ops::Range;
use topicmesh_log::Batch;

/// For a volume that has just been opened. Finds the last members of an old one, who must all answer.
pub(crate) fn find_members(store: &mut Store) {
    let Some(old) = store.old_tables() else { return };
    let (mut members, mut cursor) =
        (old.members.clone().unwrap_or_default(), Vector::from_proto(&old.applied));
    let (end, mut budget) = (Vector(store.log().ends().clone()), usize::MAX);
    let visit = |batch: &Batch, indexes: Range<usize>| {
        for record in indexes.filter_map(|index| replay::decode(batch.record(index))) {
            if let Kind::Members(later) = record
                && later.version > members.version
            {
                members = later;
            }
        }
    };
    store.reads().log.blocking(|log| log.scan(&mut cursor, &end, &mut budget, visit));
    store.set_old_members(members);
}

/// Fetches the `union`, and converts once that is here. The conversion blocks, like opening a log.
pub(crate) fn advance(union: &Vector, store: &mut Store) {
    store.begin_conversion(union);
    if store.log().missing().next().is_some() {
        return;
    }
    store.reads().log.set_blocking(true);
    let converted = convert(store);
    store.reads().log.set_blocking(false);
    match converted {
        Ok(Some(tables)) => {
            tracing::info!(queues = tables.queues.len(), "converted the volumes of format 1");
            store.end_conversion(tables);
        }
        Ok(None) => {}
        Err(Malformed) => store.refuse_old_tables(),
    }
}

/// `None` if a record turns out to be damaged, and must be fetched first.
fn convert(store: &mut Store) -> Result<Option<crate::tables::Tables>, Malformed> {
    let saved = store.old_tables().expect("the volume is old").clone();
    let (mut old, address) = (Old::restore(saved)?, store.config().name.clone());
    let mut reads = store.reads();
    if !old.replay(&mut reads)? {
        return Ok(None);
    }
    let Some(backlogs) = backlog::find(&old, &mut reads) else { return Ok(None) };
    tables::build(old, backlogs, &address).map(Some)
}
