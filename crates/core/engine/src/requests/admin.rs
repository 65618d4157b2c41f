//! The requests of people about last values, open groups and the disk.

use topicmesh_proto::{
    peer::{Group, ListGroups, ask},
    records::{Flushed, control::Kind},
};

use super::{
    attempt::{Attempt, Outcome, Step},
    wait::Wait,
};
use crate::{GroupInfo, Reply, VhostId, base::Base, record::flags, topology::queues};

pub(super) fn remove_last_values(vhost: VhostId, key: Option<&[u8]>, base: &mut Base) -> Step {
    let table = base.tables().last_values.of(vhost);
    let count = match key {
        Some(key) => table.get(key, base.now.wall_ms()).is_some().into(),
        None => table.current().len(),
    };
    let flushed = Flushed { vhost: vhost.0, key: key.map(|key| key.to_vec().into()) };
    base.store.write_records(flags::SIGNIFICANT | flags::AWAITED, [Kind::Flushed(flushed)]);
    Step::ReplyAfter(Wait::stored(base), Reply::Count(count))
}

pub(super) fn list_groups(
    name: &str,
    after: Option<&[u8]>,
    limit: u32,
    cx: &mut Attempt<'_>,
) -> Outcome {
    let queue = queues::named(cx.vhost, name, cx.base)?.id;
    let Some(answer) = cx.answer_of(queue) else {
        let list = ListGroups { after: after.map(|after| after.to_vec().into()), limit };
        return cx.ask_home(queue, ask::Kind::ListGroups(list));
    };
    let info = |Group { id, age_ms, pieces, size, gaps }| GroupInfo {
        id: id.to_vec(),
        age_ms,
        pieces,
        size,
        gaps,
    };
    Ok(Step::Reply(Reply::Groups(answer.groups.into_iter().map(info).collect())))
}

pub(super) fn compact(cx: &mut Attempt<'_>) -> Step {
    if cx.is_first() {
        cx.base.store.begin_compaction();
    }
    let compacted = cx.base.store.compacted_bytes().map(Reply::Count);
    compacted.map_or(Step::RetryAfter(Wait::Compaction), Step::Reply)
}
