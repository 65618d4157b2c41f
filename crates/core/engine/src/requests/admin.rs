//! The requests of people about logins, last values, open groups and the disk.

use topicmesh_proto::{
    peer::{Group, ListGroups, ask},
    records::{Flushed, Revoked, control::Kind},
};

use super::{
    attempt::{Attempt, Outcome, Step},
    wait::Wait,
};
use crate::{
    GroupInfo, RefusalKind, Reply, VhostId, base::Base, record::flags, rules::GroupMode,
    topology::queues,
};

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

pub(super) fn revoke(token: Revoked, base: &mut Base) -> Outcome {
    if !base.tables().revoked.has_room(base.now.wall_ms()) {
        let text =
            "too many sessions have been ended today; change the user's password to end this one";
        return Err(RefusalKind::PreconditionFailed.because(text));
    }
    base.store.write_records(flags::SIGNIFICANT | flags::AWAITED, [Kind::Revoked(token)]);
    Ok(Step::ReplyAfter(Wait::stored(base), Reply::Done))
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

pub(super) fn fail_group(name: &str, id: &[u8], cx: &mut Attempt<'_>) -> Outcome {
    let entry = queues::named(cx.vhost, name, cx.base)?;
    let (queue, group) = (entry.id, String::from_utf8_lossy(id));
    if entry.rules.group_mode != GroupMode::Complete {
        return Err(RefusalKind::PreconditionFailed.because(format!(
            "queue '{name}' holds no groups back, since its x-group-mode is not 'complete'"
        )));
    }
    match cx.answer_of(queue) {
 None => cx.ask_home(queue, ask::Kind::FailGroup(id.to_vec().into())),
 Some(answer) if answer.refused => Err(RefusalKind::PreconditionFailed.because(format!(
  "a consumer has group '{group}', or is about to have it again; close its connection and \
             stop it, or have it reject the group"))),
 Some(answer) if answer.messages == 0 => Err(RefusalKind::NotFound.because(format!("queue '{name}' has no group '{group}'; see `topicmesh groups list`"))),
 // The home writes the dead letters in the turn in which it answers.
 Some(answer) => Ok(Step::ReplyAfter(Wait::Barrier(cx.base.cluster.barrier()), Reply::Count(answer.messages))),
}
}

pub(super) fn compact(cx: &mut Attempt<'_>) -> Step {
    if cx.is_first() {
        cx.base.store.begin_compaction();
    }
    let compacted = cx.base.store.compacted_bytes().map(Reply::Count);
    compacted.map_or(Step::RetryAfter(Wait::Compaction), Step::Reply)
}
